"""Noise injection: Gaussian noise of size τ is added."""

import sympy as sp
from gallery import publish

import cgmt_theory as ct

tau = sp.Symbol("tau")
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=ct.Noise(tau), values={tau: 0.7})

if __name__ == "__main__":
    publish("noise_injection", model)

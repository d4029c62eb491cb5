"""Multiplicative Gaussian noise."""

import sympy as sp
from gallery import publish
from sympy import stats

import cgmt_theory as ct

tau = sp.Symbol("tau")
noise = stats.Normal("epsilon", 0, 1)
jitter = ct.Coordinatewise(lambda x: x * (1 + tau * noise))
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=jitter, values={tau: 0.8})

if __name__ == "__main__":
    publish("multiplicative_noise", model)

"""Cropping, and then noise on every coordinate."""

import sympy as sp
from gallery import publish

import cgmt_theory as ct

r, tau = sp.symbols("r tau")
both = ct.Compose(ct.Crop(r), ct.Noise(tau))
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=both, values={r: 0.2, tau: 0.5})

if __name__ == "__main__":
    publish("crop_then_noise", model)

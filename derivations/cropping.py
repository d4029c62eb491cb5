"""Cropping: a random share r of the coordinates is set to zero."""

import sympy as sp
from gallery import publish

import cgmt_theory as ct

r = sp.Symbol("r")
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=ct.Crop(r), values={r: 0.3})

if __name__ == "__main__":
    publish("cropping", model)

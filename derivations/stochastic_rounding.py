"""Stochastic rounding to a grid of spacing Δ: a map that is not linear, or even continuous."""

import sympy as sp
from gallery import publish
from sympy import stats

import cgmt_theory as ct

spacing = sp.Symbol("Delta")
offset = stats.Uniform("U", 0, 1)
rounding = ct.Coordinatewise(lambda x: spacing * sp.floor(x / spacing + offset))
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=rounding, values={spacing: 2})

if __name__ == "__main__":
    publish("stochastic_rounding", model)

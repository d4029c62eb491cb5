"""Inverted dropout: each coordinate is dropped with probability r, and the rest are scaled up."""

import sympy as sp
from gallery import publish
from sympy import stats

import cgmt_theory as ct

r = sp.Symbol("r")
kept = stats.Bernoulli("xi", 1 - r)
dropout = ct.Coordinatewise(lambda x: kept * x / (1 - r))
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=dropout, values={r: 0.3})

if __name__ == "__main__":
    publish("inverted_dropout", model)

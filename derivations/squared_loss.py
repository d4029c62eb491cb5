"""With the squared loss, every expectation comes out in closed form."""

from pathlib import Path

import sympy as sp

import cgmt_theory as ct

model = ct.Model(m=200, p=500, k=10, lam=0.1, loss="squared", augmentation=ct.Noise(sp.Symbol("tau")))
TITLE = "Noise injection with the squared loss"

if __name__ == "__main__":
    Path(__file__).with_suffix(".tex").write_text(ct.derive(model).document(TITLE))

"""Each copy is mirrored with probability ½, while β* is only partly symmetric."""

import numpy as np
from gallery import publish

import cgmt_theory as ct

sometimes = ct.OneOf([ct.Mirror(), None])
model = ct.Model(m=300, p=300, k=4, lam=0.1, beta=np.linspace(0.5, 3, 300), augmentation=sometimes)

if __name__ == "__main__":
    publish("mirror", model, copies=range(1, 9), simulated=(1, 2, 4, 8))

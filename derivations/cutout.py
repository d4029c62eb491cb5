"""Cutout of one of four bands. Two moments get this wrong, so the theory conditions on the band drawn."""

from gallery import publish

import cgmt_theory as ct

model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=ct.Cutout(4))

if __name__ == "__main__":
    publish("cutout", model, copies=range(1, 9), simulated=(1, 2, 4, 8))

"""A blur and then noise, on correlated features. The matrices do not commute."""

import numpy as np
from gallery import publish

import cgmt_theory as ct

distance = np.abs(np.subtract.outer(np.arange(300), np.arange(300)))
blur = np.exp(-(distance**2) / 2.0)
blurred = ct.Compose(ct.Linear(blur / blur.sum(1, keepdims=True)), ct.Noise(0.5))
model = ct.Model(m=300, p=300, k=8, lam=0.1, signal=4, augmentation=blurred, covariance=0.5**distance)

if __name__ == "__main__":
    publish("blur_and_noise", model)

"""What the benchmark compares against: a plain solver, and scikit-learn."""

import numpy as np
from scipy.optimize import root
from scipy.special import expit, roots_hermitenorm
from sklearn.linear_model import LogisticRegression

_POINTS, _WEIGHTS = roots_hermitenorm(60)
_FIRST, _SECOND = (grid.ravel() for grid in np.meshgrid(_POINTS, _POINTS))
_MASS = np.outer(_WEIGHTS, _WEIGHTS).ravel() / _WEIGHTS.sum() ** 2


def plain_solve(kappa, lam, signal):
    """Unaugmented ridge logistic regression: three unknowns, a 60×60 Gauss–Hermite grid and a Newton prox."""
    latent = np.sqrt(signal) * _FIRST
    weight, score = 2 * _MASS * expit(latent), expit(-latent)

    def residual(logs):
        slope, spread, step = np.exp(logs)
        w = slope * latent + spread * _SECOND
        u = np.clip(0, w, w + step)
        for _ in range(100):
            g = expit(-u)
            curvature = g * (1 - g)
            change = (u - w - step * g) / (1 + step * curvature)
            u = u - change
            if np.abs(change).max() < 1e-10:
                break
        precision = lam + weight @ (curvature / (1 + step * curvature)) / kappa
        found = weight @ (g * score) / kappa, np.sqrt(weight @ (g * g) / kappa), 1
        return np.log(np.array(found) / precision) - logs

    slope, spread, _ = np.exp(root(residual, np.zeros(3)).x)
    return slope * signal, slope**2 * signal + spread**2


def scikit_fit(rows, labels, lam, solver="newton-cholesky", tolerance=1e-10):
    """scikit-learn minimises C·Σ loss + ½‖β‖². Its default tolerance leaves β̂ 6 to 30% off."""
    classifier = LogisticRegression(C=1 / lam, fit_intercept=False, solver=solver, tol=tolerance, max_iter=10**5)
    return classifier.fit(rows, labels).coef_[0]


def numpy_crop_trial(rng, m, p, k, share):
    """Cropped copies and their labels, in plain NumPy."""
    originals = rng.standard_normal((m, p)) / np.sqrt(p)
    labels = np.where(rng.random(m) < expit(originals.sum(1)), 1, -1)
    kept = rng.permuted(np.tile(np.arange(p) >= np.ceil(share * p), (m * k, 1)), axis=1)
    return np.repeat(originals, k, axis=0) * kept, np.repeat(labels, k)

"""Theory beside fits on real images: scikit-learn's digits (Alpaydin and Kaynak, UCI), odd against even."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import cgmt_theory as ct
from cgmt_theory.render import plots

images, digit = load_digits(return_X_y=True)
images = (images - images.mean(0)) / images.std()
# Labels are drawn from this β*, which is fitted to the real labels.
beta = LogisticRegression(C=1, fit_intercept=False, tol=1e-8).fit(images / 8, digit % 2).coef_[0]
model = ct.Model.from_data(images, m=100, k=8, lam=0.01, beta=beta, augmentation=ct.Noise(0.7))

if __name__ == "__main__":
    outputs, sizes = ("overlap", "variance", "train_loss", "test_error"), (40, 70, 120, 200, 400)
    curve = ct.curve(model.surrogate(), m=np.unique(np.geomspace(35, 450, 40).astype(int)))
    subjects = {"real images": model, "Gaussian, same covariance": model.surrogate()}
    fits = {name: {m: ct.simulate(x.replace(m=m), 300, seed=m) for m in sizes} for name, x in subjects.items()}
    figure, axes = plots.panels(2, 2)
    for ax, output in zip(axes, outputs, strict=True):
        curve.plot(ax, output, color="black", lw=1, label="theory")
        for (name, points), marker in zip(fits.items(), "os", strict=True):
            plots.draw_trials(ax, sizes, list(points.values()), output, fmt=marker, label=name)
        for name, points in fits.items():
            gaps = [
                getattr(fit, output) / getattr(ct.solve(model.surrogate().replace(m=m)), output) - 1
                for m, fit in points.items()
            ]
            print(f"{output}, {name}: {', '.join(f'{gap:+.1%}' for gap in gaps)}")
    axes[0].legend(frameon=False, fontsize="small")
    plots.save_with_table(figure, Path(__file__).with_suffix(""), plots.table_of({"theory": curve}, fits, outputs))

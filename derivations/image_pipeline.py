"""What does the usual pipeline (shift, mirror, erase) gain on images, and what does test-time augmentation add?

The images are Gaussian, 12×12, with correlated pixels. β* is smooth and symmetric, so a small shift or a mirror
nearly keeps the label. A list of 162 linear maps lies outside the proved theorem, and its expectations are sampled.
"""

from pathlib import Path

import numpy as np

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE, TITLE = Path(__file__).parent, "Shift, mirror and erase, in training and in testing"
SHAPE, pixel = (12, 12), np.arange(12) - 5.5
along_a_side = 0.4 ** np.abs(np.subtract.outer(pixel, pixel))
across, down = np.meshgrid(pixel, pixel)
template = 1.4 * down * np.exp(-(across**2 + down**2) / 30)  # the upper half against the lower

pipeline = ct.Compose(ct.Shift(1, SHAPE), ct.OneOf([ct.Mirror(shape=SHAPE), None]), ct.Erase((4, 12), SHAPE))
plain = ct.Model(m=144, p=144, lam=1, beta=template.ravel(), covariance=np.kron(along_a_side, along_a_side))
trained = plain.replace(k=4, average_copies=True, augmentation=pipeline)
model = trained.replace(test_augmentation=pipeline, test_copies=8)
MODELS = {"no augmentation": plain, "in training": trained, "in training and testing": model}

if __name__ == "__main__":
    (HERE / "image_pipeline.tex").write_text(ct.derive(model).document(TITLE))
    figure, (ax,) = plots.panels()
    penalties, rows = [0.1, 0.3, 1, 3, 10], []
    for (series, subject), colour in zip(MODELS.items(), ("grey", *plots.COLOURS), strict=False):
        theory = ct.curve(subject, lam=penalties, tolerance=0.01)
        fits = [ct.simulate(subject.replace(lam=lam), trials=40, seed=i, workers=1) for i, lam in enumerate(penalties)]
        theory.plot(ax, color=colour, label=series)
        plots.draw_trials(ax, penalties, fits, "test_error", color=colour)
        rows += [
            {"series": series, "lam": lam, "theory": value, "rel_error": error}
            | {"fits": fit.test_error, "stderr": fit.stderr.test_error}
            for lam, value, error, fit in zip(penalties, theory.test_error, theory.rel_error, fits, strict=True)
        ]
    best = ct.tune(plain, "lam")
    ax.axhline(best.best, color="grey", ls=":", lw=1, label="tuned ridge")
    rows.append({"series": "tuned ridge", "lam": best.values["lam"], "theory": best.best})
    ax.legend(frameon=False, fontsize="small", title="lines: theory; points: 40 fits", title_fontsize="small")
    plots.save_with_table(figure, HERE.parent / "figures" / "image_pipeline", rows)

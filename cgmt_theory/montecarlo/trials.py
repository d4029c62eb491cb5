"""Repeated fits, with their means and standard errors."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..augmentations.sampled import Sampled
from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array, frozen
from ..basics.laws import Sparse
from ..basics.tables import Table, Tabular
from ..errors import TooLarge
from ..model.losses import convex_loss, probability_link
from ..model.model import Model
from ..model.outputs import OUTPUTS, Outputs, by_name
from .data import MAX_ENTRIES, Source
from .fit import fit

_WORTH_PROCESSES = 4e10  # multiply-adds in all the trials' Hessians, about a second of work


@dataclass(frozen=True, eq=False, repr=False)
class Trials(Tabular, Outputs):
    """Means over the trials. `samples` holds each trial's outputs, and `estimates` each β̂ as a row."""

    stderr: Outputs
    samples: Outputs
    estimates: Array
    model: Model

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"stderr": self.stderr.to_dict(), "trials": len(self.estimates)}

    def _table(self) -> Table:
        rows = [(name, getattr(self, name), f"{getattr(self.stderr, name):.2g}") for name in OUTPUTS]
        return f"{self.model!r}, {len(self.estimates)} trials", [("output", "simulated", "stderr"), *rows]


def simulate(
    model: Model, trials: int = 50, seed: int = 0, *, workers: int | None = None, progress: bool | None = None
) -> Trials:
    """Fit independent training sets. Each has its own stream of `seed`, so `workers` changes no number.

    The progress bar shows by default only on a terminal or in a notebook.
    """
    from joblib import Parallel, delayed
    from tqdm import tqdm

    trials, seed = inputs.whole("trials", trials), inputs.whole("seed", seed, 0)
    source = Source(model)
    if trials * model.p > MAX_ENTRIES:
        raise TooLarge(f"trials × p stops at {MAX_ENTRIES:.0e}, since each estimate is kept")
    rows = model.m * model.rows
    if workers is not None:
        workers = -1 if workers == -1 else inputs.whole("workers", workers)
    elif trials * (10 * rows * model.p * min(rows, model.p) + 1e8) > _WORTH_PROCESSES:
        workers = -1
    tasks = (delayed(_trial)(source, stream) for stream in np.random.SeedSequence(seed).spawn(trials))
    # The user's own function may hold things that cannot be sent to another process.
    parts = model.augmentation.parts() if model.augmentation else ()
    own_code = any(isinstance(x, Sampled) for x in parts) or (
        callable(model.beta) and not isinstance(model.beta, Sparse)
    )
    results = Parallel(workers, return_as="generator", prefer="threads" if own_code else None)(tasks)
    hidden = not (_interactive() if progress is None else progress)
    outputs, estimates = map(np.array, zip(*tqdm(results, "trials", trials, False, disable=hidden), strict=True))
    return Trials(
        **by_name(outputs.mean(0).tolist()),
        stderr=Outputs(*((outputs.std(0, ddof=1) / math.sqrt(trials)).tolist() if trials > 1 else [math.inf] * 6)),
        samples=Outputs(*frozen(outputs).T),
        estimates=frozen(estimates),
        model=model,
    )


def _interactive() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def _trial(source: Source, stream: np.random.SeedSequence) -> tuple[list[float], Array]:
    model, truth = source.model, source.beta
    data = source.draw(np.random.default_rng(stream))
    beta = fit(model, data)
    loss = float(data.weights @ convex_loss(model.loss).value(data.labels * (data.rows @ beta))) / len(data.rows)
    penalty = model.lam * (beta @ beta) / 2 + model.l1 * np.abs(beta).sum()
    if model.penalty is not None:
        penalty += beta @ op.apply(np.atleast_1d(model.penalty), beta) / 2
    test = source.covariance if model.test_covariance is None else np.atleast_1d(model.test_covariance)
    overlap, variance, signal = (
        float(a @ op.apply(test, b)) / model.p for a, b in ((beta, truth), (beta, beta), (truth, truth))
    )
    if data.held_out is not None and len(data.held_out) and model.test_covariance is None:
        positive = probability_link(model.link).value(data.held_out @ truth / math.sqrt(model.p))
        error, best = (float(np.mean(0.5 + np.sign(data.held_out @ x) * (0.5 - positive))) for x in (beta, truth))
    else:
        error, best = _error_rate(model, overlap, variance, signal), _error_rate(model, signal, signal, signal)
    risk = loss + model.penalty_scale * penalty / len(data.rows)
    return [overlap, variance, loss, risk, error, error - best], beta


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_GRADED = 1e-5 * np.sinh(np.linspace(-1, 1, 81) * math.asinh(9e5))


def _error_rate(model: Model, overlap: float, variance: float, signal: float) -> float:
    """On a Gaussian test point, exactly: a test set would only add noise."""
    if not (variance and signal):
        return 0.5
    link, deviation = probability_link(model.link), math.sqrt(signal)
    edges = np.union1d(_GRADED, np.clip(np.array(link.breaks) / deviation, -9, 9))
    halves = np.diff(edges)[:, None] / 2
    z = edges[:-1, None] + halves * (1 + _NODES)
    says_positive = ndtr(z * overlap / math.sqrt(max(variance * signal - overlap**2, 1e-30 * variance * signal)))
    positive = link.value(deviation * z)
    wrong = positive * (1 - says_positive) + (1 - positive) * says_positive
    return float((wrong * np.exp(-z * z / 2) * halves * _WEIGHTS).sum()) / math.sqrt(2 * math.pi)

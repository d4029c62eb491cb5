"""Repeated fits, with their means and standard errors."""

import math
import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..augmentations.sampled import Sampled
from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array, frozen
from ..basics.progress import with_progress
from ..basics.tables import Table, Tabular
from ..errors import TooLarge
from ..model.beta import Sparse
from ..model.losses import convex_loss
from ..model.model import Model
from ..model.outputs import ALL_OUTPUTS, OUTPUTS, Outputs, by_name
from .data import MAX_ENTRIES, Source
from .fit import minimiser
from .testing import Tester

_MAX_TRIALS = 10**6
_WORTH_PROCESSES = 4e10  # multiply-adds in all the trials' Hessians, about a second of work


@dataclass(frozen=True, eq=False, repr=False)
class Trials(Tabular, Outputs[float]):
    """What `simulate` returns: each output's mean over the trials, as an attribute of its name.

    Attributes
    ----------
    stderr, samples : the same outputs, as standard errors and as arrays with an entry for each trial.
    estimates : each trial's β̂, as a row.
    model : the model that was simulated.

    >>> import cgmt_theory as ct
    >>> ct.simulate(ct.Model(m=20, p=5, lam=1), trials=3).samples.test_error.shape
    (3,)
    """

    stderr: Outputs[float]
    samples: Outputs[Array]
    estimates: Array
    model: Model

    def to_dict(self) -> dict[str, object]:
        """The means, their standard errors and the number of trials."""
        return super().to_dict() | {"stderr": self.stderr.to_dict(), "trials": len(self.estimates)}

    def _table(self) -> Table:
        names = ALL_OUTPUTS if self.model.asymmetric else OUTPUTS
        rows = [(name, getattr(self, name), f"{getattr(self.stderr, name):.2g}") for name in names]
        return f"{self.model!r}, {len(self.estimates)} trials", [("output", "simulated", "stderr"), *rows]


def simulate(
    model: Model, trials: int = 50, seed: int = 0, *, workers: int | None = None, progress: bool | None = None
) -> Trials:
    """Fit independent training sets, made with the real augmentation.

    Parameters
    ----------
    model : with a finite k, and values for its symbols.
    trials : the number of training sets, at most a million.
    seed : each trial has its own stream of it, so `workers` changes no number.
    workers : the number of processes, or -1 for all cores; by default all if the job is long.
    progress : whether to show a bar; by default only on a terminal or in a notebook.

    Returns
    -------
    `Trials`: the outputs' means, with `stderr`, `samples` and `estimates`.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> trials = ct.simulate(ct.Model(m=100, p=50, lam=0.1, signal=4), trials=20)
    >>> round(trials.test_error, 1)
    0.3
    """
    from joblib import Parallel, delayed, wrap_non_picklable_objects  # slow to import

    trials, seed = inputs.whole("trials", trials), inputs.whole("seed", seed, 0)
    source = Source(model)
    if trials > _MAX_TRIALS or trials * model.p > MAX_ENTRIES:
        raise TooLarge(f"trials stops at {_MAX_TRIALS:.0e} and trials × p at {MAX_ENTRIES:.0e}, since each fit is kept")
    rows = model.m * model.rows
    if workers is not None:
        workers = -1 if workers == -1 else inputs.whole("workers", workers)
    elif trials * (10 * rows * model.p * min(rows, model.p) + 1e8) > _WORTH_PROCESSES:
        workers = -1
    # Samplers are closures, which not every backend can send as they are.
    trial = wrap_non_picklable_objects(partial(_trial, source, Tester(source.model, source.beta)))
    streams = with_progress(np.random.SeedSequence(seed).spawn(trials), "trials", trials, progress)
    parallel = Parallel(workers, prefer="threads" if _has_own_code(model) else None)
    outputs, estimates = map(np.array, zip(*parallel(delayed(operator.call)(trial, x) for x in streams), strict=True))
    spread = outputs.std(0, ddof=1) if trials > 1 else np.full(len(ALL_OUTPUTS), math.inf)
    return Trials(
        **by_name(outputs.mean(0).tolist()),
        stderr=Outputs(**by_name((spread / math.sqrt(trials)).tolist())),
        samples=Outputs(**by_name(frozen(outputs).T)),
        estimates=frozen(estimates),
        model=model,
    )


def _has_own_code(model: Model) -> bool:
    """The user's own function may hold things that cannot be sent to another process."""
    parts = [part for x in (model.augmentation, model.test_augmentation) if x for part in x.parts()]
    return any(isinstance(x, Sampled) for x in parts) or (callable(model.beta) and not isinstance(model.beta, Sparse))


def _trial(source: Source, tester: Tester, stream: np.random.SeedSequence) -> tuple[list[float], Array]:
    """The outputs in their order, and β̂."""
    model, rng = source.model, np.random.default_rng(stream)
    data = source.draw(rng)
    beta, intercept = fitted = minimiser(model, data)
    loss = float(data.weights @ convex_loss(model.loss).value(data.margins(*fitted))) / data.size
    penalty = model.lam * (beta @ beta) / 2 + model.l1 * np.abs(beta).sum()
    if model.penalty is not None:
        penalty += beta @ op.apply(np.atleast_1d(model.penalty), beta) / 2
    risk = loss + model.penalty_scale * penalty / data.size
    found = tester(fitted, data.held_out, rng) | {"train_loss": loss, "train_risk": risk, "intercept": intercept}
    return [found[name] for name in ALL_OUTPUTS], beta

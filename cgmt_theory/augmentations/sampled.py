"""Augmentations given as NumPy functions, whose moments are estimated by sampling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS, Empirical
from ..basics.tex import Tex, escape, latex
from ..errors import InvalidInput, NotCovered, TooLarge
from .augmentation import Augmentation, Sampler
from .channel import Channel, NotInFrame, Size
from .diagnosis import require_separate_draws, require_separate_rows
from .estimation import BATCHES, Sums, estimated_channel

_MAX_SAMPLED = 2000
_MAX_ENTRIES = 10**9  # in all the rows of the sample
_ENTRIES_A_CALL = 500_000
_CONTRACT = "the Sampled function must take (rows, rng), where rows holds all rows at once, and return as many"


@dataclass(frozen=True, repr=False, eq=False)
class Sampled(Augmentation):
    """An augmentation written in NumPy. Its moments are estimated by sampling, which `rel_error` counts.

    Parameters
    ----------
    function
        `function(rows, rng)` gets many rows at once, as a 2-D array, and returns them augmented. It must treat
        each row by itself, and take all its randomness from `rng`.
    samples
        The number of pairs of copies behind the moments; by default enough for about 1%.
    seed
        The seed of that sample.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> dropout = ct.Sampled(lambda rows, rng: rows * (rng.random(rows.shape) < 0.8), samples=40_000)
    >>> round(ct.solve(ct.Model(m=100, p=50, k=4, lam=1, augmentation=dropout)).test_error, 2)
    0.42
    """

    function: Callable[[Array, Generator], ArrayLike]
    samples: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InvalidInput("function must be a function (rows, rng) -> rows")
        self._set(seed=inputs.whole("seed", self.seed, 0))
        if self.samples is not None:
            self._set(samples=inputs.whole("samples", self.samples))

    @property
    def linear(self) -> bool:
        return False

    def split(self, p: Size) -> None:
        return None

    def _call(self, rows: Array, rng: Generator) -> Array:
        """The user's function, held to its contract."""
        try:
            result = np.asarray(self.function(rows.copy(), rng))
        except Exception as error:
            raise InvalidInput(f"{_CONTRACT}; on the shape {rows.shape} it raised {error!r}") from error
        if result.shape != rows.shape:
            raise InvalidInput(f"{_CONTRACT}; it returned the shape {result.shape} for the shape {rows.shape}")
        if result.dtype.kind not in "biuf" or not np.isfinite(result).all():
            raise InvalidInput("the Sampled function returned NaN, infinity or something else that is no real number")
        return result.astype(float)

    def sampler(self, source: Channel) -> Sampler:
        require_separate_rows(self._call, _probe(source))
        return lambda copies, rng: self._call(copies.reshape(-1, copies.shape[-1]), rng).reshape(copies.shape)

    def moments(self, channel: Channel) -> Channel:
        return sampled_moments(self, channel, self.samples, self.seed)

    @property
    def _name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def definition(self, tex: Tex = latex) -> str:
        return f"Apply the function {escape(self._name)}, whose moments are estimated by sampling."

    def __repr__(self) -> str:
        return f"Sampled({self._name})"


def _probe(source: Channel) -> Array:
    """A few rows of the originals' size, on which to see how a function behaves."""
    count = min(max(_ENTRIES_A_CALL // source.frame.p, 24), 200)
    return np.random.default_rng(0).normal(0, np.sqrt(op.diagonal(source.covariance)), (count, source.frame.p))


def sampled_moments(augmentation: Augmentation, source: Channel, samples: int | None = None, seed: int = 0) -> Channel:
    """The moments of any augmentation of the originals, with variants that measure the sampling error."""
    frame = source.frame
    if frame.split or frame.blocks:
        raise NotInFrame
    p = frame.p
    if not source.untouched:
        raise NotCovered("a sampled map must come before any Surrogate or OneOf that it is composed with")
    if source.distribution == "unknown":
        raise NotCovered(
            "this map's moments depend on the law of the features, which a non-Gaussian series does not fix; "
            "use simulate(model), or a model with that covariance and a named distribution"
        )
    if p > _MAX_SAMPLED:
        raise TooLarge(f"sampling p×p moments stops at p = {_MAX_SAMPLED}; only p/m matters, so scale both down")
    samples = samples or max(20_000_000 // max(p, 50), 40 * p)
    if samples < 2 * BATCHES * p:
        raise InvalidInput(f"samples must be at least {2 * BATCHES * p} for p = {p}")
    if samples * p > _MAX_ENTRIES:
        raise TooLarge(f"samples × p stops at {_MAX_ENTRIES:.0e}; the default gives the moments to about 1%")
    rng, root = np.random.default_rng(seed), op.power(source.covariance, 0.5)
    sampler = augmentation.sampler(source)

    def originals(count: int) -> Array:
        if isinstance(source.distribution, Empirical):
            return rng.choice(source.distribution.rows, count)
        return op.apply(root, DISTRIBUTIONS[source.distribution](rng, (count, p)))

    def augment(rows: Array, generator: Generator = rng) -> Array:
        return sampler(rows[:, None].copy(), generator)[:, 0]

    if source.checked:
        require_separate_draws(augment, _probe(source))
    calls = -(-samples * p // (BATCHES * _ENTRIES_A_CALL))
    batches = []
    for _ in range(BATCHES):
        sums = Sums(p)
        for _ in range(calls):
            rows = originals(samples // (BATCHES * calls) + 1)
            sums.add(rows, augment(rows), augment(rows))
        batches.append(sums)
    return replace(estimated_channel(source, batches), gaussian=False)

"""Augmentations given as NumPy functions, whose moments are estimated by sampling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS, Empirical
from ..basics.tex import escape
from ..errors import InvalidInput, NotCovered, TooLarge
from .augmentation import Augmentation, Sampler
from .channel import Channel, NotInFrame
from .diagnosis import require_moments_suffice
from .estimation import BATCHES, Sums, estimated_channel

MAX_SAMPLED = 2000
_ENTRIES_A_CALL = 500_000


@dataclass(frozen=True, repr=False, eq=False)
class Sampled(Augmentation):
    """rows ↦ function(rows, rng), for a 2-D array of rows that it treats independently.

    Its moments come from `samples` pairs of copies, by default enough for about 1%.
    """

    function: Callable[[Array, Generator], Any]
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

    def split(self, p: Any) -> None:
        return None

    def _call(self, rows: Array, rng: Generator) -> Array:
        try:
            result = np.asarray(self.function(rows.copy(), rng), dtype=float)
        except TypeError as error:
            raise InvalidInput(f"the Sampled function must take (rows, rng) and return rows: {error}") from error
        if result.shape != rows.shape:
            raise InvalidInput(f"the Sampled function returned the shape {result.shape} for rows of shape {rows.shape}")
        if not np.isfinite(result).all():
            raise InvalidInput("the Sampled function returned NaN or infinity")
        return result if result.flags.writeable else result.copy()

    def sampler(self, source: Channel) -> Sampler:
        return lambda copies, rng: self._call(copies.reshape(-1, copies.shape[-1]), rng).reshape(copies.shape)

    def moments(self, channel: Channel) -> Channel:
        return sampled_moments(self, channel, self.samples, self.seed)

    @property
    def _name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def definition(self) -> str:
        return f"Apply the function {escape(self._name)}, whose moments are estimated by sampling."

    def __repr__(self) -> str:
        return f"Sampled({self._name})"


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
    if p > MAX_SAMPLED:
        raise TooLarge(f"sampling p×p moments stops at p = {MAX_SAMPLED}; only p/m matters, so scale both down")
    samples = samples or max(20_000_000 // max(p, 50), 40 * p)
    if samples < 2 * BATCHES * p:
        raise InvalidInput(f"samples must be at least {2 * BATCHES * p} for p = {p}")
    rng, root = np.random.default_rng(seed), op.power(source.covariance, 0.5)
    sampler = augmentation.sampler(source)

    def originals(count: int, distribution: Any = "gaussian") -> Array:
        if isinstance(distribution, Empirical):
            return rng.choice(distribution.rows, count)
        return op.apply(root, DISTRIBUTIONS[distribution](rng, (count, p)))

    def augment(rows: Array, generator: Generator = rng) -> Array:
        return sampler(rows[:, None].copy(), generator)[:, 0]

    if source.checked:
        require_moments_suffice(augment, originals)
    calls = -(-samples * p // (BATCHES * _ENTRIES_A_CALL))
    batches = []
    for _ in range(BATCHES):
        sums = Sums(p)
        for _ in range(calls):
            rows = originals(samples // (BATCHES * calls) + 1, source.distribution)
            sums.add(rows, augment(rows), augment(rows))
        batches.append(sums)
    return replace(estimated_channel(source, batches), gaussian=False)

"""Laws of the features' coordinates, of the dependence between rows, and of β*."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..errors import InvalidInput
from . import inputs
from .inputs import Array

Shape = tuple[int, ...]
_ROOT3 = math.sqrt(3)

# Each has mean 0 and variance 1.
DISTRIBUTIONS: dict[str, Callable[[Generator, Shape], Array]] = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.uniform(-_ROOT3, _ROOT3, shape),
    "gamma": lambda rng, shape: (rng.standard_gamma(2, shape) - 2) / math.sqrt(2),
    "exponential": lambda rng, shape: rng.standard_exponential(shape) - 1,
    "t3": lambda rng, shape: rng.standard_t(3, shape) / _ROOT3,
}


@dataclass(frozen=True, eq=False)
class Empirical:
    """The law of a row drawn from the user's data."""

    rows: Array

    def __repr__(self) -> str:
        return f"<{len(self.rows)} rows>"


class Dependence:
    """Dependence along the sequence of originals. Each coordinate keeps its variance."""

    def draw(self, innovations: Callable[[int], Array], m: int, rng: Generator) -> Array:
        """m rows, from a source of independent ones."""
        raise NotImplementedError

    def gaussian(self) -> "Dependence | None":
        """The dependence of the Gaussian process with the same covariance."""
        return self


@dataclass(frozen=True)
class Uncorrelated(Dependence):
    """Runs of `block` rows share the size of each coordinate, and draw its sign anew.

    Parameters
    ----------
    block
        The number of rows in a run. They are dependent, but not correlated.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=60, p=30, lam=0.1, dependence=ct.Uncorrelated(3))
    >>> model.dependence
    Uncorrelated(block=3)
    """

    block: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "block", inputs.whole("block", self.block))

    def draw(self, innovations: Callable[[int], Array], m: int, rng: Generator) -> Array:
        rows = innovations(math.ceil(m / self.block))[np.arange(m) // self.block]
        return rows * rng.choice([-1.0, 1.0], rows.shape)

    def gaussian(self) -> None:
        return None


@dataclass(frozen=True)
class MovingAverage(Dependence):
    """Each row is the normalised sum of `order` + 1 consecutive innovations: an m-dependent series.

    Parameters
    ----------
    order
        Rows further apart than this are independent.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=60, p=30, lam=0.1, dependence=ct.MovingAverage(2))
    >>> model.dependence
    MovingAverage(order=2)
    """

    order: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", inputs.whole("order", self.order))

    def draw(self, innovations: Callable[[int], Array], m: int, rng: Generator) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(innovations(m + self.order), self.order + 1, 0)
        return windows.sum(-1) / math.sqrt(self.order + 1)


@dataclass(frozen=True)
class Autoregressive(Dependence):
    """xₜ = a·xₜ₋₁ + √(1 − a²)·εₜ, with a = `correlation`.

    Parameters
    ----------
    correlation
        Of neighbouring rows, between −1 and 1.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=60, p=30, lam=0.1, dependence=ct.Autoregressive(0.5))
    >>> model.dependence
    Autoregressive(correlation=0.5)
    """

    correlation: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "correlation", inputs.real("correlation", self.correlation, -1, 1))

    def draw(self, innovations: Callable[[int], Array], m: int, rng: Generator) -> Array:
        rows = innovations(m)
        for t in range(1, m):
            rows[t] = self.correlation * rows[t - 1] + math.sqrt(1 - self.correlation**2) * rows[t]
        return rows


@dataclass(frozen=True)
class Sparse:
    """A law for β*: a `share` of its entries are drawn, with standard deviation `scale`, and the rest are 0.

    A model holds one draw, so that theory and simulation speak of the same β*.

    Parameters
    ----------
    share
        Of the entries that are not 0.
    distribution
        Their law: "gaussian", "uniform", "gamma", "exponential" or "t3".
    scale
        Their standard deviation.
    known_zeros
        The share of the zeros that are placed last; the others fall at random.
    seed
        Fixes the model's draw.

    Examples
    --------
    >>> import cgmt_theory as ct, numpy as np
    >>> law = ct.Sparse(0.2, known_zeros=0.5)
    >>> int(np.count_nonzero(law(100, np.random.default_rng(0)))), law.zeros_known(100)
    (20, range(60, 100))
    """

    share: float = 1.0
    distribution: str = "t3"
    scale: float = 1.0
    known_zeros: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("share", "known_zeros"):
            object.__setattr__(self, name, inputs.real(name, getattr(self, name), 0, 1))
        object.__setattr__(self, "scale", inputs.real("scale", self.scale, 0))
        object.__setattr__(self, "seed", inputs.whole("seed", self.seed, 0))
        object.__setattr__(self, "distribution", inputs.choice("distribution", self.distribution, DISTRIBUTIONS))

    def zeros_known(self, p: int) -> range:
        """The coordinates that are zero in every draw, for `always=` of `Crop` and `SignFlip`."""
        return range(p - inputs.count(self.known_zeros * (1 - self.share), p), p)

    def __call__(self, p: int, rng: Generator) -> Array:
        beta = np.zeros(p)
        support = rng.permutation(self.zeros_known(p).start)[: p - inputs.count(1 - self.share, p)]
        beta[support] = self.scale * DISTRIBUTIONS[self.distribution](rng, support.shape)
        return beta


def draw_beta(law: Callable[[int, Generator], ArrayLike], p: int) -> Array:
    """The one draw of β* that a model holds."""
    inputs.require_vectors(p)
    try:
        drawn = law(p, np.random.default_rng(getattr(law, "seed", 0)))
    except TypeError as error:
        raise InvalidInput(f"beta as a law must be a function (p, rng) -> vector: {error}") from None
    return inputs.vector("beta", drawn, p)

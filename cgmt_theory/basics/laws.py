"""Laws of the features' coordinates, and of the dependence between rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from . import inputs
from .inputs import Array

Shape = tuple[int, ...]
_MAX_ORDER = 10_000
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
        Rows further apart than this are independent. It is at most 10,000.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=60, p=30, lam=0.1, dependence=ct.MovingAverage(2))
    >>> model.dependence
    MovingAverage(order=2)
    """

    order: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", inputs.whole("order", inputs.real("order", self.order, 1, _MAX_ORDER)))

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

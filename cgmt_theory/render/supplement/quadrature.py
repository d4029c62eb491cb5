"""Rules in one dimension. `fineness` divides every step."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

Array = np.ndarray
Function = Callable[[Array], Array]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)


def reach(fineness: float) -> float:
    """How many standard deviations of a Gaussian are covered."""
    return 6.3 + fineness


def require_small(size: float) -> None:
    if not size < 3e7:
        raise ArithmeticError("the grids would be too large at these parameters")


def panels(low: Array, high: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights, with a line for each interval."""
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (1 + NODES), half * WEIGHTS


def subdivided(edges: Array, parts: Array) -> Array:
    """With each interval cut into so many equal parts."""
    ends = np.append(0, np.cumsum(np.maximum(np.ceil(parts), 1)))
    return np.interp(np.arange(ends[-1] + 1), ends, edges)


def line_edges(breaks: Sequence[float], fineness: float) -> Array:
    """Panels for a loss or a link: even where it bends, wider further out, and cut at its breaks."""
    half = np.append(np.arange(0, 24, 1.5 / fineness), np.geomspace(24, 1e12, round(50 * fineness)))
    return np.unique([*-half, *half, *breaks])


def integral(function: Function, edges: Array, fineness: float) -> Array:
    """Of each line of `function`. A panel is halved until that no longer changes its part."""

    def parts(low: Array, high: Array) -> Array:
        x, weights = panels(low, high)
        values = np.hstack([function(x[i : i + 6].ravel()) for i in range(0, len(x), 6)])
        return (values.reshape(-1, *x.shape) * weights).sum(axis=-1)

    low, high = edges[:-1], edges[1:]
    coarse, total = parts(low, high), np.zeros(1)
    allowed = 2e-6 / fineness**5 * np.abs(coarse).sum(axis=1, keepdims=True)
    for _ in range(round(6 + 2 * fineness)):
        middle = (low + high) / 2
        low, high = np.ravel([low, middle], "F"), np.ravel([middle, high], "F")
        fine = parts(low, high)
        again = np.repeat((np.abs(fine[:, ::2] + fine[:, 1::2] - coarse) > allowed).any(axis=0), 2)
        low, high, coarse, total = low[again], high[again], fine[:, again], total + fine[:, ~again].sum(axis=1)
        if not 0 < len(low) < 100 * fineness:
            break
    return total + coarse.sum(axis=1)


def gaussian_rule(means: Array, variance: float, edges: Array, fineness: float) -> tuple[Array, Array]:
    """Points x, and weights whose line i averages over x ~ N(means[i], variance). No panel crosses `edges`."""
    if variance <= 1e-24 * np.max(means**2):
        return means, np.eye(len(means))
    width, around = 3 * np.sqrt(variance) / fineness, np.ceil(reach(fineness) * fineness / 3)
    cells = np.unique(np.floor(means / width)[:, None] + np.arange(-around, around + 1))
    cuts = np.unique(np.concatenate([cells * width, (cells + 1) * width, edges]))
    near = np.isin(np.floor((cuts[:-1] + cuts[1:]) / (2 * width)), cells)
    x, lengths = map(np.ravel, panels(cuts[:-1][near], cuts[1:][near]))
    require_small(len(x) * len(means))
    exponents = (x - means[:, None]) ** 2 / (2 * variance)
    weights = lengths * np.exp(-np.minimum(exponents, 200)) * (exponents < (reach(fineness) + 1) ** 2 / 2)
    return x, weights / weights.sum(axis=1, keepdims=True)


def normal_rule(nodes: float) -> tuple[Array, Array]:
    """Gauss-Hermite points and probabilities for N(0, 1), without those that do not count."""
    points, weights = special.roots_hermitenorm(round(nodes))
    return points[weights > 1e-14], weights[weights > 1e-14] / weights.sum()


def beta_rule(a: float, b: float, nodes: float) -> tuple[Array, Array]:
    points, weights = special.roots_sh_jacobi(round(nodes), a + b - 1, a)
    return points, weights / weights.sum()


def discrete_rule(points: Array, chances: Array, nodes: float) -> tuple[Array, Array]:
    """The Gauss rule of a law on many points, by Lanczos's method."""
    if len(points) <= nodes:
        return points, chances
    basis = np.sqrt(chances / chances.sum())[:, None]
    for _ in range(round(nodes) - 1):
        basis = np.linalg.qr(np.column_stack([basis, points * basis[:, -1]]))[0]
    values, vectors = np.linalg.eigh((basis.T * points) @ basis)
    return values, chances.sum() * vectors[0] ** 2

"""The moments of the user's own rows, and of their classes."""

import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array, frozen
from ..errors import InvalidInput, NotCovered
from .mixture import Mixture

_FEWEST_ROWS, _FEWEST_ROWS_A_FEATURE = 20, 2  # in each class, so that half of them still span the features
_HALVES = 12
_LEAST_SHARE = 0.01  # of an estimated mean, so that the equations keep their form


@dataclass(frozen=True, eq=False, repr=False, init=False)
class FittedMixture(Mixture):
    """A cluster for each class of the user's `rows`, whose labels are `signs`."""

    rows: Array
    signs: Array
    amplification: ClassVar[float] = 2.5  # of the variants' shifts, so that the largest bounds the error

    def __init__(self, rows: Array, signs: Array) -> None:
        self._set(rows=rows, signs=signs)
        super().__init__(*_estimates(rows, signs))

    @cached_property
    def variants(self) -> tuple[Mixture, ...]:
        """Fits to random halves of each class. They are as far from this one as it is from the population."""
        rng, found = np.random.default_rng(0), []
        classes = [np.flatnonzero(self.signs == label) for label in self.labels]
        for _ in range(_HALVES):
            half = np.concatenate([rng.choice(members, len(members) // 2, replace=False) for members in classes])
            means, labels, _, covariances = _estimates(self.rows[half], self.signs[half])
            found.append(Mixture(means, labels, self.probabilities, covariances))
        return tuple(found)

    def __repr__(self) -> str:
        return f"<the classes of {len(self.rows)} rows>"


def require_enough_rows(signs: Array, p: int) -> None:
    """Refuse classes whose estimated moments would be mostly noise."""
    rows, needed = min((signs > 0).sum(), (signs < 0).sum()), max(_FEWEST_ROWS, _FEWEST_ROWS_A_FEATURE * p)
    if rows < needed:
        raise NotCovered(
            f"too few rows: the smaller class has {rows}, and its mean and covariance in {p} features need {needed}; "
            "give more rows or fewer features, or use simulate(model)"
        )


def fitted_arguments(data: ArrayLike, labels: ArrayLike | None, intercept: bool) -> dict[str, object]:
    """The arguments of `Model` that the data fix, and m."""
    rows = _rows(data)
    if labels is None or intercept:
        rows = frozen(rows - rows.mean(0))
    found = {"m": len(rows), "p": rows.shape[1], "data": rows}
    if labels is None:
        return found | {"covariance": _covariance(rows)}
    signs, classes = _signs(labels, len(rows))
    mixture = FittedMixture(rows, signs)
    _require_near_origin(rows, mixture)
    return found | {"data_labels": signs, "classes": classes, "mixture": mixture}


def _estimates(rows: Array, signs: Array) -> tuple[list[Array], list[int], list[float], list[Array]]:
    """The classes' means, without the length that noise adds to them, their labels, shares and covariances."""
    positive, negative = groups = [rows[signs == label] for label in (1, -1)]
    shares, covariances = [len(group) / len(rows) for group in groups], list(map(_covariance, groups))
    noises = [covariance / (len(group) - 1) for covariance, group in zip(covariances, groups, strict=True)]
    gap = _denoised(positive.mean(0) - negative.mean(0), noises[0] + noises[1])
    centre = _denoised(rows.mean(0), shares[0] ** 2 * noises[0] + shares[1] ** 2 * noises[1])
    return [centre + shares[1] * gap, centre - shares[0] * gap], [1, -1], shares, covariances


def _denoised(estimate: Array, noise: Array) -> Array:
    """Shrunk until its squared length is unbiased, in each band of directions whose noise is of one order.

    Finer bands would follow the noise in the eigenvalues themselves.
    """
    variances, directions = np.linalg.eigh(noise)
    variances, along = np.maximum(variances, op.NEGLIGIBLE * variances.max() + 1e-300), estimate @ directions
    bands = np.log10(variances.max() / variances).astype(int)
    excess = np.bincount(bands, variances) / (np.bincount(bands, along**2) + 1e-290)
    return directions @ (along * np.sqrt(np.maximum(1 - excess, _LEAST_SHARE**2))[bands])


def _covariance(rows: Array) -> Array:
    centred = rows - rows.mean(0)
    return frozen(centred.T @ centred / len(rows))


def _rows(data: ArrayLike) -> Array:
    """Each observation as one row, so that images are flattened."""
    try:
        rows = np.asanyarray(data)
    except ValueError:
        raise InvalidInput("the rows of data differ in length") from None
    if rows.ndim < 2 or len(rows) < 2:
        raise InvalidInput(f"data must have one row for each of at least 2 observations, not the shape {rows.shape}")
    op.require_dense(rows[0].size)
    return inputs.array("data", rows.reshape(len(rows), -1))


def _signs(labels: ArrayLike, count: int) -> tuple[Array, tuple[Hashable, Hashable]]:
    """The labels as ±1, and the user's names for −1 and +1."""
    given = np.asarray(labels, dtype=object)
    if given.ndim not in (1, 2) or given.size != len(given):
        raise InvalidInput(f"labels must list one value for each row, not have the shape {given.shape}")
    if len(given) != count:
        raise InvalidInput(f"data has {count} rows, but labels has {len(given)} entries")
    values = [x.item() if isinstance(x, np.generic) else x for x in given.ravel()]
    for index, value in enumerate(values):
        # NaN and a table's other marks for a missing value are the things that do not equal themselves.
        if value is None or (value == value) is not True:
            raise InvalidInput(f"labels has a missing value or NaN, at row {index}")
        if not isinstance(value, Hashable):
            raise InvalidInput(f"labels must be numbers or names, but row {index} has {value!r}")
    classes = sorted(set(values), key=lambda x: (0, x, "") if isinstance(x, numbers.Real) else (1, 0, str(x)))
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5])) + ", ..." * (len(classes) > 5)
        raise InvalidInput(f"labels must have exactly two classes, but has {len(classes)}: {shown}")
    for name in classes:
        if values.count(name) < 2:
            raise InvalidInput(f"the class {name!r} has one row, which gives it no covariance")
    return frozen(np.array([1.0 if value == classes[1] else -1.0 for value in values])), (classes[0], classes[1])


def _require_near_origin(rows: Array, mixture: Mixture) -> None:
    """The theory leaves the means out of the second moments, so they must be small beside the rows' spread."""
    centre, gap, spread = rows.mean(0), np.subtract(*mixture.means), rows.var(0).sum()
    if centre @ centre > gap @ gap + (0.05 + 10 / len(rows)) * spread:
        raise NotCovered(
            f"the rows' mean has the length {np.linalg.norm(centre):.3g}, against a spread of {np.sqrt(spread):.3g}, "
            "and the theory covers classes near the origin only; pass intercept=True, which centres the rows, "
            "or centre them yourself"
        )

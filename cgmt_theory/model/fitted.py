"""The moments of the user's own rows, and of their classes."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array, frozen
from ..errors import InvalidInput, NotCovered
from .mixture import Mixture


def fitted_arguments(data: Any, labels: Any, intercept: bool) -> dict[str, object]:
    """The arguments of `Model` that the data fix."""
    rows = _rows(data)
    if labels is None or intercept:
        rows = frozen(rows - rows.mean(0))
    if labels is None:
        return {"p": rows.shape[1], "data": rows, "covariance": _covariance(rows)}
    signs, classes = _signs(labels, len(rows))
    groups = [rows[signs == label] for label in (1, -1)]
    mixture = Mixture(
        means=[group.mean(0) for group in groups],
        labels=[1, -1],
        probabilities=[len(group) / len(rows) for group in groups],
        covariances=[_covariance(group) for group in groups],
    )
    _require_near_origin(rows, mixture)
    return {"p": rows.shape[1], "data": rows, "data_labels": signs, "classes": classes, "mixture": mixture}


def _covariance(rows: Array) -> Array:
    centred = rows - rows.mean(0)
    return frozen(centred.T @ centred / len(rows))


def _rows(data: Any) -> Array:
    """Each observation as one row, so that images are flattened."""
    try:
        rows = np.asarray(data)
    except ValueError:
        raise InvalidInput("the rows of data differ in length") from None
    if rows.ndim < 2 or len(rows) < 2:
        raise InvalidInput(f"data must have one row for each of at least 2 observations, not the shape {rows.shape}")
    op.require_dense(rows[0].size)
    return inputs.array("data", rows.reshape(len(rows), -1))


def _signs(labels: Any, count: int) -> tuple[Array, tuple[Hashable, Hashable]]:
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
    centre, gap, spread = rows.mean(0), mixture.means[0] - mixture.means[1], rows.var(0).sum()
    if centre @ centre > gap @ gap + (0.05 + 10 / len(rows)) * spread:
        raise NotCovered(
            f"the rows' mean has the length {np.linalg.norm(centre):.3g}, against a spread of {np.sqrt(spread):.3g}, "
            "and the theory covers classes near the origin only; pass intercept=True, which centres the rows, "
            "or centre them yourself"
        )

"""Predicts the next of a sequence of vectors that depend smoothly on one number."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..basics.inputs import Array

_LARGEST_TERM = 3.0


def extrapolation(positions: Sequence[float], known: Array) -> Array:
    """The weights of the lines of `known` that predict the vector at the first position. They belong to the others.

    Of the polynomials in the position, its logarithm and its logit, the one whose last terms are smallest serves.
    """
    weights = np.eye(1, len(known))[0]
    count = next((i for i, at in enumerate(positions) if at in positions[:i]), len(positions)) - 1
    if count < 2:
        return weights
    nodes = np.array(list(_scales(np.array(positions[: count + 1]))))
    gaps = nodes[:, 1:, None] - nodes[:, None, 1:] + np.eye(count)
    # Newton's form: the term of each degree is a divided difference, times the target's distances from the nodes.
    distances = np.cumprod(np.hstack([np.ones((len(nodes), 1)), nodes[:, :1] - nodes[:, 1:-1]]), axis=1)
    terms = np.tril(distances[..., None] / np.cumprod(gaps, axis=2).swapaxes(1, 2))
    sizes = np.abs(terms[:, 1:] @ known[:count]).max(2, initial=0)
    errors = np.sqrt(sizes * np.hstack([np.full((len(nodes), 1), _LARGEST_TERM), sizes[:, :-1]]))
    errors[np.maximum.accumulate(sizes, axis=1) > _LARGEST_TERM] = math.inf
    scale, degree = np.unravel_index(errors.argmin(), errors.shape)
    if errors[scale, degree] < math.inf:
        weights[:count] = terms[scale, : degree + 2].sum(0)
    return weights


def _scales(positions: Array) -> Iterator[Array]:
    yield positions
    if positions.min() > 0:
        yield np.log(positions)
        if positions.max() < 1:
            yield np.log(positions / (1 - positions))

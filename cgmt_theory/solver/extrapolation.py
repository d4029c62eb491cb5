"""Predicts the next of a sequence of vectors that depend smoothly on one number."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array

_LARGEST_TERM = 3.0


class Prediction(NamedTuple):
    """`weights` combine the known vectors, and `error` is the size of the last term that they hold."""

    error: float
    weights: Array


def predicted(positions: Sequence[float], target: float, known: Array) -> Prediction:
    """By the polynomial whose last terms are smallest, in the position, its logarithm or its logit.

    The nearest position comes first, and `known` has a line for each.
    """
    count = next((i for i, at in enumerate(positions) if at == target or at in positions[:i]), len(positions))
    if count < 2:
        return Prediction(math.inf, np.eye(1, len(positions))[0])
    nodes = np.array(list(_scales(np.array([target, *positions[:count]]))))
    gaps = nodes[:, 1:, None] - nodes[:, None, 1:] + np.eye(count)
    # Newton's form: the term of each degree is a divided difference, times the target's distances from the nodes.
    distances = np.cumprod(np.hstack([np.ones((len(nodes), 1)), nodes[:, :1] - nodes[:, 1:-1]]), axis=1)
    terms = np.tril(distances[..., None] / np.cumprod(gaps, axis=2).swapaxes(1, 2))
    sizes = np.abs(terms[:, 1:] @ known[:count]).max(2, initial=0)
    errors = np.sqrt(sizes * np.hstack([np.full((len(nodes), 1), _LARGEST_TERM), sizes[:, :-1]]))
    errors[np.maximum.accumulate(sizes, axis=1) > _LARGEST_TERM] = math.inf
    scale, degree = np.unravel_index(errors.argmin(), errors.shape)
    weights = np.zeros(len(positions))
    weights[:count] = terms[scale, : degree + 2 if errors.min() < math.inf else 1].sum(0)
    return Prediction(float(errors.min()), weights)


def _scales(positions: Array) -> Iterator[Array]:
    yield positions
    if positions.min() > 0:
        yield np.log(positions)
        if positions.max() < 1:
            yield np.log(positions / (1 - positions))

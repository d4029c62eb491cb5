"""The intercept, which has no multiplier and no penalty to hold it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernels.features import Value
from ..kernels.loss import LossKernel
from ..model.model import Model
from ..structure.layout import Meaning
from ..symbolic.symbols import Role
from ..symbolic.system import Unknown

_STEADY = 0.25  # noise, in deviations of the scores, that moves an error rate by under 0.01
_NEGLIGIBLE = 1e-6  # a curvature, beside the gradients


class AlongIntercept(NamedTuple):
    """About E[1ᵀJ1], and the root of E[(1ᵀg)²]."""

    curvature: float
    gradient: float

    @classmethod
    def of(cls, unknowns: Sequence[Unknown], free: Sequence[Value], kappa: float) -> "AlongIntercept":
        shared, fresh, gradient = 0.0, 0.0, 0.0
        for unknown, value in zip(unknowns, free, strict=True):
            if unknown.term is None:
                continue
            total = float(np.sum(value)) if unknown.term.is_family else value
            if unknown.role is Role.GRADIENT:
                gradient += total
            elif unknown.role is Role.CURVATURE and unknown.term.meaning is Meaning.FRESH:
                fresh += total
            elif unknown.role is Role.CURVATURE:
                shared += total
        return cls(kappa * (shared or fresh), math.sqrt(kappa * abs(gradient)))

    @property
    def stiffness(self) -> float:
        """What turns the intercept's equation into Newton's step for it."""
        return self.curvature + _NEGLIGIBLE * self.gradient or 1.0

    @property
    def flat(self) -> bool:
        """Whether no score meets any curvature, as between the kinks of the hinge."""
        return self.curvature < _NEGLIGIBLE * self.gradient

    def swamps(self, spread: float, m: float) -> bool:
        """Whether the noise of an intercept fitted to m originals, which the limit leaves out, hides such scores."""
        return self.gradient / self.stiffness / math.sqrt(m) > _STEADY * spread


def kink_of_larger_class(model: Model, loss: LossKernel) -> float:
    """Where β̂ is small, the intercept puts that class on the loss's last kink."""
    shares = {1: model.positive_share, -1: 1 - model.positive_share}
    rows = {y: min(model.copies(y), 1e100) + model.keep_original for y in shares}
    return math.copysign(loss.function.breaks[-1], sum(y * shares[y] * model.class_weight(y) * rows[y] for y in shares))

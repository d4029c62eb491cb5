"""Gaussian mixtures: classes that are made of clusters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import Record
from ..basics.inputs import Array, Operator, OperatorLike, Scalar
from ..errors import InvalidInput, TooLarge
from .fisher import fisher_error

_MAX_CLUSTERS = 100


@dataclass(frozen=True, eq=False)
class Cluster:
    """`mean` is the vector θ, or a scalar c for θ = c·1/√p. `covariance` is a scalar, a vector or a matrix."""

    label: int
    probability: Scalar
    mean: Array | Scalar
    covariance: Operator

    def mean_vector(self, p: int) -> Array:
        """θ."""
        return self.mean if isinstance(self.mean, np.ndarray) else np.full(p, self.mean / math.sqrt(p))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Mixture(Record):
    """Rows that fall into at most 100 Gaussian clusters, each of which has a label.

    The theory takes the norm of each mean to be of order 1, while the noise has a norm of order √p.

    Parameters
    ----------
    means : for each cluster a vector of length p, or a number c for the constant vector of signed length c.
    labels : for each cluster 1 or −1.
    probabilities : of the clusters; equal by default.
    covariances : a number (a multiple of I), a vector (a diagonal) or a matrix for all clusters, or a list
        with one of those for each.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> mixture = ct.Mixture([1, -1], [1, -1], probabilities=[0.2, 0.8], covariances=[2, 1])
    >>> mixture.clusters[0]
    Cluster(label=1, probability=0.2, mean=1.0, covariance=2.0)
    """

    means: tuple[Array | Scalar, ...]
    labels: tuple[int, ...]
    probabilities: tuple[Scalar, ...]
    covariances: tuple[Operator, ...]

    def __init__(
        self,
        means: Sequence[Scalar | ArrayLike] | Array,
        labels: ArrayLike,
        probabilities: Sequence[Scalar] | Array | None = None,
        covariances: OperatorLike | Sequence[OperatorLike] = 1.0,
    ) -> None:
        self._set(means=means, labels=labels, probabilities=probabilities, covariances=covariances)
        self.__post_init__()

    def __post_init__(self) -> None:
        self._check(known=())

    def rebuilt(self, **changes: object) -> Self:
        """With the given arguments changed. Covariances that stay are not factorised again."""
        other = object.__new__(type(self))
        other._set(**self.arguments | changes)
        other._check(known=[cluster.covariance for cluster in self.clusters])
        return other

    def _check(self, known: Sequence[Operator]) -> None:
        """Cleans its arguments, and takes the `known` covariances as clean."""
        for name in ("means", "labels"):
            if not inputs.is_list(getattr(self, name)):
                raise InvalidInput(f"{name} must be a list with an entry for each cluster")
        if (count := len(self.means)) > _MAX_CLUSTERS:
            raise TooLarge(f"means lists {count} clusters, and a mixture stops at {_MAX_CLUSTERS}")
        labels = tuple(inputs.real("labels", label) for label in self.labels)
        if set(labels) != {1, -1}:
            raise InvalidInput("labels must give each cluster the label 1 or -1, and both must occur")
        chances = [1 / len(labels)] * len(labels) if self.probabilities is None else self.probabilities
        self._set(labels=tuple(map(int, labels)), probabilities=inputs.proportions("probabilities", chances))
        for name in ("labels", "probabilities"):
            if len(getattr(self, name)) != count:
                raise InvalidInput(f"{name} has {len(getattr(self, name))} entries for the {count} clusters of means")
        self._set(means=tuple(map(_mean, self.means)), covariances=_covariances(self.covariances, count, known))
        if 0 in (self.share(1), self.share(-1)):
            raise InvalidInput("each class must have a probability above 0")
        if len(sizes := self._sizes) > 1:
            raise InvalidInput(f"the means and covariances differ in their numbers of features: {sorted(sizes)}")

    @staticmethod
    def symmetric(separation: Scalar, positive: Scalar = 0.5, covariance: OperatorLike = 1.0) -> SymmetricMixture:
        """Two clusters with the means ±θ, where θ is spread evenly over the coordinates.

        Parameters
        ----------
        separation : ‖θ‖².
        positive : P(y = +1).
        covariance : of both clusters: a number, a vector (a diagonal) or a matrix.

        Returns
        -------
        The mixture. Each number may be a SymPy expression, and can be swept by its name.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> ct.Mixture.symmetric(1.5, positive=0.2)
        Mixture.symmetric(separation=1.5, positive=0.2, covariance=1)
        """
        return SymmetricMixture(separation, positive, covariance)

    @cached_property
    def clusters(self) -> tuple[Cluster, ...]:
        """Clusters with equal covariances hold the very same object."""
        return tuple(map(Cluster, self.labels, self.probabilities, self.means, self.covariances))

    def share(self, label: int) -> Scalar:
        """The probability of a class."""
        return sum(cluster.probability for cluster in self.clusters if cluster.label == label)

    @cached_property
    def pooled_covariance(self) -> Operator:
        """The mean of the clusters' covariances."""
        if all(cluster.covariance is self.clusters[0].covariance for cluster in self.clusters):
            return self.clusters[0].covariance
        return operator_sum([cluster.probability * cluster.covariance for cluster in self.clusters])

    @property
    def _sizes(self) -> set[int]:
        """The numbers of features of its arrays."""
        return {len(x) for each in self.clusters for x in (each.mean, each.covariance) if isinstance(x, np.ndarray)}

    def require_size(self, p: int) -> None:
        """Refuse a p that its arrays do not have."""
        if other := self._sizes - {p}:
            raise InvalidInput(
                f"the mixture's means or covariances have {other.pop()} features, but the model has p = {p}"
            )

    @cached_property
    def reference_error(self) -> float:
        """The error of Fisher's discriminant at its best threshold; for two clusters alike, that of the Bayes rule."""
        p = max(self._sizes, default=1)  # without arrays, all happens along the constant vector
        means = np.array([cluster.mean_vector(p) for cluster in self.clusters])
        covariances = [np.atleast_1d(cluster.covariance) for cluster in self.clusters]
        pooled = np.ones(p) * self.pooled_covariance
        return fisher_error(np.array(self.labels), np.array(self.probabilities), means, covariances, pooled)


@dataclass(frozen=True, eq=False, repr=False)
class SymmetricMixture(Mixture):
    """What `Mixture.symmetric` returns."""

    means: tuple[Scalar, ...] = field(init=False)
    labels: tuple[int, ...] = field(init=False)
    probabilities: tuple[Scalar, ...] = field(init=False)
    covariances: tuple[Operator, ...] = field(init=False)
    separation: Scalar = 1.0
    positive: Scalar = 0.5
    covariance: OperatorLike = 1.0

    def _check(self, known: Sequence[Operator]) -> None:
        separation = inputs.scalar("separation", self.separation, 0)
        positive = inputs.scalar("positive", self.positive, 0, 1)
        if positive in (0, 1):
            raise InvalidInput("positive must be strictly between 0 and 1, so that both classes occur")
        covariance = _covariance("covariance", self.covariance, known)
        length = (sp.sqrt if inputs.is_symbolic(separation) else math.sqrt)(separation)
        self._set(separation=separation, positive=positive, covariance=covariance, covariances=(covariance,) * 2)
        self._set(means=(length, -length), labels=(1, -1), probabilities=(positive, 1 - positive))

    def __repr__(self) -> str:
        return "Mixture.symmetric" + super().__repr__().removeprefix(type(self).__name__)


def operator_sum(parts: list[Operator]) -> Operator:
    """The sum of multiples of I, diagonals and matrices."""
    sizes = [len(part) for part in parts if isinstance(part, np.ndarray)]
    if not sizes:
        return sum(parts)
    return op.add(*(part if isinstance(part, np.ndarray) else np.full(sizes[0], part) for part in parts))


def _mean(given: object) -> Array | Scalar:
    return inputs.vector("each mean", given, len(given)) if inputs.is_list(given) else inputs.scalar("each mean", given)


def _covariance(name: str, given: object, known: Sequence[Operator]) -> Operator:
    """Checked, unless it equals a `known` one, which then stands for it."""
    clean = inputs.operator(name, given)
    same = [earlier for earlier in known if earlier is clean or np.array_equal(earlier, clean)]
    return same[0] if same else inputs.semidefinite(name, given)


def _covariances(given: object, count: int, known: Sequence[Operator]) -> tuple[Operator, ...]:
    """One for each cluster, with one object for equal ones."""
    if not (inputs.is_list(given) and len(given) == count):
        return (_covariance(f"covariances, if not a list for the {count} clusters,", given, known),) * count
    found: list[Operator] = []
    for index, entry in enumerate(given):
        found.append(_covariance(f"covariances[{index}]", entry, [*found, *known]))
    square = not known and all(np.asarray(entry).shape == (count,) for entry in given)
    if square and np.array_equal(found, np.transpose(found)):
        raise InvalidInput("covariances could be one matrix, or a diagonal for each cluster; give a matrix for each")
    return tuple(found)

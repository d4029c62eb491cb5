"""Gaussian mixtures: classes that are made of clusters."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import sympy as sp
from scipy.special import ndtr

from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import Record
from ..basics.inputs import Array, Scalar
from ..errors import InvalidInput, TooLarge

MAX_CLUSTERS = 100


@dataclass(frozen=True, eq=False)
class Cluster:
    """`mean` is the vector θ, or a scalar c for θ = c·1/√p. `covariance` is a scalar, a vector or a matrix."""

    label: int
    probability: Scalar
    mean: Array | Scalar
    covariance: Array | Scalar

    def mean_vector(self, p: int) -> Array:
        """θ."""
        return self.mean if isinstance(self.mean, np.ndarray) else np.full(p, self.mean / math.sqrt(p))


@dataclass(frozen=True, eq=False, repr=False)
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

    means: Any
    labels: Any
    probabilities: Any = None
    covariances: Any = 1.0
    _spread: ClassVar = "covariances"  # the argument that holds them

    def __post_init__(self) -> None:
        for name in ("means", "labels"):
            if not inputs.is_list(getattr(self, name)):
                raise InvalidInput(f"{name} must be a list with an entry for each cluster")
        if (count := len(self.means)) > MAX_CLUSTERS:
            raise TooLarge(f"means lists {count} clusters, and a mixture stops at {MAX_CLUSTERS}")
        labels = tuple(inputs.real("labels", label) for label in self.labels)
        if set(labels) != {1, -1}:
            raise InvalidInput("labels must give each cluster the label 1 or -1, and both must occur")
        chances = [1 / len(labels)] * len(labels) if self.probabilities is None else self.probabilities
        self._set(labels=tuple(map(int, labels)), probabilities=inputs.proportions("probabilities", chances))
        for name in ("labels", "probabilities"):
            if len(getattr(self, name)) != count:
                raise InvalidInput(f"{name} has {len(getattr(self, name))} entries for the {count} clusters of means")
        self._set(means=tuple(map(_mean, self.means)), covariances=_covariances(self.covariances, count))
        if 0 in (self.share(1), self.share(-1)):
            raise InvalidInput("each class must have a probability above 0")
        self._require_one_size()

    def _require_one_size(self) -> None:
        if len(sizes := self._sizes) > 1:
            raise InvalidInput(f"the means and covariances differ in their numbers of features: {sorted(sizes)}")

    def rebuilt(self, **changes: Any) -> Self:
        """With the given arguments changed. Covariances that stay are not factorised again."""
        old = getattr(self, self._spread)
        new = changes.get(self._spread, old)
        if new is not old and not (isinstance(new, tuple) and isinstance(old, tuple) and _same(new, old)):
            return super().rebuilt(**changes)
        found = super().rebuilt(**changes | {self._spread: 1.0})
        if len(found.labels) != len(self.labels):
            return super().rebuilt(**changes)
        found._set(**{self._spread: old, "covariances": self.covariances})
        found._require_one_size()
        return found

    @staticmethod
    def symmetric(separation: Scalar, positive: Scalar = 0.5, covariance: Any = 1.0) -> "SymmetricMixture":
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
        return sum(chance for y, chance in zip(self.labels, self.probabilities, strict=True) if y == label)

    @cached_property
    def pooled_covariance(self) -> Array | Scalar:
        """The mean of the clusters' covariances."""
        if all(covariance is self.covariances[0] for covariance in self.covariances):
            return self.covariances[0]
        return operator_sum([cluster.probability * cluster.covariance for cluster in self.clusters])

    @property
    def _sizes(self) -> set[int]:
        return {len(x) for x in (*self.means, *self.covariances) if isinstance(x, np.ndarray)}

    def require_size(self, p: int) -> None:
        """Refuse a p that its arrays do not have."""
        if other := self._sizes - {p}:
            raise InvalidInput(
                f"the mixture's means or covariances have {other.pop()} features, but the model has p = {p}"
            )

    def reference_error(self, p: int, label_noise: float = 0.0) -> float:
        """The error of Fisher's discriminant at its best threshold.

        For two clusters with one covariance that is the Bayes rule.

        Parameters
        ----------
        p : the number of features.
        label_noise : the probability that a label is flipped.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> round(ct.Mixture.symmetric(1).reference_error(100), 6)
        0.158655
        """
        self.require_size(inputs.whole("p", p))
        if symbols := self.free_symbols:
            raise InvalidInput(f"the mixture needs a value for {', '.join(sorted(map(str, symbols)))}")
        noise = inputs.real("label_noise", label_noise, 0, 1)
        return min(noise, 1 - noise) + abs(1 - 2 * noise) * self._fisher_error

    @cached_property
    def _fisher_error(self) -> float:
        p = max(self._sizes, default=1)  # without arrays, all happens along the constant vector
        labels, chances = np.array(self.labels), np.array(self.probabilities)
        means = np.array([cluster.mean_vector(p) for cluster in self.clusters])
        centres = {y: chances[labels == y] @ means[labels == y] / self.share(y) for y in (1, -1)}
        gap = centres[1] - centres[-1]
        guess = min(self.share(1), self.share(-1))
        if op.size(gap) <= op.NEGLIGIBLE * op.size(means):
            return guess
        scatter = np.sqrt(chances)[:, None] * (means - [centres[y] for y in self.labels])
        direction = _solve(np.ones(p) * self.pooled_covariance, scatter, gap)
        variances = [direction @ op.apply(np.atleast_1d(x), direction) for x in self.covariances]
        scores = means @ direction
        deviations = np.sqrt(np.maximum(variances, (1e-12 * op.size(scores)) ** 2))
        return min(guess, _least_error(labels, chances, scores, deviations))


@dataclass(frozen=True, eq=False, repr=False)
class SymmetricMixture(Mixture):
    """What `Mixture.symmetric` returns."""

    means: tuple[Scalar, ...] = field(init=False)
    labels: tuple[int, ...] = field(init=False)
    probabilities: tuple[Scalar, ...] = field(init=False)
    covariances: tuple[Array | Scalar, ...] = field(init=False)
    separation: Scalar = 1.0
    positive: Scalar = 0.5
    covariance: Any = 1.0
    _spread: ClassVar = "covariance"

    def __post_init__(self) -> None:
        separation, positive = (
            inputs.scalar("separation", self.separation, 0),
            inputs.scalar("positive", self.positive, 0, 1),
        )
        if positive in (0, 1):
            raise InvalidInput("positive must be strictly between 0 and 1, so that both classes occur")
        covariance = inputs.semidefinite("covariance", self.covariance)
        length = (sp.sqrt if inputs.is_symbolic(separation) else math.sqrt)(separation)
        self._set(separation=separation, positive=positive, covariance=covariance, covariances=(covariance,) * 2)
        self._set(means=(length, -length), labels=(1, -1), probabilities=(positive, 1 - positive))

    def __repr__(self) -> str:
        return "Mixture.symmetric" + super().__repr__().removeprefix(type(self).__name__)


def operator_sum(parts: list[Array | Scalar]) -> Array | Scalar:
    """The sum of multiples of I, diagonals and matrices."""
    sizes = [len(part) for part in parts if isinstance(part, np.ndarray)]
    if not sizes:
        return sum(parts)
    return op.add(*(part if isinstance(part, np.ndarray) else np.full(sizes[0], part) for part in parts))


def _same(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def _mean(given: Any) -> Array | Scalar:
    return inputs.vector("each mean", given, len(given)) if inputs.is_list(given) else inputs.scalar("each mean", given)


def _covariances(given: Any, count: int) -> tuple[Array | Scalar, ...]:
    """One for each cluster, with one object for equal ones."""
    if not (inputs.is_list(given) and len(given) == count):
        try:
            return (inputs.semidefinite("covariances", given),) * count
        except InvalidInput as error:
            raise InvalidInput(
                f"{error}; give one for all clusters, or a list with one for each of the {count}"
            ) from None
    found: list[Array | Scalar] = []
    for index, entry in enumerate(given):
        clean = inputs.operator(f"covariances[{index}]", entry)
        same = [earlier for earlier in found if earlier is clean or np.array_equal(earlier, clean)]
        found.append(same[0] if same else inputs.semidefinite(f"covariances[{index}]", entry))
    return tuple(found)


def _solve(covariance: Array, scatter: Array, gap: Array) -> Array:
    """(covariance + scatterᵀ·scatter)⁻¹·gap, by Woodbury's identity. A gap without variance gets all the weight."""
    floor = 1e-13 * (op.size(covariance) or op.size(gap) ** 2)
    right = np.vstack([gap, scatter])
    if covariance.ndim == 1:
        solved = right / np.maximum(covariance, floor)
    else:
        solved = np.linalg.solve(covariance + floor * np.eye(len(gap)), right.T).T
    core = np.eye(len(scatter)) + scatter @ solved[1:].T
    return solved[0] - np.linalg.solve(core, scatter @ solved[0]) @ solved[1:]


def _least_error(labels: Array, chances: Array, means: Array, deviations: Array) -> float:
    """Of a threshold on scores that are normal in each cluster: on a grid, which then closes in on its best point."""
    thresholds = np.unique(means[:, None] + deviations[:, None] * np.linspace(-8.5, 8.5, 137))
    for _ in range(5):
        errors = ndtr(labels * (thresholds[:, None] - means) / deviations) @ chances
        best = thresholds[errors.argmin()]
        thresholds = best + np.linspace(-1, 1, 65) * np.diff(thresholds)[max(errors.argmin() - 1, 0) :][:2].max()
    return float(errors.min())

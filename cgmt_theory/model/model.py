"""The model: sizes, data, augmentation, loss and penalty."""

from __future__ import annotations

import inspect
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.combine import surrogate_of
from ..augmentations.linear import Surrogate
from ..augmentations.mixup import Mixup
from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import describe, mapped, symbols_in
from ..basics.inputs import Array, Operator, OperatorLike, Scalar
from ..basics.laws import Dependence, Empirical
from ..basics.substitution import substitute
from ..errors import InvalidInput, NotCovered
from . import losses
from .arguments import Values as Values
from .arguments import checked, differs, names_its_arguments, require_known
from .beta import BetaLaw, draw_beta
from .fitted import fitted_arguments
from .labels import is_symmetric, latent_means
from .losses import OfOneVariable
from .mixture import Cluster, Mixture, operator_sum

Arguments = dict[str, Any]  # of a model, as the user gave them
_NO_DATA = {"data": None, "data_labels": None, "classes": None}


@names_its_arguments
@dataclass(frozen=True, eq=False, repr=False, init=False)
class Model:
    """m blocks of k rows in p dimensions, and the linear classifier that is fitted to them.

    The classifier minimises Σ ω·loss(y·(rowᵀβ/√p + intercept)) + (lam/2)·‖β‖² + l1·‖β‖₁ + ½·βᵀ·penalty·β.
    A model is immutable. Any real parameter may be a SymPy expression, whose symbols get numbers from `values`.
    A covariance is a number (a multiple of I), a vector (a diagonal) or a matrix.

    Parameters
    ----------
    m, p : the numbers of originals and of features.
    k : the copies of each original: a number, `math.inf` with `average_copies`, or a dictionary by label, in
        which one class may have 0 with `keep_original`.
    lam, l1, penalty : the ridge, the lasso, and the matrix of a further quadratic penalty.
    signal : the variance of the latent xᵀβ*/√p; 1 by default.
    beta : β* as a vector, or a law such as `Sparse`; by default it is constant.
    augmentation : what makes each copy, such as `Crop(0.2)`.
    covariance, test_covariance : of a training row and of a test row; I by default. With a mixture,
        `test_covariance` replaces that of every cluster.
    average_copies : average the loss over an original's copies, in place of summing it.
    keep_original : train on the original too, beside its k copies.
    row_covariance : the k×k covariance between the rows of a block, each of which then has its own label.
    terms : the same as a sum of pairs (row covariance, feature covariance).
    label_mix : the matrix, or the one row, that takes the latents of those rows to the latents of their labels.
    weights : ω, for each row of a block, each block, or each observation.
    loss : "logistic", "hinge", "squared_hinge", "squared", "exponential", or a SymPy function of the margin.
    labels : P(y = +1) as a function of latent + offset: "logistic", "probit", "sign", or a SymPy function.
    label_noise : the probability that a label is flipped.
    offset : added to the latent, which makes the classes unequal.
    intercept : fit an unpenalised intercept.
    mixture : a `Mixture`, in place of labels from a latent.
    class_weights : a dictionary by label, or "balanced" for 1/(2·P(label)).
    test_augmentation, test_copies : average the test score over so many augmented copies of the test row.
    distribution : of the features in simulation: "gaussian", "uniform", "gamma", "exponential" or "t3".
    dependence : between successive originals: `Uncorrelated`, `MovingAverage` or `Autoregressive`.
    values : a dictionary from your symbols, or their names, to numbers.

    Attributes
    ----------
    data, data_labels, classes : set by `from_data`: the rows, their labels as ±1, and your names for −1 and +1.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=30, lam=0.01, augmentation=ct.Crop(0.2))
    >>> model.replace(k={1: 8, -1: 1}, offset=-1.5)
    Model(m=200, p=500, k={1: 8, -1: 1}, lam=0.01, augmentation=Crop(fraction=0.2), offset=-1.5)
    """

    m: int
    p: int
    k: Any  # a number, or one for each of the labels 1 and −1
    lam: Scalar
    signal: Scalar | None
    beta: Array | BetaLaw | None
    augmentation: Augmentation | None
    covariance: Operator | None
    test_covariance: Operator | None
    average_copies: bool
    keep_original: bool
    row_covariance: Array | None
    terms: tuple[tuple[Array, Operator], ...] | None
    label_mix: Array | None
    weights: Array | None
    loss: sp.Expr
    labels: sp.Expr
    label_noise: Scalar
    offset: Scalar
    intercept: bool
    mixture: Mixture | None
    class_weights: str | Mapping[int, Scalar] | None
    test_augmentation: Augmentation | None
    test_copies: int
    l1: Scalar
    penalty: Operator  # or None
    distribution: str
    dependence: Dependence | None
    values: Mapping[str, Scalar]
    data: Array | None = field(init=False)
    data_labels: Array | None = field(init=False)
    classes: tuple[Hashable, Hashable] | None = field(init=False)

    def __init__(
        self,
        *,
        m: int,
        p: int,
        k: float | Mapping[Hashable, int] = 1,
        lam: Scalar = 0.0,
        signal: Scalar | None = None,
        beta: ArrayLike | BetaLaw | None = None,
        augmentation: Augmentation | None = None,
        covariance: OperatorLike | None = None,
        test_covariance: OperatorLike | None = None,
        average_copies: bool = False,
        keep_original: bool = False,
        row_covariance: ArrayLike | None = None,
        terms: Sequence[tuple[ArrayLike, OperatorLike]] | None = None,
        label_mix: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        loss: OfOneVariable = "logistic",
        labels: OfOneVariable = "logistic",
        label_noise: Scalar = 0.0,
        offset: Scalar = 0.0,
        intercept: bool = False,
        mixture: Mixture | None = None,
        class_weights: str | Mapping[Hashable, Scalar] | None = None,
        test_augmentation: Augmentation | None = None,
        test_copies: int = 1,
        l1: Scalar = 0.0,
        penalty: OperatorLike | None = None,
        distribution: str = "gaussian",
        dependence: Dependence | None = None,
        values: Mapping[sp.Symbol | str, ArrayLike] | None = None,
    ) -> None:
        given = {name: x for name, x in locals().items() if name in _ARGUMENTS and x is not _ARGUMENTS[name]}
        self._fill(_DEFAULTS | given, given)

    def _fill(self, arguments: Mapping[str, object], changed: Collection[str]) -> Model:
        """Takes all its fields at once, and checks those that have changed."""
        vars(self).update(vars(checked(arguments, changed, _DEFAULTS)))
        if self.weights is not None:
            _ = self.row_weights
        return self

    @classmethod
    def from_data(cls, data: ArrayLike, labels: ArrayLike | None = None, **arguments: object) -> Model:
        """The model with the moments of your own rows. `simulate` draws from them, and tests on those left over.

        Parameters
        ----------
        data : an array, a list or a DataFrame with one row, or one image, for each observation.
        labels : one of two values for each row; the larger, or the later in the alphabet, counts as +1. Each
            class becomes a cluster of a `Mixture`, and `k` and `class_weights` may use your values as keys.
            Without them the labels come from a latent, whose link this argument may name.
        **arguments : the other arguments of `Model`. `m` is the number of rows by default.

        Returns
        -------
        The model. Its rows are centred, unless they have labels and no intercept is fitted.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> rows = [[1, 2], [2, 0], [5, 1], [4, 3], [0, 0]]
        >>> model = ct.Model.from_data(rows, ["no", "no", "yes", "yes", "no"], lam=1, intercept=True)
        >>> model.positive_share
        0.4
        """
        if fixed := sorted({"p", "covariance", "mixture"} & set(arguments)):
            raise InvalidInput(f"from_data takes {' and '.join(fixed)} from the data")
        require_known(arguments, _ARGUMENTS)
        if isinstance(labels, str | sp.Expr) or callable(labels):
            arguments["labels"], labels = labels, None
        fitted = fitted_arguments(data, labels, inputs.flag("intercept", arguments.get("intercept", False)))
        return object.__new__(cls)._fill(_DEFAULTS | fitted | arguments, _ARGUMENTS)

    def replace(self, **changes: Any) -> Model:
        """A copy with the given arguments changed.

        Parameters
        ----------
        **changes : any arguments of `Model`. `data=None` forgets the rows and keeps their moments.

        Returns
        -------
        The new model.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> ct.Model(m=200, p=500).replace(lam=0.1)
        Model(m=200, p=500, lam=0.1)
        """
        current = {name: getattr(self, name) for name in _DEFAULTS}
        if "data" in changes and changes["data"] is None:
            current |= _NO_DATA
            del changes["data"]
        require_known(changes, _ARGUMENTS)
        changes = {name: value for name, value in changes.items() if value is not current[name]}
        if current["data"] is not None:
            fixed = ["p", "covariance", "mixture"] + ["intercept"] * (self.data_labels is not None)
            if stale := [x for x in fixed if x in changes and not np.array_equal(changes[x], current[x])]:
                raise InvalidInput(
                    f"the rows of this model were fitted for its {stale[0]}; call from_data again, "
                    "or pass data=None to keep only their moments"
                )
        return object.__new__(type(self))._fill(current | changes, changes)

    __replace__ = replace

    @property
    def kappa(self) -> float:
        """p/m.

        >>> import cgmt_theory as ct
        >>> ct.Model(m=200, p=500).kappa
        2.5
        """
        return self.p / self.m

    @property
    def asymmetric(self) -> bool:
        """Whether anything treats the two classes differently, or may."""
        by_class = self.mixture is not None or self.class_weights is not None or isinstance(self.k, Mapping)
        return bool(self.intercept or self.offset != 0 or by_class)

    @cached_property
    def clusters(self) -> tuple[Cluster, ...]:
        """The mixture's clusters, followed by their mislabelled parts; none for labels from a latent."""
        clean = self.mixture.clusters if self.mixture else ()
        if not self.label_noise:
            return clean
        parts = ((1, 1 - self.label_noise), (-1, self.label_noise))
        return tuple(
            replace(cluster, label=sign * cluster.label, probability=chance * cluster.probability)
            for sign, chance in parts
            for cluster in clean
        )

    @cached_property
    def positive_share(self) -> float:
        """P(y = +1) in the population.

        >>> import cgmt_theory as ct
        >>> round(ct.Model(m=200, p=500, offset=-1.5).positive_share, 3)
        0.221
        """
        model = self.bound
        if model.mixture:
            return sum(cluster.probability for cluster in model.clusters if cluster.label == 1)
        if not model.offset and is_symmetric(model.labels):
            return 0.5
        variances, counts = np.unique(model._latent_variances(), return_counts=True)
        shares = [latent_means(lambda z, chance: chance[None], model.link, model.offset, x)[0] for x in variances**0.5]
        return float(np.average(shares, weights=counts))

    def _latent_variances(self) -> Array:
        """Of the latent behind each label of a block."""
        direction = self.beta_direction()

        def along(covariance: Array | float) -> float:
            if direction is None:
                return float(np.sum(covariance)) / len(np.atleast_1d(covariance))
            return float(direction @ op.apply(np.atleast_1d(covariance), direction)) / self.p

        terms = self.own_labels or [(np.ones((1, 1)), self.feature_covariance)]
        latents = op.add(*(rows * along(features) for rows, features in terms))
        if self.label_mix is not None:
            latents = self.label_mix @ latents @ self.label_mix.T
        return np.maximum(latents.diagonal(), 0) * self.beta_scale(along(self.feature_covariance)) ** 2

    @cached_property
    def reference_error(self) -> float:
        """For a mixture, what `excess_error` is measured from: its `reference_error` on the test rows."""
        model = self.bound
        if (mixture := model.mixture) is None:
            raise InvalidInput("reference_error needs a mixture; with a latent, the reference is the rule of β*")
        if model.test_covariance is not None:
            covariances = (model.test_covariance,) * len(mixture.labels)
            mixture = Mixture(mixture.means, mixture.labels, mixture.probabilities, covariances)
        noise = model.label_noise
        return min(noise, 1 - noise) + abs(1 - 2 * noise) * mixture.reference_error

    def copies(self, label: int) -> float:
        """The k of an original with the label 1 or −1."""
        return self.k[label] if isinstance(self.k, Mapping) else self.k

    @property
    def mean_copies(self) -> float:
        """The mean of k in the population: a whole number or infinity, unless k is by class."""
        if not isinstance(self.k, Mapping):
            return self.k
        return self.positive_share * self.k[1] + (1 - self.positive_share) * self.k[-1]

    @property
    def rows(self) -> float:
        """The mean number of rows in a block."""
        return self.mean_copies + self.keep_original

    def class_weight(self, label: int) -> Scalar:
        """The factor on the loss of a row with the label 1 or −1."""
        weight = 1.0
        if isinstance(self.class_weights, Mapping):
            weight = self.class_weights[label]
        elif self.class_weights:
            share = self.positive_share if label == 1 else 1 - self.positive_share
            if share < 1e-12:
                raise InvalidInput(f"the label {label} all but never occurs, so no class_weights can balance it")
            weight = 1 / (2 * share)
        if self.average_copies and isinstance(self.k, Mapping):
            weight *= self.mean_copies / self.copies(label)
        return weight

    @property
    def own_labels(self) -> list[tuple[Array, Operator]]:
        """The (row covariance, feature covariance) terms, if each row has its own label."""
        if self.row_covariance is not None:
            return [(self.row_covariance, self.feature_covariance)]
        return list(self.terms or ())

    @property
    def feature_covariance(self) -> Operator:
        """Σ_o; for `terms` or a mixture, the covariance of an average row or cluster."""
        if self.mixture:
            return self.mixture.pooled_covariance
        if self.terms is None:
            return 1.0 if self.covariance is None else self.covariance
        return operator_sum([features * rows.diagonal().mean() for rows, features in self.terms])

    @property
    def feature_law(self) -> str | Empirical:
        """The name of a coordinate's distribution, which a non-Gaussian series lacks, or the data's own law."""
        if self.data is not None:
            return Empirical(self.data)
        return self.distribution if self.dependence is None or self.distribution == "gaussian" else "unknown"

    @property
    def link(self) -> sp.Expr:
        """P(y = +1) as a function of latent + offset, with the label noise."""
        if not self.label_noise:
            return self.labels
        noise = self.label_noise if inputs.is_symbolic(self.label_noise) else sp.Rational(repr(float(self.label_noise)))
        return noise + (1 - 2 * noise) * self.labels

    @property
    def penalty_scale(self) -> float:
        """What multiplies every penalty: averaging the loss over copies is the same as this."""
        return self.mean_copies if self.average_copies else 1

    @cached_property
    def row_weights(self) -> Array:
        """ω, in a shape that broadcasts to (m, rows)."""
        if self.weights is None:
            return inputs.frozen(np.ones((1, 1)))
        weights, m, rows = self.weights, self.m, self.rows
        if weights.min() < 0 or not weights.any():
            raise InvalidInput("weights must be non-negative, and not all zero")
        if weights.shape == (m,) and m == rows > 1:
            raise InvalidInput("weights is ambiguous as m equals the block size; give it the shape (m, 1) or (1, k)")
        shapes = {(): (1, 1), (m * rows,): (m, rows), (m,): (m, 1), (rows,): (1, rows)}
        shape = shapes.get(weights.shape, weights.shape)
        if shape not in shapes.values():
            raise InvalidInput(
                f"weights must have one entry for each row of a block ({rows}), each block ({m}) "
                f"or each observation ({m}×{rows}), not the shape {weights.shape}"
            )
        weights = weights.reshape(int(shape[0]), -1)
        return weights[:, :1] if (weights == weights[:, :1]).all() else weights

    @property
    def weights_differ_within_blocks(self) -> bool:
        """Whether `weights` tells the rows of a block apart."""
        return self.weights is not None and self.row_weights.shape[1] > 1

    def beta_direction(self) -> Array | None:
        """β* before it is scaled to `signal`; None if it is constant."""
        return draw_beta(self.beta, self.p) if callable(self.beta) else self.beta

    def beta_scale(self, unscaled_signal: float) -> float:
        """The factor that takes `beta_direction`, whose signal is given, to β*."""
        if self.signal is None and self.beta is not None:
            return 1.0
        signal = 1.0 if self.signal is None else self.signal
        if signal and unscaled_signal <= 1e-14 * np.abs(self.feature_covariance).max():
            raise InvalidInput("covariance has no variance along β*, so signal cannot be met; give beta")
        return math.sqrt(signal / unscaled_signal) if signal else 0.0

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        """The user's symbols in it, with or without values."""
        return set().union(*self._symbols.values())

    @cached_property
    def _symbols(self) -> dict[str, set[sp.Symbol]]:
        """By the arguments that hold any."""
        given = (name for name in _ARGUMENTS if getattr(self, name) is not _DEFAULTS[name])
        return {name: found for name in given if (found := symbols_in(getattr(self, name)))}

    @property
    def bound(self) -> Model:
        """The model with numbers in place of all its symbols."""
        return self._with_values if self._symbols else self

    @cached_property
    def _with_values(self) -> Model:
        """Apart from `bound`, so that a model without symbols holds no reference to itself."""
        values = self.values
        if missing := sorted({symbol.name for symbol in self.free_symbols} - set(values)):
            raise InvalidInput(f"no value for {', '.join(missing)}; pass values={{{missing[0]}: ...}} to Model")
        return self.replace(**{
            name: mapped(getattr(self, name), lambda inner: inner.bind(values), lambda x: substitute(x, values))
            for name in self._symbols
        })  # fmt: skip

    def surrogate(self) -> Model:
        """The Gaussian model with the same second moments. Mixup, which has none, stays as it is.

        Returns
        -------
        The new model.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> ct.Model(m=200, p=500, distribution="t3").surrogate()
        Model(m=200, p=500)
        """
        return self.replace(
            augmentation=self._matched(self.augmentation),
            test_augmentation=self._matched(self.test_augmentation),
            distribution="gaussian",
            dependence=self.dependence and self.dependence.gaussian(),
            data=None,
        )

    def _matched(self, augmentation: Augmentation | None) -> Augmentation | None:
        """The Gaussian map with its moments on this model's features."""
        if augmentation is None or isinstance(augmentation, Surrogate | Mixup | Identity):
            return augmentation
        if self.data_labels is not None and not augmentation.linear:
            raise NotCovered("a non-linear map has other moments on each class of your rows; pass data=None first")
        return surrogate_of(augmentation, "gaussian" if augmentation.linear else self.feature_law, self.p)

    def __repr__(self) -> str:
        names = {"loss": losses.LOSSES, "labels": losses.LINKS}
        shown = []
        for name, default in _DEFAULTS.items():
            if differs(value := getattr(self, name), default):
                value = next((word for word, known in names.get(name, {}).items() if known == value), value)
                shown.append(f"{name}={repr(value) if isinstance(value, str) else describe(value)}")
        return f"Model({', '.join(shown)})"


_ARGUMENTS = {name: argument.default for name, argument in inspect.signature(Model).parameters.items()}
_DEFAULTS = _ARGUMENTS | _NO_DATA  # as the checks would leave them
_DEFAULTS |= {"loss": losses.LOSSES["logistic"], "labels": losses.LINKS["logistic"], "values": Values({})}

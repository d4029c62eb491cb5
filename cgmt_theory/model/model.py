"""The model: sizes, data, augmentation, loss and penalty."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation, as_augmentation, describe
from ..augmentations.combine import Each, OneOf
from ..augmentations.linear import Surrogate
from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import Frozen
from ..basics.functions import Own
from ..basics.inputs import Array, Scalar
from ..basics.laws import DISTRIBUTIONS, Dependence, Empirical, draw_beta
from ..basics.substitution import substitute
from ..errors import InvalidInput, NotCovered, TooLarge
from . import losses

MAX_COPIES = 10**12


class Values(Frozen):
    """Read-only values of the user's symbols, by name."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        if not isinstance(given, Mapping):
            raise InvalidInput("values must be a dictionary from symbols to numbers")
        named = {str(getattr(symbol, "name", symbol)): value for symbol, value in given.items()}
        super().__init__(
            {x: (inputs.array if np.ndim(v) else inputs.real)(f"values[{x}]", v) for x, v in named.items()}
        )

    def __getitem__(self, symbol: Any) -> Any:
        return super().__getitem__(getattr(symbol, "name", symbol))

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name}: {describe(value)}" for name, value in self.items()) + "}"


class _NamesItsArguments(type):
    def __call__(cls, *positional: Any, **given: Any) -> Any:
        if positional:
            raise InvalidInput("Model takes its arguments by name: Model(m=200, p=500, ...)")
        _require_fields(cls, given)
        if missing := [name for name in ("m", "p") if name not in given]:
            raise InvalidInput(f"Model needs {' and '.join(missing)}")
        return super().__call__(**given)


def _require_fields(cls: Any, given: Mapping[str, Any]) -> None:
    for name in given.keys() - cls.__dataclass_fields__.keys():
        raise InvalidInput(f"Model has no argument {name!r}; {inputs.suggestion(name, cls.__dataclass_fields__)}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(metaclass=_NamesItsArguments):
    """m blocks of k rows in p dimensions, and the classifier fitted to them. See docs/reference.md."""

    m: int
    p: int
    k: Any = 1
    lam: Scalar = 0.0
    signal: Scalar = None
    beta: Any = None
    augmentation: Any = None
    covariance: Any = None
    test_covariance: Any = None
    average_copies: bool = False
    keep_original: bool = False
    row_covariance: Any = None
    terms: Any = None
    label_mix: Any = None
    weights: Any = None
    loss: Any = "logistic"
    labels: Any = "logistic"
    label_noise: Scalar = 0.0
    l1: Scalar = 0.0
    penalty: Any = None
    distribution: str = "gaussian"
    dependence: Dependence | None = None
    data: Any = None
    values: Mapping[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        m = self.m if isinstance(self.m, inputs.Unrounded) else inputs.whole("m", self.m)
        self._set(m=m, p=inputs.whole("p", self.p), values=Values(self.values))
        self._clean_objective()
        self._clean_features()
        self._clean_block()
        if self.weights is not None:
            self._set(weights=inputs.array("weights", self.weights))
            _ = self.row_weights

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _clean_objective(self) -> None:
        self._set(
            lam=inputs.scalar("lam", self.lam, 0),
            l1=inputs.scalar("l1", self.l1, 0),
            label_noise=inputs.scalar("label_noise", self.label_noise, 0, 1),
            loss=losses.function_of_one_variable("loss", self.loss, losses.LOSSES, self.values),
            labels=losses.function_of_one_variable("labels", self.labels, losses.LINKS, self.values),
        )
        if self.loss not in losses.LOSSES.values() and not losses.has_parameters(self.loss):
            losses.convex_loss(self.loss)
        if self.labels not in losses.LINKS.values() and not losses.has_parameters(self.labels):
            losses.probability_link(self.labels)

    def _clean_features(self) -> None:
        for name in ("covariance", "test_covariance", "penalty"):
            if getattr(self, name) is not None:
                self._set(**{name: inputs.semidefinite(name, getattr(self, name), self.p)})
        self._set(distribution=inputs.choice("distribution", self.distribution, DISTRIBUTIONS))
        if not isinstance(self.dependence, Dependence | None):
            raise InvalidInput("dependence must be Uncorrelated(...), MovingAverage(...) or Autoregressive(...)")
        if self.signal is not None:
            self._set(signal=inputs.scalar("signal", self.signal, 0))
        if self.beta is not None and not callable(self.beta):
            if self.signal is not None:
                raise InvalidInput("give signal or a vector beta, not both: beta already fixes the signal")
            self._set(beta=inputs.vector("beta", self.beta, self.p))
        if self.data is not None:
            self._set(data=inputs.array("data", self.data))
            if self.data.ndim != 2 or self.data.shape[1] != self.p:
                raise InvalidInput(f"data must have p = {self.p} columns, not the shape {self.data.shape}")
            if self.dependence or self.distribution != "gaussian" or self.terms or self.row_covariance is not None:
                raise InvalidInput("data fixes the rows, so distribution, dependence and row_covariance do not apply")

    def _clean_block(self) -> None:
        infinite = isinstance(self.k, float | np.floating | sp.Number) and self.k == math.inf
        self._set(
            k=math.inf if infinite else inputs.whole("k", self.k),
            average_copies=inputs.flag("average_copies", self.average_copies),
            keep_original=inputs.flag("keep_original", self.keep_original),
        )
        if infinite and not self.average_copies:
            raise InvalidInput("k = inf needs average_copies=True, or the summed loss swamps any penalty")
        if not infinite and self.k > MAX_COPIES:
            raise TooLarge(f"k stops at {MAX_COPIES:.0e}; use k=math.inf with average_copies=True")
        if self.augmentation is not None:
            augmentation = as_augmentation("augmentation", self.augmentation)
            cycle = math.lcm(*(len(a.members) for a in augmentation.parts() if isinstance(a, Each)))
            self._set(k=cycle if self.k == 1 else self.k)
            if not infinite and self.k % cycle:
                raise InvalidInput(f"k = {self.k} must be a multiple of the {cycle} members of Each")
        if self.row_covariance is not None or self.terms is not None:
            self._clean_own_labels()
        elif self.label_mix is not None:
            raise InvalidInput("label_mix needs row_covariance or terms: copies keep their original's label")

    def _clean_own_labels(self) -> None:
        if self.augmentation is not None or self.keep_original or self.k == math.inf:
            raise NotCovered(
                "rows with their own labels (row_covariance, terms) cannot be augmented too; "
                "describe the whole block with terms and label_mix"
            )
        if self.terms is None:
            self._set(row_covariance=self._row_matrix("row_covariance", self.row_covariance))
        elif self.row_covariance is not None or self.covariance is not None:
            raise InvalidInput("terms replaces row_covariance and covariance; give one or the other")
        elif not self.terms or not all(isinstance(t, tuple | list) and len(t) == 2 for t in self.terms):
            raise InvalidInput("terms must be a list of pairs (row covariance, feature covariance)")
        else:
            self._set(terms=tuple(
                (self._row_matrix(f"terms[{j}][0]", rows), inputs.semidefinite(f"terms[{j}][1]", features, self.p))
                for j, (rows, features) in enumerate(self.terms)
            ))  # fmt: skip
        if self.label_mix is not None:
            mix = np.atleast_2d(inputs.array("label_mix", self.label_mix))
            if mix.shape not in ((1, self.k), (self.k, self.k)):
                raise InvalidInput(f"label_mix must have length k = {self.k} or be k×k, not {mix.shape}")
            self._set(label_mix=mix)

    def _row_matrix(self, name: str, value: Any) -> Array:
        if self.k == 1 and np.ndim(value):
            self._set(k=len(value))
        clean = inputs.semidefinite(name, value, self.k)
        if inputs.is_symbolic(clean):
            raise InvalidInput(f"{name} must hold numbers, not symbols")
        return inputs.frozen(op.dense(clean if np.ndim(clean) else np.full(self.k, clean)))

    @property
    def kappa(self) -> float:
        return self.p / self.m

    @property
    def rows(self) -> Any:
        """The number of rows in a block."""
        return self.k + self.keep_original

    @property
    def own_labels(self) -> list[tuple[Array, Any]]:
        """The (row covariance, feature covariance) terms, if each row has its own label."""
        if self.row_covariance is not None:
            return [(self.row_covariance, self.feature_covariance)]
        return list(self.terms or ())

    @property
    def feature_covariance(self) -> Any:
        """Σ_o; for `terms`, the covariance of an average row."""
        if self.terms is None:
            return 1.0 if self.covariance is None else self.covariance
        parts = [features * rows.diagonal().mean() for rows, features in self.terms]
        if not any(isinstance(part, np.ndarray) for part in parts):
            return sum(parts)
        return op.add(*(part if np.ndim(part) else np.full(self.p, part) for part in parts))

    @property
    def feature_law(self) -> Any:
        """The name of a coordinate's distribution, which a non-Gaussian series lacks, or the data's own law."""
        if self.data is not None:
            return Empirical(self.data)
        return self.distribution if self.dependence is None or self.distribution == "gaussian" else "unknown"

    @property
    def link(self) -> sp.Expr:
        """P(y = +1 | latent), with the label noise."""
        if not self.label_noise:
            return self.labels
        noise = self.label_noise if inputs.is_symbolic(self.label_noise) else sp.Rational(repr(self.label_noise))
        return noise + (1 - 2 * noise) * self.labels

    @property
    def penalty_scale(self) -> float:
        """What multiplies every penalty: averaging the loss over copies is the same as this."""
        return self.k if self.average_copies else 1

    @cached_property
    def row_weights(self) -> Array:
        """ω, in a shape that broadcasts to (m, rows)."""
        if self.weights is None:
            return np.ones((1, 1))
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
        weights = weights.reshape(shape)
        return weights[:, :1] if (weights == weights[:, :1]).all() else weights

    @property
    def weights_differ_within_blocks(self) -> bool:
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
        parts = (getattr(self, name) for name in _MAY_BE_SYMBOLIC)
        found = (part.free_symbols for part in parts if isinstance(part, sp.Basic | Augmentation))
        return {symbol for symbols in found for symbol in symbols if not isinstance(symbol, Own)}

    @cached_property
    def bound(self) -> "Model":
        """The model with numbers in place of all its symbols."""
        symbols = self.free_symbols
        if not symbols:
            return self
        if missing := sorted({symbol.name for symbol in symbols} - set(self.values)):
            raise InvalidInput(f"no value for {', '.join(missing)}; pass values={{{missing[0]}: ...}} to Model")
        changes = {name: substitute(getattr(self, name), self.values) for name in _MAY_BE_SYMBOLIC}
        if self.augmentation is not None:
            changes["augmentation"] = self.augmentation.bind(self.values)
        return replace(self, **changes)

    @classmethod
    def from_data(cls, data: Any, **arguments: Any) -> "Model":
        """With the covariance of the rows of `data`, centred. `simulate` then draws its m originals from them."""
        rows = np.asarray(data)
        if rows.ndim < 2 or len(rows) < 2:
            raise InvalidInput(
                f"data must have one row for each of at least 2 observations, not the shape {rows.shape}"
            )
        if fixed := sorted({"p", "covariance", "data"} & set(arguments)):
            raise InvalidInput(f"from_data takes {' and '.join(fixed)} from the data")
        rows = inputs.array("data", rows.reshape(len(rows), -1))
        op.require_dense(rows.shape[1])
        rows = inputs.frozen(rows - rows.mean(0))
        return cls(**{"m": len(rows), **arguments}, p=rows.shape[1], covariance=rows.T @ rows / len(rows), data=rows)

    def replace(self, **changes: Any) -> "Model":
        """A copy with the given arguments changed."""
        _require_fields(Model, changes)
        return replace(self, **changes)

    def surrogate(self) -> "Model":
        """The Gaussian model with the same second moments."""

        matched = self.augmentation
        if matched is not None and not isinstance(matched, Surrogate):
            if any(isinstance(part, Each) for part in matched.parts()):
                options, draws = matched.branches(self.p)
                slots = ([(a, x) for a, x in zip(options, row, strict=True) if x != 0] for row in draws)
                matched = Each(
                    [Surrogate(OneOf(*map(list, zip(*slot, strict=True))), self.feature_law) for slot in slots]
                )
            else:
                matched = Surrogate(matched, self.feature_law)
        return replace(
            self,
            augmentation=matched,
            distribution="gaussian",
            dependence=self.dependence and self.dependence.gaussian(),
            data=None,
        )

    def __repr__(self) -> str:
        names = {"loss": losses.LOSSES, "labels": losses.LINKS}
        shown = []
        for item in fields(self):
            value = getattr(self, item.name)
            value = next((name for name, known in names.get(item.name, {}).items() if known == value), value)
            if isinstance(value, np.ndarray) or (value != item.default and (item.name != "values" or value)):
                shown.append(f"{item.name}={repr(value) if isinstance(value, str) else describe(value)}")
        return f"Model({', '.join(shown)})"


_MAY_BE_SYMBOLIC = (
    "lam", "signal", "l1", "label_noise", "loss", "labels", "augmentation", "covariance", "test_covariance",
    "penalty",
)  # fmt: skip

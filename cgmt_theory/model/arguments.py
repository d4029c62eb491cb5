"""Checks a model's arguments: first each by itself, then how they fit together."""

import inspect
import math
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial, wraps
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation, as_augmentation
from ..augmentations.combine import cycle
from ..augmentations.mixup import Mixup
from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import Frozen, describe, symbols_in
from ..basics.inputs import Array, Operator, Scalar
from ..basics.laws import DISTRIBUTIONS, Dependence
from ..errors import InvalidInput, NotCovered, TooLarge
from . import losses
from .mixture import Mixture

_MAX_COPIES = 10**12

Class = TypeVar("Class", bound=type)


class Given(SimpleNamespace):
    """A model's arguments, as attributes, and their `defaults`."""

    def chosen(self, *names: str) -> str:
        """Those of the named arguments that differ from their defaults, as words."""
        return " and ".join(name for name in names if differs(getattr(self, name), self.defaults[name]))


def differs(value: object, default: object) -> bool:
    return value is not default and (isinstance(value, np.ndarray) or value != default)


class Values(Frozen[str, Array | float]):
    """Read-only values of the user's symbols, by name."""

    def __init__(self, given: object) -> None:
        if not isinstance(given, Mapping):
            raise InvalidInput("values must be a dictionary from symbols to numbers")
        named = {str(getattr(symbol, "name", symbol)): value for symbol, value in given.items()}
        super().__init__(
            {x: (inputs.array if inputs.is_list(v) else inputs.real)(f"values[{x}]", v) for x, v in named.items()}
        )

    def __getitem__(self, symbol: sp.Symbol | str) -> Array | float:
        return super().__getitem__(getattr(symbol, "name", symbol))

    def __repr__(self) -> str:
        return describe(self)


def names_its_arguments(cls: Class) -> Class:
    """Makes a wrong call of the class an `InvalidInput`, and leaves its signature for `help` to show."""
    construct, known = vars(cls)["__init__"], inspect.signature(cls).parameters

    @wraps(construct)
    def __init__(self: object, *positional: object, **given: object) -> None:
        if positional:
            raise InvalidInput("Model takes its arguments by name: Model(m=200, p=500, ...)")
        require_known(given, known)
        if missing := [name for name in ("m", "p") if name not in given]:
            raise InvalidInput(f"Model needs {' and '.join(missing)}")
        construct(self, **given)

    cls.__init__ = __init__  # type: ignore[misc]
    return cls


def require_known(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name in ("data", "data_labels", "classes"):
            raise InvalidInput(f"{name} is no argument of Model; build the model with Model.from_data(rows, labels)")
        if name not in known:
            raise InvalidInput(f"Model has no argument {name!r}; {inputs.suggestion(name, known)}")


def checked(arguments: Mapping[str, object], changed: Collection[str], defaults: Mapping[str, object]) -> Given:
    """All the arguments, clean. Those that have not `changed` are clean already, and stay the same objects."""
    model = Given(**arguments, defaults=defaults)
    stale = {*changed, *(name for cause in changed for name in _DEPENDS_ON.get(cause, ()))}
    for name, check in _CHECKS.items():
        if name in stale and arguments[name] is not defaults[name]:
            setattr(model, name, check(name, arguments[name], model))
    for rule in (_fit_features, _fit_copies, _fit_classes, _fit_own_labels, _fit_mixture, _fit_mixup):
        rule(model)
    del model.defaults
    return model


def _loss(name: str, value: sp.Expr, model: Given) -> sp.Expr:
    """The loss or the link. One that holds symbols is checked once they have values."""
    named, check = (losses.LOSSES, losses.convex_loss) if name == "loss" else (losses.LINKS, losses.probability_link)
    function = losses.function_of_one_variable(name, value, named, model.values)
    if function not in named.values() and not symbols_in(function):
        check(function)
    return function


def _by_class(
    name: str, value: Mapping[Hashable, object], model: Given, check: Callable[[str, object], Scalar]
) -> Frozen:
    """A value for the labels 1 and −1, from a dictionary with those keys or with the names in the user's data."""
    for negative, positive in filter(None, (model.classes, (-1, 1))):
        if set(value) == {negative, positive}:
            return Frozen({y: check(f"{name}[{key!r}]", value[key]) for y, key in ((1, positive), (-1, negative))})
    negative, positive = model.classes or (-1, 1)
    raise InvalidInput(f"{name} must have the two labels {positive!r} and {negative!r} as its keys, not {list(value)}")


def _count(name: str, value: object, low: int = 1) -> int:
    if (count := inputs.whole(name, value, low)) > _MAX_COPIES:
        raise TooLarge(
            f"{name} stops at {_MAX_COPIES:.0e}; for no end of copies use k=math.inf with average_copies=True"
        )
    return count


def _copies(name: str, value: object, model: Given) -> float | Frozen:
    if isinstance(value, Mapping):
        counts = _by_class(name, value, model, partial(_count, low=0))
        return counts[1] if counts[1] == counts[-1] else counts
    return math.inf if isinstance(value, float | np.floating | sp.Number) and value == math.inf else _count(name, value)


def _class_weights(name: str, value: object, model: Given) -> str | Frozen:
    if isinstance(value, Mapping):
        return _by_class(name, value, model, inputs.positive)
    if not isinstance(value, str):
        raise InvalidInput(f'{name} must be "balanced", or a dictionary such as {{1: 4, -1: 1}}')
    return inputs.choice(name, value, ["balanced"])


def _mixture(name: str, value: object, model: Given) -> Mixture:
    if not isinstance(value, Mixture):
        raise InvalidInput("mixture must be Mixture(...) or Mixture.symmetric(...)")
    value.require_size(model.p)
    return value


def _dependence(name: str, value: object, model: Given) -> Dependence:
    if not isinstance(value, Dependence):
        raise InvalidInput("dependence must be Uncorrelated(...), MovingAverage(...) or Autoregressive(...)")
    return value


def _row_matrix(name: str, value: object, model: Given) -> Array:
    """A k×k covariance. It sets a k that was left at 1."""
    if not isinstance(model.k, int):
        raise NotCovered(f"rows with their own labels ({name}) need one finite k, the number of rows in a block")
    if model.k == 1 and inputs.is_list(value):
        model.k = len(value)
    clean = inputs.semidefinite(name, value, model.k)
    if inputs.is_symbolic(clean):
        raise InvalidInput(f"{name} must hold numbers, not symbols")
    op.require_dense(model.k)
    return inputs.frozen(op.dense(np.ones(model.k) * clean))


def _terms(name: str, value: object, model: Given) -> tuple[tuple[Array, Operator], ...]:
    if not (isinstance(value, tuple | list) and value and all(inputs.is_list(x) and len(x) == 2 for x in value)):
        raise InvalidInput("terms must be a list of pairs (row covariance, feature covariance)")
    return tuple(
        (_row_matrix(f"terms[{j}][0]", rows, model), inputs.semidefinite(f"terms[{j}][1]", features, model.p))
        for j, (rows, features) in enumerate(value)
    )


def _alone(check: Callable[..., object], *settings: object) -> Callable[[str, object, Given], object]:
    """A check that needs no other argument."""
    return lambda name, value, model: check(name, value, *settings)


# In the order in which they run: a check may read the arguments before it.
_CHECKS: dict[str, Callable[[str, object, Given], object]] = {
    "m": lambda name, value, model: value if isinstance(value, inputs.Unrounded) else inputs.whole(name, value),
    "p": _alone(inputs.whole),
    "values": lambda name, value, model: Values({} if value is None else value),
    "k": _copies,
    "test_copies": _alone(_count),
    **dict.fromkeys(("lam", "l1", "signal"), _alone(inputs.scalar, 0)),
    "label_noise": _alone(inputs.scalar, 0, 1),
    "offset": _alone(inputs.scalar),
    **dict.fromkeys(("average_copies", "keep_original", "intercept"), _alone(inputs.flag)),
    **dict.fromkeys(("loss", "labels"), _loss),
    **dict.fromkeys(
        ("covariance", "test_covariance", "penalty"),
        lambda name, value, model: inputs.semidefinite(name, value, model.p),
    ),
    "beta": lambda name, value, model: value if callable(value) else inputs.vector(name, value, model.p),
    "distribution": _alone(inputs.choice, DISTRIBUTIONS),
    "dependence": _dependence,
    "mixture": _mixture,
    **dict.fromkeys(("augmentation", "test_augmentation"), _alone(as_augmentation)),
    "class_weights": _class_weights,
    "row_covariance": _row_matrix,
    "terms": _terms,
    "label_mix": lambda name, value, model: np.atleast_2d(inputs.array(name, value)),
    "weights": _alone(inputs.array),
}
_DEPENDS_ON = {
    "p": ("covariance", "test_covariance", "penalty", "beta", "mixture", "terms"),
    "k": ("row_covariance", "terms"),
}


# Each of these refuses arguments that do not go together, and `_fit_copies` also sets the counts that were left at 1.


def _fit_features(model: Given) -> None:
    if model.signal is not None and isinstance(model.beta, np.ndarray):
        raise InvalidInput("give signal or a vector beta, not both: beta already fixes the signal")
    if model.data is not None and (other := model.chosen("distribution", "dependence", "row_covariance", "terms")):
        raise InvalidInput(f"data fixes the rows, so {other} cannot apply")


def _whole_cycles(name: str, count: float | Frozen, augmentation: Augmentation | None) -> float | Frozen:
    """A number of copies that gives each member of `Each` as many. Left at 1, it becomes the least such."""
    members = cycle(augmentation) if augmentation else 1
    if count == 1:
        return members
    if any(x != math.inf and x % members for x in (count.values() if isinstance(count, Frozen) else [count])):
        raise InvalidInput(f"{name} = {count} must be a multiple of the {members} members of Each")
    return count


def _fit_copies(model: Given) -> None:
    if model.k == math.inf and not model.average_copies:
        raise InvalidInput("k = inf needs average_copies=True, or the summed loss swamps any penalty")
    if model.test_augmentation is None and model.test_copies != 1:
        raise InvalidInput("test_copies needs a test_augmentation: without one the copies are all the same")
    model.k = _whole_cycles("k", model.k, model.augmentation)
    model.test_copies = _whole_cycles("test_copies", model.test_copies, model.test_augmentation)


def _fit_classes(model: Given) -> None:
    if model.k == 0:
        raise InvalidInput("k must give copies to at least one class; for none, leave out k and augmentation")
    if not isinstance(model.k, Frozen):
        return
    if model.weights is not None:
        raise InvalidInput("weights needs blocks of one size, which k by class does not give; use class_weights")
    if 0 in model.k.values() and not model.keep_original:
        raise InvalidInput("a class with k = 0 would have no rows; keep_original=True trains on its originals")
    if 0 in model.k.values() and model.average_copies:
        raise InvalidInput("a class with k = 0 has no copies to average over; weight it with class_weights instead")


def _fit_own_labels(model: Given) -> None:
    if model.row_covariance is None and model.terms is None:
        if model.label_mix is not None:
            raise InvalidInput("label_mix needs row_covariance or terms: copies keep their original's label")
        return
    if model.chosen("augmentation", "keep_original"):
        raise NotCovered(
            "rows with their own labels (row_covariance, terms) cannot be augmented too; "
            "describe the whole block with terms and label_mix"
        )
    if model.terms is not None and model.chosen("row_covariance", "covariance"):
        raise InvalidInput("terms replaces row_covariance and covariance; give one or the other")
    if model.label_mix is not None and model.label_mix.shape not in ((1, model.k), (model.k, model.k)):
        raise InvalidInput(f"label_mix must have length k = {model.k} or be k×k, not {model.label_mix.shape}")


def _fit_mixture(model: Given) -> None:
    idle = ("signal", "beta", "covariance", "labels", "offset", "row_covariance", "terms")
    if model.mixture is not None and (other := model.chosen(*idle)):
        cause = "the mixture fixes" if model.data is None else "labelled data fix"
        raise InvalidInput(f"{cause} the law of the rows and of their labels, so {other} would have no effect")


def _fit_mixup(model: Given) -> None:
    if isinstance(model.test_augmentation, Mixup):
        raise InvalidInput("Mixup cannot be a test_augmentation: a test point has no labelled partner")
    if isinstance(model.augmentation, Mixup):
        other = "k by class" if isinstance(model.k, Frozen) else model.chosen("keep_original", "weights")
        if other:
            raise NotCovered(f"a row of Mixup belongs to two originals, so {other} cannot apply; class_weights can")

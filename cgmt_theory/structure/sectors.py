"""A model's moments in symbols, where the data are isotropic: what makes the traces of its equations explicit."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import sympy as sp

from ..augmentations import strength
from ..augmentations.augmentation import Augmentation
from ..augmentations.channel import WHOLE, Frame, Split
from ..augmentations.combine import OneOf
from ..augmentations.standard import CONTRAST_SHARE
from ..basics import inputs
from ..basics.functions import Own
from ..basics.inputs import Array, NotInFrame, Scalar
from ..basics.substitution import substitute
from ..errors import NotCovered, TooLarge
from ..model.model import Model
from .blocks import Builder, expansions_of, options_of, sources_of
from .geometry import Arrays, Constants
from .layout import latent_variance, named
from .setting import Operator, Origin, RowCovariance, Setting
from .testing import TestPoints, pooled, test_points

ANY_SIZE = 1  # as p, it says that the equations are wanted for every p
DIMENSION = Own("p", positive=True, integer=True)
_MAX_OPTIONS, _MAX_DEPTH = 20, 6  # more would give equations too long to read


@dataclass(frozen=True)
class Stand:
    """What a template's symbol stands for: a number or the user's expression, perhaps a share of `total`."""

    given: Scalar
    total: int | None = None

    def value(self, model: Model) -> float:
        """With the model's values in it, and as realised in whole coordinates."""
        value = substitute(self.given, model.values)
        value = value if isinstance(value, float) else float(value)
        return value if self.total is None else inputs.count(value, self.total) / self.total


@dataclass(frozen=True)
class Template:
    """A setting with symbols in place of its numbers, so that models which differ only in those are equal."""

    setting: Setting
    silent: bool  # β* = 0
    stands: dict[sp.Symbol, Stand] = field(compare=False)


@dataclass(frozen=True, eq=False)
class Sectors:
    """`arrays` holds an expression for each sector, and `signals` each sector's part of ρ for a constant β*.

    `opaque` are the symbols that stand for moments with no closed form.
    """

    split: Split
    arrays: Arrays
    beta: Array | None
    opaque: tuple[sp.Symbol, ...]
    signals: dict[sp.Symbol, sp.Expr]
    tests: list[TestPoints]


def template_of(model: Model) -> Template | None:
    """None unless every moment is constant on a few sectors."""
    setting = Setting.of(model)
    split = setting.split(DIMENSION)
    if split is None or (model.beta is not None and (model.l1 != 0 or len(split.shares) > 1)):
        return None
    if not setting.all_maps.by_value or (setting.feature_law != "gaussian" and not setting.all_maps.linear):
        return None
    if setting.all_maps.depth > _MAX_DEPTH and not model.free_symbols:
        return None
    symbols = StandIns(model)
    generic = replace(
        setting,
        feature_law="gaussian",
        augmentation=setting.augmentation and symbols.augmentation(setting.augmentation),
        test_augmentation=setting.test_augmentation and symbols.augmentation(setting.test_augmentation),
        test_copies=symbols.of("k_new", setting.test_copies),
        origins=tuple(symbols.origins(setting.origins)),
        own_labels=tuple(RowCovariance(x.rows, symbols.variance(x.features)) for x in setting.own_labels),
        test_covariance=symbols.of("varsigma_new", setting.test_covariance),
        penalty=symbols.of("lambda_Omega", setting.penalty),
    )
    if symbols.p and CONTRAST_SHARE in split.shares and all(x.name in model.values for x in model.free_symbols):
        sized = (setting if model.bound is model else Setting.of(model.bound)).split(model.p)
        symbols.stands[CONTRAST_SHARE] = Stand(sized.shares[0] if sized else 0.0)
    return Template(generic, model.signal == 0, symbols.stands)


class StandIns:
    """Hands out a symbol for each number other than 0 and 1, spelt unlike any of the user's."""

    def __init__(self, model: Model) -> None:
        self.p = None if model.p == ANY_SIZE else model.p
        self.values = model.values
        self.taken = {symbol.name for symbol in model.free_symbols}
        self.stands: dict[sp.Symbol, Stand] = {}
        self._variances: dict[Scalar, Scalar] = {}
        self._splitting: dict[Augmentation, Augmentation] = {}

    def of(self, letter: str, value: Scalar, total: int | None = None, signed: bool = False) -> Scalar:
        if isinstance(value, sp.Expr) and strength.variables(value):
            return value.xreplace({x: self.law(x) for x in sorted(value.atoms(strength.Draw), key=str)})
        if not (inputs.is_symbolic(value) or isinstance(value, float | int)):
            return value
        if not isinstance(value, sp.Basic):
            realised = inputs.count(value, total) / total if total else value
            if realised in (0, 1):
                return int(realised)
        names = itertools.chain([letter], (named(letter, str(index)) for index in itertools.count(2)))
        self.taken.add(name := next(name for name in names if name not in self.taken))
        symbol = Own(name, **{"real" if signed else "positive": True})
        self.stands[symbol] = Stand(value, total)
        return symbol

    def law(self, draw: strength.Draw) -> strength.Draw:
        """With a symbol for each number of a continuous law."""
        symbol, family, *parameters = draw.args
        if draw.variable.family == "Finite":
            return draw
        named = (self.of("iota", float(x), signed=bool(x < 0)) if x.is_number else x for x in parameters)
        return strength.Draw(symbol, family, *map(sp.sympify, named))

    def chances(self, given: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        """Unequal probabilities get symbols, but for the last, which is what the others leave."""
        if len(set(given)) == 1 or not all(isinstance(x, float) and 0 < x < 1 for x in given):
            return given
        first = [self.of("varphi", x) for x in given[:-1]]
        return (*first, 1 - sum(first))

    def variance(self, value: Operator) -> Scalar:
        """Equal covariances get one symbol, so that they still share their terms."""
        if value not in self._variances:
            self._variances[value] = self.of("varsigma", value)
        return self._variances[value]

    def origins(self, origins: tuple[Origin, ...]) -> Iterator[Origin]:
        for x in origins:
            mean = self.of("vartheta", x.mean, signed=True)
            yield Origin(self.of("varpi", x.chance), x.label, self.variance(x.covariance), mean)

    def augmentation(self, augmentation: Augmentation) -> Augmentation:
        """Equal maps that split the coordinates get the same symbols, so that they still share their sectors."""
        if augmentation.split(DIMENSION) in (WHOLE, None):
            return self._in_symbols(augmentation)
        if augmentation not in self._splitting:
            self._splitting[augmentation] = self._in_symbols(augmentation)
        return self._splitting[augmentation]

    def _in_symbols(self, augmentation: Augmentation) -> Augmentation:
        if augmentation.notation:
            known = all(symbol.name in self.values for symbol in augmentation.free_symbols)
            total = augmentation.bind(self.values).rounding_total(self.p) if self.p and known else None
            letters = augmentation.notation.items()
            return augmentation.rebuilt(**{name: self.of(x, getattr(augmentation, name), total) for name, x in letters})
        if isinstance(augmentation, OneOf):
            augmentation = augmentation.rebuilt(probabilities=self.chances(augmentation.probabilities))
        if any(part is not augmentation for part in augmentation.parts()):
            return augmentation.map_fields(self.augmentation)
        return augmentation


@lru_cache(maxsize=256)
def sectors_of(template: Template) -> Sectors | None:
    """None where the moments cannot be written in symbols after all."""
    setting = template.setting
    split = setting.split(DIMENSION)
    if split is None:  # shares that were equal as numbers, but have a symbol each
        return None
    frame, rho = Frame(DIMENSION, split), 0 if template.silent else latent_variance()
    parts = [rho * part for part in split.signal]
    symbols = [x if x in (0, rho) else Own(named("varrho", str(j + 1)), positive=True) for j, x in enumerate(parts)]
    signals = {symbol: x for symbol, x in zip(symbols, parts, strict=True) if x not in (0, rho)}
    shares = [share if share != 0 else 1 for share in split.shares]
    try:
        sources, options = sources_of(setting, frame), options_of(setting.augmentation, DIMENSION, setting.sizes.kept)
        if len(options.maps) > _MAX_OPTIONS:
            return None
        if setting.origins[0].mean is None:
            squares = (sp.S(x) / y / z for x, y, z in zip(symbols, shares, sources[0].covariance, strict=True))
            directions = [frame.by_sector(list(map(sp.sqrt, squares)))]
        else:
            constant = frame.by_sector([sp.sqrt(sp.S(x) / y) for x, y in zip(split.signal, shares, strict=True)])
            directions, signals = [origin.mean * constant for origin in setting.origins], {}
        block = Builder(setting, frame, directions).block(options, sources, expansions_of(options, sources))
        test = pooled(tests := test_points(setting, frame, sources, directions))
    except (NotInFrame, NotCovered, TooLarge):  # the numbers, which are built the same way, give the reason
        return None
    penalty = None if setting.penalty is None else frame.operator(setting.penalty)
    entries = sp.Tuple(
        *(x for array in (*block.matrices.values(), *test) for x in np.asarray(array)), *block.numbers.values()
    )
    known = {*template.stands, *signals, latent_variance(), CONTRAST_SHARE}
    opaque = tuple(x for x in entries.free_symbols - known if isinstance(x, Own))
    beta = directions[0] if setting.origins[0].mean is None else None
    if opaque and beta is None:
        return None
    return Sectors(split, Arrays(block, *test, penalty, Constants()), beta, opaque, signals, tests)

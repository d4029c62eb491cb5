"""What a text is about: the steps of a derivation, and the model behind their symbols."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.combine import Each, OneOf
from ..basics.inputs import Scalar
from ..basics.tex import tidy
from ..structure.blocks import Block, options_of
from ..structure.geometry import geometry
from ..structure.layout import Meaning, latent_variance, named
from ..structure.rows import Options, Rows
from ..structure.sectors import ANY_SIZE, DIMENSION, StandIns, sectors_of, template_of
from ..structure.setting import Operator, Origin, Setting, same
from ..structure.shape import has_numbers
from ..symbolic import symbols as s
from ..symbolic.expectations import Average
from ..symbolic.laws import CopiesLaw, Record
from ..symbolic.nodes import Symmetric, Vector, Word
from ..symbolic.pipeline import model_of
from ..symbolic.system import Step, System


class Listing(NamedTuple):
    """The options in the order of the text: the user's, and then a kept original that is not among them."""

    order: Sequence[Augmentation]
    is_given: bool  # whether the setting lists just these
    original_last: bool


class Subject:
    """Where the equations are in a template's symbols, so are `setting` and `block`.

    Otherwise `block` holds numbers, and `setting` has letters for the strengths only where its copies are all alike.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        system = steps[-1]
        assert isinstance(system, System)
        self.steps, self.system, self.layout = steps, system, system.layout
        self.model = model = model_of(system)
        numeric = has_numbers(model)
        template = template_of(model) if system.moments or model.free_symbols or not numeric else None
        sectors = sectors_of(template) if template else None
        if sectors and not system.moments and sectors.arrays.block.layout != self.layout:
            sectors = None
        self.sectors = sectors
        self.block: Block | None
        if template and sectors:
            self.setting, self.stands, self.block = template.setting, template.stands, sectors.arrays.block
            self.options, self.test_options = _options(self.setting, DIMENSION)
        else:
            self.block = geometry(model.bound).block if numeric else None
            self._letter_strengths(Setting.of(model.bound if numeric else model))
        self.latents = {latent_variance(), *(x.latent for x in self.layout.signals if x.latent is not None)}
        self.shown_as = self._shown_as()
        self.loss = next(x.law.loss for x in (*system.averages, *system.problem.expression.atoms(Average)))

    def _letter_strengths(self, bound: Setting) -> None:
        """Copies of several types stay in numbers, as their multiples of each term are."""
        symbols, given = StandIns(self.model), Setting.of(self.model)
        p = DIMENSION if self.model.p == ANY_SIZE else self.model.p

        def shown(augmentation: Augmentation | None, options: Options) -> tuple[Augmentation | None, Options]:
            if not augmentation or augmentation.variables or len(options.maps) > 1:
                return augmentation, options
            if len(augmentation.branches(p).options) > 1:  # the values of the user's symbols leave one of them
                return augmentation, options
            return (lettered := symbols.augmentation(augmentation)), options_of(lettered, p)

        both = map(shown, (given.augmentation, given.test_augmentation), _options(bound, p))
        (training, self.options), (test, self.test_options) = both
        self.setting, self.stands = replace(given, augmentation=training, test_augmentation=test), symbols.stands

    def _shown_as(self) -> dict[sp.Symbol, sp.Expr]:
        """The user's expressions for our symbols, and the value of each chance, weight and share of a block."""
        given = self.system.shown_as | {x: y.given for x, y in self.stands.items() if isinstance(y.given, sp.Basic)}
        given |= self.system.substituted
        numbers = self.block.numbers.items() if self.block else ()
        values = {x: self.system.scalars.get(x, value) for x, value in numbers if x not in self.latents}
        return given | {x: tidy(value).xreplace(given) for x, value in values.items() if value != x}

    @property
    def signal(self) -> sp.Expr:
        """ρ, or what stands in its place."""
        return sp.S.Zero if self.model.signal == 0 else latent_variance().xreplace(self.shown_as)

    @property
    def weighted(self) -> bool:
        """Whether a row may have a weight other than 1."""
        laws = [law for step in self.steps for law in laws_of(step) if isinstance(law, CopiesLaw)]
        tied = any(row.tied for law in laws for row in law.rows)
        return tied or self.layout.sizes.class_weighted or self.model.weights is not None

    @property
    def draws(self) -> str:
        """What a block draws beside its Gaussian rows, as a phrase; empty if nothing."""
        drawn = {
            "clusters" if self.layout.mixed else "cluster": bool(self.model.clusters),
            "partners and shares": self.layout.mixed,
            "options": draws_options(self.options),
            "strengths": any(x.variables for x in self.options.maps),
        }
        names = [name for name, is_drawn in drawn.items() if is_drawn]
        return f"the drawn {' and '.join(names)}" * bool(names)

    @cached_property
    def rows(self) -> Sequence[Rows]:
        """Those of each origin. A model that has no numbers yet has copies that are all alike."""
        if self.block:
            return self.block.rows
        shared, fresh = ({x: [1] for x in self.layout.terms if x.meaning is y} for y in (Meaning.SHARED, Meaning.FRESH))
        return [Rows(self.options.draws, (), signals=self.layout.signals, shared={**shared}, fresh={**fresh})]

    @cached_property
    def listing(self) -> Listing:
        maps, kept = self.options.maps, self.setting.sizes.kept
        given = (self.model.bound if self.block and not self.sectors else self.setting).augmentation or Identity()
        members = list(given.members) if isinstance(given, OneOf | Each) else [given]
        original_last = kept and Identity() not in members
        members += [Identity()] * original_last
        is_given = len(members) == len(maps) and all(x in members for x in maps)
        return Listing(members if is_given else [*maps[kept:], *maps[:kept]], is_given, original_last)

    def number(self, option: int) -> int:
        """The number that the text gives to an option of the block."""
        return self.listing.order.index(self.options.maps[option]) + 1 if len(self.options.maps) > 1 else 1

    def covariance(self, origin: Origin) -> sp.Expr:
        """That of its originals. The arrays of clusters are numbered as their terms are."""
        given = [x.covariance for x in self.setting.origins]
        distinct = [x for index, x in enumerate(given) if not any(same(x, y) for y in given[:index])]
        number = 1 + [same(x, origin.covariance) for x in distinct].index(True)
        return _as_word(origin.covariance, str(number) * (len(distinct) > 1))

    @property
    def test_covariance(self) -> sp.Expr:
        """That of a test row before any augmentation."""
        given = self.setting.test_covariance
        return self.covariance(self.setting.origins[0]) if given is None else _as_word(given, "0")

    def cluster_vector(self, origin: Origin) -> sp.Expr:
        """√p times the mean of a cluster."""
        if not isinstance(origin.mean, np.ndarray):
            return tidy(origin.mean) * Word(s.one)
        number = 1 + [x is origin for x in self.setting.origins].index(True)
        return sp.sqrt(s.p) * Word(Vector(named("vartheta", str(number)), s.p, 1))

    def in_letters(self, option: Augmentation) -> tuple[Augmentation, dict[sp.Symbol, Scalar]]:
        """With a symbol for each strength that is still a number, and their values, as realised."""
        symbols = StandIns(self.model)
        lettered = symbols.augmentation(option)
        values = {x: y.given if y.given in self.stands else y.value(self.model) for x, y in symbols.stands.items()}
        return lettered, values


def draws_options(options: Options) -> bool:
    """Whether a copy's option is random."""
    return bool(np.count_nonzero(options.draws) > len(options.draws))


def drawn_gain(rows: Rows, option: int) -> Scalar:
    """The factor by which the strengths that a row draws scale its mean."""
    return rows.expansions[option].gain if rows.expansions and rows.expansions[option].variables else 1


def _options(setting: Setting, p: Scalar) -> tuple[Options, Options]:
    """In training, and in testing."""
    return options_of(setting.augmentation, p, setting.sizes.kept), options_of(setting.test_augmentation, p)


def _as_word(covariance: Operator, index: str) -> sp.Expr:
    """A letter for an array, or else a multiple of the identity."""
    if isinstance(covariance, np.ndarray):
        return Word(Symmetric(named("Sigma", index), s.p, s.p))
    return tidy(covariance) * Word()


def laws_of(step: Step) -> list[Record]:
    """Those under its expectations, each once."""
    averages = step.averages if isinstance(step, System) else step.expression.atoms(Average)
    return list(dict.fromkeys(x.law for x in averages))

"""What a text is about: the steps of a derivation, and the model behind their symbols."""

from collections.abc import Sequence
from fractions import Fraction

import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..basics.inputs import Scalar
from ..structure.blocks import Block, options_of
from ..structure.geometry import geometry
from ..structure.layout import latent_variance
from ..structure.rows import Options
from ..structure.sectors import ANY_SIZE, DIMENSION, sectors_of, template_of
from ..structure.setting import Setting
from ..structure.shape import has_numbers
from ..symbolic.expectations import Average, CopiesLaw, Record
from ..symbolic.problem import as_model
from ..symbolic.system import Step, System


class Subject:
    """Where the equations are in a template's symbols, so are `setting` and `block`; otherwise they hold numbers."""

    def __init__(self, steps: Sequence[Step]) -> None:
        system = steps[-1]
        assert isinstance(system, System)
        self.steps, self.system, self.layout = steps, system, system.layout
        self.model = model = as_model(system.problem.source)
        self.has_numbers = has_numbers(model)
        template = template_of(model) if system.moments or model.free_symbols or not self.has_numbers else None
        sectors = sectors_of(template) if template else None
        if sectors and not system.moments and sectors.arrays.block.layout != self.layout:
            sectors = None
        self.sectors, self.stands = sectors, template.stands if template and sectors else {}
        self.setting = template.setting if template and sectors else Setting.of(model)
        self.block: Block | None = sectors.arrays.block if sectors else None
        if not sectors and self.has_numbers:
            self.block = geometry(model.bound).block
        self.latents = {latent_variance(), *(x.latent for x in self.layout.signals if x.latent is not None)}
        self.shown_as = self._shown_as()
        self.loss = next(x.law.loss for x in (*system.averages, *system.problem.expression.atoms(Average)))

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

    def options(self, augmentation: Augmentation | None, kept: bool = False) -> Options:
        sized = not self.sectors and self.model.p != ANY_SIZE
        return options_of(augmentation, self.model.p if sized else DIMENSION, kept)


def laws_of(step: Step) -> list[Record]:
    averages = step.averages if isinstance(step, System) else step.expression.atoms(Average)
    return list(dict.fromkeys(x.law for x in averages))


def tidy(value: Scalar) -> sp.Expr:
    """With each number as a short decimal, or else as a simple fraction, if it is one."""
    value = sp.S(value)
    if not (value.is_Float or value.is_Rational):
        return value.xreplace({x: tidy(x) for x in value.atoms(sp.Float)})
    number = float(f"{float(value):.13g}")
    fraction = Fraction(number).limit_denominator(1000)
    simple = abs(fraction - number) <= 1e-12 * abs(number) and (fraction.denominator == 1 or round(number, 6) != number)
    return sp.Rational(fraction.numerator, fraction.denominator) if simple else sp.Float(number)

"""The step that reduces mixup, whose rows all couple, to a problem over one original and its partner."""

import sympy as sp

from ..errors import DerivationError
from ..structure.layout import MIXING, Bound, Layout, Meaning, Population
from . import symbols as s
from .copies import Reduction
from .expectations import BlockMean, Curvature, Expectation, Gradient, Pull, Score
from .laws import BlockLaw, Record
from .nodes import Node, distribute
from .problem import Stage, require
from .system import System

# A mixed row's share of its own original, and its loss over both labels, with two derivatives in its score.
mix = Bound("zeta", positive=True)
mixed_loss, mixed_slope, mixed_curvature = (Bound("Phi" + primes, real=True) for primes in ("", "'", "''"))


class Original(Record):
    """With `chance`, an original has the score z = mean + w + step·g, where w is N(0, variance).

    Its label is `label`, or if that is 0 it follows a latent of variance `signal`, with Cov[w, s] = `cross`.
    `values` pairs each variable that the integrands take from its cluster with its value.
    """

    chance: sp.Expr
    label: sp.Integer
    mean: sp.Expr
    variance: sp.Expr
    step: sp.Expr
    cross: sp.Expr
    signal: sp.Expr
    noise: sp.Expr
    values: sp.Tuple


class PairsLaw(Record):
    """An original (z, y) and an independent partner (z′, y′) give a row, for ζ ~ Beta(alpha, alpha), with the score

        u = ζz + (1 − ζ)z′ + √(ζ(1 − ζ)(noise + noise′))·η

    and the loss Φ = ζ·ω_y·loss(yu) + (1 − ζ)·ω_y′·loss(y′u). With E′ the mean over the partner, ζ and η,
    g = −2E′[ζΦ′] and h = Λ/(1 + step·Λ), where Λ = 2E′[ζ²Φ″].
    """

    loss: sp.Expr
    alpha: sp.Expr
    positive_weight: sp.Expr
    negative_weight: sp.Expr
    originals: sp.Tuple


class PairMean(Node):
    """E′ of an expression in one mixed row's variables."""

    shape_of_latex = r"<E'>\left[{0}\right]"


def reduce_pairs(system: System) -> System:
    """Write each expectation over one original, to leading order in the number k of its partners.

    >>> import math, cgmt_theory as ct
    >>> model = ct.Model(m=100, p=50, k=math.inf, average_copies=True, lam=1, augmentation=ct.Mixup(1))
    >>> ct.symbolic.reduce_pairs(ct.derive(model).steps[6]).equations[4]
    Eq(qhat_C, Expectation(g_a**2*k**2)/kappa)
    """
    require(system, "reduce_pairs takes the stationarity equations", Stage.STATIONARY)
    if not system.layout.mixed:
        raise DerivationError("reduce_pairs needs the stationarity equations of mixup")
    reduced = {mean: _Pairs(mean.law, system.layout).expectation(mean) for mean in system.averages}
    return system.mapped(
        lambda expression: distribute(expression.xreplace(reduced)),
        Stage.REDUCED,
        "The rows depend on one another only through the originals' scores. With many partners for each, the loss "
        "is a mean over pairs of originals, and its Hessian in those scores is diagonal but for a part of low rank, "
        "so each original has a scalar proximal map, to leading order in the number of partners.",
    )


class _Pairs:
    """An original's gradient and curvature are sums over its rows, and so k times those of the mean loss."""

    def __init__(self, general: BlockLaw, layout: Layout) -> None:
        blocks = [Reduction(general, layout, population) for population in layout.populations]
        self.terms, self.signals = blocks[0].terms, blocks[0].signals
        tables = [_indicators(layout, population) for population in layout.populations]
        self.constant = {x: 1 for x in tables[0] if all(table[x] == 1 for table in tables)}
        originals = []
        for block, table in zip(blocks, tables, strict=True):
            law, (row,) = block.law, block.law.rows
            values = [sp.Tuple(x, value) for x, value in table.items() if x not in self.constant]
            score = row.mean, law.variance, s.k * law.step, law.cross, law.signal, row.variance
            originals.append(Original(block.population.chance, law.label, *score, values))
        self.law = PairsLaw(law.loss, MIXING, law.positive_weight, law.negative_weight, originals)

    def expectation(self, mean: BlockMean) -> sp.Expr:
        return Expectation(self._integrand(mean).xreplace(self.constant), self.law)

    def _integrand(self, mean: BlockMean) -> sp.Expr:
        """The block's gᵀT, gᵀRg, tr(RJ) or loss, for each original."""
        if isinstance(mean, Pull | Score):
            holds = _holds(self.signals[mean.word].name) if mean.word in self.signals else 1
            return s.k * holds * s.g * (s.score if isinstance(mean, Score) else 1)
        if not isinstance(mean, Gradient | Curvature):
            return s.k * PairMean(mixed_loss)
        term = self.terms[mean.word]
        if term.meaning is not Meaning.FRESH:
            return s.share_in(term) * ((s.k * s.g) ** 2 if isinstance(mean, Gradient) else s.k * s.h)
        of_row = mixed_slope**2 if isinstance(mean, Gradient) else mixed_curvature
        return s.k * s.share_in(term) * PairMean(2 * mix * (1 - mix) * of_row)


def _holds(signal: str) -> sp.Symbol:
    """1 for the originals that have this signal."""
    return Bound(f"e^{signal}_a" if signal else "e_a", nonnegative=True)


def _indicators(layout: Layout, population: Population) -> dict[sp.Symbol, sp.Expr]:
    """Which terms and signals a cluster's originals have."""
    (row,) = population.groups[0].types
    terms = {s.share_in(term): a + b for term, a, b in zip(layout.terms, row.shared, row.fresh, strict=True)}
    return terms | {_holds(x.name): sp.S(int(x in population.signals)) for x in layout.signals}

"""The step that reduces a block to scalar functions, for rows that interact through one score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import sympy as sp
from sympy.utilities.iterables import multiset_partitions

from ..errors import DerivationError
from ..structure.layout import Layout, Population, RowGroup, RowType, Signal, Term, latent_variance
from . import symbols as s
from .expectations import BlockMean, Curvature, Gradient, Pull, Score, expected
from .laws import BlockLaw, CopiesLaw, Draw, Group, Row, RowSum
from .nodes import Word, coefficients, distribute
from .problem import Stage, require
from .system import System

Item = TypeVar("Item")


def reduce_copies(system: System) -> System:
    """Write each block expectation in sums over the rows, for each cluster if there are several.

    >>> import cgmt_theory as ct
    >>> ct.symbolic.reduce_copies(ct.derive(ct.Noise(1)).steps[6]).equations[7]
    Eq(qhat_D, Expectation(RowSum(g_a**2))/kappa)
    """
    require(system, "reduce_copies takes the stationarity equations", Stage.STATIONARY)
    layout = system.layout
    if not layout.reducible or layout.mixed:
        raise DerivationError("reduce_copies needs rows that interact through one score")
    means = system.averages
    blocks = {law: [Reduction(law, layout, x) for x in layout.populations] for law in {mean.law for mean in means}}
    reduced = {mean: sp.Add(*(block.expectation(mean) for block in blocks[mean.law])) for mean in means}
    return system.mapped(
        lambda expression: distribute(expression.xreplace(reduced)),
        Stage.REDUCED,
        "The step of the block's proximal map is diagonal but for a matrix of rank one, so that map reduces to scalar "
        "ones, and the Sherman--Morrison formula gives its derivative.",
    )


class Reduction:
    """One population's law and integrands. With h = −g′ for one row's prox, and α its multiple of the shared score,

    J = diag h − V·(αh)(αh)ᵀ/(1 + V·Σα²h).
    """

    def __init__(self, general: BlockLaw, layout: Layout, population: Population) -> None:
        self.layout, self.population = layout, population
        self.terms = {Word(s.row_matrix(term)): term for term in layout.terms}
        self.signals = {Word(s.carrier(x) if x.latent is None else s.cross_pattern(x)): x for x in layout.signals}
        self.variances, self.steps = (_by_owner(x, self.terms) for x in (general.covariance, general.step))
        self.overlaps = _by_owner(general.cross + general.mean, self.signals)
        self.intercept = coefficients(general.mean).get((s.one,), sp.S.Zero)
        tables = [self._variables(row) for group in population.groups for row in group.types]
        # A variable that is 0 or 1 for every row is not worth a name.
        self.constant = {
            x: value for x, value in tables[0].items() if value in (0, 1) and all(t[x] == value for t in tables)
        }
        self.law = self._law(general.loss)

    def _shared(self, row: RowType, term: Term | None) -> sp.Expr:
        """The row's multiple of a term's shared part."""
        return sp.S.Zero if term is None else row.shared[self.layout.terms.index(term)]

    def _variables(self, row: RowType) -> dict[sp.Symbol, sp.Expr]:
        """The row's share in each term. Tied rows are one row, so their term acts as noise of its own."""
        axis, tied = self.population.axis, self.population.tied
        shares = (
            x + self._shared(row, tied) ** 2 * int(term == tied)
            for term, x in zip(self.layout.terms, row.fresh, strict=True)
        )
        gains = {s.gain: self._shared(row, axis), s.tied_gain: self._shared(row, tied)}
        return gains | dict(zip(map(s.share_in, self.layout.terms), shares, strict=True))

    def _loading(self, signal: Signal) -> sp.Expr:
        """A row's entry of T."""
        on_axis = signal.term == self.population.axis
        return (s.gain if on_axis else s.tied_gain) if signal in self.population.signals else sp.S.Zero

    def _law(self, loss: sp.Expr) -> CopiesLaw:
        population, layout, sizes = self.population, self.layout, self.layout.sizes
        shared = [x for x in population.signals if x.term == population.axis and x.latent is not None]
        signal = 0 if population.label else latent_variance()  # the labels have it, even if no row does
        return CopiesLaw(
            loss=loss,
            label=population.label,
            own_labels=layout.own_labels,
            variance=self.variances[population.axis] if population.axis else 0,
            step=self.steps[population.axis] if population.axis else 0,
            cross=sp.Add(*(self.overlaps[x] for x in shared)),
            signal=sp.Add(*(x.latent for x in shared)) if layout.own_labels else signal,
            positive_weight=s.class_weights[1] if sizes.class_weighted else 1,
            negative_weight=s.class_weights[-1] if sizes.class_weighted else 1,
            block_weight=s.block_weight if sizes.block_weighted else 1,
            groups=list(map(self._group, population.groups)),
        )

    def _group(self, group: RowGroup) -> Group:
        copies = (s.class_copies[label] if self.layout.sizes.by_class else s.k for label in (1, -1))
        counts = [1 if group.share is None else group.share * count for count in copies]
        return Group(*counts, group.weight, False, list(map(self._row, group.types)))

    def _row(self, row: RowType) -> Row:
        values, signals = self._variables(row), self.population.signals
        means = [self.overlaps[x] * self._loading(x).xreplace(values) for x in signals if x.latent is None]
        cross = signal = sp.S.Zero  # of the latents that the row's own noise follows
        for x in signals:
            if self.layout.own_labels:
                share = values[s.share_in(x.term)]
                cross, signal = cross + share * self.overlaps[x], signal + share * x.latent
            elif x.latent is not None and x.term == self.population.tied and values[s.tied_gain]:
                cross, signal = cross + values[s.tied_gain] * self.overlaps[x], signal + x.latent
        return Row(
            chance=row.chance,
            mean=sp.Add(self.intercept, *means),
            gain=values[s.gain],
            variance=sp.Add(*(value * values[s.share_in(term)] for term, value in self.variances.items())),
            step=sp.Add(*(value * values[s.share_in(term)] for term, value in self.steps.items())),
            cross=cross,
            signal=signal,
            tied=values[s.tied_gain] != 0,
            values=[sp.Tuple(x, value) for x, value in values.items() if x not in self.constant],
            draws=[Draw(x.symbol, sp.core.symbol.Str(x.family), x.parameters) for x in row.variables],
        )

    def _sum(self, summand: sp.Expr) -> sp.Expr:
        """Over the rows, or zero if the summand is."""
        summand = summand.xreplace(self.constant)
        return RowSum(summand) if summand != 0 else summand

    def _integrand(self, mean: BlockMean) -> sp.Expr:
        """The block's gᵀT, gᵀRg, tr(RJ) or loss, in sums over its rows."""
        total, step = self._sum, self.law.step
        if isinstance(mean, Pull):
            return total(s.g * (self._loading(self.signals[mean.word]) if mean.word in self.signals else 1))
        if isinstance(mean, Score) and not self.layout.own_labels:
            return s.score * total(s.g * self._loading(self.signals[mean.word]))
        if not isinstance(mean, Score | Gradient | Curvature):
            return total(s.row_loss)
        term = self.signals[mean.word].term if isinstance(mean, Score) else self.terms[mean.word]
        on_axis, share = int(term == self.population.axis), s.share_in(term)
        if isinstance(mean, Curvature):
            curvature = total(s.gain**2 * s.h)
            shared = on_axis * curvature - step * total(share * s.gain**2 * s.h**2)
            return total(share * s.h) + shared / (1 + step * curvature)
        other = s.row_score if isinstance(mean, Score) else s.g
        return on_axis * total(s.gain * s.g) * total(s.gain * other) + total(share * s.g * other)

    def expectation(self, mean: BlockMean) -> sp.Expr:
        return self.population.chance * expected(self._integrand(mean), self.law)


def _by_owner(combination: sp.Expr, owners: Mapping[Word, Item]) -> dict[Item, sp.Expr]:
    """The coefficient of each term's or signal's word."""
    found = coefficients(combination)
    return {owner: found.get(word.args, sp.S.Zero) for word, owner in owners.items()}


def factorised(summands: tuple[sp.Expr, ...]) -> Counter[tuple[sp.Expr, ...]]:
    """E[Π Σₐf·Πₐeₐ] over k independent rows, for these f, as {(f₁, …, fᵣ): c}.

    It is Σ c·k(k−1)⋯(k−r+1)·[f₁]⋯[fᵣ]·[1]^(k−r), where [f] = E[f·e] over one row: a product of sums over the
    rows expands by which of its indices coincide, that is over set partitions.
    """
    products = ((sp.Mul(*part) for part in parts) for parts in partitions(summands))
    return Counter(tuple(sorted(brackets, key=sp.default_sort_key)) for brackets in products)


def partitions(items: Sequence[Item]) -> list[list[tuple[Item, ...]]]:
    """The set partitions of their places, so that equal items still count as distinct."""
    found = multiset_partitions(list(range(len(items)))) if items else [[]]
    return [[tuple(items[i] for i in part) for part in parts] for parts in found]

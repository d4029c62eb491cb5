"""Sentences on the Kronecker terms of a block, and on the vectors that carry its signal."""

from collections.abc import Sequence

import sympy as sp

from ..basics.tex import tidy
from ..structure.layout import Meaning, Pattern, Signal, Term
from ..symbolic import symbols as s
from ..symbolic.nodes import Rectangular, TrueWeights, Word, summands
from .page import Page, listed
from .subject import Subject, drawn_gain

_MOST_LISTED = 20  # options


class TermText:
    def __init__(self, subject: Subject, page: Page) -> None:
        self.subject, self.page, self.tex = subject, page, page.tex
        self.origins, self.listing = subject.rows, subject.listing

    def part(self, term: Term) -> str:
        """What of a row the term is the covariance of."""
        if self.subject.layout.mixed:
            part = "the choice of coordinates in a mixed row" if term.meaning is Meaning.FRESH else "an original"
        elif term.meaning is Meaning.SHARED and self.subject.setting.augmentation is None:
            part = "an original"
        else:
            part = {
                Meaning.SHARED: "the part that the copies share",
                Meaning.SECTOR: "the copies' shared part on a common eigenspace of the options",
                Meaning.NONLINEAR: "the part of a copy's mean that is not linear in its original",
                Meaning.FRESH: "noise that each copy draws anew",
                Meaning.ROWS: "a given term of the rows' covariance",
            }[term.meaning]
        return part + self._clusters_of(term)

    def features(self, term: Term) -> str:
        matrix = self._matrix(term)
        if term.meaning is Meaning.ROWS:
            return f"The matrix ${matrix}$ is the given covariance of the features in its term."
        if term.is_family:
            return self._family(term)
        if self.subject.layout.mixed and term.meaning is Meaning.FRESH:
            return f"The matrix ${matrix}$ is the diagonal of an original's covariance{self._clusters_of(term)}."
        if term.pattern is Pattern.IDENTITY:
            return f"The matrix ${matrix}$ is the mean covariance of a copy given its original."
        if term.pattern is Pattern.ONES and self.subject.setting.augmentation is not None:
            return f"The matrix ${matrix}$ is the covariance between two copies of one original."
        return f"The matrix ${matrix}$ is the covariance of {self.part(term)}.{self._multiples(term)}"

    def _family(self, term: Term) -> str:
        product = self._mapped(term, Rectangular("A_b", s.p, s.p).T)
        linear = "" if self.subject.setting.all_maps.linear else "the linear part of "
        lead = (
            f"{self._count()}Given its original $<*x>$, a row that took the option $<option>$ has $<*A_a> <*x>$ as "
            f"{linear}its mean; $<other>$ is a second option. "
        ) * self.page.is_new("families")
        return f"{lead}The matrix ${self._matrix(term)}$ is the symmetric part of ${product}${self._clusters_of(term)}."

    def _mapped(self, term: Term, last: sp.Basic) -> str:
        """An option's matrix, times the covariance of the term's originals, times `last`."""
        origin = self.subject.setting.origins[self._holders(term)[0]]
        ((scale, covariance),) = summands(self.subject.covariance(origin))
        return self.tex(scale * Word(Rectangular("A_a", s.p, s.p), *covariance, last))

    def _count(self) -> str:
        """A sentence on how many options there are, the first time that it is needed."""
        kept = ", counting the kept original" * self.subject.setting.sizes.kept
        return f"Each row takes one of {len(self.listing.order)} options{kept}. " * self.page.is_new("count")

    def rows(self, term: Term) -> str:
        matrix = self.tex(s.row_matrix(term))
        if self.subject.layout.mixed and term.meaning is Meaning.FRESH:
            return (
                f"The diagonal matrix ${matrix}$ holds, for each row, $<zeta>(1 - <zeta>)$ times the number of its "
                f"originals{self._clusters_of(term)}."
            )
        if self.subject.layout.mixed:
            return (
                f"The matrix ${matrix}$ is the Gram matrix of the rows, each written as its shares $<zeta>$ and "
                f"$1 - <zeta>$ of the originals{self._clusters_of(term)}."
            )
        if term.meaning is Meaning.ROWS:
            return f"The matrix ${matrix}$ is the given covariance of the rows that goes with ${self._matrix(term)}$."
        if term.is_family:
            pair = "a row that took $<option>$ and one that took $<other>$"
            return f"The entry of ${matrix}$ is 1 for {pair}{self._gains()}, and otherwise 0."
        if term.meaning is Meaning.FRESH:
            return f"The diagonal matrix ${matrix}$ holds the rows' multiples of ${self._matrix(term)}$."
        return f"The matrix ${matrix}$ is the outer product of the rows' multiples of {self._having(term)}."

    def vector(self, signal: Signal) -> str:
        vector = self.tex(s.cross_vector(signal))
        if signal.term.meaning is Meaning.ROWS:
            return f"${vector} = {self._matrix(signal.term)} {{<*beta>}}^*$"
        part = "a row that took $<option>$" if signal.term.is_family else self._having(signal.term)
        part = "a row" if signal.term.pattern is Pattern.ONES else part
        if signal.latent is not None:
            if signal.term.is_family and self.subject.setting.all_maps.linear:
                vector += f" = {self._mapped(signal.term, TrueWeights())}"
            return rf"The vector ${vector}$ is $\sqrt{{<p>}}$ times the covariance between $<s>$ and {part}."
        return rf"The vector ${vector}$ is $\sqrt{{<p>}}$ times the mean of {part}{self._clusters_of(signal)}."

    def pattern(self, signal: Signal) -> str:
        pattern, term = self.tex(s.cross_pattern(signal)), signal.term
        if term.meaning is Meaning.ROWS:
            mixed = r" {<*B>}^\top" * (self.subject.setting.label_mix is not None)
            return f"${pattern} = {self.tex(s.row_matrix(term))}{mixed}$"
        if term.pattern is Pattern.ONES:
            cluster = self._clusters_of(signal)
            return f"${pattern} = <*one>$" + f" for a block{cluster}, and otherwise 0" * bool(cluster)
        vector = self.tex(s.cross_vector(signal))
        if self.subject.layout.mixed:
            if signal.latent is not None:
                return f"The matrix ${pattern}$ holds each row's share of each original."
            return f"The vector ${pattern}$ lists each row's share of originals whose mean goes with ${vector}$."
        return f"The vector ${pattern}$ lists each row's multiple of ${vector}$, which is 0 for a row without it."

    def carrier(self, signal: Signal) -> str:
        if signal.latent is None:
            return self.pattern(signal)
        carrier, features = self.tex(s.carrier(signal)), self._matrix(signal.term)
        if signal.term.pattern is Pattern.ONES:
            return f"The vector ${carrier}$ lists the latent of each row's original."
        if signal.term.is_family:
            return f"The vector ${carrier}$ has the latent of each row that took $<option>${self._gains()}, or else 0."
        if self.subject.layout.mixed:
            return f"The vector ${carrier}$ lists each row's mix of its originals' latents."
        return f"The vector ${carrier}$ lists each row's multiple of the latent's part that goes with ${features}$."

    def latent(self, signal: Signal) -> str:
        block = None if self.subject.sectors else self.subject.block
        number = f"; here it is ${self.tex(tidy(block.numbers[signal.latent]))}$" if block else ""
        features = self._matrix(signal.term)
        return (
            f"The part of the latent that goes with ${features}$ has the variance ${self.tex(signal.latent)}${number}."
        )

    def _having(self, term: Term) -> str:
        """The part of a row that a term describes, named by its matrix."""
        return "an original" if self.subject.layout.mixed else f"the part whose covariance is ${self._matrix(term)}$"

    def _matrix(self, term: Term) -> str:
        return self.tex(s.feature_matrix(term))

    def _holders(self, part: Term | Signal) -> list[int]:
        """The origins whose blocks have it."""
        return [j for j, x in enumerate(self.origins) if part in (*x.shared, *x.fresh, *x.families, *x.signals)]

    def _clusters_of(self, part: Term | Signal) -> str:
        """A phrase that names those that have it, unless all do."""
        numbers = [index + 1 for index in self._holders(part)]
        return f" in {_numbered('cluster', numbers)}" if 0 < len(numbers) < len(self.origins) else ""

    def _gains(self) -> str:
        """A clause, if drawn strengths rescale the rows."""
        drawn = any(x.variables and x.gain != 1 for rows in self.origins for x in rows.expansions)
        return ", times the factors by which the rows' strengths scale their means" * drawn

    def _multiples(self, term: Term) -> str:
        """How much of a term a row holds, under each option."""
        if self.subject.layout.mixed:
            return ""
        rows = self.origins[self._holders(term)[0]]
        fresh, options = term in rows.fresh, dict[sp.Expr, list[int]]()
        for index, value in enumerate((rows.fresh if fresh else rows.shared)[term]):
            multiple = tidy(value * (1 if fresh else drawn_gain(rows, index)))
            options.setdefault(multiple, []).append(self.subject.number(index))
        *rare, usual = sorted(options, key=lambda x: (len(options[x]), min(options[x])))
        if usual == 1 and not rare:
            return ""
        start = f"A row's multiple of {'this covariance' if fresh else 'that part'}"
        if rare and not self.can_number:
            return f" {start} depends on its option."
        cases = [f"${self.tex(x)}$ under {_numbered('option', sorted(options[x]))}" for x in rare]
        shown = listed([*cases, f"${self.tex(usual)}$" + " otherwise" * bool(rare)])
        return f" {self.options() if rare else ''}{start} is {shown}."

    @property
    def can_number(self) -> bool:
        """Whether the options are few enough to list, or are listed already."""
        return self.listing.is_given or len(self.listing.order) <= _MOST_LISTED

    def options(self) -> str:
        """How they are numbered, the first time that it is needed. What the setting has listed is not repeated."""
        if not self.page.is_new("options"):
            return ""
        if self.listing.is_given:
            last = ", with the original last" * self.listing.original_last
            return f"{self._count()}The options are numbered in the order above{last}. "
        each = "".join(f"[{number}] {x.definition(self.tex)} " for number, x in enumerate(self.listing.order, 1))
        return f"{self._count()}The options are: {each}"


def _numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' * (len(numbers) > 1)} {listed(list(map(str, numbers)))}"

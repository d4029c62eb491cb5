"""Sentences on the Kronecker terms of a block, and on the vectors that carry its signal."""

from collections.abc import Sequence

import sympy as sp

from ..augmentations.combine import OneOf
from ..basics.inputs import Scalar
from ..structure.layout import Meaning, Pattern, Signal, Term
from ..structure.rows import Rows
from ..symbolic import symbols as s
from .page import Page, listed
from .subject import Subject, tidy

_MOST_LISTED = 20  # options


class TermText:
    def __init__(self, subject: Subject, page: Page) -> None:
        self.subject, self.page, self.tex = subject, page, page.tex
        self.origins: Sequence[Rows] = subject.block.rows if subject.block else ()
        self._options_listed = False

    def part(self, term: Term) -> str:
        """What of a row the term is the covariance of."""
        if self.subject.layout.mixed:
            part = "the choice of coordinates in a mixed row" if term.meaning is Meaning.FRESH else "an original"
        elif term.meaning is Meaning.SHARED and self.subject.setting.augmentation is None:
            part = "an original"
        else:
            part = {
                Meaning.SHARED: "the part that the copies share",
                Meaning.SECTOR: "the part of an original on one common eigenspace of the options",
                Meaning.NONLINEAR: "the part of a copy's mean that is not linear in its original",
                Meaning.OPTIONS: "an original under two options",
                Meaning.FRESH: "noise that each copy draws anew",
                Meaning.ROWS: "a given term of the rows' covariance",
            }[term.meaning]
        return part + self._clusters_of(term)

    def features(self, term: Term) -> str:
        matrix = self.tex(s.feature_matrix(term))
        if term.meaning is Meaning.ROWS:
            return f"The matrix ${matrix}$ is the given covariance of the features in its term."
        if term.is_family:
            return (
                f"{self._options()}The matrix ${matrix}$ is the symmetric part of the covariance between the means, "
                f"given their original, of two rows that took the options $a$ and $b${self._clusters_of(term)}."
            )
        if self.subject.layout.mixed and term.meaning is Meaning.FRESH:
            return f"The matrix ${matrix}$ is the diagonal of an original's covariance{self._clusters_of(term)}."
        if term.pattern is Pattern.IDENTITY:
            return f"The matrix ${matrix}$ is the mean covariance of a copy given its original."
        if term.pattern is Pattern.ONES and self.subject.setting.augmentation is not None:
            return f"The matrix ${matrix}$ is the covariance between two copies of one original."
        return f"The matrix ${matrix}$ is the covariance of {self.part(term)}.{self._multiples(term)}"

    def rows(self, term: Term) -> str:
        matrix, features = self.tex(s.row_matrix(term)), self.tex(s.feature_matrix(term))
        if self.subject.layout.mixed and term.meaning is Meaning.FRESH:
            return (
                f"The diagonal matrix ${matrix}$ holds $<zeta>(1 - <zeta>)$ for each of a row's two originals that "
                f"has ${features}$."
            )
        if self.subject.layout.mixed:
            return (
                f"The matrix ${matrix}$ is the Gram matrix of the rows' shares of the originals that have ${features}$."
            )
        if term.meaning is Meaning.ROWS:
            return f"The matrix ${matrix}$ is the given covariance of the rows that goes with ${features}$."
        if term.is_family:
            pair = "a row that took $a$ and one that took $b$"
            return f"The entry of ${matrix}$ is 1 for {pair}{self._gains()}, and otherwise 0."
        if term.meaning is Meaning.FRESH:
            return f"The diagonal matrix ${matrix}$ holds the rows' multiples of ${features}$."
        return f"The matrix ${matrix}$ is the outer product of the rows' multiples of the part that has ${features}$."

    def vector(self, signal: Signal) -> str:
        vector, features = self.tex(s.cross_vector(signal)), self.tex(s.feature_matrix(signal.term))
        if signal.term.meaning is Meaning.ROWS:
            return f"${vector} = {features} {{<*beta>}}^*$"
        part = "a row that took the option $a$" if signal.term.is_family else f"the part that has ${features}$"
        if signal.term.pattern is Pattern.ONES:
            part = "a row"
        if signal.latent is not None:
            return rf"The vector ${vector}$ is $\sqrt{{<p>}}$ times the covariance between {part} and $<s>$."
        cluster = self._clusters([signal in x.signals for x in self.origins])
        return rf"The vector ${vector}$ is $\sqrt{{<p>}}$ times the mean of {part}{cluster}."

    def pattern(self, signal: Signal) -> str:
        pattern, term = self.tex(s.cross_pattern(signal)), signal.term
        if term.meaning is Meaning.ROWS:
            mixed = r" {<*B>}^\top" * (self.subject.setting.label_mix is not None)
            return f"${pattern} = {self.tex(s.row_matrix(term))}{mixed}$"
        if term.pattern is Pattern.ONES:
            return f"${pattern} = <*one>$"
        vector = self.tex(s.cross_vector(signal))
        if self.subject.layout.mixed:
            return f"The rows' shares of the originals that have ${vector}$ form ${pattern}$."
        return f"The vector ${pattern}$ lists each row's multiple of ${vector}$, which is 0 for a row without it."

    def carrier(self, signal: Signal) -> str:
        if signal.latent is None:
            return self.pattern(signal)
        carrier, features = self.tex(s.carrier(signal)), self.tex(s.feature_matrix(signal.term))
        if signal.term.pattern is Pattern.ONES:
            return f"The vector ${carrier}$ lists the latent of each row's original."
        if signal.term.is_family:
            return f"The vector ${carrier}$ holds the latent of each row that took $a${self._gains()}, and otherwise 0."
        return (
            f"The vector ${carrier}$ lists each row's multiple of the part of the latents that goes with ${features}$."
        )

    def latent(self, signal: Signal) -> str:
        block = None if self.subject.sectors else self.subject.block
        number = f"; here it is ${self.tex(tidy(block.numbers[signal.latent]))}$" if block else ""
        features = self.tex(s.feature_matrix(signal.term))
        return (
            f"The part of the latent that goes with ${features}$ has the variance ${self.tex(signal.latent)}${number}."
        )

    def _clusters_of(self, term: Term) -> str:
        return self._clusters([term in (*x.shared, *x.fresh, *x.families) for x in self.origins])

    def _clusters(self, holds: Sequence[bool]) -> str:
        numbers = [str(index + 1) for index, held in enumerate(holds) if held]
        return f" in cluster{'s' * (len(numbers) > 1)} {listed(numbers)}" if 0 < len(numbers) < len(holds) else ""

    def _gains(self) -> str:
        drawn = any(x.variables and x.gain != 1 for rows in self.origins for x in rows.expansions)
        return ", times the factors by which the rows' strengths scale their means" * drawn

    def _multiples(self, term: Term) -> str:
        """How much of a term a row holds, under each option."""
        rows = next((x for x in self.origins if term in (*x.shared, *x.fresh)), None)
        if rows is None or self.subject.layout.mixed:
            return ""
        fresh = term in rows.fresh
        gains = (x.gain if x.variables and not fresh else 1 for x in rows.expansions)
        values: list[Scalar] = [a * b for a, b in zip((rows.fresh if fresh else rows.shared)[term], gains, strict=True)]
        options: dict[sp.Expr, list[str]] = {}
        for number, value in enumerate(values, 1):
            options.setdefault(tidy(value), []).append(str(number))
        *rare, usual = sorted(options, key=lambda x: len(options[x]))
        cases = [f"${self.tex(x)}$ under option{'s' * (len(options[x]) > 1)} {listed(options[x])}" for x in rare]
        shown = listed([*cases, f"${self.tex(usual)}$" + " otherwise" * bool(rare)])
        if usual == 1 and not rare:
            return ""
        lead = self._options() if rare else ""
        return f" {lead}A row's multiple of {'this covariance' if fresh else 'that part'} is {shown}."

    def _options(self) -> str:
        """The numbered list, the first time that it is needed."""
        if self._options_listed:
            return ""
        self._options_listed = True
        setting = self.subject.setting
        maps = self.subject.options(setting.augmentation, setting.sizes.kept).maps
        lead = f"Each row takes one of {len(maps)} options, by the probabilities above"
        if isinstance(setting.augmentation, OneOf) and tuple(maps) == tuple(setting.augmentation.members):
            return f"{lead}, numbered in that order. "
        if len(maps) > _MOST_LISTED:
            return f"{lead}. "
        return f"{lead}: " + "".join(f"[{number}] {x.definition(self.tex)} " for number, x in enumerate(maps, 1))

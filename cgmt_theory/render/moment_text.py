"""The covariances and vectors of the equations, in terms of the originals' covariance and the strengths."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy as sp

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.channel import Channel, Frame, Split
from ..augmentations.linear import FixedMap, Rearrangement
from ..augmentations.standard import Crop, Permutation, SignFlip
from ..basics.inputs import Scalar
from ..basics.tex import tidy
from ..structure.layout import Meaning, Term, named
from ..structure.rows import Rows
from ..structure.setting import Origin
from ..symbolic import nodes
from ..symbolic import symbols as s
from ..symbolic.nodes import Node, Rectangular, Symmetric, TrueWeights, Word, summands
from .page import Page, listed
from .subject import Subject, drawn_gain
from .term_text import TermText

_LONGEST = 400  # nodes in a formula; each further step may multiply them
# What holds for any map φ, where no formula in its strengths does.
_SHARED = r"\operatorname{Cov}[<phi_1>(<*x>), <phi_2>(<*x>)]"
_CROSS = r"\operatorname{Cov}[<phi>(<*x>), <*x>] {<*beta>}^*"
_FRESH = r"\mathbb{E}\operatorname{Var}[<phi>(<*x>) \mid <*x>]"


class Diagonal(Node):
    shape_of_latex = r"\operatorname{{diag}}({0})"


class OverDraws(Node):
    shape_of_latex = r"\mathbb{{E}}[{0}]"


class Copy(NamedTuple):
    """Given its original x, a copy has the mean gain·x and the covariance `fresh`. Both are sums of words."""

    gain: sp.Expr
    fresh: sp.Expr


class Formula(NamedTuple):
    """The sum of the arrays in `multiples`, each times its multiple, is `value`."""

    multiples: Mapping[sp.MatrixSymbol, Scalar]
    value: sp.Expr | str


class MomentText:
    def __init__(self, subject: Subject, page: Page, terms: TermText) -> None:
        self.subject, self.page, self.tex, self.terms = subject, page, page.tex, terms
        self.letters: dict[sp.Basic, tuple[str, bool]] = {}  # each one's sentence, and whether that numbers an option
        self._steps: dict[tuple[str, str], sp.MatrixSymbol] = {}
        self._stated: dict[sp.Basic, sp.Expr | str] = {}
        self.formulas = [] if subject.system.moments or subject.layout.own_labels else list(self._all())

    def write_due(self) -> bool:
        """The formulas of the arrays that have been printed and have none yet; whether there were any."""
        page, lines = self.page, []
        for multiples, value in self.formulas:
            new = [x for x in multiples if x not in self._stated]
            if not (new and any(map(page.has_printed, multiples))):
                continue
            if not isinstance(value, str):
                value = _tidied(value - sp.Add(*(multiples[x] * self._stated[x] for x in multiples if x not in new)))
            if len(new) > 1:
                left = _tidied(sp.Add(*(multiples[x] * Word(x) for x in new)))
                self._stated |= {x: Word(x) for x in new}
            else:
                left, value = Word(*new), value if isinstance(value, str) else _tidied(value / multiples[new[0]])
                self._stated[new[0]] = value
            lines += [(left, value, f"{new[0].name}_matrix")] * (left != value)
        page.say("In terms of the model," * bool(lines))
        page.show(lines)
        return bool(lines)

    def meaning(self, letter: sp.Basic) -> str:
        """The sentence for one of `letters`."""
        text, numbered = self.letters[letter]
        return f"{self.terms.options() * numbered}{text}"

    def _all(self) -> Iterator[Formula]:
        """Those of the training blocks, and of a test row whose copies are alike."""
        subject, setting = self.subject, self.subject.setting
        for origin, rows in zip(setting.origins, subject.rows, strict=True):
            yield from self._of_block(origin, rows)
        if setting.origins[0].mean is None and len(subject.test_options.maps) == 1:
            (option,), covariance = subject.test_options.maps, subject.test_covariance
            if copy := not option.variables and self._copy(option, covariance, " at test time", False):
                shared = _sandwich(copy.gain, covariance)
                yield Formula({s.test_vector: 1}, _product(copy.gain, covariance, Word(TrueWeights())))
                yield Formula({s.test_covariance: 1}, _tidied(shared + copy.fresh / setting.test_copies))

    def _of_block(self, origin: Origin, rows: Rows) -> Iterator[Formula]:
        """From the first option that holds each term. The terms of eigenspaces and of families are defined in words."""
        subject, maps, covariance = self.subject, self.subject.options.maps, self.subject.covariance(origin)
        along = _product(covariance, Word(TrueWeights())) if origin.mean is None else subject.cluster_vector(origin)
        whole = [x for x in rows.shared if x.meaning is Meaning.SHARED]
        found, several = set[Term](), len(maps) > 1
        for index, option in enumerate(maps[: len(rows.expansions) or 1]):  # a class may have no copies
            shared = {x: rows.shared[x][index] * drawn_gain(rows, index) for x in whole}
            shared = {x: multiple for x, multiple in shared.items() if multiple != 0 and x not in found}
            fresh = {x: y[index] for x, y in rows.fresh.items() if y[index] != 0 and not subject.layout.mixed}
            fresh = {} if fresh.keys() <= found else fresh
            if not (shared or fresh):
                continue
            copy = self._copy(option, covariance, f" of option {self.subject.number(index)}" * several, several)
            if copy and not self.terms.can_number and copy.fresh.has(*self.letters):
                continue  # its matrices belong to an option that the text does not list
            if not copy and (several or option.variables or origin.mean is not None):
                continue
            found |= {*shared, *fresh}
            for term, multiple in shared.items():
                matrix, vector = _SHARED, _CROSS
                if copy:
                    matrix, vector = _sandwich(copy.gain, covariance), _product(copy.gain, along)
                yield Formula({s.feature_matrix(term): multiple**2}, matrix)
                yield from (Formula({s.cross_vector(x): multiple}, vector) for x in rows.signals if x.term == term)
            if fresh:
                yield Formula({s.feature_matrix(x): y for x, y in fresh.items()}, copy.fresh if copy else _FRESH)

    def _copy(self, option: Augmentation, covariance: sp.Expr, place: str, numbered: bool) -> Copy | None:
        """None unless each step is linear, and the formula short. `place` says which option this is."""
        option, values = self.subject.in_letters(option)
        copy, steps = Copy(Word(), sp.S.Zero), [x for x in option.steps if not isinstance(x, Identity)]
        for number, step in enumerate(steps, 1):
            name = (f"step {number}" if len(steps) > 1 else "the map") + place
            if not (next_ := self._step(step, _sandwich(copy.gain, covariance) + copy.fresh, name, numbered)):
                return None
            copy = Copy(_product(next_.gain, copy.gain), _sandwich(next_.gain, copy.fresh) + next_.fresh)
            if len(list(sp.preorder_traversal(_sandwich(copy.gain, covariance) + copy.fresh))) > _LONGEST:
                return None
        return Copy(*(_tidied(x.xreplace(values)) for x in copy))

    def _step(self, step: Augmentation, entering: sp.Expr, name: str, numbered: bool) -> Copy | None:
        """Its mean map, and the noise that it adds to rows of the covariance `entering`."""
        split = step.split(s.p)
        if isinstance(step, FixedMap | Rearrangement) and not (split and len(split.shares) == 1):
            return Copy(Word(self._letter(Rectangular, "A", f"carries out {name}", numbered)), sp.S.Zero)
        if split and not split.rotated and step.linear and (step.variables or step.pieces(Frame(s.p, split))):
            parts = [f"projects on {x} in {name}" for x in split.names] * (len(split.names) > 1)
            projectors = [Word(self._letter(Symmetric, "P", x, numbered)) for x in parts] or [Word()]
            return _coordinatewise(step, split, projectors, entering)
        if not isinstance(step, Crop | SignFlip | Permutation) or step.variables:
            return None
        matrix = Word(self._letter(Rectangular, "A", f"is random, and carries out {name}", numbered))
        mean = Word(self._letter(Rectangular, "Abar", f"is the mean of the random matrix of {name}", numbered))
        return Copy(mean, Word(OverDraws(_sandwich(matrix, entering))) - _sandwich(mean, entering))

    def _letter(self, kind: type[sp.MatrixSymbol], letter: str, meaning: str, numbered: bool) -> sp.MatrixSymbol:
        """A new matrix, unless one has that meaning already."""
        count = 1 + sum(x == letter for x, _ in self._steps)
        symbol = self._steps.setdefault((letter, meaning), kind(named(letter, str(count)), s.p, s.p))
        self.letters[symbol] = f"The matrix $<*{symbol.name}>$ {meaning}.", numbered
        return symbol

    def write_sectors(self) -> None:
        """What each sector is."""
        sectors, system = self.subject.sectors, self.subject.system
        present = list(dict.fromkeys(x.sector for x in system.moments))
        if sectors and len(present) > 1 and self.page.is_new("sectors"):
            names = "; ".join(f"sector {j + 1} is {sectors.split.names[j]}" for j in present)
            parts = listed([f"${self.tex(x)}$" for x in sectors.signals if x in system.scalars])
            self.page.say(
                f"The last index of a quantity that is defined by sector is that sector: {names}."
                + f" The signal's parts on them, for constant true coefficients, are {parts}." * bool(parts)
            )

    def write_values(self, also: tuple[sp.Basic, ...] = ()) -> None:
        """The value on each sector, which explicit traces assume, of each array that was printed or is in `also`."""
        sectors, tex, moments = self.subject.sectors, self.tex, self.subject.system.moments
        due = [x for x in moments if x.array is not None and (self.page.has_printed(x.array) or x.array in also)]
        if not (sectors and due):
            return
        self.write_sectors()
        along = Word(TrueWeights() if sectors.beta is not None else s.one)
        for _, sector, share in (x for x in moments if x.array is None):
            here = [x for x in due if x.sector == sector]
            facts = [
                f"${tex(x.array)} = {tex(x.value * (along if isinstance(x.array, nodes.Vector) else Word()))}$"
                for x in here
                if x.value != 0
            ]
            facts += ["the other arrays vanish" if facts else "the arrays vanish"] * (len(facts) < len(here))
            where = f"On sector {sector + 1}, a share ${tex(share)}$ of the dimensions,"
            self.page.say(f"{'In terms of the model,' if share == 1 else where} {listed(facts)}.")


def _coordinatewise(step: Augmentation, split: Split, projectors: list[sp.Expr], entering: sp.Expr) -> Copy:
    """For a linear map of each coordinate alone, whose noise is affine in that coordinate's variance."""
    variance = sp.Dummy(positive=True)
    found = step.expansion(Channel.identity(Frame(s.p, split), variance))
    diagonal = sp.Add(*(x * _diagonal(word) for x, word in summands(_tidied(entering))))
    gain = fresh = sp.S.Zero
    for sector, projector in enumerate(projectors):
        noise = sp.Add(*(x.factor * x.matrix[sector] for x in found.fresh))
        gain += found.gain * found.channel.gain[sector] * projector
        fresh += _product(projector, _tidied(noise.diff(variance) * diagonal + noise.subs(variance, 0) * Word()))
    return Copy(_tidied(gain), fresh)


def _diagonal(word: nodes.Factors) -> Word:
    """Its diagonal part, which may be all of it."""
    return Word(*word) if all(isinstance(x, Diagonal) for x in word) else Word(Diagonal(Word(*word)))


def _product(*sums: sp.Expr) -> sp.Expr:
    terms = itertools.product(*(list(summands(_tidied(x))) for x in sums))
    return sp.Add(*(sp.Mul(*(x for x, _ in term)) * Word(*(x for _, word in term for x in word)) for term in terms))


def _sandwich(gain: sp.Expr, middle: sp.Expr) -> sp.Expr:
    """gain·middle·gainᵀ."""
    turned = (x * Word(*map(nodes.transposed, word[::-1])) for x, word in summands(gain))
    return _product(gain, middle, sp.Add(*turned))


def _tidied(words: sp.Expr) -> sp.Expr:
    """With one term for each word, and short numbers."""
    return sp.Add(*(tidy(x) * Word(*word) for word, x in nodes.coefficients(nodes.distribute(words)).items()))

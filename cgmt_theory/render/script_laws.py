"""The expectations of a system, as the statements of an exported script."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from ..basics.functions import Own
from ..errors import NotCovered
from ..symbolic import symbols as s
from ..symbolic.expectations import Expectation
from ..symbolic.laws import CopiesLaw, Group, Row, RowMean, RowSum
from ..symbolic.pairs import Original, PairMean, PairsLaw, mix, mixed_curvature, mixed_loss
from .source import Printer, bracketed, call, folded, indented, listed
from .supplement import Traits

RESERVED = "a y E g h ell psi groups infinite averages originals partners zeta Phi d2Phi positive chance centre spread"
_DEFAULTS = {"chance": 1, "gain": 1, "weight": 1, "y": 1}  # every other keyword is 0 unless it is given
_LABEL, _DAMPING = sp.Dummy("y"), sp.Dummy("damping")
_VARIABLES = {s.g: "g", s.h: "h", s.row_loss: "ell", s.row_score: "psi"}
_LEGEND = [
    "# E(f, ...) is the expectation of the product of the sums of f, ... over a block's rows. With psi, it is times",
    "# d log P(y | s)/ds; damped, it is divided by dw/dt. A row has the loss ell, the slope -g and the curvature h.",
]


def _is_one_row(law: CopiesLaw) -> bool:
    """Whether all the rows of a block are the same row."""
    group, row = law.groups[0], law.rows[0]
    return len(law.rows) == row.gain == 1 and row.variance == 0 and not (group.averaged or row.tied or law.own_labels)


def _treats_labels_alike(law: CopiesLaw) -> bool:
    counts = all(x.positive_count == x.negative_count for x in law.groups)
    return counts and law.positive_weight == law.negative_weight and all(row.mean == 0 for row in law.rows)


def is_plain(law: CopiesLaw | PairsLaw, monotone: bool) -> bool:
    """Whether a block is one row, or k copies that differ only by their noise, with no weights."""
    if isinstance(law, PairsLaw) or len(law.rows) > 1 or law.own_labels or not _treats_labels_alike(law):
        return False
    group, row = law.groups[0], law.rows[0]
    if law.positive_weight * law.block_weight * group.weight != 1:
        return False
    if _is_one_row(law):
        return group.positive_count == 1
    alike = row.gain == 1 and not (group.averaged or row.tied or row.draws or row.values)
    return monotone and alike and group.positive_count == s.k


def pushes_one_way(law: CopiesLaw | PairsLaw, number: Callable[[sp.Expr], sp.Expr]) -> bool:
    """Whether no row takes a negative multiple of the shared score."""
    return isinstance(law, CopiesLaw) and all(number(row.gain).is_nonnegative for row in law.rows)


class _Cases(NamedTuple):
    """The loops over what a block draws as a whole, and in terms of their variables its chance, label and weight."""

    loops: list[str]
    chance: sp.Expr
    label: sp.Expr
    weight: sp.Expr


class Laws:
    """Writes the statements that leave `sides`, which are linear in their expectations, in the array `right`."""

    def __init__(self, printer: Printer, traits: Traits, sides: Mapping[str, sp.Expr]) -> None:
        self.print, self.traits, self.sides = printer, traits, sides
        self.print.names[_LABEL] = "y"
        self._fields, self._attributes = dict(_VARIABLES), Printer([*_VARIABLES.values(), "gain", "p", "w", "y"])

    def lines(self) -> list[str]:
        averages = [x for side in self.sides.values() for x in sorted(side.atoms(Expectation), key=sp.default_sort_key)]
        laws = list(dict.fromkeys(x.law for x in averages))
        rest = [side.xreplace(dict.fromkeys(averages, sp.S.Zero)) for side in self.sides.values()]
        if not laws:
            return self._array("right = np.array([", list(map(self.print, rest)), "])")
        self._adds = len(laws) > 1 or any(rest) or isinstance(laws[0], CopiesLaw) and self._loops(laws[0])
        lines = self._array("right = np.array([", list(map(self.print, rest)), "], float)") if any(rest) else []
        lines = lines or ["right = 0", ""] * self._adds
        for law in laws:
            others = dict.fromkeys((x for x in averages if x.law != law), sp.S.Zero)
            parts = [side.xreplace(others) - x for side, x in zip(self.sides.values(), rest, strict=True)]
            if isinstance(law, PairsLaw):
                lines += self._pairs(law, parts)
            else:
                lines += self._one_row(law, parts) if _is_one_row(law) else self._block(law, parts)
        return lines

    def _loops(self, law: CopiesLaw) -> bool:
        """Whether a block draws anything as a whole."""
        return bool(self._cases(law).loops) or any(_tied_share(x) not in (0, 1) for x in law.groups)

    @property
    def _gets(self) -> str:
        return "right += " if self._adds else "right = "

    def _array(self, start: str, codes: Sequence[str], end: str) -> list[str]:
        """An entry a line, each beside the left side of its equation."""
        entries = (folded(f"{code},") for code in codes)
        lines = ([*first, f"{last}  # = {name}"] for name, (*first, last) in zip(self.sides, entries, strict=True))
        return [start, *indented(line for entry in lines for line in entry), end]

    def _written(self, parts: Sequence[sp.Expr], write: Callable[[sp.Expr], sp.Expr]) -> list[str]:
        """The code of each part, with `write` for the integrand of each expectation."""
        return [self.print(x.xreplace({y: write(y.integrand) for y in x.atoms(Expectation)})) for x in parts]

    def _code(self, code: str) -> sp.Symbol:
        """A symbol that prints as this code, and last in a product."""
        self.print.names[symbol := sp.Dummy("~")] = code
        return symbol

    def _call(self, function: str, *given: sp.Expr | str, **named: sp.Expr | str) -> str:
        """Without the keywords that have their defaults."""
        named = {name: x for name, x in named.items() if x not in (_DEFAULTS.get(name, 0), "")}
        codes = [x if isinstance(x, str) else self.print(x) for x in (*given, *named.values())]
        return call(function, *codes[: len(given)], **dict(zip(named, codes[len(given) :], strict=True)))

    def _latent(self, law: CopiesLaw | Original) -> list[sp.Expr]:
        return [law.cross, law.signal] * self.traits.latent

    def _values(self, values: sp.Tuple) -> dict[str, str]:
        """A row's variables, by the names that the script gives them."""
        for symbol, _ in values:
            if symbol not in self._fields:
                self._fields[symbol] = self._attributes.fresh(symbol.name.removesuffix("_a"))
        return {self._fields[x]: self.print(value) for x, value in values}

    def _by_label(self, positive: sp.Expr, negative: sp.Expr, label: sp.Expr) -> sp.Expr:
        if positive == negative or label.is_number:
            return negative if label == -1 else positive
        return self._code(f"({self.print(positive)} if y > 0 else {self.print(negative)})")

    def _drawn(self, symbol: sp.Symbol, rule: str) -> tuple[str, sp.Symbol]:
        """The head of a loop over a rule's values, and the probability of each."""
        chance = Own(f"P_{self.print(symbol)}")
        return f"for {self.print(symbol)}, {self.print(chance)} in {rule}", chance

    def _cases(self, law: CopiesLaw) -> _Cases:
        """If −1 mirrors +1, only that label is integrated, and counts twice."""
        mirrored = self.traits.symmetric and _treats_labels_alike(law) and not law.own_labels
        label = law.label or (sp.S.One if mirrored else _LABEL)
        loops, chance = ["for y in (1, -1)"] * (label is _LABEL and not law.own_labels), sp.S(1 + mirrored)
        if law.block_weight != 1:
            loop, probability = self._drawn(law.block_weight, "weight_draws(WEIGHTS_OF_BLOCKS, n)")
            loops, chance = [*loops, loop], chance * probability
        weight = self._by_label(law.positive_weight, law.negative_weight, label) * law.block_weight
        return _Cases(loops, chance, label, weight)

    def _looped(self, loops: Sequence[str], chance: sp.Expr, before: list[str], added: list[str]) -> list[str]:
        """Adds up the value whose code is `added`."""
        factor = "" if chance == 1 else f"{self.print(chance)}*"
        mirror = ["# y = -1 is the mirror image, so y = +1 counts twice."] * (chance.as_coeff_Mul()[0] == 2)
        body = [*before, *mirror, f"{self._gets}{factor}{added[0]}", *added[1:]]
        for loop in reversed(loops):
            body = [f"{loop}:", *indented(body)]
        return body

    def _one_row(self, law: CopiesLaw, parts: Sequence[sp.Expr]) -> list[str]:
        """Its weight is that of all the copies, and its prox takes the block's step, which damps its h."""
        (loops, chance, label, weight), group, row = self._cases(law), law.groups[0], law.rows[0]
        size = self._by_label(group.positive_count, group.negative_count, label)
        whole = {s.g: s.g / size, s.row_loss: s.row_loss / size, s.h: s.h / (size * (1 - law.step * s.h))}

        def write(integrand: sp.Expr) -> sp.Expr:
            summed = integrand.replace(RowSum, lambda x: size * x.xreplace(whole | dict(row.values)))
            return self._code(f"E({self.print(sp.factor(summed), _VARIABLES | {s.score: 'psi'})})")

        named = {"y": label, "mean": row.mean, "weight": size * weight * group.weight}
        rule = self._call("one_row", law.variance, law.step, *self._latent(law), "n", **named)
        added = self._array("np.array([", self._written(parts, write), "])")
        before = [f"E, ell, g, h{', psi' * self.traits.latent} = {rule}"]
        return self._looped(loops, sp.S.One if self.traits.plain else chance, before, added)

    def _row(self, row: Row, chance: sp.Expr, weight: sp.Expr, label: sp.Expr, loops: str = "") -> str:
        """The code of a type of row, or of all that its strengths draw."""
        for draw in row.draws:
            rule = self._call(f"{draw.family.name.lower()}_draws", *draw.parameters, n="n")
            loop, probability = self._drawn(draw.symbol, rule)
            loops, chance = f"{loops} {loop}", chance * probability
        numbers = {name: getattr(row, name) for name in ("mean", "gain", "variance", "step")}
        values = call("dict", **self._values(row.values)) if row.values else ""
        text = self._call("Row", chance=chance, **numbers, weight=weight, y=label, values=values)
        return f"*({text}{loops})" if loops else text

    def _groups(self, law: CopiesLaw) -> tuple[_Cases, list[str]]:
        """The tied rows, of which each group draws a binomial number, become one last group."""
        loops, chance, label, weight = self._cases(law)
        groups: dict[bool, list[str]] = {False: [], True: []}
        tied_weight, each_label = sp.S.Zero, " for y in (1, -1)" * bool(law.own_labels)
        for group in law.groups:
            size = self._by_label(group.positive_count, group.negative_count, label)
            free, share = [x for x in group.types if not x.tied], _tied_share(group)
            count = size * share
            if free and share != 0:
                count = sp.Dummy("unchanged")
                loop, probability = self._drawn(count, self._call("binomial_draws", size, share, "n"))
                loops, chance = [*loops, loop], chance * probability
            tied_weight += count * weight * group.weight
            if rows := [self._row(x, x.chance / (1 - share), weight * group.weight, label, each_label) for x in free]:
                groups[bool(group.averaged)].append(self._call("", size - count, listed(rows)))
        if tied := [row for row in law.rows if row.tied]:
            groups[False].append(f"(1, [{self._row(tied[0], sp.S.One, tied_weight, label)}])")
        lines = bracketed("groups = [", groups[False], "]")
        lines += bracketed("infinite = [", groups[True], "]") if self.traits.infinite else []
        return _Cases(loops, chance, label, weight), lines

    def _block(self, law: CopiesLaw, parts: Sequence[sp.Expr]) -> list[str]:
        """By the rule for like copies if that will do, and otherwise by the one for groups of types."""
        shared, row = [law.variance or sp.S.One, law.step, *self._latent(law)], law.rows[0]  # q > 0 even if unused
        if self.traits.plain:
            codes = self._written(parts, lambda x: self._products(x, law, lambda f: self.print(f, _VARIABLES)))
            rule = self._call("copies", law.groups[0].positive_count, *shared, row.variance, row.step, "n")
            return [*_LEGEND, f"E, ell, g, h = {rule}", *self._array(f"{self._gets}np.array([", codes, "])")]
        (loops, chance, label, _), groups = self._groups(law)
        summands = dict[sp.Expr, str]()

        def summand(f: sp.Expr) -> str:
            wish = self.print(f, self._fields).replace("**", "")
            return summands.get(f) or summands.setdefault(f, wish if f in _VARIABLES else self.print.fresh(wish))

        codes = self._written(parts, lambda x: self._products(x, law, summand))
        fields = {symbol: f"a.{name}" for symbol, name in self._fields.items()}
        named = [f"{name} = lambda a: {self.print(f, fields)}" for f, name in summands.items()]
        header = f"def averages(E{', mean' * self.traits.infinite}):"
        rest = {"y": label, "infinite": "infinite" * self.traits.infinite}
        correlated = next((x for x in law.rows if x.tied and x.cross != 0), None)
        if law.own_labels:
            added = self._call("with_own_labels", "averages", "groups", *shared, "n", row.cross, row.signal)
        elif correlated is not None:
            latent = correlated.cross, correlated.signal
            added = self._call("with_tied_row", "averages", "groups", *shared, "n", *latent, **rest)
        else:
            added = self._call("block", "averages", "groups", *shared, "n", **rest)
        averages = [*_LEGEND, *named, "", header, *indented(self._array("return [", codes, "]")), ""]
        return averages + self._looped(loops, chance, groups, [added])

    def _products(self, integrand: sp.Expr, law: CopiesLaw, summand: Callable[[sp.Expr], str]) -> sp.Expr:
        """As a sum of products of sums, the label's score, and the damping 1/(1 + V·Σα²h)."""
        gain = s.gain if s.gain in dict(law.rows[0].values) else law.rows[0].gain
        kinds = {RowMean if x.averaged else RowSum for x in law.groups for row in x.types if row.gain != 0}
        jacobian = 1 + law.step * sp.Add(*(kind(gain**2 * s.h) for kind in kinds))
        fractions = (x for x in integrand.atoms(sp.Pow) if x.exp == -1 and x.has(RowSum, RowMean))
        polynomial = integrand.xreplace({x: sp.cancel(x * jacobian) * _DAMPING for x in fractions})
        totals = sorted(polynomial.atoms(RowSum, RowMean), key=sp.default_sort_key)
        poly, terms = polynomial.as_poly(s.score, _DAMPING, *totals), []
        if poly is None or max(poly.degree(s.score), poly.degree(_DAMPING)) > 1:
            raise NotCovered(f"the integrand {integrand} does not factorise over the rows of a block")
        for (scored, damped, *powers), weight in poly.terms():
            factors = [x for x, power in zip(totals, powers, strict=True) for _ in range(power)]
            sums = [summand(x.args[0]) for x in factors if isinstance(x, RowSum)]
            means = [f"mean({summand(x.args[0])})" for x in factors if isinstance(x, RowMean)]
            expectation = self._call("E", *sums, psi="True" * scored, damped="True" * damped)
            terms.append(weight * self._code("*".join([*means, expectation])))
        return sp.Add(*terms)

    def _pairs(self, law: PairsLaw, parts: Sequence[sp.Expr]) -> list[str]:
        originals = []
        for x in law.originals:
            label = x.label or _LABEL
            weight = self._by_label(law.positive_weight, law.negative_weight, label)
            named = {"chance": x.chance, "mean": x.mean, "noise": x.noise, "weight": weight, **self._values(x.values)}
            text = self._call("original", x.variance, x.step, *self._latent(x), "n", label, **named)
            originals.append(text if x.label else f"*({text} for y in (1, -1))")
        of_row = {mix: "zeta", mixed_loss: "Phi", mixed_curvature: "d2Phi"}
        fields = {symbol: f"a.{name}" for symbol, name in (self._fields | {s.score: "psi"}).items()}

        def write(integrand: sp.Expr) -> sp.Expr:
            means = {x: f"partners({self.print(x.args[0], of_row)})" for x in integrand.atoms(PairMean)}
            return self._code(f"E({self.print(integrand, fields | means)})")

        return [
            *bracketed("originals = [", originals, "]"),
            f"E, a, partners, zeta, Phi, d2Phi = pairs(originals, {self.print(law.alpha)}, n)",
            *self._array(f"{self._gets}np.array([", self._written(parts, write), "])"),
        ]


def _tied_share(group: Group) -> sp.Expr:
    """The chance that a row of this group is left unchanged."""
    tied = [x.chance for x in group.types if x.tied]
    return sp.S.One if len(tied) == len(group.types) else sp.Add(*tied)

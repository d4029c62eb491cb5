"""The laws and integrands of a system, as the calls of an exported script."""

from collections.abc import Mapping, Sequence

import sympy as sp

from ..errors import NotCovered
from ..symbolic import symbols as s
from ..symbolic.expectations import CopiesLaw, Expectation, Group, Row, RowMean, RowSum
from ..symbolic.pairs import PairMean, PairsLaw, mix, mixed_curvature, mixed_loss
from .source import Printer, assignment, bracketed, call, comment, filled, indented, listed

RESERVED = (
    "a",
    "y",
    "loss",
    "link",
    "blocks",
    "block",
    "rows",
    "groups",
    "tied",
    "products",
    "originals",
    "nodes",
    "E",
)
_DRAWS = {
    "Finite": "finite", "Beta": "beta", "Uniform": "uniform", "Gamma": "gamma", "Exponential": "exponential",
    "Laplace": "laplace", "Normal": "normal", "LogNormal": "lognormal", "Logistic": "logistic", "StudentT": "student",
}  # fmt: skip
_DEFAULTS = {"chance": 1, "gain": 1, "weight": 1, "label": 1}  # every other field is 0 unless it is given
_LEGEND = (
    "At the proximal point of a block, row a has the loss ell, its gradient -g, and the curvature h of its envelope. "
    "E[x, y] is the expectation of x*y, where psi = d log P(label | s)/ds for the latent s, and "
    "damping = 1/(1 + step*sum(gain**2*h))."
)
_LABEL, _DAMPING = sp.Dummy("y"), sp.Dummy("damping")


class Laws:
    """Collects in `lines` the statements that evaluate expectations, which `written` then refers to.

    If the labels are `symmetric`, so that −y goes with −s, a law that treats them alike needs only y = +1.
    """

    def __init__(self, printer: Printer, averages: Sequence[Expectation], symmetric: bool) -> None:
        self.print, self.symmetric, self.lines = printer, symmetric, list[str]()
        self.written: dict[sp.Basic, sp.Expr] = {}
        self._sums: dict[sp.Expr, str] = {s.score: "psi"}
        self._products: dict[str, None] = {}
        self._attributes, self._fields = Printer(()), {s.g: "g", s.h: "h", s.row_loss: "ell", s.row_score: "psi"}
        self._attributes.taken = {"g", "h", "ell", "psi", "gain", "pair_mean"}
        printer.names |= {_LABEL: "y"}
        laws = list(dict.fromkeys(x.law for x in averages))
        if any(isinstance(law, CopiesLaw) for law in laws):
            self.lines += comment(_LEGEND)
        for index, law in enumerate(laws, 1):
            name, own = printer.fresh(f"E_{index}") if len(laws) > 1 else "E", [x for x in averages if x.law == law]
            (self._pairs if isinstance(law, PairsLaw) else self._copies)(name, law, own)

    def _record(self, kind: str, *given: str, **fields: sp.Expr | str) -> str:
        shown = {name: x for name, x in fields.items() if x not in (_DEFAULTS.get(name, 0), "")}
        return call(kind, *given, **{name: x if isinstance(x, str) else self.print(x) for name, x in shown.items()})

    def _values(self, values: sp.Tuple) -> str:
        for symbol, _ in values:
            if symbol not in self._fields:
                self._fields[symbol] = self._attributes.fresh(symbol.name.removesuffix("_a"))
        return call("dict", **{self._fields[x]: self.print(value) for x, value in values}) if values else ""

    def _of_row(self, expression: sp.Expr, names: Mapping[sp.Basic, str] | None = None) -> str:
        fields = {symbol: f"a.{name}" for symbol, name in self._fields.items()}
        return f"lambda a: {self.print(expression, {**fields, **(names or {})})}"

    def _by_label(self, positive: sp.Expr, negative: sp.Expr, label: sp.Expr) -> sp.Expr:
        if positive == negative or label.is_number:
            return negative if label == -1 else positive
        return self._placeholder(f"({self.print(positive)} if y > 0 else {self.print(negative)})")

    def _placeholder(self, code: str) -> sp.Symbol:
        self.print.names[symbol := sp.Dummy("~")] = code
        return symbol

    def _row(self, row: Row, weight: sp.Expr, label: sp.Expr) -> str:
        chance, loops = sp.S.One if row.tied else row.chance, ""
        for draw in row.draws:
            chance *= (probability := self._placeholder(self.print.fresh(f"P_{self.print(draw.symbol)}")))
            rule = call(f"{_DRAWS[draw.family.name]}_draws", *map(self.print, draw.parameters), nodes="nodes")
            loops += f" for {self.print(draw.symbol)}, {self.print(probability)} in {rule}"
        numbers = {name: getattr(row, name) for name in ("mean", "gain", "variance", "step")}
        text = self._record(
            "Row", chance=chance, **numbers, values=self._values(row.values), label=label, weight=weight
        )
        return f"*({text}{loops})" if loops else text

    def _blocks(self, law: CopiesLaw) -> list[str]:
        """The loop over all that a block draws as a whole."""
        alike = law.positive_weight == law.negative_weight and all(row.mean == 0 for row in law.rows)
        mirrored = self.symmetric and alike and all(x.positive_count == x.negative_count for x in law.groups)
        label = law.label or (sp.S.One if mirrored or law.own_labels else _LABEL)
        chance, loops, body = sp.S(1 + (mirrored and not law.own_labels and not law.label)), [], []
        scale = 1 if law.own_labels else self._by_label(law.positive_weight, law.negative_weight, label)
        if label is _LABEL:
            loops.append("for y in (1, -1):")
        if law.block_weight != 1:
            chance *= (probability := self._placeholder(self.print.fresh("P_omega")))
            drawn_weight = f"{self.print(law.block_weight)}, {self.print(probability)}"
            loops.append(f"for {drawn_weight} in weight_draws(WEIGHTS_OF_BLOCKS, nodes):")

        def size(group: Group) -> str:
            return self.print(self._by_label(group.positive_count, group.negative_count, label))

        def weight(group: Group) -> sp.Expr:
            return scale * law.block_weight * group.weight

        groups = []
        for group in law.groups:
            rows = listed(self._row(row, weight(group), label) for row in group.types if not row.tied)
            groups.append(self._record("Group", size(group), rows, averaged="True" * bool(group.averaged)))
        body += bracketed("groups = [", groups, "]")
        numbers = {name: getattr(law, name) for name in ("variance", "step", "cross", "signal")}
        block = self._record("Block", "groups", **numbers, chance=chance, label=label, link="link" * (not law.label))
        body += ["# The label -1 is the mirror image of +1, which so counts twice."] * chance.has(2)
        body += assignment("block", block)
        row = next((row for row in law.rows if row.tied or law.own_labels), None)
        latent = [self.print(x) for x in (row.cross, row.signal)] if row is not None else []
        if row is None:
            body += ["blocks.append(block)"] * bool(loops)
        elif law.own_labels:
            weights = f"{{1: {self.print(law.positive_weight)}, -1: {self.print(law.negative_weight)}}}"
            body += bracketed("blocks += with_own_labels(", ["block", *latent, weights, "fineness"], ")")
        else:
            shares = ((x, sp.Add(*(y.chance for y in x.types if y.tied))) for x in law.groups)
            table = listed(call("", size(x), self.print(share), self.print(weight(x))) for x, share in shares)
            body += assignment("tied", self._row(row, sp.S.One, label))
            body += bracketed("blocks += with_tied_rows(", ["block", "tied", table, *latent, "fineness"], ")")
        for loop in reversed(loops):
            body = [loop, *indented(body)]
        drawn = law.block_weight != 1 or any(row.draws for row in law.rows)
        body = ["nodes = 7 * fineness**0.7  # of a rule over what is drawn"] * drawn + body
        return ["blocks = []", *body] if loops or row is not None else [*body, "blocks = [block]"]

    def _copies(self, name: str, law: CopiesLaw, averages: Sequence[Expectation]) -> None:
        blocks, products = self._blocks(law), dict[str, None]()
        for average in averages:
            terms = []
            for weight, factors in _products(average.integrand, law):
                key = ", ".join("damping" if x is _DAMPING else self._sum(x) for x in factors)
                products[f"({key})" if len(factors) != 1 else key] = None
                terms.append(weight * self._placeholder(f"{name}[{key or '()'}]"))
            self.written[average] = sp.Add(*terms)
        if products != self._products:
            self.lines += filled("products = [", list(products), "]")
        self.lines += [*blocks, f"{name} = expectations(blocks, products, loss, fineness)"]
        self._products = products

    def _sum(self, total: sp.Expr) -> str:
        if total not in self._sums:
            (summand,), averaged = total.args, isinstance(total, RowMean)
            wish = self.print(summand, self._fields).replace("**", "")
            self._sums[total] = self.print.fresh(f"{'mean' if averaged else 'sum'}_{wish}")
            self.lines += assignment(
                self._sums[total], call("Sum", self._of_row(summand), *["averaged=True"] * averaged)
            )
        return self._sums[total]

    def _pairs(self, name: str, law: PairsLaw, averages: Sequence[Expectation]) -> None:
        originals = []
        for x in law.originals:
            label = x.label or _LABEL
            numbers = {name: getattr(x, name) for name in ("chance", "mean", "cross", "signal", "noise")}
            weight = self._by_label(law.positive_weight, law.negative_weight, label)
            rest = {"label": label, "link": "link" * (not x.label), "weight": weight, "values": self._values(x.values)}
            text = self._record("Original", variance=self.print(x.variance), step=self.print(x.step), **numbers, **rest)
            originals.append(text if x.label else f"*({text} for y in (1, -1))")
        self.lines += bracketed("originals = [", originals, "]")
        self.lines.append(f"{name} = pair_expectation(originals, {self.print(law.alpha)}, loss, fineness)")
        of_row = {mix: "row.zeta", mixed_loss: "row.Phi", mixed_curvature: "row.d2Phi"}
        for average in averages:
            means = {x: f"a.pair_mean(lambda row: {self.print(x.args[0], of_row)})" for x in average.atoms(PairMean)}
            integrand = self._of_row(average.integrand, {s.score: "a.psi", **means})
            self.written[average] = self._placeholder(f"{name}({integrand})")


def _products(integrand: sp.Expr, law: CopiesLaw) -> list[tuple[sp.Expr, list[sp.Expr]]]:
    """As weights times products of sums, the label's score, and the damping 1/(1 + V·Σα²h)."""
    gain = s.gain if s.gain in dict(law.rows[0].values) else law.rows[0].gain
    kinds = {RowMean if group.averaged else RowSum for group in law.groups for row in group.types if row.gain != 0}
    jacobian = 1 + law.step * sp.Add(*(kind(gain**2 * s.h) for kind in kinds))
    fractions = (x for x in integrand.atoms(sp.Pow) if x.exp == -1 and x.has(RowSum, RowMean))
    polynomial = integrand.xreplace({x: sp.cancel(x * jacobian) * _DAMPING for x in fractions})
    factors = [s.score, *sorted(polynomial.atoms(RowSum, RowMean), key=sp.default_sort_key), _DAMPING]
    if (poly := polynomial.as_poly(*factors)) is None or max(poly.degree(s.score), poly.degree(_DAMPING)) > 1:
        raise NotCovered(f"the integrand {integrand} does not factorise over the rows of a block")
    return [(c, [x for x, n in zip(factors, powers, strict=True) for _ in range(n)]) for powers, c in poly.terms()]

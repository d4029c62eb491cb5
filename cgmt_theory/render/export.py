"""A system as a Python script that needs only NumPy and SciPy. Its fixed part is in `supplement`."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from ..augmentations.combine import cycle
from ..augmentations.mixup import Mixup
from ..augmentations.standard import CONTRAST_SHARE
from ..basics import operators as op
from ..basics.functions import ARGUMENT, Own, Pieces, pieces
from ..basics.inputs import Array
from ..basics.special import SWITCHES, for_floats, to_numpy
from ..basics.substitution import substitute
from ..errors import CGMTError, InvalidInput, NotCovered
from ..model.model import Model
from ..solver.binding import Binding, bound
from ..solver.solution import Solution, solution_of
from ..solver.solve import root_of
from ..structure.layout import latent_variance
from ..structure.sectors import ANY_SIZE, sectors_of
from ..symbolic import symbols as s
from ..symbolic.expectations import Expectation
from ..symbolic.nodes import Constant, Entry, Inner, Inverse, Mean, SoftMean, SoftSquare, Symmetric, Trace, Vector, Word
from ..symbolic.pipeline import problem_of, with_origin
from ..symbolic.problem import as_model
from ..symbolic.specialise import by_symbol
from ..symbolic.stationarity import entries
from ..symbolic.symbols import Role
from ..symbolic.system import System
from . import script_laws, supplement
from .source import Printer, array, assignment, bracketed, call, comment, filled, indented, listed, number

ACCURACY = 1e-6
_EXAMPLE_VALUES, _EXAMPLE_SIZES = (0.4, 0.1, 2.0), (3600, 5040, 720720)
_OFFSET, _TEST_SIGNAL, _REFERENCE = Own("offset", real=True), latent_variance("new"), Own("reference_error")
_RESERVED = (
    "u s p n loss link equations outputs right unknowns clusters mean shares overlap variance train_loss train_risk "
    "signal error best wrong chances START UNITS KINKS TURNS WEIGHTS_OF_BLOCKS"
)
_MEANINGS = {
    s.kappa: "p/m: features for each original",
    s.lam: "the ridge penalty",
    s.l1: "the lasso penalty",
    s.k: "copies of each original",
    latent_variance(): "the variance of the latent behind a label",
    CONTRAST_SHARE: "the share of the directions that a permutation changes",
    _OFFSET: "added to the latent",
    _TEST_SIGNAL: "the variance of a test point's latent",
    _REFERENCE: "what excess_error is measured from, for the clusters as they were exported",
    **{x: f"copies of an original with the label {label:+d}" for label, x in s.class_copies.items()},
    **{x: f"the weight of a row with the label {label:+d}" for label, x in s.class_weights.items()},
}
_HEADER = '''"""Solves the limiting equations of one model to six digits, and prints the outputs as JSON.

Written by cgmt_theory from its derivation by the dependent CGMT (Esmaili Mallory, Huang and Austern, COLT 2025).
"""'''
_RULE = "# " + " Quadrature and root finding. Every rule gets finer as n grows. ".center(100, "-")
_MAIN = 'if __name__ == "__main__":\n    print(json.dumps(solve(), indent=2))'
_CLASS_ERRORS = """\
outputs |= dict(test_error=sum(wrong), excess_error=sum(wrong) - best)
outputs |= dict(zip(["positive_error", "negative_error"], wrong/chances), balanced_error=np.mean(wrong/chances))"""


def script(system: System) -> str:
    """The source of a script that solves `system` to six digits, and prints the outputs as JSON.

    Sizes and symbols that have no values get examples, which the script marks as such.

    >>> import cgmt_theory as ct
    >>> [line for line in ct.derive(None).to_python().splitlines() if line.startswith("    V =")]
    ['    V = G']
    """
    if not all(isinstance(x, Expectation) for x in system.averages) and not system.layout.reducible:
        raise NotCovered(
            "the rows of this block do not reduce to one shared score, so its expectations are sampled, and no script "
            "reaches six digits; use solve, which reports its error"
        )
    if not system.unknowns:
        raise NotCovered("every unknown of this model vanishes, so a script would have nothing to solve; use solve")
    complete, examples, solution = _solved(system)
    binding = bound(complete)
    if binding.geometry.variants and solution.rel_error > ACCURACY:
        raise NotCovered(
            f"the moments of this augmentation are estimated, which leaves an error of {solution.rel_error:.0e}, so no "
            "script reaches six digits; state them with Moments or Coordinatewise"
        )
    if not all(x.gaussian for x in binding.geometry.tests):
        raise NotCovered(
            "a script needs a Gaussian test score, and the copies of this test_augmentation draw their types or "
            "strengths; leave it out, or use solve"
        )
    return _Script(binding, solution, examples).source()


def _solved(system: System) -> tuple[System, list[str], Solution]:
    """The system with all its numbers, the names of those that are only examples, and its solution."""
    problem, model = system.problem, as_model(system.problem.source)
    whole = sp.Tuple(*system.estimator, *system.statistics, *(x.value for x in system.unknowns))
    symbols = model.free_symbols | {x for x in whole.free_symbols if type(x) in (sp.Symbol, sp.Dummy)}
    missing = sorted({x.name for x in symbols} - {*model.values, *problem.values})
    if not missing and model.p != ANY_SIZE:
        return system, [], solution_of(root_of(system, tested=False))
    failure = None
    for value, sizes in itertools.product(_EXAMPLE_VALUES, list(_example_sizes(model))):
        values = {name: round(value * 0.75**index, 3) for index, name in enumerate(missing)}
        try:
            example = model.replace(**sizes, values={**model.values, **values})
            complete = replace(system, problem=replace(problem, source=example))
            return complete, [*sizes, *missing], solution_of(root_of(complete, tested=False))
        except CGMTError as error:
            failure = failure or error
    raise InvalidInput(f"no example values suit this derivation ({failure}); derive a Model with sizes and values")


def _example_sizes(model: Model) -> Iterator[dict[str, float]]:
    """Sizes to try for a derivation that has none; larger p have more divisors, for groups and shares."""
    if model.p != ANY_SIZE:
        yield {}
        return
    plain = model.augmentation is None or model.k != 1 or isinstance(model.augmentation, Mixup)
    copies = {} if plain or model.augmentation is None else {"k": 4 * cycle(model.augmentation)}
    for p in _EXAMPLE_SIZES:
        yield {"m": 2 * p, "p": p, **copies, **({} if model.lam != 0 else {"lam": 0.1})}


class _Script:
    """Writes the parts of a script. The parameters come last, since they are whatever the rest has printed."""

    def __init__(self, binding: Binding, solution: Solution, examples: Sequence[str]) -> None:
        self.binding, self.system, self.model, self.solution = binding, binding.system, binding.model, solution
        self.given, self.geometry, self.examples = solution.model, binding.geometry, examples
        self.print = Printer([*_RESERVED.split(), *script_laws.RESERVED.split(), *supplement.reserved()])
        self.unknowns = {x: self.print(x.symbol) for x in self.system.unknowns}
        self.free = [x for x in self.unknowns if x.role.is_multiplier or x.role is Role.INTERCEPT]
        self.sectors = sectors_of(binding.template) if self.system.moments and binding.template else None
        self.arrays = {} if self.sectors else by_symbol(self.geometry.arrays)
        self.numbers = binding.parameters(self.geometry.arrays) | {_OFFSET: self.model.offset}
        stands = binding.template.stands if self.sectors and binding.template else {}
        self.numbers |= {symbol: x.value(self.given) for symbol, x in stands.items()}
        given = with_origin(self.system, problem_of(binding.given)).shown_as | {_OFFSET: sp.S(self.given.offset)}
        self.shown_as = {x: value for x, value in given.items() if value.free_symbols and self._unrounded(x, value)}
        self.definitions = {x: y for x, y in self.system.definitions.items() if x not in self.system.measured}
        if self.sectors:  # with our symbols, since a share that was rounded is not the user's
            self.definitions = {x: self.system.scalars[x] for x in self.definitions}
        self.rounded = {x for x, stand in stands.items() if not self._unrounded(x, sp.S(stand.given))}
        self.fixed = {s.p, s.n}
        if self.given.augmentation is None and self.model.k == 1 and not self.system.layout.own_labels:
            self.shown_as[s.k] = sp.S.One
        self.clusters = self._clusters() if self.model.clusters else []
        self.dense = any(x.ndim == 2 for x in self.arrays.values())
        self.averages = [x.xreplace(self.shown_as) for x in self.system.averages]
        self.traits = self._traits()

    def _unrounded(self, symbol: sp.Symbol, given: sp.Expr) -> bool:
        """Whether the user's expression has the symbol's number, which a share in whole coordinates may not."""
        return symbol not in self.numbers or math.isclose(substitute(given, self.binding.values), self.numbers[symbol])

    def _editable(self, symbol: sp.Symbol) -> bool:
        """Whether no number in the script was computed from it, or it from another."""
        if symbol in self.fixed or symbol in (s.kappa, s.lam, s.l1):
            return symbol not in self.fixed
        if self.system.layout.sizes.by_class or isinstance(self.model.class_weights, str):  # they hold P(y = +1)
            return False
        return symbol in (s.k, _OFFSET) or bool(self.sectors) and not self.system.measured

    def code(self, expression: sp.Expr) -> str:
        """With products of arrays written out: by entries if all are diagonal."""
        expression = sp.S(expression).xreplace(self.shown_as)
        names = {x: self._array_name(x) for x in expression.atoms(Constant)}
        if not self.dense:
            expression = entries(expression)
            names |= {x: self.print(x.args[0], names) for x in expression.atoms(Entry)}
            names |= {x: f"mean({self.print(x.args[0], names)})" for x in expression.atoms(Mean)}
        for node in expression.atoms(Word, Inner, Trace):
            product = " @ ".join(self.print(x, names) for x in node.args) or "np.eye(p)"
            names[node] = product if isinstance(node, Word) else f"({product} / p)"
            if isinstance(node, Trace):
                names[node] = f"(np.trace({product}) / p)"
        return self.print(expression, names)

    def _array_name(self, constant: Constant) -> str:
        if constant not in self.print.names:
            arrays = (x.name for factor in constant.args for x in factor.atoms(sp.MatrixSymbol))
            self.print.names[constant] = self.print.fresh("_".join(arrays))
        return self.print.names[constant]

    def _definition(self, name: sp.Basic, value: sp.Expr) -> list[str]:
        """With no ridge, a direction with no variance at all gets G = 0."""
        inverted = isinstance(value, Inverse) or value.is_Pow and value.exp == -1 and value.has(s.lam)
        if not inverted:
            return assignment(self.print(name), self.code(value))
        forms = (
            ("np.linalg.inv({})", "np.linalg.pinv({}, 1e-12, hermitian=True)")
            if self.dense
            else ("1/({})", "reciprocal({})")
        )
        return assignment(self.print(name), forms[self.model.lam == 0].format(self.code(value.args[0])))

    def _clusters(self) -> list[tuple[sp.Expr, int, sp.Expr, sp.Expr]]:
        """The chance and label of each, and the mean and variance of its test score."""
        found, threshold, basis = [], self.system.estimator.threshold, self.geometry.arrays.basis
        for index, test in enumerate(self.sectors.tests if self.sectors else self.geometry.tests, 1):
            c, matrix = Vector(f"c_new_{index}", s.p, 1), Symmetric(f"Sigma_new_{index}", s.p, s.p)
            moments = (
                Inner(c, s.G, s.b),
                Inner(s.b, s.G, matrix, s.G, s.b) + Trace(matrix, s.G, s.noise_covariance, s.G),
            )
            if threshold != 0:
                soft, g = (Entry(s.b), Entry(s.noise_covariance), threshold), Entry(s.G)
                moments = Mean(Entry(c) * g * SoftMean(*soft)), Mean(Entry(matrix) * g**2 * SoftSquare(*soft))
            if self.sectors:
                moments = tuple(self._on_sectors(x, {c: test.vector, matrix: test.matrix}) for x in moments)
            elif basis is None:
                self.arrays |= {c: test.vector, matrix: test.matrix}
            else:
                self.arrays |= {c: test.vector @ basis, matrix: _plainest(op.sandwich(basis.T, test.matrix))}
            found.append((sp.S(test.chance), test.label, *moments))
        return found

    def _on_sectors(self, expression: sp.Expr, arrays: dict[sp.Basic, Array]) -> sp.Expr:
        """As the explicit traces have it, and in their names. A mixture's moments are not relative to any β*."""
        total, named = [], {sp.expand(x): name for name, x in self.system.scalars.items() if not x.is_Atom}
        for share in (x for x in self.system.moments if x.array is None):
            at = {Entry(x.array): x.value for x in self.system.moments if x.sector == share.sector and x.array}
            precision, pull, noise = (entries(x).xreplace(at) for x in self.system.estimator[:3])
            defined = {s.G: 1 / precision, s.b: pull, s.noise_covariance: noise}
            at = {Entry(x): named.get(sp.expand(value), value) for x, value in defined.items()}
            at |= {Entry(x): sp.S(values[share.sector]) for x, values in arrays.items()}
            total.append(share.value * entries(expression).replace(Mean, lambda x: x).xreplace(at))
        return sp.Add(*total)

    def _pieces(self, expression: sp.Expr) -> Pieces:
        """Of a loss or a link, at the model's values."""
        return pieces(expression.xreplace({x: sp.S(self.binding.values[x.name]) for x in _symbols_of(expression)}))

    def _forms(self, expression: sp.Expr, variable: str, orders: int) -> list[str]:
        """A function and its derivatives."""
        function, symbols, forms = self._pieces(expression), _symbols_of(expression), []
        _require_stable(function, orders)
        editable = symbols and not expression.has(*SWITCHES)
        branches = (expression,) if editable else function.expressions
        self.fixed |= set() if editable else symbols
        below = [f"{variable} < {number(x)}" for x in function.breaks]
        for order in range(orders):
            derivatives = [for_floats(x).diff(ARGUMENT, order) for x in branches]
            codes = [self.print(x, {ARGUMENT: variable}) for x in derivatives]
            if len(set(codes)) == 1:
                forms.append(codes[0] if derivatives[0].has(ARGUMENT) else f"{codes[0]} + 0*{variable}")
            elif len(below) == 1:
                forms.append(call("np.where", *below, *codes))
            else:
                forms.append(call("np.select", listed(below), listed(codes[:-1]), codes[-1]))
        return forms

    def _loss(self, expression: sp.Expr) -> list[str]:
        function, body = self._pieces(expression), ['"""The loss at the margin u, its slope and its curvature."""']
        line = np.sinh(np.linspace(-30, 30, 601))
        with np.errstate(all="ignore"):
            finite = line[np.abs(function.derivatives(line)[0]) < 1e100]
        if len(finite) < len(line):
            body.append(f"u = np.clip(u, {finite[0]:.3g}, {finite[-1]:.3g})  # beyond which it overflows")
        forms = self._forms(expression, "u", 3)
        body += [f"return {', '.join(forms)}"] if len("".join(forms)) < 100 else bracketed("return (", forms, ")")
        lines = ["", "", "def loss(u):", *indented(body)]
        if self.traits.kinks:
            kinks = listed(map(number, np.union1d(function.breaks, function.narrow)))
            lines += ["", "", "# Both sides of each place where the loss is not smooth.", *assignment("KINKS", kinks)]
            lines.append("KINKS = np.union1d(KINKS, np.nextafter(KINKS, -np.inf))")
        return lines

    def _link(self) -> list[str]:
        function, shifted = self._pieces(self.given.link), self.given.offset != 0
        offset = self.code(_OFFSET)
        if self.traits.symmetric and not function.breaks:
            body = [f"return {self._forms(self.given.link, '(y*s)', 1)[0]}".replace("((y*s))", "(y*s)")]
        else:
            body = [f"s = s + {offset}"] * shifted + assignment("positive", self._forms(self.given.link, "s", 1)[0])
            body.append("return positive if y > 0 else 1 - positive")
        lines = ["", "", "def link(y, s):", *indented(['"""P(y | s), for the label y and the latent s."""', *body])]
        if self.traits.cut:
            turns = f"np.array({listed(map(number, [0, *np.setdiff1d([*function.breaks, *function.narrow], [0])]))})"
            lines += ["", "", "# Where the link turns.", *assignment("TURNS", turns + f" - ({offset})" * shifted)]
        return lines

    def _traits(self) -> supplement.Traits:
        """What the fixed part must provide for this model."""
        laws, latent = list(dict.fromkeys(x.law for x in self.averages)), not self.model.clusters
        loss, link = self._pieces(laws[0].loss) if laws else None, self._pieces(self.given.link) if latent else None
        editable = self.given.offset != 0 or latent and _symbols_of(self.given.link)
        intercept = any(x.role is Role.INTERCEPT for x in self.free)
        symmetric = latent and self.binding.labels.symmetric and not editable and not intercept
        jumps = bool(link and (link.breaks or len(link.narrow)))
        kinks = bool(loss and (loss.breaks or len(loss.narrow)))
        falling = bool(loss and np.all(loss.derivatives(np.sinh(np.linspace(-4, 30, 200)))[0] <= 0))
        own = self.system.layout.own_labels
        monotone = falling and not own and all(script_laws.pushes_one_way(law, self._number) for law in laws)
        return supplement.Traits(
            symmetric=symmetric,
            plain=symmetric and len(laws) == 1 and script_laws.is_plain(laws[0], monotone and not kinks),
            latent=latent,
            linked=latent and not own,
            own=own,
            jumps=jumps,
            kinks=kinks,
            monotone=monotone,
            infinite=self.system.layout.sizes.infinite,
            intercept=intercept,
        )

    def _number(self, expression: sp.Expr) -> sp.Expr:
        """At the parameters that the script starts with."""
        for name, value in reversed(self.definitions.items()):
            expression = expression.xreplace({name: value})
        return substitute(sp.S(expression.xreplace(self.numbers)), self.binding.values)

    def _errors(self) -> list[str]:
        """Statements that add the error rates to `outputs`."""
        intercept = self.print(s.intercept) if self.traits.intercept else "0"
        if self.model.clusters:
            self.numbers[_REFERENCE] = self.model.reference_error
            self.fixed.add(_REFERENCE)
            return [
                "# For each cluster: its chance and label, and the mean and variance of its test score.",
                *bracketed("clusters = [", [call("", *map(self.code, x)) for x in self.clusters], "]"),
                "chance, y, centre, spread = np.transpose(clusters)",
                f"error = chance*special.ndtr(-y*({intercept} + centre)/np.sqrt(spread + 1e-300))",
                "wrong, chances = (np.array([x[y > 0].sum(), x[y < 0].sum()]) for x in (error, chance))",
                *_CLASS_ERRORS.replace("best", self.print(_REFERENCE)).splitlines(),
            ]
        self.numbers[signal := _TEST_SIGNAL] = self.geometry.test_signal
        if self.sectors and self.sectors.beta is not None:
            parts = zip(self.sectors.split.shares, self.sectors.tests[0].along, self.sectors.beta, strict=True)
            signal = sp.cancel(sp.Add(*(math.prod(x) for x in parts)).xreplace(self.sectors.signals))
        rho = self.code(signal.xreplace({sp.Float(1): sp.S.One}))
        named = [f"signal = {rho}  # the variance of a test point's latent"] * (rho != self.code(latent_variance()))
        rho = "signal" if named else rho
        score, best = f"overlap, variance, {rho}, n", f"{rho}, {rho}, {rho}, n"
        if self.traits.symmetric:
            return [
                *named,
                f"error, best = error_rate({score}), error_rate({best})  # and of beta*",
                "outputs |= dict(test_error=error, excess_error=error - best, balanced_error=error)",
                "outputs |= dict(positive_error=error, negative_error=error)",
            ]
        offset = self.code(_OFFSET) if self.given.offset != 0 else "0"
        return [
            *named,
            f"wrong = np.array([error_rate(y, {intercept}, {score}) for y in (1, -1)])",
            f"best = sum(error_rate(y, {offset}, {best}) for y in (1, -1))  # the error of beta*",
            f"chances = np.array([label_chance(y, 0, {rho}, 4*n)[0] for y in (1, -1)])",
            *_CLASS_ERRORS.splitlines(),
        ]

    def _equations(self) -> list[str]:
        statistics, shown = self.system.statistics, self.shown_as
        body = ['"""The right sides of the equations of these unknowns; and the outputs, and all the unknowns."""']
        body += [line for name, value in self.definitions.items() for line in self._definition(name, value)]
        for x, name in self.unknowns.items():
            body += [] if x in self.free else assignment(name, self.code(x.value))
        if s.label_slope in self.numbers:
            slope = f"2*label_chance(1, 0, {self.code(latent_variance())}, 4*n)[1]  # E[y*s]/Var s"
            body.append(f"{self.print(s.label_slope)} = {slope}")
        sides = {"0" if x.role is Role.INTERCEPT else self.unknowns[x]: x.value.xreplace(shown) for x in self.free}
        sides["train_loss"] = statistics.train_loss.xreplace(shown)
        body += ["", *script_laws.Laws(self.print, self.traits, sides).lines(), ""]
        penalty = statistics.train_risk - statistics.train_loss
        body += assignment("overlap", self.code(statistics.overlap))
        body += assignment("variance", self.code(statistics.variance))
        body += assignment("train_risk", f"right[-1] + {self.code(penalty)}")
        intercept = self.print(s.intercept) if self.traits.intercept else "0"
        found = "overlap=overlap, variance=variance, train_loss=right[-1], train_risk=train_risk"
        body += [f"outputs = dict({found}, intercept={intercept})", *self._errors()]
        body += filled("return right[:-1], outputs, dict(", [f"{x}={x}" for x in self.unknowns.values()], ")")
        return [*filled("def equations(", [*(self.unknowns[x] for x in self.free), "n"], "):"), *indented(body)]

    def _start(self) -> list[str]:
        """Rounded, with a floor under whatever may vanish."""
        values = {x: float(self.solution.parameters[x.symbol.name]) for x in self.free}
        gradient = max((value for x, value in values.items() if x.role is Role.GRADIENT), default=0.0)
        ridge = self.model.lam * (1 if self.system.layout.sizes.infinite else self.model.penalty_scale)
        start, units = [], []
        for x, value in values.items():
            floors = {Role.INTERCEPT: 1.0, Role.PULL: 0.03 * math.sqrt(gradient), Role.CURVATURE: 1e-4 * ridge}
            unit = max(1e-3 * abs(value), floors.get(x.role, 1e-8 * gradient)) or 1.0
            start.append(f'"{self.unknowns[x]}": {value:.4g}')
            units.append(f"{10.0 ** round(math.log10(unit)):g}")
        return [
            *filled("START = {", start, "}"),
            *filled("UNITS = np.array([", units, "])  # below which each is small"),
        ]

    def _meanings(self) -> tuple[dict[sp.Basic, str], str]:
        """What each of our parameters is, and a sentence that shows those of the augmentations in their places."""
        if not (self.sectors and self.binding.template):
            return _MEANINGS, ""
        setting = self.binding.template.setting
        given = [
            (setting.test_covariance, "the variance of a test feature"),
            (setting.test_copies, "copies of a test point"),
            (setting.penalty, "the further quadratic penalty"),
        ]
        given += [(x, "a moment of the augmentation, by quadrature") for x in self.system.measured]
        for index, x in enumerate(setting.origins, 1):
            given += [(x.chance, f"the probability of cluster {index}"), (x.covariance, "the variance of a feature")]
            given += [(x.mean, f"the signed length of the mean of cluster {index}")]
        maps = {"A copy": setting.augmentation, "A test copy": setting.test_augmentation}
        printed = {name: x for name, x in maps.items() if x and set() < x.free_symbols <= self.print.names.keys()}
        sentences = "".join(f" {name} is made by {x}." for name, x in printed.items())
        return _MEANINGS | {x: text for x, text in given if isinstance(x, sp.Symbol)}, sentences

    def _parameters(self, code: str) -> list[str]:
        """Every symbol that has been printed, but is not defined."""
        defined = {*self.definitions, *(x.symbol for x in self.unknowns), s.label_slope}
        numbers = {x: value for x, value in self.numbers.items() if x not in defined}
        user = {
            x: self.binding.values[x.name]
            for x in self.print.names
            if x.is_Symbol and not isinstance(x, Own) and x.name in self.binding.values
        }
        if not self.model.clusters:
            numbers.setdefault(latent_variance(), self.geometry.signal)
        lines: dict[bool, list[str]] = {True: [], False: []}
        (meanings, maps), words = self._meanings(), set(re.findall(r"\w+", re.sub(r'(?s)""".*?"""|#[^\n]*', "", code)))
        for x, value in (numbers | user).items():
            if x in self.print.names and self.print(x) in words:
                meaning = "as realised in whole coordinates" if x in self.rounded else meanings.get(x)
                lines[self._editable(x)].append(
                    f"{self.print(x)} = {number(float(f'{value:.15g}'))}" + f"  # {meaning}" * bool(meaning)
                )
        heading = ""
        if self.examples:
            heading = f"EXAMPLE PARAMETERS, to edit: the derivation gave no value for {', '.join(self.examples)}."
        note = "These were computed from the model, or enter what was. To change what they depend on, export it again."
        fixed = ["", *comment(note), *lines[False]] if lines[False] else []
        return [*comment(repr(self.given).replace("×", "x")), *comment((heading + maps).strip()), *lines[True], *fixed]

    def _arrays(self) -> list[str]:
        """Statements that define the arrays that have been printed."""
        lines, shares = [], self.geometry.frame.shares
        if self.arrays and self.dense:
            lines.append(f"p = {len(shares)}")
        elif self.arrays:
            even = np.ptp(shares) == 0
            lines += ["mean = np.mean"] if even else [*assignment("shares", array(shares)), "mean = shares.dot"]
        for name, values in self.arrays.items():
            if name in self.print.names:
                matrix = self.dense and values.ndim == 1 and not _is_vector(name)
                lines += assignment(self.print.names[name], f"np.diag({array(values)})" if matrix else array(values))
        if self.system.layout.sizes.block_weighted:
            lines += assignment("WEIGHTS_OF_BLOCKS", array(np.sort(self.model.row_weights.ravel())))
        kind = "" if self.dense else " Each matrix is diagonal there, and only its diagonal is kept."
        note = comment(f"The arrays of the model, in one orthonormal basis.{kind}" if self.arrays else "The weights.")
        return ["", "", *note, *lines] if lines else []

    def source(self) -> str:
        functions = self._loss(self.averages[0].law.loss) if self.averages else []
        functions += self._link() if self.traits.latent else []
        top = "\n".join([*self._start(), *functions, "", "", *self._equations()])
        end = "\n".join([*self._arrays(), "", "", _MAIN])
        imports, definitions = supplement.fixed_part(f"{top}\n{end}", self.traits)
        fixed = "\n\n\n".join(sorted(definitions, key=lambda x: not x.startswith("BENDS")))
        parameters = self._parameters(top + fixed)
        return "\n".join([_HEADER, "", imports, "", *parameters, top, "", "", _RULE, fixed, end, ""])


def _symbols_of(function: sp.Expr) -> set[sp.Symbol]:
    return function.free_symbols - {ARGUMENT}


def _is_vector(name: sp.Basic) -> bool:
    return (name.args[-1] if isinstance(name, Constant) else name).shape[1] == 1


def _plainest(matrix: Array) -> Array:
    """Its diagonal, if the rest is rounding."""
    diagonal = op.diagonal(matrix)
    return diagonal if np.abs(op.dense(matrix) - np.diag(diagonal)).max() <= 1e-13 * op.size(matrix) else matrix


def _require_stable(function: Pieces, orders: int) -> None:
    """The solver falls back on many digits where a formula overflows or cancels, and a script cannot."""
    u = np.sinh(np.linspace(-6, 6, 400))
    piece = np.searchsorted(function.breaks, u, side="right")
    with np.errstate(all="ignore"):
        true = np.array([function.value(u), *(function.derivatives(u) if orders > 1 else ())])
        for index, branch in enumerate(function.expressions):
            forms = [for_floats(branch).diff(ARGUMENT, order) for order in range(orders)]
            plain = np.array(np.broadcast_arrays(u, *to_numpy([ARGUMENT], forms)(u))[1:])
            if not (np.isclose(plain, true, 1e-8, 1e-9) | (piece != index) | (np.abs(true) > 1e100).any(0)).all():
                raise NotCovered(f"{branch} overflows or cancels in plain floating point, so no script can hold it")

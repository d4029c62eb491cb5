"""A system as a Python script that needs only NumPy and SciPy. Its fixed part is in `supplement`."""

import itertools
import math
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
from . import script_laws
from .source import Printer, array, assignment, bracketed, call, comment, filled, fixed_part, indented, listed, number

ACCURACY = 1e-6
_EXAMPLE_VALUES, _EXAMPLE_SIZES = (0.4, 0.1, 2.0), (3600, 5040, 720720)
_OFFSET, _TEST_SIGNAL, _REFERENCE = Own("offset", real=True), latent_variance("new"), Own("reference_error")
_RESERVED = (
    "u", "s", "p", "row", "fineness", "equations", "outputs", "right", "statistics", "unknowns", "errors", "clusters",
    "mean", "shares", "ell", "ell_slope", "ell_curvature", "positive_chance", "START", "UNITS", "WEIGHTS_OF_BLOCKS",
)  # fmt: skip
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
_HEADER = '''"""Solves the limiting equations of one model, and prints the outputs as JSON.

The parameters come first, then the equations, and then the quadrature that evaluates them. The result is printed
only if the residual vanishes, and if halving the steps of the quadrature leaves it unchanged to six digits.

Written by cgmt_theory from its derivation, which uses the dependent CGMT of Esmaili Mallory, Huang and Austern
(COLT 2025, PMLR 291). It needs only NumPy and SciPy.
"""'''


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
        self.print = Printer([*_RESERVED, *script_laws.RESERVED])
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
        self.clusters = self._clusters() if self.model.clusters else []
        self.dense = any(x.ndim == 2 for x in self.arrays.values())

    def _unrounded(self, symbol: sp.Symbol, given: sp.Expr) -> bool:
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

    def _function(self, names: Sequence[str], variable: str, expression: sp.Expr) -> tuple[list[str], list[str]]:
        """The definitions of a function and of its derivatives, and the keyword for its breaks."""
        symbols = expression.free_symbols - {ARGUMENT}
        function = pieces(expression.xreplace({x: sp.S(self.binding.values[x.name]) for x in symbols}))
        _require_stable(function, len(names))
        branches, breaks, lines = function.expressions, function.breaks, []
        if symbols and not expression.has(*SWITCHES):
            branches = (expression,)
        else:
            self.fixed |= symbols
        for order, name in enumerate(names):
            forms = [for_floats(x).diff(ARGUMENT, order) for x in branches]
            codes = [self.print(x, {ARGUMENT: variable}) for x in forms]
            if len(set(codes)) > 1:
                below = [f"{variable} < {number(x)}" for x in breaks]
                codes = [
                    call("np.where", *below, *codes)
                    if len(below) == 1
                    else call("np.select", listed(below), listed(codes[:-1]), codes[-1])
                ]
            whole = codes[0] if any(x.has(ARGUMENT) for x in forms) else f"{codes[0]} + 0*{variable}"
            lines += ["", "", f"def {name}({variable}):", *indented(assignment("return", whole))]
        lines = [line.replace("return = ", "return ") for line in lines]
        cuts = np.union1d(breaks, function.narrow)
        return lines, [f"breaks={listed(map(number, cuts))}"] * bool(len(cuts))

    def _functions(self) -> tuple[list[str], list[str]]:
        """The loss and the link: their definitions, and the statements that gather them."""
        definitions, statements = [], []
        if averages := self.system.averages:
            names = ("ell", "ell_slope", "ell_curvature")
            lines, breaks = self._function(names, "u", averages[0].law.loss)
            lines.insert(3, '    """The loss of a row with the margin u."""')
            definitions, statements = lines, bracketed("loss = Loss(", [*names, *breaks], ")")
        if not self.model.clusters:
            lines, breaks = self._function(["positive_chance"], "s", self.given.link)
            lines.insert(3, '    """P(y = +1), for the latent s."""')
            offset = [self.code(_OFFSET)] if self.given.offset != 0 else []
            definitions += lines
            statements += bracketed("link = Link(", ["positive_chance", *offset, *breaks], ")")
        return definitions, statements

    def _errors(self) -> list[str]:
        intercept = self.print(s.intercept) if self.free[-1:] and self.free[-1].role is Role.INTERCEPT else "0"
        if self.model.clusters:
            self.numbers[_REFERENCE] = self.model.reference_error
            self.fixed.add(_REFERENCE)
            clusters = [call("Cluster", *map(self.code, x)) for x in self.clusters]
            lines = bracketed("clusters = [", clusters, "]")
            lines.append(f"errors = cluster_errors(clusters, {intercept}, {self.print(_REFERENCE)})")
        else:
            self.numbers[signal := _TEST_SIGNAL] = self.geometry.test_signal
            if self.sectors and self.sectors.beta is not None:
                parts = zip(self.sectors.split.shares, self.sectors.tests[0].along, self.sectors.beta, strict=True)
                signal = sp.cancel(sp.Add(*(math.prod(x) for x in parts)).xreplace(self.sectors.signals))
            found = ['statistics["overlap"]', 'statistics["variance"]', self.code(signal)]
            lines = bracketed("errors = latent_errors(", ["link", intercept, *found, "fineness"], ")")
        return [*lines, f'return statistics | errors | {{"intercept": {intercept}}}, unknowns']

    def _equations(self, gathered: Sequence[str]) -> list[str]:
        system, names = self.system, [self.unknowns[x] for x in self.free]
        averages = [x.xreplace(self.shown_as) for x in system.averages]
        editable = self.given.offset != 0 or self.given.link.free_symbols - {ARGUMENT}
        laws = script_laws.Laws(self.print, averages, self.binding.labels.symmetric and not editable)

        def side(value: sp.Expr) -> str:
            return self.code(value.xreplace(self.shown_as).xreplace(laws.written))

        body = ["# The features give the order parameters."]
        body += [line for name, value in self.definitions.items() for line in self._definition(name, value)]
        body += [y for x, name in self.unknowns.items() if x not in self.free for y in assignment(name, side(x.value))]
        body += ["", "# The training loss gives the multipliers.", *gathered]
        if s.label_slope in self.numbers:
            body.append(f"{self.print(s.label_slope)} = label_slope(link, {self.code(latent_variance())}, fineness)")
        sides = [f'"{0 if x.role is Role.INTERCEPT else self.unknowns[x]}": {side(x.value)}' for x in self.free]
        body += [*laws.lines, "", *bracketed("right = {", sides, "}"), "", "def outputs():"]
        statistics = [f'"{name}": {side(value)}' for name, value in system.statistics._asdict().items()]
        unknowns = filled("unknowns = dict(", [f"{x}={x}" for x in self.unknowns.values()], ")")
        body += [*indented([*bracketed("statistics = {", statistics, "}"), *unknowns, *self._errors()]), ""]
        summary = (
            '"""The right side of the equation of each of these unknowns, and a function that gives the outputs."""'
        )
        return [
            *filled("def equations(", [*names, "fineness"], "):"),
            *indented([summary, *body, "return right, outputs"]),
        ]

    def _start(self) -> list[str]:
        """Rounded, with a floor under whatever may vanish."""
        values = {x: float(self.solution.parameters[x.symbol.name]) for x in self.free}
        gradient = max((value for x, value in values.items() if x.role is Role.GRADIENT), default=0.0)
        ridge = self.model.lam * (1 if self.system.layout.sizes.infinite else self.model.penalty_scale)
        start, units = [], []
        for x, value in values.items():
            floors = {Role.INTERCEPT: 1.0, Role.PULL: 0.03 * math.sqrt(gradient), Role.CURVATURE: 1e-4 * ridge}
            unit = max(1e-2 * abs(value), floors.get(x.role, 1e-8 * gradient)) or 1.0
            start.append(f'"{self.unknowns[x]}": {value:.3g}')
            units.append(f'"{self.unknowns[x]}": {10.0 ** round(math.log10(unit)):g}')
        lines = comment("A rough start, and the size below which each unknown is small.")
        return lines + filled("START = {", start, "}") + filled("UNITS = {", units, "}")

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

    def _parameters(self) -> list[str]:
        """Every symbol that has been printed, but is not defined."""
        defined = {*self.definitions, *(x.symbol for x in self.unknowns), s.label_slope}
        numbers = {x: value for x, value in self.numbers.items() if x not in defined}
        user = {
            x: self.binding.values[x.name]
            for x in self.print.names
            if x.is_Symbol and not isinstance(x, Own) and x.name in self.binding.values
        }
        if latent_variance() in self.print.names:
            numbers.setdefault(latent_variance(), self.geometry.signal)
        lines: dict[bool, list[str]] = {True: [], False: []}
        meanings, maps = self._meanings()
        for x, value in (numbers | user).items():
            if x in self.print.names:
                meaning = "as realised in whole coordinates" if x in self.rounded else meanings.get(x)
                lines[self._editable(x)].append(
                    f"{self.print(x)} = {number(float(f'{value:.15g}'))}" + f"  # {meaning}" * bool(meaning)
                )
        heading = "Parameters."
        if self.examples:
            heading = f"EXAMPLE PARAMETERS, to edit: the derivation gave no value for {', '.join(self.examples)}."
        note = "These were computed from the model, or enter what was. To change what they depend on, export it again."
        fixed = ["", *comment(note), *lines[False]] if lines[False] else []
        return [*comment(repr(self.given).replace("×", "x")), "", *comment(heading + maps), *lines[True], *fixed]

    def _arrays(self) -> list[str]:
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
        functions, gathered = self._functions()
        equations = [*functions, "", "", *self._equations(gathered)]
        end = [*self._arrays(), "", "", 'if __name__ == "__main__":', "    main(equations, START, UNITS)", ""]
        top = "\n".join([*self._parameters(), "", *self._start(), *equations])
        imports, fixed = fixed_part("\n".join([top, *end]))
        rule = "# " + " The rest is the same for every model of this kind. ".center(100, "-")
        return "\n".join([_HEADER, "", imports, "", top, "", "", rule, "", fixed, *end])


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

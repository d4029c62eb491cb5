"""Numbers for expressions in the symbols of a derivation."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import symbols_in
from ..basics.functions import ARGUMENT, Own
from ..errors import InvalidInput, NotCovered
from ..kernels import direct
from ..kernels.copies import Factorised
from ..kernels.features import FeatureFunction, Value
from ..kernels.integrator import Sampling
from ..kernels.labels import LabelLaw, link_kernel
from ..kernels.loss import loss_kernel
from ..solver.fixed_point import FixedPoint
from ..solver.solution import Solution
from ..solver.solve import equations_of
from ..structure.layout import Bound
from ..symbolic import symbols as s
from ..symbolic.expectations import Average, Expectation
from ..symbolic.laws import CopiesLaw, RowSum
from ..symbolic.nodes import Inner, Mean, Trace
from ..symbolic.problem import as_model
from ..symbolic.system import Step, System
from ..symbolic.variation import SUMS

Numbers = Mapping[sp.Basic, Value]


def exposed(expression: sp.Basic, system: System) -> sp.Basic:
    """With the user's symbols in each expectation that depends on them, so that `diff` sees them."""
    model = as_model(system.problem.source)
    if not model.free_symbols:
        return expression
    named: dict[sp.Basic, sp.Expr] = {}
    for name, value in system.definitions.items() if system.moments else ():
        if name not in system.measured and symbols_in(value := value.xreplace(named)):
            named[name] = value
    if symbols_in(model.class_weights):
        named |= {x: sp.S(model.class_weight(label)) for label, x in s.class_weights.items()}
    labels = sp.Tuple(model.link, model.offset)
    labels = labels if symbols_in(labels) and not model.clusters else ()
    whole = {x: x.func(*x.args[:-1], *labels, x.law.xreplace(named)) for x in expression.atoms(Average)}
    sides = {x: sp.Eq(*(side.xreplace(whole) for side in x.args), evaluate=False) for x in expression.atoms(sp.Eq)}
    return expression.xreplace(whole | sides)


def evaluated(
    subject: Any, steps: tuple[Step, ...], solution: Solution, values: Mapping[sp.Basic, Any]
) -> Value | list[Value]:
    """The number of an expression, or of each in a list, at a solution of the derivation with these steps."""
    many = isinstance(subject, list | tuple)
    expressions = [sp.S(x) if isinstance(x, int | float) else x for x in (subject if many else [subject])]
    if not all(isinstance(x, sp.Expr) and not x.is_Matrix for x in expressions):
        raise InvalidInput("evaluate takes scalar SymPy expressions, such as the rhs of an equation")
    if not isinstance(solution, Solution):
        raise InvalidInput(f"solution must be the result of solve, not {type(solution).__name__}")
    system = steps[-1]
    assert isinstance(system, System)
    unknowns = [x.symbol for x in system.unknowns]
    if set(solution.parameters) != {x.name for x in unknowns}:
        raise InvalidInput(
            f"the solution has the unknowns {', '.join(solution.parameters)}, which are not this derivation's; "
            "solve the derivation itself, after subs if some of them vanish"
        )
    given = {x: y if np.ndim(y := solution.parameters[x.name]) else float(y) for x in unknowns}
    given |= {x: inputs.real(str(x), value) for x, value in values.items()}
    evaluator = Evaluator(equations_of(steps[0].with_model(solution.model)), system.definitions)
    found = evaluator(expressions, given)
    return found if many else found[0]


class Evaluator:
    """Evaluates expressions with the arrays, labels and weights of one model.

    A symbol's number is the one given, or else that of its definition, or else the model's.
    """

    def __init__(self, equations: FixedPoint, definitions: Mapping[sp.Basic, sp.Expr]) -> None:
        self.equations, self.definitions = equations, definitions

    def __call__(self, expressions: Sequence[sp.Expr], given: Numbers) -> list[Value]:
        whole = sp.Tuple(*expressions)
        numbers = dict(given)
        for symbol in sorted(_scalars(whole), key=sp.default_sort_key):
            self._number(symbol, numbers)
        found: dict[sp.Basic, Value] = {x: self._differences(x, numbers) for x in _outermost(whole, sp.Derivative)}
        found |= {x: self._of_arrays(x) for x in _outermost(whole, (Inner, Trace)) if not x.has(s.G)}
        by_law: dict[tuple[sp.Basic, ...], list[Average]] = {}
        for average in _outermost(whole.xreplace(dict.fromkeys(found, sp.Dummy())), Average):
            by_law.setdefault(average.args[1:], []).append(average)
        for averages in by_law.values():
            found |= zip(averages, self._averages(averages, numbers), strict=True)
        return self._combined(whole, numbers, found)

    def _number(self, symbol: sp.Symbol, numbers: dict[sp.Basic, Value]) -> None:
        """Puts the symbol's number in `numbers`, after those that its definition needs."""
        equations = self.equations
        if symbol in numbers:
            return
        if isinstance(symbol, Bound):
            raise InvalidInput(f"{symbol} is a random variable, so it has a value only inside an expectation")
        if symbol in equations.parameters and (
            symbol not in self.definitions or symbol in equations.binding.system.measured
        ):
            numbers[symbol] = equations.parameters[symbol]
        elif symbol in self.definitions:
            for inner in _scalars(self.definitions[symbol]):
                self._number(inner, numbers)
            (numbers[symbol],) = self([self.definitions[symbol]], numbers)
        elif symbol in self._of_model:
            numbers[symbol] = self._of_model[symbol]
        elif not isinstance(symbol, Own) and symbol.name in equations.binding.values:
            numbers[symbol] = float(equations.binding.values[symbol.name])
        else:
            raise InvalidInput(f"the solution's model has no number for {symbol}; substitute one, or pass values=")

    @cached_property
    def _of_model(self) -> Numbers:
        """Numbers of ours that the equations as solved may not hold."""
        binding, model = self.equations.binding, self.equations.model
        stands = binding.template.stands if binding.template else {}
        known = {
            **direct.label_moments(binding.labels, self.equations.signal),
            s.k: model.mean_copies,
            s.l1: model.l1,
            s.p: model.p,
            **self.equations.geometry.block.numbers,
        }
        return {x: float(value) for x, value in (known | {x: y.value(model) for x, y in stands.items()}).items()}

    def _of_arrays(self, node: Inner | Trace) -> float:
        """A product of the model's own arrays, which no unknown enters."""
        features = self.equations.features
        if not all(x in features.arrays for x in node.args):
            raise NotCovered(f"{node} has no number: it holds no G, and more than the model's arrays")
        first, *rest = (features.arrays[x] for x in node.args)
        if isinstance(node, Trace):
            return float(features.shares @ op.diagonal(op.product(first, *rest)))
        return float(features.shares @ (first * reduce(lambda vector, x: op.apply(x, vector), rest[::-1])))

    def _combined(self, whole: sp.Tuple, numbers: Numbers, found: Numbers) -> list[Value]:
        """With the traces and inner products, which the model's arrays give."""
        equations, names = self.equations, {x: sp.Dummy() for x in found}
        plain, known = whole.xreplace(names), {**numbers, **{names[x]: value for x, value in found.items()}}
        if not plain.has(Inner, Trace, Mean) and not any(np.ndim(known[x]) for x in _scalars(plain)):
            with contextlib.suppress(TypeError):  # SymPy knows more functions than are compiled, but not all of ours
                return [float(x) for x in plain.xreplace({x: sp.Float(known[x]) for x in _scalars(plain)})]
        if plain.has(*SUMS):
            raise InvalidInput("a sum over the rows is random, so it has a value only inside an expectation")
        first = {x.symbol: known.get(x.symbol, math.nan) for x in equations.compiled.free}
        first |= {x: known.get(x, value) for x, value in equations.parameters.items()}
        known, layout = first | known, equations.layout
        stacked = {s.feature_matrix(term) for term in layout.terms if term.is_family}
        stacked |= {s.cross_vector(signal) for signal in layout.signals if signal.term.is_family}
        values = FeatureFunction(list(plain), tuple(known), stacked)(equations.features, list(known.values()))
        return [x if np.ndim(x) else float(x) for x in values]

    def _differences(self, derivative: sp.Derivative, numbers: Numbers) -> Value:
        """Central differences of the fourth order, for a derivative that stayed unevaluated."""
        *earlier, symbol = derivative.variables
        if symbol.is_integer or symbol in s.class_copies.values() or np.ndim(numbers[symbol]):
            raise NotCovered(f"{symbol} is not one real number, so the derivative by it has no value")
        inner, at = sp.Derivative(derivative.expr, *earlier) if earlier else derivative.expr, numbers[symbol]
        step = 0.02 * (abs(at) or 1)
        stencil = {-2: 1, -1: -8, 1: 8, 2: -1}
        return sum(x * self([inner], {**numbers, symbol: at + n * step})[0] for n, x in stencil.items()) / (12 * step)

    def _averages(self, averages: list[Average], numbers: Numbers) -> Sequence[Value]:
        """Of expectations under one law; whatever they hold that is itself evaluated comes first."""
        if inner := _outermost(sp.Tuple(*(y for x in averages for y in x.args)), (Average, Inner, Trace, Mean)):
            nested = dict(zip(inner, map(sp.Float, self(inner, numbers)), strict=True))
            averages = [x.func(*(y.xreplace(nested) for y in x.args)) for x in averages]
        equations, first = self.equations, averages[0]
        if isinstance(first, Expectation) and isinstance(first.law, CopiesLaw):
            return self._of_copies(averages, numbers)
        known, scalars = equations.compiled.averages, equations.compiled.block_scalars
        labels = sp.Tuple(*first.args[1:-1]).free_symbols - {ARGUMENT}
        averages = [x.func(x.args[0], x.law) for x in averages]
        if not all(x in known for x in averages) or any(numbers[x] != equations.binding.values[x.name] for x in labels):
            raise NotCovered("for this kind of block, only the expectations of the equations themselves have numbers")
        integrator = equations.integrator
        values = integrator(
            [numbers.get(x, equations.parameters.get(x)) for x in scalars], min(2, integrator.levels - 1)
        )
        found = equations._unflattened(values if integrator.exact else values.mean(0))
        return [found[known.index(x)] for x in averages]

    def _of_copies(self, averages: list[Average], numbers: Numbers) -> list[float]:
        """By the solver's own integrator where the integrand factorises, and otherwise by plain quadrature."""
        equations, law, integrands = self.equations, direct.explicit(averages[0].law), [x.args[0] for x in averages]
        numbers = {x: numbers.get(x, 0.0) for x in sorted(_scalars(sp.Tuple(law, *averages)), key=sp.default_sort_key)}
        exact, labels = {x: sp.sympify(value) for x, value in numbers.items()}, equations.binding.labels
        if len(averages[0].args) > 2:
            link, offset = (x.xreplace(exact) for x in averages[0].args[1:-1])
            labels = LabelLaw(link_kernel(link), float(offset))
        chances = (sp.Add(*(row.chance for row in x.types)).xreplace(exact) for x in law.groups if not x.averaged)
        if any(abs(total - 1) > 1e-9 for total in chances):
            raise InvalidInput(
                "the probabilities of the types of copy must sum to 1; write them with a symbol of yours"
            )
        found: dict[sp.Expr, float] = {}
        sampling = Sampling(equations.model, equations.geometry.block, labels, numbers)
        if quick := [x for x in integrands if self._factorises(x, law, exact)]:
            integrator = Factorised([Expectation(x, law) for x in quick], tuple(numbers), sampling)
            found |= zip(quick, integrator(list(numbers.values()), 2).tolist(), strict=True)
        if rest := [x for x in integrands if x not in found]:
            loss = loss_kernel(law.loss.xreplace(exact))
            found |= zip(
                rest, direct.means(rest, law, loss, sampling, self.equations.integrator.budget).tolist(), strict=True
            )
        return [found[x] for x in integrands]

    def _factorises(self, integrand: sp.Expr, law: CopiesLaw, numbers: Mapping[sp.Basic, sp.Expr]) -> bool:
        """`Factorised` merges rows that coincide, which is sound for the equations' own integrands alone."""
        own = (x.law for x in self.equations.compiled.averages if x.args[0] == integrand)
        if any([bool(row.variance) for row in x.rows] == [bool(row.variance) for row in law.rows] for x in own):
            return True
        counts = (min(x.positive_count.xreplace(numbers), x.negative_count.xreplace(numbers)) for x in law.groups)
        several = any(x > 1 and not y.averaged for x, y in zip(counts, law.groups, strict=True))
        if not several or law.own_labels or law.variance == 0 or any(x.tied or x.variance == 0 for x in law.rows):
            return False
        sums, known = integrand.atoms(*SUMS), {s.g, s.h, s.row_loss}
        values = {x for x, _ in law.rows[0].values}
        if not sums or any(not set() < x.args[0].free_symbols - values <= known for x in sums):
            return False
        plain = integrand.xreplace({x: sp.Dummy() for x in sums})
        powers = (x for x in integrand.atoms(sp.Pow) if x.base.has(*SUMS) and not (x.exp.is_Integer and x.exp > 0))
        gain = s.gain if s.gain in values else 1
        damping = 1 / (1 + law.step * RowSum(gain**2 * s.h))
        simple = plain.atoms(Bound) <= {s.score} and plain.diff(s.score, 2) == 0 and not plain.atoms(sp.Function)
        return bool(simple and set(powers) <= {damping})


def _scalars(expression: sp.Basic) -> set[sp.Symbol]:
    return {x for x in expression.free_symbols if isinstance(x, sp.Symbol) and x != ARGUMENT}


def _outermost(expression: sp.Basic, kind: type[sp.Basic] | tuple[type[sp.Basic], ...]) -> list[sp.Basic]:
    """The nodes of this kind that lie inside no other."""
    if isinstance(expression, kind):
        return [expression]
    return list(dict.fromkeys(x for argument in expression.args for x in _outermost(argument, kind)))

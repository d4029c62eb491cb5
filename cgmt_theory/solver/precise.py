"""The derived system solved in mpmath, from its root in floats. Each residual and output is computed in many digits."""

import itertools
import math
from dataclasses import replace

import numpy as np
import sympy as sp

from ..basics.frozen import Frozen
from ..basics.inputs import Array
from ..errors import NotConverged, NotCovered, TooLarge
from ..kernels.precise.arithmetic import Context, Known, Real, Reals, exported, floats
from ..kernels.precise.cases import require_plain
from ..kernels.precise.copies import PreciseIntegrator
from ..kernels.precise.loss import SmoothLoss
from ..kernels.precise.rules import Legendre
from ..model.outputs import by_name
from ..symbolic import symbols as s
from ..symbolic.nodes import Inner, Trace, summands
from ..symbolic.symbols import Role
from .binding import Binding
from .exact import ExactModel
from .precise_fisher import below, reference_error
from .root import Root
from .solution import Solution, solution_of

MAX_DIGITS = 100
_MOST_SECONDS = 1800
_GUARD = 5  # digits by which the rules exceed what is asked
_SPARE = 12  # further digits that they may rise by
_SAFETY = 3.0  # times the change that the last, finer step made
_ROUNDING = 3e-14  # what a moment that is known only as a float may do
_TEN = math.log(10)


class PreciseSystem:
    """A bound system in mpmath. What that does not cover is refused here, before any solving."""

    def __init__(self, binding: Binding, digits: int) -> None:
        if digits > MAX_DIGITS:
            raise TooLarge(f"digits stops at {MAX_DIGITS}")
        self.digits, self.system, self.compiled = digits, binding.system, binding.compiled
        averages, tests = self.system.averages, binding.geometry.tests
        if self.system.estimator.threshold != 0:
            raise NotCovered("digits= does not solve the lasso; leave digits out")
        for average in averages:
            require_plain(average.law)
        if binding.model.test_augmentation is not None and not all(x.gaussian and not x.label for x in tests):
            raise NotCovered(
                "digits= takes no test_augmentation that draws its options or strengths, or acts on clusters"
            )
        self.mp = mp = Context(digits + _GUARD + _SPARE + 25)
        self.exact = exact = ExactModel(mp, binding, (digits + _GUARD + _SPARE) * _TEN)
        if exact.rounded and 10**-digits < 10 * _ROUNDING:
            raise NotCovered(
                "the moments of this augmentation were computed in floats, which allows 12 digits; "
                "for more, give its numbers with few digits, or as symbols with values"
            )
        loss = SmoothLoss(mp, exact.expression(averages[0].law.loss if averages else exact.model.loss))
        self.integrator = PreciseIntegrator(averages, loss, exact.link, exact.block_weights)

    def at(self, free: Reals) -> dict[sp.Basic, Real | Reals]:
        """All that follows from the free unknowns without an expectation."""
        mp, system, shares = self.mp, self.system, self.exact.shares
        known = {**self.exact.known, **dict(zip((x.symbol for x in self.compiled.free), free, strict=True))}
        arrays = dict(self.exact.arrays)
        precision, arrays[s.b], arrays[s.noise_covariance] = (
            sum(
                (mp.values([weight], known)[0] * (arrays[word[0]] if word else 1) for weight, word in summands(x)),
                0 * shares,
            )
            for x in system.estimator[:3]
        )
        arrays[s.G] = mp.each(lambda x: x and 1 / x, precision)  # the estimator vanishes on a null space
        for name, value in system.scalars.items():
            inverse = value.is_Pow and value.exp == -1
            known[name] = mp.zero if inverse and not mp.values([value.base], known)[0] else mp.values([value], known)[0]
        orders = [x.value for x in self.compiled.orders]
        for product in sp.Tuple(*orders, *system.statistics).atoms(Inner, Trace):
            known[product] = mp.fdot(
                shares, math.prod((arrays[x] for x in product.args[1:]), start=arrays[product.args[0]])
            )
        return (
            known | arrays | dict(zip((x.symbol for x in self.compiled.orders), mp.values(orders, known), strict=True))
        )

    def residual(self, free: Reals, rule: Legendre, stiffness: float, title: str) -> tuple[Reals, Real, float]:
        """With the training loss, and the integrator's defect. The intercept's equation is divided by `stiffness`."""
        known = self.at(free)
        averages, defect = self.integrator(known, rule, title)
        sides = [
            x.value / sp.Rational(stiffness) if x.role is Role.INTERCEPT else x.value - x.symbol
            for x in self.compiled.free
        ]
        *residual, loss = self.mp.values([*sides, self.system.statistics.train_loss], known | averages)
        return np.array(residual), loss, defect

    def outputs(self, free: Reals, loss: Real, rule: Legendre) -> Reals:
        """In the order of `ALL_OUTPUTS`."""
        mp, known, statistics, exact = self.mp, self.at(free), self.system.statistics, self.exact
        penalty = statistics.train_risk - statistics.train_loss
        overlap, variance, penalty = mp.values([statistics.overlap, statistics.variance, penalty], known)
        intercept = known.get(s.intercept, mp.zero)
        if link := exact.link:
            signal = exact.test_signal
            wrong = link.errors(rule, signal, intercept, overlap, variance)
            best, positive = (
                sum(link.errors(rule, signal, link.offset, signal, signal)),
                link.totals(signal, rule.depth)[0],
            )
        else:
            wrong, best = self._cluster_errors(known, intercept), reference_error(exact)
            positive = mp.fsum(x.chance for x in exact.clusters if x.label > 0)
        by_class = [x and x / share for x, share in zip(wrong, (positive, 1 - positive), strict=True)]
        errors = (sum(wrong), sum(wrong) - best, intercept, *by_class, sum(by_class) / 2)
        return np.array([overlap, variance, loss, loss + penalty, *errors])

    def _cluster_errors(self, known: Known, intercept: Real) -> Reals:
        """The probability of each label together with a wrong prediction."""
        mp, exact, mean = self.mp, self.exact, known[s.G] * known[s.b]
        squares, wrong = mean**2 + known[s.G] ** 2 * known[s.noise_covariance], {1: mp.zero, -1: mp.zero}
        for x in exact.clusters:
            margin = x.label * (intercept + mp.fdot(exact.shares, mean * exact.constant * x.mean))
            wrong[x.label] += x.chance * below(mp, margin, mp.fdot(exact.shares, squares * x.variance))
        return np.array([wrong[1], wrong[-1]])


def precise_solution(system: PreciseSystem, root: Root) -> Solution:
    """Newton's method with the Jacobian of the floats. Each step has finer rules, so its change shows both errors."""
    mp, digits, equations = system.mp, system.digits, root.equations
    jacobian, stretch = _jacobians(root)
    inverse = np.linalg.inv(jacobian[:-1])
    lost = min(math.log10(1 + np.abs(inverse).sum(1).max(initial=0)), _SPARE / 2)  # through the conditioning
    start = equations.free(root.state.x)
    free, stiffness = mp.array(np.array(start)), equations.along_intercept(start).stiffness
    _require_affordable(system, free, digits + _GUARD + lost)
    change, last, finer = max(root.rel_error / 100, 1e-12), None, itertools.count(0, 2)
    for count in range(1, 12 + digits):
        reachable = 12 - math.log10(change) if last else 18
        accuracy = max(digits + _GUARD + lost, 10) + next(finer) if reachable > digits + 2 else reachable + lost
        if accuracy > digits + _GUARD + _SPARE + 5:
            break
        rule = Legendre(mp, accuracy * _TEN)
        residual, loss, defect = system.residual(free, rule, stiffness, f"{digits} digits, step {count}")
        step = -inverse @ np.linalg.solve(stretch, floats(residual))
        if np.abs(step).max(initial=0) > 0.01:
            break
        free, loss = free + mp.array(stretch @ step), loss * (1 + mp.mpf(jacobian[-1] @ step))
        change = float(max(*np.abs(step), defect, abs(last[1] / loss - 1) if last and loss else 0, rule.tolerance))
        if last and _SAFETY * change < 10**-digits:
            before, outputs = system.outputs(*last), system.outputs(free, loss, rule)
            change = max(change, float((np.abs(floats(outputs - before)) / equations.scales(floats(outputs))).max()))
            if _SAFETY * change < 10**-digits:
                return _solution(system, root, free, outputs, _SAFETY * change)
        last, change = (free, loss, rule), max(change * (1e-6 if change > 10**-digits else 1), 1e-300)
    raise NotConverged(f"the solve did not reach {digits} digits; ask for fewer, or leave digits out")


def _jacobians(root: Root) -> tuple[Array, Array]:
    """Of the residual and the log loss, and of the free unknowns, by the coordinates of the root."""
    equations, x, spacing = root.equations, root.state.x, 1e-5
    moves, level = spacing * np.eye(len(x)), max(root.level, 3)
    values = [equations(x + d, level).values - equations(x - d, level).values for d in moves]
    free = [np.subtract(equations.free(x + d), equations.free(x - d)) for d in moves]
    return np.reshape(values, (len(x), len(x) + 1)).T / (2 * spacing), np.reshape(free, moves.shape).T / (2 * spacing)


def _require_affordable(system: PreciseSystem, free: Reals, accuracy: float) -> None:
    seconds = system.integrator.seconds(system.at(free), Legendre(system.mp, accuracy * _TEN))
    if any(total * (3 + system.digits / 20) > _MOST_SECONDS for total in itertools.accumulate(seconds)):
        raise TooLarge(
            f"{system.digits} digits of this model would take more than half an hour, or too much memory; "
            "ask for fewer, or leave digits out"
        )


def _solution(system: PreciseSystem, root: Root, free: Reals, outputs: Reals, error: float) -> Solution:
    rough, known, mp = solution_of(root), system.at(free), system.mp
    unknowns = (x.symbol for x in (*system.compiled.orders, *system.compiled.free))
    return replace(
        rough,
        **by_name(exported(mp.mpf(x)) for x in outputs),
        rel_error=error + _ROUNDING * system.exact.rounded,
        signal=exported(system.exact.signal),
        test_signal=exported(system.exact.test_signal),
        parameters=Frozen({x.name: exported(known[x]) for x in unknowns}),
        digits=system.digits,
    )

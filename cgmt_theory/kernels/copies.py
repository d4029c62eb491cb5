"""Expectations over rows that interact through one score, at a cost that does not grow with their number."""

import math
from collections.abc import Sequence

import numpy as np
import sympy as sp

from ..basics.inputs import Array
from ..symbolic.expectations import Average, Expectation
from ..symbolic.laws import CopiesLaw
from .case import Case
from .case_integrals import KINK_NOISE, CaseIntegrals
from .cases import Cases
from .integrands import polynomials
from .integrator import Integrator, Sampling
from .quadrature import NODES, Fineness

_NESTED_NODES = (5, 10, 12, 16, 22, 30, 40)  # inside an outer rule, whose own error is larger


class Factorised(Integrator):
    """Integrates over t, with the density of w₀ = t − V·Σαg as a Fourier series, so that each term factorises."""

    levels, exact = len(NODES), True

    @classmethod
    def accepts(cls, averages: Sequence[Average]) -> bool:
        return all(isinstance(x, Expectation) and isinstance(x.law, CopiesLaw) for x in averages)

    def __init__(self, averages: Sequence[Average], scalars: tuple[sp.Symbol, ...], sampling: Sampling) -> None:
        super().__init__(averages, scalars, sampling)
        # Once it has freed a block this large, glibc keeps freed memory. Fresh pages would take up to half the time.
        np.empty(2**21)
        self.count, places = len(averages), dict[CopiesLaw, list[int]]()
        for index, average in enumerate(averages):
            places.setdefault(average.law, []).append(index)
        self.populations = [
            (
                np.array(indices),
                Cases(law, scalars, sampling.labels, sampling.weights, self.loss),
                CaseIntegrals(
                    polynomials(tuple(averages[i].args[0] for i in indices), law, scalars), self.loss, self.budget
                ),
            )
            for law, indices in places.items()
        ]
        rows = [row for law in places for row in law.rows]
        nested = any(law.own_labels for law in places) or any(row.tied for row in rows)
        self.nodes = _NESTED_NODES if nested else NODES
        if not self.loss.smooth:  # each point has a plan of its own, whose error must not spoil a difference
            self.nodes = (9, *self.nodes[1:])
        self.aim = (
            1e-6 if nested else 1e-7 if self.loss.kinked else 1e-8 if any(x.variance != 0 for x in rows) else 1e-9
        )
        if any(law.own_labels for law in places):  # their probabilities come from tables, which converge unevenly
            self.rounding = 1e-9
        if self.loss.kinked and any(sum(1 + len(x.draws) for x in law.rows if x.variance == 0) > 1 for law in places):
            self.rounding = 2e-9  # t is measured from the kink of one row without noise, and barely resolves the others
        self.floor = 1e-10 * self.loss.steep  # it magnifies the tails that every level cuts
        if not sampling.block.layout.sizes.infinite:  # a power of k magnifies the rounding of its base
            self.floor += 3e-15 * sampling.model.rows

    def __call__(self, scalars: Sequence[float], level: int) -> Array:
        """A node gains about a digit, so a rare case needs fewer."""
        level = max(level, self.loss.steep)  # the coarsest rule neglects tails that such a loss magnifies
        values, self.defect, self.bias = np.empty(self.count), 0.0, 0.0
        for indices, cases, quadrature in self.populations:
            total, expected = np.zeros(len(indices) + 1), 0.0
            for key, case in enumerate(cases(scalars, level)):
                case = case._replace(boost=self.boost) if self.boost else case
                spared = min(int(-math.log10(abs(case.chance) + 1e-100)), self.nodes[level] // 2) * (level > 0)
                total += case.chance * quadrature(case, scalars, Fineness(level, self.nodes[level] - spared), key)
                expected += case.chance * case.score.mass
                self.bias += self.loss.kinked and 5 * abs(case.chance) * _added_deviation(case)
            values[indices], self.defect = total[:-1], max(self.defect, abs(total[-1] - expected))
        return values


def _added_deviation(case: Case) -> float:
    """The most that `KINK_NOISE` adds to the deviation of a group's rows, on average over their types."""
    return max(
        sum(x.chance * (math.sqrt(x.variance + KINK_NOISE**2) - math.sqrt(x.variance)) for x in group.rows if x.noisy)
        for group in case.groups
    )

"""The solution for the squared loss, as formulas."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from ..errors import InvalidInput, NoMinimiser
from ..model.model import Model, Values
from ..model.parameters import Key
from ..questions.evaluation import Evaluator
from ..solver.solve import equations_of
from ..symbolic.elimination import Solved
from ..symbolic.pipeline import problem_of
from ..symbolic.system import Step, System
from .formulas import Formulas, Section


@dataclass(frozen=True, eq=False, repr=False)
class ClosedForm(Formulas):
    """`overlap`, `variance`, `train_loss`, `train_risk` and the `unknowns`, in the derivation's parameters.

    If `polynomial` is not None, they also hold `root`: its one root at which all of `positive` are so.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=100, k=3, lam=1, loss="squared", augmentation=ct.Noise(1))
    >>> found = ct.derive(model).subs(k=3, lam=1, kappa=0.5).solution()
    >>> found.polynomial
    4*G**3 + 25*G**2 + 8*G - 1
    >>> round(found.evaluate()["overlap"], 6) == round(ct.solve(model).overlap, 6)
    True
    """

    solved: Solved
    first: Step
    system: System

    @property
    def root(self) -> sp.Symbol:
        """The one unknown that all else is written in."""
        return self.solved.root

    @property
    def polynomial(self) -> sp.Expr | None:
        """What `root` is a root of; None if the formulas hold its closed form instead."""
        return self.solved.polynomial if self.solved.formula is None else None

    @property
    def positive(self) -> tuple[sp.Expr, ...]:
        """The expressions in `root` that are positive at the root that is meant, and at no other."""
        return self.solved.positive

    @cached_property
    def outputs(self) -> dict[str, sp.Expr]:
        """Each output by its name."""
        return {name: self._closed(x) for name, x in self.solved.outputs.items()}

    @property
    def unknowns(self) -> dict[str, sp.Expr]:
        """Each unknown by its name."""
        return {x.symbol.name: self._closed(x.symbol) for x in self.system.unknowns}

    def _closed(self, expression: sp.Expr) -> sp.Expr:
        """In the parameters alone if the root has a formula, and otherwise in the root."""
        found = self.solved.in_root(expression)
        return found if self.solved.formula is None else found.xreplace({self.root: self.solved.formula})

    def evaluate(self, values: Mapping[Key, Any] | None = None) -> dict[str, float]:
        """The number of each output for the derivation's model. `values` adds to those of the model."""
        problem = problem_of(self.first)
        if not isinstance(model := problem.source, Model):
            raise InvalidInput("numbers need the derivation of a Model, so that m and p are known")
        model = model.replace(values={**model.values, **Values(values or {})})
        evaluator = Evaluator(equations_of(self.first.with_model(model)), self.solved.chain)
        coefficients = evaluator(sp.Poly(self.solved.polynomial, self.root).all_coeffs(), {})
        for root in sp.Poly([sp.Rational(x) for x in coefficients], self.root).real_roots():
            at = {self.root: float(root)}
            if root > 0 and min(evaluator(self.positive, at)) > 0:
                return dict(zip(self.solved.outputs, evaluator(list(self.solved.outputs.values()), at), strict=True))
        raise NoMinimiser("the polynomial has no admissible root, so the minimiser is not unique; take lam > 0")

    def _sections(self) -> list[Section]:
        found = self.solved
        if found.formula is not None:
            first = Section("The solution exists where this is positive:", [(found.root, [found.formula])])
        else:
            terms = sorted(sp.Add.make_args(found.polynomial), key=lambda x: -x.as_coeff_exponent(found.root)[1])
            also = ", at which the first quantity after it is positive too" * (len(found.positive) > 1)
            first = Section(f"Take the positive root of this polynomial{also}:", [(sp.S.Zero, terms)])
        return [
            first,
            Section("Then, in turn,", [(x, [value]) for x, value in found.chain.items()]),
            Section("and the outputs are", [(name, [x]) for name, x in found.outputs.items()]),
        ]

"""`derive`, and the derivation that it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from ..errors import InvalidInput
from ..kernels.features import Value
from ..model.parameters import Key
from ..questions.evaluation import evaluated, exposed
from ..questions.substitution import Shown, Symbols, substituted
from ..solver.resume import steps_from
from ..solver.solution import Solution
from ..symbolic.elimination import solved
from ..symbolic.lagrangian import lagrangian
from ..symbolic.pipeline import problem_of
from ..symbolic.problem import Problem, as_model
from ..symbolic.system import Step, System
from .closed_form import ClosedForm
from .document import Style, document, fragment, markdown
from .export import script


@dataclass(frozen=True, eq=False)
class Derivation:
    """The limiting equations, and the steps that lead to them. `derive` makes one, and `solve` takes it.

    Attributes
    ----------
    steps : what was given, and then the result of each rewrite.

    Examples
    --------
    >>> import sympy as sp, cgmt_theory as ct
    >>> derivation = ct.derive(ct.Noise(sp.Symbol("tau")))
    >>> derivation.equations[4]
    Eq(V_D, G*tau**2)
    >>> derivation.definitions[derivation.symbols["G"]]
    1/(Vhat_C + Vhat_D*tau**2 + lambda)
    """

    steps: tuple[Step, ...]
    shown: Shown = field(default=Shown())

    @property
    def problem(self) -> Problem:
        """The optimization that the derivation starts from."""
        return problem_of(self.steps[0])

    @property
    def system(self) -> System:
        """The last step."""
        assert isinstance(self.steps[-1], System)
        return self.steps[-1]

    @property
    def equations(self) -> tuple[sp.Eq, ...]:
        """One for each unknown. `sympy.diff` goes through their expectations; a named subexpression is a symbol."""
        return exposed(sp.Tuple(*self.system.equations), self.system).args

    @property
    def definitions(self) -> Mapping[sp.Basic, sp.Expr]:
        """The named subexpressions of the equations."""
        return self.system.definitions

    @property
    def outputs(self) -> dict[str, sp.Expr]:
        """The overlap, the variance, and the training loss and risk, in terms of the unknowns."""
        return {name: exposed(x, self.system) for name, x in self.system.outputs.items()}

    @property
    def symbols(self) -> Mapping[str, sp.Basic]:
        """Each unknown, parameter and named subexpression by its name. A name that is yours too gives yours.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> symbols = ct.derive(ct.Crop(0.2)).symbols
        >>> symbols["q_C"], symbols["lam"], symbols["r"]
        (q_C, lambda, r)
        """
        return Symbols(self.system, as_model(self.problem.source))

    def subs(self, /, *given: Any, **values: Any) -> "Derivation":
        """Derive again with values in place of parameters, which drops the unknowns that then vanish.

        Parameters
        ----------
        *given : a parameter and its value, a dictionary, or a list of pairs, as for SymPy's `subs`.
        **values : the same, by name. A parameter is a symbol of yours, an argument of the model or its
            augmentation, or a symbol of ours such as lam, k, rho, kappa or r. A value is a number or an expression.

        Returns
        -------
        A new derivation, which keeps any change that you made to the Lagrangian.

        Examples
        --------
        >>> import sympy as sp, cgmt_theory as ct
        >>> tau = sp.Symbol("tau")
        >>> derivation = ct.derive(ct.Noise(tau))
        >>> len(derivation.equations), len(derivation.subs(tau=0).equations)
        (10, 6)
        >>> list(derivation.subs(lam=tau**2).definitions.values())[-1]
        1/(Vhat_C + Vhat_D*tau**2 + tau**2)
        """
        return Derivation(*substituted(self.steps, self.shown, [*_pairs(given), *values.items()]))

    def evaluate(
        self, expression: Any, solution: Solution, values: Mapping[Key, Any] | None = None
    ) -> Value | list[Value]:
        """The number of an expression in this derivation's symbols and expectations.

        Parameters
        ----------
        expression : such as a side of an equation or its derivative; or a list of them.
        solution : gives the unknowns, and its model the parameters.
        values : other numbers for some symbols, by symbol or by name; the rest stay as they are.

        Returns
        -------
        A float, or a list. The equations' own expectations are as accurate as in `solve`. Others are refined
        towards 1e-7 of their integrand's mean size, which many noisy copies may leave at 1e-3.
        An unevaluated derivative gets its number from differences.

        Examples
        --------
        >>> import sympy as sp, cgmt_theory as ct
        >>> model = ct.Model(m=200, p=100, lam=0.1)
        >>> derivation = ct.derive(model)
        >>> slope = sp.diff(derivation.equations[4].rhs, derivation.symbols["q"])
        >>> round(derivation.evaluate(slope, ct.solve(model)), 4)
        0.0287
        """
        symbols = self.symbols
        given = {symbols[key] if isinstance(key, str) else key: x for key, x in (values or {}).items()}
        return evaluated(expression, self.steps, solution, given)

    def solution(self) -> ClosedForm:
        """For the squared loss: the outputs in closed form, or else in terms of the root of one polynomial.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> model = ct.Model(m=200, p=100, lam=1, loss="squared")
        >>> ct.derive(model).subs(lam=1, k=1, kappa=1).solution().unknowns["V"]
        -1/2 + sqrt(5)/2
        """
        return ClosedForm(solved(self.system), self.steps[0], self.system)

    def latex(
        self,
        *,
        prefix: str | None = None,
        rename: Mapping[Key, str] | None = None,
        width: float | str | None = None,
        solution: Solution | None = None,
    ) -> str:
        """The equations and outputs with every symbol defined, to paste into a paper that loads amsmath and amssymb.

        Parameters
        ----------
        prefix : starts the label of each equation, so that two derivations fit in one paper.
        rename : a dictionary from our symbols, or their names, to your LaTeX.
        width : of a line.
        solution : a `Solution`, whose numbers go in a table at the end.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> "kappa" in ct.derive(ct.Crop(0.2)).latex(prefix="crop", rename={"q_C": "Q"})
        True
        """
        return fragment(self.steps, Style(prefix, rename or {}, width, solution))

    def document(
        self,
        title: str = "The limiting equations and their derivation",
        *,
        prefix: str | None = None,
        rename: Mapping[Key, str] | None = None,
        width: float | str | None = None,
        solution: Solution | None = None,
    ) -> str:
        r"""The whole derivation, as a LaTeX document.

        Parameters
        ----------
        title : plain text.
        prefix, rename, width, solution : as for `latex`.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> ct.derive(ct.Crop(0.2)).document("Cropping").startswith(r"\documentclass")
        True
        """
        return document(self.steps, title, Style(prefix, rename or {}, width, solution))

    def to_python(self) -> str:
        """A script that needs only NumPy and SciPy, solves these equations, and prints the outputs as JSON.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> "E(g*psi)/kappa,  # = muhat" in ct.derive(None).to_python()
        True
        """
        return script(self.system)

    def _repr_markdown_(self) -> str:
        return markdown(self.steps)

    def _repr_latex_(self) -> str:
        return self.system.latex()

    def __repr__(self) -> str:
        lines = [f"{equation.lhs} = {equation.rhs}" for equation in self.equations]
        return "\n".join([*lines, "where", *(f"{name} = {value}" for name, value in self.definitions.items())])


def _pairs(given: tuple[Any, ...]) -> list[tuple[Key, Any]]:
    """From the positional arguments of `subs`."""
    pairs = [given] if len(given) == 2 else given[0] if len(given) == 1 else given
    pairs = list(pairs.items() if isinstance(pairs, Mapping) else pairs) if isinstance(pairs, Iterable) else [pairs]
    if not all(isinstance(x, tuple | list) and len(x) == 2 for x in pairs):
        raise InvalidInput("subs takes keywords, a parameter and its value, a dictionary, or a list of pairs")
    return pairs


def derive(subject: Any = None) -> Derivation:
    """Derive the limiting equations, by rewriting the Lagrangian step by step.

    Parameters
    ----------
    subject : a `Model`; an augmentation or None, which stands for isotropic data of any size; or a Lagrangian,
        perhaps changed, or any later step, which is taken through the steps that are left.

    Returns
    -------
    A `Derivation`, with `equations`, `outputs`, `latex()` and `document()`.

    Examples
    --------
    >>> import sympy as sp, cgmt_theory as ct
    >>> ct.derive(ct.Crop(sp.Symbol("r"))).equations[3]
    Eq(V_C, G*(1 - r)**2)
    """
    return Derivation(steps_from(subject if isinstance(subject, Problem | System) else lagrangian(subject)))

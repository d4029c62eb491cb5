"""`series`, and the expansion that it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.printing.printer import Printer

from ..basics import inputs
from ..errors import InvalidInput, TooLarge
from ..model.model import Model, Values
from ..model.parameters import Key, name_of
from ..questions.expansion import Expansion, expansion, with_numbers
from ..questions.substitution import exact
from ..symbolic.lagrangian import lagrangian
from ..symbolic.nodes import Node
from ..symbolic.problem import Problem, Stage
from ..symbolic.symbols import intercept
from ..symbolic.system import System
from .derivation import Derivation
from .formulas import Formulas, Section

MAX_TERMS = 6


class _Order(Node):
    """O(·), which unlike SymPy's does not reorder or absorb the terms beside it."""

    shape_of_latex = r"O\left({0}\right)"

    def _sympystr(self, printer: Printer) -> str:
        return f"O({printer._print(self.args[0])})"


@dataclass(frozen=True, eq=False, repr=False)
class Series(Formulas):
    """`overlap`, `variance`, `train_loss` and `train_risk`, each as the first terms of its series in `parameter`.

    A coefficient may hold the limits of unknowns, which solve the equations in `limit`, and the symbols of
    `definitions`. A prime marks the leading coefficient of an unknown that has no finite limit, as V̂′ = lim κV̂.

    Examples
    --------
    >>> import sympy as sp, cgmt_theory as ct
    >>> found = ct.series(ct.Model(m=200, p=100), "lam", at=sp.oo, terms=2, keep=True)
    >>> found.coefficients("overlap")[1]
    k*nu*rho/(2*kappa)
    """

    expansion: Expansion

    @property
    def parameter(self) -> sp.Symbol:
        """The symbol that the series are in."""
        return self.expansion.parameter

    @property
    def outputs(self) -> dict[str, sp.Expr]:
        """Each series, without its remainder."""
        small = self.expansion.small
        return {name: sp.Add(*(x * small**n for n, x in self.coefficients(name).items())) for name in self.remainders}

    @property
    def remainders(self) -> dict[str, int]:
        """For each output, a power of parameter − at, or of 1/parameter, that bounds what is left out."""
        return {name: terms.remainder for name, terms in self.expansion.outputs.items()}

    @property
    def limit(self) -> tuple[sp.Eq, ...]:
        """The equations of the unknowns that the coefficients hold."""
        sides = ((0, value - x) if x == intercept else (x, value) for x, value in self.expansion.limit.items())
        return tuple(sp.Eq(left, right, evaluate=False) for left, right in sides)

    @property
    def definitions(self) -> dict[sp.Symbol, sp.Expr]:
        """The named expectations and subexpressions, each in terms of earlier ones."""
        return dict(self.expansion.definitions)

    def coefficients(self, output: str) -> dict[int, sp.Expr]:
        """Of one output, by their power of parameter − at, or of 1/parameter."""
        return dict(self.expansion.outputs[inputs.choice("output", output, self.expansion.outputs)].coefficients)

    def with_numbers(self, values: Mapping[Key, Any] | None = None) -> "Series":
        """The same series with a number for each coefficient. `values` adds to those of the model.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> found = ct.series(ct.Model(m=200, p=100, lam=1, augmentation=ct.Noise(1)), "scale", terms=2)
        >>> found.with_numbers().overlap.evalf(3)
        0.253 - 0.0863*scale**2
        """
        return Series(with_numbers(self.expansion, dict(Values(values or {}))))

    def evaluate(self, value: float, values: Mapping[Key, Any] | None = None) -> dict[str, float]:
        """The number of each series at this value of the parameter."""
        at = {self.parameter: inputs.real("value", value)}
        found = {name: x.subs(at) for name, x in self.with_numbers(values).outputs.items()}
        if not all(x.is_finite for x in found.values()):
            raise InvalidInput(f"the series has no value at {self.parameter} = {value}")
        return {name: float(x) for name, x in found.items()}

    def _sections(self) -> list[Section]:
        small, lines = self.expansion.small, []
        for name, remainder in self.remainders.items():
            terms = [x * small**n for n, x in self.coefficients(name).items()]
            lines.append((name, [*terms, _Order(small**remainder)]))
        scaled = any(power for _, power in self.expansion.leading.values())
        primed = ", with a prime for a leading coefficient," * scaled
        return [
            Section("", lines),
            Section(f"where the unknowns{primed} solve", [(x.lhs, [x.rhs]) for x in self.limit]),
            Section("with", [(x, [value]) for x, value in self.definitions.items()]),
        ]


def series(subject: Any, parameter: Key, at: Any = 0, terms: int = 3, *, keep: bool | Iterable[Key] = ()) -> Series:
    """Expand the outputs in one parameter, by perturbing the derived equations.

    Parameters
    ----------
    subject : a `Model`, its Lagrangian or its derivation; or an augmentation alone. With arrays, such as a
        covariance, only a large penalty is covered.
    parameter : "lam", "kappa", the name of a strength such as "scale" or "fraction", or a symbol of yours.
    at : the point of expansion, or `sympy.oo`.
    terms : how many terms that are not zero, at most 6. A series that ends sooner has fewer.
    keep : symbols of ours that stay, such as ["kappa", "k"], or True for all. The model's numbers take the
        place of the others. Your own symbols always stay.

    Returns
    -------
    A `Series`. Raises `NotCovered`, with the reason, where there is no power series or none is derived.

    Examples
    --------
    >>> import sympy as sp, cgmt_theory as ct
    >>> model = ct.Model(m=200, p=100, k=3, loss="squared", augmentation=ct.Noise(sp.Symbol("tau")))
    >>> ct.series(model, "kappa", at=0, terms=1, keep=["nu"]).overlap
    nu/(tau**2 + 1)
    """
    shown = subject.shown.arguments if isinstance(subject, Derivation) else {}
    problem = subject.steps[0] if isinstance(subject, Derivation) else subject
    problem = problem if isinstance(problem, Problem | System) else lagrangian(problem)
    if not isinstance(problem, Problem) or problem.stage is not Stage.PRIMARY:
        raise InvalidInput(f"a series starts from a model or its Lagrangian, not from the step '{problem.title}'")
    if not (point := exact(at)).is_number or not (point.is_real or point is sp.oo):
        raise InvalidInput(f"at must be a real number or sympy.oo, not {at}")
    if (count := inputs.whole("terms", terms)) > MAX_TERMS:
        raise TooLarge(f"a series has at most {MAX_TERMS} terms, not {count}")
    names = [keep] if isinstance(keep, str | sp.Symbol) else () if isinstance(keep, bool) else keep
    if not isinstance(names, Iterable):
        raise InvalidInput("keep must be True, or a list of the names of our symbols")
    kept = None if keep is True or not isinstance(problem.source, Model) else list(map(name_of, names))
    return Series(expansion(problem, parameter, point, count, kept, shown))

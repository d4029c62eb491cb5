"""What a solve returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from ..basics.frozen import Frozen
from ..basics.inputs import Scalar
from ..basics.standing import Standing
from ..basics.tables import Table, Tabular
from ..errors import InvalidInput, NotCovered
from ..kernels.features import Value
from ..kernels.labels import LabelledScore
from ..kernels.loss import loss_kernel
from ..kernels.one_row import score_edges
from ..kernels.quadrature import on_panels
from ..kernels.risk import expected_loss
from ..model.losses import LOSSES
from ..model.model import Model
from ..model.outputs import ALL_OUTPUTS, OUTPUTS, Outputs, by_name
from ..symbolic.pipeline import model_of
from ..symbolic.standing import standing_of
from .binding import label_law
from .root import Root
from .scores import Scores

_MOST_RISKS = 64  # Gaussian scores that `test_risk` averages over


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Tabular, Outputs[float]):
    """The limit of each output, to a relative error of `rel_error`.

    `parameters` holds the unknowns of the equations by name, `standing` says how much of the result is proved, and
    `statistic` is that of the test of Gaussianity, if one was needed. With `digits`, the numbers are mpmath's.

    >>> import cgmt_theory as ct
    >>> solution = ct.solve(ct.Model(m=200, p=100, lam=0.1))
    >>> list(solution.parameters), solution.standing.value
    (['mu', 'q', 'V', 'muhat', 'qhat', 'Vhat'], 'proved')
    """

    rel_error: float
    signal: float
    test_signal: float
    parameters: Mapping[str, Value]
    model: Model
    standing: Standing
    scores: Sequence[Scores] = field(repr=False)
    statistic: float | None = None
    digits: int | None = None
    noisy_intercept: bool = False

    @property
    def caveat(self) -> str:
        """What a reader of the numbers should know; empty if nothing."""
        outside = "An indefinite Kronecker term puts this outside the proved CGMT; check(model) sets it beside fits."
        noisy = "At this m the fitted intercept's noise swamps the scores, so fits may be far from this limit."
        return " ".join([outside] * (self.standing is Standing.OUTSIDE) + [noisy] * self.noisy_intercept)

    @property
    def test_log_loss(self) -> float:
        """E log(1 + exp(−y·score)) on a new point."""
        law, logistic, total = label_law(self.model.bound), loss_kernel(LOSSES["logistic"]), 0.0
        for scores in self.scores:
            labels = (scores.label,) if scores.label or not self.intercept else (1, -1)
            for chance, overlap, variance in zip(scores.chances, scores.overlaps, scores.variances, strict=True):
                for label in labels:
                    mean = label * (float(self.intercept) + overlap * abs(scores.label))
                    score = LabelledScore(law, label, max(variance, 1e-16), overlap, float(self.test_signal))
                    margins, lengths = on_panels(score_edges(logistic, score, mean, 0), 32)
                    total += chance * logistic.function.value(margins) @ (lengths * score.density(margins - mean)[0])
        return float(total)

    def test_risk(self, loss: sp.Expr | Callable[[sp.Symbol, sp.Symbol], sp.Expr]) -> float:
        """E loss(score, latent) on a new point, to about 1e-8.

        Parameters: `loss` is a function of two SymPy symbols, or an expression in symbols named score and latent.

        >>> import cgmt_theory as ct
        >>> round(ct.solve(ct.Model(m=200, p=100, lam=0.1)).test_risk(lambda score, latent: latent**2), 6)
        1.0
        """
        scores, *others = self.scores
        if others or scores.label:
            raise InvalidInput("a mixture has no latent; see class_errors and test_log_loss")
        if len(scores.chances) > _MOST_RISKS:
            raise NotCovered(f"test_risk takes at most {_MOST_RISKS} ways for the test copies to draw their types")
        laws = zip(scores.overlaps.tolist(), scores.variances.tolist(), strict=True)
        rest = float(self.test_signal), float(self.intercept)
        return float(scores.chances @ [expected_loss(loss, self.model.values, *law, *rest) for law in laws])

    def to_dict(self) -> dict[str, object]:
        """Plain values. Numbers that a float cannot hold are given as text."""

        def plain(value: Scalar) -> object:
            if self.digits:
                return value.context.nstr(value, self.digits)
            return "inf" if np.all(value == np.inf) else np.asarray(value).tolist()

        found = {name: plain(x) for name, x in {**super().to_dict(), "signal": self.signal}.items()}
        found |= {"rel_error": self.rel_error, "standing": self.standing.value, "statistic": self.statistic}
        found["parameters"] = {name: plain(x) for name, x in self.parameters.items()}
        return found | ({"caveat": self.caveat} if self.caveat else {})

    def _table(self) -> Table:
        values = self.to_dict()
        rows = [(name, values[name]) for name in (ALL_OUTPUTS if self.model.asymmetric else OUTPUTS)]
        rows += [("rel_error", f"{float(self.rel_error):.1e}"), ("standing", self.standing.value)]
        rows += [] if self.statistic is None else [("statistic", f"{self.statistic:.1%}")]
        return "\n".join(filter(None, [repr(self.model), self.caveat])), [("output", "theory"), *rows]


def solution_of(root: Root) -> Solution:
    equations, outputs, x = root.equations, by_name(root.outputs.tolist()), root.state.x
    scores = equations.test_errors.scores(outputs["overlap"], outputs["variance"], lambda: equations.fitted(x))
    spread = max(math.sqrt(outputs["variance"]), abs(outputs["intercept"]))
    noisy = equations.compiled.intercept and equations.along_intercept(equations.free(x)).swamps(
        spread, equations.model.m
    )
    return Solution(
        **outputs,
        noisy_intercept=bool(noisy),
        rel_error=float(root.rel_error),
        signal=equations.signal,
        test_signal=equations.test_signal,
        parameters=Frozen(equations.unknowns(x)),
        model=model_of(equations.binding.given),
        standing=standing_of(equations.binding.system, equations.model),
        scores=tuple(scores),
        statistic=root.statistic,
    )

"""Theory beside simulation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..basics import inputs
from ..basics.frozen import Frozen
from ..basics.tables import Table, Tabular
from ..errors import InvalidInput
from ..model.model import Model
from ..model.outputs import OUTPUTS, Outputs
from ..montecarlo import Trials, simulate
from ..solver.kernel_check import kernel_gaps
from ..solver.solution import Solution, solution_of
from ..solver.solve import as_problem, root_of

JUDGED = ("overlap", "variance", "train_loss")  # error rates near ½ agree with anything
STANDARD_ERRORS = 4.0
FINITE_SIZE = 0.02
_FEWEST_TRIALS = 5  # below that, a standard error is too uncertain to judge by
KERNEL_STANDARD_ERRORS = 5.0


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """`kernels` holds each block expectation's gap from plain sampling, in standard errors."""

    theory: Solution
    simulation: Trials
    kernels: Mapping[str, float]

    @property
    def gaps(self) -> Outputs:
        """Simulation minus theory, in standard errors."""
        stderr = self.simulation.stderr
        return Outputs(*(self._gap(name) / (getattr(stderr, name) or math.ulp(1.0)) for name in OUTPUTS))

    @property
    def disagreements(self) -> tuple[str, ...]:
        outputs = (name for name in JUDGED if not self._close(name))
        return (*outputs, *(name for name, gap in self.kernels.items() if abs(gap) > KERNEL_STANDARD_ERRORS))

    @property
    def agrees(self) -> bool:
        return not self.disagreements

    def _gap(self, name: str) -> float:
        return float(getattr(self.simulation, name) - getattr(self.theory, name))

    def _close(self, name: str) -> bool:
        noise = STANDARD_ERRORS * getattr(self.simulation.stderr, name)
        nothing = 1e-4 * abs(self.theory.train_risk) if name == "train_loss" else 1e-9
        return abs(self._gap(name)) <= max(noise, FINITE_SIZE * abs(getattr(self.theory, name)), nothing)

    def to_dict(self) -> dict[str, Any]:
        return {
            "agrees": self.agrees,
            "theory": self.theory.to_dict(),
            "simulation": self.simulation.to_dict(),
            "gaps": self.gaps.to_dict(),
            "kernels": dict(self.kernels),
        }

    def _table(self) -> Table:
        rows = [
            (
                name, getattr(self.theory, name), getattr(self.simulation, name),
                f"{getattr(self.simulation.stderr, name):.2g}", f"{getattr(self.gaps, name):+.1f}",
                ("agrees" if self._close(name) else "DISAGREES") if name in JUDGED else "",
            )
            for name in OUTPUTS
        ]  # fmt: skip
        worst = max(map(abs, self.kernels.values()), default=None)
        lines = [
            f"{self.simulation.model!r}, {len(self.simulation.estimates)} trials",
            self.theory.caveat,
            "" if worst is None else f"The kernels are within {worst:.1f} standard errors of plain sampling.",
            "Theory and simulation agree." if self.agrees else f"They disagree in {', '.join(self.disagreements)}.",
        ]
        return "\n".join(filter(None, lines)), [("output", "theory", "simulated", "stderr", "gap/stderr", ""), *rows]


def check(
    model: Model, trials: int = 50, seed: int = 0, *, prediction: Solution | None = None, **options: Any
) -> Report:
    """Set the theory, or another `prediction`, beside simulation. `options` go to `simulate`."""
    if not isinstance(model, Model) or not isinstance(prediction, Solution | None):
        raise InvalidInput("check takes a Model, and as prediction= a Solution")
    root = None if prediction else root_of(as_problem(model))
    simulation = simulate(model, inputs.whole("trials", trials, _FEWEST_TRIALS), seed, **options)
    if root is None:
        assert prediction is not None
        return Report(prediction, simulation, Frozen({}))
    return Report(solution_of(root), simulation, Frozen(kernel_gaps(root, seed)))

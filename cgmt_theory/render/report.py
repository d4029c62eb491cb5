"""Theory beside simulation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..augmentations.combine import cycle
from ..basics import inputs
from ..basics.frozen import Frozen
from ..basics.tables import Table, Tabular
from ..errors import InvalidInput
from ..model.model import Model
from ..model.outputs import ALL_OUTPUTS, OUTPUTS, Outputs, by_name
from ..montecarlo import Trials, simulate
from ..solver.coverage import statistic_of
from ..solver.kernel_check import kernel_gaps
from ..solver.solution import Solution, solution_of
from ..solver.solve import as_problem, root_of

JUDGED = ("overlap", "variance", "train_loss", "intercept")  # error rates near ½ agree with anything
STANDARD_ERRORS = 4.0
FINITE_SIZE = 0.02
_FEWEST_TRIALS = 5  # below that, a standard error is too uncertain to judge by
KERNEL_STANDARD_ERRORS = 5.0
_MANY_COPIES, _ENTRIES_A_TRIAL = (30, 200), 20_000_000  # stand in for k = inf: as many as a trial has room for


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """Theory beside simulation, as `check` returns it. It displays as a table.

    Attributes
    ----------
    theory
        The prediction, with its `standing` and the `statistic` of the test of Gaussianity.
    simulation
        The fits. Their `model` has a finite k.
    kernels
        Each block expectation's gap from plain sampling, in standard errors.
    failure
        Why the model fails the test of Gaussianity, so that `solve` refuses it; empty if it is `gaussian`.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> report = ct.check(ct.Model(m=200, p=100, lam=1), trials=30)
    >>> report.disagreements, report.gaussian, abs(report.gaps.variance) < 4
    ((), True, True)
    """

    theory: Solution
    simulation: Trials
    kernels: Mapping[str, float]
    failure: str = ""

    @property
    def gaussian(self) -> bool:
        """Whether the model passes the test of Gaussianity, or needs none."""
        return not self.failure

    @property
    def gaps(self) -> Outputs[float]:
        """Simulation minus theory, in standard errors."""
        stderr = self.simulation.stderr
        return Outputs(**by_name(self._gap(name) / (getattr(stderr, name) or math.ulp(1.0)) for name in ALL_OUTPUTS))

    @property
    def disagreements(self) -> tuple[str, ...]:
        """The names of the outputs and kernels that are too far from simulation."""
        outputs = (name for name in JUDGED if not self._close(name))
        return (*outputs, *(name for name, gap in self.kernels.items() if abs(gap) > KERNEL_STANDARD_ERRORS))

    @property
    def agrees(self) -> bool:
        """Whether there is no disagreement."""
        return not self.disagreements

    def _gap(self, name: str) -> float:
        return float(getattr(self.simulation, name) - getattr(self.theory, name))

    def _close(self, name: str) -> bool:
        noise = STANDARD_ERRORS * getattr(self.simulation.stderr, name)
        nothing = 1e-4 * abs(self.theory.train_risk) if name == "train_loss" else 1e-9
        return abs(self._gap(name)) <= max(noise, FINITE_SIZE * abs(getattr(self.theory, name)), nothing)

    def to_dict(self) -> dict[str, object]:
        """The report as plain values, for JSON."""
        return {
            "agrees": self.agrees,
            "standing": self.theory.standing.value,
            "statistic": self.theory.statistic,
            "gaussian": self.gaussian,
            "simulated_k": self.simulation.model.mean_copies,
            "theory": self.theory.to_dict(),
            "simulation": self.simulation.to_dict(),
            "gaps": {name: getattr(self.gaps, name) for name in self._shown},
            "kernels": dict(self.kernels),
        }

    @property
    def _shown(self) -> tuple[str, ...]:
        return ALL_OUTPUTS if self.simulation.model.asymmetric else OUTPUTS

    def _table(self) -> Table:
        theory, simulation = self.theory, self.simulation
        rows = [
            (
                name, getattr(theory, name), getattr(simulation, name),
                f"{getattr(simulation.stderr, name):.2g}", f"{getattr(self.gaps, name):+.1f}",
                ("agrees" if self._close(name) else "DISAGREES") if name in JUDGED else "",
            )
            for name in self._shown
        ]  # fmt: skip
        worst = max(map(abs, self.kernels.values()), default=None)
        test = "not needed" if theory.statistic is None else "passes" if self.gaussian else "FAILS"
        lines = [
            f"{simulation.model!r}, {len(simulation.estimates)} trials",
            f"The theory is for k = inf, and the fits have k = {simulation.model.k}." * (theory.model.k == math.inf),
            f"Standing: {theory.standing}. Test of Gaussianity: {test}"
            + ("." if theory.statistic is None else f", with the statistic {theory.statistic:.1%}."),
            self.failure and f"The theory shown is for Gaussian blocks, and solve refuses it: {self.failure}.",
            theory.caveat,
            "" if worst is None else f"The kernels are within {worst:.1f} standard errors of plain sampling.",
            "Theory and simulation agree." if self.agrees else f"They disagree in {', '.join(self.disagreements)}.",
        ]
        return "\n".join(filter(None, lines)), [("output", "theory", "simulated", "stderr", "gap/stderr", ""), *rows]


def check(
    model: Model,
    trials: int = 50,
    seed: int = 0,
    *,
    prediction: Solution | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Report:
    """Set the theory beside simulation.

    Where the model fails the test of Gaussianity, the report says so, and shows the Gaussian prediction all the same.

    Parameters
    ----------
    model
        The model. For k = inf the fits take between 30 and 200 copies, and the report says how many.
    trials, seed, workers, progress
        As for `simulate`; at least 5 trials.
    prediction
        A solution to judge in place of the model's own.

    Returns
    -------
    Report
        It `agrees` if `overlap`, `variance`, `train_loss` and `intercept` are each within four standard errors
        or 2% of the fits, and each kernel is within five standard errors of plain sampling.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.check(ct.Model(m=100, p=100, k=3, lam=1, augmentation=ct.Crop(0.2)), trials=30).agrees
    True
    """
    if not isinstance(model, Model) or not isinstance(prediction, Solution | None):
        raise InvalidInput("check takes a Model, and as prediction= a Solution")
    trials = inputs.whole("trials", trials, _FEWEST_TRIALS)
    if prediction is not None:
        return Report(prediction, simulate(_finite(model), trials, seed, workers=workers, progress=progress), Frozen())
    root = root_of(as_problem(model), tested=False)
    failure = ""
    if statistic := statistic_of(root):
        root, failure = replace(root, statistic=statistic.value), "" if statistic.passes else statistic.verdict
    simulation = simulate(_finite(model), trials, seed, workers=workers, progress=progress)
    return Report(solution_of(root), simulation, Frozen(kernel_gaps(root, seed)), failure)


def _finite(model: Model) -> Model:
    """With many copies in place of infinitely many, in whole cycles of an `Each`."""
    if model.k != math.inf:
        return model
    fewest, most = _MANY_COPIES
    copies = min(max(_ENTRIES_A_TRIAL // (model.m * model.p), fewest), most)
    members = cycle(model.augmentation) if model.augmentation else 1
    return model.replace(k=members * math.ceil(copies / members))

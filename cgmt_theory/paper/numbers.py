"""The paper's ten equations as numbers: at our solutions, and solved as printed."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..errors import InvalidInput, NotConverged, NotCovered
from ..kernels import block_expectation
from ..model.losses import LINKS, LOSSES
from ..model.model import Model
from ..solver.solution import Solution
from ..solver.solve import solve
from ..structure.geometry import geometry
from ..structure.layout import Meaning, Pattern
from . import ten
from .assumption import assumption_11


def _constants(model: Model) -> tuple[float, float]:
    """γ and κ*, for a model that the ten equations cover."""
    model = model.bound
    plain = (model.loss, model.link, model.l1) == (LOSSES["logistic"], LINKS["logistic"], 0)
    extras = (model.covariance, model.penalty, model.weights)
    found = geometry(model)
    matrices = {term.meaning: np.asarray(matrix) for term, matrix in found.block.matrices.items()}
    alike = not model.asymmetric and all(term.pattern is not Pattern.GIVEN for term in found.block.matrices)
    if not plain or any(x is not None for x in extras) or model.k == math.inf or not alike:
        raise NotCovered("the ten equations are for ridge logistic regression on k copies of isotropic features")
    if len(matrices) != 2 or not found.block.vectors or model.k == 1:
        raise NotCovered("the ten equations need k > 1 copies that share some of the signal, and differ")
    if not assumption_11(model).holds or not np.allclose(sum(matrices.values()), 1):
        raise NotCovered("the ten equations need Assumption 11 and unit variance, as permutations and sign flips have")
    shares, (vector,) = found.frame.shares, found.block.vectors.values()
    return float(shares @ matrices[Meaning.FRESH]), math.sqrt(shares @ vector**2)


def paper_unknowns(solution: Solution) -> dict[str, float]:
    """A solution in the paper's unknowns (α, σ₁, σ₂, τ₁, τ₂, ν₁, ν₂, r₁, r₂, θ).

    Parameters: `solution` is that of ridge logistic regression on permuted or sign-flipped isotropic features.

    Returns each unknown by name.

    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=10, lam=0.01, augmentation=ct.Permutation(50))
    >>> list(ct.paper.paper_unknowns(ct.solve(model)))[:3]
    ['alpha', 'sigma_1', 'sigma_2']
    """
    if not isinstance(solution, Solution):
        raise InvalidInput(f"paper_unknowns needs what solve returns, not {type(solution).__name__}")
    x, k, kappa = solution.parameters, solution.model.k, solution.model.kappa
    _, kappa_star = _constants(solution.model)
    sigma_1, sigma_2 = math.sqrt(x["q_D"]), math.sqrt(x["q_C"] - (x["mu"] / kappa_star) ** 2)
    r_2 = math.sqrt(kappa * x["qhat_C"]) / k
    r_1 = math.sqrt(kappa * x["qhat_D"] / k - r_2**2)
    values = (
        x["mu"] / kappa_star**2, sigma_1, sigma_2,
        k / (kappa * sigma_1 * x["Vhat_D"]), k / (kappa * sigma_2 * x["Vhat_C"]),
        1 / (r_1 * x["V_D"]), 1 / (r_2 * (x["V_D"] + k * x["V_C"])),
        r_1, r_2, kappa * x["muhat"] / k,
    )  # fmt: skip
    return {symbol.name: value for symbol, value in zip(ten.UNKNOWNS, values, strict=True)}


@cache
def _terms(variant: str) -> Callable[..., Array]:
    """The terms of each equation, apart, so that a residual can be set against their size."""
    arguments = [*ten.UNKNOWNS, *ten.MEANS.values(), ten.k, ten.kappa, ten.lam, ten.gamma, ten.kappa_star]
    return to_numpy(arguments, [list(sp.Add.make_args(x)) for x in ten.in_block_means(variant).values()])


def _evaluate(model: Model, unknowns: Array, variant: str) -> tuple[Array, float]:
    """The relative residuals, and the training loss."""
    alpha, sigma_1, sigma_2, _, _, nu_1, nu_2, r_1, r_2, _ = unknowns
    model, (gamma, kappa_star), k = model.bound, _constants(model), model.k
    means = block_expectation(
        k,
        q_shared=sigma_2**2 + (alpha * kappa_star) ** 2,
        q_fresh=sigma_1**2,
        step_shared=max(1 / (r_2 * nu_2) - 1 / (r_1 * nu_1), 1e-12) / k,
        step_fresh=1 / (r_1 * nu_1),
        overlap=alpha * kappa_star**2,
        signal=geometry(model).signal,
    )
    constants = k, model.kappa, model.lam * model.penalty_scale, gamma, kappa_star
    terms = _terms(variant)(*unknowns, *(means[name] for name in ten.MEANS), *constants)
    return np.array([sum(parts) / sum(map(abs, parts)) for parts in terms]), means["loss"] / k


def ten_residuals(model: Model, unknowns: Mapping[str, float], variant: str = "corrected") -> Array:
    """Each of the ten equations, relative to the sum of the sizes of its terms.

    Parameters: `model` is one that the equations cover, `unknowns` gives the ten by name, and `variant` is as in
    `ten_equations`.

    Returns the ten residuals.

    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=10, lam=0.01, augmentation=ct.Permutation(50))
    >>> residuals = ct.paper.ten_residuals(model, ct.paper.paper_unknowns(ct.solve(model)))
    >>> bool(abs(residuals).max() < 1e-6)
    True
    """
    if not (isinstance(model, Model) and isinstance(unknowns, Mapping)):
        raise InvalidInput("ten_residuals needs a Model, and a dictionary of the unknowns, as from paper_unknowns")
    checks = ((x.name, inputs.positive if x.is_positive else inputs.real) for x in ten.UNKNOWNS)
    values = np.array([check(name, unknowns.get(name)) for name, check in checks])
    return _evaluate(model, values, inputs.choice("variant", variant, ten.VARIANTS))[0]


def solve_paper_equations(model: Model, variant: str = "corrected") -> dict[str, float]:
    """The ten unknowns and the `train_loss` that a variant of the equations gives.

    Parameters: `model` is one that the equations cover, and `variant` is as in `ten_equations`.

    Returns them by name.

    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=10, lam=0.01, augmentation=ct.Permutation(50))
    >>> round(ct.paper.solve_paper_equations(model)["train_loss"], 3)
    0.312
    """
    from scipy.optimize import root  # slow to import

    variant = inputs.choice("variant", variant, ten.VARIANTS)
    logs = np.log(list(paper_unknowns(solve(model)).values()))
    for share in np.linspace(0, 1, 9)[1:]:  # from the corrected equations to the variant

        def blended(x: Array, share: float = share) -> Array:
            return (
                share * _evaluate(model, np.exp(x), variant)[0]
                + (1 - share) * _evaluate(model, np.exp(x), "corrected")[0]
            )

        logs = root(blended, logs, options={"factor": 0.1}).x
    residuals, loss = _evaluate(model, np.exp(logs), variant)
    if np.abs(residuals).max() > 1e-7:
        raise NotConverged(f"the {variant} equations were not solved for this model")
    return {x.name: math.exp(value) for x, value in zip(ten.UNKNOWNS, logs, strict=True)} | {"train_loss": loss}

"""The proximal map of a whole block, for many blocks at once."""

from typing import Any

import numpy as np

from ..errors import NotConverged
from ..model.inputs import Array
from .loss import LossKernel

_KINK_ROUNDING = 3e-5  # relative step of the envelope that stands in for a kinked loss where V is singular


class BlockProx:
    """Minimises Σₐ ωₐ·ℓ(uₐ) + ½(u − w)ᵀV⁻¹(u − w), where V = diag(fresh) + F·Fᵀ may be singular.

    With u = w + Vα the objective is Σ ωℓ(u) + ½αᵀVα, and Newton's step needs one small solve a block.
    Arrays have a leading axis of blocks, or of length 1 if all blocks share them.
    """

    def __init__(self, loss: LossKernel, weights: Array, fresh: Array, factors: Array, root: Array) -> None:
        self.loss, self.weights, self.factors = loss, weights, factors
        self.fresh, self.inner_steps = fresh, np.zeros((1, 1))
        if loss.kinked:  # Newton cannot see a kink, so the diagonal of V moves into each row's own prox
            largest = float((factors**2).sum(2).max(initial=0) + fresh.max())
            floor = _KINK_ROUNDING * min(largest, 1 / weights.max()) + 1e-12
            self.fresh, self.inner_steps = np.zeros((1, 1)), np.maximum(fresh, floor)

    def solve(self, w: Array, start: Array | None) -> tuple[Array, Array, Array, Array]:
        """α, and each row's weighted loss, g = −ωℓ′ and curvature."""
        alpha = np.zeros(w.shape) if start is None else start.copy()
        results = np.empty((3, *w.shape))
        active = np.arange(len(w))
        block = _Blocks(self, w, self.weights, self.fresh, self.inner_steps, self.factors)
        for extra in (30.0, 1.0, 0.03) if self.loss.kinked and start is None else ():
            widened = self.inner_steps + extra / self.weights.max()
            alpha = self._minimise(_Blocks(self, w, self.weights, self.fresh, widened, self.factors), alpha, 6)
        alpha = self._minimise(block, alpha, 300, results, active)
        return alpha, *results

    def _minimise(self, block: "_Blocks", alpha: Array, limit: int, results: Any = None, active: Any = None) -> Array:
        active = np.arange(len(alpha)) if active is None else active
        current = alpha
        moved = block.times_step(current)
        objective, rows = block.objective(current, moved)
        for _ in range(limit):
            _, g, h = rows
            direction = block.newton_step(h, g - current)
            shift = block.times_step(direction)
            decrease = ((g - current) * shift).sum(1)
            pending = decrease > 1e-15 * ((g * moved).sum(1) + 1e-290)
            pending &= np.abs(shift).max(1) > 1e-10
            alpha[active] = current
            if results is not None:
                results[:, active] = rows
            if not pending.any():
                return alpha
            if not pending.all():
                block, active = block.subset(pending), active[pending]
                current, moved, objective, direction, shift, decrease = (
                    x[pending] for x in (current, moved, objective, direction, shift, decrease)
                )
            current, moved, objective, rows = block.search(current, moved, objective, direction, shift, decrease)
        if results is not None and len(active) > 1e-4 * len(alpha):
            raise NotConverged("the proximal map of a block did not converge")
        alpha[active] = current
        return alpha

    def curvature(self, h: Array, factors: Array) -> tuple[Array, Array]:
        """factorsᵀ·J·factors and diag J, for J = Λ(I + VΛ)⁻¹."""
        damped = h / (1 + self.fresh * h)
        weighted = damped[..., None] * self.factors
        inverse = np.linalg.inv(_capacitance(self.factors, weighted))
        mixed = factors.transpose(0, 2, 1) @ weighted
        projected = factors.transpose(0, 2, 1) @ (damped[..., None] * factors)
        projected -= mixed @ inverse @ mixed.transpose(0, 2, 1)
        return projected, damped - np.einsum("nkr,nkr->nk", weighted @ inverse, weighted)


def _capacitance(factors: Array, weighted: Array) -> Array:
    return factors.transpose(0, 2, 1) @ weighted + np.eye(factors.shape[2])


class _Blocks:
    def __init__(self, prox: BlockProx, *arrays: Array) -> None:
        self.prox, self.arrays = prox, arrays
        self.w, self.weights, self.fresh, self.inner_steps, self.factors = arrays

    def subset(self, kept: Array) -> "_Blocks":
        return _Blocks(self.prox, *(x[kept] if len(x) == len(self.w) else x for x in self.arrays))

    def times_step(self, x: Array) -> Array:
        return self.fresh * x + (self.factors @ (x[:, None] @ self.factors).transpose(0, 2, 1))[..., 0]

    def newton_step(self, h: Array, residual: Array) -> Array:
        """(I + ΛV)⁻¹·residual, by Woodbury's identity."""
        stiffness = 1 + self.fresh * h
        weighted, scaled = (h / stiffness)[..., None] * self.factors, residual / stiffness
        inner = np.linalg.solve(_capacitance(self.factors, weighted), (scaled[:, None] @ self.factors).transpose(0, 2, 1))
        return scaled - (weighted @ inner)[..., 0]

    def objective(self, alpha: Array, moved: Array) -> tuple[Array, Array]:
        loss, x = self.prox.loss, self.w + moved
        if loss.kinked:
            steps = np.broadcast_to(self.weights * self.inner_steps, x.shape)
            u, g, h = loss.prox_each(x, steps)
            value = loss.function.value(u)
            envelope = value + steps * g * g / 2
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                value, (slope, h) = loss.function.value(x), loss.function.derivatives(x)
            g, envelope = -slope, value
        total = (self.weights * envelope + alpha * moved / 2).sum(1)
        return total, self.weights * np.array([value, g, h])

    def search(self, alpha: Array, moved: Array, before: Array, direction: Array, shift: Array, decrease: Array) -> Any:
        """Newton's step, shortened for each block until its objective falls."""
        length = np.ones((len(alpha), 1))
        objective, rows = self.objective(alpha + direction, moved + shift)
        for _ in range(60):
            promised = length[:, 0] * decrease
            failed = ~(objective <= before - 0.1 * promised + 1e-13 * np.abs(before))
            if not failed.any():
                break
            excess = np.nan_to_num(objective - before + promised, nan=np.inf)[failed]
            length[failed, 0] *= np.clip(promised[failed] / (2 * excess), 0.1, 0.7)
            trial = (x[failed] + length[failed] * step[failed] for x, step in ((alpha, direction), (moved, shift)))
            objective[failed], rows[:, failed] = self.subset(failed).objective(*trial)
        return alpha + length * direction, moved + length * shift, objective, rows

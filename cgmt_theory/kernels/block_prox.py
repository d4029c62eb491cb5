"""The proximal map of a whole block, for many blocks at once. Blocks lie along the last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from .loss import LossKernel

# Newton cannot see a kink. So each row gets its own prox, with a step of at least this share of V, and the
# method of multipliers removes the bias that the added step would cause.
_ADDED_STEPS = (0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-5)
_GUESSES = 10
# Newton's method crawls down an exponential, so past each of these slopes in turn the loss goes on as a parabola.
_STEEPEST = (10.0, 1e3, 1e5, 1e7, math.inf)
_LAPACK_FROM = 12  # rows; for smaller systems its cost for each one would dominate


@dataclass(frozen=True, eq=False)
class Blocks:
    """Minimises Σₐ ωₐ·ℓ(yₐuₐ) + ½(u − w)ᵀV⁻¹(u − w), where V = diag(fresh) + U·coupling·Uᵀ may be singular.

    Row a of U has `gains[a]` in the column `slots[a]`; with no slots, U is diagonal. With u = w + Vα the
    objective is Σ ωℓ + ½αᵀVα, and by Woodbury's identity Newton's step needs one solve of the size of
    `coupling`. Any axis of an array but those of w and of `coupling`'s matrix may have the length 1.
    """

    loss: LossKernel
    tolerance: float  # of the last Newton step, for a smooth loss
    coupling: Array
    w: Array
    labels: Array
    weights: Array
    fresh: Array
    gains: Array
    slots: Array | None = None
    row_steps: Array | None = None  # the part of V's diagonal that is inside each row's own prox
    floor: float = -math.inf  # the margin below which the loss is a parabola

    def subset(self, kept: Array) -> "Blocks":
        given = {f.name: getattr(self, f.name) for f in fields(self)}
        return replace(self, **{name: x[..., kept] for name, x in given.items() if np.ndim(x) and x.shape[-1] > 1})

    @cached_property
    def _cells(self) -> Array:
        assert self.slots is not None
        return self.slots * self.w.shape[1] + np.arange(self.w.shape[1])

    def by_slot(self, rows: Array) -> Array:
        """Uᵀ·rows."""
        if self.slots is None:
            return self.gains * rows
        size = len(self.coupling)
        return np.bincount(self._cells.ravel(), (self.gains * rows).ravel(), size * self.w.shape[1]).reshape(size, -1)

    def by_row(self, slots: Array) -> Array:
        """U·slots."""
        return self.gains * (slots if self.slots is None else slots.ravel().take(self._cells))

    def _times_step(self, x: Array) -> Array:
        """V·x."""
        return self.fresh * x + self.by_row(times(self.coupling, self.by_slot(x)))

    def _capacitance(self, loads: Array) -> Array:
        """I + diag(loads)·coupling."""
        matrices, diagonal = loads[:, None] * self.coupling, np.arange(len(loads))
        matrices[diagonal, diagonal] += 1
        return matrices

    def _newton(self, damped: Array, residual: Array) -> Array:
        """(I + diag(damped)·U·coupling·Uᵀ)⁻¹·residual."""
        inner = solve_each(self._capacitance(self.by_slot(self.gains * damped)), self.by_slot(residual)[:, None])
        return residual - damped * self.by_row(times(self.coupling, inner[:, 0]))

    def _gradients(self, x: Array) -> tuple[Array, Array, Array]:
        """Each row's margin, g = −∂(ωℓ)/∂u and curvature, at the score x."""
        margins = self.labels * x
        if self.row_steps is None:
            held = np.maximum(margins, self.floor)
            with np.errstate(over="ignore"):
                slope, h = self.loss.function.derivatives(held)
            slope = slope + h * (margins - held)
            return margins, slope * (-self.weights * self.labels), self.weights * h
        margins, g, h = self.loss.prox_each(margins, self.weights * self.row_steps)
        return margins, g * (self.weights * self.labels), self.weights * h

    def solve(self, start: Array | None) -> tuple[Array, Array, Array]:
        """Each row's margin, g (which is α), and curvature with the diagonal of V folded in."""
        alpha = np.zeros(self.w.shape) if start is None else start
        if not self.loss.kinked:
            for steepest in _STEEPEST:
                floor = self.loss.u[np.argmax(self.loss.g < steepest)]
                margins, alpha, h = replace(self, floor=floor)._minimise(alpha)
                if margins.min() >= floor:
                    break
            return margins, alpha, h / (1 + self.fresh * h)
        results, active, block = np.empty((3, *alpha.shape)), np.arange(alpha.shape[1]), self
        # Guessing which rows rest on a kink is quick, and settles nearly every block; but it can cycle.
        for _ in range(_GUESSES):
            diagonal = np.einsum("ii...->i...", block.coupling) * np.ones(len(active))
            shared = np.maximum(block.gains * block.by_row(diagonal), 1e-100)
            x = block.w + block._times_step(alpha) - (shared + block.fresh) * alpha
            margins, g, h = replace(block, row_steps=shared + block.fresh)._gradients(x)
            softness = np.maximum(1 - shared * h, 1e-6)
            results[:, :, active] = margins, g, h / softness
            if not (moving := np.abs(g - alpha).max(0) > 1e-5 * np.abs(g).max(0) + 1e-14).any():
                return results[0], results[1], results[2]
            block, active = block.subset(moving), active[moving]
            alpha, g, h, softness = (part[:, moving] for part in (alpha, g, h, softness))
            alpha = alpha + block._newton(h / softness, (g - alpha) / softness)
        results[:, :, active] = block._by_multipliers(np.zeros(alpha.shape))
        return results[0], results[1], results[2]

    def _by_multipliers(self, alpha: Array) -> Array:
        """`solve` for a kinked loss: slower than guessing, but it cannot cycle."""
        scale = float(self.coupling.max() * np.mean(self.gains**2) + self.fresh.mean()) + 1e-12
        results, active, block = np.empty((3, *self.w.shape)), np.arange(self.w.shape[1]), self
        for share in _ADDED_STEPS:
            added = np.maximum(share * scale - block.fresh, 0)
            shifted = replace(block, w=block.w - added * alpha, fresh=np.zeros((1, 1)), row_steps=block.fresh + added)
            margins, g, h = shifted._minimise(alpha)
            removed = np.maximum(added - scale * np.where(block.fresh > 0, 1e-6, 1e-5), 0)
            results[:, :, active] = margins, g, h / (1 - removed * h)
            moving = (np.abs(g - alpha) * (added > 0)).max(0) > 1e-6 * np.abs(g).max(0)
            if not moving.any():
                break
            block, active, alpha = block.subset(moving), active[moving], g[:, moving]
        return results

    def _minimise(self, alpha: Array) -> Array:
        """Newton's method from `alpha`, which drops the blocks that are done."""
        results, active, block = np.empty((3, *alpha.shape)), np.arange(alpha.shape[1]), self
        x = self.w + self._times_step(alpha)
        rows: Sequence[Array] = self._gradients(x)
        for _ in range(200):
            margins, g, h = rows
            stiffness = 1 + block.fresh * h
            direction = block._newton(h / stiffness, (g - alpha) / stiffness)
            shift = block._times_step(direction)
            # Newton's last step is taken unchecked, which leaves an error of its square.
            pending = np.abs(shift).max(0) > (self.tolerance if self.loss.smooth else 1e-10)
            if 2 * pending.sum() < len(active) or not pending.any() or not self.loss.smooth:
                bent = block._gradients(x + shift)[2] if self.loss.smooth else h
                last = margins + block.labels * shift, g - h * shift, bent
                done = np.flatnonzero(~pending)
                for result, values in zip(results, last, strict=True):
                    result[:, active[done]] = values[:, done]
                if not pending.any():
                    return results
                block, active = block.subset(pending), active[pending]
                alpha, x, g, direction, shift = (part[:, pending] for part in (alpha, x, g, direction, shift))
            length, rows = block._search(alpha, x, g, direction, shift)
            alpha, x = alpha + length * direction, x + length * shift
        raise NotConverged("the proximal map of a block did not converge")

    def _search(self, alpha: Array, x: Array, g: Array, direction: Array, shift: Array) -> tuple[Array, list[Array]]:
        """Newton's step, or where it overshoots, the point on it at which the objective levels off."""
        base, rate = (alpha * shift).sum(0), (direction * shift).sum(0)
        descent = (g * shift).sum(0) - base
        length, low, high = np.ones(len(base)), np.zeros(len(base)), np.ones(len(base))
        rows = list(self._gradients(x + shift))
        slope = base + rate - (rows[1] * shift).sum(0)
        unsettled = np.flatnonzero((slope > 0.2 * descent) & (np.abs(shift).max(0) > self.tolerance * self.loss.smooth))
        for attempt in range(60):
            if not len(unsettled):
                break
            at, step = unsettled, shift[:, unsettled]
            low[at], high[at] = (
                np.where(slope[at] < 0, length[at], low[at]),
                np.where(slope[at] > 0, length[at], high[at]),
            )
            newton = length[at] - slope[at] / (rate[at] + (rows[2][:, at] * step * step).sum(0))
            inside = (low[at] < newton) & (newton < high[at]) & (attempt % 3 < 2)
            length[at] = np.where(inside, newton, 0.7 * low[at] + 0.3 * high[at])
            for whole, part in zip(rows, self.subset(at)._gradients(x[:, at] + length[at] * step), strict=True):
                whole[:, at] = part
            slope[at] = base[at] + length[at] * rate[at] - (rows[1][:, at] * step).sum(0)
            unsettled = at[np.abs(slope[at]) > 0.2 * descent[at]]
        return length, rows

    def curvature(self, damped: Array) -> tuple[Array, Array]:
        """UᵀJU and diag J, for J = Λ(I + VΛ)⁻¹."""
        loads = self.by_slot(self.gains * damped)
        inverse = solve_each(self._capacitance(loads), np.eye(len(loads))[..., None] * np.ones(loads.shape[1]))
        leverage = np.einsum("ij...,ij...->j...", self.coupling, inverse)
        return inverse * loads, damped - damped**2 * self.gains * self.by_row(leverage)


def times(matrices: Array, vectors: Array) -> Array:
    """Each block's matrix, or the one that all share, times its vector."""
    return matrices[..., 0] @ vectors if matrices.shape[2] == 1 else np.einsum("ijn,jn->in", matrices, vectors)


def solve_each(matrices: Array, sides: Array) -> Array:
    """Solves many systems that need no pivoting, and overwrites both arguments."""
    size = len(matrices)
    if size >= _LAPACK_FROM:
        return np.moveaxis(np.linalg.solve(np.moveaxis(matrices, 2, 0), np.moveaxis(sides, 2, 0)), 0, 2)
    for i in range(size - 1):
        ratios = (matrices[i + 1 :, i] / matrices[i, i])[:, None]
        matrices[i + 1 :, i + 1 :] -= ratios * matrices[i, i + 1 :]
        sides[i + 1 :] -= ratios * sides[i]
    for i in reversed(range(size)):
        sides[i] /= matrices[i, i]
        sides[:i] -= matrices[:i, i, None] * sides[i]
    return sides

"""Expectations under mixup."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .labels import Link, finest_scale, score_density
from .losses import Loss
from .quadrature import Array, Function, beta_rule, normal_rule, require_small

Integrand = Callable[[SimpleNamespace], Array]


class Original(NamedTuple):
    """An original's score is z = mean + w + step * g, where w is N(0, variance).

    It counts with `chance` times P(label | s), for a latent s with Var s = signal and Cov[w, s] = cross.
    """

    variance: float
    step: float
    chance: float = 1
    label: int = 1
    link: Link | None = None
    cross: float = 0
    signal: float = 0
    mean: float = 0
    noise: float = 0
    weight: float = 1
    values: Mapping[str, float] = {}  # the variables that the integrands take from its cluster


def pair_expectation(
    originals: Sequence[Original], alpha: float, loss: Loss, fineness: float
) -> Callable[[Integrand], float]:
    """The expectation of a function of an original a, as a function of that function.

    With a partner (z', y') and zeta ~ Beta(alpha, alpha), a row has the score
    u = zeta z + (1 - zeta) z' + N(0, zeta (1 - zeta) (noise + noise')) and the loss
    Phi = zeta weight loss(y u) + (1 - zeta) weight' loss(y' u). With E' the mean over all that, a.pair_mean,
    g = -2 E'[zeta dPhi/du] and h = L/(1 + step L), where L = 2 E'[zeta^2 d2Phi/du2].
    """
    columns, growth = [], max(1, *(x.variance / 4 for x in originals)) ** 0.25
    for x in originals:
        spacing = 0.8 * min(finest_scale(x.link, x.variance, x.cross, x.signal, 1), growth) / fineness
        w, (chances, slopes) = score_density(x.link, x.label, x.variance, x.cross, x.signal, spacing, fineness)
        table = (x.chance * chances, x.chance * slopes, x.mean + w, x.label, x.weight, x.step, x.noise)
        columns.append(np.array(np.broadcast_arrays(*table, *x.values.values()))[:, chances > 1e-11 / fineness**4])
    chances, slopes, w, y, weights, steps, noises, *values = np.hstack(columns)
    zeta, shares = beta_rule(alpha, alpha, 10 * growth * fineness**0.6 + 1)
    etas = normal_rule((5 + 5 * noises.max()) * fineness**0.6 + 1 if noises.any() else 1)
    require_small(len(zeta) * len(w) ** 2)
    zeta = zeta[:, None, None]  # the axes are zeta, the original and its partner
    deviations = np.sqrt(zeta * (1 - zeta) * (noises[:, None] + noises))

    def Phi(z: Array, function: Function, order: int) -> Array:
        """That derivative of Phi. The partner's part mirrors the original's, since the law of zeta is symmetric."""
        u = zeta * z[:, None] + (1 - zeta) * z
        smoothed = sum(x * function(y[:, None] * (u + deviations * eta)) for eta, x in zip(*etas, strict=True))
        own = zeta * (weights * y**order)[:, None] * smoothed
        return own + own[::-1].swapaxes(1, 2)

    def over_partners(values: Array) -> Array:
        return shares @ (values @ chances)

    z, step, last = w, 0 * w, np.inf
    for _ in range(200):  # Newton's method for all the scores at once, with a step halved if it fails
        g = -2 * over_partners(zeta * Phi(z, loss.slope, 1))
        if not (size := np.abs(z - w - steps * g).sum()) < last:
            z = z - (step := step / 2)
            continue
        curvatures = Phi(z, loss.curvature, 2)
        diagonal = 2 * over_partners(zeta**2 * curvatures)
        hessian = np.diag(diagonal) + 2 * np.tensordot(shares, zeta * (1 - zeta) * curvatures, 1) * chances
        step = np.linalg.solve(np.eye(len(z)) + steps[:, None] * hessian, w + steps * g - z)
        if np.abs(step).max() < 1e-10 * (1 + np.abs(z).max()):
            break
        z, last = z + step, size
    else:
        raise ArithmeticError("the proximal map of mixup did not converge")
    row = SimpleNamespace(zeta=zeta, Phi=Phi(z, loss.value, 0), d2Phi=curvatures)
    a = SimpleNamespace(g=g - hessian @ step, h=diagonal / (1 + steps * diagonal), psi=slopes / chances)
    vars(a).update(zip(originals[0].values, values, strict=True), pair_mean=lambda f: over_partners(f(row)))
    return lambda integrand: chances @ integrand(a)

"""The error of Fisher's discriminant in many digits, from which a mixture's `excess_error` is measured."""

from itertools import pairwise

import numpy as np

from ..errors import NotCovered
from ..kernels.precise.arithmetic import Context, Real, Reals
from .exact import Cluster, ExactModel


def below(mp: Context, mean: Real, variance: Real) -> Real:
    """The probability that a normal variable is negative."""
    return mp.ncdf(-mean / mp.sqrt(variance)) if variance else (1 - mp.sign(mean)) / 2


def reference_error(exact: ExactModel) -> Real:
    """With the best threshold, or that of always predicting the larger class if it is less."""
    mp, noise = exact.mp, exact.number(exact.model.label_noise)
    clusters = [
        x._replace(mean=exact.constant * x.mean, variance=exact.shares**0 * x.variance) for x in exact.clean_clusters
    ]
    if not all(x.variance.all() for x in clusters):
        raise NotCovered("digits= needs each cluster to have a variance in every coordinate")
    shares = {y: mp.fsum(x.chance for x in clusters if x.label == y) for y in (1, -1)}
    centres = {y: sum(x.chance * x.mean for x in clusters if x.label == y) / shares[y] for y in (1, -1)}
    least, gap = min(shares.values()), centres[1] - centres[-1]
    if max(abs(gap)) > 1e-12 * max(max(abs(x.mean)) for x in clusters):
        scatter = np.array([mp.sqrt(x.chance) * (x.mean - centres[x.label]) for x in clusters])
        direction = _solved(exact, np.sum([x.chance * x.variance for x in clusters], axis=0), scatter, gap)
        weights = exact.shares * direction
        scores = [x._replace(mean=weights @ x.mean, variance=weights @ (direction * x.variance)) for x in clusters]
        least = min(least, _least_error(mp, scores))
    return min(noise, 1 - noise) + abs(1 - 2 * noise) * least


def _solved(exact: ExactModel, covariance: Reals, scatter: Reals, gap: Reals) -> Reals:
    """(covariance + scatterᵀ·scatter)⁻¹·gap, by Woodbury's identity."""
    mp, solved = exact.mp, scatter / covariance
    core = mp.eye(len(scatter)) + mp.matrix((solved * exact.shares @ scatter.T).tolist())
    return gap / covariance - np.array(list(mp.lu_solve(core, list(solved @ (exact.shares * gap))))) @ solved


def _least_error(mp: Context, scores: list[Cluster]) -> Real:
    """Of a threshold on scores that are normal in each cluster, over those thresholds where it has a minimum."""

    def error(threshold: Real) -> Real:
        return mp.fsum(x.chance * below(mp, x.label * (x.mean - threshold), x.variance) for x in scores)

    def slope(threshold: Real) -> Real:
        return mp.fsum(x.label * x.chance * mp.npdf(threshold, x.mean, mp.sqrt(x.variance)) for x in scores)

    grid = sorted({x.mean + mp.sqrt(x.variance) * z / 4 for x in scores for z in range(-80, 81)})
    brackets = ((a, b) for (a, left), (b, right) in pairwise((x, slope(x)) for x in grid) if left < 0 <= right)
    roots = (mp.findroot(slope, ends, "bisect", mp.eps, verify=False, maxsteps=mp.prec) for ends in brackets)
    return min(map(error, roots), default=mp.one)

"""What a copy or a block draws, as values with their probabilities."""

from collections.abc import Iterable

import numpy as np
from scipy import special

from .quadrature import Array, beta_rule, discrete_rule, normal_rule

Outcomes = Iterable[tuple[float, float]]


def finite_draws(*table: float, nodes: float) -> Outcomes:
    """The table holds the values, and then their probabilities."""
    return zip(*np.reshape(table, (2, -1)), strict=True)


def beta_draws(a: float, b: float, nodes: float) -> Outcomes:
    return zip(*beta_rule(a, b, nodes), strict=True)


def uniform_draws(low: float, high: float, nodes: float) -> Outcomes:
    return [(low + (high - low) * x, chance) for x, chance in beta_draws(1, 1, nodes)]


def gamma_draws(shape: float, scale: float, nodes: float) -> Outcomes:
    points, weights = special.roots_genlaguerre(round(2 * nodes), shape - 1)
    return [(scale * x, chance) for x, chance in zip(points, weights / weights.sum(), strict=True) if chance > 1e-14]


def exponential_draws(rate: float, nodes: float) -> Outcomes:
    return gamma_draws(1, 1 / rate, nodes)


def laplace_draws(mean: float, scale: float, nodes: float) -> Outcomes:
    return [(mean + sign * x, chance / 2) for sign in (1, -1) for x, chance in gamma_draws(1, scale, nodes)]


def normal_draws(mean: float, deviation: float, nodes: float) -> Outcomes:
    return [(mean + deviation * z, chance) for z, chance in zip(*normal_rule(1.5 * nodes), strict=True)]


def lognormal_draws(mean: float, deviation: float, nodes: float) -> Outcomes:
    return [(np.exp(x), chance) for x, chance in normal_draws(mean, deviation, nodes)]


def logistic_draws(mean: float, scale: float, nodes: float) -> Outcomes:
    return [(mean + scale * (special.log_ndtr(z) - special.log_ndtr(-z)), x) for z, x in normal_draws(0, 1, nodes)]


def student_draws(degrees: float, nodes: float) -> Outcomes:
    return [(-np.sign(z) * special.stdtrit(degrees, special.ndtr(-abs(z))), x) for z, x in normal_draws(0, 1, nodes)]


def weight_draws(weights: Array, nodes: float) -> Outcomes:
    """One of the blocks' weights. If they are many, a Gauss rule in their logarithms stands for them."""
    values, counts = np.unique(weights[weights > 0], return_counts=True)
    logs, chances = discrete_rule(np.log(values), counts / len(weights), nodes)
    return zip(np.exp(logs), chances, strict=True)

"""The symbols of the derivation."""

from enum import Enum
from functools import lru_cache

import sympy as sp

from ..basics.functions import Own
from ..structure.layout import Bound, Layout, Pattern, Signal, Term, named
from ..structure.sectors import DIMENSION
from .nodes import Rectangular, Resolvent, Standard, Symmetric, Vector


def positive(name: str) -> sp.Symbol:
    return Own(name, positive=True)


p, n, k = DIMENSION, Own("n", positive=True, integer=True), Own("k", positive=True, integer=True)
kappa, lam, l1 = positive("kappa"), Own("lambda", nonnegative=True), Own("lambda_1", nonnegative=True)
intercept, label_slope = Own("beta_0", real=True), Own("nu", real=True)
class_copies = {1: positive("k_+"), -1: positive("k_-")}
class_weights = {1: positive("omega_+"), -1: positive("omega_-")}

beta, u, v, one = Vector("beta", p, 1), Vector("u", n, 1), Vector("v", n, 1), Vector("one", n, 1)
X, H, ones = Rectangular("X", n, p), Rectangular("H", n, p), Symmetric("ones", n, n)
test_vector, test_covariance = Vector("c_new", p, 1), Symmetric("Sigma_new", p, p)
penalty = Symmetric("Omega", p, p)

# The CGMT's Gaussians for the features and for the rows. They are not g and h, which each row has.
STANDARD_LETTERS = ("xi", "varepsilon")

# Named subexpressions.
G, noise_covariance = Resolvent("G", p, p), Symmetric("Qhat", p, p)
b, z = Vector("b", p, 1), Vector("z", p, 1)
w, V = Vector("w", n, 1), Symmetric("V", n, n)

# Row a of a block: its gradient, curvature and loss, its multiple of the shared score, and the score of its label.
g, h, row_loss, gain, row_score = (Bound(f"{x}_a", real=True) for x in ("g", "h", "ell", "alpha", "psi"))
tied_gain = Bound("e_a", real=True)
# The score of a block's one label, and the block's weight.
score, block_weight = Bound("psi", real=True), Bound("omega", positive=True)


class Role(Enum):
    """What an unknown measures. The value is its letter."""

    OVERLAP = "mu"  # of β̂ with a signal's vector
    VARIANCE = "q"  # of the scores, through a term
    STEP = "V"  # of the block's proximal map
    PULL = "muhat"  # on β̂, along a signal's vector
    GRADIENT = "qhat"  # the variance of the loss's gradient
    CURVATURE = "Vhat"  # of the loss
    INTERCEPT = "beta_0"

    @property
    def is_multiplier(self) -> bool:
        """Whether an expectation over a block gives it, and not a trace over the features."""
        return self in (Role.PULL, Role.GRADIENT, Role.CURVATURE)

    @property
    def conjugate(self) -> "Role":
        """The unknown by which Ψ is differentiated to give this one's equation."""
        pairs = {Role.OVERLAP: Role.PULL, Role.VARIANCE: Role.CURVATURE, Role.STEP: Role.GRADIENT}
        return (pairs | {second: first for first, second in pairs.items()})[self]

    @property
    def degree(self) -> int:
        """Its power of a factor that multiplies the whole objective."""
        return {Role.STEP: -1, Role.PULL: 1, Role.CURVATURE: 1, Role.GRADIENT: 2}.get(self, 0)


def unknowns_of(layout: Layout) -> list[tuple[Role, Term | Signal]]:
    """The order parameters, and then their multipliers."""
    owners = {Role.OVERLAP: layout.signals, Role.PULL: layout.signals}
    return [(role, x) for role in Role if role is not Role.INTERCEPT for x in owners.get(role, layout.terms)]


@lru_cache(maxsize=4096)
def unknown(role: Role, owner: Term | Signal | None) -> sp.Symbol:
    if owner is None:
        return intercept
    signed = isinstance(owner, Signal) or owner.is_family
    return Own(named(role.value, owner.name), **{"real" if signed else "nonnegative": True})


@lru_cache(maxsize=1024)
def cross_vector(signal: Signal) -> Vector:
    return Vector(named("c", signal.name), p, 1)


def carrier(signal: Signal) -> Vector:
    """What multiplies a signal's vector in each row: its part of a latent, or its share of a cluster's mean."""
    return Vector(named("T" if signal.latent is None else "s", signal.name), n, 1)


def cross_pattern(signal: Signal) -> Rectangular:
    return Rectangular(named("T", signal.name), n, n)


@lru_cache(maxsize=1024)
def feature_matrix(term: Term) -> Symmetric:
    return Symmetric(term.letter, p, p)


def conditional_matrix(term: Term) -> Symmetric:
    """The term's feature covariance, given its latent."""
    return Symmetric(f"{term.letter}'", p, p)


def standard_vectors(term: Term) -> tuple[Standard, Standard]:
    features, rows = (named(letter, term.name) for letter in STANDARD_LETTERS)
    return Standard(features, p, 1), Standard(rows, n, 1)


def row_matrix(term: Term) -> sp.MatrixExpr:
    known = {Pattern.ONES: ones, Pattern.IDENTITY: sp.Identity(n)}
    return known[term.pattern] if term.pattern in known else Symmetric(named("R", term.name), n, n)


def share_in(term: Term) -> sp.Symbol:
    """Row a's share in a term's noise."""
    return Bound(f"delta^{term.name}_a" if term.name else "delta_a", nonnegative=True)

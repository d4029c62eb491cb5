"""The symbols of the derivation."""

from functools import cache

import sympy as sp

from ..basics.functions import Own
from ..structure.layout import Layout, Signal, Term
from .nodes import Rectangular, Symmetric, Vector, named, positive

p, n, k = (Own(name, positive=True, integer=True) for name in "pnk")
kappa, lam, l1 = positive("kappa"), Own("lambda", nonnegative=True), Own("lambda_1", nonnegative=True)
label_slope = Own("nu", real=True)

beta, u, v = Vector("beta", p, 1), Vector("u", n, 1), Vector("v", n, 1)
X, H = Rectangular("X", n, p), Rectangular("H", n, p)
beta_star, test_covariance = Vector("beta_star", p, 1), Symmetric("Sigma_new", p, p)
penalty = Symmetric("Omega", p, p)

# Named subexpressions.
G, noise_covariance = Symmetric("G", p, p), Symmetric("Qhat", p, p)
b, z = Vector("b", p, 1), Vector("z", p, 1)
w, V = Vector("w", n, 1), Symmetric("V", n, n)

# One copy's share of an exchangeable block.
g, h, row_loss, score = (Own(name, real=True) for name in ("g", "h", "ell", "psi"))
shared_step = positive("V_shared")

ones = Symmetric("ones", n, n)


def rho(signal: Signal) -> sp.Symbol:
    return positive(named("rho", signal.latent))


@cache
def cross_vector(signal: Signal) -> Vector:
    return Vector(named("c", signal.name), p, 1)


def latents(signal: Signal) -> Vector:
    return Vector(named("s", signal.name), n, 1)


def cross_pattern(signal: Signal) -> Rectangular:
    return Rectangular(named("T", signal.name), n, n)


@cache
def feature_matrix(term: Term) -> Symmetric:
    name = term.name if term.name[:1] in ("A", "C", "D") else named("Sigma", term.name.lower())
    return Symmetric(named(name[0], name[1:]) if name[0] == "D" else name, p, p)


def row_matrix(term: Term) -> sp.MatrixExpr:
    return {"ones": ones, "identity": sp.Identity(n)}.get(term.pattern) or Symmetric(named("R", term.name), n, n)


@cache
def unknown(letter: str, owner: Term | Signal) -> sp.Symbol:
    """q, V, qhat or Vhat of a term; mu or muhat of a signal."""
    name = named(letter, owner.name)
    return positive(name) if isinstance(owner, Term) and not owner.between else Own(name, real=True)


def conjugates(layout: Layout) -> list[tuple[sp.Symbol, sp.Symbol]]:
    """Each unknown, with the one whose stationarity condition gives its equation."""
    pairs = [(unknown("mu", signal), unknown("muhat", signal)) for signal in layout.signals]
    for first, second in (("q", "Vhat"), ("V", "qhat")):
        pairs += [(unknown(first, term), unknown(second, term)) for term in layout.terms]
    signals, terms = len(layout.signals), len(layout.terms)
    swapped = [(hat, bar) for bar, hat in pairs]
    return pairs + swapped[:signals] + swapped[signals + terms :] + swapped[signals : signals + terms]

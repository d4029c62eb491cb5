"""The one description of a block of dependent rows.

    Cov[X_a, X_b] = Σ_l R_l[a,b]·Σ_l      Cov[X_a, s_b] = Σ_r T_r[a,b]·c_r/√p      Cov[s] = P

`Layout` is its shape, which is all that the derivation needs. `Rows` holds R, T and P as numbers.
"""

from dataclasses import dataclass
from typing import Literal

from ..basics.inputs import Array

Kind = Literal["copies", "weighted_copies", "sectors", "pairs", "own_labels"]


@dataclass(frozen=True)
class Signal:
    """A cross vector c_r, along which the rows depend on a latent of variance ρ_latent."""

    name: str
    latent: str = ""


@dataclass(frozen=True)
class Term:
    """A Kronecker term (R_l, Σ_l)."""

    name: str
    pattern: Literal["ones", "identity", "given"]
    signals: tuple[Signal, Signal] | None = None  # the latents explain c_r c_r'ᵀ/(pρ) of Σ_l
    between: tuple[str, str] | None = None  # for an indefinite term, the two that it couples


@dataclass(frozen=True)
class Layout:
    kind: Kind
    terms: tuple[Term, ...]
    signals: tuple[Signal, ...]

    @property
    def exchangeable(self) -> bool:
        return self.kind == "copies"

    @property
    def within_theorem(self) -> bool:
        """Whether every term is positive semi-definite, as the dependent CGMT assumes."""
        return not any(term.between for term in self.terms)


@dataclass(frozen=True, eq=False)
class Rows:
    """R_l = U·patterns[l]·Uᵀ + diag(diagonals[l]) and T_r = U·cross[r], where U = factors[row types].

    The type of a block's row a is drawn with the probabilities `draws[a % len(draws)]`, after the
    kept original if there is one, which has type 0.
    """

    draws: Array
    factors: Array
    patterns: dict[str, Array]
    diagonals: dict[str, Array]
    cross: dict[str, Array]
    latent: Array  # P

"""The shape of a block of dependent rows, which is all that the derivation needs.

Given what is drawn for the block (its labels, its cluster, and each row's type and strength),

    Cov[X_a, X_b] = Σ_l R_l[a,b]·Σ_l        E[X_a] or Cov[X_a, s] = Σ_r T_r[a]·c_r/√p

Numbers other than 0 and 1 appear here as symbols, so that models which differ only in them share a derivation.
Every solve looks that up, so a hash leaves out the fields that seldom differ alone.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

import sympy as sp

from ..basics.functions import Own
from ..basics.tex import UserNamed
from ..basics.variables import Variable


class Bound(Own):
    """A random quantity inside an expectation, and so no free symbol of it."""


class Drawn(Bound, UserNamed):
    """A strength that each copy draws. It carries the name that the user gave it."""


MIXING = Own("alpha", positive=True)  # mixup draws its shares from Beta(α, α)


class Meaning(Enum):
    """What a Kronecker term is the covariance of."""

    SHARED = auto()  # the part of the original that every copy holds a multiple of
    SECTOR = auto()  # the original on one common eigenspace of the maps
    NONLINEAR = auto()  # the part of a map's mean that is not linear in the original
    OPTIONS = auto()  # the original under each pair of maps: a family of terms, not all semi-definite
    FRESH = auto()  # noise that each copy draws anew
    ROWS = auto()  # rows that have their own labels


class Pattern(Enum):
    """What is known of a term's row matrix R."""

    ONES = auto()
    IDENTITY = auto()
    GIVEN = auto()


@dataclass(frozen=True)
class Term:
    """A Kronecker term (R, Σ). `name` is the suffix of its unknowns, and `letter` the name of Σ."""

    name: str
    letter: str = field(hash=False)
    meaning: Meaning = field(hash=False)
    pattern: Pattern = field(default=Pattern.GIVEN, hash=False)

    @property
    def is_family(self) -> bool:
        """Whether it stands for one term for each pair of options, so that its unknowns are matrices."""
        return self.meaning is Meaning.OPTIONS


@dataclass(frozen=True)
class Signal:
    """A vector c that goes with `term`. The rows' covariance with a latent of variance `latent` lies along it.

    Where `latent` is None, it is the mean of a cluster.
    """

    name: str
    term: Term = field(hash=False)
    latent: sp.Symbol | None = field(hash=False)


@dataclass(frozen=True)
class RowType:
    """Each term has R = d·dᵀ + diag(δ), and a row of this type has d = `shared` and δ = `fresh` for each in turn."""

    chance: sp.Expr
    shared: tuple[sp.Expr, ...]
    fresh: tuple[sp.Expr, ...]
    variables: tuple[Variable, ...] = ()


@dataclass(frozen=True)
class RowGroup:
    """Rows that draw their types alike: this `share` of the k copies, or one row if it is None."""

    share: sp.Rational | None
    weight: sp.Expr
    types: tuple[RowType, ...]


@dataclass(frozen=True)
class Population:
    """The blocks of one cluster, with its `label`; or all blocks, with the label 0, if a latent gives the labels.

    `axis` is the term through which all rows interact. The rows that hold the term `tied` are one and the same.
    """

    chance: sp.Expr
    label: int
    signals: tuple[Signal, ...]
    groups: tuple[RowGroup, ...]
    axis: Term | None
    tied: Term | None


@dataclass(frozen=True)
class Sizes:
    """How the rows of a block are counted and weighted."""

    infinite: bool = False
    kept: bool = False
    by_class: bool = False  # each class has its own k
    class_weighted: bool = False
    block_weighted: bool = False
    uncopied: int | None = None  # the label of a class whose blocks are the kept original alone


@dataclass(frozen=True)
class Layout:
    """`populations` is given if the minimisation over a block reduces to scalar problems, and is empty otherwise."""

    terms: tuple[Term, ...]
    signals: tuple[Signal, ...]
    populations: tuple[Population, ...] = field(hash=False)
    sizes: Sizes
    own_labels: bool = False
    mixed: bool = False  # by mixup: the whole training set is then one block, and the populations are its originals'

    @property
    def reducible(self) -> bool:
        return bool(self.populations)

    @property
    def within_theorem(self) -> bool:
        """Whether every term is positive semi-definite, as the dependent CGMT assumes."""
        return not any(term.is_family for term in self.terms)


def named(letter: str, index: str = "") -> str:
    return f"{letter}_{index}" if index else letter


@lru_cache(maxsize=256)
def latent_variance(part: str = "") -> sp.Symbol:
    """ρ, or its part on a sector."""
    return Own(named("rho", part), positive=True)

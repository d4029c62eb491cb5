"""Writes the block of a setting as Kronecker terms. One builder serves numbers and symbols."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation, Identity, require_one_nonlinear
from ..augmentations.channel import Channel, Frame
from ..augmentations.mixup import Mixup
from ..augmentations.strength import Expansion
from ..basics import operators as op
from ..basics.inputs import Array, Scalar
from ..errors import NotCovered, TooLarge
from .family import Family, family_of, require_affordable
from .layout import MIXING, Layout, Meaning, Pattern, Signal, Term, latent_variance, named
from .parts import equal, normalised, parts_of, vanishes
from .populations import Populations
from .rows import Options, Rows
from .setting import Origin, Setting

_MAX_TERMS = 130


@dataclass(frozen=True, eq=False)
class Block:
    """A layout, with each term's Σ, each signal's c, the values of its symbols, and the rows of each origin."""

    layout: Layout
    matrices: dict[Term, Array | Family]
    vectors: dict[Signal, Array]
    numbers: dict[sp.Symbol, Scalar]
    rows: tuple[Rows, ...]


@dataclass(frozen=True, eq=False)
class _Carrier:
    """A term whose rows are linear in the original, by one of `gains`, and so carry its signal."""

    term: Term
    gains: Sequence[Array]
    projector: Array | None = None


def options_of(augmentation: Augmentation | None, p: Scalar, kept: bool = False) -> Options:
    """The plain augmentations that a row can get, with a kept original first. Mixup mixes unchanged originals."""
    maps, draws = (Identity() if augmentation is None or isinstance(augmentation, Mixup) else augmentation).branches(p)
    if len(maps) > 1:
        possible = np.flatnonzero((draws != 0).any(axis=0))
        maps, draws = [maps[index] for index in possible], draws[:, possible]
    if not kept:
        return Options(maps, draws)
    same = np.array([isinstance(option, Identity) for option in maps])
    changing = [option for option in maps if not isinstance(option, Identity)]
    return Options([Identity(), *changing], np.column_stack([draws[:, same].sum(axis=1), draws[:, ~same]]))


def sources_of(setting: Setting, frame: Frame) -> list[Channel]:
    """The unaugmented originals of each origin. Origins with one covariance share one object."""
    sources: list[Channel] = []
    for origin in setting.origins:
        twins = (x for x, other in zip(sources, setting.origins, strict=False) if _one_covariance(origin, other))
        sources.append(next(twins, None) or Channel.identity(frame, origin.covariance, setting.feature_law))
    return sources


def _one_covariance(first: Origin, second: Origin) -> bool:
    """Arrays count as one only if they are one object, which costs nothing to check."""
    arrays = isinstance(first.covariance, np.ndarray) or isinstance(second.covariance, np.ndarray)
    return first.covariance is second.covariance if arrays else first.covariance == second.covariance


def expansions_of(options: Options, sources: Sequence[Channel]) -> dict[Channel, list[Expansion]]:
    """The moments of each option, on each source."""
    found: dict[Channel, list[Expansion]] = {source: [] for source in sources}
    for source, expansions in found.items():
        for option in options.maps:
            expansions.append(option.expansion(source))
            if len(options.maps) > 2 and expansions[-1].channel.gain.ndim == 2:
                require_affordable(len(options.maps), source.frame.p)
    return found


@dataclass(eq=False)
class Builder:
    """Collects the terms and signals, and leaves out those that vanish.

    `directions` holds β* for a latent, and √p times its mean for each cluster.
    """

    setting: Setting
    frame: Frame
    directions: Sequence[Array]
    matrices: dict[Term, Array | Family] = field(default_factory=dict)
    vectors: dict[Signal, Array] = field(default_factory=dict)
    numbers: dict[sp.Symbol, Scalar] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.shares, augmentation = self.frame.shares, self.setting.augmentation
        self.mixup = augmentation if isinstance(augmentation, Mixup) else None
        if self.mixup:
            self.numbers[MIXING] = self.mixup.alpha
        if self.mixup and not self.setting.sizes.infinite:
            raise NotCovered(
                "a finite number of mixup partners couples the originals along a sparse graph, which is no block "
                "structure; take k=math.inf with average_copies=True, as fresh partners in every epoch do, or simulate"
            )

    def block(self, options: Options, sources: Sequence[Channel], moments: dict[Channel, list[Expansion]]) -> Block:
        if self.setting.origins[0].mean is None:
            self._latent("", sources[0].covariance)
        rows = (self._own_labels(),) if self.setting.own_labels else self._copies(options, sources, moments)
        if len(self.matrices) > _MAX_TERMS:
            raise TooLarge(
                f"this block has {len(self.matrices)} Kronecker terms, and the equations stop at {_MAX_TERMS}; "
                "take fewer clusters or options with noise of their own, or use simulate"
            )
        terms, sizes = tuple(self.matrices), self.setting.sizes
        populations = Populations(self.setting, terms, self.numbers).of(rows)
        if sizes.infinite and not populations:
            raise NotCovered(
                "k = inf needs copies whose means are multiples of one another, but for flipped or permuted "
                "coordinates; for shifts, mirrors and patches take a finite k"
            )
        layout = Layout(terms, tuple(self.vectors), populations, sizes, bool(self.setting.own_labels), bool(self.mixup))
        return Block(layout, self.matrices, self.vectors, self.numbers, rows)

    def _copies(
        self, options: Options, sources: Sequence[Channel], moments: dict[Channel, list[Expansion]]
    ) -> tuple[Rows, ...]:
        """Rows that keep their original's label. Clusters with one covariance share their terms."""
        origins = list(zip(self.setting.origins, sources, strict=True))
        copied = {source for origin, source in origins if origin.label != self.setting.sizes.uncopied}
        original = Options(options.maps[:1], np.ones((len(options.draws), 1)))  # a term that no row holds has no root
        by_source, found = {}, []
        for index, (source, expansions) in enumerate(moments.items()):
            used, suffix = options if source in copied else original, str(index + 1) * (len(moments) > 1)
            by_source[source] = self._terms(used, source, expansions[: len(used.maps)], suffix)
        for index, (origin, source) in enumerate(origins):
            rows, carriers = by_source[source]
            signals = [self._signal(index, carrier, source.covariance, len(carriers) > 1) for carrier in carriers]
            found.append(replace(rows, chance=origin.chance, label=origin.label, signals=tuple(filter(None, signals))))
        return tuple(found)

    def _terms(
        self, options: Options, source: Channel, expansions: Sequence[Expansion], suffix: str
    ) -> tuple[Rows, list[_Carrier]]:
        """Records the terms of one source; returns how the rows hold them, and which carry a signal."""
        channels, covariance = [expansion.channel for expansion in expansions], source.covariance
        require_one_nonlinear(channels)
        rows = Rows(options.draws, expansions)
        alike = len(expansions) == 1 and not suffix and not expansions[0].variables and not self.mixup
        if len(expansions) == 1:
            name, letter = ("C" + suffix, "C") if self.setting.augmentation else (suffix, "Sigma")
            term = Term(name, named(letter, suffix), Meaning.SHARED, Pattern.ONES if alike else Pattern.GIVEN)
            carriers = [_Carrier(term, [channels[0].gain])]
            if self._added(term, channels[0].shared):
                rows.shared[term] = [1]
        else:
            carriers = self._shared_terms(rows, channels, covariance, suffix)
        self._fresh_terms(rows, expansions, suffix, Pattern.IDENTITY if alike else Pattern.GIVEN)
        if self.mixup and self.mixup.coordinatewise:
            term = Term("D" + suffix, named("D", suffix), Meaning.FRESH)
            if self._added(term, op.diagonal(covariance).copy()):
                rows.fresh[term] = [1]
        return rows, carriers

    def _shared_terms(self, rows: Rows, channels: Sequence[Channel], covariance: Array, suffix: str) -> list[_Carrier]:
        """Semi-definite terms where the maps split into a few parts, and otherwise one family."""
        gains, carriers = [channel.gain for channel in channels], []
        parts = parts_of(gains, covariance, self.shares)
        if parts is None:
            if self.frame.symbolic:
                raise NotCovered("these maps have too many common eigenspaces to write in symbols")
            term = Term("ab" + suffix, named("Sigma", "ab" + suffix), Meaning.OPTIONS)
            self.matrices[term] = family_of(gains, covariance, self.shares)
            rows.families.append(term)
            carriers.append(_Carrier(term, gains))
        for index, part in enumerate(parts or ()):
            term = Term("C" + suffix, named("C", suffix), Meaning.SHARED)
            if part.projector is not None:
                name = suffix + "s" * bool(suffix) + str(index + 1)
                term = Term(name, named("Sigma", name), Meaning.SECTOR)
            if self._added(term, op.symmetric(op.sandwich(part.gain, covariance)), covariance):
                rows.shared[term] = part.factors
            carriers.append(_Carrier(term, [part.gain], part.projector))
        for index, channel in enumerate(channels):
            if self._added(term := Term("N" + suffix, named("N", suffix), Meaning.NONLINEAR), channel.common):
                rows.shared[term] = [int(other == index) for other in range(len(channels))]
        return carriers

    def _fresh_terms(self, rows: Rows, expansions: Sequence[Expansion], suffix: str, pattern: Pattern) -> None:
        """One term for all the noises that are multiples of one another."""
        noises = [
            (index, part)
            for index, expansion in enumerate(expansions)
            for part in expansion.fresh
            if not vanishes(part.matrix, self.shares)
        ]
        shapes: list[tuple[Array, list[Scalar]]] = []
        for index, part in noises:
            size, shape = normalised(part.matrix) if len(noises) > 1 else (1, part.matrix)
            factors = next((factors for known, factors in shapes if equal(known, shape)), None)
            if factors is None:
                shapes.append((shape, factors := [0] * len(expansions)))
            factors[index] += size if part.factor == 1 else size * part.factor
        for number, (shape, factors) in enumerate(shapes, 1):
            label = "n".join(filter(None, [suffix, str(number) * (len(shapes) > 1)]))
            term = Term("D" + label, named("D", label), Meaning.FRESH, pattern if len(shapes) == 1 else Pattern.GIVEN)
            self.matrices[term], rows.fresh[term] = shape, factors

    def _signal(self, index: int, carrier: _Carrier, covariance: Array, several: bool) -> Signal | None:
        """The vector along which a term's rows follow the latent, or have their mean."""
        origin, direction, term = self.setting.origins[index], self.directions[index], carrier.term
        along = direction if origin.mean is not None else op.apply(covariance, direction)
        vectors = np.array([op.apply(gain, along) for gain in carrier.gains])
        scale = 0.0 if self.frame.symbolic else op.size(along) * max(map(op.size, carrier.gains))
        if all(vanishes(vector, self.shares, scale) for vector in vectors):
            return None
        if term not in self.matrices:
            raise NotCovered("a cluster has a mean where it has no variance at all; give it a small covariance")
        name = "a" if term.is_family else term.name * several
        if origin.mean is not None:
            signal = Signal("s".join(filter(None, [str(index + 1), name])), term, None)
        elif carrier.projector is None:
            signal = Signal(name, term, latent_variance())
        else:
            signal = Signal(name, term, self._latent(term.name, op.product(carrier.projector, covariance)))
        self.vectors[signal] = vectors if term.is_family else vectors[0]
        return signal

    def _own_labels(self) -> Rows:
        given, (beta,) = self.setting.own_labels, self.directions
        rows, signals = Rows(np.eye(len(given[0].rows)), ()), []
        for index, covariance in enumerate(given):
            name, features = str(index + 1) * (len(given) > 1), self.frame.operator(covariance.features)
            term = Term(name, named("Sigma", name), Meaning.ROWS)
            if np.any(covariance.rows) and self._added(term, features):
                rows.given[term], vector = np.array(covariance.rows), op.apply(features, beta)
                if not vanishes(vector, self.shares):
                    signals.append(Signal(name, term, self._latent(name, features)))
                    self.vectors[signals[-1]] = vector
        return replace(rows, signals=tuple(signals))

    def _added(self, term: Term, matrix: Array, beside: Array | None = None) -> bool:
        """Records the term, unless it vanishes beside the other matrix."""
        scale = 0.0 if beside is None or self.frame.symbolic else op.size(beside)
        if present := not vanishes(matrix, self.shares, scale):
            self.matrices[term] = matrix
        return present

    def _latent(self, part: str, covariance: Array) -> sp.Symbol:
        """The symbol for the variance of the latent under this covariance, whose value is recorded."""
        (beta,), symbol = self.directions, latent_variance(part)
        self.numbers[symbol] = self.shares @ (beta * op.apply(covariance, beta))
        return symbol

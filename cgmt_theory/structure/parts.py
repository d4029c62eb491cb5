"""Splits a list of maps into a few parts, each of which every map only rescales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.inputs import Array, Scalar

_MAX_SECTORS = 17  # Cutout of one of 4×4 patches, and the rest of the image


@dataclass(frozen=True, eq=False)
class Part:
    """On the range of `projector` (everywhere, if it is None), map a acts as factors[a]·gain."""

    gain: Array
    factors: Sequence[Scalar]
    projector: Array | None = None


def vanishes(value: Array, shares: Array | None = None, scale: float = 0.0) -> bool:
    """Whether it is zero, beside `scale`, on every sector that has a share of the coordinates."""
    value = value if shares is None or len(shares) > _MAX_SECTORS or value.ndim > 1 else value[shares != 0]
    if value.dtype == object:
        return all(sp.expand(entry).is_zero for entry in value)
    return op.size(value) <= op.NEGLIGIBLE * scale


def normalised(value: Array) -> tuple[Scalar, Array]:
    """Its first entry that is not zero, and the rest over that; multiples of one another then have equal rests."""
    if value.dtype == object:
        first = next((entry for entry in value if not sp.expand(entry).is_zero), sp.S.One)
        return first, np.array([sp.cancel(sp.S(entry) / first) for entry in value], dtype=object)
    sizes = np.abs(value.ravel())
    first = float(value.flat[np.argmax(sizes > 1e-6 * sizes.max())]) or 1.0
    return first, value / first


def equal(first: Array, second: Array) -> bool:
    return vanishes(op.add(first, -second), scale=0.0 if first.dtype == object else op.size(first))


def parts_of(gains: Sequence[Array], covariance: Array, shares: Array) -> list[Part] | None:
    """Parts that are uncorrelated under `covariance`; None if there are not few."""
    acting = [index for index, gain in enumerate(gains) if not vanishes(gain, shares)]
    if len(acting) <= 1:
        return [Part(gains[index], [int(other == index) for other in range(len(gains))]) for index in acting]
    gains = [gain if gain.ndim > 1 else gain * (shares != 0).astype(int) for gain in gains]
    _, shape = normalised(gains[acting[0]])
    if all(equal(normalised(gains[index])[1], shape) for index in acting[1:]):
        return [Part(shape, [normalised(gain)[0] if index in acting else 0 for index, gain in enumerate(gains)])]
    return _by_eigenspace(gains, covariance)


def _by_eigenspace(gains: Sequence[Array], covariance: Array) -> list[Part] | None:
    """One part for each set of common eigenvectors on which the maps' eigenvalues are in the same proportion."""
    basis = None
    if any(gain.ndim == 2 for gain in gains):
        if not (found := op.common_basis(gains)):
            return None
        basis, gains = found
    table = np.stack(gains, axis=1)
    symbolic = table.dtype == object
    if symbolic:
        scales, lines = map(np.array, zip(*map(normalised, table), strict=True))
    else:
        scales = table[np.arange(len(table)), np.argmax(np.abs(table) > 1e-9 * op.size(table), axis=1)]
        lines = table / np.where(scales != 0, scales, 1)[:, None]
    parts, pending = list[Part](), (lines != 0).any(axis=1)
    while pending.any():
        line = lines[np.argmax(pending)]
        inside = (lines == line if symbolic else np.abs(lines - line) < 1e-10 * op.size(line)).all(axis=1)
        pending &= ~inside
        gain, projector = (
            x if basis is None else (basis * x) @ basis.T for x in (scales * inside.astype(int), 1 * inside)
        )
        if len(parts) == _MAX_SECTORS or not (symbolic or op.commute(projector, covariance)):
            return None
        parts.append(Part(gain, list(line if symbolic else line.round(14)), projector))
    return parts

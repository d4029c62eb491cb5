"""A model's covariances as numbers, in the cheapest basis that holds them."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.channel import Channel, Frame, NotInFrame
from ..basics import operators as op
from ..basics.inputs import Array
from ..model.model import Model
from . import blocks
from .blocks import Block

Constants = Mapping[Any, Array]


@dataclass(frozen=True, eq=False)
class Geometry:
    """The block's terms with Σ_new and β*, and any constants of the penalty, all in one basis.

    `variants` repeats it for each variant of moments that are known only approximately.
    """

    frame: Frame
    block: Block
    covariance: Array
    test_covariance: Array
    matrices: Constants
    vectors: Constants
    # In the frame, before any rotation by `basis`: the variance that non-Gaussian maps add, and the
    # share of the latent's variance that each coordinate carries (None for a constant β*).
    non_gaussian: Array | None
    latent_shares: Any
    variants: tuple["Geometry", ...] = ()
    amplification: float = 1.0
    basis: Array | None = field(default=None, repr=False)  # of a rotation that made the matrices diagonal

    @property
    def signal(self) -> float:
        return float(self.block.signal_of(self.covariance))

    @property
    def test_signal(self) -> float:
        return float(self.block.signal_of(self.test_covariance))


_FIELDS = (
    "p", "augmentation", "covariance", "test_covariance", "beta", "signal", "keep_original",
    "row_covariance", "terms", "label_mix", "distribution", "dependence", "data", "weights_differ_within_blocks",
)  # fmt: skip
_recent: OrderedDict[Hashable, tuple[Any, Geometry]] = OrderedDict()


def geometry(
    model: Model, matrices: Constants | None = None, vectors: Constants | None = None, coordinates: bool = False
) -> Geometry:
    """The geometry of a model without symbols. With `coordinates`, the basis is not rotated."""
    matrices, vectors = matrices or {}, vectors or {}
    parts = [getattr(model, name) for name in _FIELDS] + [*matrices.values(), *vectors.values()]
    # A sweep of k, m or λ meets the same arrays at every point. Holding `parts` keeps their ids unique.
    key = (*(part if isinstance(part, int | float | str) else id(part) for part in parts), *matrices, *vectors)
    key = (*key, coordinates, *(type(part) for part in parts))
    if key not in _recent:
        _recent[key] = parts, _in_cheapest_frame(model, matrices, vectors, coordinates)
        if len(_recent) > 2:
            _recent.popitem(last=False)
    return _recent[key][1]


def options_of(model: Model, p: Any) -> tuple[list[Augmentation], Array]:
    """The plain augmentations that a row can get, the kept original first, and their probabilities."""
    options, draws = (model.augmentation or Identity()).branches(p)
    possible = np.flatnonzero((draws != 0).any(axis=0))
    options, draws = [options[index] for index in possible], draws[:, possible]
    if model.keep_original:
        return [Identity(), *options], np.pad(draws, ((0, 0), (1, 0)))
    return options, draws


def block_of(model: Model, channels: Sequence[Channel], draws: Array, beta: Array) -> Block:
    frame = channels[0].frame
    if model.own_labels:
        terms = [(rows, frame.operator(features)) for rows, features in model.own_labels]
        return blocks.own_labels(terms, model.label_mix, beta, frame.shares)
    if len(channels) == 1:
        return blocks.copies(channels[0], beta, model.augmentation is not None, model.weights_differ_within_blocks)
    return blocks.choices(channels, draws, beta, ("O", "C") if model.keep_original and len(channels) == 2 else None)


def _frames(model: Model, coordinates: bool) -> Iterator[Frame]:
    augmentation = model.augmentation or Identity()
    split = augmentation.split(model.p)
    if split and not coordinates:
        yield Frame(model.p, split)
    plain = Frame(model.p)
    if not coordinates and (permuted := augmentation.blocks(model.p)):
        yield Frame(model.p, blocks=permuted)
    yield plain


def _in_cheapest_frame(model: Model, matrices: Constants, vectors: Constants, coordinates: bool) -> Geometry:
    for frame in _frames(model, coordinates):
        try:
            return in_frame(model, frame, matrices, vectors, rotate=not coordinates)
        except NotInFrame:
            continue
    raise NotInFrame  # only an unrounded share gets here


def in_frame(model: Model, frame: Frame, matrices: Constants, vectors: Constants, rotate: bool) -> Geometry:
    source = Channel.identity(frame, model.feature_covariance, model.feature_law)
    test_covariance = source.covariance if model.test_covariance is None else frame.operator(model.test_covariance)
    matrices = {key: frame.operator(value) for key, value in matrices.items()}
    vectors = {key: frame.vector(value) for key, value in vectors.items()}
    direction = model.beta_direction()
    beta = frame.constant_vector() if direction is None else frame.vector(direction)
    beta = beta * model.beta_scale(frame.shares @ (beta * op.apply(source.covariance, beta)))
    options, draws = options_of(model, model.p)
    channels = [option.after(source) for option in options]
    shares = non_gaussian = None
    if not frame.split and beta.any():
        plain = beta if not frame.blocks else frame.vector(beta)  # the reflection is its own inverse
        shares = np.abs(plain * op.apply(source.covariance, plain))
        shares /= shares.sum() or 1
        added = [part for x in channels if not x.gaussian for part in (x.common, x.fresh)]
        non_gaussian = op.add(*added) if added else None

    def assemble(channels: Sequence[Channel], rotate: bool) -> Geometry:
        block = block_of(model, channels, draws, beta)
        found = Geometry(frame, block, source.covariance, test_covariance, matrices, vectors, non_gaussian, shares)
        return _diagonalised(found) if rotate else found

    variants = tuple(
        replace(
            assemble([*channels[:index], variant, *channels[index + 1 :]], False), amplification=variant.amplification
        )
        for index, channel in enumerate(channels)
        for variant in channel.variants
    )
    return replace(assemble(channels, rotate), variants=variants)


def _diagonalised(found: Geometry) -> Geometry:
    """In the common eigenbasis of its matrices, if they are dense and have one."""
    block = found.block
    training = [*block.matrices.values(), *found.matrices.values()]
    if all(matrix.ndim == 1 for matrix in training):
        return found
    others = [found.covariance, found.test_covariance]
    common = op.common_basis(training + others) or op.common_basis(training)
    if not common:
        return found
    basis, spectra = common
    if len(spectra) == len(training):
        spectra += [op.sandwich(basis.T, matrix) for matrix in others]
    values = iter(spectra)
    rotated = replace(
        block,
        beta=block.beta @ basis,
        matrices={name: next(values) for name in block.matrices},
        vectors={name: vector @ basis for name, vector in block.vectors.items()},
    )
    return replace(
        found,
        block=rotated,
        matrices={key: next(values) for key in found.matrices},
        vectors={key: vector @ basis for key, vector in found.vectors.items()},
        covariance=next(values),
        test_covariance=next(values),
        basis=basis,
    )

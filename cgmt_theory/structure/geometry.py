"""A model's covariances as numbers, in the cheapest basis that holds them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..augmentations.channel import Channel, Frame
from ..basics import operators as op
from ..basics.inputs import Array, NotInFrame
from ..model.model import Model
from .blocks import Block, Builder, expansions_of, options_of, sources_of
from .layout import latent_variance
from .setting import Origin, Setting, same
from .testing import TestPoints, pooled, test_points


@dataclass(frozen=True, eq=False)
class Constants:
    """The arrays of a changed Lagrangian, and whether it has a term that depends on the basis, as a lasso does."""

    matrices: Mapping[sp.Basic, Array] = field(default_factory=dict)
    vectors: Mapping[sp.Basic, Array] = field(default_factory=dict)
    separable: bool = False

    def mapped(self, matrix: Callable[[Array], Array], vector: Callable[[Array], Array]) -> "Constants":
        matrices = {key: matrix(x) for key, x in self.matrices.items()}
        return Constants(matrices, {key: vector(x) for key, x in self.vectors.items()}, self.separable)


@dataclass(frozen=True, eq=False)
class Arrays:
    """All that the traces of the equations hold, in one basis."""

    block: Block
    test_vector: Array
    test_covariance: Array
    penalty: Array | None
    constants: Constants
    basis: Array | None = field(default=None, repr=False)  # of a rotation of the frame that made them diagonal


@dataclass(frozen=True, eq=False)
class Variant:
    """The arrays under another estimate of moments that are known only approximately."""

    arrays: Arrays
    amplification: float


@dataclass(frozen=True, eq=False)
class Geometry:
    """`beta` (β*; None for a mixture) and `tests` are in the frame, and `arrays` may be rotated further."""

    frame: Frame
    arrays: Arrays
    beta: Array | None
    tests: Sequence[TestPoints]
    gaussian: bool  # whether each option maps Gaussian originals to jointly Gaussian rows
    variants: tuple[Variant, ...]
    unrotated: Arrays
    channels: tuple[Mapping[tuple[Augmentation, ...], Channel], ...]  # by origin, and by an option's steps
    ingredients: tuple[object, ...] = ()

    @property
    def block(self) -> Block:
        return self.arrays.block

    @property
    def signal(self) -> float:
        """ρ; for a mixture, the mean of ‖θ‖² over the clusters."""
        return self.test_signal if self.beta is None else float(self.block.numbers[latent_variance()])

    @cached_property
    def test_signal(self) -> float:
        beta, shares = self.beta, self.frame.shares
        return float(sum(x.chance * (shares @ (x.along * (x.along if beta is None else beta))) for x in self.tests))


def geometry(
    model: Model, constants: Constants | None = None, coordinates: bool = False, previous: Geometry | None = None
) -> Geometry:
    """The geometry of a model without symbols. With `coordinates`, the basis is that of the p features.

    A sweep passes its `previous` one, which serves again if only k, m or a penalty's size has changed.
    """
    setting, constants = Setting.of(model), constants or Constants()
    given = (*constants.matrices.items(), *constants.vectors.items(), constants.separable)
    ingredients = (setting, model.p, model.beta, model.signal, given, coordinates)
    if previous and same(previous.ingredients, ingredients):
        return previous
    plain = previous and not (previous.frame.split or previous.frame.blocks)
    if coordinates and previous and plain and same(previous.ingredients[:-1], ingredients[:-1]):
        return replace(previous, arrays=previous.unrotated, ingredients=ingredients)
    for frame in _frames(setting, model.p, coordinates):
        try:
            found = _in_frame(model, setting, frame, constants)
        except NotInFrame:
            continue
        arrays = found.arrays
        if not (coordinates or constants.separable or frame.split):
            arrays = _diagonalised(arrays, previous.arrays.basis if previous else None)
        variants = (*found.variants, *_test_variants(found.tests, arrays))
        return replace(found, arrays=arrays, variants=variants, ingredients=ingredients)
    raise NotInFrame  # only an unrounded share gets here


def _frames(setting: Setting, p: int, coordinates: bool) -> Iterator[Frame]:
    """The cheapest first."""
    if not coordinates and (split := setting.split(p)):
        yield Frame(p, split)
    if not coordinates and (permuted := setting.all_maps.blocks(p)):
        yield Frame(p, blocks=permuted)
    yield Frame(p)


def _in_frame(model: Model, setting: Setting, frame: Frame, constants: Constants) -> Geometry:
    """Raises `NotInFrame` if the frame cannot hold some array of the model."""
    sources = sources_of(setting, frame)
    constants = constants.mapped(frame.operator, frame.vector)
    beta = None if model.clusters else _beta(model, sources[0], constants.separable)
    directions = [_mean(origin, frame) for origin in setting.origins] if beta is None else [beta]
    options = options_of(setting.augmentation, model.p, setting.sizes.kept)
    moments, tests = expansions_of(options, sources), test_points(setting, frame, sources, directions)
    penalty = None if setting.penalty is None else frame.operator(setting.penalty)
    arrays = Arrays(
        Builder(setting, frame, directions).block(options, sources, moments), *pooled(tests), penalty, constants
    )
    variants = []
    for source, expansions in moments.items():
        for index, expansion in enumerate(expansions):
            for varied in expansion.variants:
                others = moments | {source: [*expansions[:index], varied, *expansions[index + 1 :]]}
                block = Builder(setting, frame, directions).block(options, sources, others)
                variants.append(Variant(replace(arrays, block=block), varied.channel.amplification))
    gaussian = all(x.channel.gaussian for expansions in moments.values() for x in expansions)
    channels = tuple(
        {option.steps: x.channel for option, x in zip(options.maps, moments[source], strict=True) if not x.variables}
        for source in sources
    )
    return Geometry(frame, arrays, beta, tests, gaussian, tuple(variants), arrays, channels)


def _test_variants(tests: Sequence[TestPoints], arrays: Arrays) -> Iterator[Variant]:
    """In the basis of `arrays`."""
    for index, points in enumerate(tests):
        for vector, matrix, amplification in points.variants:
            varied = replace(points, vector=vector, matrix=matrix)
            vector, matrix = pooled([*tests[:index], varied, *tests[index + 1 :]])
            if arrays.basis is not None:
                vector, matrix = vector @ arrays.basis, op.sandwich(arrays.basis.T, matrix)
            yield Variant(replace(arrays, test_vector=vector, test_covariance=matrix), amplification)


def _beta(model: Model, source: Channel, separable: bool) -> Array:
    """β*, scaled to the model's signal."""
    frame, direction = source.frame, model.beta_direction()
    if direction is None:
        beta = frame.constant_vector()
    elif frame.split and len(frame.split.shares) == 1 and not separable:  # only its norm matters
        beta = np.sqrt([direction @ direction / len(direction)])
    else:
        beta = frame.vector(direction)
    return beta * model.beta_scale(frame.shares @ (beta * op.apply(source.covariance, beta)))


def _mean(origin: Origin, frame: Frame) -> Array:
    """√p times a cluster's mean."""
    if isinstance(origin.mean, np.ndarray):
        return frame.vector(origin.mean) * frame.p**0.5
    return origin.mean * frame.constant_vector()


def _diagonalised(arrays: Arrays, guess: Array | None) -> Arrays:
    """In the common eigenbasis of the training matrices, if they are dense and have one."""
    block, constants = arrays.block, arrays.constants
    penalties = [] if arrays.penalty is None else [arrays.penalty]
    training = [*block.matrices.values(), *constants.matrices.values(), *penalties]
    plain = [matrix for matrix in training if isinstance(matrix, np.ndarray)]
    if len(plain) < len(training) or all(matrix.ndim == 1 for matrix in plain):
        return arrays
    common = op.common_basis([*plain, arrays.test_covariance], guess) or op.common_basis(plain, guess)
    if not common:
        return arrays
    basis, spectra = common
    values = iter(spectra)
    block = replace(
        block,
        matrices={term: next(values) for term in block.matrices},
        vectors={signal: vector @ basis for signal, vector in block.vectors.items()},
    )
    constants = constants.mapped(lambda _: next(values), lambda vector: vector @ basis)
    penalty = None if arrays.penalty is None else next(values)
    test = spectra[-1] if len(spectra) > len(plain) else op.sandwich(basis.T, arrays.test_covariance)
    return Arrays(block, arrays.test_vector @ basis, test, penalty, constants, basis)

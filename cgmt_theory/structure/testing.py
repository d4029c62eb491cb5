"""The law of a test point, which may be an average of augmented copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..augmentations.augmentation import averaged, require_one_nonlinear
from ..augmentations.channel import Channel, Frame
from ..augmentations.strength import Expansion
from ..basics import operators as op
from ..basics.inputs import Array, Scalar
from .blocks import options_of
from .setting import Setting


@dataclass(frozen=True, eq=False)
class TestPoints:
    """The test points of one origin, before any augmentation, and the options that their copies draw.

    `along` is Σ_new·β* for a latent, and √p times the mean for a cluster. After averaging over the copies,
    it has become `vector`, and the covariance `matrix`. If the moments were estimated, `variants` has those two
    under other estimates, each with its amplification.
    """

    chance: Scalar
    label: int
    covariance: Array
    along: Array
    expansions: Sequence[Expansion]
    draws: Array
    vector: Array
    matrix: Array
    variants: Sequence[tuple[Array, Array, float]] = ()

    @property
    def gaussian(self) -> bool:
        """Whether the score is Gaussian as it is, and not only given the copies' types and strengths."""
        return np.count_nonzero(self.draws) == len(self.draws) and not any(x.variables for x in self.expansions)


def test_points(
    setting: Setting, frame: Frame, sources: Sequence[Channel], directions: Sequence[Array]
) -> list[TestPoints]:
    found = []
    for origin, source, direction in zip(setting.origins, sources, directions, strict=True):
        if setting.test_covariance is not None:
            source = Channel.identity(frame, setting.test_covariance, setting.feature_law)
        along = direction if origin.mean is not None else op.apply(source.covariance, direction)
        law = origin.chance, origin.label, source.covariance, along
        if setting.test_augmentation is None:
            found.append(TestPoints(*law, (), np.ones((1, 1)), along, source.covariance))
            continue
        options = options_of(setting.test_augmentation, frame.p)
        channels = [option.after(source) for option in options.maps]
        mean = partial(_mean_of_copies, source, along, options.draws, setting.test_copies)
        variants = [
            (*mean([*channels[:index], varied, *channels[index + 1 :]]), varied.amplification)
            for index, channel in enumerate(channels)
            for varied in channel.variants
        ]
        expansions = [option.expansion(source) for option in options.maps]
        found.append(TestPoints(*law, expansions, options.draws, *mean(channels), variants))
    return found


def _mean_of_copies(
    source: Channel, along: Array, draws: Array, copies: Scalar, options: Sequence[Channel]
) -> tuple[Array, Array]:
    """What becomes of `along` and of the covariance."""
    slots = [averaged(source, options, chances) for chances in draws]
    require_one_nonlinear(slots)
    gain = op.add(*(slot.gain for slot in slots)) / len(slots)
    noise = op.add(*(op.add(x.common / len(slots), x.fresh / copies) for x in slots)) / len(slots)
    return op.apply(gain, along), op.add(op.sandwich(gain, source.covariance), noise)


def pooled(points: Sequence[TestPoints]) -> tuple[Array, Array]:
    """c_new and Σ_new, which give `overlap` and `variance`: means over the clusters, the first signed by label."""
    if len(points) == 1 and not points[0].label:
        return points[0].vector, points[0].matrix
    return op.add(*(x.chance * x.label * x.vector for x in points)), op.add(*(x.chance * x.matrix for x in points))

"""What decides the law of a block, taken from a model: with its numbers, or with symbols in their place."""

import math
from dataclasses import dataclass

import numpy as np

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.channel import Split
from ..augmentations.combine import Compose
from ..basics.inputs import Array, Scalar
from ..basics.laws import Empirical
from ..model.model import Model
from .layout import Sizes

Operator = Scalar | Array  # a multiple of the identity, a diagonal or a matrix
Table = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Origin:
    """The originals of a cluster; or all of them, with the label 0 and no mean, if a latent gives the labels."""

    chance: Scalar
    label: int
    covariance: Operator
    mean: Operator | None = None


@dataclass(frozen=True)
class RowCovariance:
    """One term of a block whose rows have their own labels."""

    rows: Table
    features: Operator


class _Together(Compose):
    """Maps that are never applied in turn, so that they may share a drawn strength, and one may be mixup."""

    def __init__(self, *members: Augmentation) -> None:
        self._set(members=members)


@dataclass(frozen=True)
class Setting:
    """It can be hashed if it holds no array."""

    origins: tuple[Origin, ...]
    feature_law: str | Empirical
    augmentation: Augmentation | None
    test_augmentation: Augmentation | None
    test_copies: Scalar
    test_covariance: Operator | None
    penalty: Operator | None
    sizes: Sizes
    row_weights: Table | None  # if they differ within a block: a line for all blocks, or one for each
    own_labels: tuple[RowCovariance, ...]
    label_mix: Table | None

    @classmethod
    def of(cls, model: Model) -> "Setting":
        clusters = tuple(Origin(x.probability, x.label, x.covariance, x.mean) for x in model.clusters)
        infinite, uneven = model.k == math.inf, model.weights_differ_within_blocks
        by_class = model.copies(1) != model.copies(-1)
        return cls(
            origins=clusters or (Origin(1, 0, model.feature_covariance),),
            feature_law=model.feature_law,
            augmentation=model.augmentation,
            test_augmentation=model.test_augmentation,
            test_copies=model.test_copies,
            test_covariance=model.test_covariance,
            penalty=model.penalty,
            sizes=Sizes(
                infinite=infinite,
                kept=model.keep_original and not infinite,  # among infinitely many copies it has no weight
                by_class=by_class,
                class_weighted=model.class_weights is not None or (by_class and model.average_copies),
                block_weighted=model.weights is not None and not uneven,
                uncopied=next((label for label in (1, -1) if not model.copies(label)), None),
            ),
            row_weights=_table(model.row_weights) if uneven else None,
            own_labels=tuple(RowCovariance(_table(rows), features) for rows, features in model.own_labels),
            label_mix=None if model.label_mix is None else _table(model.label_mix),
        )

    @property
    def all_maps(self) -> Augmentation:
        """The training and test augmentations together, whose moments a frame must hold."""
        training = self.augmentation or Identity()
        return _Together(training, self.test_augmentation) if self.test_augmentation else training

    def split(self, p: Scalar) -> Split | None:
        """A few sectors on which every moment is constant; None if there are none, as with any array."""
        operators = [self.test_covariance, self.penalty, *(term.features for term in self.own_labels)]
        operators += [x for origin in self.origins for x in (origin.covariance, origin.mean)]
        return None if any(isinstance(x, np.ndarray) for x in operators) else self.all_maps.split(p)


def _table(values: Array) -> Table:
    return tuple(map(tuple, values.tolist()))


def same(first: object, second: object) -> bool:
    """Equality that takes two arrays for equal only if they are one object, and so costs nothing."""
    if first is second or type(first) is not type(second) or isinstance(first, np.ndarray):
        return first is second
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, Setting | Origin | RowCovariance):
        return all(map(same, vars(first).values(), vars(second).values()))
    return bool(first == second)

"""Real blocks beside Gaussian ones with the same moments, drawn so that the two differ as little as they can."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..augmentations import strength
from ..augmentations.augmentation import Augmentation, Identity, Sampler, Scalable, augment_chosen
from ..augmentations.channel import Channel
from ..augmentations.combine import OneOf
from ..augmentations.linear import Surrogate, gaussian_sampler
from ..augmentations.mixup import Mixup
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS
from ..model.model import Model
from .data import origins_of
from .origins import Origin

Known = Mapping[tuple[Augmentation, ...], Channel]  # the moments of options, by their steps

_STRENGTH_NODES = 3
_FEWEST_CENTRED = 50  # rows; centring fewer would make them noticeably more Gaussian


class Blocks(NamedTuple):
    """The regression's rows by block, row and coordinate, and P(y = +1) for each of a block's labels."""

    rows: Array
    positive: Array


class Pair(NamedTuple):
    """`weights` holds the ω of each row if its label is +1, and if it is −1."""

    real: Blocks
    gaussian: Blocks
    weights: tuple[Array, Array]


def applied(augmentation: Augmentation | None) -> Iterator[Augmentation]:
    """Its parts, but for those that only lend their moments to a `Surrogate`."""
    parts = augmentation.parts() if augmentation else iter(())
    for part in parts:
        if isinstance(part, Surrogate):
            for _ in part.original.parts():
                next(parts)
        else:
            yield part


def keeps_gaussian(augmentation: Augmentation | None) -> bool:
    """Whether it maps Gaussian rows to Gaussian rows, given the choices and strengths that it draws."""
    return all(part.keeps_gaussian for part in applied(augmentation))


class Pairs:
    """Draws pairs of blocks that share their originals and all that the theory conditions on.

    At most `most_copies` copies stand in for the model's k, with their weight scaled up. Moments that are `known`
    for each origin are not computed again.
    """

    def __init__(self, model: Model, beta: Array | None, most_copies: int, known: Sequence[Known] = ()) -> None:
        self.model, self.beta = model, beta
        self.mixup = model.augmentation if isinstance(model.augmentation, Mixup) else None
        if self.mixup or not (model.augmentation or model.own_labels or model.weights_differ_within_blocks):
            most_copies = 1
        k = max(model.copies(1), model.copies(-1))
        self.copies = int(k if model.own_labels else min(k, most_copies))
        self.kept = model.keep_original and model.k != math.inf
        self.size = self.copies + self.kept
        augmentation = Identity() if self.mixup else model.augmentation or Identity()
        options, self.chances = _at_nodes(augmentation).branches(model.p)
        self.origins = [Origin(model, cluster) for cluster in origins_of(model)]
        self.maps: list[list[_Map]] = []
        for index, origin in enumerate(self.origins):
            twin = next(j for j, x in enumerate(self.origins) if x.cluster.covariance is origin.cluster.covariance)
            own = known[index] if known else {}
            self.maps.append(self.maps[twin] if twin < index else [_Map.of(x, origin.source, own) for x in options])

    def draw(self, count: int, rng: Generator) -> Pair:
        """So many blocks of each kind; at least 2."""
        model = self.model
        period = int(model.mean_copies) if model.weights_differ_within_blocks else len(self.chances)
        first = rng.integers(1 if model.own_labels else period, size=(count, 1))
        places = (first + np.arange(self.copies)) % period
        limits = self.chances.astype(float).cumsum(1)[places % len(self.chances), :-1]
        choices = (rng.random((*places.shape, 1)) > limits).sum(2)
        origins = rng.choice(len(self.origins), count, p=[origin.cluster.probability for origin in self.origins])
        rows = np.empty((2, count, self.size, model.p))
        positive = np.empty((2, count, self._labels))
        for index in np.unique(origins):
            chosen, origin = origins == index, self.origins[index]
            originals = _paired_originals(origin, chosen.sum(), rng)
            positive[:, chosen] = origin.positive_in_blocks(originals, self.beta)
            blocks = originals if model.own_labels else self._copies(originals, choices[chosen], index, rng)
            rows[:, chosen] = np.concatenate([originals, blocks], axis=2) if self.kept else blocks
        if self.mixup:
            variances = sum(x.cluster.probability * op.diagonal(x.source.covariance) for x in self.origins)
            rows, positive = _mixed(self.mixup, rows, positive, np.asarray(variances), rng)
        rows /= math.sqrt(model.p)
        given = model.row_weights[rng.integers(len(model.row_weights), size=count)]
        weights = self._weights(given, places, 1), self._weights(given, places, -1)
        return Pair(Blocks(rows[0], positive[0]), Blocks(rows[1], positive[1]), weights)

    @property
    def _labels(self) -> int:
        """The number of labels in a block."""
        if not self.model.own_labels:
            return 1
        return self.size if self.model.label_mix is None else len(self.model.label_mix)

    def _copies(self, originals: Array, choices: Array, origin: int, rng: Generator) -> Array:
        """Both kinds of copy of an option get the same draws."""
        copies = np.repeat(originals, self.copies, axis=2)
        for index in np.unique(choices):
            chosen, (samplers, whole), seed = choices == index, self.maps[origin][index], rng.integers(2**63)
            for of_kind, sampler in zip(copies, samplers, strict=True):
                augment_chosen(sampler, of_kind, chosen, np.random.default_rng(seed), whole)
        return copies

    def _weights(self, given: Array, places: Array, label: int) -> Array:
        """ω for each row, with the copies that stand in for all k scaled up, and those past the label's k at 0."""
        model = self.model
        used = min(k := model.copies(label), self.copies)
        scale = (np.arange(self.copies) < used) * (1 if k == math.inf else k) / max(used, 1)
        weights = scale * np.take_along_axis(given, (places + model.keep_original) % given.shape[1], 1)
        return model.class_weight(label) * (np.hstack([given[:, :1], weights]) if self.kept else weights)


class _Map(NamedTuple):
    """One option's real and Gaussian samplers, and whether they need all copies of an original at once."""

    samplers: tuple[Sampler, Sampler]
    whole: bool

    @classmethod
    def of(cls, option: Augmentation, source: Channel, known: Known) -> "_Map":
        real, whole = option.sampler(source), any(part.shares_noise for part in option.parts())
        if keeps_gaussian(option):
            return cls((real, real), whole)
        channel = known.get(option.steps) or option.after(source)
        return cls((real, gaussian_sampler(channel)), whole or bool(channel.common.any()))


def _paired_originals(origin: Origin, count: int, rng: Generator) -> Array:
    """By kind (real, Gaussian), block, row and coordinate."""
    model, mean = origin.model, origin.mean
    originals = origin.originals(_paired(model.distribution, (count, len(x), model.p), rng) for x, _ in origin.roots)
    originals = np.broadcast_to(originals, (2, *originals.shape[1:])).copy()
    if model.data is not None:
        data = model.data[model.data_labels == origin.cluster.label] if origin.cluster.label else model.data
        # The cluster's mean is that of its rows, less what is noise in it.
        originals[0, :, 0] = data[rng.integers(len(data), size=count)] + (mean - data.mean(0))
        if count >= _FEWEST_CENTRED:  # the two kinds share no originals here, but can share their exact mean
            originals = mean + (originals - originals.mean(1, keepdims=True)) * math.sqrt(count / (count - 1))
    return originals


def _paired(distribution: str, shape: tuple[int, ...], rng: Generator) -> Array:
    """Standardised entries, and then, unless they are normal, normals of the same ranks, which are close to them."""
    standard = DISTRIBUTIONS[distribution](rng, (1, *shape))
    if distribution == "gaussian":
        return standard
    normals = np.empty(standard.shape)
    normals.flat[np.argsort(standard, axis=None)] = np.sort(rng.standard_normal(standard.size))
    return np.concatenate([standard, normals])


def _at_nodes(augmentation: Augmentation) -> Augmentation:
    """With each drawn strength as a choice among the nodes of a Gauss rule, whose moments are then fixed."""
    if not augmentation.variables:
        return augmentation
    if not isinstance(augmentation, Scalable):
        return augmentation.map_fields(_at_nodes)
    variables, value = augmentation.variables, strength.in_values(augmentation.strength)
    rules = (zip(*x.rule(list(map(float, x.parameters)), _STRENGTH_NODES), strict=True) for x in variables)
    paths = list(itertools.product(*rules))
    values = ({x.symbol: point for x, (point, _) in zip(variables, path, strict=True)} for path in paths)
    members = [augmentation.at(float(value.xreplace(at))) for at in values]
    return OneOf(members, [math.prod(weight for _, weight in path) for path in paths])


def _mixed(mixup: Mixup, rows: Array, positive: Array, variances: Array, rng: Generator) -> tuple[Array, Array]:
    """Each row mixed with that of the block before it. One mixed row then stands for an original's many."""
    share = rng.beta(mixup.alpha, mixup.alpha, (rows.shape[1], 1))
    partners = np.roll(rows, 1, axis=1)
    mixed = partners + share[..., None] * (rows - partners)
    if mixup.coordinatewise:
        mixed[0] = np.where(rng.random(rows[0].shape) < share[..., None], rows[0], partners[0])
        spread = np.sqrt(2 * share * (1 - share) * variances)
        mixed[1] += spread[:, None] * rng.standard_normal(rows[1].shape)
    return mixed, share * positive + (1 - share) * np.roll(positive, 1, axis=1)

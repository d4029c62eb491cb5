"""The law of the originals of one cluster, or of all of them if a latent gives the labels."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ..augmentations.augmentation import in_coordinates
from ..basics import operators as op
from ..basics.inputs import Array
from ..model.labels import positive_chance
from ..model.mixture import Cluster
from ..model.model import Model


class Origin:
    """With a latent, the label of `cluster` is 0. `mean_label` counts the label noise."""

    def __init__(self, model: Model, cluster: Cluster) -> None:
        self.model, self.cluster, self.mean = model, cluster, cluster.mean_vector(model.p)
        self.source = in_coordinates(model.p, cluster.covariance, model.feature_law)
        self.mean_label = cluster.label * (1 - 2 * model.label_noise)

    @cached_property
    def roots(self) -> list[tuple[Array, Array]]:
        """The square roots of each term's covariance between rows, and between features."""
        terms = self.model.own_labels or [(np.ones((1, 1)), self.cluster.covariance)]
        return [(op.power(rows, 0.5), op.power(np.atleast_1d(features), 0.5)) for rows, features in terms]

    def originals(self, standard: Iterable[Array]) -> Array:
        """By block, row and coordinate, from standardised entries of that shape for each term."""
        return self.mean + sum(rows @ op.apply(root, z) for (rows, root), z in zip(self.roots, standard, strict=True))

    def latents(self, rows: Array, beta: Array | None) -> Array:
        """One for each row. In a cluster, the label serves as the latent."""
        if self.cluster.label:
            return np.full(rows.shape[:-1], self.mean_label)
        return rows @ beta / math.sqrt(self.model.p)

    def positive(self, latents: Array) -> Array:
        """P(y = +1) at each latent."""
        if self.cluster.label:
            return (1 + latents) / 2
        return positive_chance(self.model.link, latents + self.model.offset)

    def positive_in_blocks(self, originals: Array, beta: Array | None) -> Array:
        """P(y = +1) for each label of each block."""
        latents, mix = self.latents(originals, beta), self.model.label_mix
        return self.positive(latents if mix is None else latents @ mix.T)

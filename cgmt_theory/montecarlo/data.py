"""Draws training sets, with the real augmentations."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ..augmentations.augmentation import Identity, in_coordinates
from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS
from ..errors import InvalidInput, NotCovered, TooLarge
from ..model.losses import probability_link
from ..model.model import Model

MAX_ENTRIES = 2 * 10**8  # of the design matrix: 1.6 GB, and a fit needs about twice that


class Dataset(NamedTuple):
    """The regression's rows (already divided by √p), block by block, their ±1 labels and their weights."""

    rows: Array
    labels: Array
    weights: Array
    beta: Array
    held_out: Array | None = None  # the rows of the user's data that were not drawn


class Source:
    """All that the trials of a model share."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise InvalidInput(f"simulation needs a Model, not {type(model).__name__}")
        self.model = model = model.bound
        if model.k == math.inf:
            raise NotCovered("k = inf cannot be simulated; take a large k with average_copies=True")
        if (entries := model.m * model.rows * model.p) > MAX_ENTRIES:
            raise TooLarge(
                f"a trial would hold {entries:.1e} numbers, and simulation stops at {MAX_ENTRIES:.0e}; "
                "scale m and p down together, or lower k"
            )
        if model.data is not None and model.m > len(model.data):
            raise InvalidInput(f"m = {model.m} is more than the {len(model.data)} rows of data")
        source = in_coordinates(model.p, model.feature_covariance, model.feature_law)
        self.covariance = source.covariance
        direction = model.beta_direction()
        beta = np.ones(model.p) if direction is None else direction
        self.beta = beta * model.beta_scale(float(beta @ op.apply(self.covariance, beta)) / model.p)
        self.augment = (model.augmentation or Identity()).sampler(source)
        terms = model.own_labels or [(np.ones((1, 1)), self.covariance)]
        self.roots = [(op.power(rows, 0.5), op.power(source.frame.operator(x), 0.5)) for rows, x in terms]

    def draw(self, rng: Generator) -> Dataset:
        model = self.model
        originals: Any
        held_out = None
        if model.data is None:
            originals = sum(rows @ op.apply(root, self._standard(len(rows), rng)) for rows, root in self.roots)
        else:
            shuffled = rng.permutation(model.data)
            originals, held_out = shuffled[: model.m, None], shuffled[model.m :]
        latents = originals @ self.beta / math.sqrt(model.p)
        if model.label_mix is not None:
            latents = latents @ model.label_mix.T
        labels = np.where(rng.random(latents.shape) < probability_link(model.link).value(latents), 1.0, -1.0)
        rows = originals if model.own_labels else self.augment(np.repeat(originals, model.k, axis=1), rng)
        if model.keep_original:
            rows = np.concatenate([originals, rows], axis=1)
        rows /= math.sqrt(model.p)
        labels, weights = (np.broadcast_to(x, rows.shape[:2]).ravel() for x in (labels, model.row_weights))
        return Dataset(rows.reshape(-1, model.p), labels, weights, self.beta, held_out)

    def _standard(self, rows: int, rng: Generator) -> Any:
        """Of shape (m, rows, p), with uncorrelated coordinates of variance 1."""
        model = self.model

        def independent(count: int) -> Array:
            return DISTRIBUTIONS[model.distribution](rng, (count, rows, model.p))

        return model.dependence.draw(independent, model.m, rng) if model.dependence else independent(model.m)


def draw(model: Model, seed: int = 0) -> Dataset:
    """One training set."""
    return Source(model).draw(np.random.default_rng(inputs.whole("seed", seed, 0)))

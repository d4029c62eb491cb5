"""Draws training sets, with the real augmentations."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from ..augmentations.augmentation import Identity
from ..augmentations.mixup import Mixup
from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS
from ..errors import InvalidInput, NotCovered, TooLarge
from ..model.mixture import Cluster
from ..model.model import Model
from .origins import Origin

MAX_ENTRIES = 2 * 10**8  # of the design matrix: 1.6 GB, and a fit needs about twice that
_ENTRIES_OF_A_MIX = 20  # what a fit holds for one row of plain mixup, which is never formed


class Dataset(NamedTuple):
    """One training set.

    Attributes
    ----------
    rows : the regression's rows, already divided by √p, block by block.
    labels, weights : ±1 and ω, class weights included, for each term of the loss.
    beta : β*; zero for a mixture.
    held_out : the numbers of the rows of the user's data that were not drawn.
    mixing : for mixup, a sparse matrix: the loss has a term for each row of `mixing @ rows`. Every mixed row
        comes twice, once with each of its labels.

    >>> import cgmt_theory as ct
    >>> ct.montecarlo.draw(ct.Model(m=20, p=5, k=3)).labels.shape
    (60,)
    """

    rows: Array
    labels: Array
    weights: Array
    beta: Array
    held_out: Array | None = None
    mixing: sparse.csr_array | None = None

    @property
    def size(self) -> int:
        """The number of training rows."""
        return len(self.labels) if self.mixing is None else len(self.labels) // 2

    def margins(self, beta: Array, intercept: float = 0.0) -> Array:
        """y·score for each term of the loss."""
        scores = self.rows @ beta + intercept
        return self.labels * (scores if self.mixing is None else self.mixing @ scores)


def origins_of(model: Model) -> tuple[Cluster, ...]:
    """The laws that an original may come from. With a latent there is one, whose label 0 stands for either."""
    return model.mixture.clusters if model.mixture else (Cluster(0, 1.0, 0.0, model.feature_covariance),)


class Source:
    """All that the trials of a model share."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise InvalidInput(f"simulation needs a Model, not {type(model).__name__}")
        self.model = model = model.bound
        _require_feasible(model)
        self.origins = [Origin(model, cluster) for cluster in origins_of(model)]
        channels = [origin.source for origin in self.origins]
        direction = model.beta_direction()
        beta = np.ones(model.p) if direction is None else direction
        signal = float(beta @ op.apply(channels[0].covariance, beta)) / model.p
        self.beta = beta * (0.0 if model.mixture else model.beta_scale(signal))
        self.mixup = model.augmentation if isinstance(model.augmentation, Mixup) else None
        self.samplers = [] if self.mixup else [(model.augmentation or Identity()).sampler(x) for x in channels]
        self.class_weights = model.class_weight(1), model.class_weight(-1)

    def draw(self, rng: Generator) -> Dataset:
        model = self.model
        held_out = None
        if model.data is None:
            origin, originals = self._originals(rng)
        else:
            drawn, held_out = np.split(rng.permutation(len(model.data)), [int(model.m)])
            origin = np.zeros(len(drawn), int) if model.data_labels is None else 1 * (model.data_labels[drawn] < 0)
            originals = model.data[drawn, None]
        chances = [x.positive_in_blocks(originals, self.beta) for x in self.origins]
        positive = np.array(chances)[origin, np.arange(len(origin))]
        labels = np.where(rng.random(positive.shape) < positive, 1.0, -1.0)
        mixing = None
        if self.mixup:
            rows, labels, weights, mixing = _mixed(self.mixup, originals[:, 0], labels[:, 0], model.k, rng)
        else:
            rows, labels, weights = self._copied(origin, originals, labels, rng)
        weights = weights * np.where(labels > 0, *self.class_weights)
        rows /= math.sqrt(model.p)
        return Dataset(rows, labels, weights, self.beta, held_out, mixing)

    def _originals(self, rng: Generator) -> tuple[Array, Array]:
        """Each block's origin, and its rows before augmentation."""
        model = self.model
        standard = [self._standard(len(rows), rng) for rows, _ in self.origins[0].roots]
        origin = np.zeros(len(standard[0]), int)
        if model.mixture:
            origin = rng.choice(len(self.origins), len(origin), p=model.mixture.probabilities)
        originals = np.empty_like(standard[0])
        for index in np.unique(origin):
            originals[origin == index] = self.origins[index].originals(z[origin == index] for z in standard)
        return origin, originals

    def _standard(self, rows: int, rng: Generator) -> Array:
        """Of shape (m, rows, p), with uncorrelated coordinates of variance 1."""
        model = self.model

        def independent(count: int) -> Array:
            return DISTRIBUTIONS[model.distribution](rng, (count, rows, model.p))

        return model.dependence.draw(independent, model.m, rng) if model.dependence else independent(model.m)

    def _copied(self, origin: Array, originals: Array, labels: Array, rng: Generator) -> tuple[Array, ...]:
        """Rows, labels and weights. Blocks with one origin and one number of copies are augmented together."""
        model = self.model
        counts = np.where(labels[:, 0] > 0, model.copies(1), model.copies(-1))
        sizes = counts + model.keep_original
        rows, starts = np.empty((sizes.sum(), model.p)), sizes.cumsum() - sizes
        for index, k in sorted(set(zip(origin[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))):
            here = (origin == index) & (counts == k)
            block = originals[here]
            copies = block if model.own_labels else self.samplers[index](np.repeat(block, k, axis=1), rng)
            rows[starts[here, None] + model.keep_original + np.arange(k)] = copies
        if model.keep_original:
            rows[starts] = originals[:, 0]
        used = np.arange(sizes.max()) < sizes[:, None]
        return rows, *(np.broadcast_to(x, used.shape)[used] for x in (labels, model.row_weights))


def _mixed(
    mixup: Mixup, originals: Array, labels: Array, k: int, rng: Generator
) -> tuple[Array, Array, Array, sparse.csr_array]:
    """Rows, labels, weights and `mixing` for k rounds, in each of which a shuffle gives every original a partner."""
    m, n = len(originals), len(originals) * k
    own = np.tile(np.arange(m), (k, 1))
    own, partner = own.T.ravel(), rng.permuted(own, axis=1).T.ravel()
    share, terms = rng.beta(mixup.alpha, mixup.alpha, n), np.arange(n)
    if mixup.coordinatewise:
        rows = np.where(rng.random((n, originals.shape[1])) < share[:, None], originals[own], originals[partner])
        mixing = sparse.eye_array(n)
    else:  # the loss depends only on the originals' scores
        rows = originals
        mixing = sparse.coo_array((np.r_[share, 1 - share], (np.r_[terms, terms], np.r_[own, partner])), (n, m))
    return rows, np.r_[labels[own], labels[partner]], np.r_[share, 1 - share], sparse.vstack([mixing] * 2, "csr")


def _require_feasible(model: Model) -> None:
    if model.k == math.inf:
        raise NotCovered("k = inf cannot be simulated; take a large k with average_copies=True")
    inputs.whole("m", model.m)
    plain_mixup = isinstance(model.augmentation, Mixup) and not model.augmentation.coordinatewise
    in_block = model.p + model.k * _ENTRIES_OF_A_MIX if plain_mixup else model.rows * model.p
    if (entries := model.m * max(in_block, model.copies(1), model.copies(-1))) > MAX_ENTRIES:
        raise TooLarge(
            f"a trial would hold {entries:.1e} numbers, and simulation stops at {MAX_ENTRIES:.0e}; "
            "scale m and p down together, or lower k"
        )
    if model.data is not None and model.m > len(model.data):
        raise InvalidInput(f"m = {model.m} is more than the {len(model.data)} rows of data")


def draw(model: Model, seed: int = 0) -> Dataset:
    """One training set.

    Parameters
    ----------
    model : with a finite k, and values for its symbols.
    seed : a whole number; the same one gives the same set.

    Returns
    -------
    A `Dataset`.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.montecarlo.draw(ct.Model(m=20, p=5, k=3, augmentation=ct.Crop(0.2))).rows.shape
    (60, 5)
    """
    return Source(model).draw(np.random.default_rng(inputs.whole("seed", seed, 0)))

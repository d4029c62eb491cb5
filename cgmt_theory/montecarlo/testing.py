"""How a fitted classifier does on new rows: exactly where they are Gaussian, and otherwise on a test set."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr

from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS
from ..errors import InvalidInput, TooLarge
from ..model.labels import latent_means
from ..model.mixture import Cluster
from ..model.model import Model
from .data import origins_of
from .fit import Classifier
from .origins import Origin

_MAX_TEST_ENTRIES = 2 * 10**9  # in all the augmented copies of a trial's test set
_ENTRIES_A_BATCH = 10**6
_NEVER = 1e-11  # a class with a smaller share has no error rate that rounding would leave intact


class Means(NamedTuple):
    """Means over test rows. The score has no intercept here, and in a cluster the label serves as the latent.

    `square` and `score` give the variance, and so leave out the cluster's mean.
    """

    score_by_latent: float
    square: float
    score: float
    positive: float
    missed_positive: float
    missed_negative: float

    @property
    def error(self) -> float:
        return self.missed_positive + self.missed_negative


class Tester:
    """Gives the outputs that are measured on test rows."""

    def __init__(self, model: Model, truth: Array) -> None:
        self.model, self.best = model, Classifier(truth, model.offset)
        self.parts = [_TestRows(model, cluster, truth) for cluster in origins_of(model) if cluster.probability]
        self.on_data = model.data is not None and model.test_covariance is None and model.m < len(model.data)
        if model.data_labels is not None and model.test_covariance is None and not self.on_data:
            raise InvalidInput(f"m = {model.m} leaves none of the labelled rows to test on; pass a smaller m")
        self.least_error = model.reference_error if model.mixture else self.parts[0].gaussian(self.best).error

    def __call__(self, fitted: Classifier, held_out: Array | None, rng: Generator) -> dict[str, float]:
        least_error = self.least_error
        if held_out is not None and self.on_data:
            found = [part.held_out(fitted, held_out, rng) for part in self.parts]
            if not self.model.mixture:
                least_error = self.parts[0].held_out(self.best, held_out, None).error
        else:
            found = [part.fresh(fitted, rng) for part in self.parts]
        chances = np.array([part.cluster.probability for part in self.parts])
        mean = Means(*chances @ found)
        classes = (mean.missed_positive, mean.positive), (mean.missed_negative, 1 - mean.positive)
        on_classes = [missed / share if share > _NEVER else math.nan for missed, share in classes]
        return {
            "overlap": mean.score_by_latent,
            "variance": float(chances @ [x.square - x.score**2 for x in found]),
            "test_error": mean.error,
            "excess_error": mean.error - least_error,
            "positive_error": on_classes[0],
            "negative_error": on_classes[1],
            "balanced_error": sum(on_classes) / 2,
        }


class _TestRows(Origin):
    """The test rows of one origin."""

    def __init__(self, model: Model, cluster: Cluster, truth: Array) -> None:
        covariance = cluster.covariance if model.test_covariance is None else model.test_covariance
        super().__init__(model, replace(cluster, covariance=covariance))
        self.truth, self.covariance = truth, self.source.covariance
        self.sampler = model.test_augmentation and model.test_augmentation.sampler(self.source)
        # The trials' own spread falls as 1/√m, so the test set grows with m.
        self.size = max(round(min(max(10 * model.m, 2000), 50_000) * cluster.probability), 1000)
        if self.sampler and (entries := self.size * model.test_copies * model.p) > _MAX_TEST_ENTRIES:
            raise TooLarge(
                f"a trial's test copies would hold {entries:.1e} numbers, and simulation stops at "
                f"{_MAX_TEST_ENTRIES:.0e}; lower test_copies, or scale m and p down together"
            )

    @cached_property
    def _root(self) -> Array:
        return op.power(self.covariance, 0.5)

    def gaussian(self, fitted: Classifier) -> Means:
        """On Gaussian rows without augmentation, exactly: a test set would only add noise."""
        model, (beta, intercept), truth = self.model, fitted, self.truth
        overlap, variance, signal = (
            float(a @ op.apply(self.covariance, b)) / model.p for a, b in ((beta, truth), (beta, beta), (truth, truth))
        )
        if model.mixture:
            mean, positive = float(self.mean @ beta) / math.sqrt(model.p), (1 + self.mean_label) / 2
            verdicts = _verdicts(np.array(mean + intercept), variance, np.array(positive))
            return Means(self.mean_label * mean, variance, 0.0, *verdicts)
        deviation = math.sqrt(max(signal, 0))
        slope = overlap / deviation if deviation else 0.0
        left = variance - slope**2 if variance - slope**2 > 1e-14 * variance else 0.0
        verdicts = latent_means(
            lambda z, positive: _verdicts(slope * z + intercept, left, positive),
            model.link, model.offset, deviation, -intercept / slope if slope else 0.0,
        )  # fmt: skip
        return Means(overlap, variance, 0.0, *verdicts)

    def fresh(self, fitted: Classifier, rng: Generator) -> Means:
        """On new rows. The same rows without augmentation, whose means are known, take out most of the noise."""
        model, exact = self.model, self.gaussian(fitted)
        if not self.sampler:
            return exact
        plain, augmented = [], []
        for batch in self._batches(np.arange(self.size)):
            rows = self.mean + op.apply(self._root, DISTRIBUTIONS[model.distribution](rng, (len(batch), model.p)))
            plain.append(self._samples(fitted, rows, None))
            augmented.append(self._samples(fitted, rows, rng))
        controls, samples = np.vstack(plain), np.vstack(augmented)
        slopes = np.linalg.lstsq(controls - controls.mean(0), samples - samples.mean(0), rcond=1e-9)[0]
        return Means(*samples.mean(0) - (controls.mean(0) - exact) @ slopes)

    def held_out(self, fitted: Classifier, numbers: Array, rng: Generator | None) -> Means:
        """On the user's rows with those numbers, augmented only if there is a generator."""
        data, labels = self.model.data, self.model.data_labels
        assert data is not None
        if labels is not None and len(numbers := numbers[labels[numbers] == self.cluster.label]) < 2:
            raise InvalidInput(f"m = {self.model.m} leaves too few rows of one class to test on; pass a smaller m")
        plain, found = (
            Means(*np.vstack([self._samples(fitted, data[x], generator) for x in self._batches(numbers)]).mean(0))
            for generator in (None, rng)
        )
        if labels is not None:  # the sample variance, without its bias
            return found._replace(square=found.square + (found.square - found.score**2) / (len(numbers) - 1))
        # The moments refer to all the rows, whose covariance is the model's.
        exact, moments = self.gaussian(fitted), ("score_by_latent", "square", "score")
        return found._replace(**{x: getattr(found, x) + getattr(exact, x) - getattr(plain, x) for x in moments})

    def _batches(self, numbers: Array) -> list[Array]:
        """Few enough rows at a time that their copies fit in memory."""
        entries = len(numbers) * self.model.test_copies * self.model.p
        return np.array_split(numbers, min(-(-entries // _ENTRIES_A_BATCH), len(numbers)))

    def _samples(self, fitted: Classifier, rows: Array, rng: Generator | None) -> Array:
        """The functions of `Means`, as columns. With a generator the score is averaged over augmented copies."""
        latents = self.latents(rows, self.truth)
        scores = self._scores(fitted, rows, rng)
        if rng and self._draws_move_mean:
            centred = self._scores(fitted, rows - self.mean, rng)
        else:
            centred = scores - self.mean @ fitted.beta / math.sqrt(self.model.p)
        verdicts = _verdicts(scores + fitted.intercept, 0, self.positive(latents))
        return np.column_stack([scores * latents, centred**2, centred, *verdicts])

    def _scores(self, fitted: Classifier, rows: Array, rng: Generator | None) -> Array:
        if rng and self.sampler:
            rows = self.sampler(np.repeat(rows[:, None], self.model.test_copies, axis=1), rng).mean(1)
        return rows @ fitted.beta / math.sqrt(self.model.p)

    @cached_property
    def _draws_move_mean(self) -> bool:
        """Whether the score's mean depends on the options and strengths that the copies draw."""
        if not (self.cluster.label and self.model.test_augmentation):
            return False
        first, *others = self.model.test_augmentation.branches(self.model.p).options
        return bool(others) or any(step.variables for step in first.steps)


def _verdicts(mean: Array, variance: float, positive: Array) -> Array:
    """The last three of `Means` for a normal score. A score of exactly 0 is a coin toss."""
    says = [ndtr(x / math.sqrt(variance)) if variance > 0 else (1 + np.sign(x)) / 2 for x in (-mean, mean)]
    return np.array([positive, positive * says[0], (1 - positive) * says[1]])

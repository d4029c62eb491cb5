"""Drawn strengths, image maps and the options of an augmentation, against the real action on rows."""

import itertools
import pickle

import numpy as np
import pytest
import sympy as sp
from helpers import blur, correlated
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as laws
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.augmentations.augmentation import Identity, in_coordinates
from cgmt_theory.augmentations.channel import WHOLE, Channel, Frame
from cgmt_theory.basics import operators as op
from cgmt_theory.basics.functions import Own
from cgmt_theory.basics.inputs import Unrounded

U, A, S = stats.Uniform("U", 0, 1), stats.Uniform("a", 0.5, 1.5), stats.Exponential("s", 2)
DIE, t = stats.Die("d", 3), sp.Symbol("t", positive=True)
SOURCE = in_coordinates(6, correlated(6), "gaussian")


@pytest.mark.parametrize(
    "augmentation",
    [
        ct.Noise(S),
        ct.Coordinatewise(lambda x: x * stats.Normal("e", 0.5, 1), on=U),
        ct.Noise(abs(stats.Normal("n", 0, 1))),
        ct.Noise(sp.sqrt(S + U) * DIE),
        ct.Compose(ct.SignFlip(0.5), ct.Linear(A), ct.Linear(blur(6)), ct.Noise(U), ct.Permutation(2)),
        ct.SignFlip(DIE / 6),
        ct.SignFlip(U**2, always=[5]),
        ct.Permutation([2, 4], stats.Beta("b", 2, 1)),
        ct.OneOf([ct.Moments(correlated(6), 0.3, 0.2 * correlated(6)), ct.Linear(A)]),
        ct.Shift(1, (2, 3)),
        ct.Shift(2, 6, wrap=True),
        ct.Shift((0, 1), (1, 3, 2)),
        ct.Compose(
            ct.Noise(1), ct.Erase((1, 2), (2, 3)), ct.Mirror(shape=(1, 3, 2)), ct.Shift(1, (3, 2)), ct.Cutout(2)
        ),
    ],
    ids=lambda x: repr(x)[:40],
)
def test_moments_and_options_match_the_real_action(augmentation):
    rng, count = np.random.default_rng(1), 40_000
    originals = rng.multivariate_normal(np.zeros(6), correlated(6), count)
    first, second = augmentation.sampler(SOURCE)(np.repeat(originals[:, None], 2, 1), rng).transpose(1, 0, 2)
    options, chances = augmentation.branches(6)
    for channel in (augmentation.after(SOURCE), ct.OneOf(options, chances[0]).after(SOURCE)):
        for moment, other in ((channel.cross, originals), (channel.shared, second), (channel.total, first)):
            stderr = np.sqrt((first**2).T @ other**2) / count
            assert (np.abs(first.T @ other / count - op.dense(moment)) <= 5 * stderr + 1e-12).all()


def test_a_drawn_share_of_cropping_is_rounded_up_in_simulation_only():
    rows = ct.Crop(U).sampler(SOURCE)(np.ones((6000, 2, 6)), np.random.default_rng(0))
    assert np.bincount((rows == 0).sum(2).ravel()) / 12000 == pytest.approx([0] + [1 / 6] * 6, abs=0.015)
    channel = ct.Crop(U).after(SOURCE)
    assert channel.gain == pytest.approx(0.5) and channel.fresh == pytest.approx(np.eye(6) / 6 + correlated(6) / 12)


STEPS = [
    lambda x: ct.Noise(2 * x),
    lambda x: ct.Crop(x),
    lambda x: ct.Crop(x, always=[1]),
    lambda x: ct.Linear(x - 2),
    lambda x: ct.Noise(0.3),
    lambda x: ct.Crop(0.5),
    lambda x: ct.Permutation(2),
    lambda x: ct.Mirror(),
    lambda x: ct.Linear(blur(6)),
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.floats(0, 1)), min_size=1, max_size=4))
def test_an_expansion_at_given_draws_is_the_map_with_those_strengths(steps):
    option = ct.Compose([make(stats.Uniform(f"v{j}", 0, 1)) for j, (make, _) in enumerate(steps)])
    fixed = ct.Compose([make(Unrounded(value)) for make, value in steps]).after(SOURCE)
    found = option.expansion(SOURCE)
    drawn = {x.symbol: steps[int(x.name[1:])][1] for x in found.variables}
    parts = [float(part.factor.subs(drawn)) * op.dense(part.matrix) for part in found.fresh]
    assert float(found.gain.subs(drawn)) * op.dense(found.channel.gain) == pytest.approx(op.dense(fixed.gain))
    assert sum(parts, np.zeros((6, 6))) == pytest.approx(op.dense(fixed.fresh), abs=1e-10)
    assert all(np.linalg.eigvalsh(part).min() > -1e-10 for part in parts)


def test_an_expansion_works_with_symbols_and_is_the_same_each_time():
    def expansion():
        option = ct.Compose(ct.Crop(stats.Uniform("r", 0, t)), ct.Noise(Own("tau", positive=True)))
        return option.expansion(Channel.identity(Frame(sp.Symbol("p"), WHOLE), 1))

    found = expansion()
    (variable,) = found.variables
    r, fresh = variable.symbol, sum(part.factor * part.matrix[0] for part in found.fresh)
    assert variable.parameters == (0, t) and found.gain == 1 - r and r != Own("r", real=True)
    assert sp.expand(fresh - r * (1 - r) - Own("tau", positive=True) ** 2) == 0
    assert expansion().variables == found.variables and expansion().gain == found.gain


def test_a_rounded_share_has_one_option_for_each_count():
    options, chances = ct.SignFlip(stats.Beta("b", 2, 3)).branches(10)
    assert options == [ct.SignFlip(j / 10) for j in range(1, 11)]
    assert chances[0] == pytest.approx(np.diff(laws.beta.cdf(np.arange(11) / 10, 2, 3)), abs=1e-12)
    options, chances = ct.SignFlip(4 * U * (1 - U)).branches(4)
    assert chances[0] == pytest.approx(np.diff(1 - np.sqrt(1 - np.arange(5) / 4)), abs=1e-7)
    assert len(ct.SignFlip(stats.Uniform("u", 0.1, 0.3)).branches(5000).options) == 1000


def test_a_law_may_hold_the_users_symbols():
    model = ct.Model(m=10, p=6, augmentation=ct.Crop(stats.Uniform("r", 0, t)), values={t: 0.5})
    assert model.free_symbols == {t} and model.bound.augmentation.after(SOURCE).gain == pytest.approx(0.75)
    assert pickle.loads(pickle.dumps(model.augmentation)) == model.augmentation
    assert r"\mathrm{Uniform}(0, 0.5)$, drawn once for each copy" in model.bound.augmentation.definition()
    with pytest.raises(ct.InvalidInput, match="between 0 and 1 whatever is drawn"):
        _ = model.replace(values={t: 1.5}).bound


def test_a_bound_model_has_no_symbols_left():
    augmentation = ct.Compose(ct.Coordinatewise(lambda x: t * x), ct.Noise(t * U))
    bound = ct.Model(m=10, p=6, augmentation=augmentation, test_augmentation=augmentation, values={t: 2}).bound
    assert not bound.free_symbols and bound.bound is bound


def test_augmentations_without_arrays_are_equal_by_value():
    def make():
        return [
            ct.Noise(1), ct.Noise(2), ct.Noise(U), ct.Noise(stats.Uniform("U", 0, 2)), ct.Linear(1), ct.Crop(0.2),
            ct.Crop(Unrounded(0.2)), ct.SignFlip(0.2), ct.Crop(0.2, [0]), ct.Moments(1, t, 1), ct.Cutout(3),
            ct.Compose(ct.Noise(1), None), ct.Each(ct.Noise(1), None), ct.OneOf([ct.Noise(1), None]), ct.Mixup(1),
            ct.Shift(1, (3, 3)), ct.Erase(1, (3, 3)), ct.Permutation([2, 3]), ct.Mixture.symmetric(t), ct.Mirror(),
        ]  # fmt: skip

    assert make() == make() and len({*make(), *make()}) == len(make())
    for build in (lambda: ct.Compose(ct.Linear([1, 2])), lambda: ct.Sampled(np.add)):
        assert build() != build() and not build().by_value


def test_equal_options_are_merged_and_long_lists_are_counted_first():
    options, chances = ct.Compose(*[ct.OneOf([ct.Noise(1), None])] * 8).branches(10)
    assert options[-2:] == [ct.Noise(1), Identity()] and chances[0] == pytest.approx(laws.binom.pmf(range(9), 8, 0.5))
    assert len(ct.Compose([ct.OneOf([ct.Noise(j + 1), None]) for j in range(8)]).branches(10).options) == 256
    assert len(ct.Cutout(1000).branches(1000).options) == len(ct.Cutout(1000).split(1000).shares) == 1000
    for large in (ct.Compose([ct.Cutout(1000)] * 5), ct.Erase(1, (1000, 1000)), ct.SignFlip(U)):
        with pytest.raises(ct.TooLarge, match="stops at 2000"):
            large.branches(10**6)


def test_shifts_and_boxes_are_those_of_an_image():
    image, source = np.arange(1.0, 13).reshape(3, 4), in_coordinates(12, 1.0, "gaussian")
    padded = np.pad(image, 1)
    expected = {tuple(padded[i : i + 3, j : j + 4].ravel()) for i, j in itertools.product(range(3), repeat=2)}
    shift = ct.Shift(1, (3, 4))
    assert {tuple(op.apply(x.after(source).gain, image.ravel())) for x in shift.branches(12).options} == expected
    copies = np.tile(image.ravel(), (1, 300, 1))
    assert set(map(tuple, shift.sampler(source)(copies.copy(), np.random.default_rng(0))[0])) == expected
    erased = ct.Erase((2, 3), (3, 4)).sampler(source)(copies.copy(), np.random.default_rng(0))[0]
    assert len(np.unique(erased, axis=0)) == 4 and ((erased == 0).sum(1) == 6).all()
    assert (ct.Mirror(shape=(3, 4)).sampler(source)(copies, None)[0, 0] == image[:, ::-1].ravel()).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ct.Noise(stats.Normal("n", 5, 0.1)), "at least 0 whatever is drawn"),
        (lambda: ct.Crop(S / 1000), "between 0 and 1 whatever is drawn"),
        (lambda: ct.Crop(DIE / 2), "between 0 and 1 whatever is drawn"),
        (lambda: ct.Linear(sp.sqrt(U - 0.5)), "must be real"),
        (lambda: ct.Noise(1 / U).after(SOURCE), "does not settle"),
        (lambda: ct.Noise(U + stats.Uniform("U", 0, 2)), "share a name"),
        (lambda: ct.Noise(stats.Uniform("v", 0, S)), "variable v|cannot be random"),
        (lambda: ct.Compose(ct.Crop(U), ct.OneOf([None, ct.Noise(U)])), "variable U is the strength of two"),
        (lambda: ct.Compose(ct.Noise(U), ct.Coordinatewise(sp.tanh)).expansion(SOURCE), "not linear"),
        (lambda: ct.Noise(sp.Piecewise((5, U < 0.01), (0, True))).expansion(SOURCE), "jumps or bends"),
        (lambda: ct.Linear(U - stats.Expectation(U)), "no draw"),
        (lambda: ct.Noise(sp.Function("f")(U)), "cannot be evaluated"),
        (lambda: ct.OneOf([None, None], [U, 1 - U]), "cannot be random"),
        (lambda: ct.Model(m=5, p=5, lam=U), "lam cannot be random"),
        (lambda: ct.Shift(3, (3, 4)), "less than the sides"),
        (lambda: ct.Shift(1, (3, 4)).branches(6), "12 entries"),
        (lambda: ct.Erase((1, 5), (3, 4)), "does not fit"),
        (lambda: ct.Erase((1, 1), 5), "one for each of the 1 axes"),
        (lambda: ct.Mirror(4, (3, 4)), "not both"),
        (lambda: ct.Mixup(0), "above 0"),
        (lambda: ct.OneOf([ct.Mixup(1), None]), "whole augmentation"),
        (lambda: ct.Mixup(1).after(SOURCE), "mixes different originals"),
    ],
)
def test_what_cannot_be_drawn_or_placed_is_refused(make, message):
    with pytest.raises(ct.CGMTError, match=message):
        make()

"""Random models over all features, each judged on other grids, and a part by mpmath and by fits.

Run it as a script for a summary: python tests/campaign.py FIRST_SEED LAST_SEED
"""

import contextlib
import math
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import sympy as sp
from joblib import Parallel, delayed
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.kernels import fourier, grids, integrator, labels, loss, one_row, rescaling, smoothing
from cgmt_theory.model.losses import LOSSES as LOSS_FUNCTIONS
from cgmt_theory.model.outputs import ALL_OUTPUTS, by_name
from cgmt_theory.solver import newton, search
from cgmt_theory.solver.solution import solution_of
from cgmt_theory.solver.solve import as_step, equations_of, root_of

LOSSES = ["logistic"] * 4 + ["hinge", "squared_hinge", "squared", "exponential"]
LABELS = ["logistic"] * 4 + ["probit", "sign"]
# Raising with a cause is no fault, but it is counted.
FAULTS = ("understated", "invalid", "wrongly refused", "crashed", "far from mpmath", "far from fits")


@cache
def coordinatewise(kind):
    x, strength = sp.symbols("x strength")
    noise = stats.Normal("noise", 0, 1)
    maps = {"multiplicative": x * (1 + strength * noise), "tanh": sp.tanh(x) + strength * noise}
    return ct.Coordinatewise(sp.Lambda(x, maps[kind]))


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


class Draws:
    def __init__(self, seed):
        self.rng = np.random.default_rng([2027, 1, seed])
        self.fitted = seed % 4 == 0
        self.p = 300 if self.fitted else 600

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        return log_uniform(self.rng, low, high)

    def share(self):
        return self.pick(0.0, 1.0, *self.rng.uniform(0, 1, 10).round(3), 0.002, 0.998)

    def plain(self):
        """An augmentation whose copies are alike."""
        return self.pick(
            ct.Crop(self.share()),
            ct.Crop(self.share()),
            ct.SignFlip(self.share()),
            ct.Noise(self.between(1e-2, 10)),
            ct.Permutation(self.pick(1, 6, 60, self.p // 2, self.p), self.share()),
            ct.Compose(ct.Crop(self.share()), ct.Noise(self.between(1e-2, 10))),
            coordinatewise(self.pick("multiplicative", "tanh")),
        )

    def scaling(self):
        """One whose mean is a multiple of the original."""
        factor = self.pick(-0.5, *self.rng.uniform(0.3, 1.7, 5))
        return self.pick(ct.Crop(self.share()), ct.Noise(self.between(0.03, 5)), ct.Linear(factor), None)

    def drawn(self):
        top = self.between(0.1, 3)
        return self.pick(
            ct.Noise(stats.Uniform("s", 0, top)),
            ct.Noise(stats.Gamma("s", 4, top / 4)),
            ct.Crop(stats.Uniform("r", 0, min(top, 0.9))),
            ct.Linear(stats.Uniform("a", 1 / (1 + top), 1 + top)),
            ct.Linear(stats.Normal("a", 1, top / 5)),
        )


def random_model(seed):
    """Half are plain copies over the whole stated range. The others combine features, and half of those suit fits."""
    draws = Draws(seed)
    pick, between, chance = draws.pick, draws.between, draws.chance
    wide = chance(2 / 3) and not draws.fitted
    given = {
        "p": draws.p,
        "m": max(round(draws.p / (between(1e-3, 100) if wide else between(0.02, 10))), 6),
        "lam": 0.0 if chance(0.1) else between(1e-8, 1e4) if wide else between(1e-4, 1e4),
        "signal": pick(0.0, 400.0, *(between(1e-2, 400) for _ in range(10))) if wide else between(0.1, 40),
        "k": pick(1, 2, 3, 10**6, math.inf, *(round(between(2, top)) for top in (30, 100, 1e3, 1e6))),
        "loss": pick(*LOSSES),
        "labels": pick(*LABELS),
        "label_noise": pick(0.0, 0.0, 0.0, 0.0, 0.0, 0.1),
        "values": {"strength": between(0.03, 3)},
        "augmentation": None if chance(0.12) else draws.plain(),
    }
    if draws.fitted:
        given |= {"m": round(between(150, 800)), "lam": between(0.03, 10), "k": pick(1, 2, 3, 4, 6)}
    if chance(0.15):  # singular, and constant on the groups of most permutations
        given["covariance"] = np.repeat([0, 0.3, 1, 1, 2, 5], draws.p // 6)
    if not wide:
        given |= _block(draws, given)
        given = _classes(draws, given)
    if chance(0.06) and not any(isinstance(x, ct.Permutation) for x in _parts(given["augmentation"])):
        given["l1"] = between(1e-3, 30)
    uncopied = isinstance(given["k"], dict) and not given["k"][-1]
    return ct.Model(**given, average_copies=given["k"] == math.inf or chance(0.25) and not uncopied)


def _parts(augmentation):
    return augmentation.parts() if augmentation else ()


def _block(draws, given):
    """Rows that are not all alike."""
    pick, few, sometimes = (
        draws.pick,
        draws.pick(2, 3, 4, *(() if draws.fitted else (8, 30))),
        draws.rng.uniform(0.05, 0.95),
    )
    correlation = pick(0.0, draws.rng.uniform(0, 0.9), draws.rng.uniform(0, 0.9))
    kinds = {
        "plain": {},
        "kept": {"keep_original": True},
        "sometimes": {"augmentation": ct.OneOf([draws.plain(), None], [sometimes, 1 - sometimes])},
        "types": {"augmentation": ct.OneOf([draws.scaling() for _ in range(3)]), "keep_original": draws.chance(0.3)},
        "each": {"augmentation": ct.Each([draws.scaling(), draws.scaling()]), "k": 2 * few},
        "drawn": {"augmentation": draws.drawn(), "keep_original": draws.chance(0.3)},
        "own": {"augmentation": None, "k": few, "row_covariance": correlation + (1 - correlation) * np.eye(few)},
        "mixup": {
            "augmentation": ct.Mixup(draws.between(0.1, 4), draws.chance(0.3)),
            "k": math.inf,
            "loss": "logistic",
        },
        "tested": {"test_augmentation": pick(draws.plain(), draws.drawn(), ct.Cutout(3)), "test_copies": few},
        "weighted": {"weights": draws.rng.uniform(0, 3, (given["m"], 1))},
    }
    if draws.chance(0.03):  # sampled
        maps = pick(ct.Cutout(4), ct.OneOf([ct.Mirror(), None]), ct.Shift(1, (draws.p,)))
        return {"augmentation": maps, "k": pick(2, 3, 4), "lam": draws.between(1e-2, 10), "covariance": None}
    return kinds[pick(*kinds)]


def _classes(draws, given):
    if draws.chance(0.3):
        given |= {"intercept": draws.chance(0.7), "offset": draws.rng.uniform(-2, 2)}
    elif draws.chance(0.35) and "row_covariance" not in given:
        mixture = draws.pick(
            ct.Mixture.symmetric(draws.between(0.2, 8), positive=draws.rng.uniform(0.05, 0.5)),
            ct.Mixture(draws.rng.normal(0, 1, 3).tolist(), [1, -1, -1], [0.3, 0.3, 0.4], [1, 0.5, 2]),
        )
        given = {name: x for name, x in given.items() if name not in ("signal", "labels", "covariance")}
        given |= {"mixture": mixture, "intercept": draws.chance(0.7)}
    if "intercept" in given and draws.chance(0.3):
        given["class_weights"] = "balanced"
    unlike = any(isinstance(x, ct.Each | ct.Mixup) for x in _parts(given["augmentation"]))
    if "intercept" in given and not unlike and not {"row_covariance", "weights"} & set(given) and draws.chance(0.2):
        given["k"] = {1: draws.pick(2, 4, 9), -1: draws.pick(1, 3, *[0] * given.get("keep_original", False))}
    return given


@contextlib.contextmanager
def finer_rules():
    """Deeper tails, and panels placed elsewhere, so that no node is shared with the solve being judged."""
    changes = {"DEPTH": 38.0, "TAIL": math.sqrt(76), "GAUSSIAN_WIDTH": 4.7, "LOG_WIDTH": 1.3}
    with contextlib.ExitStack() as stack:
        for module in (fourier, grids, labels, loss, one_row, rescaling, smoothing):
            for name in changes.keys() & vars(module).keys():
                stack.enter_context(mock.patch.object(module, name, changes[name]))
        stack.enter_context(mock.patch.object(fourier, "_MAX_WORK", 1e9))
        stack.enter_context(mock.patch.object(integrator, "_MOST_WORK", 1e10))
        yield


def gap(root, outputs):
    return newton.largest((root.outputs - outputs) / root.equations.scales(outputs))


def error_on_other_grids(model, root):
    with finer_rules():
        equations = equations_of(as_step(model)).in_coordinates_of(root.equations)
        level = min(max(root.level, 3), equations.integrator.levels - 1)
        state, function = newton.State(**vars(root.state)), search.at_level(equations, level)
        if equations.integrator.aim < 5e-7:  # a Jacobian of its own, unless the integrals are nested
            own = 1 if state.conditioning < 30 else level
            state.refresh(search.at_level(equations, own), equations(state.x, own).values, search.spacing(equations, 1))
        # The tolerance only has to be well below the error being judged.
        newton.iterate(function, state, root.rel_error / 4, search.spacing(equations, level), 8)
        return gap(root, equations.outputs(state.x, state.values[-1]))


class Verdict(NamedTuple):
    outcome: str
    seconds: float
    details: str = ""
    judges: tuple[str, ...] = ()


def judge(seed):
    model = random_model(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        start = time.process_time()
        try:
            equations_of(as_step(model))  # derives and compiles, which is not part of the time
            start = time.process_time()
            root = root_of(as_step(model))
        except ct.NoMinimiser as error:
            seconds = time.process_time() - start
            if "flat in the intercept" in str(error) and model.loss == LOSS_FUNCTIONS["hinge"]:
                return Verdict("refused", seconds, f"{model}: {error}")
            with contextlib.suppress(ct.NotConverged):
                return Verdict("no minimiser" if grows_without_bound(model) else "wrongly refused", seconds, f"{model}")
            return Verdict("unconfirmed", seconds, f"{model}: {error}")
        except ct.CGMTError as error:
            outcome = "not converged" if isinstance(error, ct.NotConverged) else "refused"
            return Verdict(outcome, time.process_time() - start, f"{model}: {error}")
        seconds = time.process_time() - start
        if not np.isfinite(root.outputs).all():
            return Verdict("invalid", seconds, f"{model}: {root.outputs}")
        verdict = Verdict("solved" if root.equations.exact else "sampled", seconds, f"{model}")
        if (
            affordable_to_fit(model)
            and not solution_of(root).noisy_intercept
            and (Draws(seed).fitted or not root.equations.exact)
        ):
            if gaps := gaps_to_fits(model, root, seed):
                return Verdict("far from fits", seconds, f"{model}: {gaps}")
            verdict = verdict._replace(judges=("fits",))
        if not root.equations.exact:
            return verdict
        try:
            error = error_on_other_grids(model, root)
        except ct.NotConverged as failure:
            return Verdict("unconfirmed", seconds, f"{model}: {root.rel_error:.1e}, {failure}")
        if error > root.rel_error:
            return Verdict("understated", seconds, f"{model}: reported {root.rel_error:.1e}, true {error:.1e}")
    if seed % 50 == 1 and (error := error_in_mpmath(model, root)) is not None:
        if error > root.rel_error:
            return Verdict("far from mpmath", seconds, f"{model}: reported {root.rel_error:.1e}, true {error:.1e}")
        verdict = verdict._replace(judges=(*verdict.judges, "mpmath"))
    return verdict


def affordable_to_fit(model):
    """And large enough, with a strong enough ridge, that the limit is near."""
    rare = model.m * min(model.positive_share, 1 - model.positive_share)
    return rare >= 12 and model.m >= 150 and model.k != math.inf and model.m * model.rows <= 4000 and model.lam >= 1e-2


def gaps_to_fits(model, root, seed):
    """The outputs that are further from 12 fits than five standard errors and the 3% that the finite size may leave."""
    fits, theory = ct.simulate(model, 12, seed, workers=1), by_name(root.outputs)
    gaps = {name: getattr(fits, name) - theory[name] for name in ALL_OUTPUTS}
    # A small mean can rest on events so rare that no fit meets one, and the standard error then says nothing.
    gaps = {name: x for name, x in gaps.items() if abs(getattr(fits, name)) > 1e-8 or abs(theory[name]) > 1e-3}
    allowed = {name: 5 * getattr(fits.stderr, name) + 0.03 * abs(theory[name]) + 1e-9 for name in gaps}
    return {name: (theory[name], gap) for name, gap in gaps.items() if abs(gap) > allowed[name]}


def error_in_mpmath(model, root):
    """None where that route does not apply, or would take long."""
    with contextlib.suppress(ct.CGMTError, TimeoutError):
        signal.alarm(10)
        precise = ct.solve(model, digits=13)
        return gap(root, np.array([float(getattr(precise, name)) for name in ALL_OUTPUTS]))


def grows_without_bound(model):
    """Past the threshold, the steps V of the ridge solution diverge as the ridge vanishes."""
    if model.lam or model.l1:
        return False
    sizes = []
    for lam in (1e-5, 1e-8):
        unknowns = ct.solve(model.replace(lam=lam, average_copies=True), tolerance=1e-2).parameters
        sizes.append(sum(np.sum(value) for name, value in unknowns.items() if name.partition("_")[0] == "V"))
    return sizes[1] > 1.5 * sizes[0]


def _give_up(*_):
    raise TimeoutError


def safely(seed):
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(300)
    try:
        return judge(seed)
    except Exception as error:
        return Verdict(
            "crashed", 0.0, f"{random_model(seed)}: {error!r} {traceback.format_tb(error.__traceback__)[-2:]}"
        )
    finally:
        signal.alarm(0)


def main(first, last, workers=-1):
    seeds, verdicts, times = range(first, last), Counter(), []
    results = Parallel(workers, return_as="generator")(delayed(safely)(seed) for seed in seeds)
    for seed, (verdict, seconds, details, judges) in zip(seeds, results, strict=True):
        verdicts.update([verdict, *(f"also by {name}" for name in judges)])
        times.append(seconds)
        if verdict not in ("solved", "sampled", "no minimiser") or seconds > 3:
            print(seed, verdict, f"{seconds:.2f} s", details, flush=True)
        if len(times) % 250 == 0 or seed == last - 1:
            quantiles = np.quantile(times, [0.5, 0.99, 1]).round(3)
            print(dict(verdicts), "seconds (median, 99%, most):", quantiles, flush=True)


if __name__ == "__main__":
    import campaign  # by name, so that worker processes can import it too

    campaign.main(*map(int, sys.argv[1:4]))

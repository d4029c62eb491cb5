"""Random models over the whole stated range, each judged by a finer computation on other grids.

Run it as a script for a summary: python tests/campaign.py FIRST_SEED LAST_SEED
"""

import contextlib
import math
import signal
import sys
import time
import warnings
from collections import Counter
from functools import cache
from unittest import mock

import numpy as np
import sympy as sp
from joblib import Parallel, delayed
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.kernels import fourier, grids, labels, loss, rows, smoothing
from cgmt_theory.solver import newton, search
from cgmt_theory.solver.solve import as_problem, equations_of, root_of

# With lam = 0 and k = inf a minimiser always exists, but its loss can be far below the smallest float.
RIGHT = ("solved", "no minimiser", "beyond floats")
LOSSES = ["logistic"] * 4 + ["hinge", "squared_hinge", "squared", "exponential"]
LABELS = ["logistic"] * 4 + ["probit", "sign"]


@cache
def coordinatewise(kind):
    x, strength = sp.symbols("x strength")
    noise = stats.Normal("noise", 0, 1)
    maps = {"multiplicative": x * (1 + strength * noise), "tanh": sp.tanh(x) + strength * noise}
    return ct.Coordinatewise(sp.Lambda(x, maps[kind]))


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_model(seed):
    rng = np.random.default_rng([2027, seed])

    def pick(options):
        return options[rng.integers(len(options))]

    def share():
        return pick([0.0, 1.0, *rng.uniform(0, 1, 6).round(3), 0.002, 0.998])

    p = 600
    given = {
        "p": p,
        "m": max(round(p / log_uniform(rng, 1e-3, 100)), 6),
        "lam": 0.0 if rng.random() < 0.12 else log_uniform(rng, 1e-8, 1e4),
        "signal": pick([0.0, 400.0, *(log_uniform(rng, 1e-2, 400) for _ in range(10))]),
        "k": pick([1, 2, 3, 10**6, math.inf, *(round(log_uniform(rng, 2, top)) for top in (30, 100, 1e3, 1e6))]),
        "loss": pick(LOSSES),
        "labels": pick(LABELS),
        "label_noise": pick([0.0] * 5 + [0.1]),
        "values": {"strength": log_uniform(rng, 0.03, 3)},
    }
    scale = log_uniform(rng, 1e-2, 10)
    given["augmentation"] = pick(
        [
            None,
            ct.Crop(share()),
            ct.Crop(share()),
            ct.SignFlip(share()),
            ct.Noise(scale),
            ct.Permutation(pick([1, 6, 60, 300, 600]), share()),
            ct.Compose(ct.Crop(share()), ct.Noise(scale)),
            coordinatewise(pick(["multiplicative", "tanh"])),
        ]
    )
    given["average_copies"] = given["k"] == math.inf or rng.random() < 0.25
    if rng.random() < 0.15:  # singular, and constant on the groups of most permutations
        given["covariance"] = np.repeat([0, 0.3, 1, 1, 2, 5], p // 6)
    if rng.random() < 0.06 and not isinstance(given["augmentation"], ct.Permutation):
        given["l1"] = log_uniform(rng, 1e-3, 1)
    if rng.random() < 0.01:  # the Sobol route
        given |= {"k": pick([2, 3, 4]), "lam": log_uniform(rng, 1e-2, 10), "m": round(p / log_uniform(rng, 0.1, 5))}
        blocks = [
            {"keep_original": True},
            {"augmentation": ct.OneOf([given["augmentation"], None])},
            {"augmentation": ct.Cutout(2)},
        ]
        given |= pick(blocks)
    return ct.Model(**given)


@contextlib.contextmanager
def finer_rules():
    """Deeper tails, and panels placed elsewhere, so that no node is shared with the solve being judged."""
    changes = {"DEPTH": 38.0, "TAIL": math.sqrt(76), "GAUSSIAN_WIDTH": 4.7, "LOG_WIDTH": 1.3}
    with contextlib.ExitStack() as stack:
        for module in (fourier, grids, labels, loss, smoothing):
            for name in changes.keys() & vars(module).keys():
                stack.enter_context(mock.patch.object(module, name, changes[name]))
        stack.enter_context(mock.patch.object(fourier, "_MAX_WORK", 1e9))
        stack.enter_context(mock.patch.object(rows, "SCRAMBLING", 1234))
        yield


def true_error(model, root):
    with finer_rules():
        equations = equations_of(as_problem(model))
        level = max(root.level, 3) if equations.exact else min(root.level + 1, equations.kernel.levels - 1)
        state, function = newton.State(**vars(root.state)), search.at_level(equations, level)
        if equations.exact:  # a Jacobian of its own, by central differences
            state.conditioning = 1e4
            state.refresh(function, function(state.x), search.spacing(equations, level))
        # The tolerance only has to be well below the error being judged.
        newton.iterate(function, state, root.rel_error / 4, search.spacing(equations, level), 8)
        outputs = equations.outputs(state.x, state.values[-1])
    return newton.largest((root.outputs - outputs) / equations.scales(outputs))


def judge(seed):
    """The verdict, the seconds that the solve took, and details."""
    model = random_model(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        equations_of(as_problem(model))  # derives and compiles, which is not part of the time
        start = time.process_time()
        try:
            root = root_of(as_problem(model))
        except ct.NoMinimiser:
            seconds = time.process_time() - start
            return ("no minimiser" if grows_without_bound(model) else "wrongly refused"), seconds, model
        except ct.CGMTError as error:
            if model.k == math.inf and "too small for a float" in str(error) and grows_without_bound(model):
                return "beyond floats", time.process_time() - start, model
            return "unsolved", time.process_time() - start, f"{model}: {error}"
        seconds = time.process_time() - start
        if not np.isfinite(root.outputs).all() or root.outputs[5] < -1e-4 * root.rel_error - 1e-14:
            return "invalid", seconds, f"{model}: {root.outputs}"
        try:
            error = true_error(model, root)
        except ct.NotConverged as failure:
            return "unconfirmed", seconds, f"{model}: {root.rel_error:.1e}, {failure}"
    smooth = root.equations.exact and root.equations.kernel.loss.smooth
    verdict = "understated" if error > root.rel_error else "slow" if smooth and seconds > 2 else "solved"
    return verdict, seconds, f"{model}: reported {root.rel_error:.1e}, true {error:.1e}"


def grows_without_bound(model):
    """Past the threshold, the steps V of the ridge solution diverge as the ridge vanishes."""
    if model.lam or model.l1:
        return False
    sizes = []
    for lam in (1e-5, 1e-8):
        unknowns = ct.solve(model.replace(lam=lam, average_copies=True), tolerance=1e-3).parameters
        sizes.append(sum(value for name, value in unknowns.items() if name.partition("_")[0] == "V"))
    return sizes[1] > 1.5 * sizes[0]


def _give_up(*_):
    raise TimeoutError


def safely(seed):
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(90)
    try:
        return judge(seed)
    except Exception as error:
        return "crashed", 0.0, f"{random_model(seed)}: {error!r}"
    finally:
        signal.alarm(0)


def main(first, last):
    seeds, verdicts, times = range(first, last), Counter(), []
    results = Parallel(-1, return_as="generator")(delayed(safely)(seed) for seed in seeds)
    for seed, (verdict, seconds, details) in zip(seeds, results, strict=True):
        verdicts[verdict] += 1
        times.append(seconds)
        if verdict not in RIGHT:
            print(seed, verdict, f"{seconds:.2f} s", details, flush=True)
        if len(times) % 1000 == 0 or seed == last - 1:
            quantiles = np.quantile(times, [0.5, 0.99, 1]).round(3)
            print(dict(verdicts), "seconds (median, 99%, most):", quantiles, flush=True)


if __name__ == "__main__":
    import campaign  # by name, so that worker processes can import it too

    campaign.main(*map(int, sys.argv[1:3]))

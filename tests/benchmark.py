"""Every speed figure, as a ratio within one run: python tests/benchmark.py"""

import math
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import sympy as sp
from baselines import numpy_crop_trial, plain_solve, scikit_fit
from helpers import as_sampled, blur, correlated
from sympy import stats

import cgmt_theory as ct

MAIN = ct.Model(m=200, p=500, k=30, lam=0.01, augmentation=ct.Crop(0.2))
PLAIN = [
    (2000, 200, 0, 5),
    (2000, 400, 0, 5),
    (1000, 500, 0.1, 1),
    (200, 500, 0.01, 1),
    (200, 500, 1, 4),
    (500, 500, 0.001, 9),
]
AUGMENTED = [
    *((ct.Permutation(50), 200, 500, k, 0.01, 1) for k in (2, 10, 30, 1000)),
    *((ct.Permutation(50, 0.8), 200, 500, k, 0.01, 1) for k in (10, 30)),
    *(
        (kind(0.2), 200, *rest)
        for kind in (ct.SignFlip, ct.Crop)
        for rest in ((500, 30, 0.01, 0.8), (100, 30, 0.3, 2.4))
    ),
    (ct.SignFlip(0.8), 200, 500, 10, 0.01, 4),
    (ct.SignFlip(0.5), 400, 200, 1, 0.1, 4),
    (ct.Crop(0.5), 200, 500, 3, 0.1, 4),
    (ct.Noise(0.5), 1000, 500, 5, 0.1, 4),
    (ct.Noise(1), 200, 500, 5, 0.1, 4),
    (ct.Noise(2), 300, 600, 100, 1, 9),
]


def seconds(*jobs, repeats=7, warm=True):
    """The least time of each job. They take turns, so that all meet the same load on the machine."""
    for job in jobs * warm:
        job()
    times = np.empty((repeats, len(jobs)))
    for row in times:
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            row[index] = time.perf_counter() - start
    return times.min(0)


def cold(model, **changes):
    """A new model each time, so that nothing but the derivation and its compiled kernels is reused."""

    def job():
        return ct.solve(model.replace(**changes))

    return job


def show(work, value, unit, target=None, at_least=False):
    met = target is None or (value >= target if at_least else value <= target)
    goal = "" if target is None else f"{'≥' if at_least else '≤'} {target:g}{'' if met else '  MISSED'}"
    print(f"{work:<52}{value:>9.3g} {unit:<34}{goal}", flush=True)


def solves():
    models = [ct.Model(m=m, p=p, lam=lam, signal=signal) for m, p, lam, signal in PLAIN]
    others = [ct.Model(augmentation=a, m=m, p=p, k=k, lam=lam, signal=signal) for a, m, p, k, lam, signal in AUGMENTED]
    baselines = [lambda x=x: plain_solve(x.kappa, x.lam, x.signal) for x in models]
    baseline, plain, augmented = np.split(seconds(*baselines, *map(cold, models + others)), [6, 12])
    show("plain baseline", 1e3 * np.median(baseline), "ms")
    show("unaugmented cold solve", np.median(plain / baseline), "× baseline", 1)
    show("augmented cold solve", np.median(augmented) / np.median(baseline), "× baseline", 6)
    rng = np.random.default_rng(5)
    fresh = [
        ct.Model(
            m=300,
            p=10 * rng.integers(5, 200),
            k=rng.integers(2, 300),
            lam=10 ** rng.uniform(-3, 1),
            signal=rng.uniform(0.5, 20),
            augmentation=kind(rng.uniform(0.1, 0.9)),
        )
        for kind in (ct.Crop, ct.SignFlip, ct.Noise) * 4
    ]
    reference, *times = seconds(baselines[2], *map(cold, fresh), repeats=3)
    show("augmented cold solve, random models", np.median(times) / reference, "× baseline")
    variants = {
        "k = 1000": ({"k": 1000}, 2),
        "k = 10^6": ({"k": 10**6}, 2),
        "k = inf": ({"k": math.inf, "average_copies": True}, 2),
        "p = 10^9": ({"p": 10**9, "m": 4 * 10**8}, 2),
        "hinge": ({"loss": "hinge"}, 5),
        "squared hinge": ({"loss": "squared_hinge"}, 5),
        "squared": ({"loss": "squared"}, None),
        "exponential": ({"loss": "exponential"}, None),
        "lasso": ({"l1": 0.05}, 5),
        "a vector β* of length 10^5": ({"p": 10**5, "m": 40_000, "beta": rng.standard_normal(10**5)}, None),
    }
    main, *times = seconds(cold(MAIN), *(cold(MAIN, **changes) for changes, _ in variants.values()), repeats=4)
    show("main solve (crop, k = 30, m = 200, p = 500)", 1e3 * main, "ms")
    for (name, (_, target)), value in zip(variants.items(), times, strict=True):
        show(name, value / main, "× main solve", target)
    for name, values in {
        "k": range(2, 47),
        "lam": np.geomspace(1e-3, 10, 45),
        "fraction": np.linspace(0.02, 0.9, 45),
    }.items():
        points = [solution.model for solution in ct.curve(MAIN, {name: values}).solutions]
        warm, separate = seconds(
            lambda n=name, v=values: ct.curve(MAIN, {n: v}), lambda x=points: [*map(ct.solve, x)], repeats=2
        )
        show(f"a point of a curve in {name}", warm / separate, "× cold solve", 0.5)


def simulation():
    rng = np.random.default_rng(0)
    rows, labels = numpy_crop_trial(rng, 200, 500, 30, 0.2)
    exact, fits = scikit_fit(rows, labels, 0.01, tolerance=1e-14), {}
    for solver in ("newton-cholesky", "newton-cg", "lbfgs", "liblinear"):
        for tolerance in (1e-8, 1e-10, 1e-12):  # the loosest that comes as close as our own fits
            if np.linalg.norm(scikit_fit(rows, labels, 0.01, solver, tolerance) - exact) < 1e-7 * np.linalg.norm(exact):
                fits[solver] = lambda s=solver, t=tolerance: scikit_fit(rows, labels, 0.01, s, t)
                break
    ours = (lambda: ct.simulate(MAIN, 1, workers=1), cold(MAIN))
    augment, trial, solve, *times = seconds(
        lambda: numpy_crop_trial(rng, 200, 500, 30, 0.2), *ours, *fits.values(), repeats=4
    )
    show(f"50 scikit-learn fits ({list(fits)[np.argmin(times)]})", 50 * min(times) / solve, "× main solve", 250, True)
    show("NumPy augmentation and that fit", (augment + min(times)) / trial, "× a simulated trial", 2, True)
    (together,) = seconds(lambda: ct.simulate(MAIN, 16, workers=-1), repeats=1)
    show("16 trials one after another", 16 * trial / together, "× on all cores")


def features():
    dense = ct.Model(
        m=600,
        p=1000,
        k=5,
        lam=0.1,
        covariance=correlated(1000),
        augmentation=ct.Compose(ct.Linear(blur(1000)), ct.Crop(0.2)),
    )
    solve, invert = seconds(cold(dense), lambda: np.linalg.inv(dense.covariance), repeats=2)
    show("dense model that does not commute, p = 1000", solve / invert, "inversions", 60)

    def new_augmentation():
        spacing = sp.Symbol("spacing")
        rounding = ct.Coordinatewise(lambda x: spacing * sp.floor(x / spacing + stats.Uniform("U", 0, 1)))
        ct.derive(rounding).latex()
        ct.curve(MAIN.replace(augmentation=rounding), spacing=np.linspace(0.2, 4, 50))

    block = ct.Model(m=200, p=400, k=3, lam=0.1, signal=4)
    jobs = {
        "a new augmentation: LaTeX and 50 points": (new_augmentation, 5),
        "Sampled crop, p = 500": (cold(MAIN, augmentation=as_sampled(MAIN.augmentation, 500)), 10),
        "rows with their own labels, k = 3": (cold(block, row_covariance=correlated(3)), 2),
        "original kept, k = 30": (cold(MAIN, keep_original=True), 10),
        "Cutout of four bands, k = 8": (cold(block, k=8, augmentation=ct.Cutout(4)), 10),
        "30 digits": (lambda: ct.solve(block.replace(k=1), digits=30), 60),
        "tune lam and fraction": (lambda: ct.tune(MAIN, "lam", "fraction"), 2),
        "derivative": (lambda: ct.derivative(MAIN, "fraction"), None),
        "threshold": (lambda: ct.threshold(MAIN), None),
    }
    for name, (job, target) in jobs.items():
        show(name, seconds(job, repeats=1, warm=False)[0], "s, derivation included", target)


def commands():
    def run(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    model = "-m 200 -p 500 -k 30 --lam 0.01 -a crop:0.2"
    with tempfile.TemporaryDirectory() as folder:
        lines = {
            "cgmt solve": (f"solve {model}", 3),
            "cgmt solve, k = 10^6 and p = 10^9": (f"solve {model} -k 1e6 -m 4e8 -p 1e9", 3),
            "cgmt derive": (f"derive -a crop:r -o {folder}/crop.tex", None),
            "cgmt curve, 46 points and a picture": (f"curve {model} --sweep k=1:46 -o {folder}/curve.png", None),
            "cgmt check, 20 small trials": ("check -m 100 -p 100 -k 3 --lam 0.1 -a crop:0.2 --trials 20", None),
        }
        jobs = [run("-m", "cgmt_theory", *line.split()) for line, _ in lines.values()]
        imports, *times = seconds(run("-c", "import sympy, scipy.optimize"), *jobs, repeats=2, warm=False)
    for (name, (_, target)), value in zip(lines.items(), times, strict=True):
        show(name, value / imports, "× importing SymPy and SciPy", target)
    if os.path.exists(status := "/proc/self/status"):  # Linux; getrusage would count this process's peak too
        code = f"from cgmt_theory.command.cli import main; main('solve {model}'.split())"
        code += f"; print(open('{status}').read())"
        printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        show("cgmt solve, memory", int(printed.split("VmHWM:")[1].split()[0]) / 1024, "MB", 250)


if __name__ == "__main__":
    for part in (solves, simulation, features, commands):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()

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

CLASSES = MAIN.replace(mixture=ct.Mixture.symmetric(1.5, positive=0.2), intercept=True)
INFINITE = {"k": math.inf, "average_copies": True}
SOMETIMES = MAIN.replace(augmentation=ct.OneOf([ct.Noise(1), None]))
# Each model, with its targets: at most so many main solves, and so many times faster than simulation.
PRACTICE = {
    "original kept": (MAIN.replace(keep_original=True), 3, 300),
    "noise with probability ½": (SOMETIMES, 3, 300),
    "that, with the hinge": (SOMETIMES.replace(loss="hinge"), 3, 10),
    "that, at k = inf": (SOMETIMES.replace(**INFINITE), 3, 10),
    "Each of crop and noise": (MAIN.replace(augmentation=ct.Each(ct.Crop(0.2), ct.Noise(1))), 3, 10),
    "drawn noise": (MAIN.replace(augmentation=ct.Noise(stats.Uniform("s", 0, 1))), 10, 10),
    "drawn crop": (MAIN.replace(augmentation=ct.Crop(stats.Uniform("r", 0, 0.5))), 10, 10),
    "drawn rescaling": (MAIN.replace(augmentation=ct.Linear(stats.Uniform("a", 0.8, 1.2))), 10, 10),
    "drawn noise, with the hinge": (
        MAIN.replace(augmentation=ct.Noise(stats.Uniform("s", 0, 1)), loss="hinge"),
        10,
        10,
    ),
    "flips, original kept": (MAIN.replace(augmentation=ct.SignFlip(0.2), keep_original=True), None, 10),
    "flips with probability ½": (MAIN.replace(augmentation=ct.OneOf([ct.SignFlip(0.2), None])), None, 10),
    "permutations with probability ½": (MAIN.replace(augmentation=ct.OneOf([ct.Permutation(50), None])), None, 10),
    "rows with their own labels": (MAIN.replace(augmentation=None, row_covariance=(1 + np.eye(30)) / 2), None, 10),
    "an intercept and an offset": (MAIN.replace(intercept=True, offset=-1), 3, 10),
    "two classes and an intercept": (CLASSES, 3, 10),
    "copies by class": (CLASSES.replace(k={1: 30, -1: 8}), 3, 10),
    "mixup": (MAIN.replace(augmentation=ct.Mixup(0.4), **INFINITE), 10, 10),
    "coordinatewise mixup": (MAIN.replace(augmentation=ct.Mixup(1, coordinatewise=True), **INFINITE), 10, 10),
    "test-time cropping": (MAIN.replace(test_augmentation=ct.Crop(0.2), test_copies=8), None, 10),
    "a mirror with probability ½": (MAIN.replace(augmentation=ct.OneOf([ct.Mirror(), None])), None, 10),
    "Cutout of four bands": (MAIN.replace(augmentation=ct.Cutout(4)), None, 10),
}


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
    goal = "" if target is None else f"{'≥' if at_least else '≤'} {target:.4g}{'' if met else '  MISSED'}"
    print(f"{work:<52}{value:>9.3g} {unit:<34}{goal}", flush=True)


def solves():
    models = [ct.Model(m=m, p=p, lam=lam, signal=signal) for m, p, lam, signal in PLAIN]
    others = [ct.Model(augmentation=a, m=m, p=p, k=k, lam=lam, signal=signal) for a, m, p, k, lam, signal in AUGMENTED]
    baselines = [lambda x=x: plain_solve(x.kappa, x.lam, x.signal) for x in models]
    baseline, plain, augmented = np.split(seconds(*baselines, *map(cold, models + others)), [6, 12])
    show("plain baseline", 1e3 * np.median(baseline), "ms")
    show("unaugmented cold solve", np.median(plain / baseline), "× baseline", 0.5)
    show("augmented cold solve", np.median(augmented) / np.median(baseline), "× baseline", 2.5)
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
        show(f"a point of a curve in {name}", warm / separate, "× cold solve", 1 / 3)
    grid = {"lam": np.geomspace(1e-3, 10, 30), "fraction": np.linspace(0.02, 0.89, 30)}
    some = [MAIN.replace(lam=x, augmentation=ct.Crop(y)) for x in grid["lam"][2::5] for y in grid["fraction"][2::5]]
    whole, separate = seconds(lambda: ct.curve(MAIN, grid, progress=False), lambda: [*map(ct.solve, some)], repeats=1)
    show("a 30×30 grid", whole / separate * len(some), "cold solves", 300)


def simulation():
    rng = np.random.default_rng(0)
    rows, labels = numpy_crop_trial(rng, 200, 500, 30, 0.2)
    exact, fits = scikit_fit(rows, labels, 0.01, tolerance=1e-14), {}
    for solver in ("newton-cholesky", "newton-cg", "lbfgs", "liblinear"):
        for tolerance in (1e-8, 1e-10, 1e-12):  # the loosest that comes as close as our own fits
            if np.linalg.norm(scikit_fit(rows, labels, 0.01, solver, tolerance) - exact) < 1e-7 * np.linalg.norm(exact):
                fits[solver] = lambda s=solver, t=tolerance: scikit_fit(rows, labels, 0.01, s, t)
                break
    fit = min(fits.values(), key=lambda job: seconds(job, repeats=2)[0])
    augment, trial, scikit = seconds(
        lambda: numpy_crop_trial(rng, 200, 500, 30, 0.2), lambda: ct.simulate(MAIN, 1, workers=1), fit, repeats=3
    )
    show("NumPy augmentation and a scikit-learn fit", (augment + scikit) / trial, "× a simulated trial", 2, True)
    (together,) = seconds(lambda: ct.simulate(MAIN, 16, workers=-1), repeats=1)
    show("16 trials one after another", 16 * trial / together, "× on all cores")
    crop, scikit = seconds(cold(MAIN), fit, repeats=5)
    show("50 scikit-learn fits", 50 * scikit / crop, "× main solve", 1000, True)
    for name, (model, most, faster) in PRACTICE.items():
        (own,) = seconds(cold(model), repeats=2)
        show(name, own / crop, "× main solve", most)
        show("    50 scikit-learn fits", 50 * scikit / own, "× that", faster, True)


def growth():
    """Ten times the usual size, against the usual size."""
    rng = np.random.default_rng(1)

    def dense(p):
        return MAIN.replace(p=p, m=p // 2, covariance=correlated(p))

    def options(count):
        return MAIN.replace(augmentation=ct.OneOf([ct.Noise(x) for x in np.linspace(0.2, 2, count)]))

    def clusters(count):
        return CLASSES.replace(mixture=ct.Mixture(rng.normal(0, 1, count), [1, -1] * (count // 2)))

    for make, usual, needed in ((dense, 300, 1000), (options, 4, 10), (clusters, 2, 10)):
        small, large = seconds(cold(make(usual)), cold(make(10 * usual)), repeats=1)
        show(f"{make.__name__}: {10 * usual} against {usual}", large / small, "× the time", needed)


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
    images = ct.Compose(ct.Shift(2, (16, 16)), ct.OneOf([ct.Mirror(shape=(16, 16)), None]))
    jobs = {
        "a new augmentation: LaTeX and 50 points": (new_augmentation, 5),
        "Sampled crop, p = 500": (cold(MAIN, augmentation=as_sampled(MAIN.augmentation, 500)), 10),
        "rows with their own labels, k = 3": (cold(block, row_covariance=correlated(3)), 2),
        "flips with probability ½, k = 30": (cold(PRACTICE["flips with probability ½"][0]), 1),
        "shifts and a mirror on 16×16 images, k = 4": (cold(block, p=256, k=4, augmentation=images), 5),
        "Cutout of four bands, k = 8": (cold(block, k=8, augmentation=ct.Cutout(4)), 10),
        "30 digits": (lambda: ct.solve(block.replace(k=1), digits=30), 60),
        "tune lam and fraction": (lambda: ct.tune(MAIN, "lam", "fraction"), 2),
        "20 digits of the main solve": (lambda: ct.solve(MAIN, digits=20), 300),
        "a series for large lam": (lambda: ct.series(MAIN, "lam", math.inf), None),
        "a script for a supplement": (lambda: ct.derive(MAIN).to_python(), None),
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
            "cgmt solve, original kept": (f"solve {model} --keep-original", 3),
            "cgmt solve, two classes and an intercept": (f"solve {model} --mixture 1.5:0.2 --intercept", 3),
            "cgmt solve, mixup": ("solve -m 200 -p 500 -k inf --average-copies --lam 0.01 -a mixup:0.4", 3),
            "cgmt curve, a 10×10 grid": (f"curve {model} --sweep k=1:10 --sweep lam=0.1:1:10 -o {folder}/a.csv", None),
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
    for part in (solves, simulation, growth, features, commands):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()

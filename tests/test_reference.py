"""Against other solvers of the same equations."""

import csv
import math

import pytest
from helpers import ROOT, outputs
from sympy.stats import Uniform

import cgmt_theory as ct

# From a separate solver, good to 1e-8: the six outputs at m = 200, p = 500, k = 30 and lam = 0.01.
QUOTED = [
    (ct.Permutation(50), 1, (1.56671816, 7.23958823, 0.412084799, 0.415101294, 0.402273635, 0.0771304604)),
    (ct.Permutation(50, 0.8), 1, (3.073311, 79.7992397, 0.0220596359, 0.0553093191, 0.442937665, 0.11779449)),
    (ct.SignFlip(0.2), 0.8, (0.808711081, 24.2282098, 0.00380813042, 0.0139032179, 0.472009622, 0.131922659)),
    (ct.Crop(0.2), 0.8, (1.15670499, 39.1088472, 0.0120602236, 0.0283555766, 0.468476606, 0.128389643)),
]


@pytest.mark.parametrize(("augmentation", "signal", "expected"), QUOTED)
def test_quoted_augmented_points(augmentation, signal, expected):
    solution = ct.solve(ct.Model(m=200, p=500, k=30, lam=0.01, signal=signal, augmentation=augmentation))
    assert outputs(solution) == pytest.approx(expected, rel=1e-7)
    assert solution.rel_error < 1e-8


def test_a_point_published_by_sterzinger_and_kosmidis():
    solution = ct.solve(ct.Model(m=10000, p=6000, lam=0.0055685618729097, signal=225))
    assert (solution.overlap, solution.variance) == pytest.approx((61.30903841, 25.62464005), rel=1e-8)


# From a separate solver, good to 1e-9: the overlap, variance, training loss, and perhaps test error and intercept.
FURTHER = {
    "m=200, p=200, k=30, lam=1, signal=4, augmentation=Crop(0.2), keep_original=True": (
        2.37014378047, 5.03327726792, 0.233948764888),
    "m=200, p=200, k=10, lam=1, signal=4, augmentation=OneOf([Crop(0.3), Noise(0.5)])": (
        1.42242310415, 1.80668707181, 0.323448502641),
    "m=200, p=100, k=6, lam=0.5, signal=4, augmentation=Linear(Uniform('a', 0.5, 1.5))": (
        2.72551054591, 4.0873180971, 0.27756636011),
    "m=300, p=150, k=2, lam=0.3, mixture=Mixture.symmetric(1.5, positive=0.2), intercept=True, "
    "augmentation=Crop(0.3)": (1.28513450655, 1.96445766135, 0.209850717626, 0.12871798311, -1.40141434733),
    "m=300, p=150, k=2, lam=0.3, signal=4, offset=-1.5, intercept=True, augmentation=Noise(0.7)": (
        1.5187215515, 1.63822644937, 0.310496145968, 0.267896524566, -1.34138061131),
    "m=200, p=300, k=inf, average_copies=True, lam=0.02, signal=9, augmentation=Mixup(0.2)": (
        3.19822365337, 4.52472689977, 0.183648886678, 0.357433652061),
    "m=200, p=100, k=inf, average_copies=True, lam=0.05, signal=4, augmentation=Mixup(1, coordinatewise=True)": (
        1.61578050058, 1.387325106, 0.523432228101, 0.325175224252),
}  # fmt: skip
FURTHER_OUTPUTS = ("overlap", "variance", "train_loss", "test_error", "intercept")


def solved(arguments):
    return ct.solve(eval(f"Model({arguments})", {**vars(ct), "inf": math.inf, "Uniform": Uniform}))


def table(name):
    path = ROOT.parent / "shared" / "reference" / name
    if not path.exists():
        pytest.skip("the full reference tables are not part of the repository")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) > 20
    return rows


@pytest.mark.parametrize("arguments", FURTHER)
def test_quoted_points_with_types_classes_and_mixup(arguments):
    solution, expected = solved(arguments), FURTHER[arguments]
    assert outputs(solution, FURTHER_OUTPUTS[: len(expected)]) == pytest.approx(expected, rel=1e-8)
    assert solution.rel_error <= 1e-8


def test_every_row_with_types_classes_and_mixup():
    for row in table("further_points.csv"):
        names = [name for name in FURTHER_OUTPUTS if row[name]]
        expected = pytest.approx([float(row[name]) for name in names], rel=max(1e-7, float(row["good_to"])))
        assert outputs(solved(row["model"]), names) == expected, row["model"]


@pytest.mark.parametrize("name", ["theory_points.csv", "published_ridge_points.csv"])
def test_every_row_of_a_reference_table(name):
    kinds = {
        "none": lambda: None,
        "permutation": ct.Permutation,
        "flip": ct.SignFlip,
        "crop": ct.Crop,
        "noise": ct.Noise,
    }
    for row in table(name):
        kind, *arguments = row.pop("augmentation", "none").split(":")
        given = {key: float(row.pop(key)) for key in ("m", "p", "k", "lam", "signal") if key in row}
        solution = ct.solve(ct.Model(**given, augmentation=kinds[kind](*map(float, arguments))))
        assert outputs(solution, row) == pytest.approx([float(x) for x in row.values()], rel=1e-7), given

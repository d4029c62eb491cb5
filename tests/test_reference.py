"""Against other solvers of the same equations."""

import csv

import pytest
from helpers import ROOT, outputs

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


@pytest.mark.parametrize("name", ["theory_points.csv", "published_ridge_points.csv"])
def test_every_row_of_a_reference_table(name):
    path = ROOT.parent / "shared" / "reference" / name
    if not path.exists():
        pytest.skip("the full reference tables are not part of the repository")
    kinds = {
        "none": lambda: None,
        "permutation": ct.Permutation,
        "flip": ct.SignFlip,
        "crop": ct.Crop,
        "noise": ct.Noise,
    }
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) > 20
    for row in rows:
        kind, *arguments = row.pop("augmentation", "none").split(":")
        given = {key: float(row.pop(key)) for key in ("m", "p", "k", "lam", "signal") if key in row}
        solution = ct.solve(ct.Model(**given, augmentation=kinds[kind](*map(float, arguments))))
        assert outputs(solution, row) == pytest.approx([float(x) for x in row.values()], rel=1e-7), given

import csv

import numpy as np
import pytest
from helpers import ROOT, assert_agrees, script

import cgmt_theory as ct

ENTRIES = sorted(
    path.stem for path in (ROOT / "derivations").glob("*.py") if "from gallery import" in path.read_text("utf-8")
)


def test_the_gallery_is_complete():
    assert len(ENTRIES) == 9
    assert all((ROOT / "figures" / f"{name}.{suffix}").exists() for name in ENTRIES for suffix in ("png", "pdf", "csv"))


@pytest.mark.parametrize("name", ENTRIES)
def test_each_entry_agrees_with_simulation_where_the_unaugmented_theory_does_not(name):
    model = script(f"derivations/{name}.py").model
    report = assert_agrees(model, trials=25)
    wrong = type(report)(ct.solve(model.replace(augmentation=None)), report.simulation, {})
    assert not wrong.agrees
    # Run the script to refresh its LaTeX.
    title = name.replace("_", " ").capitalize()
    assert (ROOT / "derivations" / f"{name}.tex").read_text() == ct.derive(model).document(title)


# The published Gaussian curves of Figure 2, left, at p = 22, 122, 222, 322 and 422, read from the paper's PDF.
PUBLISHED = {
    "crop, ρ* = 0.2": (0.0381, 0.0877, 0.0989, 0.1046, 0.1111),
    "crop, ρ* = 0.8": (0.0304, 0.1112, 0.1328, 0.1622, 0.1713),
    "flip, ρ* = 0.2": (0.039, 0.1049, 0.1113, 0.1134, 0.1127),
    "flip, ρ* = 0.8": (0.0515, 0.1304, 0.1506, 0.1642, 0.1748),
    "no aug., ρ* = 0.2": (0.0369, 0.097, 0.0949, 0.0956, 0.1106),
    "no aug., ρ* = 0.8": (0.0378, 0.1241, 0.1418, 0.1505, 0.1616),
}


def test_figure_2_is_close_to_the_published_one():
    rows = csv.DictReader((ROOT / "figures" / "figure2.csv").read_text("utf-8").splitlines())
    drawn = {(row["series"], int(row["x"])): float(row["value"]) for row in rows if row["source"] == "theory"}
    gaps = [
        drawn[name, p] - value
        for name, values in PUBLISHED.items()
        for p, value in zip(range(22, 423, 100), values, strict=True)
    ]
    assert np.sqrt(np.mean(np.square(gaps))) < 0.01
    paper = script("figures/paper.py")
    recomputed = paper.theory(paper.UNKNOWN_ZEROS["crop, ρ* = 0.2"], 222, 24)
    assert recomputed["excess_error"] == pytest.approx(drawn["crop, ρ* = 0.2", 222], rel=1e-4)

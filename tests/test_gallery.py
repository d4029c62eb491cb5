import csv

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_agrees, script

import cgmt_theory as ct

ENTRIES = sorted(
    path.stem for path in (ROOT / "derivations").glob("*.py") if "from gallery import" in path.read_text("utf-8")
)
QUESTIONS = ("probability", "rare_class", "mixup", "phase_diagram", "image_pipeline")


def entry(name):
    return script(f"derivations/{name}.py")


def table(name):
    return pd.read_csv(ROOT / "figures" / f"{name}.csv")


def test_the_gallery_is_complete():
    assert len(ENTRIES) == 9
    pictures = [f"{name}.{suffix}" for name in (*ENTRIES, *QUESTIONS) for suffix in ("png", "pdf", "csv")]
    assert not [name for name in pictures if not (ROOT / "figures" / name).exists()]


def test_the_page_links_every_script_document_and_picture():
    page = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    paths = [
        path
        for pattern in ("*.py", "*.tex", "*.png")
        for x in ("derivations", "figures")
        for path in (ROOT / x).glob(pattern)
    ]
    assert not [path.name for path in paths if f"(../{path.parent.name}/{path.name})" not in page]


@pytest.mark.parametrize("name", ENTRIES)
def test_each_entry_agrees_with_simulation_where_the_unaugmented_theory_does_not(name):
    model = entry(name).model
    report = assert_agrees(model, trials=25)
    wrong = type(report)(ct.solve(model.replace(augmentation=None)), report.simulation, {})
    assert not wrong.agrees
    # Run the script to refresh its LaTeX.
    title = name.replace("_", " ").capitalize()
    assert (ROOT / "derivations" / f"{name}.tex").read_text() == ct.derive(model).document(title)


def test_the_other_documents_are_current():
    documents = {name: entry(name).document() for name in ("weak_noise", "dependent_cgmt")}
    documents["permutation"] = script("figures/permutation.py").document()
    assert not [name for name, text in documents.items() if (ROOT / "derivations" / f"{name}.tex").read_text() != text]


@pytest.mark.parametrize("name", [*QUESTIONS, "squared_loss"])
def test_the_latex_of_each_question_is_current(name):
    found = entry(name)
    assert (ROOT / "derivations" / f"{name}.tex").read_text() == ct.derive(found.model).document(found.TITLE)


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_stored_fits_agree_with_the_stored_theory(name):
    rows = table(name).dropna(subset="fits")
    if name == "rare_class":
        rows = rows.query("lam < 10")  # the picture shades the rest, which has its own test
    # Where the theory is sampled, its own error counts too.
    gaps = (rows.fits - rows.theory) / np.hypot(rows.stderr, rows.theory * rows.get("rel_error", 0))
    assert len(gaps) >= 9 and gaps.abs().max() < 4 and np.sqrt(np.mean(gaps**2)) < 2


def test_cropping_with_a_probability_helps_only_an_untuned_ridge():
    errors = table("probability").pivot(index="probability", columns=["penalty", "series"], values="theory")
    alone, kept = "four copies", "four copies and the original"
    assert entry("probability").solve("tuned", kept, 0.5).test_error == pytest.approx(errors["tuned", kept][0.5], 1e-5)
    assert (errors["tuned"].diff()[1:] > 0).all(axis=None)
    assert (errors["tuned", kept] < errors["tuned", alone]).iloc[1:].all()
    assert errors["fixed", alone].idxmin() == 0 and errors["fixed", kept].idxmin() == 0.75
    assert errors["fixed"].min(axis=None) > errors["tuned"].min(axis=None)


def test_weights_and_duplicates_tie_and_noise_only_hurts_a_rare_class():
    rows, found = table("rare_class"), entry("rare_class")
    best = rows.query("panel == 'best'").set_index("series").theory
    assert found.tuned(found.model).balanced_error == pytest.approx(best["noisy copies"], rel=1e-5)
    assert best["duplicates"] == pytest.approx(best["weights"], rel=1e-5)
    assert best["weights"] < best["noisy copies"] < best["no remedy"]
    noisy = rows.query("panel == 'noise'").theory
    assert noisy.iloc[0] == pytest.approx(best["weights"], rel=1e-5) and (noisy.diff()[1:] > 0).all()


def test_the_fits_of_a_rare_class_at_a_large_penalty_reach_the_theory_as_m_grows():
    rows = table("rare_class").query("lam > 10").dropna(subset="fits")
    assert (rows.fits > rows.theory + 3 * rows.stderr).all()
    model = ct.Model(
        m=500, p=5, lam=300, intercept=True, class_weights="balanced", mixture=ct.Mixture.symmetric(1, 0.1)
    )
    limit = ct.solve(model).balanced_error
    small, large = (ct.simulate(model.replace(m=100 * p, p=p), 20, workers=1).balanced_error - limit for p in (5, 80))
    assert abs(large) < small / 4


def test_mixup_beats_the_ridge_where_the_signal_is_in_small_features():
    gains = table("mixup").pivot(index="m", columns=["setting", "series"], values="theory")
    small = "signal in the small features"
    assert entry("mixup").tuned(small, "mixup", 200).gain == pytest.approx(gains[small, "mixup"][200], abs=1e-5)
    assert (gains[small].loc[:500] > 0).all(axis=None)
    assert gains[small].loc[100].round(2).to_dict() == {"mixup": 0.03, "coordinatewise mixup": 0.1}
    assert (gains.loc[:, gains.columns.get_level_values("setting") != small] < 0).all(axis=None)


def test_the_phase_diagram_has_both_phases_and_standardising_beats_both():
    rows = table("phase_diagram")
    gains = rows.pivot(index="m", columns="fraction", values="theory")
    assert entry("phase_diagram").tuned(500, 0.46).gain == pytest.approx(gains.loc[500, 0.46], abs=1e-5)
    assert (gains.loc[:130] > 0).all(axis=None) and (gains.loc[500:, 0.79:] < 0).all(axis=None)
    assert (rows.standardised > rows.theory).all()


def test_the_image_pipeline_beats_the_tuned_ridge_and_test_copies_help_only_a_weak_one():
    rows = table("image_pipeline").set_index(["series", "lam"])
    stored, found = rows.loc["in training", 1], ct.solve(entry("image_pipeline").trained, tolerance=0.03)
    assert found.test_error == pytest.approx(stored.theory, rel=found.rel_error + stored.rel_error)
    assert rows.theory["in training and testing", 0.1] < rows.theory["in training", 0.1]
    best = rows.theory.groupby("series").min()
    assert best["in training"] < best["in training and testing"]
    assert best["in training"] * (1 + rows.rel_error.max()) < best["tuned ridge"]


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

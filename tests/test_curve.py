import csv
import math

import numpy as np
import pytest
import sympy as sp
from helpers import assert_same

import cgmt_theory as ct
from cgmt_theory.render import files

MODEL = ct.Model(m=200, p=300, k=5, lam=0.1, signal=4, augmentation=ct.Crop(0.3), average_copies=True)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("k", [1, 2, 3, 50, math.inf, 2]),
        ("lam", np.geomspace(1e-7, 1e3, 12)),
        ("p", range(20, 900, 170)),
        ("loss", ["hinge", "squared"]),
    ],
)
def test_warm_starts_change_no_number(name, values):
    curve = ct.curve(MODEL, **{name: values})
    assert len(getattr(curve, name)) == len(curve.test_error) == len(values)
    for value, solution in zip(values, curve.solutions, strict=True):
        assert_same(solution, MODEL.replace(**{name: value}))


def test_parameters_of_the_augmentation_and_symbols_and_functions():
    r, expected = sp.Symbol("r"), ct.solve(MODEL.replace(augmentation=ct.Crop(0.5)))
    symbolic = MODEL.replace(augmentation=ct.Crop(r))
    for curve in (
        ct.curve(MODEL, fraction=[0, 0.5, 1]),
        ct.curve(symbolic, r=[0, 0.5]),
        ct.curve(symbolic, {r: (x for x in (0, 0.5))}),
        ct.curve(lambda share: MODEL.replace(augmentation=ct.Crop(share)), share=[0, 0.5]),
    ):
        assert_same(curve.solutions[1], expected)


def test_a_symbol_that_collides_with_ours_is_never_confused_with_it():
    k = sp.Symbol("k")
    model = MODEL.replace(augmentation=ct.Noise(k), values={k: 0.5})
    assert_same(model, MODEL.replace(augmentation=ct.Noise(0.5)))
    assert_same(ct.curve(model, {k: [2]}).solutions[0], MODEL.replace(augmentation=ct.Noise(2)))
    with pytest.raises(ct.InvalidInput, match="more than one"):
        ct.curve(model, k=[2])


def test_a_failed_point_keeps_its_reason_and_the_rest_survive(tmp_path):
    curve = ct.curve(ct.Model(m=100, p=10, signal=5), p=[10, 60, -1, 20])
    assert [type(error) for error in curve.errors] == [type(None), ct.NoMinimiser, ct.InvalidInput, type(None)]
    assert np.isnan(curve.overlap).tolist() == [False, True, True, False]
    assert "no minimiser exists" in repr(curve)
    curve.to_csv(tmp_path / "curve.csv")
    rows = list(csv.DictReader((tmp_path / "curve.csv").read_text(encoding="utf-8").splitlines()))
    assert (
        float(rows[3]["overlap"]) == curve.overlap[3] and rows[1]["overlap"] == "" and "separable" in rows[1]["error"]
    )


def test_plotting():
    ax = ct.curve(MODEL, lam=np.geomspace(1e-3, 10, 9)).plot(output="Train loss")
    assert (ax.get_xscale(), ax.get_ylabel(), len(ax.lines[0].get_xdata())) == ("log", "training loss", 9)


def test_the_users_text_stays_text(tmp_path):
    curve = ct.curve(lambda _: MODEL, {"=SUM(<b>)": ["@x"]})
    curve.to_csv(tmp_path / "curve.csv")
    assert [line.split(",")[0] for line in (tmp_path / "curve.csv").read_text().splitlines()] == ["'=SUM(<b>)", "'@x"]
    assert "<b>" not in curve._repr_html_() and "&lt;b&gt;" in curve._repr_html_()


def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path):
    def rows():
        yield ["new"]
        raise KeyboardInterrupt

    (tmp_path / "curve.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        files.write_csv(tmp_path / "curve.csv", rows())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({}, "exactly one"),
        ({"k": [1], "m": [1]}, "exactly one"),
        ({"k": 3}, "list of values"),
        ({"lamb": [1]}, "did you mean 'lam'"),
        ({"k": [0, -1]}, "k must be"),
    ],
)
def test_bad_sweeps(sweep, message):
    with pytest.raises(ct.InvalidInput, match=message):
        ct.curve(MODEL, **sweep)

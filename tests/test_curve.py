import csv
import itertools
import math
import pickle

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from helpers import assert_same

import cgmt_theory as ct
from cgmt_theory.render import files, plots

MODEL = ct.Model(m=200, p=300, k=5, lam=0.1, signal=4, augmentation=ct.Crop(0.3), average_copies=True)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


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
        ({}, "needs a parameter"),
        ({"kappa": [1], "m": [1]}, "no effect"),
        ({"fraction": [0.1], "augmentation": [ct.Crop(0.2)]}, "no effect"),
        ({"unused": [1, 2]}, "nothing uses it"),
        ({"kappa": [0]}, "kappa must be"),
        ({"k": 3}, "list of values"),
        ({"lamb": [1]}, "did you mean 'lam'"),
        ({"k": [0, -1]}, "k must be"),
    ],
)
def test_bad_sweeps(sweep, message):
    with pytest.raises(ct.InvalidInput, match=message):
        ct.curve(MODEL.replace(values={"unused": 1}), **sweep)


def test_arrays_can_be_swept():
    vectors = [np.linspace(0.5, 2, 300), np.linspace(1, 3, 300)]
    curve = ct.curve(MODEL, covariance=vectors)
    assert_same(curve.solutions[1], MODEL.replace(covariance=vectors[1]))
    assert len(set(curve.values)) == 2


@pytest.mark.parametrize("name", ["m", "p", "k"])
def test_counts_are_rounded_and_nothing_else_is(name):
    curve = ct.curve(MODEL, {name: np.geomspace(20, 2000, 9)})
    assert not any(curve.errors) and curve.values.tolist() == [20, 36, 63, 112, 200, 356, 632, 1125, 2000]
    assert_same(curve.solutions[1], MODEL.replace(**{name: 36}))
    assert isinstance(ct.curve(MODEL, fraction=[0, 1.2]).errors[1], ct.InvalidInput)


def test_a_grid_has_the_shape_and_order_of_its_parameters():
    lams, shares = [0.01, 0.1, 1, 10], [0.1, 0.5, 0.7]
    grid = ct.curve(MODEL, lam=lams, fraction=shares)
    assert grid.test_error.shape == grid.class_errors[1].shape == grid.standing.shape == (4, 3)
    assert grid.fraction.tolist() == shares and pickle.loads(pickle.dumps(grid)).lam.tolist() == lams
    frame = pd.DataFrame(grid.records())
    assert list(frame.columns[:3]) == ["lam", "fraction", "overlap"] and "balanced_error" not in frame
    for row, (i, j) in zip(frame.itertuples(), np.ndindex(4, 3), strict=True):
        solution = ct.solve(MODEL.replace(lam=lams[i], augmentation=ct.Crop(shares[j])))
        assert (row.lam, row.fraction, row.standing) == (lams[i], shares[j], solution.standing)
        assert row.variance == grid.variance[i, j] == pytest.approx(solution.variance, rel=1e-7)
    by_name = ct.curve(lambda r, lam: MODEL.replace(lam=lam, augmentation=ct.Crop(r)), lam=lams[:2], r=shares[:1])
    assert by_name.variance == pytest.approx(grid.variance[:2, :1], rel=1e-7)


def test_kappa_is_a_real_number_whatever_p_is():
    grid = ct.curve(MODEL, kappa=[0.7001, 3], p=[10, 300])
    assert grid.variance[0] == pytest.approx(ct.solve(MODEL.replace(m=100_000, p=70_010)).variance, rel=1e-7)


def test_an_interrupted_sweep_keeps_its_points():
    def model(k):
        if k == 3:
            raise KeyboardInterrupt
        return MODEL.replace(k=k)

    with pytest.warns(UserWarning, match="after 2 of 4"):
        curve = ct.curve(model, k=[1, 2, 3, 4])
    assert curve.interrupted and np.isnan(curve.variance).tolist() == [False, False, True, True]


def test_progress_is_shown_on_request(capsys):
    ct.curve(MODEL, k=[1, 2], lam=[1, 2], progress=True)
    assert "0/4" in capsys.readouterr().err


@pytest.mark.parametrize("sweep", [{"k": itertools.count(1)}, {"k": range(1, 1000), "m": range(1, 1000)}])
def test_too_many_points_are_refused(sweep):
    with pytest.raises(ct.TooLarge, match="100000 points"):
        ct.curve(MODEL, sweep)


def test_a_grid_plots_as_lines_or_as_a_map_with_the_region_of_no_minimiser():
    grid = ct.curve(ct.Model(m=100, p=10), kappa=[0.1, 0.2, 0.7], signal=[1, 2])
    lines = grid.plot()
    assert [line.get_ydata()[1] for line in lines.lines] == grid.test_error[1].tolist()
    assert len(lines.get_legend().get_texts()) == 3
    drawn = grid.plot(kind="map")
    assert drawn.collections[0].get_array()[1, 0] == grid.test_error[0, 1]
    hatched = [path.vertices[:, 0].min() for path in drawn.collections[-1].get_paths()]
    assert hatched == pytest.approx([0.45, 0.45]) and drawn.get_legend().get_texts()[0].get_text() == "no minimiser"


def test_plots_follow_the_users_style_and_overlay_and_embed_no_type_3_font(tmp_path):
    curve, before = ct.curve(MODEL, k=[1, 2, 3]), dict(mpl.rcParams)
    with mpl.rc_context({"axes.prop_cycle": mpl.cycler(color=["red", "green"]), "lines.linewidth": 4}):
        ax = curve.plot(label="first")
        assert curve.plot(ax, label="second", linestyle=":", lw=1) is ax
    assert [(x.get_color(), x.get_lw(), x.get_ls()) for x in ax.lines] == [("red", 4, "-"), ("green", 1, ":")]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["first", "second"]
    plt.savefig(tmp_path / "mine.pdf")
    content = (tmp_path / "mine.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content and dict(mpl.rcParams) == before
    with pytest.raises(ct.InvalidInput, match="colour"):
        curve.plot(colour="red")


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "private.csv").touch(0o600)
    ct.curve(MODEL, k=[1]).to_csv(path)
    assert path.stat().st_mode & 0o777 == 0o600 and path.read_text().splitlines()[0].endswith("error,standing")


def test_lines_mark_where_there_is_no_minimiser_and_a_map_takes_levels():
    model = ct.Model(m=200, p=100, k=4, lam=0, signal=4, augmentation=ct.Crop(sp.Symbol("tau")))
    grid = ct.curve(model, kappa=[0.1, 0.2, 0.6, 1.5], tau=[0, sp.sqrt(2) / 4])
    _, (ax, other) = plots.panels(2)
    grid.plot(ax)
    assert [x.get_offsets()[:, 0].tolist() for x in ax.collections] == [[0.6, 1.5], [1.5]] and ax.get_xlim()[1] > 1.5
    assert {x.get_text() for x in ax.get_legend().get_texts()} == {r"$\tau$: 0", r"$\tau$: 0.3536", "no minimiser"}
    assert 0.2 < ax.get_ylim()[0] < 0.3
    grid.plot(other, kind="map", levels=[0.27], label="risk")
    assert [x.get_text() for x in other.texts] == ["0.27"] and other.figure.axes[-1].get_ylabel() == "risk"

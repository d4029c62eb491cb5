import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from helpers import ROOT
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.command import solve as solve_command
from cgmt_theory.command.cli import main

FLAGS = "-m 100 -p 60 -k 3 --lam 0.1"
MODEL = ct.Model(m=100, p=60, k=3, lam=0.1)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        assert main(line.split()) == status
        captured = capsys.readouterr()
        return captured.err if status == 2 else captured.out

    return command


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("-a Permutation:6:0.8 --signal 2", {"augmentation": ct.Permutation(6, 0.8), "signal": 2}),
        ("-a crop:r --set r=0.2 -a noise:0.5", {"augmentation": ct.Compose(ct.Crop(0.2), ct.Noise(0.5))}),
        (
            "-a sign-flip:0.5 -k inf --average-copies",
            {"augmentation": ct.SignFlip(0.5), "k": np.inf, "average_copies": True},
        ),
        ("-a noise:2@0.25", {"augmentation": ct.OneOf([ct.Noise(2), None], [0.25, 0.75])}),
        (
            "--loss Squared-Hinge --labels probit --l1 0.1 --label-noise 0.1",
            {"loss": "squared_hinge", "labels": "probit", "l1": 0.1, "label_noise": 0.1},
        ),
        ("--beta beta.npy --covariance beta.npy", {"beta": np.arange(60) % 3, "covariance": np.arange(60) % 3}),
    ],
)
def test_flags_give_the_same_numbers_as_the_library(run, flags, changes):
    np.save("beta.npy", np.arange(60) % 3)
    assert (
        json.loads(run(f"solve {FLAGS} {flags} --json"))["test_error"] == ct.solve(MODEL.replace(**changes)).test_error
    )


def test_a_users_file(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import cgmt_theory as ct\nprint('noise')\ncrop = ct.Crop(0.2)\nmodel = "
        "ct.Model(m=100, p=60, k=3, augmentation=crop)\n"
        "problem = ct.lagrangian(model)\nproblem = problem + problem.beta.T * problem.beta / 20\n"
    )
    expected = ct.solve(MODEL.replace(augmentation=ct.Crop(0.2))).overlap
    for line in ("mine.py:model --lam 0.1", f"mine.py:crop {FLAGS}", "mine.py:problem"):
        assert json.loads(run(f"solve {line} --json"))["overlap"] == pytest.approx(expected)
    assert "1/10" in run("derive mine.py:problem")


def test_every_output_format(run, tmp_path):
    assert "test_error" in run(f"solve {FLAGS} -o one.csv -o one.json")
    run(f"curve {FLAGS} -a crop:0.2 --sweep k=1:4 --trials 3 -o c.csv -o c.PNG -o c.pdf")
    assert len(json.loads(run("curve -m 100 --sweep p=10:90:3 --json"))["points"]) == 3
    assert r"\begin{align}" in run("derive -a crop:r --latex -o d.tex" + " -o d.pdf" * bool(shutil.which("pdflatex")))
    assert "mu" in json.loads(run("derive -a noise:t --loss hinge --keep-original --json"))["latex"]
    assert json.loads(run(f"check {FLAGS} --trials 20 --json"))["agrees"]
    starts = {
        "c.csv": b"k,overlap",
        "c.PNG": b"\x89PNG",
        "c.pdf": b"%PDF",
        "d.tex": b"\\documentclass",
        "one.csv": b"overlap",
    }
    assert all((tmp_path / name).read_bytes().startswith(start) for name, start in starts.items())


def test_digits_survive_json(run):
    assert (
        json.loads(run("solve -m 30 -p 10 --loss squared --labels sign --digits 25 --json"))["overlap"]
        == "0.7978845608028653558798921"
    )


def test_a_disagreement_sets_the_status(run):
    assert "disagree" in run("check -m 6 -p 2 --lam 0.01 --trials 400", status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve -m 100", "give --p"),
        (f"solve {FLAGS} --lamb 1", "unrecognized"),
        (f"solve {FLAGS} -a crop", "crop:FRACTION"),
        (f"solve {FLAGS} -a crpo:0.2", "did you mean 'crop'"),
        (f"solve {FLAGS} -a crop:1/5", "needs a number"),
        (f"solve {FLAGS} --loss exp(-u)", "unknown loss"),
        (f"solve {FLAGS} --beta kept.csv", "numpy.save"),
        (f"solve {FLAGS} --beta absent.npy", "absent.npy"),
        ("solve -m 10 -p 100", "no minimiser exists"),
        ("solve absent.py:model", "existing file"),
        ("solve broken.py:model", "line 1: ZeroDivisionError"),
        (f"solve {FLAGS} -a linear:C:/absent.npy", "No such file"),
        (f"solve {FLAGS} -a signcrop:0.2", "unknown augmentation"),
        ("solve -m 200 -p 20 --set lam=5", "use --lam"),
        (f"solve {FLAGS} -a crop:r --set r=0.1 --set rr=0.2", "no effect"),
        (f"solve {FLAGS} --digits 20 --tolerance 1e-3", "not allowed"),
        (f"solve {FLAGS} -a noise:1~0", "LOW < HIGH"),
        (f"solve {FLAGS} -a shift:2", "shift:PIXELS"),
        (f"solve {FLAGS} -a mixup:1:boxes", "coordinatewise"),
        (f"solve {FLAGS} -k 1,2,3", "two classes"),
        (f"solve {FLAGS} --test-copies 3", "test_augmentation"),
        (f"solve {FLAGS} --mixture 1 --signal 2", "no effect"),
        (f"solve {FLAGS} --data-labels y.npy", "needs --data"),
        (f"curve {FLAGS} --sweep r=0,1", "no parameter 'r'"),
        (f"curve {FLAGS} --set r=1 --sweep r=0,1", "no effect"),
        (f"curve {FLAGS} --sweep k=1:2 --sweep k=3:4", "twice"),
        (f"curve {FLAGS} --sweep k=1:2 --seed 1", "needs --trials"),
        (f"curve {FLAGS} --sweep k=1:2 --output overlap", "picture"),
        (f"curve {FLAGS} --sweep k=5:1", "number of points"),
        (f"curve {FLAGS} --sweep kk=1:5", "did you mean 'k'"),
        (f"curve {FLAGS} --sweep k=1:5 -o absent/c.csv", "does not exist"),
        (f"curve {FLAGS} --sweep k=1:5 -o c.doc", "writes .csv"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_files_whole(run, tmp_path, line, message):
    (tmp_path / "kept.csv").write_text("kept")
    (tmp_path / "broken.py").write_text("1 / 0")
    error = run(f"{line} -o kept.csv", status=2)
    assert error.count("\n") == 1 and message in error
    assert (tmp_path / "kept.csv").read_text() == "kept" and not list(tmp_path.glob(".cgmt*"))


def test_a_solve_imports_nothing_slow():
    solve = f"main('solve {FLAGS} -a crop:0.2'.split())"
    code = f"import sys; from cgmt_theory.command.cli import main; {solve}; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "overlap" in modules and not {"scipy.stats", "matplotlib", "sympy.stats", "joblib"} & set(modules)
    assert not {"cgmt_theory.questions", "cgmt_theory.render.document", "cgmt_theory.paper"} & set(modules)


def test_several_sweeps_make_a_grid(run, tmp_path):
    run("curve -p 60 -a noise:t --lam 0.1 --sweep kappa=0.5,2 --sweep t=0:1:3 --kind map -o grid.csv -o grid.pdf")
    rows = list(csv.DictReader((tmp_path / "grid.csv").read_text().splitlines()))
    expected = ct.solve(ct.Model(m=30, p=60, lam=0.1, augmentation=ct.Noise(0.5)))
    assert len(rows) == 6 and (float(rows[4]["kappa"]), float(rows[4]["t"])) == (2, 0.5)
    assert float(rows[4]["variance"]) == pytest.approx(expected.variance) and rows[4]["standing"] == expected.standing
    assert b"/Type3" not in (tmp_path / "grid.pdf").read_bytes()


def test_the_standing_is_in_every_form(run, tmp_path):
    standing = ct.solve(MODEL).standing
    assert standing in run(f"curve {FLAGS} --sweep m=20:200:4:log -o c.json")
    run(f"solve {FLAGS} -o s.csv -o s.json")
    assert all(standing in (tmp_path / name).read_text() for name in ("c.json", "s.csv", "s.json"))


@pytest.mark.parametrize(("line", "status"), [("derive -a noise:τ", 0), ("solve -m 9 -p 3 -a noise:τ", 2)])
def test_a_terminal_without_greek_letters(monkeypatch, line, status):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = subprocess.run([sys.executable, "-m", "cgmt_theory", *line.split()], capture_output=True, cwd=ROOT)
    assert done.returncode == status and rb"\u03c4" in done.stdout + done.stderr and b"Traceback" not in done.stderr


@pytest.fixture
def built(run, monkeypatch):
    """The model that some flags hand to `solve`."""

    def model(flags):
        seen = []
        monkeypatch.setattr(solve_command, "solve", lambda subject, **options: seen.append(subject) or ct.solve(MODEL))
        run(f"solve {flags}")
        return seen[0]

    return model


r = sp.Symbol("r")


def uniform(name, high):
    return stats.Uniform(name, 0.0, high)


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("-a shift:2:6x10", {"augmentation": ct.Shift(2, (6, 10))}),
        ("-a shift:3:60:wrap", {"augmentation": ct.Shift(3, (60,), wrap=True)}),
        ("-a erase:2x3:6X10 -a mirror:10", {"augmentation": ct.Compose(ct.Erase((2, 3), (6, 10)), ct.Mirror(10))}),
        ("-a mixup:0.4:coordinatewise", {"augmentation": ct.Mixup(0.4, coordinatewise=True)}),
        ("-a scale:0.8~1.2", {"augmentation": ct.Linear(stats.Uniform("s", 0.8, 1.2))}),
        ("-a noise:0~r", {"augmentation": ct.Noise(stats.Uniform("s", 0.0, r))}),
        (
            "-a crop:0~0.5 -a noise:0~1",
            {"augmentation": ct.Compose(ct.Crop(uniform("s_1", 0.5)), ct.Noise(uniform("s_2", 1.0)))},
        ),
        ("-k 8,0 --keep-original", {"k": {1: 8, -1: 0}, "keep_original": True}),
        ("-a noise:2@r --set r=0.3", {"augmentation": ct.OneOf([ct.Noise(2), None], [r, 1 - r]), "values": {r: 0.3}}),
        ("--test-augmentation crop:0.2 --test-copies 8", {"test_augmentation": ct.Crop(0.2), "test_copies": 8}),
        ("--intercept --offset -1.5 -k 8,1", {"intercept": True, "offset": -1.5, "k": {1: 8, -1: 1}}),
        ("--mixture 1.5:0.2", {"mixture": ct.Mixture.symmetric(1.5, 0.2)}),
        ("--class-weights Balanced", {"class_weights": "balanced"}),
        ("--class-weights r,1", {"class_weights": {1: r, -1: 1}}),
    ],
)
def test_flags_build_the_same_model_as_the_library(built, flags, changes):
    model, expected = built(f"{FLAGS} {flags}"), MODEL.replace(**changes)
    assert repr(model) == repr(expected) and all(getattr(model, x) == getattr(expected, x) for x in changes)


def test_rows_labels_and_clusters_come_from_files(built):
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 3, 400)
    rows = rng.standard_normal((400, 5)) + labels[:, None]
    for name, array in {"rows": rows, "y": labels, "means": rows[:3], "signs": [1, -1, 1], "d": rows[0] ** 2}.items():
        np.save(name, array)
    model = built("--data rows.npy --data-labels y.npy -m 50 -k 8,1 --intercept")
    expected = ct.Model.from_data(rows, labels, m=50, k={2: 8, 1: 1}, intercept=True)
    assert repr(model) == repr(expected) and np.array_equal(model.mixture.means, expected.mixture.means)
    assert built("--data rows.npy --labels probit").covariance == pytest.approx(np.cov(rows.T, ddof=0))
    mixture = built("-m 50 -p 5 --cluster-means means.npy --cluster-labels signs.npy").mixture
    assert mixture.labels == (1, -1, 1) and np.array_equal(mixture.means, rows[:3])
    model = built("-m 50 -p 5 --mixture 1 --covariance d.npy -a linear:d.npy")
    assert np.array_equal([model.mixture.covariance, model.augmentation.matrix], [rows[0] ** 2] * 2)

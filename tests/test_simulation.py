import sys

import joblib
import numpy as np
import pytest
from baselines import scikit_fit
from helpers import assert_agrees, outputs
from sklearn.linear_model import ElasticNet
from sklearn.svm import LinearSVC

import cgmt_theory as ct
from cgmt_theory.montecarlo import draw, fit

MODEL = ct.Model(m=100, p=80, k=3, lam=0.1, signal=4, augmentation=ct.Crop(0.3))


@pytest.mark.parametrize("changes", [{}, {"lam": 1e-5, "p": 200}, {"p": 600}, {"lam": 1e-300, "p": 10}])
def test_logistic_fits_match_scikit_learn(changes):
    model = MODEL.replace(**changes)
    data = draw(model)
    expected = scikit_fit(data.rows, data.labels, model.lam, tolerance=1e-13)
    assert np.linalg.norm(fit(model, data) - expected) < 1e-7 * np.linalg.norm(expected)


def test_hinge_and_lasso_fits_match_scikit_learn():
    data = draw(MODEL)
    svm = LinearSVC(loss="hinge", C=10, fit_intercept=False, tol=1e-10, max_iter=10**7).fit(data.rows, data.labels)
    assert fit(MODEL.replace(loss="hinge"), data) == pytest.approx(svm.coef_[0], abs=1e-4)
    net = ElasticNet(0.6 / 300, l1_ratio=5 / 6, fit_intercept=False, tol=1e-13, max_iter=10**6).fit(
        data.rows, data.labels
    )
    assert fit(MODEL.replace(loss="squared", l1=0.5), data) == pytest.approx(net.coef_, abs=1e-5)
    assert (net.coef_ == 0).sum() > 10


def test_separable_data_have_no_minimiser():
    with pytest.raises(ct.NoMinimiser, match="separable"):
        ct.simulate(ct.Model(m=100, p=80), 2)


def test_trials_are_seeded_and_do_not_depend_on_the_workers():
    one, two = (ct.simulate(MODEL, 6, seed=3, workers=workers) for workers in (1, 2))
    assert one.estimates == pytest.approx(two.estimates, rel=1e-8)
    assert one.stderr.overlap == pytest.approx(one.samples.overlap.std(ddof=1) / np.sqrt(6))
    assert ct.simulate(MODEL, 6, seed=4).overlap != one.overlap


def test_trials_run_unchanged_on_a_dask_cluster():
    from dask.distributed import Client, get_task_stream

    model = MODEL.replace(augmentation=ct.Sampled(lambda rows, rng: rows + rng.standard_normal(rows.shape)))
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):  # noqa: SIM117
        with joblib.parallel_config("dask"), get_task_stream() as stream:
            clustered = ct.simulate(model, 6)
    assert stream.data
    assert outputs(clustered) == pytest.approx(outputs(ct.simulate(model, 6, workers=1)), rel=1e-8)


def test_trials_run_under_a_backend_that_sends_no_closures():
    model = MODEL.replace(augmentation=ct.Sampled(lambda rows, rng: rows + rng.standard_normal(rows.shape)))
    with joblib.parallel_config("multiprocessing"):
        forked = ct.simulate(model, 4, workers=2)
    assert outputs(forked) == pytest.approx(outputs(ct.simulate(model, 4, workers=1)), rel=1e-8)


@pytest.mark.parametrize("progress", [None, True])
def test_trials_run_without_a_standard_error_stream(monkeypatch, progress):
    expected = ct.simulate(MODEL, 2).overlap
    monkeypatch.setattr(sys, "stderr", None)
    assert ct.simulate(MODEL, 2, progress=progress).overlap == expected


def test_the_progress_bar(capsys):
    ct.simulate(MODEL, 2)
    assert not capsys.readouterr().err
    ct.simulate(MODEL, 2, progress=True)
    assert "trials" in capsys.readouterr().err


def test_check_fails_on_a_wrong_prediction_though_the_error_rates_agree():
    model = MODEL.replace(signal=0.1)
    report = ct.check(model, 40, prediction=ct.solve(model.replace(lam=0.2)))
    assert not report.agrees and "variance" in report.disagreements and abs(report.gaps.test_error) < 4
    assert "DISAGREES" in repr(report)
    assert_agrees(model)


def test_check_fails_on_a_wrong_kernel(monkeypatch):
    right = ct.kernels.copies.Factorised.__call__
    monkeypatch.setattr(ct.kernels.copies.Factorised, "__call__", lambda *arguments: 1.1 * right(*arguments))
    assert {"qhat_D", "Vhat_D"} <= set(ct.check(MODEL, 5).disagreements)


@pytest.mark.parametrize(
    "law",
    [{"distribution": name} for name in ("Gaussian", "uniform", "gamma", "exponential")]
    + [{"distribution": "uniform", "dependence": ct.Uncorrelated(4)}],
)
def test_the_laws_fall_on_one_theory(law):
    assert_agrees(MODEL.replace(m=160, p=160, **law))


def test_student_features_approach_the_theory_slowly():
    model = ct.Model(m=40, p=40, lam=0.1, signal=4, distribution="t3")
    small, large = (
        ct.simulate(model.replace(m=n, p=n), 12_000 // n).variance / ct.solve(model.surrogate()).variance - 1
        for n in (20, 500)
    )
    assert abs(large) < 0.04 and abs(large) < abs(small)


@pytest.mark.parametrize(("dependence", "lag_one"), [(ct.MovingAverage(2), 2 / 3), (ct.Autoregressive(0.8), 0.8)])
def test_a_correlated_series_follows_its_own_surrogate_and_is_not_solved(dependence, lag_one):
    model = MODEL.replace(m=160, p=160, distribution="exponential", dependence=dependence)
    rows = draw(model.replace(augmentation=None, k=1)).rows
    assert (rows[1:] * rows[:-1]).sum(1).mean() == pytest.approx(lag_one, abs=0.05)
    real, gaussian = (ct.simulate(x, 30, workers=1) for x in (model, model.surrogate()))
    assert abs(real.train_loss - gaussian.train_loss) < 4 * np.hypot(real.stderr.train_loss, gaussian.stderr.train_loss)
    assert abs(real.train_loss - ct.solve(model.replace(dependence=None)).train_loss) > 3 * real.stderr.train_loss
    with pytest.raises(ct.NotCovered, match="time series"):
        ct.solve(model)

"""Influence and residual tests, against statsmodels and simulation."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats import diagnostic, outliers_influence, stattools

import linmod
from linmod.stats.diagnosing import serial


@pytest.fixture(scope="module")
def pair(data):
    """A weighted fit in batches, and statsmodels' fit to the rows scaled by hand."""
    root = data["w"].sqrt().to_numpy()
    X = np.c_[np.ones(len(data)), data["x"], data["z"], data["g"] == "b", data["g"] == "c"]
    fit = linmod.fit("y ~ x + z + g", lambda: data.iter_slices(37), weights="w")
    return fit, sm.OLS(data["y"].to_numpy() * root, X * root[:, None]).fit(), X


def test_influence(pair):
    fit, peer = pair[0], pair[1].get_influence()
    wanted = [peer.hat_matrix_diag, peer.resid_studentized, peer.resid_studentized_external]
    wanted += [peer.cooks_distance[0], peer.dffits[0], peer.cov_ratio]
    assert_allclose(fit.augment().drop("fitted", "resid").to_numpy().T, wanted, rtol=1e-8)
    assert_allclose(fit.dfbetas().to_numpy(), peer.dfbetas, rtol=1e-7)


def test_residual_tests(pair, data):
    fit, peer, X = pair
    wanted = {
        "breusch_pagan": diagnostic.het_breuschpagan(peer.resid, X)[:2],
        "white": diagnostic.het_white(peer.resid, X)[:2],
        "jarque_bera": stattools.jarque_bera(peer.resid)[:2],
        "outlier": tuple(max(peer.outlier_test(), key=lambda row: abs(row[0]))[::2]),
    }
    for name, values in wanted.items():
        test = fit.diagnostic(name)
        assert (test.statistic, test.p_value) == pytest.approx(values), name
    assert fit.diagnostic("durbin_watson").statistic == pytest.approx(stattools.durbin_watson(peer.resid))
    plain, peer = linmod.fit("y ~ x + z + g", data), sm.OLS(data["y"].to_numpy(), X).fit()
    assert plain.diagnostic("reset").p_value == pytest.approx(
        diagnostic.linear_reset(peer, use_f=True).pvalue
    )
    assert plain.diagnostic("breusch_godfrey").p_value == pytest.approx(
        diagnostic.acorr_breusch_godfrey(peer, 1)[1]
    )


def test_durbin_watson_is_exact_and_its_approximation_close(pair, monkeypatch):
    x, y = np.arange(8.0), np.array([1, 3, 4, 4, 3, 3, 5, 8.0])
    test, noise = (
        linmod.fit_arrays(x, y).diagnostic("durbin_watson"),
        np.random.default_rng(0).normal(size=(8, 10**6)),
    )
    noise -= np.vander(x, 2) @ np.linalg.lstsq(np.vander(x, 2), noise)[0]
    assert test.p_value == pytest.approx(
        2 * np.mean(stattools.durbin_watson(noise) < test.statistic), rel=0.03
    )
    exact = pair[0].diagnostic("durbin_watson").p_value
    monkeypatch.setattr(serial, "EXACT_ROWS", 0)
    assert pair[0].diagnostic("durbin_watson").p_value == pytest.approx(exact, abs=5e-4)


def test_vif_and_condition_indices(pair, data):
    fit, X = linmod.fit("y ~ x + z + g", data), pair[2]
    r = np.corrcoef(X[:, 1:].T)
    wanted = [outliers_influence.variance_inflation_factor(X, j) for j in (1, 2)]
    assert_allclose(
        fit.vif()["gvif"], [*wanted, np.linalg.det(r[:2, :2]) * np.linalg.det(r[2:, 2:]) / np.linalg.det(r)]
    )
    assert fit.condition_indices()["condition_index"][-1] == pytest.approx(
        np.linalg.cond(X / np.linalg.norm(X, axis=0))
    )


def test_leverage_one_is_reported_as_such(data):
    frame = data.with_columns(solo=pl.int_range(pl.len()) == 2).to_pandas().rename(index=lambda i: f"r{i}")
    fit = linmod.fit("y ~ x + solo", frame)
    assert fit.augment().loc["r2", "leverage"] == 1
    assert np.isnan(fit.augment().loc["r2", "cooks_d"])
    assert "'r2' has leverage 1" in fit.check().tidy()["evidence"].iloc[-1]


def test_a_test_that_does_not_apply_says_why(data):
    test = linmod.fit("y ~ x", data, counts="k").diagnostic("durbin_watson")
    assert np.isnan(test.p_value)
    assert "no order" in str(test)

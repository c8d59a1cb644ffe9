"""Fitting and predicting, against statsmodels and against laws that any fit must obey."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError, LinmodWarning

FORMULA = "y ~ x * h + log(z) + g"
POINTS = {"x": [1, 2, 3, 4, 5], "y": [2, 3, 5, 4, 6]}


def test_the_housing_example(houses):
    fit = linmod.fit("price ~ area + age + rooms", houses)
    assert_allclose(fit.coef, [22.021, 0.460, -0.768, 6.496], atol=5e-4)
    house = fit.predict({"area": [120], "age": [10], "rooms": [4]}, interval="prediction")
    assert_allclose(house.select("prediction", "low", "high").row(0), [95.52, 64.38, 126.66], atol=5e-3)


def test_everything_agrees_with_statsmodels(data):
    frame = data.to_pandas()
    fit = linmod.fit("y ~ x + z + g + x:g", data, weights="w")
    peer = smf.wls("y ~ x + z + g + x:g", frame, weights=frame["w"]).fit()
    names, tidy, glance = list(fit.names), fit.tidy(0.9), fit.glance()
    wanted = [peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)[0], peer.conf_int(0.1)[1]]
    assert_allclose(tidy.drop("term").to_numpy().T, [column[names] for column in wanted], rtol=1e-8)
    assert_allclose(fit.covariance, peer.cov_params().loc[names, names], rtol=1e-8)
    assert_allclose([fit.fitted, fit.resid], [peer.fittedvalues, peer.resid], rtol=1e-8)
    pairs = {
        "r2": peer.rsquared,
        "adj_r2": peer.rsquared_adj,
        "statistic": peer.fvalue,
        "p_value": peer.f_pvalue,
    }
    pairs |= {"sst": peer.centered_tss, "log_lik": peer.llf, "aic": peer.aic + 2}
    assert_allclose([glance[name] for name in pairs], list(pairs.values()), rtol=1e-8)
    bounds = peer.get_prediction(frame, weights=frame["w"]).summary_frame()
    assert_allclose(fit.predict(data, "confidence")["low"], bounds["mean_ci_lower"])
    assert_allclose(fit.predict(data, "prediction")["high"], bounds["obs_ci_upper"])


@pytest.mark.parametrize("formula", [FORMULA, "y ~ ns(x, 3) + poly(z, 2) + scale(w)"])
def test_counts_equal_repeated_rows_and_zero_deletes_one(data, formula):
    counted = data.with_columns(pl.col("k") - 1)
    fit = linmod.fit(formula, counted, counts="k", weights="w")
    repeated = linmod.fit(formula, data[np.repeat(np.arange(len(data)), counted["k"])], weights="w")
    assert_allclose([fit.coef.values(), fit.se.values()], [repeated.coef.values(), repeated.se.values()])
    assert fit.glance() == pytest.approx(repeated.glance())


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_dicts,
        lambda d: d.to_dict(as_series=False),
        lambda d: d.to_pandas().convert_dtypes().astype({"g": "category", "h": object}),
        lambda d: pl.concat([d[:40], d[40:]], rechunk=False).with_columns(pl.col("g").cast(pl.Categorical)),
    ],
)
def test_missing_rows_are_accounted_for_in_any_container(data, convert):
    holes = data.with_columns(
        data["x"].clone().scatter([3, 7], None), data["g"].clone().scatter([7, 9], None)
    )
    fit = linmod.fit(FORMULA, convert(holes))
    assert_allclose(fit.coef, linmod.fit(FORMULA, holes.drop_nulls()).coef, rtol=1e-12)
    assert np.flatnonzero(np.isnan(fit.resid)).tolist() == [3, 7, 9]
    assert "3 of 150 rows for missing values (x 2, g 2)" in fit.notes[0]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(50, 3), (500_003, 9), (70_001, 70)])
def test_arrays_of_any_size_and_layout(shape, order):
    rng = np.random.default_rng(0)
    X = np.array(rng.normal(3, size=shape), order=order)
    y, w = X.sum(axis=1) + rng.normal(size=len(X)), rng.uniform(1, 2, len(X))
    before = X.copy()
    fit = linmod.fit_arrays(X, y, weights=w)
    design = np.c_[np.ones(len(X)), X]
    coef = np.linalg.solve((design.T * w) @ design, (design.T * w) @ y)
    assert_allclose(fit.coef, coef, atol=1e-8)
    assert_allclose(fit.resid, y - design @ coef, atol=1e-8)
    assert_allclose(fit.predict(X)["prediction"], design @ coef, atol=1e-8)
    assert fit.predict([X.max(axis=0), X.max(axis=0) + 1e-9])["status"].to_list() == ["ok", "extrapolation"]
    assert (before == X).all()


def test_pandas_in_gives_pandas_out(data):
    frame = data.to_pandas().set_axis([f"r{i}" for i in range(len(data))])
    fit = linmod.fit_arrays(frame[["x", "z"]], frame["y"])
    assert isinstance(fit.tidy(), pd.DataFrame)
    pd.testing.assert_frame_equal(fit.predict(frame[["z", "x"]])[::-1], fit.predict(frame[::-1]))
    with pytest.raises(LinmodError, match="index"):
        linmod.fit_arrays(frame[["x"]], frame["y"][::-1])


def test_dates_count_days():
    days = [datetime.date(1970, 1, 1 + x) for x in POINTS["x"]]
    for column in (days, pd.to_datetime(days), np.array(days, "M8[s]")):
        assert_allclose(linmod.fit("y ~ t", {"t": column, "y": POINTS["y"]}).coef, [1.3, 0.9])


def test_each_prediction_has_a_status(data):
    fit = linmod.fit("y ~ x + g * h", data.filter((pl.col("g") != "c") | (pl.col("h") != "v")))
    new = {"x": [5, 99, None, 5, 5], "g": ["a", "a", "a", "q", "c"], "h": ["v"] * 5}
    with pytest.warns(LinmodWarning) as warned:
        result = fit.predict(new, "confidence")
    assert result["status"].to_list() == ["ok", "extrapolation", "missing", "unseen_level", "not_estimable"]
    assert result["low"].is_null().to_list() == [False, False, True, True, True]
    assert len(warned) == 1


def test_an_aliased_column_is_named_with_its_dependence(data):
    fit = linmod.fit("y ~ x + z + both", data.with_columns(both=3 + 2 * pl.col("x") - pl.col("z")))
    assert fit.notes == ("both is aliased and has no estimate: it equals 3 * Intercept + 2 * x - z.",)
    assert_allclose(fit.se.values()[:3], linmod.fit("y ~ x + z", data).se)


def test_r2_is_centred_wherever_the_columns_span_a_constant(data):
    shares = data.with_columns(a=pl.col("z") / 10, b=1 - pl.col("z") / 10)
    assert linmod.fit("y ~ 0 + a + b", shares).glance() == pytest.approx(linmod.fit("y ~ a", shares).glance())
    assert "Uncentred" in str(linmod.fit("y ~ 0 + I(x + 1e9)", data))


@pytest.mark.parametrize(
    ("columns", "undefined", "words"),
    [
        ({"x": [1, 2, 4], "y": [7.3] * 3}, "r2", "constant"),
        ({"x": [1, 2, 4], "y": [0.1, 0.2, 0.4]}, "p_value", "exact"),
        ({"x": [1, 2], "y": [3, 1]}, "sigma", "no more rows"),
        ({"x": [1], "y": [3]}, "sigma", "aliased"),
    ],
)
def test_degenerate_fits_say_what_is_undefined(columns, undefined, words):
    fit = linmod.fit("y ~ x", columns)
    assert np.isnan(fit.glance()[undefined])
    assert words in " ".join(str(fit).split())
    assert_allclose(fit.fitted, columns["y"])


@pytest.mark.parametrize(
    ("formula", "change", "options", "words"),
    [
        ("y ~ x", {"x": [1, 2, np.inf, 4, 5]}, {}, "'x' is infinite in row 2"),
        ("y ~ log(x - 1)", {}, {}, r"log\(x - 1\) is infinite or undefined in row 0"),
        ("y ~ x", {"x": [None] * 5}, {}, "No rows are left"),
        ("y ~ x", {"x": [1, 2]}, {}, "same length"),
        ("y ~ x", {"x": [1, 2, "three", 4, 5]}, {}, "'three'"),
        ("y ~ x", {"x": [1e200, 2, 3, 4, 5]}, {}, "too large"),
        ("y ~ x", {"x": np.arange(5) * 1e-200}, {}, "too small"),
        ("y ~ x", {"w": [1, -1, 1, 1, 1]}, {"weights": "w"}, "negative"),
        ("y ~ x", {"k": [1, 0.5, 1, 1, 1]}, {"counts": "k"}, "whole number"),
        ("y ~ x", {}, {"weight": "x"}, "Did you mean 'weights'"),
    ],
)
def test_bad_input_is_refused(formula, change, options, words):
    with pytest.raises(LinmodError, match=words):
        linmod.fit(formula, POINTS | change, **options)


@pytest.mark.parametrize("spoil", [lambda x: np.put(x, 3, 0.5), np.ndarray.sort])
def test_a_changed_array_is_noticed(data, spoil):
    x = data["x"].to_numpy().copy()
    fit = linmod.fit_arrays(x, data["y"])
    spoil(x)
    with pytest.raises(LinmodError, match="changed"):
        _ = fit.resid


@pytest.mark.parametrize("scale", [1e-12, 1, 1e15])
def test_the_summary_fits_80_columns(data, scale):
    long = "a_long_name_" * 4
    printed = str(linmod.fit(f"y ~ {long} * g", data.with_columns((pl.col("x") * scale).alias(long))))
    assert max(map(len, printed.splitlines())) <= 80
    assert f"{long}:g[T.c]" in printed


@pytest.mark.parametrize("levels", [3, 700])
def test_many_factors(levels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3000, 20)) < 0.4).add_prefix("b").assign(x=rng.normal(size=3000) + 50)
    frame = frame.assign(
        g=rng.integers(0, levels, 3000).astype(str), y=rng.normal(size=3000), w=rng.uniform(1, 2, 3000)
    )
    formula = f"y ~ {' + '.join(frame.columns[:21])} + C(g) + b0:x"
    fit = linmod.fit(formula, lambda: (frame[k : k + 1000] for k in range(0, 3000, 1000)), weights="w")
    peer = smf.wls(formula, frame, weights=frame["w"]).fit()
    assert_allclose([fit.coef, fit.se], [peer.params[list(fit.names)], peer.bse[list(fit.names)]], rtol=1e-7)
    assert_allclose(fit.predict(frame)["std_error"], peer.get_prediction().se_mean, rtol=1e-7)

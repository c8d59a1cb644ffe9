"""ANOVA, hypotheses, means and slopes."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import studentized_range
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

import linmod
from linmod import LinmodError
from linmod.stats.inference.tukey import range_p_value


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova_matches_statsmodels_with_sum_contrasts(data, kind):
    peer = anova_lm(smf.ols("y ~ C(g, Sum) * C(h, Sum) * x", data.to_pandas()).fit(), typ=kind)
    peer.index = peer.index.str.replace(r"C\((.), Sum\)", r"\1", regex=True)
    table = linmod.fit('y ~ C(g, ref="c") * h * x', data).anova(kind)
    terms = table["term"][:-1].str.replace('C(g, ref="c")', "g", literal=True).to_list()
    rows = slice(None) if kind > 1 else [0, 1, 6]  # statsmodels orders the terms otherwise
    assert_allclose(table["sum_sq"][:-1].to_numpy()[rows], peer["sum_sq"][terms].to_numpy()[rows], rtol=1e-8)


def test_anova_with_an_empty_cell_counts_rank(data):
    rows = data.filter((pl.col("g") != "a") | (pl.col("h") != "u"))
    fit, sse = linmod.fit("y ~ g * h", rows), lambda right: linmod.fit(f"y ~ {right}", rows).glance()["sse"]
    wanted = [sse("h") - sse("g + h"), sse("g") - sse("g + h"), sse("g + h") - sse("g * h")]
    assert_allclose(fit.anova(2)["sum_sq"][:3], wanted)
    assert fit.anova(3)["df"].to_list()[:3] == [1, 0, 1]
    recoded = linmod.fit('y ~ C(g, ref="c") * C(h, ref="v")', rows)
    assert_allclose(recoded.anova(3)["sum_sq"], fit.anova(3)["sum_sq"])
    assert fit.means("g")["estimate"].is_null().to_list() == [True, False, False]
    assert fit.pairs("g")["p_value"].is_null().to_list() == [True, True, False]


def test_hypotheses_are_typed_as_in_the_formula(data):
    fit = linmod.fit("y ~ x * h + g + log(z) + x^2", data, vcov="HC1")
    peer = smf.ols("y ~ x * h + g + np.log(z) + I(x**2)", data.to_pandas()).fit(cov_type="HC1")
    wanted = peer.f_test("g[T.b] = g[T.c], x + 2 * x:h[T.v] = 1, np.log(z) = I(x ** 2)")
    result = fit.test(
        "g[T.b] = g[T.c]", "x + 2 * h[T.v]:x = 1", "np.log(z) == I(x ** 2)", "2 * g[T.c] = 2 * g[T.b]"
    )
    assert (result.statistic, result.p_value) == pytest.approx((wanted.fvalue, wanted.pvalue))
    assert result.df == (3, 142)
    assert fit.test("g").statistic == pytest.approx(fit.test("g[T.b] = g[T.c] = 0").statistic)
    for equations, words in [
        (["x * x = 1"], "linear"),
        (["x = 1", "x = 2"], "contradict"),
        (["xx = 0"], "Did you"),
    ]:
        with pytest.raises(LinmodError, match=words):
            fit.test(*equations)


def test_aliasing_leaves_only_estimable_functions(data):
    fit, plain = linmod.fit("y ~ x + z + I(x + z)", data), linmod.fit("y ~ x + z", data)
    assert np.isnan(fit.test("x = 0").p_value)
    assert fit.test("x = z").statistic == pytest.approx(plain.test("x = z").statistic)
    assert fit.anova()["df"].to_list()[:3] == [0, 0, 0]


def test_the_delta_method(data):
    fit = linmod.fit("y ~ x + z", data)
    _, a, b = fit.coef.values()
    gradient = np.array([0, np.exp(a) / b, -np.exp(a) / b**2])
    wanted = np.exp(a) / b, (gradient @ fit.covariance @ gradient) ** 0.5
    assert fit.estimate("exp(x) / z").row(0)[1:3] == pytest.approx(wanted, rel=1e-12)


def test_means_and_pairs_match_emmeans(data):
    fit = linmod.fit("y ~ x * h + g * h + poly(z, 2)", data)
    means, pairs = fit.means("g", by="h"), fit.pairs("g", by="h")
    assert_allclose(means["estimate"][::2], [13.1074321859, 13.3796952625, 16.0686640843])
    assert_allclose(means["std_error"][::2], [0.207430835612, 0.327167882421, 0.305102683989])
    assert_allclose(pairs["conf_low"][::2], [-2.080189367047, 0.020950668163, -0.782443125536], atol=1e-6)
    assert_allclose(
        pairs["p_value"][::2], [0.000364627121449, 0.044258106615523, 0.980184008681176], rtol=1e-5
    )


@pytest.mark.parametrize("adjust", ["holm", "bonferroni"])
def test_other_adjustments(data, adjust):
    fit = linmod.fit("y ~ x + C(year)", data)
    raw = fit.pairs("year", control=2000, adjust="none")
    assert_allclose(raw["p_value"], fit.tidy()["p_value"][2:])
    assert_allclose(
        fit.pairs("year", control=2000, adjust=adjust)["p_value"],
        multipletests(raw["p_value"], method=adjust)[1],
    )


@pytest.mark.parametrize("df", [1, 4, 30, 5000])
@pytest.mark.parametrize("means", [3, 12, 100])
def test_the_studentized_range_matches_scipy(means, df):
    q = np.array([0.5, 3, 5, 7])
    assert_allclose(range_p_value(q, means, df), studentized_range.sf(q, means, df), rtol=2e-6, atol=1e-10)


def test_slopes_are_average_derivatives(data):
    fit = linmod.fit("y ~ ns(x, 3) * h + poly(x, 2):z + log(z):abs(x)", data)
    up, down = (fit.predict(data.with_columns(pl.col("x") + step))["prediction"] for step in (1e-5, -1e-5))
    wanted = (
        data.with_columns(slope=(up - down) / 2e-5).group_by("h").agg(pl.mean("slope")).sort("h")["slope"]
    )
    assert_allclose(fit.slopes("x", by="h")["estimate"], wanted, rtol=1e-7)
    line = linmod.fit("y ~ x * z", data)
    assert line.slopes("x", at={"z": 2}).row(0)[1:] == pytest.approx(line.estimate("x + 2 * x:z").row(0)[1:])


def test_a_logged_response_comes_back_as_median_or_mean(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=50_000)
    linmod.fit("log(y) ~ x", {"x": x, "y": np.exp(1 + x + rng.normal(0, 0.5, len(x)))}).save(
        tmp_path / "m.json"
    )
    for target, truth in (("median", np.e), ("mean", np.exp(1.125))):
        row = (
            linmod.load(tmp_path / "m.json")
            .predict({"x": 0}, "prediction", back_transform=target)
            .row(0, named=True)
        )
        assert (row["prediction"], row["high"]) == pytest.approx((truth, np.exp(1.98)), rel=0.01)
        assert row["scale"] == f"{target} of y"


def test_anova_says_why_a_test_is_partial(data):
    assert "note" not in linmod.fit("y ~ g * h", data).anova().columns
    holed = data.filter((pl.col("g") != "c") | (pl.col("h") != "v"))
    assert "only 1 of its 2 df" in linmod.fit("y ~ g * h", holed).anova()["note"][2]


def test_slopes_at_a_list_of_values(data):
    fit = linmod.fit("y ~ x + I(x^2) + h", data)
    found = fit.slopes("x", by="h", at={"x": [1, 4]})
    assert found.select("x", "h").rows() == [(1, "u"), (1, "v"), (4, "u"), (4, "v")]
    assert_allclose(found["estimate"], fit.coef["x"] + 2 * fit.coef["I(x^2)"] * found["x"].to_numpy())


def test_means_of_a_logged_response_come_back_as_medians(data):
    fit = linmod.fit("log(y) ~ x + g", data)
    logged, back = fit.means("g"), fit.means("g", back_transform="median")
    for column in ("estimate", "conf_low", "conf_high"):
        assert_allclose(back[column], np.exp(logged[column]))
    with pytest.raises(LinmodError, match="log"):
        linmod.fit("y ~ g", data).means("g", back_transform="median")

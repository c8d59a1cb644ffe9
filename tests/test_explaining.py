"""Sentences, steps, plots and the report."""

import io
import shutil

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import linmod
from linmod.edges.plots.kinds import KINDS


def flat(page):
    return " ".join(str(page).split())


def test_sentences_fit_the_kind_of_term(data):
    fit = linmod.fit("log(y) ~ log(z) + g + x * h + ns(w, 2)", data)
    text, coef = flat(fit.explain()), fit.coef
    assert (
        f"1% more z, holding the others fixed, goes with y that is {100 - 100 * 1.01 ** coef['log(z)']:.3g}% lower"
        in text
    )
    assert (
        f"rather than 'a', holding the others fixed, goes with y that is {100 * np.expm1(coef['g[T.b]']):.3g}% higher"
        in text
    )
    assert all(
        words in text
        for words in ("of x, where h is 'u'", "w enters as a curve", "extrapolation", "associations")
    )


def test_the_simple_slope_splits_exactly(data):
    table = linmod.fit("y ~ x + z + g", data, weights="w").explain("x").tidy()
    simple = linmod.fit("y ~ x", data, weights="w").coef["x"]
    assert table["simple"][0] == pytest.approx(simple)
    assert table["partial"][0] + table["contribution"].sum() == pytest.approx(simple, rel=1e-12)


def test_steps_for_five_points():
    text = flat(linmod.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2, 3, 5, 4, 6]}).steps())
    for words in (
        "dx² = 10",
        "dx dy = 9",
        "determinant 50",
        "y = 1.3 + 0.9x",
        "e² = 1.9",
        "81/100 = 0.81",
        "19/30",
    ):
        assert words in text


def test_long_steps_are_shortened(houses):
    fit, X = linmod.fit("price ~ area + age", houses), np.c_[np.ones(200), houses["area"], houses["age"]]
    assert "(194 more)" in fit.steps().to_markdown()
    assert f"{np.linalg.det(X.T @ X):.4e}" in str(fit.steps())


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_draws_with_any_names(data, kind):
    rows = data.rename({"x": r"$\oops$"})
    figure = linmod.fit(r"y ~ `$\oops$` + z" + " * g" * (kind != "plane"), rows, weights="w").plot(kind)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert all(ax.has_data() for ax in figure.axes)


def test_a_plot_goes_on_the_given_axes(data):
    ax, fit = Figure().subplots(), linmod.fit("y ~ x + z", data)
    assert fit.plot("added_variable", term="x", ax=ax) is ax.figure
    wanted = [linmod.fit(f"{name} ~ z", data).resid for name in "xy"]
    np.testing.assert_allclose(ax.collections[0].get_offsets().T, wanted)


def test_a_large_plot_keeps_its_extremes():
    fit = linmod.fit("y ~ x1", linmod.simulate(400_000, seed=0))
    dots = fit.plot("residuals").axes[0].collections[-1].get_offsets()
    assert len(dots) < 5000
    assert (dots[:, 1].min(), dots[:, 1].max()) == pytest.approx((fit.resid.min(), fit.resid.max()))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_report_loads_offline_and_fits_a_phone(data, tmp_path):
    from playwright.sync_api import sync_playwright

    name = "<script>alert(1)</script>আয়তন" + "_long" * 9
    rows = data.select("y", "x", pl.col("g").replace("b", "b<img src=x>").alias(name))
    linmod.fit("y ~ .", rows).report(path := tmp_path / "report.html")
    events = []
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(path.as_uri())
        assert f"{name}[T.b<img src=x>]" in page.inner_text("table")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert events == [path.as_uri()]


def test_nothing_is_claimed_that_the_data_cannot_tell(data):
    empty_cell = linmod.fit("y ~ g * h", data.filter((pl.col("g") != "a") | (pl.col("h") != "u")))
    assert "interval" not in flat(empty_cell.explain())
    assert "w is 0" not in flat(linmod.fit("y ~ log(w) + w", data).explain())
    assert "One unit more" not in flat(linmod.fit("y ~ x + offset(x)", data).explain())


def test_a_report_of_a_selected_fit_names_the_rows_to_leave_out(tmp_path):
    data = linmod.simulate(200, [1, 2], seed=0).with_columns(idle=pl.Series([None, 1.0, 2.0, 2.0] * 50))
    fit = linmod.stepwise("y ~ x1 + idle", data, criterion="bic")
    fit.report(tmp_path / "r.html")
    assert "idle" not in fit.names
    assert "less the rows that miss idle" in (tmp_path / "r.html").read_text("utf-8")


def test_a_factor_with_many_levels_leads_with_its_clearest_contrast(tmp_path):
    g = np.arange(200) % 10
    data = linmod.simulate(200, [1, 2], seed=0).with_columns(
        pl.col("y") + 9.0 * (g == 6), g=pl.Series([f"d{k}" for k in g])
    )
    linmod.fit("y ~ x1 + g", data).report(tmp_path / "r.html")
    leading = (tmp_path / "r.html").read_text("utf-8").partition("<details")[0]
    assert leading.count("Having g") == 1 and "Having g &#39;d6&#39;" in leading


def test_a_rare_reference_level_is_named_with_a_better_one(data):
    rare = data.with_columns(g=pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("Odd")).otherwise("g"))
    fit = linmod.fit("y ~ x + g", rare)
    assert any("'Odd', has only 1 row" in note and "C(g, ref='a')" in note for note in fit.notes)
    assert not linmod.fit("y ~ x + C(g, ref='a')", rare).notes


def test_a_curve_is_explained_with_its_turning_point():
    x = np.linspace(0, 10, 101)
    y = -((x - 7) ** 2) + np.random.default_rng(0).normal(0, 0.1, 101)
    said = " ".join(str(linmod.fit("y ~ poly(x, 2)", {"x": x, "y": y}).explain()).split())
    assert "highest near x 7." in said


def test_a_warning_names_the_unseen_level_and_the_missing_column(data):
    with pytest.warns(linmod.LinmodWarning, match=r"missing value \(x\).*never saw \(g 'new'\)"):
        linmod.fit("y ~ x + g", data).predict({"x": [None, 1.0], "g": ["a", "new"]})


def test_the_summary_has_every_format(data):
    fit = linmod.fit("y ~ x", data)
    assert str(fit.summary()) == str(fit)
    assert "90% low" in fit.summary(0.9).to_markdown()
    assert r"\caption{50\% \& more}\label{tab:a}" in fit.summary().to_latex(
        caption="50% & more", label="tab:a"
    )

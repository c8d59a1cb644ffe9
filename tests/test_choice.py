"""Comparing, selecting and tabulating models, against brute force."""

import shutil
import subprocess
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError


@pytest.mark.parametrize(
    ("terms", "keep"),
    [
        ("x z g h w x:h g:h x:z", []),
        ("x z C(firm) g h w x:g", ["h"]),  # large enough to be compiled
        ("x z I(x+z) w I(2*w) g", []),
        ("x g:h g:z", []),
    ],
)
def test_best_subsets_are_exact(data, terms, keep):
    terms, best, least_bic = terms.split(), {}, np.inf
    for size in range(1, len(terms) + 1):
        for chosen in combinations(terms, size):
            if all(part in chosen for term in (*chosen, *keep) for part in term.split(":") if part in terms):
                glance = linmod.fit("y ~ " + " + ".join(chosen), data, weights="k").glance()
                best[size], least_bic = (
                    min(best.get(size, np.inf), glance["sse"]),
                    min(least_bic, glance["bic"]),
                )
    found = linmod.best_subsets("y ~ " + " + ".join(terms), data, keep=keep, weights="k")
    assert_allclose(found.tidy()["sse"], list(best.values()))
    assert found.best("bic").glance()["bic"] == pytest.approx(least_bic)
    for most in range(1 + len(keep), len(terms)):
        short = linmod.best_subsets("y ~ " + " + ".join(terms), data, keep=keep, weights="k", max_size=most)
        assert_allclose(short.tidy()["sse"], list(best.values())[:most])


def test_stepwise_matches_r(data):
    assert linmod.stepwise("y ~ (x + z + g + h + w)^2", data).formula == "y ~ x + z + g + h + x:h"


def test_selection_keeps_one_sample_and_says_so(data):
    holes = data.with_columns(data["w"].clone().scatter([1, 2], None))
    fit = linmod.stepwise("y ~ x + h + w", holes, "bic")
    assert ("w" in fit.names, fit.glance()["nobs"]) == (False, 148)
    assert "optimistic" in fit.notes[0]


def test_too_large_a_search_is_refused():
    data = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 80)))
    with pytest.raises(LinmodError, match="stepwise"):
        linmod.best_subsets("column_0 ~ .", data)
    assert len(linmod.best_subsets("column_0 ~ .", data, max_size=2).tidy()) == 2


def test_compare_tests_nested_models_only(data):
    fits = [linmod.fit(f"y ~ {right}", data) for right in ("x", "ns(x, 3)", "x + z + g + w", "x + z")]
    table = linmod.compare(*fits)
    sse, df = table["sse"], table["df_resid"]
    wanted = [(sse[a] - sse[b]) / (df[a] - df[b]) / (sse[b] / df[b]) for a, b in ((0, 1), (3, 2))]
    assert_allclose(table["statistic"], [np.nan, wanted[0], np.nan, wanted[1]])
    robust = fits[2].with_vcov("HC3")
    assert linmod.compare(fits[3], robust)["p_value"][1] == pytest.approx(robust.test("g", "w").p_value)


def test_compare_puts_a_log_on_the_same_scale(data):
    logged = linmod.fit("log(y) ~ x", data)
    table = linmod.compare(linmod.fit("y ~ x", data), logged)
    assert table["aic"][1] == pytest.approx(logged.glance()["aic"] + 2 * data["y"].log().sum())


def test_compare_refuses_other_rows_of_the_same_count(data):
    holes = data.with_columns(data["x"].clone().scatter(1, None), data["z"].clone().scatter(2, None))
    for a, b in ((holes, holes), (data[1:], data[:-1])):
        with pytest.raises(LinmodError, match="different rows"):
            linmod.compare(linmod.fit("y ~ x", a), linmod.fit("y ~ z", b))


@pytest.mark.parametrize("folds", [None, 5])
def test_cross_validation_equals_refitting(data, folds):
    data = data[:40]
    fold, squares = np.random.default_rng(3).permutation(40) % (folds or 40), 0
    for k in range(folds or 40):
        fit, test = linmod.fit("y ~ x + h", data.filter(fold != k), weights="w"), data.filter(fold == k)
        squares += (test["w"] * (test["y"] - fit.predict(test)["prediction"]) ** 2).sum()
    found = linmod.fit("y ~ x + h", data, weights="w").cross_validate(folds, seed=3)
    assert found["rmse"] == pytest.approx((squares / 40) ** 0.5)


@pytest.mark.parametrize("folds", [None, 5])
def test_cross_validation_scores_the_rows_that_can_be_predicted(data, folds):
    data = data[:40].with_columns(h=pl.Series(["A lone level", *data["h"][1:40].cast(str)]))
    fold, squares = np.random.default_rng(3).permutation(40) % (folds or 40), 0
    for k in range(folds or 40):
        fit = linmod.fit("y ~ x + h", data.filter(fold != k), weights="w")
        test = data[1:].filter(fold[1:] == k)
        if len(test):
            squares += (test["w"] * (test["y"] - fit.predict(test)["prediction"]) ** 2).sum()
    found = linmod.fit("y ~ x + h", data, weights="w").cross_validate(folds, seed=3)
    assert np.isnan(found["rmse"]) and found["note"].startswith("1 row cannot")
    assert found["rmse_of_others"] == pytest.approx((squares / 39) ** 0.5)


def test_a_table_keeps_drops_and_relabels(data):
    fits = linmod.fit("y ~ x", data), linmod.fit("y ~ x + z + g", data, cluster="firm")
    text = str(linmod.table(*fits, keep=["g", "x"], drop="g[T.c]", labels={"x": "Size"}))
    assert [line.split()[0] for line in text.splitlines()[3:7:2]] == ["g[T.b]", "Size"]
    assert all(words in text for words in ("150", "R²", "clustered by firm", f"{fits[0].coef['x']:.2f}***"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(data, tmp_path):
    odd = r"[a]_b & 5% #1 {x} $ \input ~^<>"
    fit = linmod.fit("y ~ . + I(x^2)", data.select("y", "x", pl.col("g").alias(odd)), vcov="HC3")
    body = linmod.table(fit, fit).to_latex()
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    assert (
        subprocess.run(
            ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, stdin=subprocess.DEVNULL
        ).returncode
        == 0
    )

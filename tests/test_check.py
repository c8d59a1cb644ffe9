"""Verdicts and sensitivity."""

import numpy as np
import polars as pl
import pytest
import verdicts

import linmod

X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
ANSCOMBE = [  # Anscombe (1973), Graphs in statistical analysis
    (X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68], set()),
    (X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74], {"linearity"}),
    (X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73], {"normality", "influence"}),
    (
        [8] * 7 + [19] + [8] * 3,
        [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89],
        {"influence"},
    ),
]


def problems(fit):
    return set(fit.check().tidy().filter(pl.col("verdict") == "problem")["assumption"])


@pytest.mark.parametrize(("x", "y", "wanted"), ANSCOMBE)
def test_anscombe(x, y, wanted):
    assert problems(linmod.fit("y ~ x", {"x": x, "y": y})) == wanted


@pytest.mark.parametrize("n", verdicts.SIZES)
def test_sound_data_rarely_shows_a_problem(n):
    assert verdicts.false_alarms(n, 300) <= 0.05


@pytest.mark.parametrize("flaw", verdicts.FLAWS)
def test_planted_flaws_are_caught(flaw):
    assert verdicts.caught(flaw, 200, 40) >= 0.9


@pytest.mark.parametrize(
    ("flaw", "strength"),
    [("curve", 0.05), ("unequal_variance", 0.05), ("autocorrelation", 0.03), ("skew", 0.5)],
)
def test_a_harmless_flaw_in_a_million_rows_is_no_problem(flaw, strength):
    table = linmod.fit("y ~ x1", linmod.simulate(10**6, flaw=flaw, strength=strength, seed=0)).check().tidy()
    assert set(table["verdict"]) == {"ok", "note"}
    assert "sample" in table["evidence"][0]


@pytest.mark.parametrize(
    "options",
    [{"flaw": "curve"}, {"flaw": "unequal_variance"}, {"flaw": "autocorrelation"}, {"correlation": 0.999}],
)
def test_the_advice_runs_and_settles_the_problem(options):
    data = linmod.simulate(300, (1, 1, 1), seed=1, **options)
    fit = linmod.fit("y ~ x1 + x2", data)
    row = (
        fit.check()
        .tidy()
        .filter(pl.col("verdict") == "problem", pl.col("assumption") != "normality")
        .row(0, named=True)
    )
    assert row["assumption"] not in problems(eval(row["code"], {"linmod": linmod, "fit": fit, "data": data}))


@pytest.mark.parametrize(
    ("formula", "missed", "words"),
    [
        ("y ~ x + z", "x * z", "x:z"),
        ("y ~ x + h", "x * (h == 'v')", "x:h"),
        ("y ~ 0 + x", "100", "An intercept"),
    ],
)
def test_a_missed_term_is_named(data, formula, missed, words):
    rows = (
        data.to_pandas().assign(noise=np.random.default_rng(0).normal(size=150)).eval(f"y = noise + {missed}")
    )
    row = linmod.fit(formula, rows).check().tidy().iloc[0]
    assert row["verdict"] == "problem"
    assert words in row["evidence"]
    assert eval(row["code"], {"linmod": linmod, "data": rows}).glance()["sigma"] < 1.1


def test_clusters_are_handled_only_by_the_right_labels():
    data = linmod.simulate(1000, flaw="clusters", seed=0).with_columns(other=pl.int_range(pl.len()) % 50)
    assert "independence" not in problems(linmod.fit("y ~ x1", data, cluster="cluster"))
    assert "independence" in problems(linmod.fit("y ~ x1", data, cluster="other"))


def test_a_square_and_an_interaction_are_not_collinearity(data):
    assert "collinearity" not in problems(linmod.fit("y ~ year * g + year^2 + x", data))


def test_outliers_cannot_hide_each_other():
    data = pl.concat([linmod.simulate(60, seed=0), pl.DataFrame({"y": [-5.0] * 6, "x1": [12.0] * 6})])
    assert "influence" in problems(linmod.fit("y ~ x1", data))


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC3", "weights": "w"}, {"cluster": "firm", "counts": "k"}], ids=str
)
@pytest.mark.parametrize("term", ["z", "g[T.c]"])
def test_sensitivity_is_confirmed_by_refitting(data, options, term):
    def result(without):
        fit = linmod.fit("y ~ x + z + g", data.filter(~pl.int_range(pl.len()).is_in(without)), **options)
        return fit.tidy().row(by_predicate=pl.col("term") == term, named=True)

    table, base = linmod.fit("y ~ x + z + g", data, **options).sensitivity(term).tidy(), result([])
    rows = {row["scenario"]: row for row in table.iter_rows(named=True)}
    for name, state in (
        ("sign", lambda r: np.sign(r["estimate"])),
        ("significance", lambda r: r["p_value"] < 0.05),
    ):
        found = rows[f"{name} changes"]
        assert result(found["rows"])["estimate"] == pytest.approx(found["estimate"])
        assert state(found) != state(base) == state(result(found["rows"][:-1]))


def test_a_curve_that_clustering_could_mimic_is_not_called_absent():
    rng = np.random.default_rng(0)
    g, x = np.arange(8000) % 6, rng.normal(size=8000)
    y = np.arange(6)[g] * 2 + x + 0.2 * x**2 + rng.normal(size=8000)
    found = linmod.fit("y ~ x", {"y": y, "x": x, "g": g}, cluster="g").check().tidy().row(0, named=True)
    assert found["verdict"] == "note" and "A curve in x" in found["evidence"]


def test_a_term_with_one_coefficient_stands_for_it():
    data = linmod.simulate(60, [1, 2], seed=0).with_columns(g=pl.Series(["a", "b"] * 30))
    fit = linmod.fit("y ~ x1 + g", data)
    assert str(fit.sensitivity("g")) == str(fit.sensitivity("g[T.b]"))

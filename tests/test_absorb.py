"""Absorbed effects equal the fit with dummies."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError, LinmodWarning
from linmod.core.effects import equations


@pytest.fixture(scope="module")
def panel():
    """Two regions whose workers and firms never meet."""
    rng, row = np.random.default_rng(0), np.arange(1200)
    worker, year = row // 6, row % 6
    firm = (worker // 4 + rng.integers(0, 3, 1200)) % 25 + 25 * (worker >= 100)
    x, z = rng.normal(size=(2, 1200)) + np.sin(firm)
    columns = {
        "worker": worker,
        "firm": [f"f{k}" for k in firm],
        "year": year,
        "age": year + worker % 3,
        "region": worker // 100,
    }
    columns |= {
        "x": x,
        "z": z,
        "g": rng.choice(list("abc"), 1200),
        "w": rng.uniform(0.1, 5, 1200),
        "k": rng.integers(1, 3, 1200),
    }
    return pl.DataFrame(columns | {"y": x + np.cos(worker) + firm / 9 + rng.normal(size=1200)})


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "k"}], ids=str)
@pytest.mark.parametrize(
    "absorbed",
    [
        "firm",
        "worker + firm",
        "year + firm + worker",
        "worker + region^year",
        "worker + year + age",
        "firm + region + year",
    ],
)
def test_the_same_as_dummies(panel, absorbed, options, tmp_path):
    dummies = " + ".join(
        ":".join(f"C({name})" for name in effect.split("^")) for effect in absorbed.split(" + ")
    )
    fit = linmod.fit(f"y ~ x * g + poly(z, 2) | {absorbed}", lambda: panel.iter_slices(333), **options)
    full = linmod.fit(f"y ~ x * g + poly(z, 2) + {dummies}", panel, **options)
    for ours, theirs in ((fit, full), (fit.with_vcov("HC1"), full.with_vcov("HC1"))):
        assert_allclose(
            [ours.coef, ours.se],
            [[values[n] for n in fit.names] for values in (theirs.coef, theirs.se)],
            rtol=1e-8,
        )
    for name in ("df_resid", "r2", "adj_r2", "aic"):
        assert fit.glance()[name] == pytest.approx(full.glance()[name])
    assert_allclose(fit.resid, full.resid, atol=1e-8)
    fit.save(tmp_path / "m.json")
    new, loaded = (
        panel.with_columns(pl.col("firm").shuffle(0), pl.col("year").shuffle(1)),
        linmod.load(tmp_path / "m.json"),
    )
    assert_allclose(loaded.predict(new)["prediction"], full.predict(new)["prediction"], atol=1e-7)
    assert str(loaded) == str(fit)
    assert_allclose(loaded.with_data(panel).resid, fit.resid, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_any_units_and_huge_effects(panel, scale):
    moved = panel.with_columns(
        x=(pl.col("x") + 1e5 * pl.col("worker").sin()) * scale, y=pl.col("y") + 1e6 * pl.col("year")
    )
    fit, plain = (
        linmod.fit("y ~ x + z | worker + firm + year", rows, cluster="firm") for rows in (moved, panel)
    )
    assert_allclose(np.array([fit.coef, fit.se]) * [scale, 1], [plain.coef, plain.se], rtol=1e-7)


def test_an_ill_conditioned_design(panel):
    fit, centred = (
        linmod.fit(f"y ~ x + poly(I(year + {origin}), 3, raw=True) | worker + firm", panel)
        for origin in (2000, 0)
    )
    assert_allclose(
        np.array([fit.coef, fit.se])[:, [0, 3]], np.array([centred.coef, centred.se])[:, [0, 3]], rtol=1e-8
    )


def test_what_the_effects_explain_is_aliased(panel):
    rows = panel.with_columns(
        fixed=pl.col("worker").sqrt() + pl.col("year") / 7, twin=pl.col("x") + pl.col("worker") / 3
    )
    fit = linmod.fit("y ~ x + fixed + twin | worker + year + firm", rows)
    assert fit.aliased == ("fixed", "twin")
    assert "the absorbed effects explain it" in fit.notes[0]
    with pytest.warns(LinmodWarning):
        found = fit.predict(
            pl.concat([rows[:1], rows[:1].with_columns(fixed=9.0), rows[:1].with_columns(firm=pl.lit("new"))])
        )
    assert found["status"].to_list() == ["ok", "not_estimable", "unseen_level"]


def test_singletons_go_in_turn(panel):
    tail = panel[:3].with_columns(worker=pl.Series([900, 900, 901]), firm=pl.Series(["f0", "g", "g"]))
    fit, plain = (
        linmod.fit("y ~ x | worker + firm", rows, cluster="worker")
        for rows in (pl.concat([tail, panel]), panel)
    )
    assert fit.glance() == pytest.approx(plain.glance())
    assert "3 singleton rows" in fit.notes[0]
    assert np.isnan(fit.resid).sum() == 3


def test_effects_nested_in_clusters_cost_no_parameters(panel):
    rows = panel.with_columns(team=pl.col("worker") // 3)
    fit, full = (
        linmod.fit(f"y ~ x {right}", rows, cluster="team")
        for right in ("| worker + year", "+ C(worker) + C(year)")
    )
    assert fit.se["x"] == pytest.approx(full.se["x"] * ((1200 - 206) / (1200 - 7)) ** 0.5)


def test_the_estimated_effects_rebuild_the_fit(panel):
    fit = linmod.fit("y ~ x | year + worker", panel)
    found = {(effect, level): value for effect, level, value in fit.effects().rows()}
    rebuilt = [
        fit.coef["x"] * x + found["year", str(t)] + found["worker", str(i)]
        for x, t, i in panel["x", "year", "worker"].rows()
    ]
    assert_allclose(rebuilt, fit.fitted, atol=1e-9)
    assert "Absorbed: worker" in str(linmod.table(fit, linmod.fit("y ~ x", panel)))


@pytest.mark.parametrize("reach", [2, 10**9])
def test_large_panels_barely_and_well_connected(reach):
    rng, worker = np.random.default_rng(0), np.arange(1_200_000) // 8
    firm = (worker // 20 + rng.integers(0, reach, len(worker))) % 7501
    x = rng.normal(size=len(worker))
    fit = linmod.fit(
        "y ~ x | worker + firm",
        {"y": x + firm / 10 + rng.normal(size=len(x)), "x": x, "worker": worker, "firm": firm},
    )
    assert max(np.abs(np.bincount(codes, fit.resid)).max() for codes in (worker, firm)) < 1e-5
    assert abs(fit.resid @ x) < 1e-4


def test_what_would_be_wrong_is_refused(panel, monkeypatch, tmp_path):
    fit = linmod.fit("y ~ x + g | worker + firm", panel)
    for call in (
        fit.augment,
        fit.cross_validate,
        lambda: fit.with_vcov("HC3"),
        lambda: fit.means("g"),
        lambda: fit.predict(panel, "confidence"),
    ):
        with pytest.raises(LinmodError, match="absorbed"):
            call()
    fit.report(tmp_path / "report.html")
    monkeypatch.setattr(equations, "MOST_ITERATIONS", 1)
    with pytest.raises(LinmodError, match="did not converge"):
        linmod.fit("y ~ x | worker + firm", panel)


def test_effects_can_be_tested_and_levels_compared(panel):
    rights = ("", "| worker", "| worker + year"), ("", "+ C(worker)", "+ C(worker) + C(year)")
    fits, dummies = ([linmod.fit(f"y ~ x * g {right}", panel) for right in own] for own in rights)
    assert_allclose(linmod.compare(fits)["p_value"], linmod.compare(dummies)["p_value"], rtol=1e-7)
    assert_allclose(fits[2].pairs("g")["conf_low"], dummies[2].pairs("g")["conf_low"])

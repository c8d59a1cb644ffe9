"""Robust covariances, against their textbook definitions on dense matrices."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError

FORMULA = "y ~ x + z + g"
OPTIONS = [
    *({"vcov": f"HC{k}"} for k in range(4)),
    *({"vcov": f"CR{k}", "cluster": "firm"} for k in (1, 2, 3)),
    {"cluster": ["firm", "year"]},
    {"vcov": "HAC", "lags": 1},
    {"vcov": "HAC", "lags": 30},
]


def textbook(data, vcov="CR1", cluster=None, lags=None):
    root = np.sqrt(data["w"].to_numpy())
    x = np.c_[np.ones(len(data)), data["x"], data["z"], data["g"] == "b", data["g"] == "c"] * root[:, None]
    (n, p), solver = x.shape, np.linalg.pinv(x)
    annihilator = np.eye(n) - x @ solver
    e = annihilator @ (data["y"].to_numpy() * root)
    if vcov.startswith("HC"):
        scale = {
            "HC0": 1,
            "HC1": n / (n - p),
            "HC2": 1 / np.diag(annihilator),
            "HC3": np.diag(annihilator) ** -2,
        }
        return (solver * e**2 * scale[vcov]) @ solver.T
    if vcov == "HAC":
        pairs = np.maximum(1 - np.abs(np.subtract.outer(range(n), range(n))) / (lags + 1), 0) * n / (n - p)
    else:
        labels = [data[name].to_numpy() for name in np.atleast_1d(cluster)]
        pairs, count = (
            np.any([np.equal.outer(v, v) for v in labels], axis=0),
            min(len(set(v)) for v in labels),
        )
        if vcov != "CR1":
            values, vectors = np.linalg.eigh(annihilator * pairs)
            e = vectors @ (vectors.T @ e * values ** {"CR2": -0.5, "CR3": -1}[vcov])
        pairs = pairs * {"CR1": count / (count - 1) * (n - 1) / (n - p), "CR2": 1, "CR3": 1 - 1 / count}[vcov]
    return solver @ (np.outer(e, e) * pairs) @ solver.T


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_kind_with_weights_counts_and_batches(data, options, tmp_path):
    fit = linmod.fit(FORMULA, lambda: data.iter_slices(17), weights="w", counts="k", **options)
    wanted = textbook(data[np.repeat(np.arange(len(data)), data["k"])], **options)
    assert_allclose(fit.covariance, wanted, rtol=1e-8)
    fit.save(tmp_path / "model.json")
    loaded, row = linmod.load(tmp_path / "model.json"), np.array([1, 5, 3, 1, 0])
    assert loaded.predict({"x": 5, "z": 3, "g": "b"})["std_error"][0] == pytest.approx(
        (row @ wanted @ row) ** 0.5
    )
    assert str(loaded) == str(fit)
    assert options.get("vcov", "CR1") in str(fit.test("x = z"))


@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"cluster": "firm"}], ids=str)
def test_compiled_kernels_give_the_same(data, options):
    repeats = 3000
    long = linmod.fit(FORMULA, pl.concat([data] * repeats), weights="w", **options)
    counted = linmod.fit(FORMULA, data.with_columns(k=repeats), weights="w", counts="k", **options)
    assert_allclose(long.covariance, counted.covariance, rtol=1e-9)


def test_cr2_degrees_of_freedom_match_estimatr(data):
    tidy = linmod.fit(FORMULA, data, vcov="CR2", cluster="firm").tidy()  # R: estimatr::lm_robust
    assert_allclose(tidy["df"], [8.38091564897, 8.82353737577, 9.67045621642, 9.54887853728, 8.25152685408])
    assert_allclose(tidy["std_error"][:2], [0.4617591960472, 0.0654932526840])


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC3"}, {"vcov": "CR2", "cluster": "firm"}, {"lags": 3}], ids=str
)
@pytest.mark.parametrize(("origin", "curve"), [(2003, "t + t^2 + t^3"), (1.7e9, "t + t^2")])
def test_ill_conditioning_changes_nothing(data, options, origin, curve):
    results = []
    for shift in (origin, 0):
        rows = data.with_columns(t=(pl.col("year") - 2003) * (1 if origin < 1e9 else 60) + shift)
        fit = linmod.fit(f"y ~ x + g + {curve}", rows, **options)
        tables = [fit.anova(1)["statistic"][:-1], fit.means("g")["std_error"], fit.slopes("t")["statistic"]]
        joint = fit.test(*fit.names[4:]).statistic if "cluster" not in options else 0
        results.append([joint, fit.se["x"], *np.concatenate(tables), *fit.predict(rows, "prediction")["low"]])
    assert_allclose(*results, rtol=1e-8)


@pytest.mark.parametrize("kind", ["classical", "HC3", "CR2"])
def test_intervals_cover_at_their_nominal_rate(kind):
    rng, firm, hits, trials = np.random.default_rng(7), np.arange(100) // 10, 0, 1500
    for _ in range(trials):
        x, noise = rng.normal(size=(2, 100)) + (kind == "CR2") * rng.normal(size=(2, 10))[:, firm]
        y = 1 + 2 * x + noise * (np.abs(x) if kind == "HC3" else 1)
        row = (
            linmod.fit_arrays(x, y, vcov=kind, cluster=firm if kind == "CR2" else None)
            .tidy()
            .row(1, named=True)
        )
        hits += row["conf_low"] < 2 < row["conf_high"]
    assert hits / trials == pytest.approx(0.95, abs=0.015)


def test_leverage_one_costs_only_its_own_coefficient(data):
    fit = linmod.fit("y ~ x + solo", data.with_columns(solo=pl.int_range(pl.len()) == 0), vcov="HC3")
    assert_allclose(fit.se.values(), [*linmod.fit("y ~ x", data[1:], vcov="HC3").se.values(), np.nan])
    assert fit.predict({"x": [5, 5], "solo": [True, False]})["std_error"].is_null().to_list() == [True, False]
    assert "leverage 1" in fit.notes[0]


def test_cluster_labels(data):
    holes = data.with_columns(data["firm"].clone().scatter(4, None), one=1)
    assert linmod.fit(FORMULA, holes, cluster="firm").glance()["nobs"] == 149
    with pytest.raises(LinmodError, match="missing in row 4"):
        linmod.fit(FORMULA, holes).with_vcov(cluster="firm")
    with pytest.raises(LinmodError, match="only one cluster"):
        linmod.fit(FORMULA, holes, cluster="one")
    plain = linmod.fit(FORMULA, data, cluster="firm")
    assert "few clusters" in plain.notes[0]
    for labels in (pl.col("firm") + 2**62, pl.col("firm") / 7, pl.col("firm").cast(pl.String)):
        assert_allclose(linmod.fit(FORMULA, data.with_columns(labels), cluster="firm").se, plain.se)


def test_a_negative_two_way_variance_gets_no_number():
    rows = {"y": [1.1, -1, -1, 1], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
    fit = linmod.fit("y ~ 1", rows, cluster=["a", "b"])
    assert np.isnan(fit.se["Intercept"])
    assert "negative" in fit.notes[-1]


def test_a_dummy_for_one_cluster_is_noted(data):
    assert "A single cluster decides g[T.b], g[T.c]" in linmod.fit("y ~ x + g", data, cluster="g").notes[1]

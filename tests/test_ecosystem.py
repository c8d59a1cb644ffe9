"""scikit-learn, SQL, maketables, pickling, threads and forks."""

import datetime
import multiprocessing
import pickle
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import maketables
import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import linear_model, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import linmod
from linmod.sklearn import LinearRegression


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_own_checks():
    assert {result["status"] for result in check_estimator(LinearRegression())} <= {"passed", "skipped"}


@pytest.mark.parametrize("intercept", [True, False])
def test_a_drop_in_with_weights_targets_and_dependent_columns(data, intercept):
    X, y, w = data["x", "z", "g"].to_dummies("g").to_pandas(), data["y", "k"].to_numpy(), data["w"].to_numpy()
    ours, theirs = (
        kind(fit_intercept=intercept).fit(X, y, w)
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-10)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert (ours.rank_, ours.fit_[0].names[-1]) == (theirs.rank_, "g_c")
    assert np.float64(X["x"][7]).tobytes() not in pickle.dumps(ours)


def test_partial_fit_equals_one_fit(data):
    X, y, w = data["x", "z"].to_numpy(), data["y"].to_numpy(), np.r_[np.ones(2), data["w"][2:90], np.ones(60)]
    grown = (
        LinearRegression()
        .partial_fit(X[:2], y[:2])
        .partial_fit(X[2:90], y[2:90], w[2:90])
        .partial_fit(X[90:], y[90:])
    )
    assert_allclose(grown.fit_.se, LinearRegression().fit(X, y, w).fit_.se)


def test_in_a_pipeline_and_a_search(data):
    scores = []
    for kind in (LinearRegression, linear_model.LinearRegression):
        steps = pipeline.make_pipeline(preprocessing.PolynomialFeatures(), kind())
        search = model_selection.GridSearchCV(steps, {"polynomialfeatures__degree": [1, 2]})
        scores.append(search.fit(data["x", "z"].to_pandas(), data["y"]).cv_results_["mean_test_score"])
    assert_allclose(*scores)


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
@pytest.mark.parametrize(
    "right",
    [
        'x * `g"; --` + log2(z) + I(k / year) + flag + day + offset(w)',
        "bs(x, 5) + ns(z, 3):h + poly(w, 3) + C(year)",
        'I(h == "u" & x > 4) + pmax(x - 5, 0) + scale(z)^2 + ifelse(k %in% c(1, 3), sqrt(z), -z)',
        'I(day > "2020-02-01") + I(z %% 2)',
        "x + z + I(x + z * (z < 9)) + C(k):flag",
        "x + I(firm / 2) | firm + h^k",
    ],
)
def test_sql_predicts_the_same(data, right, dialect):
    day = pl.Series([datetime.date(2020, 1, 1) + datetime.timedelta(i % 70) for i in range(150)])
    rows = data.with_columns(pl.col("g").replace("b", "it's ?"), flag=pl.col("w") > 2, day=day).rename(
        {"g": 'g"; --'}
    )
    new = pl.concat(
        [
            rows,
            rows[:9].with_columns(pl.col("x") * 5 - 20, pl.col("z") * 3),
            rows[:1].with_columns(h=pl.lit("new")),
        ]
    )
    new = new.with_columns(new["x"].clone().scatter(0, None))
    fit = linmod.fit(f"y ~ {right}", rows)
    query = f"SELECT {fit.to_sql(dialect)} FROM new"
    if dialect == "duckdb":
        found = (
            duckdb.connect(config={"autoinstall_known_extensions": False})
            .register("new", new.to_arrow())
            .sql(query)
            .fetchall()
        )
    else:
        new.with_columns(pl.col("day").cast(pl.String)).to_pandas().to_sql(
            "new", database := sqlite3.connect(":memory:")
        )
        found = database.execute(query).fetchall()
        database.close()
    assert_allclose(np.array(found, float)[:, 0], fit.predict(new)["prediction"], rtol=1e-10)


def test_maketables(data):
    fits = [linmod.fit("y ~ x + g", data), linmod.fit("y ~ x | firm", data, cluster="firm")]
    text = maketables.ETable(fits, model_stats=["N", "r2", "se_type"]).df.to_string()
    assert all(
        words in text
        for words in (f"{fits[1].coef['x']:.3f}", f"{fits[1].se['x']:.3f}", "150", "CR1", "firm")
    )


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(y) ~ C(g, Treatment(reference='b')) * Q('x') + I(z ** 2) - 1",
        "y ~ C(year, Treatment(2003)) + np.power(z, 3) + np.sin(2 * np.pi * x) + center(w)",
        "y ~ bs(x, df=5, degree=2, include_intercept=False, lower_bound=-5, upper_bound=15) + C(h, Treatment)",
    ],
)
def test_formulas_from_statsmodels(data, formula):
    assert_allclose(
        sorted(linmod.fit(formula, data).coef.values()),
        sorted(smf.ols(formula, data.to_pandas()).fit().params),
    )


def test_formulas_from_r(data):
    pasted = 'y - w ~ splines::ns(x, df = 3L) + relevel(as.factor(g), ref = "b") + poly(z, 2, raw = T) + cos(pi * w)'
    ours = 'I(y - w) ~ ns(x, 3) + C(g, ref="b") + z + z^2 + cos(3.141592653589793 * w)'
    assert_allclose(linmod.fit(pasted, data).coef, linmod.fit(ours, data).coef)


@pytest.mark.parametrize("formula", ["y ~ ns(x, 2) + g", "y ~ x | g^h"])
def test_a_fit_pickles_with_only_the_columns_in_use(data, formula):
    fit = linmod.fit(formula, data.to_pandas().assign(secret="hunter2"), cluster="firm")
    copy = pickle.loads(packed := pickle.dumps(fit))
    assert (str(copy), list(copy.resid)) == (str(fit), list(fit.resid))
    assert b"hunter2" not in packed
    assert str(pickle.loads(pickle.dumps(linmod.fit(formula, lambda: iter([data]), cluster="firm")))) == str(
        fit
    )


def large_fit(_=None):
    x = np.random.default_rng(0).normal(size=(600_000, 7))
    return linmod.fit_arrays(x[:, 1:], x[:, 0], vcov="HC3")


def test_threads_share_a_fit_and_the_bits_do_not_depend_on_their_number(monkeypatch):
    fit = large_fit()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: (str(fit.with_vcov("HC1")), fit.resid.tobytes()), range(8)))) == 1
    monkeypatch.setenv("LINMOD_THREADS", "1")
    monkeypatch.setattr(threading.Thread, "start", None)
    assert large_fit().se.values() == fit.se.values()


def in_a_fork(work):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(work()), daemon=True).start()
    return results.get(timeout=60)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_fits_what_is_in_memory_and_never_hangs_on_a_file(data, tmp_path, monkeypatch):
    gappy = pl.concat([data] * 30).with_columns(pl.when(pl.col("z") > 5).then("x"))
    pandas = gappy.to_pandas()
    data.write_csv(path := tmp_path / "data.csv")

    def in_memory():
        fit = linmod.fit("log(y) ~ x + g", pandas, vcov="HC3")
        absorbed = linmod.fit("y ~ x | g + firm", gappy, cluster="w")
        results = fit, fit.predict(data, back_transform="mean"), fit.check(), absorbed, absorbed.effects()
        return [large_fit().se.values(), *map(str, results), str(linmod.fit_by("y ~ x", gappy, ["g", "k"]))]

    def from_file():
        try:
            return str(linmod.fit("y ~ x", path))
        except linmod.LinmodError as error:
            return str(error)

    expected, read = in_memory(), from_file()
    monkeypatch.setattr("linmod.sources.forks._PATIENCE", 0.5)
    assert in_a_fork(in_memory) == expected
    assert (found := in_a_fork(from_file)) == read or "spawn" in found


def test_a_missing_extra_names_its_install_command():
    script = "import sys; sys.modules['sklearn'] = None; import linmod.sklearn"
    assert (
        'pip install ".[sklearn]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )

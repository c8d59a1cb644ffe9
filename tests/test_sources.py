"""One set of assertions for every kind of source, with real local Dask and Spark."""

import os
import shutil
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError

KINDS = ["function", "lazy", "csv folder", "parquet folder", "dask", "spark"]


@pytest.fixture(scope="module")
def pieces(data):
    """Sorted, with empty pieces, missing values, and the reference level in the last piece only."""
    rows = data.with_columns(data["x"].clone().scatter([4, 90], None)).sort("g", "year", descending=True)
    return [rows[:0], rows[:20], rows[20:21], rows[:0], rows[21:60], rows[60:]]


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    private = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **private) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def spark():
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
        }
        session = (
            SparkSession.builder.master("local[2]")
            .config(map=settings | {"spark.sql.shuffle.partitions": "2"})
            .getOrCreate()
        )
        yield session
        session.stop()


def as_dask(frames):
    import dask.dataframe as dd

    return dd.from_map(lambda frame: frame, frames, meta=frames[-1][:0])


@pytest.fixture(scope="module", params=KINDS)
def source(request, pieces, tmp_path_factory):
    kind = request.param
    if kind == "dask":
        request.getfixturevalue("client")
        return as_dask([piece.to_pandas() for piece in pieces])
    if kind == "spark":
        session = request.getfixturevalue("spark")
        first, *rest = (session.createDataFrame(piece.to_arrow()).coalesce(1) for piece in pieces)
        for part in rest:
            first = first.union(part)
        return first
    if kind in ("function", "lazy"):
        return partial(iter, pieces) if kind == "function" else pl.concat(piece.lazy() for piece in pieces)
    folder, form = tmp_path_factory.mktemp("pieces"), kind.split()[0]
    for k, piece in enumerate(pieces):
        getattr(piece, f"write_{form}")(folder / f"{k}.{form}")
    return folder


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + ns(z, 3)", {"weights": "w", "vcov": "HC3"}),
        ("y ~ g + year + year^2 + year^3", {"cluster": "firm", "counts": "k"}),
        ("y ~ x + g", {"lags": 4}),
        ("y ~ x + z | firm + g", {"cluster": "year"}),
    ],
)
def test_the_same_fit_and_predictions(source, pieces, formula, options):
    rows = pl.concat(pieces)
    fit, wanted = linmod.fit(formula, source, **options), linmod.fit(formula, rows, **options)
    assert fit.names == wanted.names
    assert_allclose([fit.coef, fit.se], [wanted.coef, wanted.se], rtol=1e-9)
    assert fit.glance() == pytest.approx(wanted.glance(), rel=1e-9)
    with pytest.warns(linmod.LinmodWarning) if "x" in formula else np.errstate():
        found, expected = fit.predict(source), wanted.predict(rows)
    engine = type(source).__module__.split(".")[0]
    if engine in ("dask", "pyspark"):
        assert type(found).__module__.startswith(engine)
        found = found.compute() if engine == "dask" else pl.DataFrame(found.toArrow())
    assert_allclose(found["prediction"], expected["prediction"], rtol=1e-9)


def test_the_same_rows_checks_groups_and_refusals(source, pieces):
    rows = pl.concat(pieces)
    fit, wanted = linmod.fit("y ~ x + z", source), linmod.fit("y ~ x + z", rows)
    assert_allclose(fit.augment()["cooks_d"], wanted.augment()["cooks_d"], rtol=1e-8)
    assert list(fit.check().tidy()["evidence"])[:5] == list(wanted.check().tidy()["evidence"])[:5]
    assert fit.cross_validate(4) == pytest.approx(wanted.cross_validate(4))
    assert_allclose(
        *(linmod.fit_by("y ~ x + h", given, "firm").tidy()["estimate"] for given in (source, rows)), rtol=1e-9
    )
    with pytest.raises(LinmodError, match=r"log\(k - 1\) is infinite"):
        linmod.fit("y ~ log(k - 1)", source)


def test_a_killed_dask_worker_changes_nothing(client, pieces, tmp_path):
    mark = str(tmp_path / "killed")

    def die_once(frame):
        if len(frame) == 39 and not os.path.exists(mark):
            open(mark, "x").close()
            os._exit(1)
        return frame

    source = as_dask([piece.to_pandas() for piece in pieces])
    fit = linmod.fit("y ~ x + g", source.map_partitions(die_once, meta=source._meta), vcov="HC1")
    assert os.path.exists(mark)
    assert_allclose(fit.se, linmod.fit("y ~ x + g", pl.concat(pieces), vcov="HC1").se, rtol=1e-12)


def test_a_source_that_changes_between_passes_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(LinmodError, match="changed"):
        linmod.fit("y ~ x1", lambda: iter([linmod.simulate(seed=rng)]), vcov="HC3")
    spent = iter([linmod.simulate(seed=0)] * 2)
    with pytest.raises(LinmodError, match="fresh"):
        linmod.fit("y ~ x1", lambda: spent)


def test_progress_shows_on_a_terminal_only(data, capsys, monkeypatch):
    monkeypatch.setattr("linmod.sources.progress._PATIENCE", -1)
    linmod.fit("y ~ x", lambda: data.iter_slices(50))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    linmod.fit("y ~ x", lambda: data.iter_slices(50))
    assert "rows" in capsys.readouterr().err


def test_a_report_reads_the_rows_four_times_however_many_predictors(data, tmp_path):
    calls = []
    fit = linmod.fit("y ~ x + z + w + k + g", lambda: calls.append(1) or iter([data]))
    calls.clear()
    fit.report(tmp_path / "report.html")
    assert len(calls) == 4

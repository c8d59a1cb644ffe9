"""The command line."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest

import linmod
from linmod.edges.cli.main import main


@pytest.fixture
def run(capsys, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write_csv("data.csv")

    def run(*arguments, code=0):
        assert main(arguments) == code
        captured = capsys.readouterr()
        return captured.err if code else captured.out

    return run


def test_demo(run):
    assert all(figure in run("demo") for figure in ("22.021", "0.7562", "95.52", "64.38", "126.66"))


def test_fit_save_and_predict(run, data):
    record = json.loads(run("fit", "data.csv", "y ~ x + g", "--format", "json", "--save", "m.json"))
    fit = linmod.fit("y ~ x + g", data)
    assert [row["estimate"] for row in record["coefficients"]] == pytest.approx(fit.coef.values())
    assert record["statistics"] == pytest.approx(fit.glance())
    predicted = pl.read_csv(io.StringIO(run("predict", "m.json", "data.csv", "--interval", "prediction")))
    assert predicted["low"].to_list() == pytest.approx(fit.predict(data, "prediction")["low"].to_list())


@pytest.mark.parametrize(
    ("form", "mark"), [("csv", "term,estimate"), ("markdown", "| :-- |"), ("latex", r"\toprule")]
)
def test_formats(run, form, mark):
    assert mark in run("fit", "data.csv", "y ~ x", "--format", form)


def test_a_refusal_exits_2(run):
    assert "No column 'nope'" in run("fit", "data.csv", "y ~ nope", code=2)


def test_a_small_fit_imports_nothing_heavy(run):
    script = "import sys, linmod; print(linmod.fit('y ~ x + g', 'data.csv')); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").split())
    assert "linmod" in loaded
    assert not loaded & {"numba", "pandas", "matplotlib", "scipy.stats"}


def test_anova_select_and_standard_errors(run):
    assert "clustered by firm (12) and year (8)" in run(
        "fit", "data.csv", "y ~ x", "--cluster", "firm", "--cluster", "year"
    )
    assert "lag 2" in run("anova", "data.csv", "y ~ x * g", "--type", "3", "--vcov", "HAC", "--lags", "2")
    for method in ("subsets", "stepwise"):
        assert run("select", "data.csv", "y ~ x + h + w", "--method", method).startswith("y ~ x + h\n")


def test_check_explain_steps_plot_and_report(run, tmp_path):
    assert len(json.loads(run("check", "data.csv", "y ~ x + z", "--format", "json"))["checks"]) == 6
    assert "One unit more of x" in run("explain", "data.csv", "y ~ x + z")
    assert r"\subsection" in run("steps", "data.csv", "y ~ x", "--format", "latex")
    run("plot", "data.csv", "y ~ x", "--kind", "fit", "-o", "fit.png")
    run("demo", "--report", "report.html")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert 10_000 < (tmp_path / "report.html").stat().st_size < 2_000_000


def test_by(run):
    assert run("fit", "data.csv", "y ~ x", "--by", "g", "--format", "csv").count("\n") == 7
    assert "each of 6 groups" in run("fit", "data.csv", "y ~ x", "--by", "g", "--by", "h")

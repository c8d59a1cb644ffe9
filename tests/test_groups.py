"""Each group's fit equals a single fit to its rows."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + log(z)", {}),
        ("y ~ 0 + x + z", {"weights": "w", "counts": "k"}),
        ("y ~ x + g", {"vcov": "HC3", "weights": "w", "counts": "k"}),
        ("y ~ far + z", {"vcov": "HC1"}),
        ("y ~ far + far^2 + x + I(2 * x)", {}),
        ("y ~ ns(x, 2)", {"cluster": "k"}),
        ("y ~ x | g", {}),
    ],
)
def test_the_same_as_single_fits(data, formula, options, stream):
    rows = data.with_columns(data["y"].clone().scatter(5, None), firm=pl.col("firm") % 3 * 5)
    rows = rows.with_columns(far=pl.col("x") + 1e5 * pl.col("firm"))
    fits = linmod.fit_by(
        formula, (lambda: rows.iter_slices(40)) if stream else rows, ["h", "firm"], **options
    )
    singles = {key: linmod.fit(formula, part, **options) for key, part in sorted(rows.group_by("h", "firm"))}
    assert list(fits) == list(singles)
    wanted = pl.concat(fit.tidy() for fit in singles.values())
    assert fits.tidy()["term"].equals(wanted["term"])
    assert_allclose(fits.tidy()[wanted.columns[1:]], wanted[:, 1:], rtol=1e-8)
    figures = pl.DataFrame([fit.glance() for fit in singles.values()])
    assert_allclose(fits.glance()[figures.columns], figures, rtol=1e-8)
    assert_allclose(fits["v", 5].resid, singles["v", 5].resid, atol=1e-9)


def test_a_small_group_gets_nulls_and_a_reason(data):
    extra = data[:3].with_columns(g=pl.Series(["empty", "tiny", None]), x=pl.Series([None, 1.0, 1.0]))
    fits = linmod.fit_by("y ~ x", pl.concat([data, extra]).to_pandas(), "g")
    tidy = fits.tidy().set_index("g")
    assert tidy["estimate"].isna().tolist() == [False] * 6 + [True] * 4
    assert "Too few rows" in tidy["note"].iloc[-1]
    assert "1 row with no label" in str(fits)


def test_many_groups():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"y": rng.normal(size=10**6), "x": rng.normal(size=10**6), "g": rng.integers(0, 9000, 10**6)}
    )
    wanted = rows.group_by("g").agg(slope=pl.cov("x", "y") / pl.var("x")).sort("g")["slope"]
    assert_allclose(linmod.fit_by("y ~ x", rows, "g").tidy()["estimate"][1::2], wanted, atol=1e-12)


@pytest.mark.parametrize("rows", [10, 3000])
@pytest.mark.parametrize(
    ("labels", "first"),
    [
        (pl.Series([Decimal("10.50"), Decimal("0.10")]), "0.10"),
        (pl.Series([2.5, 0.1], dtype=pl.Float32), "0.1"),
        (pl.Series([10, 9], dtype=pl.Int128), "9"),
    ],
)
def test_labels_of_any_numeric_type_sort_print_and_look_up(labels, first, rows):
    x = np.arange(rows * 1.0)
    frame = pl.DataFrame({"g": pl.concat([labels] * (rows // 2)), "x": x, "y": np.sin(x)})
    fits = linmod.fit_by("y ~ x", frame, "g")
    assert list(fits) == labels.to_list()[::-1]
    assert f"\n{first} " in str(fits)
    assert fits[next(iter(fits))].coef["x"] == pytest.approx(np.polyfit(x[1::2], np.sin(x[1::2]), 1)[0])
    assert linmod.fit("y ~ x | g", frame).effects()["level"][0] == first


def test_times_a_nanosecond_apart_are_different_labels(data):
    frame = data.with_columns(moment=pl.col("firm").cast(pl.Datetime("ns")))
    assert linmod.fit("y ~ x | moment", frame).coef["x"] == pytest.approx(
        linmod.fit("y ~ x | firm", data).coef["x"]
    )

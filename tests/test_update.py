"""A fit with rows added equals the fit to all the rows."""

import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError


@pytest.mark.parametrize("order", [["g", "h"], ["year"], ["x"]])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g + g * h",
        "y ~ 0 + g:h + x:g",
        "y ~ year + year^2 + year^3 + g",
        "log(y) ~ x + I(2 * x) + C(year)",
        "I(x + y / 1e9) ~ x + g",
    ],
)
def test_a_loaded_model_grows_piece_by_piece(data, formula, order, tmp_path):
    rows, path = data.sort(order, descending=True), tmp_path / "m.json"  # so the reference level comes last
    linmod.fit(formula, rows[:3], weights="w").save(path)
    for piece in (rows[3:20], rows[:0], rows[20:110], rows[110:]):
        linmod.load(path).update(piece).save(path)
    grown, whole = linmod.load(path), linmod.fit(formula, rows, weights="w")
    assert grown.names == whole.names
    assert_allclose([grown.coef, grown.se], [whole.coef, whole.se], rtol=1e-9)
    assert grown.glance() == pytest.approx(whole.glance(), rel=1e-9)
    assert_allclose(grown.with_data(rows).resid, whole.resid, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ ns(x, 3)", {}), ("y ~ x", {"cluster": "firm"}), ("y ~ x | firm", {})]
)
def test_what_needs_the_old_rows_reads_them_or_says_why(data, formula, options, tmp_path):
    fit, whole = linmod.fit(formula, data[:70], **options), linmod.fit(formula, data, **options)
    grown = fit.update(data[70:].to_pandas())
    assert_allclose([*grown.se.values(), *grown.resid], [*whole.se.values(), *whole.resid], atol=1e-9)
    fit.save(tmp_path / "m.json")
    with pytest.raises(LinmodError, match="needs the old rows, because"):
        linmod.load(tmp_path / "m.json").update(data[70:])


def test_a_batch_of_missing_rows_only_counts(data):
    grown = linmod.fit("y ~ x", data).update(data[:2].with_columns(x=pl.lit(None)))
    assert "2 of 152 rows" in grown.notes[0]
    assert len(grown.resid) == 152

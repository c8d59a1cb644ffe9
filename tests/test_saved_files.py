"""Models that released versions saved still open, and say what they said then."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linmod

MODELS = Path(__file__).parent / "models"


def rows():
    """The table that the saved models were fitted to."""
    i = np.arange(120)
    frame = pd.DataFrame(
        {"x": 1 + i * 37 % 101 / 10, "z": i * 53 % 29 / 7, "g": np.array(list("abc"))[i % 3], "c": i // 10}
    )
    return frame.assign(y=20 + frame["x"] ** 1.5 - frame["z"] + i % 3 + i * i % 17 / 3, w=1.0 + i % 4)


def test_a_version_1_model_has_the_intervals_of_a_peer():
    fit, frame = linmod.load(MODELS / "v1-weighted.json"), rows()
    peer = smf.wls("np.log(y) ~ bs(x, df=4) + g * z", frame, weights=frame["w"]).fit()
    ours, theirs = fit.predict(frame, interval="confidence"), peer.get_prediction().conf_int()
    assert_allclose(np.column_stack([ours["low"], ours["high"]]), theirs, rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("v1-cr2", "y ~ poly(x, 2) + g + z + I(2 * z)", {"vcov": "CR2", "cluster": "c"}),
        ("v1-absorbed", "y ~ x + z | g + c", {"cluster": "c"}),
    ],
)
def test_a_version_1_model_equals_a_fresh_fit(name, formula, options):
    saved, fresh = linmod.load(MODELS / f"{name}.json"), linmod.fit(formula, rows(), **options)
    assert saved.notes == fresh.notes
    for column in ("estimate", "std_error", "conf_low"):
        assert_allclose(saved.tidy()[column], fresh.tidy()[column], rtol=1e-8)
    assert_allclose(saved.predict(rows())["prediction"], fresh.predict(rows())["prediction"], rtol=1e-8)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_parquet_file_that_is_damaged_midway_is_never_fitted_in_part(tmp_path, lazy):
    x, path = np.random.default_rng(0).normal(size=400_000), tmp_path / "data.parquet"
    pq.write_table(pa.table({"x": x, "y": np.sin(x)}), path, row_group_size=50_000, compression="none")
    with open(path, "r+b") as file:
        file.seek(pq.read_metadata(path).row_group(6).column(0).data_page_offset + 80)
        file.write(b"\xff" * 64)
    with pytest.raises((linmod.LinmodError, pl.exceptions.PolarsError)):
        linmod.fit("y ~ x", pl.scan_parquet(path) if lazy else path)


@pytest.mark.parametrize("unused", [[pa.timestamp("us", "+05:30")], [pa.int8(), pa.int8()]])
def test_unused_parquet_columns_may_be_anything(tmp_path, data, unused):
    table = data.to_arrow()
    for kind in unused:
        table = table.append_column("other", pa.array([1] * len(data), kind))
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=50)
    assert_allclose(linmod.fit("y ~ x", tmp_path / "data.parquet").coef, linmod.fit("y ~ x", data).coef)


def test_a_further_missing_word_leaves_the_usual_ones_missing(tmp_path):
    (path := tmp_path / "data.csv").write_text(
        "y,x,g\n1,1,aa\n3,2,b\n2,tbc,b\n5,4,NA\n4,6,aa\n8,7,b\n7,3,NA\n"
    )
    assert linmod.fit("y ~ x + g", linmod.read(path, missing="tbc")).names == ("Intercept", "x", "g[T.b]")
    assert "g[T.aa]" in linmod.fit("y ~ x + g", linmod.read(path, missing=["tbc", ""])).names

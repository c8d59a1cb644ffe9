"""Saved models."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import linmod
from linmod import LinmodError


@pytest.fixture
def saved(data, tmp_path):
    linmod.fit("y ~ ns(x, 3) + g", data).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "formula",
    [
        "log(y) ~ bs(x, 4) + poly(z, 2) * g + offset(w)",
        "y ~ 0 + g:h + x + I(2 * x)",
        "y ~ year + year^2 + year^3",
        "y ~ .",
    ],
)
def test_a_loaded_model_is_the_same(data, tmp_path, formula):
    fit = linmod.fit(formula, data, weights="w")
    fit.save(tmp_path / "model.json")
    loaded = linmod.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.predict(data, "prediction"), fit.predict(data, "prediction"), rel_tol=1e-12)
    assert loaded.with_data(data).resid == pytest.approx(fit.resid)


def test_no_rows_are_saved(data, saved):
    assert not any(repr(value) in saved.read_text() for value in data["y"])
    with pytest.raises(LinmodError, match="with_data"):
        _ = linmod.load(saved).resid
    with pytest.raises(LinmodError, match="changed"):
        linmod.load(saved).with_data(data.with_columns(pl.col("y") + 1))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-20], "not valid JSON"),
        (lambda text: text.replace('"used": 150', '"used": 151'), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer"),
        (lambda text: "[]", "not a linmod model"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, spoil, words):
    saved.write_text(spoil(saved.read_text()))
    with pytest.raises(LinmodError, match=words):
        linmod.load(saved)

"""Models that released versions saved still open, and say what they said then."""

from pathlib import Path

import numpy as np
import pandas as pd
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

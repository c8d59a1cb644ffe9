"""The accuracy promise, against exact fractions."""

from itertools import pairwise

import exact
import numpy as np
import polars as pl
import pytest
from exact import fractions as F
from hypothesis import given
from hypothesis import strategies as st

import linmod

FLAWS = ["offsets", "scales", "collinear", "near_perfect", "outlier", "sorted", "weights", "repeated"]


def awkward(seed, flaws, n=60):
    """A table with the given flaws, its formula, and the design in fractions."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, n))
    if "repeated" in flaws:
        x = np.round(x) * 0.1
    if "collinear" in flaws:
        x[2] = x[0] - 2 * x[1] + 10 ** -rng.uniform(2, 7 if "offsets" in flaws else 12) * rng.normal(size=n)
    if "outlier" in flaws:
        x[0, 0] *= 1 if "collinear" in flaws else 10 ** rng.uniform(2, 8)
    level = rng.permutation(n) % 3
    signal = rng.normal(size=3) * rng.integers(0, 2, 3) @ x + level
    tiny = 10 ** -rng.uniform(2, 5 if flaws & {"offsets", "outlier"} else 12)
    y = signal + rng.normal(size=n) * (tiny if "near_perfect" in flaws else 1)
    if "outlier" in flaws and "near_perfect" not in flaws:
        y[0] += 10 ** rng.uniform(0, 8)
    if "offsets" in flaws:
        reach = 5 if flaws & {"collinear", "near_perfect"} else 11
        x += 10 ** rng.uniform(0, reach, (3, 1))
        y += 10 ** rng.uniform(0, reach)
    if "scales" in flaws:
        x *= 10 ** rng.uniform(-30, 30, (3, 1))
        y *= 10 ** rng.uniform(-30, 30)
    w = 10 ** rng.uniform(-4, 4, n) if "weights" in flaws else np.ones(n)
    data = pl.DataFrame({"y": y, "a": x[0], "b": x[1], "c": x[2], "g": [f"g{k}" for k in level], "w": w})
    data = data.sort("g", "a") if "sorted" in flaws else data
    a, b, c = (F(data[name]) for name in "abc")
    one, (g0, g1, g2) = a * 0 + 1, (F((data["g"] == f"g{k}").cast(int)) for k in range(3))
    designs = {
        "y ~ a + b + c": [one, a, b, c],
        "y ~ a + b + c + g": [one, a, b, c, g1, g2],
        "y ~ 0 + g + a + b + c": [g0, g1, g2, a, b, c],
        "y ~ a + b + c + g + b:g": [one, a, b, c, g1, g2, b * g1, b * g2],
    }
    if not flaws & {"offsets", "outlier"}:
        designs["y ~ a * b + c + c^2"] = [one, a, b, c, c * c, a * b]
    formula = list(designs)[rng.integers(len(designs))]
    return data, formula, designs[formula]


def check(seed, flaws, cuts=(), repeats=1):
    data, formula, columns = awkward(seed, flaws)
    coef, se = exact.solve(columns, F(data["y"]), F(data["w"]), repeats)
    rows = data[np.repeat(np.arange(len(data)), repeats)]
    edges = [0, *sorted(cuts), len(rows)]
    source = (lambda: (rows[a:b] for a, b in pairwise(edges))) if cuts else rows
    fit = linmod.fit(formula, source, weights="w" if "weights" in flaws else None)
    return exact.digits(fit, coef, se)


@given(st.integers(0, 10**6), st.sets(st.sampled_from(FLAWS)), st.lists(st.integers(0, 60), max_size=4))
def test_ten_digits_whatever_the_flaws_and_cuts(seed, flaws, cuts):
    assert check(seed, flaws, cuts) >= 10


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("repeats", [300, 20_000])
def test_ten_digits_on_many_rows(flaw, repeats):
    assert check(len(flaw), {flaw}, repeats=repeats) >= 10


@pytest.mark.parametrize(("low", "high", "degree"), [(-9, -3, 10), (1990, 2025, 5), (1.7e9, 1.7e9 + 60, 2)])
def test_raw_powers_keep_their_digits(low, high, degree):
    rng = np.random.default_rng(degree)
    x, y = rng.uniform(low, high, 50), rng.normal(size=50)
    fit = linmod.fit(f"y ~ poly(x, {degree}, raw=True)", {"x": x, "y": y})
    assert exact.digits(fit, *exact.solve([F(x) ** k for k in range(degree + 1)], F(y))) >= 11


def test_a_coefficient_far_below_its_standard_error_gets_its_last_digits():
    x = np.arange(21.0)
    wiggle = np.convolve(np.random.default_rng(0).integers(-9, 9, 15), [1, -6, 15, -20, 15, -6, 1])
    y = sum(x**k for k in range(6)) + 1e5 * wiggle  # sixth differences are orthogonal to quintics
    np.testing.assert_allclose(linmod.fit("y ~ poly(x, 5, raw=True)", {"x": x, "y": y}).coef, 1, rtol=1e-14)


@given(st.integers(0, 10**6), st.sampled_from(["float64", "15 digits", "float32"]))
def test_rank_ignores_units_and_offsets(seed, storage):
    rng = np.random.default_rng(seed)
    reach = 2 if storage == "float32" else 8
    a, b, z = (rng.normal(size=(3, 40)) + 10 ** rng.uniform(0, reach, (3, 1))) * 10 ** rng.uniform(-9, 9)
    data = {"a": a, "b": b, "total": a + b, "z": z * 1e-9, "y": rng.normal(size=40)}
    if storage == "15 digits":
        data = {name: [float(f"{v:.15g}") for v in values] for name, values in data.items()}
    data = {name: np.array(values, "f4" if storage == "float32" else "f8") for name, values in data.items()}
    fit, without = linmod.fit("y ~ a + b + total + z", data), linmod.fit("y ~ a + b + z", data)
    assert fit.aliased == ("total",)
    assert fit.coef["z"] == pytest.approx(without.coef["z"], rel=1e-9)
    assert set(fit.predict(data)["status"]) == {"ok"}


def test_whole_years_in_float32_keep_their_cubic():
    year = np.arange(2000, 2020, dtype="f4")
    fit = linmod.fit("y ~ t + t^2 + t^3", {"t": year, "y": np.sin(year / 3)})
    assert fit.aliased == ()

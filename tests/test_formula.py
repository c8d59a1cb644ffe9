"""The formula language. Expected names and columns are R's unless a test says otherwise."""

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import BSpline

import linmod
from linmod import LinmodError


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x * g", "Intercept x g[T.b] g[T.c] x:g[T.b] x:g[T.c]"),
        ("x:z + z + x", "Intercept z x x:z"),
        ("h / x", "Intercept h[T.v] h[u]:x h[v]:x"),
        ("h + x %in% h", "Intercept h[T.v] h[u]:x h[v]:x"),
        ("0 + g:h", "g[a]:h[u] g[b]:h[u] g[c]:h[u] g[a]:h[v] g[b]:h[v] g[c]:h[v]"),
        ("h + g - 1", "h[u] h[v] g[T.b] g[T.c]"),
        ("-1 + x", "x"),
        ("(x + z + w)^2 - x:w", "Intercept x z w x:z z:w"),
        ("x + x**2", "Intercept x I(x**2)"),
        ("x + I(x^2) + x ** 2", "Intercept x I(x^2)"),
        ("poly(x, 2):h", "Intercept poly(x,2)[1]:h[u] poly(x,2)[2]:h[u] poly(x,2)[1]:h[v] poly(x,2)[2]:h[v]"),
        ('C(g, ref="b")', 'Intercept C(g,ref="b")[T.a] C(g,ref="b")[T.c]'),
        ("I(x > 5)", "Intercept I(x>5)[T.True]"),
        ("1", "Intercept"),
        ("x:z + x:h", "Intercept x:z x:h[u] x:h[v]"),  # R loses x:h[u] here
    ],
)
def test_terms_are_ordered_coded_and_named(data, right, names):
    assert [name.replace(" ", "") for name in linmod.fit(f"y ~ {right}", data).names] == names.split()


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("np.log(z)", lambda x, z: np.log(z)),
        ("log(z, 3)", lambda x, z: np.log(z) / np.log(3)),
        ("I(-z^2 + 2 * x / z - 1)", lambda x, z: -(z**2) + 2 * x / z - 1),
        ("I(z^-1.5)", lambda x, z: z**-1.5),
        ("I(x * (z > 4 & !(x < 3)))", lambda x, z: x * ((z > 4) & (x >= 3))),
        ("scale(x)", lambda x, z: (x - x.mean()) / x.std(ddof=1)),
        ("center(scale(x)^2)", lambda x, z: (s := (x - x.mean()) ** 2 / x.var(ddof=1)) - s.mean()),
        ("pmax(x - 5, 0)", lambda x, z: np.maximum(x - 5, 0)),
        ("ifelse(z > 3, sin(x), abs(x))", lambda x, z: np.where(z > 3, np.sin(x), np.abs(x))),
    ],
)
def test_expressions(data, expression, values):
    slope, intercept = np.polyfit(values(data["x"].to_numpy(), data["z"].to_numpy()), data["y"], 1)
    np.testing.assert_allclose(linmod.fit(f"y ~ {expression}", data).coef, [intercept, slope], rtol=1e-9)


def test_an_offset_is_subtracted_and_added_back(data):
    fit, by_hand = linmod.fit("y ~ x + offset(2 * z)", data), linmod.fit("I(y - 2 * z) ~ x", data)
    np.testing.assert_allclose(fit.coef, by_hand.coef)
    np.testing.assert_allclose(fit.predict(data)["prediction"], by_hand.fitted + 2 * data["z"].to_numpy())


@pytest.mark.parametrize("rows", [300, 600_000])
def test_spline_knots_are_exact_quantiles(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows) ** 3
    y = np.tanh(x) + rng.normal(size=rows)
    knots = np.r_[[x.min()] * 4, np.quantile(x, [0.25, 0.5, 0.75]), [x.max()] * 4]
    design = np.c_[np.ones(rows), BSpline.design_matrix(x, knots, 3).toarray()[:, 1:]]
    fit = linmod.fit("y ~ bs(x, df=6)", {"x": x, "y": y})
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(design, y)[0], rtol=1e-7)


def test_a_natural_spline_goes_on_straight(data):
    beyond = linmod.fit("y ~ ns(z, 4)", data).predict({"z": [10, 20, 30]})["prediction"]
    assert beyond[2] - beyond[1] == pytest.approx(beyond[1] - beyond[0])


def test_names_in_any_script(data):
    names = {"y": "দাম", "x": "क्षेत्रफल", "z": "a `b` (c)", "g": "class", "w": "2nd.try"}
    fit = linmod.fit(r"দাম ~ क्षेत्रफल + `a \`b\` (c)` + class + 2nd.try", data.rename(names))
    assert fit.coef.values() == linmod.fit("y ~ x + z + g + w", data).coef.values()


def test_levels_follow_the_declared_order_or_the_numbers(data):
    declared = data.with_columns(pl.col("g").cast(pl.Enum(["none", "c", "a", "b"])))
    assert linmod.fit("y ~ g", declared).names[1:] == ("g[T.a]", "g[T.b]")
    assert linmod.fit("y ~ C(firm)", data).names[-3:] == ("C(firm)[T.9]", "C(firm)[T.10]", "C(firm)[T.11]")


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + yeer", "Did you mean 'year'?\n  y ~ x + yeer\n          ^^^^"),
        ("y ~ . - yeer", "No column 'yeer'"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ x +", "missing at the end"),
        ("y ~ (x + z", "never closed"),
        ("y ~ x z", "backticks"),
        ("y ~ 2 * x", "I(2 * x)"),
        ("y x", "response, then ~"),
        ("y ~ y + x", "also be a predictor"),
        ("g ~ x", "g must be one column of numbers"),
        ("y ~ log(g)", "g is text"),
        ("y ~ poly(k, 3)", "only 3 distinct"),
        ('y ~ C(g, ref="q")', "level 'q'"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ I(log(x - 5) > 0)", "undefined in row"),
    ],
)
def test_errors_name_the_cause(data, formula, words):
    with pytest.raises(LinmodError) as refusal:
        linmod.fit(formula, data)
    assert words in str(refusal.value)

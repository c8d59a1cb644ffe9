"""Tests on the residuals. With weights they use the residuals scaled to equal variance."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from linmod.core.factor import orthonormalize
from linmod.core.products import Products
from linmod.core.wide import Array
from linmod.errors import LinmodError, suggest
from linmod.passes.excerpt import excerpt, sample_note, sampled
from linmod.passes.model import Model
from linmod.passes.rows import Rows, reduce_rows, working_layout
from linmod.stats.diagnosing import influence, serial
from linmod.stats.distributions import chi2_p_value, f_p_value, t_p_value
from linmod.stats.goodness import explained
from linmod.stats.variance.covariance import Test

SHAPIRO_ROWS = 5_000  # the most for which Royston's p-value holds
_MOST_PRODUCTS = 1_500  # further columns in White's test

Result = tuple[float, object, float, str]  # statistic, df, p-value, note


class Undefined(Exception):
    """Why a test has no value for this fit."""


def _auxiliary(
    model: Model, columns: Callable[[Rows], list[Array]], count: int, weighted: bool
) -> tuple[Array, Array, float]:
    """Regress the last of some further columns on the others, placed around the design's: the first
    of them before it and the rest after. Gives each one's sequential sum of squares, which were
    estimable, and the total."""

    def products(rows: Rows) -> Products:
        return rows.block.extended(columns(rows)).products(
            rows.sample.weights if weighted else rows.sample.counts
        )

    layout = working_layout(model)
    gram = reduce_rows(model, products, Products.merge, width=2 * count).gram(layout.extended(count))
    order = np.r_[layout.width, np.flatnonzero(model.solution.kept), layout.width + 1 : len(gram) - 1]
    kept, inverse = orthonormalize(gram[np.ix_(order, order)], 1e-10 * gram.diagonal()[order])
    squares = np.zeros(len(order))
    squares[kept] = (gram[-1, order] @ inverse) ** 2
    return squares, kept, gram[-1, -1]


def _variance_test(model: Model, white: bool) -> Result:
    """n R^2 of the squared residuals on the columns (Koenker 1981), or on those and their products (White 1980)."""
    sigma = model.sigma
    inverse = model.solution.inverse[:, int(model.design.formula.intercept) :]
    crossed = inverse.shape[1] if white else 0
    if crossed * (crossed + 1) // 2 > _MOST_PRODUCTS:
        raise Undefined(f"it would need more than {_MOST_PRODUCTS:,} columns; use breusch_pagan")
    pairs = list(zip(*np.triu_indices(crossed), strict=True))
    inverse = inverse * model.solution.weight**0.5

    def columns(rows: Rows) -> list[Array]:
        q = rows.block.transform(inverse) if pairs else np.empty(0)
        return [np.ones(rows.sample.size), *(q[i] * q[j] for i, j in pairs), (rows.scaled / sigma) ** 2 - 1]

    squares, kept, total = _auxiliary(model, columns, len(pairs) + 2, False)
    df, nobs = int(kept.sum()) - 1, model.account.nobs
    if not 0 < df < nobs - 1 or total - squares[0] <= 1e-12 * nobs:
        raise Undefined("there are too few rows, predictors or distinct residuals")
    statistic = nobs * squares[1:].sum() / (total - squares[0])
    return statistic, df, chi2_p_value(statistic, df), ""


def _reset(model: Model) -> Result:
    """Ramsey (1969), with powers 2 and 3. Where a constant is spanned the fitted values are centred
    first, which leaves the test the same and keeps its digits."""
    solution, (effects, rows_of_q) = model.solution, explained(model, True)
    if not effects.any():
        raise Undefined("the fitted values are all the same")
    direction = solution.inverse @ (effects @ rows_of_q) * (solution.weight / (effects @ effects)) ** 0.5

    def columns(rows: Rows) -> list[Array]:
        fitted = rows.block.times(direction)
        return [np.zeros(len(fitted)), fitted**2, fitted**2 * fitted, rows.resid]

    squares, kept, total = _auxiliary(model, columns, 4, True)
    df, gain = int(kept[-2:].sum()), squares[-2:].sum()
    if not df or model.df_resid <= df:
        raise Undefined("the fitted values take too few distinct values")
    statistic = gain / df / (max(total - gain, 1e-15 * total) / (model.df_resid - df))
    return statistic, (df, model.df_resid - df), f_p_value(statistic, df, model.df_resid - df), ""


def shapiro(values: Array) -> tuple[float, float]:
    """W and its p-value, on an even share of the values if there are too many."""
    from scipy.stats import shapiro

    if len(values) < 3 or not np.ptp(values):
        raise Undefined("it needs three or more distinct residuals")
    return tuple(shapiro(values[np.linspace(0, len(values) - 1, min(len(values), SHAPIRO_ROWS)).astype(int)]))


def _shapiro_wilk(model: Model) -> Result:
    found = excerpt(model, lambda rows: {"e": rows.scaled}, sample=SHAPIRO_ROWS, leverage=False)
    values = sampled(found)["e"] / model.sigma
    statistic, p_value = shapiro(values)
    return statistic, None, p_value, sample_note(model, min(len(values), SHAPIRO_ROWS))


def _jarque_bera(model: Model) -> Result:
    sigma, nobs = model.sigma, model.account.nobs

    def powers(rows: Rows) -> Array:
        e = rows.scaled / sigma
        squares = e * e
        return np.array([rows.sample.total(power) for power in (e, squares, squares * e, squares * squares)])

    m1, m2, m3, m4 = reduce_rows(model, powers, operator.add, width=6) / nobs
    variance = m2 - m1**2
    skewness = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    statistic = nobs / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return statistic, 2, chi2_p_value(statistic, 2), ""


def _outlier(model: Model) -> Result:
    """The largest studentized residual, with Bonferroni's bound on its p-value."""
    scale = influence.Scale.of(model)

    def values(rows: Rows) -> dict[str, Array]:
        student = influence.measures(scale, rows)["resid_student"]
        return {"t": student, "size": np.abs(student)}

    found = excerpt(model, values, largest=["size"], count=1)
    p_value = np.minimum(model.account.nobs * t_p_value(found["t"][0], scale.df - 1), 1.0)
    return (
        found["t"][0],
        scale.df - 1,
        p_value,
        f"The largest is in {model.reread().source.row_name(int(found['position'][0]))}.",
    )


def _in_order(test: Callable[[Model], Result], model: Model) -> Result:
    if model.design.recipe.roles.counts:
        raise Undefined("counted rows have no order")
    return test(model)


_EQUAL = "the errors have equal variance"
_NORMAL = "the errors are normal"
_APART = "neighbouring errors are uncorrelated"
TESTS: dict[str, tuple[str, str, Callable[[Model], Result]]] = {
    "breusch_pagan": ("Breusch-Pagan test (Koenker's form)", _EQUAL, partial(_variance_test, white=False)),
    "white": ("White's test", _EQUAL, partial(_variance_test, white=True)),
    "breusch_godfrey": (
        "Breusch-Godfrey test of order 1",
        _APART,
        partial(_in_order, serial.breusch_godfrey),
    ),
    "durbin_watson": ("Durbin-Watson test, two-sided", _APART, partial(_in_order, serial.durbin_watson)),
    "reset": ("Ramsey's RESET", "the square and cube of the fitted values add nothing", _reset),
    "shapiro_wilk": ("Shapiro-Wilk test", _NORMAL, _shapiro_wilk),
    "jarque_bera": ("Jarque-Bera test", _NORMAL, _jarque_bera),
    "outlier": ("Bonferroni outlier test", "no row is an outlier", _outlier),
}


def diagnostic(model: Model, name: str) -> Test:
    if not isinstance(name, str) or name not in TESTS:
        raise LinmodError(f"There is no diagnostic {name!r}. {suggest(name, TESTS)}")
    model.refuse_absorbed("Tests on the residuals", "Enter the effects as factors with C().")
    title, null, test = TESTS[name]
    try:
        if not model.sigma > 0 or model.df_resid < 2:
            raise Undefined("the fit is exact, or leaves fewer than two degrees of freedom")
        statistic, df, p_value, note = test(model)
    except Undefined as reason:
        return Test(title, null, np.nan, None, np.nan, f"Undefined: {reason}.")
    return Test(title, null, float(statistic), df, float(p_value), note)

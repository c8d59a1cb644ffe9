"""The calculation written out with the user's numbers."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

from linmod.edges.grid import Grid
from linmod.edges.page import Code, Heading, Page, Part
from linmod.passes.model import Model
from linmod.stats import coefficients
from linmod.stats.explaining.worked import Worked, worked
from linmod.stats.variance.covariance import Covariance
from linmod.stats.wording import short

_ROWS, _COLUMNS = 10, 5  # shown of a long table


def _n(value: Any) -> str:
    """A fraction exactly, as a decimal if that is short; a float to 5 digits."""
    if isinstance(value, Fraction) and (value * 10**4).denominator > 1 and value.denominator < 10**6:
        return str(value)
    return short(float(value), 12 if isinstance(value, Fraction) and (value * 10**4).denominator == 1 else 5)


def _both(value: Any) -> str:
    """A result: '13/10 = 1.3'."""
    if not isinstance(value, Fraction) or not 1 < value.denominator < 10**9:
        return _n(value)
    return (
        f"{value} = {_n(value)}" if (value * 10**4).denominator == 1 else f"{value}, about {_n(float(value))}"
    )


def _matrix(
    corner: str,
    rows: Sequence[Any],
    columns: Sequence[Any],
    values: Any,
    count: int = 0,
    most: int = _COLUMNS,
) -> Grid:
    """`count` is the true number of rows, where `values` holds only the first."""
    count, more = count or len(rows), (["..."] if len(columns) > most else [])
    shown = _ROWS if count <= _ROWS else _ROWS // 2 + 1
    body = [
        [str(label), *map(_n, row[:most]), *more] for label, row in zip(rows[:shown], values, strict=False)
    ]
    body += [[f"({count - shown:,} more)", *["..."] * (len(body[0]) - 1)]] if count > shown else []
    return Grid([corner, *map(str, columns[:most]), *more], body)


def steps(model: Model, covariance: Covariance) -> Page:
    found, design = worked(model), model.design
    sections = [*_simple(model, found)] if len(found.names) == 2 and design.formula.intercept else []
    sections += [*_normal_equations(model, found), *_afterwards(model, covariance, found)]
    parts: list[Part] = [Heading(f"Least squares, step by step: {design.formula.text}")]
    if model.solution.rank < design.p:
        parts.append("Aliased columns are left out.")
    if design.formula.offsets:
        parts.append("Here y is the response less the offset.")
    if design.recipe.roles.weights or design.recipe.roles.counts:
        parts.append("Every sum and mean is weighted by w, so X'X and X'y stand for X'WX and X'Wy.")
    for number, (title, *body) in enumerate(sections, 1):
        parts += [Heading(f"{number}. {title}"), *body]
    return Page(parts)


def _simple(model: Model, found: Worked) -> Iterator[list[Any]]:
    total, count = found.xx[0, 0], model.account.used
    mean_x, mean_y, slope = found.xx[0, 1] / total, found.xy[0] / total, found.coef[1]
    sxx, sxy, syy = found.sxx, found.sxx * slope, found.sse + found.ssr
    means = [
        f"mean x = {_n(found.xx[0, 1])} / {_n(total)} = {_n(mean_x)}",
        f"mean y = {_n(found.xy[0])} / {_n(total)} = {_n(mean_y)}",
    ]
    yield [
        "Means",
        f"The predictor x is {found.names[1]!r}, and the response y is {model.design.formula.response.label!r}.",
        Code(means),
    ]
    dx, dy = found.x[:, 1] - mean_x, found.y - mean_y
    table = list(zip(found.x[:, 1], found.y, dx, dy, dx * dx, dx * dy, strict=True))
    sums = [
        f"Sxx = sum of dx² = {_n(sxx)}",
        f"Sxy = sum of dx dy = {_n(sxy)}",
        f"Syy = sum of dy² = {_n(syy)}",
    ]
    yield [
        "Deviations from the means",
        _matrix("row", found.labels, ["x", "y", "dx", "dy", "dx²", "dx dy"], table, count, 6),
        Code(sums),
    ]
    lines = [
        f"b = Sxy / Sxx = {_n(sxy)} / {_n(sxx)} = {_n(slope)}",
        f"a = mean y - b · mean x = {_n(found.coef[0])}",
    ]
    if syy:
        sx, sy = (float(squares / (int(model.account.nobs) - 1)) ** 0.5 for squares in (sxx, syy))
        r = float(sxy) / float(sxx) ** 0.5 / float(syy) ** 0.5
        lines += [
            f"r = Sxy / sqrt(Sxx · Syy) = {_n(r)}",
            f"b = r · sy / sx = {_n(r)} · {_n(sy)} / {_n(sx)} = {_n(slope)}",
        ]
    yield ["Slope and intercept", Code(lines)]


def _normal_equations(model: Model, found: Worked) -> Iterator[list[Any]]:
    names, count = found.names, model.account.used
    weighted = [found.weights] if (found.weights != 1).any() else []
    table = list(zip(found.y, *weighted, *found.x.T, strict=True))
    yield [
        "The response y and the design matrix X",
        _matrix("row", found.labels, ["y", *["w"] * len(weighted), *names], table, count, 6),
    ]
    yield [
        "The normal equations X'X b = X'y",
        _matrix("X'X", names, names, found.xx),
        _matrix("", names, ["X'y"], found.xy[:, None]),
    ]
    factors = [
        "" if name == "Intercept" else name if len(name) == 1 else f" {name}" for name in names[:_ROWS]
    ]
    terms = [
        f"{'-' if b < 0 else '+'} {_n(abs(float(b)))}{name}"
        for name, b in zip(factors, found.coef, strict=False)
    ]
    terms += ["+ ..."] if len(names) > _ROWS else []
    equation = f"{model.design.formula.response.label} = {' '.join(terms).removeprefix('+ ')}"
    yield [
        "The solution b = inv(X'X) X'y",
        f"X'X has the determinant {_n(found.determinant)}.",
        _matrix("inverse", names, names, found.inverse),
        Code([f"b[{name}] = {_both(b)}" for name, b in zip(names[:_ROWS], found.coef, strict=False)]),
        equation.replace("= - ", "= -"),
    ]


def _afterwards(model: Model, covariance: Covariance, found: Worked) -> Iterator[list[Any]]:
    count = model.account.used
    n = int(model.account.nobs)
    p = len(found.names)
    df = model.df_resid
    table = list(zip(found.y, found.y - found.resid, found.resid, found.resid**2, strict=True))
    yield [
        "Fitted values X b and residuals e",
        _matrix("row", found.labels, ["y", "fitted", "e", "e²"], table, count),
    ]
    checked = f"X'e = X'y - X'X b = 0 for every column{'' if isinstance(found.sse, Fraction) else ', to within rounding'}"
    yield [
        "The fit is a projection",
        f"{checked}: the residuals are at right angles to X. The hat matrix H = X inv(X'X) X' turns y into the fitted "
        f"values. Its diagonal holds the leverages, which add up to p = {p}.",
        _matrix("H", found.labels, found.labels, found.hat, count),
    ]
    sst, lost = found.ssr + found.sse, int(model.solution.constant is not None)
    lines = [
        "SST = SSR + SSE",
        f"{_n(sst)} = {_n(found.ssr)} + {_n(found.sse)}",
        f"SSE = sum of e² = {_n(found.sse)}",
    ]
    if sst:
        lines.append(f"R² = SSR / SST = {_both(found.ssr / sst)}")
    if sst and df:
        lines.append(
            f"adjusted R² = 1 - (SSE / {df}) / (SST / {n - lost}) = {_both(1 - found.sse / df / (sst / (n - lost)))}"
        )
    yield ["Sums of squares" + (", about 0 as there is no intercept" if not lost else ""), Code(lines)]
    if not df:
        yield ["The error variance", "With n = p nothing is left to estimate it from."]
        return
    variance = found.sse / df
    lines = [f"sigma² = SSE / (n - p) = {_n(found.sse)} / {df} = {_both(variance)}"]
    lines.append(f"maximum likelihood: SSE / n = {_n(found.sse)} / {n} = {_both(found.sse / n)}")
    yield [
        "The error variance",
        Code(lines),
        "Dividing by n - p makes up for the p coefficients fitted to these same rows.",
    ]
    errors = dict(zip(model.names, coefficients.standard_errors(model, Covariance(df)), strict=True))
    lines = [
        f"se[{name}] = sqrt({_n(variance)} · {_n(found.inverse[j, j])}) = {_n(errors[name])}"
        for j, name in enumerate(found.names[:_ROWS])
    ]
    other = (
        f" These are the classical ones; the fit reports {covariance.label}."
        if covariance.kind != "classical"
        else ""
    )
    yield [
        "Standard errors",
        f"Each is the root of sigma² times a diagonal entry of inv(X'X).{other}",
        Code(lines),
    ]

"""Tests and estimates of functions of the coefficients, typed with the coefficients' names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from linmod.core.factor import orthonormalize
from linmod.core.wide import Array
from linmod.errors import LinmodError, suggest
from linmod.formula.evaluate import STEP, Scope
from linmod.formula.functions import call_of, type_of
from linmod.formula.syntax import Node, loosely, parse
from linmod.formula.terms import names_in, term_label
from linmod.formula.values import NUMBER
from linmod.passes.model import Model
from linmod.stats.coefficients import inference, linear_estimates
from linmod.stats.variance.covariance import Covariance, Test

_SMOOTH = ("I", "log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "power")
_QUOTED = r"`(?:[^`\\]|\\.)*`"
_LETTER = r"[\w.\u0300-\u036f\u0900-\u0dff]"


def _with_quoted_names(text: str, model: Model) -> str:
    """The text with each coefficient's name in backticks, so that `a:g[T.b]` parses as one name."""
    if not isinstance(text, str):
        raise LinmodError(f"A hypothesis or function is text, such as 'a = b', not {type(text).__name__}.")
    spellings = {":".join(name.split(":")[::-1]): name for name in model.names} | {
        name: name for name in model.names
    }
    loose = loosely(text)
    present = [s for s in spellings if loosely(s) in loose and not s.replace(".", "").isdecimal()]
    present.sort(key=len, reverse=True)

    def pattern(spelling: str) -> str:
        pieces = re.findall(r"\w+|\S", re.sub(r"`|\bnp\.", "", spelling).replace("**", "^"))
        alike = {"^": r"(?:\^|\*\*)", '"': "['\"]", "'": "['\"]"}
        body = r"[\s`]*".join(alike.get(piece, r"(?:np\.)?" + re.escape(piece)) for piece in pieces)
        return rf"(`?(?<!{_LETTER}){body}(?!{_LETTER})`?)"

    def quote(found: re.Match[str]) -> str:
        if found.lastindex is None or found[0].count("`") % 2:
            return found[0]
        name = (
            found[0].strip("`")
            if found[0].strip("`") in model.names
            else spellings[present[found.lastindex - 1]]
        )
        return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"

    return re.sub("|".join([*map(pattern, present), _QUOTED]), quote, text)


def _expression(text: str, model: Model) -> Node:
    node = parse(text)
    for name, mention in names_in([node]).items():
        if name not in model.names:
            raise mention.error(f"No coefficient {name!r}. {suggest(name, model.names)}")
    for part in node.walk():
        arithmetic = part.op in ("name", "number", "group", "sum", "*", "/", "^")
        if not arithmetic and not (part.op == "call" and call_of(part).function in _SMOOTH):
            raise part.error("Only coefficients, numbers, arithmetic and smooth functions can be used here.")
    type_of(node, dict.fromkeys(model.names, NUMBER))
    return node


def _is_linear(node: Node) -> bool:
    varying = [arg for arg in node.args if names_in([arg])]
    if node.op in ("sum", "group") or not varying:
        return all(map(_is_linear, varying))
    scaled = node.op == "*" or (node.op == "/" and not names_in([node.args[1]]))
    return scaled and len(varying) == 1 and _is_linear(varying[0])


def _value_and_gradient(node: Node, model: Model, at: Array) -> tuple[float, Array]:
    """The gradient is by complex step, which is exact to rounding (Squire and Trapp 1998)."""
    used = [model.design.names.index(name) for name in names_in([node])]
    names = [model.design.names[j] for j in used]
    steps = STEP * np.where(at[used], np.abs(at[used]), 1.0)
    gradient = np.zeros(len(at))
    with np.errstate(all="ignore"):
        value = Scope(dict(zip(names, at[used], strict=True)), 1, {}).value(node)
        nudged = dict(zip(names, at[used, None] + 1j * np.diag(steps), strict=True))
        moved = Scope(nudged, len(used), {}).value(node)
        gradient[used] = np.imag(moved) / steps
    return float(value), gradient


def _split(text: str, separator: str) -> list[str]:
    parts = [""]
    for piece in re.findall(rf"{_QUOTED}|{separator}|.", text, re.DOTALL):
        if re.fullmatch(separator, piece):
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def _equations(text: str, model: Model) -> list[Array]:
    """Rows (function, target). A term's name alone says that all its coefficients are 0."""
    design, rows = model.design, []
    for term, columns in zip(design.formula.terms, design.term_columns, strict=True):
        if isinstance(text, str) and loosely(text) == loosely(term_label(term)) and len(columns):
            return list(np.eye(len(columns), design.p + 1, int(columns[0])))
    for equation in _split(_with_quoted_names(text, model), ","):
        sides, points = _split(equation, "==?"), []
        for node in (_expression(side.strip(), model) for side in sides + (["0"] if len(sides) == 1 else [])):
            value, gradient = _value_and_gradient(node, model, np.zeros(design.p))
            if not _is_linear(node) or not np.isfinite([value, *gradient]).all():
                raise node.error(
                    "A hypothesis must be linear in the coefficients. For others, use estimate()."
                )
            points.append(np.append(gradient, -value))
        rows += [a - b for a, b in pairwise(points)]
    return rows


def wald_test(model: Model, covariance: Covariance, hypotheses: Sequence[str]) -> Test:
    """A joint F test. A hypothesis that follows from the others is not counted again."""
    rows = np.array([row for text in hypotheses for row in _equations(text, model)]).reshape(
        -1, model.design.p + 1
    )
    functions, targets, null = rows[:, :-1], rows[:, -1], " and ".join(hypotheses)
    sizes = np.abs(functions).max(axis=0, initial=0.0)
    scaled = functions / np.where(sizes > 0, sizes, 1.0)
    if not scaled.any():
        raise LinmodError("Give a hypothesis about the coefficients, as in test('a = b').")
    kept, inverse = orthonormalize(scaled @ scaled.T, 1e-13 * (scaled**2).sum(axis=1))
    mix = (scaled @ scaled.T) @ inverse @ inverse.T
    if (np.abs(mix @ targets - targets) > 1e-9 * np.abs(targets).max())[~kept].any():
        raise LinmodError(f"The hypotheses contradict each other: {null}.")
    name, count = f"Wald F test; standard errors: {covariance.label}", int(kept.sum())
    if not model.solution.estimable(functions).all():
        return Test(
            name, null, np.nan, (count, covariance.df), np.nan, "Undefined: aliasing makes this inestimable."
        )
    statistic, df, p_value = covariance.wald(
        *model.solution.independent(functions[kept], targets[kept]), model.sigma
    )
    note = "Undefined: the data gives no variance for this." if statistic != statistic else ""
    return Test(name, null, statistic, (count, df), p_value, note)


def delta_method(model: Model, covariance: Covariance, texts: Sequence[str], level: float) -> dict[str, Any]:
    """Functions of the coefficients, with first-order standard errors."""
    nodes = [_expression(_with_quoted_names(text, model), model) for text in texts]
    if not nodes or not all(names_in([node]) for node in nodes):
        raise LinmodError("Give a function of the coefficients, as in estimate('a / b').")
    values, gradients = map(
        np.array, zip(*(_value_and_gradient(n, model, model.solution.coef) for n in nodes), strict=True)
    )
    defined = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
    gradients[~defined] = 0.0
    linear, std_error, df = linear_estimates(model, covariance, model.solution.padded(gradients))
    defined &= ~np.isnan(linear)
    found = inference(np.where(defined, values, np.nan), np.where(defined, std_error, np.nan), df, level)
    return {"term": list(texts), **found}

"""The functions that a formula may call: their names, their arguments and their types."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from linmod.errors import suggest
from linmod.formula.syntax import Node
from linmod.formula.values import Kind, days_of, label_of

MOST_DEGREE = 30
MOST_SPLINE_COLUMNS = 1_000

Type = Literal["number", "boolean", "labels", "columns"]

ELEMENTWISE = {
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "exp": np.exp,
    "expm1": np.expm1, "sqrt": np.sqrt, "abs": np.abs, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "square": np.square, "asinh": np.arcsinh, "floor": np.floor, "ceiling": np.ceil, "pmax": np.maximum, "pmin": np.minimum,
}  # fmt: skip
COMPARISONS = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "&": np.logical_and, "|": np.logical_or,
}  # fmt: skip
LEARNED = ("mean", "sd", "center", "scale", "poly", "bs", "ns")

# Each function's number of data arguments, then its options in positional order.
_SIGNATURES: dict[str, tuple[int, tuple[str, ...]]] = {
    **{name: (function.nin, ()) for name, function in ELEMENTWISE.items()},
    **dict.fromkeys(("I", "offset", "mean", "sd", "center"), (1, ())),
    "log": (1, ("base",)),
    "power": (2, ()),
    "ifelse": (3, ()),
    "scale": (1, ("center", "scale")),
    "C": (1, ("ref", "levels")),
    "poly": (1, ("degree", "raw")),
    "bs": (1, ("df", "knots", "degree", "Boundary.knots")),
    "ns": (1, ("df", "knots", "Boundary.knots")),
}
_SYNONYMS = {
    "factor": "C", "as.factor": "C", "relevel": "C", "as.numeric": "I", "maximum": "pmax",
    "minimum": "pmin", "where": "ifelse", "arcsinh": "asinh", "ceil": "ceiling", "pow": "power",
}  # fmt: skip

_INSTEAD = dict.fromkeys(
    ("is.na", "addNA", "isnan", "pd.isna"),
    "Rows with a missing value are left out before a formula sees them. "
    "To keep them, fill the column in the data first, with a level such as 'none' for a factor.",
) | dict.fromkeys(("cut", "pd.cut"), "Make the bands a column of the data, or write I(x > 10) for two.")


class Call(NamedTuple):
    function: str
    data: tuple[Node, ...]
    options: dict[str, Any]


def literal(node: Node) -> Any:
    """The value of a constant: a number, text, boolean or list of them."""
    if node.op in ("number", "text", "boolean"):
        return node.value
    if node.op == "list":
        return [literal(arg) for arg in node.args]
    if node.op == "sum" and node.value == "-" and node.args[0].op == "number":
        return -node.args[0].value
    if node.op == "name" and node.value in ("T", "F"):
        return node.value == "T"
    if node.op == "name" and re.fullmatch(r"[0-9]+L", node.value):  # R's integers
        return float(node.value[:-1])
    if (
        node.op == "call"
        and node.value == "Treatment"
        and len(given := [*node.args, *dict(node.keywords).values()]) == 1
    ):
        return literal(given[0])  # patsy's way to name the reference
    raise node.error('A constant is needed here, such as 3, "b", True or c(1, 2).')


def call_of(node: Node) -> Call:
    """A call with its arguments matched to their names, and checked."""
    return _matched(node, node.source, node.start)  # equal calls elsewhere must not lend their places


@lru_cache(maxsize=4096)
def _matched(node: Node, _source: str, _start: int) -> Call:
    function = _SYNONYMS.get(node.value, node.value)
    if function not in _SIGNATURES:
        hint = _INSTEAD.get(node.value) or suggest(node.value, [*_SIGNATURES, "factor"])
        raise node.error(f"There is no function {node.value!r} here. {hint}")
    count, names = _SIGNATURES[function]
    if not count <= len(node.args) <= count + len(names):
        raise node.error(f"{node.value}() cannot take {len(node.args)} arguments.")
    given = dict(zip(names, node.args[count:], strict=False))
    keywords = dict(node.keywords)
    if {"lower_bound", "upper_bound"} <= keywords.keys():  # patsy's names
        keywords["Boundary.knots"] = replace(
            node, op="list", args=(keywords.pop("lower_bound"), keywords.pop("upper_bound"))
        )
    for name, value in keywords.items():
        if name in ("intercept", "include_intercept") and literal(value) is False:
            continue
        if name not in names or name in given:
            raise node.error(f"{node.value}() cannot take {name!r} here. {suggest(name, names)}")
        given[name] = value
    if (
        function == "C"
        and (coding := given.get("ref"))
        and coding.op in ("name", "call")
        and not coding.args + coding.keywords
    ):
        if coding.value != "Treatment":
            raise coding.error(
                f"Factors have treatment coding, so write C({node.args[0].text}). The fit is the same, and "
                "anova(type=3), means() and pairs() give what other codings are used for."
            )
        del given["ref"]
    options = {name: _option(name, value, function) for name, value in given.items()}
    return Call(function, node.args[:count], options)


def _option(name: str, node: Node, function: str) -> Any:
    value = literal(node)
    values = value if isinstance(value, list) else [value]
    if name in ("ref", "levels"):
        return label_of(value) if name == "ref" else tuple(map(label_of, values))
    if name in ("raw", "center", "scale"):
        if not isinstance(value, bool):
            raise node.error(f"{name} must be True or False.")
        return value
    if not all(isinstance(item, float) and abs(item) < 1e300 for item in values):
        raise node.error(f"{name} must be given in numbers.")
    if name in ("knots", "Boundary.knots"):
        if len(values) > MOST_SPLINE_COLUMNS or (name != "knots" and len(set(values)) != len(values) == 2):
            raise node.error(f"These cannot be the {name} of {function}().")
        if name != "knots" and len(values) != 2:
            raise node.error("Boundary.knots takes two numbers.")
        return sorted(values)
    if name == "base":
        if values != [value] or value <= 0 or value == 1:
            raise node.error("base must be a positive number other than 1.")
        return value
    most = MOST_DEGREE if name == "degree" else MOST_SPLINE_COLUMNS
    if values != [value] or not value.is_integer() or not 1 <= value <= most:
        raise node.error(f"{name} must be a whole number from 1 to {most:,}.")
    return int(value)


def spline_degree(call: Call) -> int:
    return int(call.options.get("degree", 3))


def column_count(node: Node) -> int:
    """How many columns poly(), bs() or ns() gives."""
    call = call_of(node)
    if call.function == "poly":
        return int(call.options.get("degree", 1))
    least = _knotless_columns(call)
    if "knots" in call.options:
        return least + len(call.options["knots"])
    if call.options.get("df", least) < least:
        raise node.error(f"df must be at least the degree, which is {least}.")
    return int(call.options.get("df", least))


def inner_knots(node: Node) -> int:
    """How many knots bs() or ns() has between its boundaries."""
    return column_count(node) - _knotless_columns(call_of(node))


def _knotless_columns(call: Call) -> int:
    return 1 if call.function == "ns" else spline_degree(call)


def unwrapped(node: Node) -> Node:
    """What is inside any parentheses and I()."""
    while node.op == "group" or (node.op == "call" and call_of(node).function == "I"):
        node = node.args[0]
    return node


def factor_source(node: Node) -> Node:
    """What is inside any C() as well."""
    while (node := unwrapped(node)).op == "call" and call_of(node).function == "C":
        node = node.args[0]
    return node


def type_of(node: Node, kinds: Mapping[str, Kind]) -> Type:
    """The type of an expression, which is checked on the way."""
    if node.op == "name":
        kind = kinds[node.value].name
        return "labels" if kind in ("text", "code") else "boolean" if kind == "boolean" else "number"
    if node.op in ("number", "boolean"):
        return "number" if node.op == "number" else "boolean"
    if node.op == "group":
        return type_of(node.args[0], kinds)
    if node.op in ("==", "!=", "%in%"):
        _check_match(node, kinds)
        return "boolean"
    if node.op in COMPARISONS or node.op in ("!", "sum", "*", "/", "^", "%%"):
        for arg in node.args:
            _require_number(arg, kinds, dates=node.op in COMPARISONS)
        return "boolean" if node.op in COMPARISONS or node.op == "!" else "number"
    if node.op != "call":
        raise node.error("This cannot be used in an expression.")
    call = call_of(node)
    if call.function == "offset":
        raise node.error("offset() is added as a term by itself.")
    if call.function == "C" or node.value == "I":
        inner = type_of(call.data[0], kinds)
        if inner == "columns":
            _require_number(call.data[0], kinds)
        return "labels" if call.function == "C" else inner
    if call.function == "ifelse" and any(arg.op == "text" for arg in call.data[1:]):
        raise node.error(
            f"{node.value}() chooses between numbers. For a factor, write the test alone: I({call.data[0].text})."
        )
    for arg in call.data:
        _require_number(arg, kinds)
    return "columns" if call.function in ("poly", "bs", "ns") else "number"


def _check_match(node: Node, kinds: Mapping[str, Kind]) -> None:
    left, right = node.args if node.op == "%in%" or node.args[0].op != "text" else node.args[::-1]
    choices = right.args if node.op == "%in%" and right.op == "list" else (right,)
    if type_of(left, kinds) == "labels":
        for choice in choices:
            if choice.op == "list" or (choice.op != "text" and type_of(choice, kinds) != "labels"):
                raise choice.error(f"{left.label} is text, so compare it with text in quotes.")
    else:
        for arg in (left, *choices):
            _require_number(arg, kinds, dates=True)


def _require_number(node: Node, kinds: Mapping[str, Kind], dates: bool = False) -> None:
    if node.op == "text" and dates:
        try:
            days_of(node.value)
        except ValueError:
            raise node.error('A number, or a date such as "2024-01-31", is needed here.') from None
    elif (found := type_of(node, kinds)) == "labels":
        raise node.error(f"{node.label} is text or a category, but a number is needed here.")
    elif found == "columns":
        raise node.error(f"{node.label} has several columns, so it must be a term by itself.")

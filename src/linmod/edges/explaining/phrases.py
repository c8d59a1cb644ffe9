"""Words for a step in a predictor, and for the place where it adds nothing."""

from __future__ import annotations

from math import log

from linmod.errors import listing
from linmod.formula.functions import call_of, unwrapped
from linmod.formula.syntax import Node
from linmod.passes.model import Model
from linmod.stats.predicting.logged import log_of
from linmod.stats.wording import short


def step(model: Model, node: Node) -> tuple[str, float]:
    """Words for a rise in a numeric expression, and how much it adds to the column."""
    inner = unwrapped(node)
    if (logged := log_of(node)) and not logged[2]:
        if inner.value == "log2":
            return f"Twice the {logged[0].label}", 1.0
        return f"1% more {logged[0].label}", log(1.01) / logged[1]
    if inner.op == "call" and (call := call_of(inner)).function in ("scale", "center") and not call.options:
        spread = f"One standard deviation ({short(model.design.learned[inner][1])})"
        return f"{spread if call.function == 'scale' else 'One unit'} more of {call.data[0].label}", 1.0
    if inner.op == "name" and model.design.recipe.kinds[inner.value].name == "date":
        return f"One day later in {inner.label}", 1.0
    return f"One unit more of {node.label}", 1.0


def _zero(model: Model, node: Node) -> tuple[str, bool]:
    """Words for where an expression adds nothing, and whether that lies outside the data."""
    recipe, inner = model.design.recipe, unwrapped(node)
    if node in recipe.factors:
        return f"{node.label} is {model.design.levels[recipe.factors.index(node)][0]!r}", False
    function = call_of(inner).function if inner.op == "call" else ""
    if function in ("scale", "center") and not call_of(inner).options:
        return f"{inner.args[0].label} is at its mean", False
    if function in ("bs", "ns"):
        return f"{inner.args[0].label} is {short(model.design.learned[inner][0])}", False
    if function == "poly" and inner in model.design.learned:
        return f"the curve in {inner.args[0].label} is at its average", False
    at, logged = 0.0, log_of(inner)
    if logged:
        inner, at = logged[0], 1 - logged[2]
    elif function in ("poly", "sqrt") or inner.op == "^":
        inner = inner.args[0]
    if inner.op != "name":
        return f"{node.label} is 0", False
    low, high = model.range_of(inner.value)
    return (
        f"{inner.label} is {'1970-01-01' if recipe.kinds[inner.value].name == 'date' else short(at)}",
        not low <= at <= high,
    )


def where(model: Model, nodes: list[Node]) -> tuple[str, str]:
    """Words for where all these expressions add nothing, and a warning if that lies outside the data."""
    zeros = dict(_zero(model, node) for node in nodes)
    if len({words.partition(" is ")[0] for words in zeros}) < len(zeros):  # as with w and log(w)
        return "", ""
    outside = [words for words, beyond in zeros.items() if beyond]
    place = (
        " and ".join(zeros)
        if len(zeros) < 7
        else "every numeric term is 0 and every factor at its reference level"
    )
    if not outside:
        return place, ""
    return (
        place,
        f" This is an extrapolation: the data does not reach where {listing(outside, 3, quote=False)}.",
    )

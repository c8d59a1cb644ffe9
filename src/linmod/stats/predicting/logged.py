"""Predictions of a logged response in its original units."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from linmod.errors import LinmodError, require_choice
from linmod.formula.functions import call_of, unwrapped
from linmod.formula.syntax import Node
from linmod.passes.model import Model
from linmod.passes.rows import reduce_rows

_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0, "log1p": np.e}


def log_of(node: Node) -> tuple[Node, float, float] | None:
    """For log(shift + inner): inner, the natural log of the base, and the shift."""
    node = unwrapped(node)
    if node.op != "call" or (call := call_of(node)).function not in _BASES:
        return None
    inner, shift = call.data[0], float(call.function == "log1p")
    if inner.op == "sum" and inner.value == "++" and inner.args[1].op == "number":
        inner, shift = inner.args[0], shift + inner.args[1].value
    return inner, log(call.options.get("base", _BASES[call.function])), shift


def smearing(model: Model) -> float | None:
    """The mean of the exponentiated residuals (Duan 1983), where that estimates mean / median."""
    found = log_of(model.design.formula.response)
    if found is None or model.design.recipe.roles.weights:
        return None

    total = reduce_rows(model, lambda rows: rows.sample.total(np.exp(rows.resid * found[1])), operator.add)
    factor = total / model.account.nobs
    return factor if np.isfinite(factor) else None


@dataclass(frozen=True)
class BackTransform:
    label: str
    rate: float = 0.0  # 0 leaves the predictions on the model's scale
    shift: float = 0.0
    factor: float = 1.0

    @staticmethod
    def of(model: Model, target: str | None, factor: Any) -> BackTransform | None:
        """`factor` is a function that gives the smearing factor."""
        require_choice("back_transform", target, (None, "median", "mean"))
        response = model.design.formula.response
        if (found := log_of(response)) is None:
            if target:
                raise LinmodError(
                    f"back_transform needs a logged response, such as log(y), not {response.label}."
                )
            return None
        if target is None:
            return BackTransform(response.label)
        if (smear := factor() if target == "mean" else 1.0) is None:
            raise LinmodError(
                "The mean in the original units needs errors of equal, finite variance, which this fit's "
                "weights or residuals deny. Use back_transform='median'."
            )
        return BackTransform(f"{target} of {found[0].label}", found[1], found[2], smear)

    def __call__(self, columns: dict[str, Any], interval: str | None) -> dict[str, Any]:
        """A prediction interval is for a row, so its ends are not smeared."""
        if not self.rate:
            return columns
        centre = self.factor * np.exp(self.rate * columns["prediction"])
        result = {
            "prediction": centre - self.shift,
            "std_error": centre * abs(self.rate) * columns["std_error"],
        }
        if interval:
            factor = self.factor if interval == "confidence" else 1.0
            ends = [factor * np.exp(self.rate * columns[end]) - self.shift for end in ("low", "high")]
            result |= {"low": np.minimum(*ends), "high": np.maximum(*ends)}
        return result

    def of_means(self, columns: dict[str, Any]) -> dict[str, Any]:
        """The `tidy` columns in the original units. The tests stay those of the model's scale."""
        names = {"prediction": "estimate", "std_error": "std_error", "low": "conf_low", "high": "conf_high"}
        found = self({own: columns[name] for own, name in names.items()}, "confidence")
        scale = [self.label] * len(columns["term"])
        return columns | {name: found[own] for own, name in names.items()} | {"scale": scale}

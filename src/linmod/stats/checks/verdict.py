"""One assumption's verdict, and code for the next step."""

from typing import Any, Literal, NamedTuple

from linmod.passes.model import Model
from linmod.stats.variance.covariance import Covariance

# Each check has about this chance of a false alarm, so that all six together stay well under 5%.
ALARM = 0.006

Level = Literal["ok", "note", "problem", "not_checked"]


class Verdict(NamedTuple):
    verdict: Level
    evidence: str
    at_risk: str = ""
    advice: str = ""
    code: str = ""


def graded(p_value: float, harmful: bool) -> Level:
    """A flaw that is harmless, or that may be chance, is only noted."""
    if p_value < ALARM:
        return "problem" if harmful else "note"
    return "note" if harmful and p_value < 0.03 else "ok"


def refit_code(model: Model, covariance: Covariance, formula: str) -> str:
    """A call that fits another formula with the same options, to the user's `data`."""
    roles = model.design.recipe.roles
    options: dict[str, Any] = {"weights": roles.weights, "counts": roles.counts}
    if covariance.kind != "classical":
        options |= {
            "vcov": covariance.kind,
            "cluster": list(covariance.cluster) or None,
            "lags": covariance.lags,
        }
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
    return f"linmod.fit({formula!r}, data{given})"

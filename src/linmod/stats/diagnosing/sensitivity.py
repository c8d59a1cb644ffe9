"""Whether a conclusion about one coefficient survives other standard errors and the loss of some rows.

Rows are chosen greedily by their effect on the estimate, after Broderick, Giordano and Meager
(2020). Every figure that is reported comes from an actual refit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError, counted, suggest
from linmod.formula.terms import term_label
from linmod.passes.excerpt import Excerpt, excerpt, rows_of
from linmod.passes.fitting import fit_model
from linmod.passes.model import Model
from linmod.passes.rows import FULL_LEVERAGE, Rows
from linmod.sources import derived
from linmod.stats import coefficients
from linmod.stats.distributions import t_critical
from linmod.stats.variance.covariance import Choice, Covariance
from linmod.stats.variance.sandwich import covariance_of

_MOST_ROWS, _MOST_NUMBERS = 20_000, 400_000  # in the search
_FIELDS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


class Scenario(NamedTuple):
    label: str
    result: dict[str, float]
    rows: list[Any]  # the labels of those left out


class Findings(NamedTuple):
    term: str
    level: float
    errors: list[Scenario]  # the fit's own covariance first
    influential: list[Scenario]
    significance: Scenario | None
    sign: Scenario | None
    searched: int


def _result(model: Model, covariance: Covariance, term: str, level: float) -> dict[str, float]:
    tidy = coefficients.tidy(model, covariance, level)
    return {name: float(tidy[name][model.names.index(term)]) for name in _FIELDS}


def is_significant(result: dict[str, float]) -> bool:
    return result["conf_low"] > 0 or result["conf_high"] < 0


def _other_errors(model: Model, own: Choice) -> list[Choice]:
    kinds = [Choice(kind, (), None) for kind in ("classical", "HC1", "HC3")]
    kinds += [
        Choice(kind, own.cluster, None) for kind in ("CR1", "CR2", "CR3")[: (0, 3, 1)[len(own.cluster)]]
    ]
    return [choice for choice in kinds if choice != own]


def sensitivity(model: Model, covariance: Covariance, term: str, level: float) -> Findings:
    model.refuse_absorbed(
        "The influence of rows", "Compare errors with with_vcov(), or enter the effects with C()."
    )
    for own_term, columns in zip(model.design.formula.terms, model.design.term_columns, strict=True):
        if len(columns) == 1 and term_label(own_term) == term:
            term = model.design.names[columns[0]]
    if term not in model.names:
        raise LinmodError(f"No coefficient {term!r}. {suggest(term, model.names)}")
    own = covariance.choice
    base = _result(model, covariance, term, level)
    if not base["std_error"] > 0:
        raise LinmodError(f"{term} has no standard error in this fit, so there is no conclusion to probe.")
    if model.solution.null[model.names.index(term)].any():
        raise LinmodError(
            f"Aliasing ties {term} to other columns, so it has no effect of its own to probe. See the notes."
        )
    errors = [Scenario(f"as fitted ({own.kind})", base, [])]
    source = model.reread().source
    for choice in _other_errors(model, own):
        try:
            errors.append(
                Scenario(choice.kind, _result(model, covariance_of(model, choice), term, level), [])
            )
        except LinmodError:  # too large for CR2 or CR3
            errors.append(Scenario(choice.kind, dict.fromkeys(_FIELDS, np.nan), []))

    def without(positions: Array, label: str = "") -> Scenario:
        try:
            refit = fit_model(model.design.recipe, derived.without(source, positions))
            same = [levels[0] for levels in refit.design.levels] == [
                levels[0] for levels in model.design.levels
            ]
            result = (
                _result(refit, covariance_of(refit, own), term, level)
                if same and term in refit.names
                else None
            )
        except LinmodError:  # what is left cannot be fitted
            result = None
        label = label or f"without {counted(len(positions), 'row')}"
        return Scenario(
            label, result or dict.fromkeys(_FIELDS, np.nan), source.row_labels(positions.tolist())
        )

    root = model.solution.root[model.names.index(term)]
    side = 1.0 if base["estimate"] >= 0 else -1.0
    most = min(
        model.account.used // 2, model.account.used - len(root) - 2, _MOST_ROWS, _MOST_NUMBERS // len(root)
    )
    if most < 1:
        return Findings(term, level, errors, [], None, None, 0)
    work = partial(_pulls, model.solution.inverse @ root * side)
    found = excerpt(model, work, largest=["pull", "-pull"], count=most, with_q=True)
    found["q"] *= found["root"][:, None]
    ranked = found["position"][np.argsort(-np.abs(np.nan_to_num(found["pull"])), kind="stable")]
    influential = [
        without(ranked[:k], f"without the top {k}")
        for k in (1, 3, 10)
        if k == 1 or (10 * k <= model.account.used and k <= most)
    ]
    search = partial(_fewest, model, found, root * side, abs(base["estimate"]), most, without)
    margin = t_critical(level, covariance.df) * base["std_error"] / (model.sigma * np.linalg.norm(root))
    was = is_significant(base)

    def changed(result: dict[str, float]) -> bool:
        return (
            result["std_error"] > 0
            and ((result["conf_low"] if side > 0 else -result["conf_high"]) > 0) != was
        )

    significance = search(margin, 1.0 if was else -1.0, changed)
    sign = search(0.0, 1.0, lambda result: result["estimate"] * side < 0)
    return Findings(term, level, errors, influential, significance, sign, most)


def _pulls(direction: Array, rows: Rows) -> dict[str, Array]:
    """How far the estimate falls when a row is left out, with all its copies."""
    weights, counts = rows.sample.weights, rows.sample.counts
    root = np.ones(rows.sample.size) if weights is None else np.sqrt(weights)
    leverage = rows.leverage if counts is None else rows.leverage * counts
    room = np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage)
    return {
        "pull": rows.block.times(direction) * root**2 * rows.resid / room,
        "e": rows.resid * root,
        "root": root,
    }


def _greedy(
    model: Model, found: Excerpt, root: Array, size: float, most: int, margin: float, way: float
) -> tuple[Array, int]:
    """An order of removal that drives way * (estimate - margin * classical error) down, and how many
    rows it takes to pass zero. The fit is downdated as rows go, and the rest are ranked again."""
    found = rows_of(found, np.argsort(-way * np.nan_to_num(found["pull"], nan=-way * np.inf))[: 2 * most])
    q, e, left = found["q"], found["e"], np.ones(len(found["e"]), bool)
    order: list[int] = []
    crossed, gram = 0, np.eye(len(root))
    while len(order) < min(most, 2 * crossed + 5 if crossed else most):
        inverse, df = np.linalg.inv(gram), model.df_resid - len(order)
        score = e[~left] @ q[~left]
        shift, leaning = inverse @ score, q @ inverse
        resid, reach = e + q @ shift, leaning @ root
        sse = model.solution.sse - e[~left] @ e[~left] - score @ shift
        estimate, variance = size - root @ shift, root @ inverse @ root
        if not crossed and order and way * (estimate - margin * (max(sse, 0) / df * variance) ** 0.5) < 0:
            crossed = len(order)
        room = 1 - np.einsum("ij,ij->i", leaning, q)
        usable, room = left & (room > 1e-6), np.maximum(room, 1e-6)
        error = np.sqrt(np.maximum(sse - resid**2 / room, 0) / (df - 1) * (variance + reach**2 / room))
        after = np.where(usable, way * (estimate - reach * resid / room - margin * error), np.inf)
        picks = np.argsort(after, kind="stable")[: min(1 + len(order) // 15, most - len(order))]
        gram = gram - q[picks].T @ q[picks]
        if not usable[picks].all() or np.linalg.eigvalsh(gram)[0] < 1e-9:
            break
        left[picks] = False
        order += picks.tolist()
    return found["position"][order], crossed or len(order)


def _fewest(
    model: Model,
    found: Excerpt,
    root: Array,
    size: float,
    most: int,
    without: Callable[[Array], Scenario],
    margin: float,
    way: float,
    flips: Callable[[dict[str, float]], bool],
) -> Scenario | None:
    """Refit around the greedy guess, by bisection, for the shortest start of the order that flips."""
    order, guess = _greedy(model, found, root, size, most, margin, way)
    refit = cache(lambda count: without(order[:count]))
    low, high = 0, guess
    while high and not flips(refit(high).result):
        low, high = high, min(high + 1 + high // 4, len(order)) * (high < len(order))
    if not high:
        return None
    middle = max(low + 1, high - 1 - high // 15)
    while high - low > 1:
        low, high = (low, middle) if flips(refit(middle).result) else (middle, high)
        middle = (low + high) // 2
    return refit(high)

"""The check for what the model's shape misses: a curve, an interaction or the intercept."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.formula.syntax import Node, parse
from linmod.formula.terms import Formula, names_in
from linmod.stats.checks.residuals import Residuals, axis_label, beyond, numeric_nodes
from linmod.stats.checks.verdict import ALARM, Verdict, graded, refit_code
from linmod.stats.distributions import f_p_value
from linmod.stats.wording import p_clause

CURVE_SHARE = 0.05  # of the residual variance, from which a missed shape does harm
_CROSSED = 8  # the predictors that are tried in pairs
_CROSSED_LEVELS = 12  # the most levels of a factor among them


class _Shape(NamedTuple):
    """Something that the model may lack."""

    name: str
    columns: Array
    chance: float  # its part of the chance of a false alarm
    appeal: float  # among shapes that explain about as much, the simplest is named
    advice: Callable[[], tuple[str, str]]


def _shapes(found: Residuals) -> Iterator[_Shape]:
    model, axes = found.model, found.axes
    formula = model.design.formula

    def refit(advice: str, changed: Formula) -> tuple[str, str]:
        return advice, refit_code(model, found.covariance, changed.suggesting(changed.terms))

    if model.solution.constant is None:
        advice = partial(refit, "Add an intercept.", replace(formula, intercept=True))
        yield _Shape("An intercept", np.ones((len(found.e), 1)), 0.2, 1.3, advice)
    for node, x in axes.items():
        for columns in ([x * x], [x * x, x * x * x]):
            name, advice = f"A curve in {axis_label(node)}", partial(_curve_advice, found, node)
            yield _Shape(name, np.column_stack(columns), 0.35 / len(axes), 1.0 if node else 0.8, advice)
    parts = {node: x[:, None] for node, x in axes.items() if node is not None and node in formula.predictors}
    for node, levels in zip(model.design.recipe.factors, model.design.levels, strict=True):
        if len(levels) <= _CROSSED_LEVELS:
            parts[node] = (found.rows[node.key][:, None] == np.arange(1, len(levels))) * 1.0
    crossed = combinations(list(parts)[:_CROSSED], 2)
    pairs = [pair for pair in crossed if names_in(pair[:1]).keys().isdisjoint(names_in(pair[1:]))]
    for a, b in pairs:
        columns = np.einsum("ni,nj->nij", parts[a], parts[b]).reshape(len(found.e), -1)
        advice = partial(refit, "Add the interaction.", replace(formula, terms=(*formula.terms, (a, b))))
        yield _Shape(f"The interaction {a.label}:{b.label}", columns, 0.3 / len(pairs), 1.0, advice)


def _test(found: Residuals, added: Array) -> tuple[float, float, float]:
    """Some further orthonormal columns' p-value, deflated and not, and their share of the residual variance.

    Unequal variance and dependence can mimic a shape, so the test must also pass with robust
    errors, and is deflated by what clustered or Newey-West errors show.
    """
    e, covariance, count = found.e, found.covariance, added.shape[1]
    gains, df = e @ added, found.df - count
    rest = e - added @ gains
    variance = max(rest @ rest, 1e-30) / df
    room = np.maximum(found.room - np.einsum("ij,ij->i", added, added), 1e-3)
    scores = added * (rest / np.sqrt(room))[:, None]
    robust = gains @ np.linalg.solve(scores.T @ scores + 1e-9 * variance * np.eye(count), gains)
    statistic = min(gains @ gains / variance, robust) / count
    inflation = 1.0
    if covariance.meat is not None and (covariance.cluster or covariance.lags):
        inflation = covariance.meat.diagonal().max(initial=1.0)
    share = 1 - variance * found.df / (e @ e)
    return f_p_value(statistic / inflation, count, df), f_p_value(statistic, count, df), share


def linearity(found: Residuals) -> tuple[Verdict, Residuals]:
    """Also gives the residuals for the other checks: without the missed shape, if there is one, so that
    one flaw is not reported as four."""
    trials, doubts, design, best = [], [], found.model.design, None
    for shape in _shapes(found):
        added = beyond(shape.columns * found.rows["root"][:, None], found.q)
        if 0 < added.shape[1] <= found.df - 2:
            p_value, undeflated, share = _test(found, added)
            if undeflated / shape.chance < ALARM:
                doubts.append((share, shape))
            trials.append(p_value := min(p_value / shape.chance, 1.0))
            merit = (p_value < 1e-3, share * shape.appeal if p_value < 1e-3 else -p_value)
            best = (merit, share, shape, added) if best is None or merit > best[0] else best
    if best is None:
        if not numeric_nodes(design) or any(
            k is not None for strand in design.recipe.strands for _, k in strand.parts
        ):
            return Verdict("ok", "The model leaves no room for a further curve."), found
        return Verdict("not_checked", "No predictor takes enough distinct values to show a curve."), found
    (_, share, shape, added), chance = best, p_clause(min(trials))
    if (level := graded(min(trials), share >= CURVE_SHARE)) == "ok":
        if doubts:
            share, shape = max(doubts, key=lambda doubt: doubt[0] * doubt[1].appeal)
            evidence = (
                f"{shape.name} would explain {share:.1%} of the residual variance. "
                f"Dependence between the rows could mimic that, so this check cannot tell ({chance})."
            )
            return Verdict("note", evidence, "the estimates and the predictions", *shape.advice()), found
        return Verdict(level, f"The residuals show no missed curve or interaction ({chance})."), found
    evidence = f"{shape.name} would explain {share:.1%} of the residual variance ({chance})."
    if share < CURVE_SHARE:
        small = (
            "Predictions would barely change" if share > CURVE_SHARE / 2 else "That is too little to matter"
        )
        advice = shape.advice() if share > CURVE_SHARE / 2 else ()
        return Verdict(level, f"{evidence} {small}.", "", *advice), found
    directions = np.pad(found.directions, [(0, 0), (0, added.shape[1])])
    e = found.e - added @ (found.e @ added)
    rest = (
        replace(found, q=np.hstack([found.q, added]), directions=directions, e=e)
        if level == "problem"
        else found
    )
    return Verdict(level, evidence, "the estimates and the predictions", *shape.advice()), rest


def _curve_advice(found: Residuals, node: Node | None) -> tuple[str, str]:
    formula = found.model.design.formula
    if node is None:
        return "Transform the response, or look for a missing term.", 'fit.plot("partial_residual")'
    own = names_in([node]).keys()
    others = [term for term in formula.terms if len(term) > 1 or names_in(term).keys() != own]
    columns = 2 + sum(
        len(c)
        for term, c in zip(formula.terms, found.model.design.term_columns, strict=True)
        if term not in others
    )
    inner = next(iter(names_in([node]).values())) if len(own) == 1 and node.value == "I" else node
    spline = (parse(f"ns({inner.text}, df={columns})"),)
    kept = (
        [spline, *others]
        if all(own.isdisjoint(names_in(term)) for term in others)
        else [*formula.terms, (parse(f"I(({node.text})^2)"),)]
    )
    return f"Let {inner.label} bend.", refit_code(found.model, found.covariance, formula.suggesting(kept))

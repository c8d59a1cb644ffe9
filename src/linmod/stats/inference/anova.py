"""Analysis of variance. A term's sum of squares is what it adds to some of the others:
the earlier ones (type I), those that do not contain it (II), or all, coded to sum to zero (III)."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from linmod.core.factor import orthonormalize
from linmod.core.solution import Solution
from linmod.core.wide import Array
from linmod.errors import require_choice
from linmod.formula.design import Design
from linmod.formula.terms import term_label
from linmod.passes.model import Model
from linmod.stats.variance.covariance import NO_VARIANCE, Covariance

# Misses and orthonormal rows of Q, and how many of them, the last ones, are the term's own.
Hypothesis = tuple[Array, Array, int]


def anova(model: Model, covariance: Covariance, kind: int | str) -> dict[str, Any]:
    kind = {"I": 1, "II": 2, "III": 3}.get(str(kind), kind)
    require_choice("type", kind, (1, 2, 3))
    rows, notes = [], []
    hypotheses = _sequential(model) if kind == 1 else _partial(model, kind == 3)
    for (misses, q_rows, df), columns in zip(hypotheses, model.design.term_columns, strict=True):
        own = misses[len(misses) - df :]
        statistic, _, p_value = covariance.wald(*_given_others(misses, q_rows, df, covariance), model.sigma)
        rows.append((df, own @ own if df else np.nan, statistic, p_value))
        notes.append(_note(model, covariance, df, len(columns), statistic))
    rows.append((model.df_resid, model.solution.sse, np.nan, np.nan))
    dfs, sum_sq, statistics, p_values = map(np.array, zip(*rows, strict=True))
    return {
        "term": [*map(term_label, model.design.formula.terms), "Residuals"],
        "df": dfs,
        "sum_sq": sum_sq,
        "mean_sq": sum_sq / np.where(dfs > 0, dfs, np.nan),
        "statistic": statistics,
        "p_value": p_values,
    } | ({"note": [*notes, None]} if any(notes) else {})


def _note(model: Model, covariance: Covariance, df: int, columns: int, statistic: float) -> str | None:
    """Why a term's test is partial or undefined."""
    if not df:
        return "It adds nothing to the terms that it is tested after."
    said = []
    if df < columns:
        said.append(f"Empty cells or aliasing leave only {df} of its {columns} df to test.")
    if not model.sigma > 0:
        said.append("The fit is exact, so there is no test.")
    elif np.isnan(statistic):
        cause = "has too few clusters behind it" if covariance.cluster else "rests on rows of leverage 1"
        said.append(f"{covariance.kind} gives no variance for a contrast that {cause}.")
    return " ".join(said) or None


def _sequential(model: Model) -> Iterator[Hypothesis]:
    solution = model.solution
    before = np.concatenate([[0], solution.kept.cumsum()])
    for columns in model.design.term_columns:
        start = before[columns[0]] if len(columns) else 0
        df = int(solution.kept[columns].sum())
        yield solution.effects[start : start + df], np.eye(df, solution.rank, start), df


def _partial(model: Model, third: bool) -> Iterator[Hypothesis]:
    design, solution = model.design, model.solution
    terms = [frozenset(term) for term in design.formula.terms]
    interactions = [t for t, term in enumerate(terms) if len(term) > 1]
    recode = (
        np.linalg.inv(_sum_coding(design))
        if third and design.levels and (interactions or not design.formula.intercept)
        else None
    )
    null = solution.null[: design.p]
    if recode is not None:
        null = np.where(np.abs(recode @ null) > 1e-12 * np.abs(recode) @ np.abs(null), recode @ null, 0.0)
    for t, own in enumerate(design.term_columns):
        higher = [] if third else [design.term_columns[u] for u in interactions if terms[t] < terms[u]]
        functions, leads = _testable(np.concatenate([*higher, own]), null, solution)
        df = int(np.isin(leads, own).sum())
        if not df:
            yield np.empty(0), np.empty((0, solution.rank)), 0
            continue
        yield (
            *solution.independent(functions if recode is None else functions @ recode, np.zeros(len(leads))),
            df,
        )


def _testable(columns: Array, null: Array, solution: Solution) -> tuple[Array, Array]:
    """The estimable functions that vanish when these columns are dropped, in the columns' order,
    and the column that each belongs to. Dropping a column loses nothing while a dependence can
    still stand in for it."""
    functions = np.zeros((len(columns), len(null)))
    functions[np.arange(len(columns)), columns] = 1.0
    involved = np.flatnonzero(null[columns].any(axis=1))
    lost = np.ones(len(columns), bool)
    if len(involved):
        sized = null * np.where(solution.scales > 0, solution.scales, 1.0)[: len(null), None]
        parts = (null / np.abs(sized).max(axis=0))[columns[involved]]
        gram = parts @ parts.T
        covered, inverse = orthonormalize(gram, 1e-11 * gram.diagonal())
        earlier = np.flatnonzero(covered) < np.arange(len(involved))[:, None]
        functions[np.ix_(involved, columns[involved])] -= (gram @ inverse * earlier) @ inverse.T
        lost[involved[covered]] = False
    return functions[lost], columns[lost]


def _sum_coding(design: Design) -> Array:
    """The design's columns with each contrast made a level less the reference, in terms of the present ones."""
    express = cache(lambda parts, cell, s: design.express(parts, dict(cell), s))
    coding = np.eye(design.p)
    for column in range(design.p):
        strand, cell = design.strand_of(column)
        if not strand.contrasts:
            continue
        signed = [
            {(f, k): 1, (f, 0): -1} if f in strand.contrasts else {(f, k): 1}
            for f, k in zip(strand.factors, cell, strict=True)
        ]
        coding[column, column] = 0.0
        for picks in product(*signed):
            sign = prod(signs[pick] for signs, pick in zip(signed, picks, strict=True))
            coding[:, column] += (
                sign * express(strand.parts, picks, int(design.layout.owners[column]))[: design.p]
            )
    return coding


def _given_others(misses: Array, rows: Array, df: int, covariance: Covariance) -> tuple[Array, Array]:
    """The term's own hypotheses, made uncorrelated with the rest under the covariance, as car::Anova does."""
    others = len(misses) - df
    if covariance.meat is None or not others:
        return misses[others:], rows[others:]
    variance = rows @ covariance.meat @ rows.T
    if np.linalg.eigvalsh(variance[:others, :others])[0] <= NO_VARIANCE * covariance.meat.diagonal().max():
        return np.empty(0), rows[:0]
    mix = np.hstack([-np.linalg.solve(variance[:others, :others], variance[:others, others:]).T, np.eye(df)])
    mix = np.linalg.qr(mix.T)[0].T
    return mix @ misses, mix @ rows

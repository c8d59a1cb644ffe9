"""Adjusted means and their differences, as in emmeans (Searle, Speed and Milliken 1980)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from linmod.core.block import Block
from linmod.core.wide import Array, Wide
from linmod.errors import LinmodError, require_choice, suggest
from linmod.formula.evaluate import Scope
from linmod.formula.functions import call_of, unwrapped
from linmod.formula.terms import names_in
from linmod.formula.values import Labels, days_of, in_order, label_of
from linmod.passes.model import Model
from linmod.passes.rows import reduce_rows
from linmod.stats.coefficients import inference, linear_estimates
from linmod.stats.covariance import Covariance
from linmod.stats.distributions import t_critical

_MOST_CELLS = 2_000_000
_MOST_PAIRS = 200_000

Grid = dict[str, Sequence[Any]]  # for each input column, the values that are averaged over


def input_named(model: Model, name: str) -> str:
    """The column behind a name such as "g" or "C(g)"."""
    formula = model.design.formula
    inputs = names_in([*formula.predictors, *formula.offsets])
    for node in formula.predictors:
        if name not in inputs and node.label == name and len(names := names_in([node])) == 1:
            return next(iter(names))
    if name not in inputs:
        raise LinmodError(f"The model has no predictor {name!r}. {suggest(name, inputs)}")
    return name


def levels_of(model: Model, name: str) -> Sequence[Any] | None:
    """The values of a column that the model treats as categories; None for a covariate."""
    design, kind = model.design, model.design.recipe.kinds[name]
    for node, levels in zip(design.recipe.factors, design.levels, strict=True):
        while (node := unwrapped(node)).op == "call" and call_of(node).function == "C":
            node = node.args[0]
        if node.op == "name" and node.value == name:
            return levels
    if name not in design.recipe.labelled:
        return None

    def seen(rows: Any) -> set[str]:
        labels = rows.sample.columns[name]
        return {labels.levels[code] for code in np.unique(labels.codes)}

    return in_order(reduce_rows(model, seen, lambda a, b: a | b), kind)


def column_at(model: Model, name: str, values: Sequence[Any], picks: Array) -> Any:
    """values[picks], as expressions read the column."""
    if name in model.design.recipe.labelled:
        return Labels(picks, tuple(map(label_of, values)))
    try:
        if model.design.recipe.kinds[name].name == "date":
            values = [value if isinstance(value, float) else days_of(str(value)[:10]) for value in values]
        return np.array([{"True": 1, "False": 0}.get(value, value) for value in values], float)[picks]
    except (ValueError, TypeError):
        raise LinmodError(f"{name!r} cannot be held at {list(values)!r}.") from None


def reference_grid(model: Model, at: Mapping[str, Any] | None) -> Grid:
    """Every level of each factor, and the mean of each covariate, unless `at` says otherwise."""
    formula, grid = model.design.formula, {}
    given = {input_named(model, name): values for name, values in (at or {}).items()}
    for name in names_in([*formula.predictors, *formula.offsets]):
        levels = levels_of(model, name)
        grid[name] = levels or [model.mean_of(name)]
        if name in given:
            grid[name] = values = np.ravel(np.array(given[name], object)).tolist()
            for value in values if levels else ():
                if label_of(value) not in grid_levels(levels):
                    raise LinmodError(f"{name} has no level {value!r}. {suggest(value, grid_levels(levels))}")
            if not values:
                raise LinmodError(f"at gives no value for {name!r}.")
    return grid


def grid_levels(values: Sequence[Any] | None) -> list[str]:
    return [label_of(value) for value in values or ()]


def average_rows(model: Model, grid: Grid, focal: Sequence[str]) -> Wide:
    """For each combination of the focal columns, the design's row averaged over the rest of the grid.

    Each strand is averaged over only the columns that it uses, so the full grid is never built.
    """
    design, recipe = model.design, model.design.recipe
    cells = prod(len(grid[name]) for name in focal)
    groups: dict[tuple[str, ...], list[int]] = {}
    for s, strand in enumerate(recipe.strands):
        nodes = design.formula.terms[strand.term] if strand.term >= 0 else design.formula.offsets if s else ()
        spanned = tuple(name for name in names_in(nodes) if name not in focal and len(grid[name]) > 1)
        groups.setdefault(spanned, []).append(s)
    if cells * design.layout.width > 50 * _MOST_CELLS:
        raise LinmodError(f"{cells:,} means are too many. Choose some levels with at=.")
    result = Wide.of(np.zeros((cells, design.layout.width)))
    for spanned, strands in groups.items():
        shape = [len(grid[name]) for name in (*focal, *spanned)]
        size, each = prod(shape), prod(shape) // cells
        if size > _MOST_CELLS:
            raise LinmodError(f"The grid of levels would have {size:,} cells. Choose some levels with at=.")
        picks = dict(zip((*focal, *spanned), np.indices(shape).reshape(len(shape), size), strict=True))
        columns = {
            n: column_at(model, n, values, picks.get(n, np.zeros(size, np.intp)))
            for n, values in grid.items()
        }
        with np.errstate(all="ignore"):
            rows = design.cells(Scope(columns, size, design.learned, careful=True), False, response=False)
            if any(codes.min() < 0 for codes in rows.codes):
                raise LinmodError("These values give a level that the fit never saw. Choose others with at=.")
            # A value is mostly the same throughout a cell, and is then kept in double-double.
            values = [Wide.of(np.ones(size) if value is None else value) for value in rows.values]
            firsts = [value[::each] for value in values]
            changes = [
                (value - first[np.arange(size) // each]).high
                for value, first in zip(values, firsts, strict=True)
            ]
        shares, drifts = (
            Block(replace(rows, values=parts), design.layout, np.zeros(len(recipe.shape.dense))).sums(
                None, np.arange(size) // each, cells
            )
            / each
            for parts in ([np.ones(size)] * len(values), changes)
        )
        for s in strands:
            own = np.flatnonzero(design.layout.owners == s)
            result[:, own] = firsts[s][:, None] * shares[:, own] + (drifts[:, own] if s else 0.0)
    if not np.isfinite(result.high).all():
        raise LinmodError("A term is infinite or undefined at these values. Choose others with at=.")
    return result


def labelled(columns: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Results with the user's own columns after `term`, renamed if a name is taken."""
    own = {name + "_" * (name in results): values for name, values in columns.items()}
    return {"term": results["term"], **own, **results}


def _focus(
    model: Model, names: Sequence[str], by: Sequence[str], at: Mapping[str, Any] | None
) -> tuple[Grid, list[str], list[str]]:
    grid, own, outer = (
        reference_grid(model, at),
        *([input_named(model, name) for name in part] for part in (names, by)),
    )
    if not own or len({*own, *outer}) < len(own) + len(outer):
        raise LinmodError("Name a factor, and name no column twice.")
    for name in (*own, *outer):
        if levels_of(model, name) is None and name not in {input_named(model, given) for given in at or {}}:
            raise LinmodError(
                f"{name!r} is numeric. Give its values, as in at={{{name!r}: [1, 2]}}, or use slopes()."
            )
    return grid, own, outer


def _cells(grid: Grid, names: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(product(*(grid[name] for name in names)))


def means(
    model: Model,
    covariance: Covariance,
    names: Sequence[str],
    by: Sequence[str],
    at: Mapping[str, Any] | None,
    level: float,
) -> dict[str, Any]:
    model.refuse_absorbed("Adjusted means", "pairs() gives their differences; or enter the effects with C().")
    grid, own, outer = _focus(model, names, by, at)
    cells = _cells(grid, outer + own)
    found = inference(*linear_estimates(model, covariance, average_rows(model, grid, outer + own)), level)
    columns = dict(zip(outer + own, map(list, zip(*cells, strict=True)), strict=True))
    return labelled(
        columns, {"term": [", ".join(grid_levels(cell[len(outer) :])) for cell in cells], **found}
    )


def pairs(
    model: Model,
    covariance: Covariance,
    names: Sequence[str],
    by: Sequence[str],
    at: Mapping[str, Any] | None,
    level: float,
    adjust: str | None,
    control: Any,
) -> dict[str, Any]:
    """Each level of `by` is a family of its own."""
    adjust = adjust or ("tukey" if control is None else "holm")
    require_choice("adjust", adjust, ("tukey", "holm", "bonferroni", "none")[control is not None :])
    grid, own, outer = _focus(model, names, by, at)
    levels, families = [", ".join(grid_levels(cell)) for cell in _cells(grid, own)], _cells(grid, outer)
    if len(levels) < 2 or (control is None and len(levels) ** 2 * len(families) > 2 * _MOST_PAIRS):
        raise LinmodError(
            f"Pairs need from 2 levels up to {_MOST_PAIRS:,} pairs, and there are {len(levels):,} levels."
        )
    if control is None:
        left, right = np.triu_indices(len(levels), 1)
    elif label_of(control) in levels:
        left = np.delete(np.arange(len(levels)), base := levels.index(label_of(control)))
        right = np.full(len(left), base)
    else:
        raise LinmodError(f"There is no level {control!r} to be the control. {suggest(control, levels)}")
    rows, found = average_rows(model, grid, outer + own), []
    for start in range(0, len(rows.high), len(levels)):
        parts = [
            np.broadcast_arrays(
                *linear_estimates(
                    model, covariance, rows[start + left[i : i + 2000]] - rows[start + right[i : i + 2000]]
                )
            )
            for i in range(0, len(left), 2000)
        ]
        estimate, std_error, df = np.hstack(parts)
        defined = std_error > 0
        family = inference(estimate, std_error, df, level)
        if defined.any() and adjust != "none":
            count = len({*left[defined], *right[defined]})
            p_values, critical = _adjusted(
                adjust, family["statistic"][defined], family["p_value"][defined], count, df[defined], level
            )
            family["p_value"][defined] = p_values
            for name, sign in (("conf_low", -1), ("conf_high", 1)):
                family[name][defined] = estimate[defined] + sign * critical * std_error[defined]
        found.append(family)
    terms = [f"{levels[i]} - {levels[j]}" for i, j in zip(left, right, strict=True)]
    columns = {name: [cell[k] for cell in families for _ in terms] for k, name in enumerate(outer)}
    results = {name: np.concatenate([family[name] for family in found]) for name in found[0]}
    return labelled(
        columns, {"term": terms * len(families), **results, "adjust": [adjust] * len(terms) * len(families)}
    )


def _adjusted(
    adjust: str, statistic: Array, p_value: Array, means: int, df: Array, level: float
) -> tuple[Array, Array]:
    """A family's p-values, and the multiple of the standard error for its simultaneous intervals.
    Holm's method has no intervals of its own, so it borrows Bonferroni's."""
    count = len(p_value)
    if adjust == "tukey" and means > 2:
        from linmod.stats.tukey import range_critical, range_p_value

        return range_p_value(np.abs(statistic) * 2**0.5, means, df), range_critical(level, means, df) / 2**0.5
    adjusted, order = p_value * count, np.argsort(p_value)
    if adjust == "holm":
        adjusted[order] = np.maximum.accumulate(p_value[order] * np.arange(count, 0, -1))
    return np.minimum(adjusted, 1.0), t_critical(1 - (1 - level) / count, df)

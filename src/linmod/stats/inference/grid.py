"""The reference grid: the values at which the predictors are held, and the design rows there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from linmod.core.block import Block
from linmod.core.wide import Array, Wide
from linmod.errors import LinmodError, suggest
from linmod.formula.evaluate import Scope
from linmod.formula.functions import factor_source
from linmod.formula.terms import names_in
from linmod.formula.values import Labels, days_of, in_order, label_of
from linmod.passes.model import Model
from linmod.passes.rows import reduce_rows

_MOST_CELLS = 2_000_000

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
        if (inner := factor_source(node)).op == "name" and inner.value == name:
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


def grid_cells(grid: Grid, names: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(product(*(grid[name] for name in names)))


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
            Block.raw(replace(rows, values=parts), design.layout).sums(None, np.arange(size) // each, cells)
            / each
            for parts in ([np.ones(size)] * len(values), changes)
        )
        for s in strands:
            own = np.flatnonzero(design.layout.owners == s)
            result[:, own] = firsts[s][:, None] * shares[:, own] + (drifts[:, own] if s else 0.0)
    if not np.isfinite(result.high).all():
        raise LinmodError("A term is infinite or undefined at these values. Choose others with at=.")
    return result

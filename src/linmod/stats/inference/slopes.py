"""Average marginal effects: the derivative of the prediction, averaged over the rows in use."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from linmod.core.block import Block
from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.design import Design
from linmod.formula.evaluate import STEP, Scope
from linmod.formula.terms import names_in
from linmod.passes.model import Model
from linmod.passes.rows import Rows, reduce_rows
from linmod.sources.columns import missing
from linmod.sources.keys import Keyed, distinct
from linmod.stats.coefficients import inference, linear_estimates
from linmod.stats.inference.grid import column_at, grid_cells, input_named, reference_grid
from linmod.stats.inference.margins import labelled
from linmod.stats.variance.covariance import Covariance


def slopes(
    model: Model,
    covariance: Covariance,
    name: str,
    by: Sequence[str],
    at: Mapping[str, Any] | None,
    level: float,
) -> dict[str, Any]:
    design, name = model.design, input_named(model, name)
    numeric = [
        node
        for node in (*design.formula.predictors, *design.formula.offsets)
        if node not in design.recipe.factors
    ]
    if name not in design.recipe.numbers or name not in names_in(numeric):
        raise LinmodError(f"{name!r} enters the model as a factor, so it has no slope. Use pairs({name!r}).")
    using = [term for term in (*design.formula.terms, design.formula.offsets) if name in names_in(term)]
    if not by and name in design.recipe.bare and len(using) == 1 and not at:  # a straight line needs no rows
        functions = np.eye(1, design.layout.width, design.names.index(name))
        columns = dict[str, Any]()
    else:
        functions, columns = _averaged(model, name, by, at or {})
    found = inference(*linear_estimates(model, covariance, functions), level)
    return labelled(columns, {"term": [name] * len(functions), **found})


def _averaged(
    model: Model, name: str, by: Sequence[str], at: Mapping[str, Any]
) -> tuple[Array, dict[str, Any]]:
    """The mean derivative of the design's rows at each combination of `at` and in each group, with their labels."""
    design = model.design
    source = model.reread().source
    grid = reference_grid(model, at) if at else {}
    given = [input_named(model, column) for column in at]
    extra = {column: source.kind(column, label=True) for column in by}
    cells = grid_cells(grid, given)
    step, parts = STEP * (max(map(abs, model.range_of(name))) or 1.0), []
    for cell in cells:
        held = {
            n: partial(column_at, model.without_rows(), n, [value])
            for n, value in zip(given, cell, strict=True)
        }
        work = partial(_derivatives, design, name, step, tuple(by), held)
        width = 2 * len(design.recipe.strands)
        keys, sums = reduce_rows(model, work, Keyed.merge, extra=extra, width=width).sorted()
        parts.append(sums[:, 1:] / sums[:, :1])
    if not np.isfinite(parts).all():
        raise LinmodError(f"The slope of {name!r} is infinite or undefined in some rows.")
    varied = {n: [cell[k] for cell in cells for _ in sums] for k, n in enumerate(given) if len(grid[n]) > 1}
    groups = {n: pl.concat([pl.Series(key)] * len(cells)) for n, key in zip(by, keys, strict=False)}
    return np.vstack(parts), varied | groups


def _derivatives(
    design: Design, name: str, step: float, by: tuple[str, ...], held: Mapping[str, Any], rows: Rows
) -> Keyed:
    """For each group, its count and the sum of the derivatives of its design rows, by complex step."""
    sample, layout = rows.sample, design.layout
    columns = sample.columns | {other: make(np.zeros(sample.size, np.intp)) for other, make in held.items()}
    plain = Scope(columns, sample.size, design.learned)
    moved = Scope(columns | {name: columns[name] + 1j * step}, sample.size, design.learned, plain=plain)
    cells = design.cells(moved, sample.batch.large, response=False)
    cells.values = [np.zeros(sample.size) if value is None else value.imag / step for value in cells.values]
    labels = [sample.raw(column) for column in by]
    for column, values in zip(by, labels, strict=True):
        if missing(values) is not None:
            raise LinmodError(f"{column!r} is missing in some of the rows in use, so it cannot group them.")
    if any(codes.min() < 0 for codes in cells.codes):
        raise LinmodError("These values give a level that the fit never saw. Choose others with at=.")
    codes, keys = distinct(labels or [np.zeros(sample.size, np.intp)])
    sums = Block.raw(cells, layout).sums(sample.counts, codes, len(keys[0]))
    counts = sums[:, layout.dense_places[0]].copy()
    sums[:, layout.dense_places[0]] = 0.0
    return Keyed(keys, np.column_stack([counts, sums]))

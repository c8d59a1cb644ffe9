"""Passes that need each row's residual, and perhaps its leverage."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from linmod.core.block import Block, Form
from linmod.core.layout import Layout
from linmod.core.solution import Solution
from linmod.core.wide import Array
from linmod.formula.design import Design
from linmod.formula.evaluate import Scope
from linmod.formula.values import Kind
from linmod.passes.absorbed import Absorbed
from linmod.passes.model import Model
from linmod.passes.reread import Reader, changed
from linmod.passes.sample import Sample

T = TypeVar("T")

FULL_LEVERAGE = 1 - 1e-10  # beyond this, 1 - h is mostly rounding


@dataclass(slots=True)
class Rows:
    """The rows in use of one batch. Under counts, a leverage is that of one copy of the row."""

    sample: Sample
    scope: Scope
    block: Block  # in the working basis
    resid: Array
    leverage: Array  # empty unless asked for

    @property
    def scaled(self) -> Array:
        """The residuals times the roots of their precision weights: of equal variance under the model."""
        precision = self.sample.precision
        return self.resid if precision is None else self.resid * np.sqrt(precision)

    @property
    def roots(self) -> Array:
        precision = self.sample.precision
        return np.ones(self.sample.size) if precision is None else np.sqrt(precision)

    def fitted(self, design: Design) -> Array:
        return self.scope.column(design.formula.response) - self.resid


def working_layout(model: Model) -> Layout:
    """The layout of the blocks that passes over this model see."""
    if model.absorbed is not None:
        return Layout.plain(model.design.layout.width)
    return model.design.layout.replacing(model.solution.basis.refined)[0]


def _visit(
    reader: Reader,
    solution: Solution,
    absorbed: Absorbed | None,
    form: Form | None,
    work: Callable[[Rows], T],
    sample: Sample,
) -> tuple[float, T | None]:
    if not sample.size:
        return 0.0, None
    block = reader.block(sample, solution.basis)
    if absorbed is not None:
        block = absorbed.demeaned(block, sample)
    resid, leverage = block.times_and_norms(solution.vector, form)
    squares = float(np.einsum("i,i", resid, resid if sample.weights is None else resid * sample.weights))
    if form is not None and sample.precision is not None:
        leverage *= sample.precision
    if not solution.sse:
        resid[:] = 0.0
    scope = Scope(sample.columns, sample.size, reader.design.learned)
    return squares, work(Rows(sample, scope, block, resid, leverage))


def _visitor(
    model: Model, reader: Reader, work: Callable[[Rows], T], leverage: bool
) -> Callable[[Sample], Any]:
    form = Form.of(model.solution.inverse, working_layout(model)) if leverage else None
    return partial(_visit, reader, model.solution, model.absorbed, form, work)


def _verify(model: Model, squares: float) -> None:
    """Checksums miss values that only changed places. The residual sum of squares does not."""
    solution = model.solution
    sizes = solution.scales * np.maximum(solution.rounding, 1e-13)
    sizes[: len(solution.coef)] *= solution.coef
    slack = 1e-6 * solution.sse + 1e3 * (sizes @ sizes) * solution.weight * (not solution.sse)
    slack += 1e-18 * model.absorbed.total if model.absorbed else 0.0
    if not abs(squares - solution.sse) <= slack and (model.df_resid or squares != squares):
        raise changed()


def _width(model: Model, width: int) -> int:
    return width + 3 * len(model.solution.basis.refined) + (2 * model.design.p if model.absorbed else 0)


def reduce_rows(
    model: Model,
    work: Callable[[Rows], T],
    merge: Callable[[T, T], T],
    *,
    leverage: bool = False,
    extra: Mapping[str, Kind] = {},
    width: int = 0,
    positioned: bool = False,
) -> T:
    """The merged work on the model's rows, with the `extra` columns read as well."""
    rereader = replace(model.reread(), positioned=positioned)
    squares, result = rereader.reduce(
        _visitor(model, rereader.reader, work, leverage),
        lambda a, b: (a[0] + b[0], merge(a[1], b[1])),
        extra,
        _width(model, width),
    )
    _verify(model, squares)
    return result


def require_unchanged(model: Model) -> None:
    """Refuse a source whose rows are not those that were fitted."""
    reduce_rows(model, lambda rows: None, lambda a, b: None)


def per_row(
    model: Model, work: Callable[[Rows], list[Array]], count: int, *, leverage: bool = False, width: int = 0
) -> Array:
    """The work's `count` arrays for all the source's rows, with NaN for those left out."""
    rereader = model.reread()
    visit = _visitor(model, rereader.reader, work, leverage)
    result, start, total = np.empty((count, model.account.rows)), 0, 0.0
    batches = rereader.map(lambda rows: (rows.batch.size, rows.kept, visit(rows)), width=_width(model, width))
    for size, kept, (squares, found) in batches:
        if start + size > model.account.rows:
            raise changed()
        part, start, total = result[:, start : start + size], start + size, total + squares
        if kept is not None:
            part[:] = np.nan
        for row, values in zip(part, found if found is not None else (), strict=False):
            row[slice(None) if kept is None else kept] = values
    _verify(model, total)
    return result[:, :start]

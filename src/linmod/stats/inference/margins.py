"""Adjusted means and their differences, as in emmeans (Searle, Speed and Milliken 1980)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError, require_choice, suggest
from linmod.formula.values import label_of
from linmod.passes.model import Model
from linmod.stats.coefficients import inference, linear_estimates
from linmod.stats.distributions import t_critical
from linmod.stats.inference.grid import (
    Grid,
    average_rows,
    grid_cells,
    grid_levels,
    input_named,
    levels_of,
    reference_grid,
)
from linmod.stats.variance.covariance import Covariance

_MOST_PAIRS = 200_000


def labelled(columns: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Results with the user's own columns after `term`, renamed if a name is taken."""
    own = {name + ("_" if name in results else ""): values for name, values in columns.items()}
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
    cells = grid_cells(grid, outer + own)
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
    levels = [", ".join(grid_levels(cell)) for cell in grid_cells(grid, own)]
    families = grid_cells(grid, outer)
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
        from linmod.stats.inference.tukey import range_critical, range_p_value

        return range_p_value(np.abs(statistic) * 2**0.5, means, df), range_critical(level, means, df) / 2**0.5
    adjusted, order = p_value * count, np.argsort(p_value)
    if adjust == "holm":
        adjusted[order] = np.maximum.accumulate(p_value[order] * np.arange(count, 0, -1))
    return np.minimum(adjusted, 1.0), t_critical(1 - (1 - level) / count, df)

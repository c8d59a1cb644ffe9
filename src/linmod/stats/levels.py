"""How many rows stand behind each level of a factor. The cross-products tell, so no row is read."""

import numpy as np

from linmod.core.wide import Array
from linmod.errors import counted
from linmod.passes.model import Model

_FEW_ROWS = 5
_DWARFED = 10  # a level is rare only beside one with this many times its rows


def level_rows(model: Model, factor: int) -> Array | None:
    """The rows of each level, or with weights its share of them. None if the factor is no term by itself."""
    design, solution = model.design, model.solution
    for strand, places in zip(design.recipe.strands, design.layout.places, strict=True):
        if strand.factors == (factor,) and not strand.parts:
            shares = np.append(solution.scales, 0.0)[places] ** 2
            shares[0] = 1 - shares[1:].sum()
            return np.maximum(np.round(shares * model.account.nobs), 1)
    return None


def rare_levels(model: Model, factor: int) -> dict[int, int]:
    """The rows of each level that has very few."""
    if (rows := level_rows(model, factor)) is None:
        return {}
    rare = np.flatnonzero((rows < _FEW_ROWS) & (rows * _DWARFED <= rows.max()))
    return {level: int(rows[level]) for level in rare.tolist()}


def few_rows(model: Model, rows: int) -> str:
    weighted = "the weight of " if model.design.recipe.roles.weights else ""
    return f"only {weighted}{counted(rows, 'row')}"

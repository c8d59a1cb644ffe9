"""Why a slope changes when other predictors enter: the omitted-variable identity."""

from typing import NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.formula.terms import term_label
from linmod.passes.model import Model


class Split(NamedTuple):
    """simple = partial + the sum of `through`."""

    name: str
    simple: float
    partial: float
    through: dict[str, float]  # for each term: its coefficients times their columns' slopes on this one


def split_slope(model: Model, coordinates: Array, column: int) -> Split:
    """`coordinates` holds the design's centred columns in Q's coordinates."""
    design, solution = model.design, model.solution
    own = coordinates[:, column] / np.linalg.norm(coordinates[:, column])
    length = own @ coordinates[:, column]
    parts = solution.coef * (own @ coordinates) / length
    # In a balanced design the columns meet only in their rounding.
    rounding = np.abs(own @ coordinates) <= 1e-15 * np.linalg.norm(coordinates, axis=0)
    parts[rounding] = parts[column] = 0.0
    through = {
        term_label(term): float(parts[columns].sum())
        for term, columns in zip(design.formula.terms, design.term_columns, strict=True)
        if set(columns.tolist()) - {column}
    }
    simple = own @ solution.effects[len(solution.effects) - len(own) :] / length
    return Split(design.names[column], float(simple), float(solution.coef[column]), through)

"""What each row does to the fit (Belsley, Kuh and Welsch 1980), with R's conventions for weights."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.formula.design import Design
from linmod.passes.model import Model
from linmod.passes.rows import FULL_LEVERAGE, Rows, per_row

COLUMNS = ("fitted", "resid", "leverage", "resid_std", "resid_student", "cooks_d", "dffits", "covratio")


class Scale(NamedTuple):
    """What the measures need of the whole fit."""

    sigma: float
    df: int
    rank: int

    @staticmethod
    def of(model: Model) -> Scale:
        model.refuse_absorbed("Leverage and influence", "Use fit.resid, or enter the effects with C().")
        return Scale(model.sigma or np.nan, model.df_resid, model.solution.rank)


def measures(scale: Scale, rows: Rows) -> dict[str, Array]:
    """A row of leverage 1 has a residual of 0 whatever its value, so its other measures are undefined."""
    leverage, room = rows.leverage, 1.0 - rows.leverage
    if leverage.max() > FULL_LEVERAGE:
        alone = leverage > FULL_LEVERAGE
        leverage[alone], room[alone], rows.resid[alone] = 1.0, np.nan, 0.0
    standard = rows.scaled / (scale.sigma * np.sqrt(room))
    squares, odds = standard * standard, leverage / room
    # The variance without the row, over that with it. It is 0 if the other rows fit exactly.
    left = (scale.df - squares) / (scale.df - 1 if scale.df > 1 else np.nan)
    left[left < 1e-13] = 0.0
    student = standard / np.sqrt(left)
    return {
        "resid": rows.resid,
        "leverage": leverage,
        "resid_std": standard,
        "resid_student": student,
        "cooks_d": squares * odds / scale.rank,
        "odds": odds,
        "variance_ratio": left,
    }


def _augmented(design: Design, scale: Scale, rows: Rows) -> list[Array]:
    found = measures(scale, rows)
    found["dffits"] = found["resid_student"] * np.sqrt(found["odds"])
    found["covratio"] = found["variance_ratio"] ** scale.rank * (1 + found["odds"])
    return [rows.fitted(design), *(found[name] for name in COLUMNS[1:])]


def augment(model: Model) -> dict[str, Array]:
    work = partial(_augmented, model.design, Scale.of(model))
    return dict(zip(COLUMNS, per_row(model, work, len(COLUMNS), leverage=True, width=24), strict=True))


def unit_roots(model: Model) -> Array:
    """For each coefficient, the unit vector in Q's coordinates that it measures; NaN if aliased."""
    root = model.solution.root
    return root / np.where(model.solution.kept, np.linalg.norm(root, axis=1), np.nan)[:, None]


def _dfbetas(directions: Array, scale: Scale, rows: Rows) -> list[Array]:
    found, precision = measures(scale, rows), rows.sample.precision
    pull = found["resid_student"] * np.sqrt((1 + found["odds"]) * (1.0 if precision is None else precision))
    return list(rows.block.transform(directions) * pull)


def dfbetas(model: Model) -> dict[str, Array]:
    work = partial(_dfbetas, model.solution.inverse @ unit_roots(model).T, Scale.of(model))
    return dict(
        zip(
            model.names,
            per_row(model, work, len(model.names), leverage=True, width=2 * model.design.p),
            strict=True,
        )
    )

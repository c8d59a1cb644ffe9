"""Variance inflation and condition indices. They need no rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.formula.terms import term_label
from linmod.passes.model import Model


def column_coordinates(model: Model, centred: bool = True) -> Array:
    """The design's columns in Q's coordinates; if `centred`, less their part along the intercept."""
    coordinates = model.solution.coordinates(np.eye(model.design.layout.width, model.design.p))
    return coordinates[int(centred and model.design.formula.intercept) :]


def _log_volume(columns: Array) -> float:
    """log det(A'A), without forming A'A."""
    return 2 * float(np.log(np.abs(np.asarray(np.linalg.qr(columns, mode="r")).diagonal())).sum())


def estimated_columns(model: Model) -> list[Array]:
    return [columns[model.solution.kept[columns]] for columns in model.design.term_columns]


def inflation(model: Model, coordinates: Array, own: Array, others: Sequence[Array] | None = None) -> float:
    """The generalized VIF (Fox and Monette 1992) of some columns against `others`, or against all."""
    if others is None:
        return float(np.exp(_log_volume(coordinates[:, own]) + _log_volume(model.solution.root[own].T)))
    rest = np.linalg.qr(coordinates[:, np.concatenate([own[:0], *others])])[0]
    columns = np.linalg.qr(coordinates[:, own])[0]
    return float(np.exp(-_log_volume(columns - rest @ (rest.T @ columns))))


def vif(model: Model) -> dict[str, Any]:
    """A term in an exact dependence has no finite inflation."""
    solution = model.solution
    coordinates = column_coordinates(model)
    estimated = estimated_columns(model)
    tied = np.count_nonzero(solution.null[:, np.count_nonzero(solution.null, axis=0) > 1], axis=1)
    gvif = np.full(len(estimated), np.nan)
    for t, own in enumerate(estimated):
        if tied[model.design.term_columns[t]].any():
            gvif[t] = np.inf
        elif len(own):
            gvif[t] = inflation(model, coordinates, own)
    df = np.array([len(own) for own in estimated], int)
    indices, shares = _decomposition(model, False)
    return {
        "term": [term_label(term) for term in model.design.formula.terms],
        "df": df,
        "gvif": gvif,
        "se_factor": gvif ** (0.5 / np.maximum(df, 1)),
        "condition_index": np.array(
            [indices[shares[own].sum(axis=0).argmax()] if len(own) else np.nan for own in estimated]
        ),
    }


def _decomposition(model: Model, centred: bool) -> tuple[Array, Array]:
    """Belsley's condition indices, of columns scaled to unit length, and for each coefficient the
    share of its variance that goes with each."""
    skip = int(model.design.formula.intercept and (centred or model.hidden))
    used = np.flatnonzero(model.solution.kept)[skip:]
    columns = column_coordinates(model, bool(skip))[:, used]
    _, sizes, axes = np.linalg.svd(columns / np.linalg.norm(columns, axis=0))
    sizes, shares = np.maximum(sizes, 1e-17), np.full((model.design.p, len(sizes)), np.nan)
    parts = (axes.T / sizes) ** 2
    shares[used] = parts / parts.sum(axis=1, keepdims=True)
    return sizes.max(initial=0.0) / sizes, shares


def condition_indices(model: Model, centred: bool) -> dict[str, Any]:
    indices, shares = _decomposition(model, centred)
    named = zip(model.design.names, shares, strict=True)
    return {"condition_index": indices} | {name: row for name, row in named if not np.isnan(row).all()}

"""The rows of a batch that a fit uses: one mask for all the columns in use."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmod.core.wide import Array, rounded
from linmod.errors import LinmodError
from linmod.formula.evaluate import Scope
from linmod.formula.recipe import Recipe
from linmod.formula.syntax import Node
from linmod.formula.values import Labels
from linmod.sources import columns
from linmod.sources.base import Batch
from linmod.sources.columns import Column


@dataclass(slots=True)
class Sample:
    batch: Batch
    everything: dict[str, Any]  # float64 or Labels, for all the batch's rows
    absent: dict[str, Array]  # for each column that lacks values, where
    kept: Array | None  # the positions in the batch of the rows in use; None for all
    columns: dict[str, Any]  # for those rows
    size: int
    precision: Array | None = None
    counts: Array | None = None
    weights: Array | None = None  # their product

    def row_name(self, row: int) -> str:
        return self.batch.row_name(int(self.positions()[row]))

    def positions(self) -> Array:
        """Where the rows in use stand in the source."""
        return self.batch.start + (np.arange(self.size) if self.kept is None else self.kept)

    def raw(self, name: str) -> Column:
        """A column as the source gave it, for the rows in use."""
        return columns.take(self.batch.columns[name], self.kept)

    def total(self, values: Array) -> float:
        """The sum of a value for each row in use, each as often as its count."""
        return float(values.sum() if self.counts is None else values @ self.counts)

    def spread(self, values: Array) -> Array:
        """Values for the rows in use, with NaN put in for the batch's other rows."""
        if self.kept is None:
            return values
        full = np.full(self.batch.size, np.nan)
        full[self.kept] = values
        return full

    def keeping(self, keep: Array) -> Sample:
        """The sample without the rows for which `keep` is false."""
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        picked = {
            name: Labels(value.codes.take(rows), value.levels)
            if isinstance(value, Labels)
            else value.take(rows)
            for name, value in self.columns.items()
        }
        weights = (None if w is None else w.take(rows) for w in (self.precision, self.counts, self.weights))
        kept = rows if self.kept is None else self.kept.take(rows)
        return Sample(self.batch, self.everything, self.absent, kept, picked, len(rows), *weights)


Selector = Callable[[Batch], Sample]


def select(recipe: Recipe, batch: Batch, trusted: Collection[str] = (), weighted: bool = True) -> Sample:
    """The complete rows of positive weight, from the columns that the batch has.

    The `trusted` columns are not searched for missing values: the caller will notice them.
    """
    kinds, given = recipe.kinds, batch.columns
    values: dict[str, Any] = {}
    absent, infinite = {}, []
    for name, column in given.items():
        if name in recipe.numbers:
            values[name] = numbers = columns.numbers(column, name, kinds[name])
            if name not in trusted and not np.isfinite(numbers).all():
                absent[name] = np.isnan(numbers)
                infinite.append(name)
        elif name in recipe.labelled:
            values[name] = labels = columns.labels(column)
            if labels.codes.min(initial=0) < 0:
                absent[name] = labels.codes < 0
        elif name in kinds and (found := columns.missing(column)) is not None:
            absent[name] = found
    sample = Sample(batch, values, absent, None, values, batch.size)
    roles = recipe.roles
    if weighted and (roles.weights or roles.counts):
        _weigh(sample, roles.weights, roles.counts)
    if absent or sample.weights is not None:
        keep = np.ones(batch.size, bool) if sample.weights is None else sample.weights > 0
        for found in absent.values():
            keep &= ~found
        sample = sample.keeping(keep)
    for name in infinite:
        for row in np.flatnonzero(np.isinf(sample.columns[name]))[:1]:
            raise LinmodError(
                f"{name!r} is infinite in {sample.row_name(row)}. Correct it, or make it missing."
            )
    return sample


def _weigh(sample: Sample, weights: str | None, counts: str | None) -> None:
    for role, name in (("weight", weights), ("count", counts)):
        if name is None:
            continue
        values = sample.columns[name]
        bad = values < 0 if role == "weight" else (values < 0) | (values > np.floor(values))
        for row in np.flatnonzero(bad)[:1] if bad.any() else ():
            rule = "cannot be negative" if role == "weight" else "must be a whole number, 0 or more"
            raise LinmodError(f"A {role} {rule}, but {name!r} is {values[row]:g} in {sample.row_name(row)}.")
        sample.precision, sample.counts = (values, None) if role == "weight" else (sample.precision, values)
        sample.weights = values if sample.weights is None else sample.weights * values


def require_finite(node: Node, scope: Scope, sample: Sample) -> None:
    """Refuse an expression that is infinite or undefined in some row, as log(0) is."""
    value = scope.value(node)
    if isinstance(value, Labels):
        bad = value.codes < 0
    else:
        parts = value if isinstance(value, list) else [scope.column(node)]
        bad = ~np.all([np.isfinite(rounded(part)) for part in parts], axis=0)
    if bad.any():
        row = int(np.argmax(bad))
        names = [
            n.value
            for n in node.walk()
            if n.op == "name" and isinstance(sample.columns.get(n.value), np.ndarray)
        ]
        where = " and ".join(f"{name} is {sample.columns[name][row]:g}" for name in dict.fromkeys(names))
        raise LinmodError(
            f"{node.label} is infinite or undefined in {sample.row_name(row)}, where {where}. "
            "Leave such rows out, or use another transform."
        )

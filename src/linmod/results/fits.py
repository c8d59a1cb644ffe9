"""The result of `fit_by`: stacked tables, and each group's Fit on demand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from linmod.core.wide import Array
from linmod.errors import counted
from linmod.formula.recipe import Recipe
from linmod.passes import fitting
from linmod.passes.grouping import Groups
from linmod.results.fit import Fit
from linmod.results.options import strict
from linmod.sources.base import Source, table
from linmod.sources.columns import Column, column_of, take
from linmod.sources.index import Index
from linmod.stats import coefficients
from linmod.stats.groups import with_p_value
from linmod.stats.variance import sandwich
from linmod.stats.variance.covariance import Choice


class Single(NamedTuple):
    """What the stacked tables need of a group that was fitted by itself."""

    names: Sequence[str]
    numbers: Array  # estimates, standard errors and degrees of freedom
    figures: dict[str, Any]
    note: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Mapping[Any, Fit]):
    """A fit for each group, from `linmod.fit_by`. It maps each group's label to its `Fit`."""

    _recipe: Recipe
    _choice: Choice
    _groups: Groups
    _index: Index
    _labels: dict[str, pl.Series]
    _names: Sequence[str]
    _stacked: tuple[Array, Array, Array, dict[str, Any]]  # which groups, and their results
    _singles: dict[int, Single]
    _tallies: Array
    notes: tuple[str, ...]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[Any]:
        labels = [column.to_list() for column in self._labels.values()]
        return iter(labels[0] if len(labels) == 1 else zip(*labels, strict=True))

    def _position(self, key: Any) -> int:
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(self._labels):
            return -1
        return int(self._index.lookup(list(map(_as_stored, parts, self._labels.values())))[0])

    def __contains__(self, key: Any) -> bool:
        return self._position(key) >= 0

    def __getitem__(self, key: Any) -> Fit:
        if (position := self._position(key)) < 0:
            raise KeyError(f"No group {key!r}.")
        ((_, source),) = self._groups.sources([position])
        return fit_rows(self._recipe, source, self._choice)

    def _page(self, level: float = 0.95, most: int | None = 10) -> Any:
        from linmod.edges.summary import groups_page

        return groups_page(self, level, most)

    def __repr__(self) -> str:
        return str(self._page())

    def _repr_html_(self) -> str:
        return self._page().to_html()

    def _columns(self, groups: Array, results: dict[str, Any]) -> dict[str, Any]:
        """Results in group order, between the groups' labels and their notes."""
        rows, used = self._tallies[:2].astype(int)
        notes = {
            g: f"Left out {rows[g] - used[g]:,} of {counted(rows[g], 'row')}."
            for g in np.flatnonzero(rows > used).tolist()
        }
        notes |= {g: single.note for g, single in self._singles.items() if single.note}
        picks = np.zeros(len(self), np.intp)
        picks[list(notes)] = range(1, len(notes) + 1)
        order = np.argsort(groups, kind="stable") if self._singles else None
        groups = groups if order is None else groups[order]
        results = {name: take(values, order) for name, values in results.items()}
        results["note"] = pl.Series([None, *notes.values()], dtype=pl.String).gather(picks[groups])
        labels = {
            name + ("_" if name in results else ""): own.gather(groups) for name, own in self._labels.items()
        }
        return labels | results

    def _tidy(self, level: float, most: int | None = None) -> dict[str, Any]:
        """The rows of the first `most` groups, or of all."""
        groups, estimate, std_error, figures = self._stacked
        singles, p = self._singles.values(), len(self._names)
        stacked = [estimate.ravel(), std_error.ravel(), np.repeat(figures["df_resid"], p)]
        estimate, std_error, df = np.hstack([stacked, *(single.numbers for single in singles)])
        terms = pl.Series(
            [*self._names, *(name for single in singles for name in single.names)], dtype=pl.String
        )
        terms = terms.gather(np.concatenate([np.tile(np.arange(p), len(groups)), np.arange(p, len(terms))]))
        owners = [np.repeat(groups, p), *(np.full(len(own.names), g) for g, own in self._singles.items())]
        groups = np.concatenate(owners).astype(np.intp)
        columns = self._columns(
            groups, {"term": terms, **coefficients.inference(estimate, std_error, df, level)}
        )
        rows = len(groups) if most is None else np.count_nonzero(groups < most)
        return {name: values[:rows] for name, values in columns.items()}

    @strict
    def tidy(self, level: float = 0.95) -> Any:
        """Every group's `tidy` rows, in sorted order of the groups, with a `note` on what is missing and why."""
        return table(self._tidy(level), self._groups.source.pandas)

    def glance(self) -> Any:
        """A row for each group, with the figures of `Fit.glance` and a `note`."""
        groups, figures, results = self._stacked[0], with_p_value(self._stacked[3]), {}
        for name in [*figures, "within_r2"] if self._recipe.formula.absorbed else figures:
            own = [single.figures.get(name, np.nan) for single in self._singles.values()]
            values = np.concatenate([np.broadcast_to(figures.get(name, np.nan), len(groups)), own])
            whole = name in ("nobs", "df_model", "df_resid")
            results[name] = pl.Series(values, nan_to_null=True).cast(pl.Int64) if whole else values
        return table(
            self._columns(np.append(groups, np.array(list(self._singles), np.intp)), results),
            self._groups.source.pandas,
        )


def fit_rows(recipe: Recipe, source: Source, choice: Choice) -> Fit:
    model = fitting.fit_model(recipe, source)
    return Fit(model, sandwich.covariance_of(model, choice))


def _as_stored(label: Any, labels: pl.Series) -> Column:
    """A label in its column's own precision, which a Python number does not have."""
    if labels.dtype.is_float() and isinstance(label, float):
        return pl.Series([label]).cast(labels.dtype)
    if labels.dtype == pl.Decimal and isinstance(label, Decimal):
        return pl.Series([str(label)])
    return column_of([label], "key")

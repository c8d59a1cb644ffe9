"""The result of a fit: a thin, immutable face over the statistics."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodWarning
from linmod.passes.model import Model
from linmod.passes.rows import per_row, reduce_rows
from linmod.results import storage
from linmod.results.atomic import PathLike
from linmod.results.estimates import Estimates
from linmod.results.options import strict
from linmod.sources.arrays import matrix_source
from linmod.sources.base import table
from linmod.sources.opening import source_of
from linmod.stats import coefficients, goodness, notes, prediction
from linmod.stats.covariance import Covariance
from linmod.stats.prediction import Interval


def _read_only(values: Array) -> Array:
    values.flags.writeable = False
    return values


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted regression. Get one from `linmod.fit`, `linmod.fit_arrays` or `linmod.load`.

    Tables are Polars frames, or pandas frames if the data was pandas.
    """

    _model: Model
    _covariance: Covariance
    _smearing: float | None = None

    def __repr__(self) -> str:
        from linmod.edges.summary import summary

        return summary(self).to_text()

    def _repr_html_(self) -> str:
        from linmod.edges.summary import summary

        return summary(self).to_html()

    def _table(self, columns: dict[str, Any]) -> Any:
        return table(columns, self._model.pandas)

    @property
    def formula(self) -> str:
        """The formula, as text."""
        return self._model.design.formula.text

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
        return self._model.names

    @cached_property
    def coef(self) -> Estimates:
        """The estimates by name; NaN for an aliased column."""
        return Estimates(self.names, coefficients.estimates(self._model))

    @cached_property
    def se(self) -> Estimates:
        """The standard errors by name."""
        return Estimates(self.names, coefficients.standard_errors(self._model, self._covariance))

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix of the estimates, in the order of `names`."""
        return _read_only(coefficients.covariance_matrix(self._model, self._covariance))

    @property
    def vcov(self) -> str:
        """The kind of standard errors, in words."""
        return self._covariance.label

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine, and that so have no estimate."""
        return tuple(self._model.design.names[j] for j in np.flatnonzero(~self._model.solution.kept))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on all that was dropped, converted or left undefined."""
        return notes.notes(self._model, self._covariance)

    @cached_property
    def fitted(self) -> Array:
        """A fitted value for each input row; NaN where the row was left out. Reads the rows."""
        design = self._model.design
        return _read_only(per_row(self._model, lambda rows: [rows.fitted(design)], 1)[0])

    @cached_property
    def resid(self) -> Array:
        """A residual for each input row; NaN where the row was left out. Reads the rows."""
        return _read_only(per_row(self._model, lambda rows: [rows.resid], 1)[0])

    @strict
    def tidy(self, level: float = 0.95) -> Any:
        """A row for each coefficient: `term estimate std_error statistic p_value conf_low conf_high`."""
        return self._table(coefficients.tidy(self._model, self._covariance, level))

    def glance(self) -> dict[str, Any]:
        """The whole fit: `nobs df_model df_resid sigma rmse r2 adj_r2 statistic p_value sst ssr sse
        log_lik aic bic`, and `within_r2` with absorbed effects."""
        return goodness.glance(self._model, self._covariance)

    @cached_property
    def _predictor(self) -> prediction.Predictor:
        return prediction.Predictor.of(self._model, self._covariance)

    def _prediction(
        self, new: Any, interval: Interval, level: float, weights: str | float | None, back_transform: Any
    ) -> tuple[prediction.Prediction, Any]:
        source = matrix_source(new, list(self._model.design.formula.inputs)) or source_of(new)
        return prediction.prepare(self._predictor, source, interval, level, weights, None)

    @strict
    def predict(
        self,
        new: Any,
        interval: Interval = None,
        level: float = 0.95,
        *,
        weights: str | float | None = None,
        back_transform: Any = None,
    ) -> Any:
        """A row for each row of `new`: `prediction std_error status`, and `low high` with an interval.

        Args:
            new: Any kind of data that `fit` takes, or a matrix with the predictors in order.
            interval: "confidence" for the mean response, or "prediction" for one new row.
            level: The interval's coverage.
            weights: The new rows' precision, as a column or a number, for a prediction interval.
                By default the column that weighted the fit.
            back_transform: For a logged response, "median" or "mean" in the original units.
        """
        work, source = self._prediction(new, interval, level, weights, back_transform)
        result = source.per_row(work.request(), work)
        if said := work.shortfall():
            warnings.warn(said, LinmodWarning, stacklevel=3)
        return result

    def with_data(self, data: Any) -> Fit:
        """This fit with its rows at hand again, as a loaded model needs for residuals and checks.
        Data other than what it was fitted to is refused."""
        source = source_of(data).prepared(self._model.design.recipe.kinds)
        model = replace(self._model, source=source, pandas=source.pandas)
        reduce_rows(model, lambda rows: None, lambda a, b: None)
        return replace(self, _model=model)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, without any data rows. `linmod.load` reads it."""
        storage.save(path, self._model, self._covariance, self._smearing)

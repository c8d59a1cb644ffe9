"""The result of a fit: a thin, immutable face over the statistics."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError, LinmodWarning
from linmod.passes.model import Model
from linmod.passes.rows import per_row
from linmod.results import growth
from linmod.results.atomic import PathLike, replacing
from linmod.results.estimates import Estimates
from linmod.results.options import column_names, covariance_choice, strict
from linmod.results.storage import document
from linmod.sources.arrays import matrix_source
from linmod.sources.base import table
from linmod.sources.opening import source_of
from linmod.stats import coefficients, goodness, notes
from linmod.stats.choosing import validation
from linmod.stats.diagnosing import collinearity, influence
from linmod.stats.inference import anova, hypotheses, margins, slopes
from linmod.stats.predicting import logged, prediction
from linmod.stats.predicting.prediction import Interval
from linmod.stats.variance import sandwich
from linmod.stats.variance.covariance import Covariance, Test

if TYPE_CHECKING:
    from linmod.edges.findings import Result
    from linmod.edges.page import Page

Names = str | Sequence[str] | None
At = Mapping[str, Any] | None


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
    _saved_smearing: float | None = None

    def __repr__(self) -> str:
        return self.summary().to_text()

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    def _table(self, columns: dict[str, Any]) -> Any:
        return table(columns, self._model.pandas)

    def _inferences(self, columns: dict[str, Any]) -> Any:
        """A table that names its covariance, unless that is the classical one."""
        named = {} if self._covariance.kind == "classical" else {"vcov": [self.vcov] * len(columns["term"])}
        return self._table(columns | named)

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
    def summary(self, level: float = 0.95) -> Page:
        """What `print(fit)` shows, with `to_markdown()`, `to_latex()` and `to_html()`."""
        from linmod.edges.summary import summary

        return summary(self, level)

    @strict
    def tidy(self, level: float = 0.95) -> Any:
        """A row for each coefficient: `term estimate std_error statistic p_value conf_low conf_high`."""
        return self._table(coefficients.tidy(self._model, self._covariance, level))

    def glance(self) -> dict[str, Any]:
        """The whole fit: `nobs df_model df_resid sigma rmse r2 adj_r2 statistic p_value sst ssr sse
        log_lik aic bic`, and `within_r2` with absorbed effects."""
        return goodness.glance(self._model, self._covariance)

    @strict
    def with_vcov(self, kind: str | None = None, *, cluster: Names = None, lags: int | None = None) -> Fit:
        """A new Fit whose tests, intervals, tables and plots all use this covariance. See `fit` for the kinds."""
        choice = covariance_choice(kind, cluster, lags)
        return replace(self, _covariance=sandwich.covariance_of(self._model, choice))

    @strict
    def anova(self, type: int = 2) -> Any:
        """A row for each term, then `Residuals`: `term df sum_sq mean_sq statistic p_value`.

        `type` is 1, 2 or 3. Under a robust covariance the tests are Wald tests.
        Where a test is partial or undefined, a column `note` says why.
        """
        return self._inferences(anova.anova(self._model, self._covariance, type))

    @strict
    def test(self, *equations: str) -> Test:
        """A joint Wald F test of linear hypotheses, such as `test("a = b", "c + 2 * d = 1")`."""
        return hypotheses.wald_test(self._model, self._covariance, equations)

    @strict
    def estimate(self, *functions: str, level: float = 0.95) -> Any:
        """Functions of the coefficients, such as `estimate("a / b")`, by the delta method, in `tidy` columns."""
        return self._inferences(hypotheses.delta_method(self._model, self._covariance, functions, level))

    @strict
    def means(
        self,
        factor: Names,
        *,
        by: Names = None,
        at: At = None,
        level: float = 0.95,
        back_transform: Literal["median", "mean"] | None = None,
    ) -> Any:
        """The adjusted mean of each level, with equal weight on the other factors' levels and the
        covariates at their means.

        Args:
            factor: A factor, or several for their combinations.
            by: Factors within whose levels the means are taken.
            at: Other values to hold columns at, such as `{"age": 30}`.
            level: The intervals' coverage.
            back_transform: For a logged response, "median" or "mean" in the original units.
        """
        names = column_names("factor", factor), column_names("by", by)
        found = margins.means(self._model, self._covariance, *names, at, level)
        back = back_transform and self._back(back_transform)
        return self._inferences(back.of_means(found) if back else found)

    @strict
    def pairs(
        self,
        factor: Names,
        *,
        by: Names = None,
        at: At = None,
        adjust: Literal["tukey", "holm", "bonferroni", "none"] | None = None,
        control: Any = None,
        level: float = 0.95,
    ) -> Any:
        """The differences between adjusted means, level i minus level j for i < j, Tukey-adjusted.

        With `control`, each other level minus that one, Holm-adjusted. `by` and `at` are as in `means`.
        """
        names = column_names("factor", factor), column_names("by", by)
        return self._inferences(
            margins.pairs(self._model, self._covariance, *names, at, level, adjust, control)
        )

    @strict
    def slopes(self, variable: str, *, by: Names = None, at: At = None, level: float = 0.95) -> Any:
        """The average marginal effect of a numeric column, through its interactions and curves.

        `by` averages within groups of rows, and `at` holds columns at a value, or at each of a list.
        """
        return self._inferences(
            slopes.slopes(self._model, self._covariance, variable, column_names("by", by), at, level)
        )

    @strict
    def cross_validate(self, folds: int | None = None, *, seed: int = 0) -> dict[str, Any]:
        """The `rmse` of predictions for rows left out: one at a time, or in seeded random folds."""
        return validation.cross_validate(self._model, folds, seed)

    def augment(self) -> Any:
        """A row for each input row: `fitted resid leverage resid_std resid_student cooks_d dffits covratio`."""
        return self._model.reread().source.row_table(influence.augment(self._model))

    def dfbetas(self) -> Any:
        """For each input row and coefficient, how many standard errors the row adds to the estimate."""
        return self._model.reread().source.row_table(influence.dfbetas(self._model))

    def vif(self) -> Any:
        """A row for each term: `term df gvif`, the factor `se_factor` by which that widens an interval,
        and the `condition_index` that carries most of the term's variance."""
        return self._table(collinearity.vif(self._model))

    @strict
    def condition_indices(self, *, centred: bool = False) -> Any:
        """Belsley's condition indices, with the share of each coefficient's variance that goes with each."""
        return self._table(collinearity.condition_indices(self._model, centred))

    @strict
    def diagnostic(self, name: str) -> Test:
        """A test on the residuals: "breusch_pagan", "white", "breusch_godfrey", "durbin_watson", "reset",
        "shapiro_wilk", "jarque_bera" or "outlier"."""
        from linmod.stats.diagnosing.diagnostics import diagnostic

        return diagnostic(self._model, name)

    def check(self) -> Result:
        """Verdicts on linearity, independence, normality, equal variance, collinearity and influence.
        Its `tidy()` has `assumption verdict evidence advice at_risk code`."""
        from linmod.edges.findings import check_page
        from linmod.stats.checks.run import check

        return check_page(self.formula, check(self._model, self._covariance), self._model.pandas)

    @strict
    def sensitivity(self, term: str, *, level: float = 0.95) -> Result:
        """Whether the conclusion about a coefficient survives other standard errors and the loss of rows."""
        from linmod.edges.findings import sensitivity_page
        from linmod.stats.diagnosing.sensitivity import sensitivity

        found = sensitivity(self._model, self._covariance, term, level)
        return sensitivity_page(found, self._model.account.used, self._model.pandas)

    @strict
    def explain(self, term: str | None = None, *, level: float = 0.95) -> Result:
        """The model, or one predictor, in plain sentences. Its `tidy()` splits each simple slope
        into the partial slope and what comes through each other term."""
        from linmod.edges.explaining.explanation import explain

        return explain(self._model, self._covariance, term, level)

    def steps(self) -> Page:
        """The calculation written out, as text or with `to_markdown()` and `to_latex()`."""
        from linmod.edges.explaining.steps import steps

        return steps(self._model, self._covariance)

    @strict
    def plot(
        self,
        kind: str = "diagnostics",
        *,
        term: Names = None,
        ax: Any = None,
        level: float = 0.95,
        others: Sequence[Fit] | None = None,
        truth: Mapping[str, float] | Sequence[float] | None = None,
    ) -> Any:
        """A Matplotlib figure.

        Args:
            kind: "diagnostics", which holds "residuals", "qq", "scale_location" and "leverage"; or "fit",
                "predicted", "coefficients", "added_variable", "partial_residual", "effects", "plane"
                or "projection".
            term: The predictors or coefficients to show.
            ax: Axes to draw on, one for each panel.
            level: The coverage of intervals and bands.
            others: More fits, for "coefficients".
            truth: The true values, for "coefficients".
        """
        from linmod.edges.plots.kinds import plot

        return plot(self, kind, column_names("term", term), ax, level, others, truth)

    @strict
    def report(self, path: PathLike, *, title: str | None = None) -> None:
        """Write one self-contained HTML file: findings, coefficients, checks, plots and notes."""
        from linmod.edges.report import report

        with replacing(path, self._model.reread().source.paths) as file:
            file.write(report(self, title).encode())

    @cached_property
    def _smearing(self) -> float | None:
        return self._saved_smearing or logged.smearing(self._model)

    def _back(self, target: str | None) -> logged.BackTransform | None:
        return logged.BackTransform.of(self._model, target, lambda: self._smearing)

    @cached_property
    def _predictor(self) -> prediction.Predictor:
        return prediction.Predictor.of(self._model, self._covariance)

    def _prediction(
        self, new: Any, interval: Interval, level: float, weights: str | float | None, back_transform: Any
    ) -> tuple[prediction.Prediction, Any]:
        source = matrix_source(new, list(self._model.design.formula.inputs)) or source_of(new)
        return prediction.prepare(
            self._predictor, source, interval, level, weights, self._back(back_transform)
        )

    @strict
    def predict(
        self,
        new: Any,
        interval: Interval = None,
        level: float = 0.95,
        *,
        weights: str | float | None = None,
        back_transform: Literal["median", "mean"] | None = None,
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
        model, covariance = growth.with_rows(self._model, source_of(data)), self._covariance
        found = replace(self, _model=model)
        return found.with_vcov("CR2", cluster=covariance.cluster) if covariance.kind == "CR2" else found

    def update(self, more: Any) -> Fit:
        """The fit to the old rows and `more` together, new levels included.

        It needs only the stored sums, so a loaded model can grow. Robust errors, absorbed effects and
        constants learned from the data depend on every row, and for those the old rows are read again.
        """
        return Fit(*growth.update(self._model, self._covariance, source_of(more)))

    def effects(self) -> Any:
        """The absorbed effects: `effect level estimate`. Each effect after the first is 0 at its first level."""
        if self._model.absorbed is None:
            raise LinmodError("The model absorbs no effects. Name them after a | in the formula.")
        return self._table(self._model.absorbed.estimates(self._model.solution.coef[0]))

    @strict
    def to_sql(self, dialect: Literal["duckdb", "sqlite"] = "duckdb") -> str:
        """The prediction as one SQL expression, which is null wherever `predict` gives none.
        The dialects differ only in how they count a date's days."""
        from linmod.edges.sql import to_sql

        return to_sql(self._model, dialect)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, without any data rows. `linmod.load` reads it."""
        try:
            smearing = self._smearing
        except LinmodError:  # the rows are gone, which must not keep the model from being saved
            smearing = None
        document.save(path, self._model, self._covariance, smearing)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the columns in use of a frame, or the paths of files. `save` holds no rows."""
        model = self._model
        source = model.source and model.source.portable(
            [*model.design.recipe.kinds, *self._covariance.cluster]
        )
        return Fit, (replace(model, source=source), self._covariance, self._saved_smearing)

    @property
    def __maketables_coef_table__(self) -> Any:
        from linmod.edges.maketables import coefficient_table

        return coefficient_table(self)

    def __maketables_stat__(self, key: str) -> Any:
        from linmod.edges.maketables import statistic

        return statistic(self, key)

    @property
    def __maketables_depvar__(self) -> str:
        return self._model.design.formula.response.label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self._model.absorbed.names) if self._model.absorbed else None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return {"vcov_type": self._covariance.kind, "clustervar": list(self._covariance.cluster) or None}

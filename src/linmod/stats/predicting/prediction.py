"""Predictions for new rows, each with a status."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from linmod.core.block import Block, Cells, Form
from linmod.core.wide import Array, rounded
from linmod.errors import LinmodError, counted, require_choice
from linmod.formula.evaluate import Scope
from linmod.formula.values import NUMBER, Kind
from linmod.passes.absorbed import Absorbed
from linmod.passes.model import Model
from linmod.passes.rows import working_layout
from linmod.passes.sample import Sample, require_finite, select
from linmod.sources import columns
from linmod.sources.base import Batch, Piece, Request, Source
from linmod.stats.distributions import t_critical
from linmod.stats.predicting.logged import BackTransform
from linmod.stats.variance.covariance import Covariance

Interval = Literal["confidence", "prediction"] | None

STATUSES = ("ok", "extrapolation", "not_estimable", "unseen_level", "missing")
_STATUS_NAMES = pl.Series(STATUSES)
_NAMED = 5  # columns or levels in a warning
_REASONS = {
    "missing": "a missing value",
    "unseen_level": "a level that the fit never saw",
    "not_estimable": "a combination that the fit cannot estimate",
}


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model made ready to predict. It holds no rows, so it can travel to other machines."""

    model: Model
    covariance: Covariance
    classical: Form
    robust: tuple[Form | None, ...]  # the meat's positive part, its negative part and its blind directions
    df: float  # under CR2, the least of any effect

    @staticmethod
    def of(model: Model, covariance: Covariance) -> Predictor:
        inverse, layout = model.solution.inverse, working_layout(model)
        roots: list[Array | None] = []
        if covariance.meat is not None:
            variances, axes = np.linalg.eigh(covariance.meat)
            axes *= np.sqrt(np.abs(variances))
            roots = [axes[:, variances > 0], axes[:, variances < 0], covariance.blind]
        robust = tuple(
            None if root is None or not root.size else Form.of(inverse @ root, layout) for root in roots
        )
        df = float(np.fmin.reduce(np.ravel(covariance.df_of(None, "effects")), initial=covariance.df))
        return Predictor(model.without_rows(), covariance, Form.of(inverse, layout), robust, df)

    def strangers(self, sample: Sample) -> Iterator[str]:
        """Some of the levels in these rows that the fit never saw."""
        design, absorbed = self.model.design, self.model.absorbed
        scope = Scope(sample.columns, sample.size, design.learned)
        for node, levels in zip(design.recipe.factors, design.levels, strict=True):
            labels = scope.labels(node)
            for code in np.unique(labels.codes[labels.recoded(levels) < 0])[:_NAMED]:
                yield f"{node.label} {labels.levels[code]!r}"
        for names, codes in zip(absorbed.columns, absorbed.codes(sample), strict=True) if absorbed else ():
            rows = np.flatnonzero(codes < 0)[:_NAMED]
            values = (columns.level_names(columns.take(sample.raw(name), rows)) for name in names)
            yield from (f"{'^'.join(names)} {'^'.join(level)!r}" for level in zip(*values, strict=True))

    def rows(self, sample: Sample) -> tuple[Array, Array, Array]:
        """The prediction, its standard error and its status, for complete rows."""
        model, design, solution = self.model, self.model.design, self.model.solution
        scope = Scope(sample.columns, sample.size, design.learned, len(solution.basis.refined) > 0)
        status = np.zeros(sample.size, np.uint8)
        for name in design.formula.inputs:
            if name in design.recipe.numbers:
                (low, high), values = model.range_of(name), sample.columns[name]
                status |= (values < low) | (values > high)
        for node in (*design.formula.predictors, *design.formula.offsets):
            if node.op != "name":
                require_finite(node, scope, sample)
        cells = design.cells(scope, sample.batch.large, response=False)
        unseen = np.any([codes < 0 for codes in cells.codes], axis=0)
        cells.codes = [np.maximum(codes, 0) for codes in cells.codes]
        block = Block.working(cells, design.layout, solution.basis)
        if model.absorbed is not None:
            return _with_effects(model, model.absorbed, block, sample, status, unseen)
        if solution.null.size:
            status[~estimable_rows(model, cells)] = STATUSES.index("not_estimable")
        status[unseen] = STATUSES.index("unseen_level")
        resid, variance = block.times_and_norms(solution.vector, self.classical)
        if not self.robust:
            return -resid, model.sigma * np.sqrt(variance), status
        more, less, hidden = (
            0.0 if form is None else block.times_and_norms(solution.vector, form)[1] for form in self.robust
        )
        return -resid, model.sigma * self.covariance.spread_of(more - less, variance, hidden), status


def _with_effects(
    model: Model, absorbed: Absorbed, block: Block, sample: Sample, status: Array, unseen: Array
) -> tuple[Array, Array, Array]:
    """The effects' own variance is unknown, so these predictions have no standard error."""
    solution, (fits, unknown, apart) = model.solution, absorbed.totals(sample)
    if solution.null.size:
        missed = np.abs(block.transform(solution.basis.to_working(solution.null)) - fits[1:])
        slack = solution.scales @ solution.tolerances + 1e-7 * np.max(
            [np.abs(own[:, 1:]).max(axis=0) for own in absorbed.fits], axis=0
        )
        apart |= (missed > slack[:, None]).any(axis=0)
    status[apart] = STATUSES.index("not_estimable")
    status[unseen | unknown] = STATUSES.index("unseen_level")
    return fits[0] - block.times(solution.vector), np.full(sample.size, np.nan), status


def estimable_rows(model: Model, cells: Cells) -> Array:
    """Whether each row obeys the dependences that the fitted rows obeyed."""
    solution, layout = model.solution, model.design.layout
    values = [None if value is None else rounded(value) for value in cells.values]
    sizes = [None if value is None else np.abs(value) for value in values]
    raw, size = (Block.raw(replace(cells, values=v), layout) for v in (values, sizes))
    return np.asarray(
        (np.abs(raw.transform(solution.null)) <= size.transform(solution.tolerances)).all(axis=0)
    )


@dataclass(frozen=True, eq=False)
class Prediction:
    """One call's worth of options. Called on a batch, it gives that batch's columns."""

    predictor: Predictor
    interval: Interval
    critical: float
    weights: str | float  # of the new rows, for a prediction interval
    back: BackTransform | None = None
    # For each batch with gaps: its count of each status, and the columns or levels to blame.
    gaps: list[tuple[Array, dict[str, list[str]]]] = field(default_factory=list)

    def request(self) -> Request:
        model = self.predictor.model
        recipe, solution = model.design.recipe, model.solution
        kinds = {name: recipe.kinds[name] for name in recipe.formula.inputs}
        weights: Mapping[str, Kind] = {self.weights: NUMBER} if isinstance(self.weights, str) else {}
        return Request(
            {**weights, **kinds}, recipe.work + 3 * (solution.null.shape[1] + len(solution.basis.refined))
        )

    def __call__(self, batch: Batch) -> Piece:
        model = self.predictor.model
        recipe = model.design.recipe
        inputs = replace(batch, columns={name: batch.columns[name] for name in recipe.formula.inputs})
        with np.errstate(all="ignore"):
            sample = select(recipe, inputs, weighted=False)
            found = self.predictor.rows(sample) if sample.size else (np.empty(0),) * 3
            prediction, std_error = sample.spread(found[0]), sample.spread(found[1])
            status = np.full(batch.size, STATUSES.index("missing"), np.uint8)
            status[slice(None) if sample.kept is None else sample.kept] = found[2]
            if status.max(initial=0) > 1:
                prediction[status > 1] = std_error[status > 1] = np.nan
                counts = np.bincount(status, minlength=len(STATUSES))
                unseen = (
                    list(self.predictor.strangers(sample)) if counts[STATUSES.index("unseen_level")] else []
                )
                self.gaps.append((counts, {"missing": list(sample.absent), "unseen_level": unseen}))
            result = {"prediction": prediction, "std_error": std_error}
            if self.interval:
                spread = std_error
                if self.interval == "prediction":
                    spread = np.sqrt(std_error**2 + model.sigma**2 / self._weights(batch))
                result |= {
                    "low": prediction - self.critical * spread,
                    "high": prediction + self.critical * spread,
                }
            if self.back is not None:
                result = self.back(result, self.interval)
        scale = (
            {} if self.back is None else {"scale": pl.Series([self.back.label]).new_from_index(0, batch.size)}
        )
        return {**result, "status": _STATUS_NAMES.gather(status), **scale}

    def shortfall(self) -> str:
        """What to warn of, after the batches so far."""
        causes = []
        for status, why in _REASONS.items():
            if count := sum(counts[STATUSES.index(status)] for counts, _ in self.gaps):
                blamed = sorted({name for _, names in self.gaps for name in names.get(status, ())})
                shown = ", ".join(blamed[:_NAMED] + (["..."] if len(blamed) > _NAMED else []))
                causes.append(f"{counted(count, 'row')} with {why}" + (shown and f" ({shown})"))
        said = [f"No prediction for {' and '.join(causes)}; see the status column."] if causes else []
        model = self.predictor.model
        if self.weights != self.weights:
            name = model.design.recipe.roles.weights
            said.append(
                f"A prediction interval needs each new row's weight: add the column {name!r}, or pass weights=."
            )
        return " ".join(said)

    def _weights(self, batch: Batch) -> Any:
        if not isinstance(self.weights, str):
            return self.weights
        weights = columns.numbers(batch.columns[self.weights], self.weights, NUMBER)
        return np.where(weights > 0, weights, np.nan)


def prepare(
    predictor: Predictor,
    source: Source,
    interval: Interval,
    level: float,
    weights: str | float | None,
    back: BackTransform | None,
) -> tuple[Prediction, Source]:
    """The work that predicts a batch of this source."""
    require_choice("interval", interval, (None, "confidence", "prediction"))
    if interval:
        predictor.model.refuse_absorbed(
            "An interval for a prediction", "Enter the effects as factors with C()."
        )
    recipe = predictor.model.design.recipe
    source = source.prepared(recipe.formula.inputs, every_row=True)
    for name in recipe.formula.inputs:
        source.require(name)
    if weights is None:
        fitted_with = recipe.roles.weights
        weights = 1.0 if fitted_with is None else fitted_with if source.find(fitted_with) else np.nan
    elif not isinstance(weights, str) and not (isinstance(weights, int | float) and weights > 0):
        raise LinmodError(f"weights must be a column's name or a positive number, not {weights!r}.")
    critical = float(t_critical(level, predictor.df))
    return Prediction(
        predictor, interval, critical, weights if interval == "prediction" else 1.0, back
    ), source

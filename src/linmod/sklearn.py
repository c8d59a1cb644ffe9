"""A stand-in for scikit-learn's LinearRegression."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError, import_extra
from linmod.formula.syntax import quoted
from linmod.passes.updating import with_unit_weights
from linmod.results.api import fit
from linmod.results.fit import Fit
from linmod.stats.coefficients import least_norm
from linmod.stats.diagnosing.collinearity import column_coordinates

_base = import_extra("sklearn.base", "sklearn")
_validation = import_extra("sklearn.utils.validation", "sklearn")

_INPUT = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_DENSE_CELLS = 2**22  # of a sparse matrix, made dense at once


class LinearRegression(_base.MultiOutputMixin, _base.RegressorMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """Least squares with scikit-learn's interface, and linmod's accuracy.

    `copy_X`, `tol` and `n_jobs` are accepted and have no effect: X is never changed, and the rank
    needs no tolerance. Where columns are dependent, `coef_` is the solution of least norm, as in
    scikit-learn. A pickled estimator holds no training rows.

    Attributes:
        fit_: The full `linmod.Fit`, or a list of them for several targets.
        coef_: The slopes.
        intercept_: The intercept.
        rank_: The rank of X, after centring if there is an intercept.
    """

    coef_: Array
    intercept_: Any
    _fits: list[Fit]

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_fits": list(map(_without_rows, state["_fits"]))} if "_fits" in state else state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> LinearRegression:
        """Fit one or several targets. `sample_weight` holds precision weights."""
        return self._learn(X, y, sample_weight, first=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> LinearRegression:
        """Add rows. The result equals one fit to all the rows so far, none of which are kept."""
        self._learn(X, y, sample_weight, first=not hasattr(self, "_fits"))
        self._fits = list(map(_without_rows, self._fits))
        return self

    def _learn(self, X: Any, y: Any, weights: Any, first: bool) -> LinearRegression:
        if self.positive:
            raise LinmodError(
                "positive=True is not plain least squares. Use scikit-learn's own LinearRegression."
            )
        X, y = _validation.validate_data(self, X, y, reset=first, multi_output=True, y_numeric=True, **_INPUT)
        targets = y.reshape(len(y), -1).T
        weights = None if weights is None else _checked_weights(weights, len(y))
        names = [
            str(name) for name in getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        ]
        response, weight = (
            next(stem + "_" * k for k in range(len(names) + 1) if stem + "_" * k not in names)
            for stem in ("y", "weight")
        )
        if not first and len(targets) != len(self._fits):
            raise LinmodError(f"y has {len(targets)} targets, but the earlier rows had {len(self._fits)}.")
        formula = f"{response} ~ {int(self.fit_intercept)} + {' + '.join(map(quoted, names))}"
        fits = []
        for k, target in enumerate(targets):
            weighted = weights is not None or (not first and self._fits[k]._model.design.recipe.roles.weights)
            extra = {response: target} | (
                {weight: np.ones(len(y)) if weights is None else weights} if weighted else {}
            )
            data = (
                partial(_dense_batches, X, names, extra)
                if hasattr(X, "toarray")
                else dict(zip(names, X.T, strict=True)) | extra
            )
            fits.append(
                fit(formula, data, weights=weight if weighted else None)
                if first
                else _weighable(self._fits[k], weighted and weight).update(data)
            )
        self._fits = fits
        coef = np.array([least_norm(own._model) for own in fits])
        slopes = coef[:, int(self.fit_intercept) :]
        intercepts = coef[:, 0] * self.fit_intercept
        self.coef_, self.intercept_ = (
            (slopes[0], float(intercepts[0])) if y.ndim == 1 else (slopes, intercepts)
        )
        self.rank_ = fits[0]._model.solution.rank - self.fit_intercept
        return self

    @property
    def fit_(self) -> Fit | list[Fit]:
        _validation.check_is_fitted(self)
        return self._fits[0] if self.coef_.ndim == 1 else list(self._fits)

    @property
    def singular_(self) -> Array:
        """The singular values of X, after centring if there is an intercept."""
        _validation.check_is_fitted(self)
        return np.linalg.svd(
            column_coordinates(self._fits[0]._model)[:, int(self.fit_intercept) :], compute_uv=False
        )

    def predict(self, X: Any) -> Array:
        """X @ coef_ + intercept_. For intervals and statuses, use `fit_.predict`."""
        _validation.check_is_fitted(self)
        return _validation.validate_data(self, X, reset=False, **_INPUT) @ self.coef_.T + self.intercept_


def _checked_weights(weights: Any, rows: int) -> Array:
    weights = np.full(rows, weights) if np.isscalar(weights) else weights
    weights = _validation.check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,) or not weights.any():
        raise LinmodError(f"sample_weight must hold a weight for each of the {rows:,} rows, not all zero.")
    return weights


def _without_rows(own: Fit) -> Fit:
    return replace(own, _model=own._model.without_rows())


def _weighable(own: Fit, weight: Any) -> Fit:
    """The fit, ready for rows with weights even if its own had none."""
    return (
        replace(own, _model=with_unit_weights(own._model, weight))
        if weight and not own._model.design.recipe.roles.weights
        else own
    )


def _dense_batches(X: Any, names: list[str], extra: dict[str, Array]) -> Any:
    step = max(_DENSE_CELLS // X.shape[1], 1)
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        yield dict(zip(names, X[rows].toarray(order="F").T, strict=True)) | {
            name: values[rows] for name, values in extra.items()
        }

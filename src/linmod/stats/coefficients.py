"""Estimates with their standard errors, tests and intervals."""

from typing import Any

import numpy as np

from linmod.core.wide import Array, Wide, rounded
from linmod.passes.model import Model
from linmod.stats.distributions import t_critical, t_p_value
from linmod.stats.variance.covariance import Covariance


def _shown(model: Model, values: Array) -> Array:
    solution = model.solution
    if solution.rank < len(values):
        values = np.where(solution.kept, values, np.nan)
    return values[model.hidden :]


def estimates(model: Model) -> Array:
    return _shown(model, model.solution.coef)


def standard_errors(model: Model, covariance: Covariance) -> Array:
    return _shown(model, model.sigma * covariance.spread(model.solution.root))


def covariance_matrix(model: Model, covariance: Covariance) -> Array:
    root = model.solution.root[model.hidden :] * model.sigma
    matrix = root @ root.T if covariance.meat is None else root @ covariance.meat @ root.T
    unknown = np.isnan(standard_errors(model, covariance))
    matrix[unknown] = matrix[:, unknown] = np.nan
    return (matrix + matrix.T) / 2


def linear_estimates(
    model: Model, covariance: Covariance, functions: Wide | Array
) -> tuple[Array, Array, Any]:
    """The estimates, standard errors and degrees of freedom of rows of the raw design; NaN if inestimable."""
    solution = model.solution
    estimate, rows = solution.linear(solution.basis.rows(functions).high)
    known = np.where(solution.estimable(rounded(functions)), 1.0, np.nan)
    return estimate * known, model.sigma * covariance.spread(rows) * known, covariance.df_of(rows)


def inference(estimate: Array, std_error: Array, df: Any, level: float) -> dict[str, Array]:
    """The columns of `tidy`. An exact fit has standard errors of 0, and nothing to test."""
    statistic = estimate / np.where(std_error > 0, std_error, np.nan)
    margin = t_critical(level, df) * std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "p_value": t_p_value(statistic, df),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def tidy(model: Model, covariance: Covariance, level: float = 0.95) -> dict[str, Any]:
    df = covariance.df_of(None, "coefficients")
    columns = inference(estimates(model), standard_errors(model, covariance), df, level)
    return {"term": list(model.names), **columns, **({"df": df} if np.ndim(df) else {})}


def least_norm(model: Model) -> Array:
    """Of all the solutions that aliasing allows, the one whose slopes are shortest."""
    coef = model.solution.coef
    null = model.solution.null[: model.design.p]
    skip = int(model.design.formula.intercept)
    return coef - null @ np.linalg.lstsq(null[skip:], coef[skip:], rcond=0)[0] if null.size else coef

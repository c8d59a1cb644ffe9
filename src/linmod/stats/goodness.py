"""The figures that describe a whole fit."""

from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.passes.model import Model
from linmod.stats.variance.covariance import Covariance


def explained(model: Model, with_rows: bool = False) -> tuple[Array, Array | None]:
    """The effects of all that the model adds to a constant, and if asked their rows of Q."""
    solution = model.solution
    if solution.constant is None or model.design.formula.intercept:
        skip = int(solution.constant is not None)
        return solution.effects[skip:], np.eye(solution.rank)[skip:] if with_rows else None
    ones = solution.coordinates(solution.constant[:, None])
    rows = np.linalg.qr(ones, mode="complete")[0][:, 1:].T
    centred = -solution.constant * (ones[:, 0] @ solution.effects) / solution.weight
    centred[len(solution.coef)] = 1.0
    return rows @ solution.coordinates(centred[:, None])[:, 0], rows


def regression_squares(model: Model) -> float:
    """SSR, or 0 if the response varies by no more than its rounding."""
    solution, effects = model.solution, explained(model)[0]
    noise = (solution.scales * solution.rounding)[model.design.p] ** 2 * solution.weight
    return 0.0 if not solution.sse and effects @ effects <= noise else float(effects @ effects)


def log_likelihood(nobs: Any, sse: Any, log_weights: Any = 0.0) -> Any:
    """Of normal errors at the maximum; undefined for an exact fit."""
    variance = np.where(np.greater(sse, 0), sse, np.nan) / nobs
    return 0.5 * (log_weights - nobs * (np.log(2 * np.pi * variance) + 1))


def figures(
    nobs: Any, parameters: Any, constant: int, ssr: Any, sse: Any, log_weights: Any
) -> dict[str, Any]:
    """All that follows from the sums of squares, for one fit or an array of them.

    As in R, sigma counts as a parameter in AIC and BIC.
    """
    df_resid, sst = np.maximum(nobs - parameters, 0), ssr + sse
    variance = sse / np.where(df_resid > 0, df_resid, np.nan)
    total = np.where(sst > 0, sst, np.nan)
    log_lik = log_likelihood(nobs, sse, log_weights)
    return {
        "nobs": nobs,
        "df_model": parameters - constant,
        "df_resid": df_resid,
        "sigma": np.sqrt(variance),
        "rmse": np.sqrt(sse / nobs),
        "r2": ssr / total,
        "adj_r2": 1 - variance * (nobs - constant) / total,
        "statistic": np.nan,
        "p_value": np.nan,
        "sst": sst,
        "ssr": ssr,
        "sse": sse,
        "log_lik": log_lik,
        "aic": 2 * (parameters + 1) - 2 * log_lik,
        "bic": np.log(nobs) * (parameters + 1) - 2 * log_lik,
    }


def overall_test(model: Model, covariance: Covariance) -> tuple[float, float, float]:
    """F, its denominator df and its p-value, against a constant or the absorbed effects alone."""
    return covariance.wald(*explained(model, covariance.meat is not None), model.sigma, "overall")


def glance(model: Model, covariance: Covariance) -> dict[str, Any]:
    solution, ssr = model.solution, regression_squares(model)
    constant, within = int(solution.constant is not None), ssr + solution.sse
    between = max(model.absorbed.total - within, 0.0) if model.absorbed else 0.0
    found = figures(
        int(model.account.nobs),
        model.parameters,
        constant,
        ssr + between,
        solution.sse,
        model.account.log_weights,
    )
    found["df_model"] = solution.rank - constant
    found["statistic"], _, found["p_value"] = overall_test(model, covariance)
    if model.absorbed:
        found["within_r2"] = ssr / within if within else np.nan
    return {name: np.asarray(value).item() for name, value in found.items()}

"""The plug-in protocol of the package maketables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from linmod.sources.base import table
from linmod.stats import coefficients

if TYPE_CHECKING:
    from linmod.results.fit import Fit

_COLUMNS = {
    "estimate": "b",
    "std_error": "se",
    "statistic": "t",
    "p_value": "p",
    "conf_low": "ci95l",
    "conf_high": "ci95u",
}
_STATISTICS = {
    "N": "nobs",
    "r2_within": "within_r2",
    "ll": "log_lik",
    "fvalue": "statistic",
    "f_pvalue": "p_value",
}


def coefficient_table(fit: Fit) -> Any:
    return (
        table(coefficients.tidy(fit._model, fit._covariance), pandas=True)
        .set_index("term")
        .rename(columns=_COLUMNS)
    )


def statistic(fit: Fit, key: str) -> Any:
    covariance = fit._covariance
    own = {"se_type": covariance.label, "n_clusters": int(covariance.df) + 1 if covariance.cluster else None}
    return own[key] if key in own else fit.glance().get(_STATISTICS.get(key, key))

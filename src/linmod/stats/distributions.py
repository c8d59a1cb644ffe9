"""Tail areas and quantiles. Each p-value comes from the survival function, so small ones keep their digits."""

from numbers import Real
from typing import Any

import numpy as np

from linmod.errors import LinmodError


def _special() -> Any:
    import scipy.special

    return scipy.special


def t_p_value(statistic: Any, df: Any) -> Any:
    """Two-sided."""
    return 2 * _special().stdtr(df, -np.abs(statistic))


def t_critical(level: float, df: Any) -> Any:
    """The multiple of the standard error that makes a two-sided interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise LinmodError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    distinct, back = np.unique(df, return_inverse=True) if np.ndim(df) else (df, ())
    return -_special().stdtrit(distinct, (1 - level) / 2)[back]


def f_p_value(statistic: Any, df: Any, df_resid: Any) -> Any:
    return _special().fdtrc(df, df_resid, statistic)


def chi2_p_value(statistic: Any, df: Any) -> Any:
    return _special().chdtrc(df, statistic)


def normal_quantile(share: Any) -> Any:
    return _special().ndtri(share)


def beta_tails(x: float, a: float, b: float) -> tuple[float, float]:
    """The areas below and above x."""
    return _special().betainc(a, b, x), _special().betaincc(a, b, x)


def beta_quantile(share: float, a: Any, b: Any) -> Any:
    return _special().betaincinv(a, b, share)

"""The covariance of the estimates, and the standard errors and Wald tests that follow from it.

It is held for the effects Q'y, as a multiple of sigma^2. The classical covariance is then the
identity, and every other kind is a well-scaled matrix near it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.errors import listing
from linmod.passes.model import Model
from linmod.stats.distributions import f_p_value

NO_VARIANCE = 1e-12  # a smaller share of the largest variance is rounding
BLIND = 1e-14  # the share of a function's squares that may lie in directions of unknown variance


@dataclass(frozen=True)
class Test:
    """A test's result. `df` is a number, or the numerator's and the denominator's for an F test."""

    name: str
    null: str
    statistic: float
    df: Any
    p_value: float
    note: str = ""

    __test__ = False  # not for pytest to collect

    def __repr__(self) -> str:
        from linmod.edges.summary import test_page

        return test_page(self).to_text()

    def _repr_html_(self) -> str:
        from linmod.edges.summary import test_page

        return test_page(self).to_html()


class Choice(NamedTuple):
    """The kind of covariance that is asked for."""

    kind: str
    cluster: tuple[str, ...]
    lags: int | None


@dataclass(frozen=True, eq=False)
class Covariance:
    df: float
    kind: str = "classical"
    cluster: tuple[str, ...] = ()
    lags: int | None = None
    label: str = "classical"
    meat: Array | None = None  # None for the identity
    blind: Array | None = None  # orthonormal directions whose variance the data cannot show
    satterthwaite: Any = None  # gives each function its own degrees of freedom
    notes: tuple[str, ...] = ()

    KNOWN = ("coefficients", "overall", "effects")

    @property
    def choice(self) -> Choice:
        return Choice(self.kind, self.cluster, self.lags)

    def spread(self, rows: Array) -> Array:
        """The standard error, in units of sigma, of each function given by its row of Q."""
        classical = np.einsum("ij,ij->i", rows, rows)
        if self.meat is None:
            return np.sqrt(classical)
        hidden = 0.0 if self.blind is None else ((rows @ self.blind) ** 2).sum(axis=1)
        return self.spread_of(np.einsum("ij,ij->i", rows @ self.meat, rows), classical, hidden)

    def spread_of(self, variance: Any, classical: Array, hidden: Any) -> Array:
        """The root of a robust variance, or NaN where it is unknown or mere rounding."""
        assert self.meat is not None
        floor = NO_VARIANCE * classical * self.meat.diagonal().max(initial=0.0)
        return np.sqrt(np.where((variance >= floor) & (hidden <= BLIND * classical), variance, np.nan))

    def df_of(self, rows: Any, known: str = "") -> Any:
        """The degrees of freedom of each function. `known` names the rows if they are among KNOWN."""
        if self.satterthwaite is None:
            return self.df
        return self.satterthwaite.known[known] if known else self.satterthwaite.df_of(rows)

    def wald(
        self, misses: Array, rows: Array | None, sigma: float, known: str = ""
    ) -> tuple[float, float, float]:
        """F, its denominator df and its p-value, for hypotheses with orthonormal rows of Q.

        The classical test does not need the rows. Under CR2 the df is the least among them.
        """
        count, df = len(misses), self.df
        if not count or not sigma > 0:
            return np.nan, df, np.nan
        scaled = misses / sigma
        if self.meat is not None and rows is not None:
            variances, axes = np.linalg.eigh(rows @ self.meat @ rows.T)
            if variances[0] <= NO_VARIANCE * self.meat.diagonal().max() or np.isnan(self.spread(rows)).any():
                return np.nan, df, np.nan
            scaled = scaled @ axes / np.sqrt(variances)
            df = float(np.min(self.df_of(rows, known)))
        statistic = float(scaled @ scaled / count)
        return statistic, df, float(f_p_value(statistic, count, df))


def directions(projector: Array) -> Array:
    """An orthonormal basis of the span of a projection matrix."""
    values, vectors = np.linalg.eigh(projector)
    return vectors[:, values > 0.5]


def unknown_errors(model: Model, covariance: Covariance, reason: str) -> Covariance:
    """The covariance, with a note on the coefficients that it leaves without a standard error."""
    solution = model.solution
    unknown = np.flatnonzero(np.isnan(covariance.spread(solution.root)) & solution.kept)
    names = [model.design.names[j] for j in unknown if j >= model.hidden]
    note = f"{covariance.kind} gives no standard error for {listing(names, quote=False)}: {reason}."
    return replace(covariance, notes=(*covariance.notes, note)) if names else covariance

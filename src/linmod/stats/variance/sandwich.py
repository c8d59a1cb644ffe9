"""Choosing a covariance, and the kinds that need no clusters.

In Q's coordinates the bread is the identity, so each estimator is only its meat: the sum of
s s' over the scores s = w e q of rows, clusters or windows (Zeileis 2006).
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linmod.core.products import Products
from linmod.core.runs import Run
from linmod.core.threads import quiet_blas
from linmod.core.wide import Array
from linmod.errors import LinmodError, counted, listing, require_whole, suggest
from linmod.passes.model import Model
from linmod.passes.rows import FULL_LEVERAGE, Rows, reduce_rows, working_layout
from linmod.sources.base import skipping_none
from linmod.stats.variance.clusters import clustered
from linmod.stats.variance.covariance import Choice, Covariance, directions, unknown_errors

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3", "HAC")
_SPELLINGS = {kind.lower(): kind for kind in KINDS} | {
    "robust": "HC3",
    "iid": "classical",
    "nonrobust": "classical",
}


def choose(kind: str | None, cluster: tuple[str, ...], lags: int | None) -> Choice:
    """The options, checked against each other before any row is read."""
    if kind is None:
        kind = "CR1" if cluster else "classical" if lags is None else "HAC"
    if not isinstance(kind, str) or kind.lower() not in _SPELLINGS:
        raise LinmodError(f"There is no vcov {kind!r}. {suggest(kind, [*KINDS, 'robust'])}")
    kind = _SPELLINGS[kind.lower()]
    if kind.startswith("CR") and not cluster:
        raise LinmodError(f"vcov {kind!r} needs cluster, the column of cluster labels.")
    if cluster and not kind.startswith("CR"):
        raise LinmodError(
            f"vcov {kind!r} does not use cluster. Choose CR1, CR2 or CR3, or leave cluster out."
        )
    if len(cluster) > (1 if kind in ("CR2", "CR3") else 2):
        raise LinmodError(
            f"cluster takes one column, or two for CR0 and CR1, not {listing(cluster)} for {kind}."
        )
    if lags is not None and kind != "HAC":
        raise LinmodError(f"lags goes with vcov 'HAC', not {kind!r}.")
    return Choice(kind, cluster, None if lags is None else require_whole("lags", lags, 0))


def covariance_of(model: Model, choice: Choice) -> Covariance:
    kind = choice.kind
    if kind == "classical":
        return Covariance(model.df_resid)
    if kind in ("HC2", "HC3", "CR2", "CR3"):
        model.refuse_absorbed(f"{kind} standard errors", "Use HC1 or CR1.")
    found = Covariance(model.df_resid, *choice, label=kind)
    with quiet_blas(model.account.rows, model.design.p):
        if choice.cluster:
            return clustered(model, found)
        if kind == "HAC":
            return _newey_west(model, found)
        found = replace(found, label=f"{kind} (robust to unequal variance)")
        return _heteroskedastic(model, found) if model.sigma > 0 else found


def in_q(model: Model, products: Products) -> Array:
    """Sums of w w' over rows w of the working basis, as sums of q q'."""
    inverse = model.solution.inverse
    return inverse.T @ products.gram(working_layout(model)) @ inverse


def leverage_power(kind: str) -> int:
    """HC0 weighs a row by e^2; HC2 and HC3 divide that by 1 - h and its square (MacKinnon and White 1985)."""
    return {"HC2": 1, "HC3": 2}.get(kind, 0)


def _row_sums(power: int, sigma: float, rows: Rows) -> tuple[Products, Products | None]:
    ratio, weights, alone = rows.scaled / sigma, rows.sample.weights, None
    squares = ratio * ratio
    if power:
        room = 1.0 - rows.leverage
        if rows.leverage.max() > FULL_LEVERAGE:
            full = rows.leverage > FULL_LEVERAGE
            room[full] = np.inf
            alone = rows.block.products(full * (1.0 if weights is None else weights))
        for _ in range(power):
            squares /= room
    return rows.block.products(squares if weights is None else squares * weights), alone


def _heteroskedastic(model: Model, covariance: Covariance) -> Covariance:
    power, merge = leverage_power(covariance.kind), skipping_none(Products.merge)
    sums, alone = reduce_rows(
        model,
        partial(_row_sums, power, model.sigma),
        lambda a, b: (a[0].merge(b[0]), merge(a[1], b[1])),
        leverage=power > 0,
    )
    scale = model.account.nobs / model.df_resid if covariance.kind == "HC1" else 1.0
    covariance = replace(covariance, meat=scale * in_q(model, sums))
    if alone is None:
        return unknown_errors(model, covariance, "the rows behind them are fitted exactly")
    blind = directions(in_q(model, alone))
    reason = f"they rest on {counted(blind.shape[1], 'row')} of leverage 1, which the fit passes through"
    return unknown_errors(model, replace(covariance, blind=blind), reason)


def _window_sums(scores: Array, lags: int) -> Array:
    """The sum of S S' over the sums S of every lags + 1 neighbouring scores.

    Divided by lags + 1 this has Bartlett's weights, at a cost that does not grow with the lag.
    """
    size = scores.shape[1]
    windows = np.empty((len(scores), size + lags))
    np.cumsum(scores, axis=1, out=windows[:, :size])
    windows[:, size:] = windows[:, size - 1 : size]
    windows[:, lags + 1 :] -= windows[:, : size - 1].copy()
    return windows @ windows.T / (lags + 1)


def _windows(inverse: Array, lags: int, rows: Rows) -> Run:
    precision, counts = rows.sample.precision, rows.sample.counts
    scores = rows.block.transform(inverse)
    scores *= rows.resid if precision is None else rows.resid * precision
    meat: Any = 0.0
    if counts is not None:  # in a long run of copies, the further windows are all alike
        copies = np.minimum(counts, lags + 1)
        meat = (scores * (counts - copies)) @ scores.T * (lags + 1)
        scores = np.repeat(scores, copies.astype(np.intp), axis=1)
    run = Run.of(partial(_window_sums, lags=lags), scores, lags + 1)
    return run._replace(sums=run.sums + meat)


def _newey_west(model: Model, covariance: Covariance) -> Covariance:
    """Newey and West (1987), over the rows in use in their order. The default lag is their 1994 rule of thumb."""
    nobs, lags = model.account.nobs, covariance.lags
    lags = min(int(4 * (nobs / 100) ** (2 / 9)), int(nobs) - 1) if lags is None else lags
    if lags >= nobs:
        raise LinmodError(f"lags must be less than the {nobs:,.0f} rows in use, not {lags:,}.")
    notes = (
        ["The lags run over the rows in use, closing the gaps left by the others."]
        if model.account.incomplete > 0
        else []
    )
    covariance = replace(covariance, lags=lags, label=f"HAC (Newey-West, lag {lags})", notes=tuple(notes))
    if not model.sigma > 0:
        return covariance
    inverse = model.solution.inverse / model.sigma
    found = reduce_rows(model, partial(_windows, inverse, lags), Run.join, width=4 * len(inverse))
    covariance = replace(covariance, meat=found.sums * nobs / model.df_resid)
    return unknown_errors(model, covariance, "the rows behind them are fitted exactly")

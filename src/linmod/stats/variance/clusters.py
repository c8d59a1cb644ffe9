"""Cluster-robust covariances. Each cluster is held as sums of size p or p by p, never as rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linmod.core import primitives
from linmod.core.wide import Array
from linmod.errors import LinmodError, listing
from linmod.passes.absorbed import Absorbed
from linmod.passes.model import Model
from linmod.passes.rows import FULL_LEVERAGE, Rows, reduce_rows
from linmod.sources.columns import missing
from linmod.sources.keys import Keyed, Keys, distinct, merge_each
from linmod.stats.goodness import explained
from linmod.stats.variance.covariance import Covariance, directions, unknown_errors

FEW_CLUSTERS = 40  # below about this many, CR1 rejects too often (Cameron and Miller 2015)
_MOST_NUMBERS = 10**8  # clusters times coefficients squared, for CR2 and CR3


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """CR2's degrees of freedom (Bell and McCaffrey 2002), from the eigensystem of each Q_g'Q_g.

    The eigensystems can give away single rows, so a saved model keeps only `known`.
    """

    known: dict[str, Array]  # for the coefficients, the overall test and the effects
    values: Array | None = None
    vectors: Array | None = None

    def df_of(self, rows: Array) -> Array:
        """With t_g = H_g (I - H_g)^(-1/2) c and d_g = c' H_g c for the function c,
        df = (sum d_g)^2 / (sum d_g^2 + the sum over g != h of (t_g . t_h)^2)."""
        if self.values is None or self.vectors is None:
            raise LinmodError("CR2's degrees of freedom need the rows. Supply them: fit.with_data(data).")
        stretch, df = self.values / np.sqrt(1 - self.values), np.empty(len(rows))
        for i, row in enumerate(rows):
            parts = row @ self.vectors
            d = (self.values * parts**2).sum(axis=1)
            t = np.einsum("gij,gj->gi", self.vectors, stretch * parts)
            spread = d @ d + ((t.T @ t) ** 2).sum() - ((t**2).sum(axis=1) ** 2).sum()
            df[i] = d.sum() ** 2 / spread if spread > 0 else np.nan
        return df


def _codes(rows: Rows, names: tuple[str, ...]) -> tuple[Array, Keys]:
    columns = [rows.sample.raw(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if (absent := missing(column)) is not None:
            raise LinmodError(
                f"The cluster label {name!r} is missing in {rows.sample.row_name(int(absent.argmax()))}. "
                f"Fit again with cluster={name!r}, which leaves such rows out."
            )
    return distinct(columns)


def _scores(ways: list[tuple[str, ...]], absorbed: Absorbed | None, rows: Rows) -> list[Any]:
    """The sums of scores for each way of clustering, then how absorbed effects nest in the clusters."""
    weights, found = rows.sample.weights, []
    for names in ways:
        codes, keys = _codes(rows, names)
        sums = rows.block.sums(rows.resid if weights is None else rows.resid * weights, codes, len(keys[0]))
        found.append(Keyed(keys, sums))
    return found + absorbed.nesting(rows.sample, ways[-1]) if absorbed else found


def _cluster_products(names: tuple[str, ...], inverse: Array, rows: Rows) -> list[Keyed]:
    """The upper triangle of [e Q]' [e Q] in each cluster."""
    (codes, keys), rank = _codes(rows, names), inverse.shape[1]
    _refuse_too_large(len(keys[0]), rank)
    columns = [rows.resid, *rows.block.transform(inverse)]
    pairs = np.column_stack(np.triu_indices(rank + 1)) + 1
    sample = rows.sample
    sums = primitives.add_by_code(
        columns, np.zeros(rank + 1), sample.weights, pairs, codes, len(keys[0]), sample.batch.large
    )
    return [Keyed(keys, sums)]


def _refuse_too_large(clusters: int, rank: int) -> None:
    if clusters * rank**2 > _MOST_NUMBERS:
        raise LinmodError(
            f"CR2 and CR3 are limited to {_MOST_NUMBERS:,} for clusters times coefficients squared, and here "
            f"are {clusters:,} or more clusters and {rank:,} coefficients. Use CR1."
        )


def clustered(model: Model, covariance: Covariance) -> Covariance:
    names, kind, inverse = covariance.cluster, covariance.kind, model.solution.inverse
    source, rank = model.reread().source, model.solution.rank
    extra = {name: source.kind(name, label=True) for name in names}
    if kind in ("CR2", "CR3"):
        work = partial(_cluster_products, names, inverse)
    else:
        work = partial(_scores, [(name,) for name in names] + [names] * (len(names) - 1), model.absorbed)
    found = reduce_rows(model, work, merge_each, extra=extra, width=rank * (kind in ("CR2", "CR3")))
    counts = [len(keyed.sums) for keyed in found[: len(names)]]
    fewest = min(counts)
    if fewest < 2:
        raise LinmodError(
            f"{names[counts.index(1)]!r} has only one cluster. Clustered errors need two or more."
        )
    by = " and ".join(f"{name} ({count:,})" for name, count in zip(names, counts, strict=True))
    label = f"{kind}, clustered by {by}" + (", Satterthwaite df" if kind == "CR2" else "")
    advice = (
        "; vcov='CR2' allows for that"
        if kind in ("CR0", "CR1") and len(names) == 1 and not model.absorbed
        else ""
    )
    few = f"With so few clusters ({fewest}), clustered errors are uncertain, and often too small{advice}."
    covariance = replace(
        covariance, df=fewest - 1, label=label, notes=((few,) if fewest < FEW_CLUSTERS else ())
    )
    if not model.sigma > 0:
        return covariance
    if kind in ("CR2", "CR3"):
        return _adjusted(model, covariance, found[0].sums)
    # Liang and Zeger (1986). Two ways add, less their intersection (Cameron, Gelbach and Miller 2011).
    scores = (keyed.sums @ (inverse / model.sigma) for keyed in found[: 2 * len(names) - 1])
    meat = np.sum([sign * (s.T @ s) for sign, s in zip((1, 1, -1), scores, strict=False)], axis=0)
    if kind == "CR1":
        nobs, parameters = model.account.nobs, model.parameters
        if model.absorbed is not None:
            parameters = rank + model.absorbed.unnested_rank(names, found[2 * len(names) - 1 :]) - 1
        meat *= fewest / (fewest - 1) * (nobs - 1) / (nobs - parameters)
    covariance = replace(covariance, notes=(*covariance.notes, *_doubts(model, kind, found[0].sums, meat)))
    reason = "their scores cancel within every cluster"
    if len(names) == 2:
        reason = (
            "their two-way variance comes out negative or zero. Cluster by one of the two columns instead"
        )
    return unknown_errors(model, replace(covariance, meat=meat), reason)


def _doubts(model: Model, kind: str, scores: Array, meat: Array) -> Iterator[str]:
    """A column that lies within one cluster has a score of 0 there, whatever its true variance."""
    solution, p = model.solution, model.design.p
    silent = np.einsum("gj,gj->j", scores, scores)[:p] <= 1e-18 * solution.sse * solution.gram.diagonal()[:p]
    if names := [
        model.design.names[j]
        for j in np.flatnonzero(silent & solution.kept)
        if j >= model.design.formula.intercept
    ]:
        yield f"A single cluster decides {listing(names, quote=False)}, so those {kind} errors are far too small."
    if len(meat) < 1000 and np.linalg.eigvalsh(meat)[0] < -1e-9 * np.abs(meat).max():
        yield "The two-way covariance is negative in some directions, so some joint tests are undefined."


def _adjusted(model: Model, covariance: Covariance, sums: Array) -> Covariance:
    """With H = Q_g'Q_g, CR2 multiplies a cluster's score by (I - H)^(-1/2), and CR3 by (I - H)^(-1),
    which gives the change in the estimates when the cluster is left out (MacKinnon, Nielsen and Webb 2023)."""
    clusters, rank = len(sums), model.solution.rank
    _refuse_too_large(clusters, rank)
    products = np.zeros((clusters, rank + 1, rank + 1))
    products[(slice(None), *np.triu_indices(rank + 1))] = sums
    values, vectors = np.linalg.eigh(products[:, 1:, 1:], UPLO="U")
    alone = values > FULL_LEVERAGE  # directions that one cluster decides by itself
    values = np.where(alone, 0.0, np.maximum(values, 0.0))
    parts = np.einsum("gi,gij->gj", products[:, 0, 1:] / model.sigma, vectors) * ~alone
    scores = np.einsum(
        "gij,gj->gi", vectors, parts / (1 - values) ** (0.5 if covariance.kind == "CR2" else 1)
    )
    meat = scores.T @ scores * (1.0 if covariance.kind == "CR2" else (clusters - 1) / clusters)
    lone = vectors.mT[alone]
    covariance = replace(covariance, meat=meat, blind=directions(lone.T @ lone) if len(lone) else None)
    if covariance.kind == "CR2":
        exact = Satterthwaite({}, values, vectors)
        wanted = model.solution.root[model.hidden :], explained(model, True)[1], np.eye(rank)
        known = {
            name: exact.df_of(np.asarray(rows)) for name, rows in zip(Covariance.KNOWN, wanted, strict=True)
        }
        covariance = replace(covariance, satterthwaite=replace(exact, known=known))
    return unknown_errors(model, covariance, "a single cluster decides them")

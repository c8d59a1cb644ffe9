"""The residuals that the checks judge: those of an even sample of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from linmod.core.factor import orthonormalize
from linmod.core.wide import Array
from linmod.formula.design import Design
from linmod.formula.syntax import Node
from linmod.passes.excerpt import excerpt, sampled
from linmod.passes.model import Model
from linmod.passes.rows import Rows
from linmod.stats.diagnosing.influence import unit_roots
from linmod.stats.variance.covariance import Covariance

_MOST_ROWS, _MOST_NUMBERS = 50_000, 10**7  # in the sample
RUN = 100  # neighbouring rows that are sampled together


@dataclass(frozen=True, eq=False)
class Residuals:
    """The sampled rows, refitted among themselves and scaled to equal variance."""

    model: Model
    covariance: Covariance
    rows: dict[str, Any]
    q: Array  # orthonormal on the sample
    directions: Array  # of the coefficients, in q's coordinates
    e: Array

    @staticmethod
    def of(model: Model, covariance: Covariance) -> Residuals:
        design, source = model.design, model.reread().source
        extra = {name: source.kind(name, label=True) for name in covariance.cluster}
        size = max(min(_MOST_ROWS, _MOST_NUMBERS // design.p), 3 * design.p)
        run = 1 if design.recipe.roles.counts else RUN
        work = partial(_values, design, covariance.cluster)
        rows = sampled(excerpt(model, work, sample=size, run=run, with_q=True, leverage=False, extra=extra))
        q = rows.pop("q") * rows["root"][:, None]
        gram = q.T @ q
        inverse = orthonormalize(gram, 1e-9 * gram.diagonal())[1]
        q, e = q @ inverse, rows["e"] / model.sigma
        return Residuals(
            model, covariance, rows, q, unit_roots(model)[model.solution.kept] @ inverse, e - q @ (e @ q)
        )

    @property
    def df(self) -> int:
        return len(self.e) - self.q.shape[1]

    @cached_property
    def room(self) -> Array:
        return np.maximum(1 - np.einsum("ij,ij->i", self.q, self.q), 0.0)

    @cached_property
    def free(self) -> Array:
        """The rows that the fit does not pass through."""
        return self.room > 1e-8

    @cached_property
    def standard(self) -> Array:
        return self.e[self.free] / np.sqrt(self.room[self.free] * (self.e @ self.e) / self.df)

    @cached_property
    def axes(self) -> dict[Node | None, Array]:
        """What a curve or a changing spread is sought along: the fitted values (None) and each numeric predictor."""
        found = {None: self.rows["fitted"]} | {
            node: self.rows[node.key] for node in numeric_nodes(self.model.design)
        }
        scaled = {
            node: (x - x.mean()) / x.std() for node, x in found.items() if np.ptp(x) > 1e-12 * np.abs(x).max()
        }
        if (
            len(scaled) == 2
            and None in scaled
            and abs(np.prod(list(scaled.values()), axis=0).mean()) > 1 - 1e-9
        ):
            del scaled[None]
        return scaled


def numeric_nodes(design: Design) -> list[Node]:
    """The numeric predictors. One that has several columns is replaced by its argument."""
    parts = (part for strand in design.recipe.strands[1:-1] for part in strand.parts)
    return list(dict.fromkeys(node if k is None else node.args[0] for node, k in parts))[:200]


def _values(design: Design, cluster: tuple[str, ...], rows: Rows) -> dict[str, Any]:
    found: dict[str, Any] = {"e": rows.scaled, "root": rows.roots, "fitted": rows.fitted(design)}
    found |= {f"cluster {name}": rows.sample.raw(name) for name in cluster}
    found |= {
        node.key: codes for node, codes in zip(design.recipe.factors, rows.block.cells.codes, strict=True)
    }
    return found | {node.key: rows.scope.column(node) for node in numeric_nodes(design)}


def axis_label(node: Node | None) -> str:
    return "the fitted values" if node is None else node.label


def beyond(columns: Array, basis: Array) -> Array:
    """An orthonormal basis of what the columns add to an orthonormal basis."""
    left = columns - basis @ (basis.T @ columns)
    return left @ orthonormalize(left.T @ left, 1e-10 * np.einsum("ij,ij->j", columns, columns))[1]

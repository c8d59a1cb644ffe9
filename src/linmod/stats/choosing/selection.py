"""Choosing terms, from the full model's cross-products alone.

Every sub-model lies inside the full one, so it can be fitted to the coordinates of its columns
in Q: a problem with as many rows as the full model has coefficients.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from linmod.core.subsets import best_of_each_size, sure_size
from linmod.core.wide import Array
from linmod.errors import LinmodError, suggest
from linmod.formula.syntax import loosely
from linmod.formula.terms import term_label
from linmod.passes.model import Model
from linmod.stats.goodness import figures, regression_squares

MOST_TERMS = 60  # for a search with no limit on the size


@dataclass(frozen=True, eq=False)
class Candidates:
    """The terms that may come and go, after the intercept and the kept terms are projected out."""

    model: Model
    kept: list[int]
    free: list[int]
    columns: list[Array]  # for each free term, at unit length
    response: Array
    base_rank: int
    needs: Array  # needs[a, b]: free term a may be in only with free term b
    tolerance: float  # a shorter remainder of a column is a dependence

    @staticmethod
    def of(model: Model, keep: Sequence[str]) -> Candidates:
        design, solution = model.design, model.solution
        if not model.df_resid or not solution.sse:
            raise LinmodError(
                "The full model fits exactly, so criteria cannot rank models. Use fewer terms or more rows."
            )
        terms = [frozenset(term) for term in design.formula.terms]
        wanted = [terms[_term_named(model, name)] for name in keep]
        kept = [t for t, term in enumerate(terms) if any(term <= other for other in wanted)]
        free = [t for t in range(len(terms)) if t not in kept]
        spans = [_span(model, t, terms) for t in range(len(terms))]
        skip = int(design.formula.intercept)
        raw = np.hstack([np.empty((design.layout.width, 0)), *spans])
        coordinates = solution.coordinates(raw)[skip:]
        lengths = np.linalg.norm(coordinates, axis=0)
        sizes = (solution.scales * solution.weight**0.5) @ np.abs(raw)
        noise = 30 * solution.rounding.max() * sizes
        coordinates /= (
            np.where(lengths > noise, lengths, np.inf)
            if solution.null.size
            else np.where(lengths > 0, lengths, 1)
        )
        dependent = raw.shape[1] > solution.rank - skip
        tolerance = (
            float(np.clip((noise / np.where(lengths > noise, lengths, np.inf)).max(initial=0), 1e-10, 1e-4))
            * dependent
        )
        blocks = np.split(coordinates, np.cumsum([span.shape[1] for span in spans]), axis=1)
        base = _orthonormal([blocks[t] for t in kept], len(coordinates), tolerance)
        columns = [blocks[t] - base @ (base.T @ blocks[t]) for t in free]
        response = solution.effects[skip:] - base @ (base.T @ solution.effects[skip:])
        needs = np.array([[terms[b] < terms[a] for b in free] for a in free], bool).reshape(
            len(free), len(free)
        )
        base_rank = model.parameters - solution.rank + skip + base.shape[1]
        return Candidates(model, kept, free, columns, response, base_rank, needs, tolerance)

    def fitted(self, chosen: Iterable[int]) -> tuple[float, int, Array]:
        """The sse, the number of parameters and an orthonormal basis, with these free terms in."""
        basis = _orthonormal([self.columns[a] for a in chosen], len(self.response), self.tolerance)
        left = self.response - basis @ (basis.T @ self.response)
        return self.model.solution.sse + float(left @ left), self.base_rank + basis.shape[1], basis

    def terms(self, chosen: Iterable[int]) -> list[Any]:
        terms = self.model.design.formula.terms
        return [terms[t] for t in sorted([*self.kept, *(self.free[a] for a in chosen)])]


def _term_named(model: Model, name: str) -> int:
    labels = [term_label(term) for term in model.design.formula.terms]
    for t, label in enumerate(labels):
        if sorted(loosely(label).split(":")) == sorted(loosely(name).split(":")):
            return t
    raise LinmodError(f"The formula has no term {name!r} to keep. {suggest(name, labels)}")


def _span(model: Model, t: int, terms: Sequence[frozenset[Any]]) -> Array:
    """A term's columns as combinations of the design's. Where hierarchy does not hold its margins
    in the model, it has a column for every cell, as it would by itself."""
    design, recipe = model.design, model.design.recipe
    strands = [(s, strand) for s, strand in enumerate(recipe.strands) if strand.term == t]
    margins = [terms[t] - {recipe.factors[f]} for f in strands[0][1].contrasts]
    if all(margin in terms or (not margin and design.formula.intercept) for margin in margins):
        own = design.term_columns[t]
        return np.eye(design.layout.width, len(own), -int(own[0]) if len(own) else 0)
    return np.column_stack(
        [
            design.express(strand.parts, dict(zip(strand.factors, cell, strict=True)), s)
            for s, strand in strands
            for cell in product(*(range(len(design.levels[f])) for f in strand.factors))
        ]
    )


def _orthonormal(blocks: Sequence[Array], rows: int, tolerance: float) -> Array:
    columns = np.hstack([np.empty((rows, 0)), *blocks])
    if not tolerance or not columns.size:
        return np.linalg.qr(columns)[0]
    from scipy.linalg import qr

    basis, triangle, _ = qr(columns, mode="economic", pivoting=True)
    return basis[:, np.abs(triangle.diagonal()) > tolerance]


def search(candidates: Candidates, max_size: int | None, by_columns: bool = False) -> list[list[int]]:
    """The best set of free terms for each number of terms, or of columns."""
    count = len(candidates.free)
    most = count if max_size is None else min(count, max_size - len(candidates.kept))
    widths = np.array([block.shape[1] for block in candidates.columns], np.intp)

    def way() -> str:
        size = sure_size(widths) + len(candidates.kept)
        return f"Lower max_size ({size} will finish), keep some terms in with keep, or use stepwise."

    if most < 0:
        raise LinmodError(f"max_size must be at least the {len(candidates.kept)} kept terms.")
    if (most > 10 and count > MOST_TERMS) or (most > 2 and count > 8 * MOST_TERMS):
        raise LinmodError(
            f"An exact search of {count} terms is too large: the limit is {MOST_TERMS}. {way()}"
        )
    costs = np.maximum(widths, 1) if by_columns else np.ones(count, np.intp)
    matrix = np.column_stack([*candidates.columns, candidates.response])
    found = best_of_each_size(matrix, widths, costs, candidates.needs, most, candidates.tolerance)
    if found is None:
        raise LinmodError(f"An exact search of these {count} terms is too large to finish. {way()}")
    return ([[]] if candidates.kept else []) + found


def scores(candidates: Candidates, subsets: Sequence[Sequence[int]]) -> dict[str, Any]:
    model, solution = candidates.model, candidates.model.solution
    fits = [candidates.fitted(chosen)[:2] for chosen in subsets]
    sse = np.array([fit[0] for fit in fits])
    parameters = np.array([fit[1] for fit in fits])
    constant, nobs = int(model.design.formula.intercept), model.account.nobs
    total = solution.sse + (regression_squares(model) if constant else solution.effects @ solution.effects)
    total = model.absorbed.total if model.absorbed else total
    found = figures(nobs, parameters, constant, total - sse, sse, model.account.log_weights)
    terms = [candidates.terms(chosen) for chosen in subsets]
    return {
        "size": np.array([len(chosen) for chosen in terms]),
        "terms": [" + ".join(map(term_label, chosen)) for chosen in terms],
        "sse": sse,
        "adj_r2": found["adj_r2"],
        "cp": sse / model.sigma**2 - nobs + 2 * parameters,
        "aic": found["aic"],
        "bic": found["bic"],
    }


def step(candidates: Candidates, criterion: str) -> list[int]:
    """From the full model, make the best single addition or removal until none helps, as R's step does."""
    nobs = candidates.model.account.nobs
    needs = candidates.needs
    columns = candidates.columns
    price = 2.0 if criterion == "aic" else np.log(nobs)
    inside = np.ones(len(columns), bool)
    while True:
        chosen = np.flatnonzero(inside).tolist()
        sse, parameters, basis = candidates.fitted(chosen)
        moves = _removals(candidates, chosen, sse, parameters, basis)
        moves = {a: move for a, move in moves.items() if not needs[inside, a].any()}
        for a in np.flatnonzero(~inside & ~needs[:, ~inside].any(axis=1)).tolist():
            added = _orthonormal(
                [columns[a] - basis @ (basis.T @ columns[a])], len(basis), candidates.tolerance
            )
            if added.size:
                moves[a] = (
                    max(sse - ((added.T @ candidates.response) ** 2).sum(), candidates.model.solution.sse),
                    parameters + added.shape[1],
                )
        changes = {
            a: nobs * np.log(new / sse) + price * (count - parameters) for a, (new, count) in moves.items()
        }
        idle = [a for a, (_, count) in moves.items() if count == parameters]
        if not idle and min(changes.values(), default=0.0) > -1e-7:
            return chosen
        inside[idle[-1] if idle else min(changes, key=changes.__getitem__)] ^= True


def _removals(
    candidates: Candidates, chosen: list[int], sse: float, parameters: int, basis: Array
) -> dict[int, tuple[float, int]]:
    """The sse and the parameters without each term. One inverse serves all, unless columns are dependent."""
    widths = [candidates.columns[a].shape[1] for a in chosen]
    if not chosen or sum(widths) > basis.shape[1]:
        return {a: candidates.fitted(b for b in chosen if b != a)[:2] for a in chosen}
    inverse = np.linalg.inv(basis.T @ np.hstack([candidates.columns[a] for a in chosen]))
    effects, moves = basis.T @ candidates.response, {}
    for a, rows in zip(chosen, np.split(inverse, np.cumsum(widths)), strict=False):
        own = rows / np.linalg.norm(rows) if len(rows) == 1 else np.linalg.qr(rows.T)[0].T
        moves[a] = sse + float(((own @ effects) ** 2).sum()), parameters - len(rows)
    return moves

"""Comparing models and choosing among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from linmod.errors import LinmodError, require_choice, require_whole
from linmod.formula.recipe import Roles, recipe_of
from linmod.formula.terms import formula_of
from linmod.passes.fitting import fit_model
from linmod.results.api import fitted_model
from linmod.results.fit import Fit
from linmod.results.options import column_names, covariance_choice, strict
from linmod.sources.base import table
from linmod.stats.choosing import comparison, selection
from linmod.stats.choosing.selection import Candidates
from linmod.stats.variance import sandwich
from linmod.stats.variance.covariance import Choice


def require_fits(fits: Sequence[Any]) -> Sequence[Fit]:
    """The fits, which may also have come as one list."""
    fits = fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits
    if not fits or not all(isinstance(item, Fit) for item in fits):
        raise LinmodError("Give one or more fits, as linmod.fit returns them.")
    return fits


@strict
def compare(*fits: Fit) -> Any:
    """A row for each model: `model nobs df_resid sse r2 adj_r2 aic bic`, and the `statistic` and
    `p_value` of the F test against the row above, where one is nested in the other.

    AIC and BIC of `y` and of a transform such as `log(y)` are put on the scale of `y`.
    Fits to different rows are refused.
    """
    found = require_fits(fits)
    return found[0]._table(comparison.compare([f._model for f in found], [f._covariance for f in found]))


def _selected(candidates: Candidates, chosen: Sequence[int], how: str, choice: Choice) -> Fit:
    """The chosen terms, fitted to the full model's rows."""
    full = candidates.model
    recipe, terms = full.design.recipe, candidates.terms(chosen)
    if not terms and not recipe.formula.intercept:
        raise LinmodError("No term is worth keeping, and the formula has no intercept, so no model is left.")
    formula = formula_of(recipe.formula.keeping(terms))
    roles = Roles(*recipe.roles[:2], tuple(dict.fromkeys([*recipe.roles.others, *full.account.missing])))
    kinds = tuple(
        (n, kind)
        for n, kind in recipe.kinds.items()
        if n in formula.variables or n in (*roles[:2], *roles.others)
    )
    note = f"These terms were selected by {how} from the same rows, so p-values are optimistic and intervals too narrow."
    model = fit_model(recipe_of(formula, kinds, roles), full.reread().source)
    model = replace(model, notes=(*full.notes, note))
    return Fit(model, sandwich.covariance_of(model, choice))


def _candidates(
    formula: str, data: Any, keep: Any, weights: str | None, counts: str | None, choice: Choice
) -> Candidates:
    full = fitted_model(formula, data, weights, counts, choice.cluster)
    return Candidates.of(full, column_names("keep", keep))


@dataclass(frozen=True, eq=False, repr=False)
class Subsets:
    """The best model of each size, from `linmod.best_subsets`."""

    _candidates: Candidates
    _choice: Choice
    _max_size: int | None
    _subsets: list[list[int]]

    @cached_property
    def _scores(self) -> dict[str, Any]:
        return selection.scores(self._candidates, self._subsets)

    def _page(self) -> Any:
        from linmod.edges.summary import subsets_page

        return subsets_page(self._candidates.model, self._scores)

    def __repr__(self) -> str:
        return str(self._page())

    def _repr_html_(self) -> str:
        return self._page().to_html()

    def tidy(self) -> Any:
        """A row for each size: `size terms sse adj_r2 cp aic bic`."""
        return table(self._scores, self._candidates.model.pandas)

    @strict
    def best(self, criterion: Literal["aic", "bic", "cp", "adj_r2"] | int = "bic") -> Fit:
        """The fit of the best model by a criterion, or of a given size."""
        candidates, subsets, scores = self._candidates, self._subsets, self._scores
        sizes = scores["size"].tolist()
        require_choice("criterion", criterion, ("aic", "bic", "cp", "adj_r2", *sizes))
        if isinstance(criterion, int):
            return _selected(candidates, subsets[sizes.index(criterion)], "best subsets", self._choice)
        if any(block.shape[1] > 1 for block in candidates.columns):  # criteria count columns, not terms
            subsets = subsets + selection.search(candidates, self._max_size, by_columns=True)
            scores = selection.scores(candidates, subsets)
        winner = int(np.argmin(scores[criterion] * (-1 if criterion == "adj_r2" else 1)))
        return _selected(candidates, subsets[winner], f"best subsets ({criterion})", self._choice)


@strict
def best_subsets(
    formula: str,
    data: Any,
    *,
    keep: str | Sequence[str] | None = None,
    max_size: int | None = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
) -> Subsets:
    """The model with the least squared error for each number of terms, found exactly.

    Terms move whole, an interaction comes only with its parts, and every model uses the rows of
    the full one. The other options are those of `fit`.

    Args:
        keep: Terms that stay in every model.
        max_size: The largest number of terms to try.
    """
    max_size = None if max_size is None else require_whole("max_size", max_size, 1)
    choice = covariance_choice(vcov, cluster, lags)
    candidates = _candidates(formula, data, keep, weights, counts, choice)
    if not candidates.model.design.formula.terms:
        raise LinmodError("The formula has no terms to choose from.")
    return Subsets(candidates, choice, max_size, selection.search(candidates, max_size))


@strict
def stepwise(
    formula: str,
    data: Any,
    criterion: Literal["aic", "bic"] = "aic",
    *,
    keep: str | Sequence[str] | None = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
) -> Fit:
    """Drop and add terms one at a time from the full model, as R's `step` does, on the full model's rows.

    `keep` names terms that stay in. The other options are those of `fit`.
    """
    require_choice("criterion", criterion, ("aic", "bic"))
    choice = covariance_choice(vcov, cluster, lags)
    candidates = _candidates(formula, data, keep, weights, counts, choice)
    return _selected(
        candidates, selection.step(candidates, criterion), f"stepwise {criterion.upper()}", choice
    )

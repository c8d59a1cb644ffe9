"""Giving a model its rows back, or more of them."""

from dataclasses import replace

import numpy as np

from linmod.errors import LinmodError
from linmod.passes import updating
from linmod.passes.fitting import fit_model
from linmod.passes.model import Model
from linmod.passes.reread import changed
from linmod.passes.rows import require_unchanged
from linmod.sources.base import Request, Source
from linmod.sources.derived import Chain
from linmod.stats.variance import sandwich
from linmod.stats.variance.covariance import Covariance


def with_rows(model: Model, source: Source) -> Model:
    recipe = model.design.recipe
    source = source.prepared(recipe.kinds)
    if model.absorbed is not None:  # what the effects take from each column is not saved
        found = fit_model(recipe, source)
        if not np.array_equal(found.ranges.checksums, model.ranges.checksums) or not np.isclose(
            found.solution.sse, model.solution.sse, 1e-6, 0
        ):
            raise changed()
        return replace(found, notes=model.notes)
    found = replace(model, source=source, pandas=source.pandas)
    require_unchanged(found)
    rows = source.reduce(Request(recipe.kinds, recipe.work), lambda batch: batch.size, int.__add__)
    if rows != model.account.rows:
        raise changed()
    return found


def _needs_old_rows(model: Model, covariance: Covariance) -> str | None:
    if model.design.recipe.learners:
        return f"{model.design.recipe.learners[0].label} learns its constants from all the rows"
    if model.absorbed is not None:
        return "absorbed effects are estimated from all the rows"
    if covariance.kind != "classical":
        return f"{covariance.kind} errors need every row's new residual; with_vcov('classical') does not"
    return None


def update(model: Model, covariance: Covariance, more: Source) -> tuple[Model, Covariance]:
    more = more.prepared(model.design.recipe.kinds)
    recipe = updating.widened(model.design.recipe, more)
    reason = _needs_old_rows(model, covariance)
    both = model.source and Chain(model.source, model.account.rows, more)
    if reason is None:
        grown = replace(updating.updated(model, recipe, more), source=both)
    elif both is None:
        raise LinmodError(
            f"This update needs the old rows, because {reason}. Supply them first: fit.with_data(data)."
        )
    else:
        require_unchanged(model)
        grown = replace(
            fit_model(recipe, both), notes=tuple(dict.fromkeys([*model.notes, *more.notes(recipe.kinds)]))
        )
    return grown, sandwich.covariance_of(grown, covariance.choice)

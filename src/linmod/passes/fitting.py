"""From a recipe and a source to a model."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from linmod.core.basis import Basis
from linmod.core.solve import Solver
from linmod.core.threads import quiet_blas
from linmod.core.wide import Array
from linmod.errors import LinmodError, counted, listing
from linmod.formula.design import Design, Levels, design_of, ordered_levels
from linmod.formula.evaluate import Learned
from linmod.formula.recipe import Recipe
from linmod.passes import tally
from linmod.passes.account import Account, account_of
from linmod.passes.learn import learn
from linmod.passes.model import Model
from linmod.passes.reread import Rereader
from linmod.passes.sample import Selector, select
from linmod.passes.tally import Sums, Tally
from linmod.sources.base import Batch, Request, Source

_NUMERIC = re.compile(r" *[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)? *")
_MEASURE = re.compile(r"[-+]?\d[\d.,]*( ?[^\W\d]\D{0,7}| ?°\w?| ?%)")
_LEAST_SQUARE, _MOST_SQUARE = 1e-280, 1e280


def fit_model(recipe: Recipe, source: Source, notes: Sequence[str] = ()) -> Model:
    if recipe.formula.absorbed:
        from linmod.passes.absorbing import fit_absorbed  # with scipy.sparse, which is slow to load

        return fit_absorbed(recipe, source, notes)
    learned = learn_or_refuse(recipe, source, partial(select, recipe))
    account, sums = first_pass(recipe, source, partial(tally.tally_batch, recipe, learned))
    design, sums = freeze(recipe, learned, account, sums)
    gram, basis, squares = starting_point(design, sums)
    passes = Rereader.of(design, source, account, sums.ranges)
    solver = Solver(design.p, account.nobs, squares, sums.products.dense[0, 0], design.precision, passes)
    with quiet_blas(account.rows, design.p):
        solution = solver.solve(gram, basis)
    return Model(
        design, account, sums.ranges, solution, source, (*source.notes(recipe.kinds), *notes), source.pandas
    )


def learn_or_refuse(recipe: Recipe, source: Source, selector: Selector) -> Learned:
    learned = learn(recipe, source, selector) if recipe.learners else {}
    if learned is None:
        refuse_no_rows(recipe, source, selector)
    return learned


def refuse_no_rows(recipe: Recipe, source: Source, selector: Selector) -> NoReturn:
    request = Request(recipe.kinds, recipe.work)
    raise no_rows(source.reduce(request, lambda batch: account_of(selector(batch)), Account.merge))


def first_pass(recipe: Recipe, source: Source, work: Callable[[Batch], Tally]) -> tuple[Account, Sums]:
    found = source.reduce(Request(recipe.kinds, recipe.work), work, partial(tally.merge, recipe))
    if found is None or found.sums is None:
        raise no_rows(found and found.account)
    return found.account, found.sums


def no_rows(account: Account | None) -> LinmodError:
    if account is None:
        return LinmodError("The data has no rows.")
    worst = sorted(account.missing.items(), key=lambda item: -item[1])
    causes = [f"{name!r} is missing in {counted(count, 'row')}" for name, count in worst]
    if account.incomplete < account.rows:
        causes.append(f"{account.rows - account.incomplete:,} have no weight")
    return LinmodError(f"No rows are left of {account.rows:,}: {listing(causes, 8, quote=False)}.")


def freeze(recipe: Recipe, learned: Learned, account: Account, sums: Sums) -> tuple[Design, Sums]:
    """The design for the levels that were seen, and the sums with their levels in its order."""
    design = design_for(recipe, learned, account, sums.levels)
    return design, sums.with_levels(design.levels)


def design_for(recipe: Recipe, learned: Learned, account: Account, found: Levels) -> Design:
    levels = []
    for node, seen in zip(recipe.factors, found, strict=True):
        if node.op == "name":
            _refuse_false_factor(
                node.value, node.text, seen, account.nobs, bool(recipe.kinds[node.value].order)
            )
        levels.append(ordered_levels(node, seen, recipe.kinds))
    design = design_of(recipe, tuple(learned[node] for node in recipe.learners), tuple(levels))
    if not design.names:
        raise LinmodError("The model has no columns.")
    return design


def _refuse_false_factor(name: str, typed: str, levels: Sequence[str], nobs: float, declared: bool) -> None:
    """Text that is really an ID, or numbers spoiled by a stray word, must not turn into dummies."""
    words = [level for level in levels if not _NUMERIC.fullmatch(level)]
    units = {found[1] if (found := _MEASURE.fullmatch(level)) else None for level in levels}
    if len(levels) > 12 and len(units) == 1 and None not in units and not declared:
        raise LinmodError(
            f"{name!r} holds numbers with a unit, such as {levels[0]!r}. "
            f"Remove the unit, or write C({typed}) to use it as a factor."
        )
    spoiled = 0 < len(words) <= 0.2 * len(levels) and len(levels) >= 8
    if not declared and (
        spoiled or (not words and len(levels) > 12 and any("." in level for level in levels))
    ):
        raise LinmodError(
            f"{name!r} is text, though it mostly holds numbers{f', apart from {words[0]!r}' if words else ''}. "
            f"Convert it to numbers, or write C({typed}) to use it as a factor."
        )
    if nobs >= 8 and len(levels) > 0.9 * nobs:
        raise LinmodError(
            f"{name!r} has {len(levels):,} levels in {counted(nobs, 'row')}, so it looks like an ID. "
            f"Leave it out (as in 'y ~ . - {typed}'), or write C({typed}) to use it all the same."
        )


def starting_point(design: Design, sums: Sums) -> tuple[Array, Basis, Array]:
    """The first cross-products, their basis, and the raw columns' sums of squares.

    Columns may stay centred only where there is an intercept to take up the shift.
    """
    layout, products = design.layout, sums.products
    if not design.formula.intercept:
        products = products.about(np.zeros(len(products.centres)))
    gram, centres = products.gram(layout), np.zeros(layout.width)
    centres[layout.dense_places[1:]] = products.centres
    squares = gram.diagonal() + centres * (2 * gram[0] + centres * gram[0, 0])
    if not _LEAST_SQUARE < np.minimum.reduce(squares) <= np.maximum.reduce(squares) < _MOST_SQUARE:
        _refuse_out_of_range(design, sums, squares)
    return gram, Basis.centred(centres), squares


def _refuse_out_of_range(design: Design, sums: Sums, squares: Array) -> None:
    recipe, owners = design.recipe, design.layout.owners
    for column in np.flatnonzero(~(squares < _MOST_SQUARE)):
        raise tally.out_of_range(recipe, owners[column], "large")
    for column in np.flatnonzero((squares > 0) & (squares <= _LEAST_SQUARE)):
        raise tally.out_of_range(recipe, owners[column], "small")
    sizes = np.maximum(np.abs(sums.ranges.low), np.abs(sums.ranges.high))
    for name, at in recipe.numbers.items():
        if 0 < sizes[at] < _LEAST_SQUARE**0.5:
            raise LinmodError(f"The values of {name!r} are too small, all below 1e-140. Change their units.")

"""The saved fields of what was fitted: the design, and the account of its rows."""

from typing import Any

import numpy as np

from linmod.formula.design import Design, design_of
from linmod.formula.functions import call_of, column_count, inner_knots
from linmod.formula.recipe import Roles, recipe_of
from linmod.formula.syntax import Node
from linmod.formula.terms import formula_of
from linmod.formula.values import Kind
from linmod.passes.account import Account
from linmod.passes.model import Model
from linmod.passes.tally import Ranges
from linmod.results.storage.fields import Fields
from linmod.stats.notes import lost_levels


def design_fields(design: Design) -> dict[str, Any]:
    recipe = design.recipe
    seen = {level for levels in design.levels for level in levels}
    return {
        "formula": design.formula.text,
        "dot": list(design.formula.dot),
        "names": list(design.names),
        "columns": {
            name: {
                "kind": kind.name,
                "float32": kind.single,
                "order": list(kind.order if seen & set(kind.order) else ()),
            }
            for name, kind in recipe.kinds.items()
        },
        "weights": recipe.roles.weights,
        "counts": recipe.roles.counts,
        "others": list(recipe.roles.others),
        "constants": [list(design.learned[node]) for node in recipe.learners],
        "levels": [list(levels) for levels in design.levels],
    }


def _constant_count(node: Node) -> int:
    call = call_of(node)
    if call.function == "poly":
        return 2 * column_count(node) + 3
    if call.function in ("bs", "ns"):
        return 2 + inner_knots(node)
    return 2


def read_design(fields: Fields) -> Design:
    columns, kinds = fields.part("columns"), {}
    for name in columns.names():
        column = columns.part(name)
        kind = column.choice("kind", ("number", "boolean", "date", "text", "code"))
        kinds[name] = Kind(kind, column.get("float32", bool), column.texts("order"))
    formula = formula_of(fields.get("formula", str), fields.texts("dot"))
    roles = Roles(fields.optional("weights", str), fields.optional("counts", str), fields.texts("others"))
    recipe = recipe_of(formula, tuple(kinds.items()), roles)
    given = fields.items("constants", len(recipe.learners))
    levels = fields.items("levels", len(recipe.factors))
    constants = tuple(
        tuple(given.array(i, _constant_count(n)).tolist()) for i, n in enumerate(recipe.learners)
    )
    for node, knots in zip(recipe.learners, constants, strict=True):
        if call_of(node).function in ("bs", "ns") and not (
            knots[0] < knots[1] and knots[-2] < knots[-1] and list(knots) == sorted(knots)
        ):
            raise ValueError("its knots are out of order")
    for node, found in zip(recipe.learners, constants, strict=True):
        if call_of(node).function == "poly" and min(found[1], *found[2 + column_count(node) :]) <= 0:
            raise ValueError("its polynomials have no length")
    design = design_of(recipe, constants, tuple(levels.texts(i) for i in range(len(recipe.factors))))
    if not all(design.levels) or design.names != fields.texts("names"):
        raise ValueError("its names do not match its formula")
    return design


def row_fields(model: Model) -> dict[str, Any]:
    """The response's extremes are values of single rows that nothing needs, so they stay behind."""
    design, ranges = model.design, model.ranges
    wanted = np.array([name in design.formula.inputs for name in design.recipe.numbers])
    low, high = (np.where(wanted, ends, ranges.sums / model.account.nobs) for ends in ranges[:2])
    return model.account._asdict() | {
        "nobs": float(model.account.nobs),
        "lost": lost_levels(model),
        "gaps": list(model.account.gaps),
        "columns": {
            name: {
                "low": low[at],
                "high": high[at],
                "sum": ranges.sums[at],
                "checksum": f"{ranges.checksums[at]:x}",
            }
            for name, at in design.recipe.numbers.items()
        },
    }


def read_rows(fields: Fields, design: Design) -> tuple[Account, Ranges]:
    missing = fields.part("missing")
    lost = fields.part("lost")
    gaps = fields.items("gaps", 2)
    account = Account(
        rows=fields.count("rows"),
        used=fields.count("used"),
        nobs=fields.get("nobs", float),
        incomplete=fields.count("incomplete"),
        missing={name: missing.count(name) for name in missing.names()},
        lost={name: frozenset(lost.texts(name)) for name in lost.names()},
        gaps=(gaps.count(0), gaps.count(1)),
        log_weights=fields.get("log_weights", float),
    )
    if not 1 <= account.nobs < 2**62:
        raise ValueError("its number of rows is impossible")
    columns = [fields.part("columns").part(name) for name in design.recipe.numbers]
    low, high, sums = (np.array([c.get(key, float) for c in columns]) for key in ("low", "high", "sum"))
    return account, Ranges(
        low, high, sums, np.array([int(c.get("checksum", str), 16) for c in columns], np.uint64)
    )

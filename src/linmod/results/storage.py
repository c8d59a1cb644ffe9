"""The saved form of a model: versioned JSON with sums and constants, and no rows.

The fields are listed in docs/methods.md. A change to them needs a new version, and a migration.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from linmod.core.basis import Basis
from linmod.core.factor import orthonormalize
from linmod.core.solution import Solution
from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.design import Design, design_of
from linmod.formula.functions import call_of, column_count, spline_degree
from linmod.formula.recipe import Roles, recipe_of
from linmod.formula.syntax import Node
from linmod.formula.terms import formula_of
from linmod.formula.values import Kind
from linmod.passes.absorbed import Absorbed, effect_columns
from linmod.passes.model import Model
from linmod.passes.summary import Account, Ranges
from linmod.results.atomic import PathLike, replacing
from linmod.results.fields import Fields, packed
from linmod.sources.columns import level_names
from linmod.sources.index import Index
from linmod.stats.clusters import Satterthwaite
from linmod.stats.covariance import Covariance
from linmod.stats.notes import lost_levels

FORMAT, VERSION = "linmod-model", 1
MOST_BYTES = 256 * 2**20


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, allow_nan=False).encode()).hexdigest()


def save(path: PathLike, model: Model, covariance: Covariance, smearing: float | None) -> None:
    content = {
        "design": _design_fields(model.design),
        "rows": _row_fields(model),
        "solution": _solution_fields(model.solution),
        "covariance": _covariance_fields(covariance),
        "absorbed": model.absorbed and _absorbed_fields(model.absorbed),
        "smearing": smearing,
        "notes": list(model.notes),
    }
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _digest(content), "model": content})
    if len(text) > MOST_BYTES:
        raise LinmodError(f"The model would be larger than {MOST_BYTES >> 20} MB, the limit for a saved one.")
    with replacing(path, model.source.paths if model.source else ()) as file:
        file.write(text.encode())


def load(path: PathLike) -> tuple[Model, Covariance, float | None]:
    name = os.fspath(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise LinmodError(
                    f"{name} is larger than {MOST_BYTES >> 20} MB, the limit for a saved model."
                )
            raw = file.read(MOST_BYTES)
    except OSError as error:
        raise LinmodError(f"Cannot read {name}: {error.strerror}.") from error
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise LinmodError(f"{name} is damaged, or is not a linmod model: it is not valid JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LinmodError(f"{name} is not a linmod model. Write one with fit.save() or --save.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise LinmodError(
            f"{name} has format version {version}, from a newer linmod. This one reads up to {VERSION}; upgrade it."
        )
    try:
        if version != VERSION or document["sha256"] != _digest(document["model"]):
            raise ValueError("its content does not match its version and checksum")
        with np.errstate(all="raise", under="ignore"):
            return _read(Fields(document["model"]))
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise LinmodError(f"{name} is damaged: {error}. Save the model again.") from error


def _read(fields: Fields) -> tuple[Model, Covariance, float | None]:
    design = _read_design(fields.part("design"))
    account, ranges = _read_rows(fields.part("rows"), design)
    solution = _read_solution(fields.part("solution"), design)
    absorbed = _read_absorbed(fields.part("absorbed"), design, solution) if design.formula.absorbed else None
    model = Model(design, account, ranges, solution, None, fields.texts("notes"), absorbed=absorbed)
    return model, _read_covariance(fields.part("covariance"), model), fields.optional("smearing", float)


def _design_fields(design: Design) -> dict[str, Any]:
    recipe, seen = design.recipe, {level for levels in design.levels for level in levels}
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
        return 2 + column_count(node) - (1 if call.function == "ns" else spline_degree(call))
    return 2


def _read_design(fields: Fields) -> Design:
    columns, kinds = fields.part("columns"), {}
    for name in columns.names():
        column = columns.part(name)
        kind = column.choice("kind", ("number", "boolean", "date", "text", "code"))
        kinds[name] = Kind(kind, column.get("float32", bool), column.texts("order"))
    formula = formula_of(fields.get("formula", str), fields.texts("dot"))
    roles = Roles(fields.optional("weights", str), fields.optional("counts", str), fields.texts("others"))
    recipe = recipe_of(formula, tuple(kinds.items()), roles)
    given, levels = (
        fields.items("constants", len(recipe.learners)),
        fields.items("levels", len(recipe.factors)),
    )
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


def _row_fields(model: Model) -> dict[str, Any]:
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


def _read_rows(fields: Fields, design: Design) -> tuple[Account, Ranges]:
    missing, lost, gaps = fields.part("missing"), fields.part("lost"), fields.items("gaps", 2)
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


def _solution_fields(solution: Solution) -> dict[str, Any]:
    basis = solution.basis
    return {
        "coef": solution.coef.tolist(),
        "aliased": np.flatnonzero(~solution.kept).tolist(),
        "sse": solution.sse,
        "weight": float(solution.weight),
        "centres": basis.centres.tolist(),
        "refined": basis.refined.tolist(),
        "recipes": packed(basis.recipes),
        "gram": packed(np.triu(solution.gram)),
        "vector": solution.vector.tolist(),
        "null": packed(solution.null),
        "scales": solution.scales.tolist(),
        "constant": None if solution.constant is None else solution.constant.tolist(),
    }


def _symmetric(upper: Array) -> Array:
    return upper + np.triu(upper, 1).T


def _read_solution(fields: Fields, design: Design) -> Solution:
    p, width = design.p, design.layout.width
    aliased, refined = fields.positions("aliased", p), fields.positions("refined", width)
    basis = Basis(fields.array("centres", width), refined, fields.matrix("recipes", width, len(refined)))
    gram, floor = _symmetric(fields.matrix("gram", width, width)), np.zeros(p)
    floor[aliased] = np.inf
    kept, top = orthonormalize(gram[:p, :p], floor)
    sse, weight = fields.get("sse", float), fields.get("weight", float)
    spans = fields.optional("constant", list) is not None
    if (
        kept.sum() != p - len(aliased)
        or sse < 0
        or weight <= 0
        or (design.formula.intercept and not (spans and kept[0]))
    ):
        raise ValueError("its cross-products are impossible")
    inverse = np.vstack([top, np.zeros((width - p, top.shape[1]))])
    return Solution(
        basis=basis,
        gram=gram,
        kept=kept,
        inverse=inverse,
        root=basis.to_raw(inverse)[:p],
        vector=fields.array("vector", width),
        coef=fields.array("coef", p),
        sse=sse,
        null=fields.matrix("null", width, len(aliased)),
        weight=weight,
        scales=fields.array("scales", width),
        rounding=design.precision.rounding,
        constant=fields.array("constant", width) if spans else None,
    )


def _covariance_fields(covariance: Covariance) -> dict[str, Any]:
    meat, blind, found = covariance.meat, covariance.blind, covariance.satterthwaite
    return {
        "kind": covariance.kind,
        "label": covariance.label,
        "df": float(covariance.df),
        "cluster": list(covariance.cluster),
        "lags": covariance.lags,
        "meat": None if meat is None else packed(np.triu(meat)),
        "blind_count": 0 if blind is None else blind.shape[1],
        "blind": None if blind is None else packed(blind),
        "satterthwaite": None
        if found is None
        else {k: np.nan_to_num(df).tolist() for k, df in found.known.items()},
        "notes": list(covariance.notes),
    }


def _read_covariance(fields: Fields, model: Model) -> Covariance:
    rank, blind = model.solution.rank, fields.count("blind_count")
    if blind > rank:
        raise ValueError("its covariance does not match its rank")
    satterthwaite = None
    if fields.optional("satterthwaite", dict):
        sizes = len(model.names), rank - (model.solution.constant is not None), rank
        known = {
            name: fields.part("satterthwaite").array(name, n)
            for name, n in zip(Covariance.KNOWN, sizes, strict=True)
        }
        satterthwaite = Satterthwaite({name: np.where(df > 0, df, np.nan) for name, df in known.items()})
    return Covariance(
        satterthwaite=satterthwaite,
        df=fields.get("df", float),
        kind=fields.get("kind", str),
        cluster=fields.texts("cluster"),
        lags=fields.optional("lags", int),
        label=fields.get("label", str),
        meat=_symmetric(fields.matrix("meat", rank, rank)) if fields.optional("meat", dict) else None,
        blind=fields.matrix("blind", rank, blind) if blind else None,
        notes=fields.texts("notes"),
    )


def _absorbed_fields(absorbed: Absorbed) -> dict[str, Any]:
    effects = [
        {
            "levels": [level_names(key) for key in index.keys],
            "links": links.tolist(),
            "fits": fits.ravel().tolist(),
        }
        for index, links, fits in zip(absorbed.indexes, absorbed.links, absorbed.fits, strict=True)
    ]
    return {
        "singletons": absorbed.singletons,
        "rank": absorbed.rank,
        "total": absorbed.total,
        "effects": effects,
    }


def _read_absorbed(fields: Fields, design: Design, solution: Solution) -> Absorbed:
    columns, indexes, links, fits = effect_columns(design.formula), [], [], []
    for k, names in enumerate(columns):
        effect = fields.items("effects", len(columns)).part(k)
        keys = [effect.items("levels", len(names)).texts(j) for j in range(len(names))]
        if not 0 < (size := len(set(zip(*keys, strict=True)))) == len(keys[0]):
            raise ValueError("its absorbed levels repeat")
        indexes.append(Index(tuple(pl.Series(key) for key in keys)))
        links.append(effect.array("links", size))
        fits.append(effect.array("fits", size * (1 + solution.null.shape[1])).reshape(size, -1))
    if not 0 < fields.count("rank") <= sum(map(len, indexes)):
        raise ValueError("its absorbed rank is impossible")
    return Absorbed(
        columns,
        indexes,
        fields.count("singletons"),
        fields.count("rank"),
        fields.get("total", float),
        links,
        fits,
    )

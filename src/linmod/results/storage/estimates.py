"""The saved fields of what was estimated: the solution, its covariance and the absorbed effects."""

from typing import Any

import numpy as np
import polars as pl

from linmod.core.basis import Basis
from linmod.core.factor import orthonormalize
from linmod.core.solution import Solution
from linmod.formula.design import Design
from linmod.passes.absorbed import Absorbed, effect_columns
from linmod.passes.model import Model
from linmod.results.storage.fields import Fields, packed, symmetric
from linmod.sources.columns import level_names
from linmod.sources.index import Index
from linmod.stats.variance.clusters import Satterthwaite
from linmod.stats.variance.covariance import Covariance


def solution_fields(solution: Solution) -> dict[str, Any]:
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


def read_solution(fields: Fields, design: Design) -> Solution:
    p, width = design.p, design.layout.width
    aliased = fields.positions("aliased", p)
    refined = fields.positions("refined", width)
    basis = Basis(fields.array("centres", width), refined, fields.matrix("recipes", width, len(refined)))
    gram, floor = symmetric(fields.matrix("gram", width, width)), np.zeros(p)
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


def covariance_fields(covariance: Covariance) -> dict[str, Any]:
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


def read_covariance(fields: Fields, model: Model) -> Covariance:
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
        meat=symmetric(fields.matrix("meat", rank, rank)) if fields.optional("meat", dict) else None,
        blind=fields.matrix("blind", rank, blind) if blind else None,
        notes=fields.texts("notes"),
    )


def absorbed_fields(absorbed: Absorbed) -> dict[str, Any]:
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


def read_absorbed(fields: Fields, design: Design, solution: Solution) -> Absorbed:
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

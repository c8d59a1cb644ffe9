"""Observations that are alone in a level, which their effect fits exactly (Correia 2015)."""

from collections.abc import Sequence

import numpy as np

from linmod.core.effects.tables import tabulate
from linmod.core.wide import Array


def without_singletons(codes: Sequence[Array], sizes: Sequence[int], counts: Array | None) -> Array | None:
    """Which cells remain when singletons are dropped, again and again; None for all.
    A level with one cell left knows it by the sum of its cells' numbers, so each round is short."""
    factors = list(zip(codes, sizes, strict=True))
    totals = [tabulate(own, None, (size, 1), counts)[:, 0] for own, size in factors]
    lonely = [np.flatnonzero(total == 1) for total in totals]
    if not any(map(len, lonely)):
        return None
    keep, numbers = np.ones(len(codes[0]), bool), np.arange(len(codes[0]), dtype=float)
    sums = [np.bincount(own, numbers, size) for own, size in factors]
    while any(map(len, lonely)):
        found = np.concatenate([own[levels] for own, levels in zip(sums, lonely, strict=True)])
        cells = np.unique(found).astype(np.intp)
        keep[cells] = False
        for k, own in enumerate(codes):
            levels = own[cells]
            np.subtract.at(totals[k], levels, 1)
            np.subtract.at(sums[k], levels, cells)
            lonely[k] = levels[totals[k][levels] == 1]
    return keep

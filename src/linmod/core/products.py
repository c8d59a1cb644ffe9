"""Cross-products of a design's strands. They add across batches, threads and machines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.core.layout import Factors, Layout, Strands
from linmod.core.wide import Array


class Products(NamedTuple):
    strands: Strands
    centres: Array  # of the dense strands
    dense: Array  # of the constant and the dense strands, and if they are unrolled, of the cells
    tables: dict[Factors, Array]  # an axis for each factor, then one for the table's pairs
    levels: Sequence[int]

    def about(self, centres: Array) -> Products:
        """The same sums about other centres.

        With d the old centre less the new, sum (a + d_a)(b + d_b) follows from the sums of a b,
        a, b and 1 (Chan, Golub and LeVeque 1979).
        """
        step = np.concatenate([[0.0], self.centres - centres])
        if not step.any():
            return self
        wide = np.append(step, np.zeros(len(self.dense) - len(step)))
        cross = np.outer(wide, self.dense[0] + 0.5 * self.dense[0, 0] * wide)
        steps = np.zeros(len(self.strands.factors))
        steps[self.strands.dense] = step[1:]
        tables = {}
        for union, sums in self.tables.items():
            table = self.strands.tables[union]
            (i, j), d = table.pairs.T, np.concatenate([[0.0], steps[table.strands]])
            if d.any():
                sums = sums + d[i] * sums[..., j] + d[j] * (sums[..., i] + d[i] * sums[..., :1])
            tables[union] = sums
        return Products(self.strands, centres, self.dense + (cross + cross.T), tables, self.levels)

    def relevel(self, origins: Sequence[Array]) -> Products:
        """Sums in which level k of factor f is the old level origins[f][k], or empty for -1."""
        strands = self.strands
        levels = [len(origin) for origin in origins]
        if strands.unrolled:
            old = strands.every_cell(self.levels)
            moved = (
                _picked(old.places[s], [origins[f] for f in strands.factors[s]], -1) for s in strands.sparse
            )
            columns = np.concatenate([old.dense_places, *(places.ravel() for places in moved)])
            return self._replace(dense=_picked(self.dense, [columns, columns], 0.0), levels=levels)
        tables = {
            union: _picked(sums, [origins[f] for f in union], 0.0) for union, sums in self.tables.items()
        }
        return self._replace(tables=tables, levels=levels)

    def merge(self, other: Products) -> Products:
        """The sums over both sets of rows, whose levels must already agree."""
        total = self.dense[0, 0] + other.dense[0, 0]
        share = other.dense[0, 0] / total if total else 0.0
        centres = other.centres if share == 1 else self.centres + share * (other.centres - self.centres)
        a, b = self.about(centres), other.about(centres)
        tables = {union: sums + b.tables[union] for union, sums in a.tables.items()}
        return Products(self.strands, centres, a.dense + b.dense, tables, self.levels)

    def gram(self, layout: Layout) -> Array:
        """The sums as a matrix with a row and a column for each column of the layout."""
        if layout.is_plain and len(self.dense) == layout.width:
            return self.dense
        gram = np.zeros((layout.width + 1, layout.width + 1))
        places = layout.dense_places
        if len(places) < len(self.dense):
            places = np.concatenate([places, *(layout.places[s].ravel() for s in self.strands.sparse)])
        gram[np.ix_(places, places)] = self.dense
        for union, sums in self.tables.items():
            for rows, columns, k in layout.meetings[union]:
                gram[rows, columns] = gram[columns, rows] = sums[..., k]
        return gram[:-1, :-1]


def _picked(values: Array, indexes: Sequence[Array], empty: float) -> Array:
    """The values at these indexes of their first axes, with `empty` where an index is -1."""
    padded = np.full([size + (axis < len(indexes)) for axis, size in enumerate(values.shape)], empty)
    padded[(slice(-1),) * len(indexes)] = values
    return padded[np.ix_(*indexes)]

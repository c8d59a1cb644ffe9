"""What became of the rows: which were used, and why the others were not."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from linmod.formula.values import Labels
from linmod.passes.sample import Sample

_MOST_LOST = 10_000  # levels of dropped rows that are remembered


class Account(NamedTuple):
    rows: int
    used: int
    nobs: float  # the rows in use, each as often as its count
    incomplete: int
    missing: dict[str, int]
    lost: dict[str, frozenset[str]]  # levels seen in the rows left out
    gaps: tuple[int, int]  # the sum of the positions of those rows, and of their squares
    log_weights: float

    def merge(self, other: Account) -> Account:
        skipped, shift = other.rows - other.used, self.rows
        first, second = other.gaps
        second += 2 * shift * first + skipped * shift**2
        lost = {
            name: self.lost.get(name, frozenset()) | other.lost.get(name, frozenset())
            for name in self.lost | other.lost
        }
        return Account(
            self.rows + other.rows,
            self.used + other.used,
            self.nobs + other.nobs,
            self.incomplete + other.incomplete,
            dict(Counter(self.missing) + Counter(other.missing)),
            {name: frozenset(sorted(levels)[:_MOST_LOST]) for name, levels in lost.items()},
            (self.gaps[0] + first + skipped * shift, self.gaps[1] + second),
            self.log_weights + other.log_weights,
        )


def account_of(sample: Sample) -> Account:
    rows, counts = sample.batch.size, sample.counts
    nobs = sample.size if counts is None else float(counts.sum())
    log_weights = 0.0 if sample.precision is None else sample.total(np.log(sample.precision))
    if sample.kept is None:
        return Account(rows, rows, nobs, 0, {}, {}, (0, 0), log_weights)
    left_out = np.ones(rows, bool)
    left_out[sample.kept] = False
    gaps = np.flatnonzero(left_out)
    lost = {
        name: frozenset(value.levels[code] for code in np.unique(value.codes[gaps])[:_MOST_LOST] if code >= 0)
        for name, value in sample.everything.items()
        if isinstance(value, Labels)
    }
    missing = {
        name: count for name, found in sample.absent.items() if (count := int(np.count_nonzero(found)))
    }
    incomplete = int(np.any([found[gaps] for found in sample.absent.values()], axis=0).sum())
    return Account(
        rows, sample.size, nobs, incomplete, missing, lost, (int(gaps.sum()), int(gaps @ gaps)), log_weights
    )

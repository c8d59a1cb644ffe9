"""Sums over neighbouring rows, which merge across batches by keeping each run's two ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmod.core.wide import Array


class Run(NamedTuple):
    measure: Callable[[Array], Array]  # a sum of terms that each involve rows at most `reach` apart
    reach: int
    sums: Array
    head: Array  # like the run itself, a column for each row
    tail: Array

    @staticmethod
    def of(measure: Callable[[Array], Array], values: Array, reach: int) -> Run:
        return Run(measure, reach, measure(values), values[:, :reach].copy(), values[:, -reach:].copy())

    def join(self, later: Run) -> Run:
        measure, reach = self.measure, self.reach
        across = measure(np.hstack([self.tail, later.head])) - measure(self.tail) - measure(later.head)
        head = np.hstack([self.head, later.head])[:, :reach]
        tail = np.hstack([self.tail, later.tail])[:, -reach:]
        return Run(measure, reach, self.sums + later.sums + across, head, tail)

"""Noticing a row of totals, which would otherwise pass for one more observation."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from linmod.core.wide import Array
from linmod.sources.files.rows import SKIP_HINT
from linmod.sources.files.table import Chunk, Table

_ENDS = 3  # rows at the bottom that may be totals without saying so


class Totals:
    """Watches the numeric columns of one file as its chunks go by."""

    def __init__(self, table: Table) -> None:
        self.table, self.count = table, 0
        self.sums: Array = np.zeros(1)
        self.first: tuple[int, Array] | None = None
        self.last: tuple[Chunk, Array] | None = None

    def see(self, chunk: Chunk, columns: Mapping[str, Array]) -> None:
        self.names = list(columns)
        sums = np.array(
            [total if (total := values.sum()) == total else np.nansum(values) for values in columns.values()]
        )
        self.sums, self.count = self.sums + sums, self.count + len(chunk.lines)
        start = 0 if chunk.marked else max(len(chunk.lines) - _ENDS - 1, 0)
        self.first = self.first or (chunk.lines[0], np.array([values[0] for values in columns.values()]))
        self.last = chunk, np.column_stack([values[start:] for values in columns.values()])

    def finish(self) -> None:
        if self.last is None or self.first is None:
            return
        chunk, rows = self.last
        values, offset = np.nan_to_num(rows), len(chunk.lines) - len(rows)
        above = self.sums - values[::-1].cumsum(axis=0)[::-1]
        words, previous = list(chunk.marked.values()), 0
        plain = np.delete(values, list(chunk.marked), axis=0)
        for i, word in chunk.marked.items():
            since, before = values[previous:i], self.count - len(values) + i
            sums = [above[i], *([since.sum(axis=0)] if len(since) > 1 else [])]
            others = [above[i] / max(before, 1)]
            if len(plain) > 2 and self.count == len(values):
                others += [
                    measure(plain, axis=0)
                    for measure in (np.mean, np.median, np.min, np.max, partial(np.std, ddof=1))
                ]
            summed, described = (
                max(_agree(values[i], guess).sum() for guess in guesses) for guesses in (sums, others)
            )
            bottom = (
                words.count(word) == 1
                and i >= len(values) - _ENDS - len(words)
                and len(word.split()) < 3
                and before > 2
            )
            if summed >= min(2, len(self.names)) or (
                bottom and (summed or described or word.lower().endswith(("total", "totals")))
            ):
                self._refuse(chunk.lines[i], f"it is marked {word!r}")
            previous = i + 1
        ends = [
            (chunk.lines[offset + i], values[i], above[i], values[i - 1])
            for i in range(max(len(values) - _ENDS, 1), len(values))
        ]
        ends.append((*self.first, self.sums - self.first[1], values[-1]))
        for line, row, others, neighbour in ends if self.count >= 6 else ():
            equal = _agree(row, others, 1e-6) & (np.abs(row) > 2.5 * np.abs(neighbour))
            if equal.sum() >= 2 or (equal & (np.abs(row) > 1000) & np.isclose(row, others, 1e-6)).any():
                j = int(equal.argmax())
                self._refuse(line, f"{row[j]:.10g} in the column {self.names[j]!r} is the sum of the others")

    def _refuse(self, line: int, why: str) -> None:
        keep = "If it is data, pass totals=False (--no-totals)."
        raise self.table.refusal(
            line, f"this looks like a row of totals: {why}. {SKIP_HINT.format(line=line)} {keep}"
        )


def _agree(row: Array, guess: Array, share: float = 2e-3) -> Array:
    """To within a share, or to the nearest whole number where the row seems rounded to one."""
    slack = np.where((row == np.round(row)) & (np.abs(row) >= 20), 0.5, 0.0)
    return (np.abs(row - guess) <= np.maximum(share * np.abs(row), slack)) & (row != 0)

"""A fitted model: the few things that are stored, from which the statistics derive the rest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from linmod.core.solution import Solution
from linmod.errors import LinmodError
from linmod.formula.design import Design
from linmod.passes.absorbed import Absorbed
from linmod.passes.account import Account
from linmod.passes.reread import Narrow, Reader, Rereader
from linmod.passes.tally import Ranges
from linmod.sources.base import Source


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    account: Account
    ranges: Ranges
    solution: Solution
    source: Source | None
    notes: tuple[str, ...] = ()  # those that cannot be derived from the rest
    pandas: bool = False  # whether tables go back as pandas frames
    absorbed: Absorbed | None = None

    @property
    def hidden(self) -> int:
        """How many leading columns users do not see: absorbed effects take the intercept's place."""
        return int(self.absorbed is not None)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.design.names[self.hidden :]

    @property
    def parameters(self) -> int:
        return self.solution.rank + (self.absorbed.rank - 1 if self.absorbed else 0)

    @property
    def df_resid(self) -> int:
        return max(int(self.account.nobs) - self.parameters, 0)

    @property
    def sigma(self) -> float:
        df = self.df_resid
        return (self.solution.sse / df) ** 0.5 if df else float("nan")

    def range_of(self, name: str) -> tuple[float, float]:
        at = self.design.recipe.numbers[name]
        return float(self.ranges.low[at]), float(self.ranges.high[at])

    def mean_of(self, name: str) -> float:
        low, high = self.range_of(name)
        return min(
            max(float(self.ranges.sums[self.design.recipe.numbers[name]] / self.account.nobs), low), high
        )

    def without_rows(self) -> Model:
        return replace(self, source=None)

    def refuse_absorbed(self, what: str, instead: str) -> None:
        if self.absorbed is not None:
            raise LinmodError(
                f"{what} would be wrong with absorbed effects, whose leverage and variance are not known. {instead}"
            )

    @property
    def _narrow(self) -> Narrow:
        return self.absorbed.select if self.absorbed else None

    def reader(self) -> Reader:
        return Reader.of(self.design, self.account, self._narrow)

    def reread(self) -> Rereader:
        if self.source is None:
            raise LinmodError(
                "This needs the rows, which this model does not hold. "
                "Supply the data that it was fitted to: fit.with_data(data)."
            )
        return Rereader.of(self.design, self.source, self.account, self.ranges, self._narrow)

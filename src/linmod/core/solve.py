"""From cross-products to a solution of known accuracy, with the rank decided on the way.

The first cross-products are ordinary float64 sums. Where the estimated error is too large, the
columns at fault are refined (see `basis`) and the sums are taken again: the careful pass. This is
repeated Cholesky QR (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya 2015) with the triangular
factor applied in extended precision, and only where it is needed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from linmod.core.accuracy import STORED, SUM_ERROR, relative_error, tolerance
from linmod.core.basis import Basis
from linmod.core.factor import orthonormalize
from linmod.core.solution import Solution
from linmod.core.wide import EPSILON, Array, Wide
from linmod.errors import LinmodError

_UNSEEN = 1e-11  # a smaller share of a column's squares cannot be told from nothing in one pass
_EXACT = 1e-18  # relative to its ingredients, the least that a refined column can resolve
_MOST_PASSES = 10
_POLISH_CELLS = 20_000  # the largest design whose coefficients are worth a double-double step


class Precision(NamedTuple):
    """How exactly each raw column is known."""

    rounding: Array  # relative rounding of the stored values behind it
    computed: Array  # whether a formula made it from those values
    carried: Array  # whether that was arithmetic alone, whose rounding the careful pass carries
    indicator: Array  # whether it holds only 0 and 1


class Passes(Protocol):
    """What the solver may ask of the rows."""

    def gram(self, basis: Basis) -> Array:
        """W'W."""

    def noise(self, recipes: Array) -> Array | None:
        """How far each column of X @ recipes moves when the stored values move by their rounding,
        as a sum of squares; None if that cannot be measured."""

    def gradient(self, recipe: Array) -> Wide | None:
        """X'X recipe in double-double; None if that cannot be had."""


@dataclass(slots=True)
class Attempt:
    """One factorization. `rest` lists the columns that are not pivots: skipped ones, then the
    response and any spare. Each has a combination that takes off it its fit on earlier pivots."""

    basis: Basis
    gram: Array
    kept: Array
    inverse: Array
    root: Array
    rest: Array
    vectors: Array  # the combinations, of working columns
    recipes: Array  # the same, of raw columns
    left: Array  # the sum of squares that each leaves
    gross: Array  # the sum of squares of the terms that cancel to leave it

    @property
    def rank(self) -> int:
        return self.inverse.shape[1]

    @property
    def response(self) -> int:
        """The response's position in `rest`, which is also the number of skipped columns."""
        return len(self.kept) - self.rank

    @staticmethod
    def of(gram: Array, basis: Basis, p: int, floor: Array | None) -> Attempt:
        squares, width = gram.diagonal(), len(gram)
        unseen = _UNSEEN * squares[:p]
        kept, top = orthonormalize(gram[:p, :p], unseen if floor is None else np.maximum(unseen, floor))
        rank = top.shape[1]
        inverse = np.zeros((width, rank))
        inverse[:p] = top
        if rank == p:
            rest, overlap = np.arange(p, width), top.T @ gram[:p, p:]
        else:
            rest = np.concatenate([np.flatnonzero(~kept), np.arange(p, width)])
            overlap = (top.T @ gram[:p, rest]) * (np.flatnonzero(kept)[:, None] < rest)
        vectors = inverse @ -overlap
        for k, position in enumerate(rest.tolist()):
            vectors[position, k] = 1.0
        left = squares[rest] - np.add.reduce(overlap * overlap)
        root, recipes = basis.to_raw(inverse), basis.to_raw(vectors)
        return Attempt(basis, gram, kept, inverse, root, rest, vectors, recipes, left, squares @ vectors**2)


class Solver:
    """Refines the basis until the solution is accurate and every skipped column is explained."""

    def __init__(
        self, p: int, nobs: float, squares: Array, weight: float, precision: Precision, passes: Passes
    ) -> None:
        """`squares` holds each raw column's weighted sum of squares, and `weight` the total weight."""
        self.p, self.nobs, self.squares, self.weight = p, nobs, squares, weight
        self.precision, self.passes = precision, passes
        self.noise = squares * np.maximum(precision.rounding, STORED) ** 2
        self.measured: dict[int, float] = {}  # true noise over the bound, for doubted columns

    def solve(self, gram: Array, basis: Basis) -> Solution:
        attempt = Attempt.of(gram, basis, self.p, None)
        if len(attempt.rest) == 1 and self._is_accurate(attempt) and not self._noisy(attempt).any():
            if attempt.left[0] > self.noise @ attempt.recipes[:, 0] ** 2:
                return self._solution(attempt, np.zeros(1, bool))
        for _ in range(_MOST_PASSES):
            attempt, vanished = self._decide(attempt)
            troubled, recipes = self._troubles(attempt, vanished)
            if not len(troubled):
                return self._solution(attempt, vanished)
            basis = basis.refine(troubled, recipes)
            attempt = Attempt.of(self.passes.gram(basis), basis, self.p, None)
        raise LinmodError(
            "The columns are too nearly dependent to solve accurately. "
            "Centre the variables before raising them to powers, or use poly()."
        )

    def _unit(self, attempt: Attempt) -> float:
        """The error of the cross-products. Until the careful pass, computed columns are rounded."""
        computed = self.precision.carried & self.precision.computed
        if len(attempt.basis.refined) or not computed.any():
            return SUM_ERROR
        working = np.maximum(attempt.gram.diagonal()[computed], EPSILON**2 * self.squares[computed])
        ratios = self.squares[computed] / np.where(working > 0, working, 1.0)
        return float(SUM_ERROR + 0.5 * EPSILON * ratios.max() ** 0.5)

    def _growth(self, attempt: Attempt) -> Array:
        """For each pivot, how much its orthogonalization magnifies an error in the cross-products."""
        return attempt.gram.diagonal() @ attempt.inverse**2

    def _is_accurate(self, attempt: Attempt) -> bool:
        k = attempt.response
        sse, df = float(attempt.left[k]), max(self.nobs - attempt.rank, 1.0)
        if sse <= 0:
            return False
        growth = self._growth(attempt).max(initial=1.0)
        terms = self._unit(attempt), growth, attempt.gross[k] / sse, df
        allowed = tolerance(self.nobs)
        if relative_error(*terms, 0.0) <= allowed:
            return True
        kept = np.flatnonzero(attempt.kept)
        ratios = np.abs(attempt.recipes[kept, k]) / np.linalg.norm(attempt.root[kept], axis=1)
        return bool(relative_error(*terms, ratios.min(initial=np.inf) * (df / sse) ** 0.5) <= allowed)

    def _noisy(self, attempt: Attempt) -> Array:
        """For each pivot, whether what is left of its column could be rounding."""
        return self.noise @ attempt.root**2 >= 1.0

    def _bounds(self, positions: Array, recipes: Array, left: Array, settled: Array) -> Array:
        """The sum of squares that rounding can leave in each combination of raw columns.

        The plain bound lets every column round by itself. That is too harsh on whole numbers, and
        on powers of one variable, which round together; so where it would condemn a column that
        is clearly not zero, the rounding is measured on the rows.
        """
        precision, squared = self.precision, recipes**2
        bounds = self.noise @ squared
        own = np.where(precision.carried, _EXACT, 4 * EPSILON)
        least = (self.squares * own**2) @ squared
        stored_only = ~((self.squares * precision.computed) @ squared > least)
        certain = np.where(stored_only, bounds * (EPSILON / STORED) ** 2, least)
        unmeasured = np.array([position not in self.measured for position in positions.tolist()], bool)
        doubted = np.flatnonzero(settled & unmeasured & (left <= bounds) & (left > certain))
        if len(doubted) and (found := self.passes.noise(recipes[:, doubted])) is not None:
            shares = np.minimum((found + least[doubted]) / bounds[doubted], 1.0)
            self.measured |= dict(zip(positions[doubted].tolist(), shares.tolist(), strict=True))
        shares = np.array([self.measured.get(position, 1.0) for position in positions.tolist()])
        return np.where(settled | ~unmeasured, bounds * shares, certain)

    def _decide(self, attempt: Attempt) -> tuple[Attempt, Array]:
        """Skip the pivots that are only rounding. Also says which of `rest` are known to vanish."""
        floor = np.zeros(self.p)
        while True:
            noisy = np.flatnonzero(self._noisy(attempt))
            positions = np.flatnonzero(attempt.kept)[noisy]
            pivots = attempt.inverse[positions, noisy]
            settled = self._growth(attempt)[noisy] < 1e10
            bounds = self._bounds(positions, attempt.root[:, noisy] / pivots, pivots**-2, settled)
            condemned = np.flatnonzero(pivots**-2 <= bounds)
            if not len(condemned):
                break
            # Later pivots may look like noise only because they lean on this one.
            floor[positions[condemned[0]]] = np.inf
            attempt = Attempt.of(attempt.gram, attempt.basis, self.p, floor)
        doubt = 16 * self._unit(attempt) * attempt.gross
        left = np.maximum(attempt.left, 0.0)
        bounds = self._bounds(attempt.rest, attempt.recipes, left, doubt < 1e-3 * left)
        vanished = (left + doubt <= bounds) | self._whole_dependences(attempt)
        vanished[attempt.response] |= self.nobs <= attempt.rank
        return attempt, vanished

    def _whole_dependences(self, attempt: Attempt) -> Array:
        """Which of `rest` are whole-number combinations of indicators, as with nested factors.
        Their cross-products are counts, so this needs no further pass."""
        usable = self.precision.indicator.copy()
        usable[attempt.basis.refined] = False
        whole = np.round(attempt.recipes) * usable[:, None]
        size = self.squares @ whole**2
        close = usable[attempt.rest] & (self.squares @ (attempt.recipes - whole) ** 2 <= 1e-14 * size)
        candidates = whole[:, close]
        left = ((attempt.gram @ candidates) * candidates).sum(axis=0)
        close[close] = np.abs(left) <= 16 * SUM_ERROR * size[close]
        attempt.recipes[:, close] = attempt.vectors[:, close] = whole[:, close]
        return close

    def _troubles(self, attempt: Attempt, vanished: Array) -> tuple[Array, Array]:
        """The columns to refine next, and their recipes."""
        basis, pivots, skipped = attempt.basis, np.flatnonzero(attempt.kept), attempt.rest[: attempt.response]
        weak, undecided = self._inaccurate(attempt, vanished)
        # A recipe that leans on a skipped column would give that column a coefficient.
        leaning = (basis.recipes[skipped] != 0) & (skipped[:, None] != basis.refined)
        stale = basis.refined[leaning.any(axis=0)]
        weak |= np.isin(pivots, stale)
        undecided |= np.isin(attempt.rest, stale)
        positions = np.concatenate([pivots[weak], attempt.rest[undecided]])
        scaled = attempt.root[:, weak] / attempt.inverse[pivots[weak], np.flatnonzero(weak)]
        recipes = np.hstack([scaled, attempt.recipes[:, undecided]])
        for j in reversed(range(len(skipped))) if len(stale) else ():
            recipes -= np.outer(attempt.recipes[:, j], recipes[skipped[j]] * (positions != skipped[j]))
        recipes[positions, np.arange(len(positions))] = 1.0
        return positions, recipes

    def _inaccurate(self, attempt: Attempt, vanished: Array) -> tuple[Array, Array]:
        """Which pivots are too weak, and which of `rest` leave something that is not yet known well enough."""
        k, growth, allowed = attempt.response, self._growth(attempt), tolerance(self.nobs)
        if self.measured:  # a column below its ingredients' last digit: T in float64 cannot do better
            allowed = max(allowed, 1e-11)
        weak = relative_error(self._unit(attempt), growth, 0.0, float(self.nobs), 0.0) > allowed
        undecided, refined = ~vanished, self.p in attempt.basis.refined
        spare = slice(k + 1, None)  # a constant, which the columns may span
        undecided[spare] &= attempt.left[spare] < 1e-6 * attempt.gross[spare]
        if vanished[k]:
            undecided[k] = not refined and attempt.gross[k] > 0
        elif refined and attempt.gross[k] < 1e3 * attempt.left[k]:
            undecided[k] = False
        else:
            undecided[k] = not self._is_accurate(attempt)
        if weak.any() or undecided.any():  # a pass is due anyway, so take the nearly weak along
            weak |= growth > 30.0 + 0.002 * allowed / SUM_ERROR
            undecided[k] = attempt.gross[k] > 0
        return weak, undecided

    def _cleaned(self, recipes: Array) -> Array:
        """Vanishing combinations without the entries that only fit rounding."""
        parts = self.squares[:, None] * recipes**2
        bounds = self.noise @ recipes**2
        shares = 1.0 if not self.measured else min(self.measured.values())
        return np.where((parts <= bounds * shares) & (recipes != 1.0), 0.0, recipes)

    def _solution(self, attempt: Attempt, vanished: Array) -> Solution:
        p, basis, k = self.p, attempt.basis, attempt.response
        recipe = attempt.recipes[:, k]
        if len(basis.refined) and self.nobs * p <= _POLISH_CELLS:
            recipe = self._polished(attempt, recipe)
        if vanished[k]:
            recipe = self._cleaned(recipe[:, None])[:, 0]
        if len(attempt.gram) == p + 1:
            constant = np.zeros(p + 1)
            constant[0] = 1.0
        else:
            constant = -self._cleaned(attempt.recipes[:, -1:])[:, 0]
            constant[-1] = 0.0
        return Solution(
            basis=basis,
            gram=attempt.gram,
            kept=attempt.kept,
            inverse=attempt.inverse,
            root=attempt.root[:p],
            vector=attempt.vectors[:, k],
            coef=0.0 - recipe[:p],
            sse=0.0 if vanished[k] else float(attempt.left[k]),
            null=self._cleaned(attempt.recipes[:, :k]) if k else attempt.recipes[:, :0],
            weight=self.weight,
            scales=np.sqrt(self.squares / self.weight),
            rounding=self.precision.rounding,
            constant=constant if len(attempt.gram) == p + 1 or vanished[-1] else None,
        )

    def _polished(self, attempt: Attempt, recipe: Array) -> Array:
        """One step of iterative refinement (Björck 1967), which brings the last digits even to a
        coefficient that is far smaller than its standard error."""
        gradient = self.passes.gradient(recipe)
        if gradient is None:
            return recipe
        working = attempt.basis.rows(gradient[None]).high[0]
        return recipe - attempt.root @ (working @ attempt.inverse)

"""Tests for correlation between neighbouring residuals, over the rows in use in their order."""

import numpy as np

from linmod.core.runs import Run
from linmod.core.wide import Array
from linmod.passes.excerpt import excerpt
from linmod.passes.model import Model
from linmod.passes.rows import Rows, reduce_rows
from linmod.stats.distributions import beta_tails, chi2_p_value

EXACT_ROWS = 500  # up to here, Durbin-Watson's p-value is exact


def _lagged(z: Array) -> Array:
    """The sums of z_t z_(t-1)', then in a last row those of z_t z_(t-2) entry by entry."""
    return np.vstack([z[:, 1:] @ z[:, :-1].T, np.einsum("it,it->i", z[:, 2:], z[:, :-2])])


def _run(model: Model) -> Run:
    """Of z = (e, q), where e has unit length like the columns of Q."""
    both = np.column_stack([model.solution.vector / model.solution.sse**0.5, model.solution.inverse])

    def work(rows: Rows) -> Run:
        z, precision = rows.block.transform(both), rows.sample.precision
        return Run.of(_lagged, z if precision is None else z * np.sqrt(precision), 2)

    return reduce_rows(model, work, Run.join, width=2 * both.shape[1])


def breusch_godfrey(model: Model) -> tuple[float, int, float, str]:
    """n R^2 of the residuals on the columns and the previous residual, which starts at 0 as in lmtest."""
    run = _run(model)
    with_previous = run.sums[:-1, 0]
    statistic = (
        model.account.nobs
        * with_previous[0] ** 2
        / (1 - run.tail[0, -1] ** 2 - (with_previous[1:] ** 2).sum())
    )
    return statistic, 1, chi2_p_value(statistic, 1), ""


def durbin_watson(model: Model) -> tuple[float, None, float, str]:
    """d = e'Ae / e'e, where A is the matrix of squared differences (Durbin and Watson 1950, 1971)."""
    run, n, df = _run(model), model.account.used, model.df_resid
    (first, second), (penultimate, last), lag = run.head.T, run.tail.T, run.sums[:-1]
    a = 2 * np.eye(len(lag)) - np.outer(first, first) - np.outer(last, last) - lag - lag.T
    statistic = a[0, 0]
    if n <= EXACT_ROWS:
        found = excerpt(model, lambda rows: {"root": rows.roots}, sample=n, with_q=True, leverage=False)
        q = found["q"] * found["root"][:, None]
        steps = np.diff(np.linalg.qr(q, mode="complete")[0][:, q.shape[1] :], axis=0)
        weights = np.linalg.eigvalsh(steps.T @ steps) - statistic
        return statistic, None, min(2 * _chance_below_zero(weights * np.sign(weights.sum())), 1.0), ""
    # The exact mean and variance of d, in a beta distribution on (0, 4).
    ends = -4 * (first**2 + last**2) + 2 * (first * second + penultimate * last)
    squared = 6 - 8 * lag.diagonal() + 2 * run.sums[-1] + ends  # the diagonal of Z'A^2 Z
    trace = 2 * (n - 1) - a[1:, 1:].trace()
    trace_of_square = 2 * (3 * n - 4) - 2 * squared[1:].sum() + (a[1:, 1:] ** 2).sum()
    mean = trace / df / 4
    variance = 2 * (trace_of_square - trace**2 / df) / (df * (df + 2)) / 16
    size = mean * (1 - mean) / variance - 1
    tails = beta_tails(statistic / 4, mean * size, (1 - mean) * size)
    return (
        statistic,
        None,
        2 * min(tails),
        "The p-value is from a beta distribution with the exact mean and variance.",
    )


def _chance_below_zero(weights: Array) -> float:
    """P(sum of weights * chi-square(1) < 0), by inverting its transform on a line through the saddle
    point, so that a small tail keeps its digits."""
    if weights.min() >= -1e-14:
        return float(weights.max() <= 1e-14)

    def log_integrand(s: Array) -> Array:
        return -0.5 * np.log(1 + 2 * np.outer(s, weights)).sum(axis=1) - np.log(s)

    line = np.linspace(0, -0.5 / weights.min(), 400)[1:-1]
    saddle = line[log_integrand(line).argmin()]
    width = (2 * (weights**2 / (1 + 2 * saddle * weights) ** 2).sum() + saddle**-2) ** -0.5
    u = np.arange(0.025, 30, 0.05)
    return float(
        (np.exp(log_integrand(saddle + 1j * width * np.sinh(u))).real * width * np.cosh(u)).sum()
        * 0.05
        / np.pi
    )

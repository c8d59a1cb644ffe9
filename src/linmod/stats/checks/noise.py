"""The checks on the errors: independence, normality and equal variance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linmod.core.wide import Array
from linmod.formula.syntax import parse
from linmod.sources.keys import distinct
from linmod.stats.checks.residuals import RUN, Residuals, axis_label, beyond
from linmod.stats.checks.verdict import Verdict, graded, refit_code
from linmod.stats.diagnosing.diagnostics import shapiro
from linmod.stats.distributions import f_p_value, normal_quantile, t_critical, t_p_value
from linmod.stats.variance.clusters import FEW_CLUSTERS
from linmod.stats.wording import p_clause

# The sizes from which a flaw does harm.
SE_RATIO = 1.25  # between a valid standard error and the classical one, either way
SPREAD_RATIO = 1.6  # between the residuals' spread where it is widest and narrowest
SHAPE = 0.12  # skewness over root n: a 2.5% tail is then off by a point (Hall 1992, section 2.6)


def independence(found: Residuals) -> Verdict:
    limit = "This check sees only the order of the rows, not groups or places."
    if found.model.design.recipe.roles.counts:
        return Verdict("not_checked", f"Counted rows have no order. {limit}")
    e, covariance = found.e / found.e.std(), found.covariance
    pairs = (
        np.diff(found.rows["position"]) <= RUN
        if len(e) < found.model.account.nobs
        else np.ones(len(e) - 1, bool)
    )
    whole = _correlation(found, e, pairs)
    for name in covariance.cluster:  # correlation within a cluster is allowed for
        pairs = pairs & (np.diff(distinct([found.rows[f"cluster {name}"]])[0]) != 0)
    rho, p_value = _correlation(found, e, pairs)
    span = min(RUN // 2, len(e) // 25 + 1)
    # How far the standard error of a mean is off: under AR(1), or as sums of neighbours show it.
    sums = np.convolve(e, np.ones(span), "valid")
    reach = 1.0 if covariance.cluster else float(np.mean(sums**2) / span) ** 0.5
    bounded = min(abs(rho), 0.99)
    factor = max(((1 + bounded) / (1 - bounded)) ** 0.5, reach / 1.2)
    level = graded(p_value, factor >= SE_RATIO)
    evidence = f"Neighbouring residuals have a correlation of {whole[0]:.2f} ({p_clause(whole[1])})."
    if level == "ok":
        handled = ""
        if whole[1] < 0.01 and covariance.cluster:
            few = ", though only roughly with so few clusters" if covariance.df + 1 < FEW_CLUSTERS else ""
            handled = f" The clustered errors allow for that{few}."
        return Verdict(level, f"{evidence}{handled} {limit}")
    if factor < SE_RATIO:
        return Verdict(level, f"{evidence} That is too little to matter. {limit}")
    if covariance.lags:
        return Verdict("note", f"{evidence} The Newey-West errors allow for that. {limit}")
    return Verdict(
        level,
        f"{evidence} Standard errors may be off by a factor of {factor:.1f}. {limit}",
        "only the intervals and p-values",
        "If the rows are in time order, use Newey-West errors; if they come in groups, cluster by the group. "
        "If they are merely sorted by the response, this means nothing.",
        'fit.with_vcov("HAC")',
    )


def _correlation(found: Residuals, e: Array, pairs: Array) -> tuple[float, float]:
    """Among these neighbours, less what fitting alone brings about, and its p-value."""
    later, earlier, count = e[1:][pairs], e[:-1][pairs], int(pairs.sum())
    if count < 5 or not (later.any() and earlier.any()):
        return 0.0, 1.0
    rho = later @ earlier / np.sqrt((later @ later) * (earlier @ earlier))
    rho += np.einsum("ij,ij->i", found.q[1:], found.q[:-1]) @ pairs / (count * found.df / len(e))
    rho = float(np.clip(rho, -0.999, 0.999))
    # Where large residuals come in spells, chance alone gives larger correlations.
    spells = max(1.0, float(np.mean((later * earlier) ** 2)) / (1 + 2 * rho**2))
    p_value = t_p_value(rho * (count / spells / (1 - rho**2)) ** 0.5, count)
    return rho, min(float(p_value) / (1.6 if rho > 0 else 0.4), 1.0)  # positive correlation is the usual kind


def normality(found: Residuals) -> Verdict:
    r, nobs = found.standard - found.standard.mean(), found.model.account.nobs
    p_value, r = shapiro(r)[1], r / r.std()
    skewness, kurtosis = float(np.mean(r**3)), float(np.mean(r**4) - 3)
    harmful = max(abs(skewness) / nobs**0.5, kurtosis / nobs) >= SHAPE
    evidence = (
        f"Skewness is {skewness:.2f} and excess kurtosis {kurtosis:.2f} (Shapiro-Wilk {p_clause(p_value)})."
    )
    if (level := graded(p_value, harmful)) == "ok":
        return Verdict(level, evidence)
    edge = t_critical(0.95, found.df)
    tails = f"{np.mean(r < -edge):.1%} of rows fall below a 95% prediction interval and {np.mean(r > edge):.1%} above."
    formula, code = found.model.design.formula, 'fit.plot("qq")'
    if (
        skewness > 0.5
        and formula.response.op == "name"
        and not formula.offsets
        and found.model.range_of(formula.response.value)[0] > 0
    ):
        logged = replace(formula, response=parse(f"log({formula.response.text})"))
        code = refit_code(found.model, found.covariance, logged.suggesting(formula.terms))
    advice = "Look at the most extreme rows, or transform the response."
    if harmful:
        return Verdict(level, f"{evidence} {tails}", "only the intervals and p-values", advice, code)
    calm = "With this many rows, the coefficients' intervals hold all the same."
    return Verdict(level, f"{evidence} {tails} {calm}", "only prediction intervals", advice, code)


def equal_variance(found: Residuals) -> Verdict:
    size, free = np.abs(found.standard), found.free
    n, trials = len(size), []
    # Normal scores of the ranks (Fligner and Killeen 1976), so that long tails raise no alarm.
    ordered = np.sort(size.round(10))
    ranks = (np.searchsorted(ordered, size.round(10)) + np.searchsorted(ordered, size.round(10), "right")) / 2
    scores = normal_quantile(0.5 + ranks / (2 * n))
    scores, ones = scores - scores.mean(), np.full((n, 1), n**-0.5)
    candidates = [
        (axis_label(node), np.column_stack([x, x * x])[free, :k])
        for node, x in found.axes.items()
        for k in (1, 2)
    ]
    if found.model.design.levels or len(found.axes) > 2:
        candidates.append(("the predictors together", (found.q / found.rows["root"][:, None])[free]))
    for label, columns in candidates if scores.any() else ():
        basis = beyond(columns, ones)
        if 0 < (count := basis.shape[1]) < n - 2:
            share = min(((scores @ basis) ** 2).sum() / (scores @ scores), 1 - 1e-15)
            p_value = f_p_value(share / (1 - share) * (n - count - 1) / count, count, n - count - 1)
            # Bonferroni's bound, with most of the chance given to steady trends, the usual kind.
            times = len(found.axes) / 0.7 if count == 1 and found.axes else (len(found.axes) + 1) / 0.3
            trials.append(
                (min(p_value * (times if found.axes else 1), 1.0), -share, label, basis @ (size @ basis))
            )
    if not trials:
        return Verdict("not_checked", "There is nothing that the spread could be seen to change with.")
    p_value, _, label, trend = min(trials, key=lambda trial: trial[:2])
    low, high = np.quantile(trend, [0.2, 0.8])
    spread = size[trend >= high - 1e-9].mean() / max(size[trend <= low + 1e-9].mean(), 1e-9)
    weights = (found.q @ found.directions.T)[free] ** 2
    weights = weights[:, weights.sum(axis=0) > 1e-9]
    ratios = np.sqrt(size**2 @ weights / weights.sum(axis=0))  # of robust to classical standard errors
    worst = ratios[np.abs(np.log(np.maximum(ratios, 1e-9))).argmax()]
    harmful = spread >= SPREAD_RATIO or not 1 / SE_RATIO < worst < SE_RATIO
    if (level := graded(p_value, harmful)) == "ok":
        return Verdict(
            level,
            f"The spread is steady along the fitted values and the predictors ({p_clause(p_value)}).",
        )
    evidence = (
        f"The residuals' spread changes {spread:.1f}-fold with {label} ({p_clause(p_value)}), "
        f"and a robust standard error is {worst:.2f} times the classical one."
    )
    if not harmful:
        return Verdict(level, f"{evidence} That is too little to matter.")
    if found.covariance.kind != "classical":
        handled = f"{evidence} The {found.covariance.kind} errors allow for that."
        return Verdict(
            "note",
            handled,
            "only prediction intervals",
            "For those, weight the rows or transform the response.",
        )
    return Verdict(
        level,
        evidence,
        "only the intervals and p-values",
        "Use robust standard errors.",
        'fit.with_vcov("HC3")',
    )

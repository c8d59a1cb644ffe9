"""The checks on the design and on single rows: collinearity and influence."""

from functools import partial
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import listing
from linmod.formula.terms import names_in, term_label
from linmod.passes.excerpt import Excerpt, excerpt, rows_of
from linmod.passes.model import Model
from linmod.passes.rows import Rows
from linmod.stats.checks.verdict import ALARM, Verdict, refit_code
from linmod.stats.diagnosing.collinearity import column_coordinates, estimated_columns, inflation
from linmod.stats.diagnosing.influence import Scale, measures, unit_roots
from linmod.stats.distributions import f_p_value, t_p_value
from linmod.stats.goodness import regression_squares
from linmod.stats.variance.covariance import Covariance

HIGH_VIF = 10.0
WIDE_INTERVAL = 0.1  # half its width, in standard deviations of the response per one of the predictor
_WATCHED = 20  # rows kept for each way of being extreme


def collinearity(model: Model, covariance: Covariance) -> Verdict:
    """Each term is set against those that share no variable with it: x with x^2 is no flaw."""
    design, solution = model.design, model.solution
    terms, estimated = design.formula.terms, estimated_columns(model)
    variables = [names_in(term).keys() for term in terms]
    owners = {int(j): t for t, columns in enumerate(design.term_columns) for j in columns}
    for column, null in zip(np.flatnonzero(~solution.kept).tolist(), solution.null.T, strict=True):
        t = owners[column]
        tied = {owners[j] for j in np.flatnonzero(null).tolist() if j in owners}
        if others := [term_label(terms[u]) for u in sorted(tied) if variables[t].isdisjoint(variables[u])]:
            if len(terms[t]) == 1:
                evidence = (
                    f"{design.names[column]} is an exact combination of {listing(others, quote=False)}."
                )
                found = _drop(model, covariance, t, evidence)
                if not len(estimated[t]):
                    return found
                advice = "Merge the levels that coincide, or judge each term by what it adds to the others."
                return found._replace(advice=advice, code="fit.anova()")
    coordinates, factors = column_coordinates(model), {}
    for t, own in enumerate(estimated):
        strangers = [columns for u, columns in enumerate(estimated) if variables[t].isdisjoint(variables[u])]
        if len(own) and strangers:
            related = len(strangers) < len(terms) - 1
            factors[t] = inflation(model, coordinates, own, strangers if related else None) ** (1 / len(own))
    aliased = " Some columns are aliased; the notes say how." if solution.null.size else ""
    if not factors:
        return Verdict("note" if aliased else "ok", f"There are no separate predictors to overlap.{aliased}")
    t = max(reversed(factors), key=lambda t: round(np.log(factors[t]), 6))
    evidence = f"The largest variance inflation is {factors[t]:,.1f}, for {term_label(terms[t])}."
    if factors[t] < HIGH_VIF:
        return Verdict("note" if aliased else "ok", evidence + aliased)
    unexplained = solution.sse and solution.sse / (solution.sse + regression_squares(model))
    if 2 * (factors[t] * unexplained / max(model.df_resid, 1)) ** 0.5 < WIDE_INTERVAL:
        return Verdict("note", f"{evidence} The data pins its coefficient down all the same.")
    return _drop(
        model,
        covariance,
        t,
        f"{evidence} Its interval is {factors[t] ** 0.5:,.1f} times as wide as it would be alone.",
    )


def _drop(model: Model, covariance: Covariance, t: int, evidence: str) -> Verdict:
    formula = model.design.formula
    rest = [term for term in formula.terms if not set(formula.terms[t]) <= set(term)]
    return Verdict(
        "problem",
        evidence,
        "the separate estimates, but not the predictions",
        "Test the overlapping terms together, combine them, or drop one if the question allows.",
        refit_code(model, covariance, formula.suggesting(rest)),
    )


def _values(scale: Scale, rows: Rows) -> dict[str, Array]:
    found = measures(scale, rows)
    own = {"e": rows.scaled, "root": rows.roots, "t": np.abs(found["resid_student"])}
    return own | {"leverage": found["leverage"], "cooks_d": found["cooks_d"]}


def influence(model: Model, equal_variance: bool) -> Verdict:
    """Where the variance is unequal, a large residual alone does not make a row an outlier."""
    scale, source = Scale.of(model), model.reread().source
    found = excerpt(
        model, partial(_values, scale), largest=["cooks_d", "leverage", "t"], count=_WATCHED, with_q=True
    )
    found["q"] *= found["root"][:, None]
    directions, names = np.nan_to_num(unit_roots(model)), model.design.names
    slope = next((name for name in model.names if name != "Intercept"), "Intercept")

    def advice(name: str) -> tuple[str, str, str]:
        return (
            "the estimates",
            "Check those values for errors, and see what depends on them.",
            f"fit.sensitivity({name!r})",
        )

    alone, single = np.flatnonzero(found["leverage"] == 1), ""
    for i in alone.tolist():
        resting = np.flatnonzero(np.abs(directions @ found["q"][i]) > 1e-6)
        row = source.row_name(int(found["position"][i]))
        decided = listing((names[j] for j in resting), 3, quote=False)
        single = f" {row[0].upper()}{row[1:]} has leverage 1: it alone decides {decided}."
        if not model.design.precision.indicator[resting].all():
            return Verdict(
                "problem",
                single.strip(),
                "the estimates",
                "Get more rows like it, or simplify the model.",
                "fit.augment()",
            )
    found = rows_of(found, np.flatnonzero(~np.isnan(found["t"])))
    if not len(found["t"]):
        return Verdict("not_checked", "There are too few rows to leave one out.")
    pulls = (
        np.abs(found["q"] @ directions.T)
        * (np.minimum(found["t"], 1e9) / np.sqrt(1 - found["leverage"]))[:, None]
    )
    p_values = t_p_value(found["t"], scale.df - 1)
    cooks = found["cooks_d"]
    nobs = model.account.nobs
    outlying = (p_values * nobs < ALARM) & equal_variance
    harmful = ((cooks > 1) & (p_values < ALARM / 3)) | ((pulls.max(axis=1) > 1) & outlying)
    i = int(np.argmax(cooks + 1e9 * harmful))
    j = int(
        np.argmax(pulls[i] * (np.arange(len(names)) >= (len(names) > 1 and model.design.formula.intercept)))
    )
    shift = abs(found["q"][i] @ directions[j] * found["e"][i]) / (1 - found["leverage"][i]) / scale.sigma
    evidence = (
        f"Leaving out {source.row_name(int(found['position'][i]))} moves {names[j]} by {shift:.2g} standard errors "
        f"(Cook's distance {cooks[i]:.2g}, leverage {found['leverage'][i]:.2g})."
    )
    if harmful.any():
        return Verdict("problem", evidence + single, *advice(names[j]))
    if group := _masked_group(found, scale, nobs):
        labels = listing(source.row_labels(found["position"][group].tolist()), 10)
        return Verdict(
            "problem",
            f"The rows {labels} lie far out and pull the fit together, hiding each other.",
            *advice(slope),
        )
    if cooks[i] > 0.5 or pulls.max() > 1 or found["leverage"].max() > 0.9 or single:
        return Verdict("note", evidence + single, *advice(names[j]))
    return Verdict("ok", f"No row decides the fit. {evidence}")


def _masked_group(found: Excerpt, scale: Scale, nobs: float) -> list[Any]:
    """Rows of high leverage that together disagree with the rest, and move the fit far (Cook and Weisberg 1982)."""
    order = np.argsort(-found["leverage"])[: min(_WATCHED, int(nobs // 8), scale.df - 3)]
    order = order[found["leverage"][order] > 2 * scale.rank / nobs]
    for size in range(2, len(order) + 1):
        q, e = found["q"][order[:size]], found["e"][order[:size]] / scale.sigma
        room = np.eye(size) - q @ q.T
        if np.linalg.eigvalsh(room)[0] < 1e-8:
            break
        missed = np.linalg.solve(room, e)
        statistic = e @ missed / size / (max(scale.df - e @ missed, 1e-12) / (scale.df - size))
        distance = ((missed @ q) ** 2).sum() / scale.rank  # Cook's, for the group
        if distance > 4 and f_p_value(statistic, size, scale.df - size) < ALARM / 30:
            return order[:size].tolist()
    return []

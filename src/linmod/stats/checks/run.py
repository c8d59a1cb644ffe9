"""All six checks."""

from linmod.passes.excerpt import sample_note
from linmod.passes.model import Model
from linmod.stats.checks import noise, residuals, structure
from linmod.stats.checks.linearity import linearity
from linmod.stats.checks.verdict import Verdict
from linmod.stats.diagnosing.diagnostics import Undefined
from linmod.stats.variance.covariance import Covariance

ASSUMPTIONS = ("linearity", "independence", "normality", "equal_variance", "collinearity", "influence")
_LEAST_DF = 4


def check(model: Model, covariance: Covariance) -> dict[str, Verdict]:
    if model.absorbed is not None:
        obstacle = (
            "With absorbed effects the rows' leverage is unknown. Enter the effects with C() to check this."
        )
    elif not model.sigma > 0:
        obstacle = "The fit is exact, so there are no residuals to judge."
    else:
        obstacle = "There are too few rows for the number of coefficients."
    verdicts = dict.fromkeys(ASSUMPTIONS, Verdict("not_checked", obstacle))
    verdicts["collinearity"] = structure.collinearity(model, covariance)
    if model.absorbed is None and model.sigma > 0 and model.df_resid >= _LEAST_DF and model.solution.rank:
        verdicts |= _on_residuals(residuals.Residuals.of(model, covariance))
        verdicts["influence"] = structure.influence(model, not verdicts["equal_variance"].at_risk)
    return verdicts


def _on_residuals(found: residuals.Residuals) -> dict[str, Verdict]:
    if found.df < _LEAST_DF or not found.e.any():
        return {}
    curve, rest = linearity(found)
    swamped = (found.standard**2).max() > 0.9 * found.df  # by one row, whose pull can look like anything
    verdicts = {"linearity": curve}
    for name in ASSUMPTIONS[1:4]:
        try:
            if rest.e @ rest.e < 1e-4 * found.df:
                raise Undefined("the missed term leaves next to nothing to judge")
            verdict = getattr(noise, name)(rest)
        except Undefined as reason:
            verdict = Verdict("not_checked", f"Undefined: {reason}.")
        if rest is not found:
            aside = "This is judged as if the term that linearity names were in the model."
            verdict = verdict._replace(evidence=f"{verdict.evidence} {aside}")
        verdicts[name] = verdict
    for name in ("linearity", "independence", "equal_variance") if swamped else ():
        if verdicts[name].verdict == "problem":
            verdicts[name] = Verdict("note", f"{verdicts[name].evidence} One outlier may be the whole cause.")
    said = sample_note(found.model, len(found.e))
    return {
        name: verdict._replace(evidence=f"{verdict.evidence} {said}".strip())
        for name, verdict in verdicts.items()
    }

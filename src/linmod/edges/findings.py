"""The results of `check` and `sensitivity`, as pages with tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from linmod.edges.grid import Grid
from linmod.edges.page import Bullets, Code, Heading, Lines, Page, Part
from linmod.errors import counted, listing
from linmod.sources.base import table
from linmod.stats.checks.verdict import Verdict
from linmod.stats.diagnosing.sensitivity import Findings, Scenario, is_significant
from linmod.stats.wording import cell, short

_SHOWN = ("estimate", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True, repr=False)
class Result(Page):
    """A page that also has its content as a table."""

    columns: Mapping[str, Any]
    pandas: bool

    def tidy(self) -> Any:
        """The content as a frame."""
        return table(self.columns, self.pandas)


def title_of(assumption: str) -> str:
    return assumption.replace("_", " ").capitalize()


def headline(verdicts: Mapping[str, Verdict]) -> str:
    def named(level: str) -> str:
        return ", ".join(title_of(name).lower() for name, found in verdicts.items() if found.verdict == level)

    said = f"Problems: {named('problem')}." if named("problem") else "No problems found."
    if not named("problem") and sum(found.verdict == "not_checked" for found in verdicts.values()) > 3:
        said = "Too little could be checked to say whether the fit is sound."
    return said + "".join(
        f" {words}: {named(level)}."
        for words, level in (("Notes", "note"), ("Not checked", "not_checked"))
        if named(level)
    )


def check_page(formula: str, verdicts: Mapping[str, Verdict], pandas: bool) -> Result:
    parts: list[Part] = [Heading(f"Checks of {formula}"), headline(verdicts)]
    for name, found in verdicts.items():
        lines = [found.evidence]
        if found.at_risk:
            lines.append(f"At risk: {found.at_risk}.")
        if found.advice:
            lines.append(f"Next: {found.advice}")
        word = found.verdict.upper() if found.verdict == "problem" else found.verdict.replace("_", " ")
        parts += [
            Heading(f"{title_of(name)}: {word}"),
            Lines(lines),
            Code([found.code] if found.code else []),
        ]
    columns = {"assumption": list(verdicts)} | {
        field: [getattr(v, field) for v in verdicts.values()] for field in ("verdict", "evidence")
    }
    columns["advice"] = [f"{v.advice} {v.code}".strip() for v in verdicts.values()]
    columns |= {field: [getattr(v, field) for v in verdicts.values()] for field in ("at_risk", "code")}
    return Result(parts, columns, pandas)


def sensitivity_page(found: Findings, used: int, pandas: bool) -> Result:
    was, alpha = is_significant(found.errors[0].result), short(100 * (1 - found.level))
    dissent = [s.label for s in found.errors if s.result["std_error"] > 0 and is_significant(s.result) != was]
    state = f"{found.term} is {'' if was else 'not '}significant at {alpha}%"
    words = [
        f"{state}, but that changes under {listing(dissent, quote=False)}."
        if dissent
        else f"{state} under {'every' if was else 'any'} kind of standard error below."
    ]
    if found.influential:
        words.append(f"The rows that move it most are {listing(found.influential[-1].rows, 10)}.")
    flips: list[Scenario] = []
    for what, scenario in (("significance", found.significance), ("sign", found.sign)):
        if not found.searched:
            words.append(f"There are too few rows to leave any out and test its {what}.")
        elif scenario is None:
            words.append(
                f"No set of up to {counted(found.searched, 'row')} was found that changes its {what}."
            )
        else:
            size = f"{counted(len(scenario.rows), 'row')} ({short(100 * len(scenario.rows) / used, 2)}%)"
            words.append(f"Leaving out {size} changes its {what}: {listing(scenario.rows, 10)}.")
            flips.append(scenario._replace(label=f"{what} changes"))
    words.append("Each figure comes from a refit. The search is greedy, so fewer rows may be enough.")
    scenarios = [*found.errors, *found.influential, *flips]
    columns: dict[str, Any] = {
        "scenario": [s.label for s in scenarios],
        "removed": [len(s.rows) for s in scenarios],
    }
    columns |= {name: [s.result[name] for s in scenarios] for name in scenarios[0].result}
    rows = [
        [s.label, str(len(s.rows)), *(cell(name, s.result[name], 4) for name in _SHOWN)] for s in scenarios
    ]
    grid = Grid(
        ["", "out", "estimate", "p", *(f"{short(100 * found.level)}% {end}" for end in ("low", "high"))], rows
    )
    columns["rows"] = [[str(row) if isinstance(row, tuple) else row for row in s.rows] for s in scenarios]
    return Result([Heading(f"Sensitivity of {found.term}"), Bullets(words), grid], columns, pandas)

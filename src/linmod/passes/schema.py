"""Matching a formula to a source's columns."""

import re

from linmod.errors import LinmodError
from linmod.formula.recipe import Recipe, Roles, labelled_names, recipe_of
from linmod.formula.terms import Formula, dot_excludes, formula_of, mentioned, names_in
from linmod.sources.base import Source

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|\.\.\.1|_duplicated_\d+")
_ID_LIKE = re.compile(r"(?i:(.*[ _.])?id|index|idx|row[ _.]?(names?|num(ber)?|nr|no)?|uuid)|.*[a-z]I[dD]")


def match(text: str, source: Source, roles: Roles) -> tuple[Recipe, Source, list[str]]:
    """The recipe for this formula on these columns, the source made ready for it, and any notes."""
    extras = [name for name in (roles.weights, roles.counts, *roles.others) if name is not None]
    excluded = dot_excludes(text)
    notes: list[str] = []
    source = source.prepared([*mentioned(text), *extras])
    if excluded is None:
        formula = formula_of(text)
    else:
        formula = _with_dot(text, source, {*excluded, *extras}, notes)
    require_columns(formula, source)
    labelled = labelled_names(formula)
    kinds = {name: source.kind(name, name in labelled) for name in formula.variables}
    for name in extras:
        if name not in kinds or (name in labelled and name not in roles.others):
            kinds[name] = source.kind(name, name not in (roles.weights, roles.counts))
    return recipe_of(formula, tuple(kinds.items()), roles), source, notes


def require_columns(formula: Formula, source: Source) -> None:
    removed = names_in(formula.removed) if formula.removed else {}
    for name, node in (formula.variables | removed).items():
        if source.find(name) is None:
            raise node.error(source.no_column(name))


def _with_dot(text: str, source: Source, excluded: set[str], notes: list[str]) -> Formula:
    """The formula with `.` standing for the other columns, but never for a row index or an ID."""
    spelled = {source.find(name): name for name in mentioned(text)}
    taken = {source.find(name) for name in excluded}
    others = [name for name in source.names if name not in taken]
    for name in filter(_UNNAMED.fullmatch, others):
        notes.append(f"The unnamed column {name!r} is taken for a row index, and is not part of '.'.")
    formula = formula_of(text, tuple(spelled.get(n, n) for n in others if not _UNNAMED.fullmatch(n)))
    for name in formula.inputs:
        if name not in spelled.values() and _ID_LIKE.fullmatch(name):
            quoted = formula.inputs[name].text
            raise LinmodError(
                f"'.' would take in {name!r}, which looks like an ID or a row index. "
                f"Write '. - {quoted}' to leave it out, or '. + {quoted}' to use it."
            )
    return formula

"""A formula's tree to its response and terms (Wilkinson and Rogers 1973, as in R)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from linmod.errors import LinmodError
from linmod.formula.functions import call_of
from linmod.formula.syntax import Node, located, name_node, parse

MOST_TERMS = 10_000
_MOST_PRODUCTS = 300_000  # pairs of terms tried while expanding one formula

Term = tuple[Node, ...]
_Terms = dict[frozenset[int], None]  # an ordered set; the empty term is the intercept
_INTERCEPT: frozenset[int] = frozenset()


def term_label(term: Term) -> str:
    return ":".join(node.label for node in term)


def names_in(nodes: Iterable[Node]) -> dict[str, Node]:
    """The columns that these expressions use, each with its first mention."""
    found: dict[str, Node] = {}
    for node in nodes:
        for part in _data_nodes(node):
            found.setdefault(part.value, part)
    return found


def _data_nodes(node: Node) -> Iterable[Node]:
    if node.op == "name":
        yield node
    for child in call_of(node).data if node.op == "call" else node.args:
        yield from _data_nodes(child)


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    dot: tuple[str, ...]  # the columns that `.` stood for
    response: Node
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Node, ...]
    absorbed: tuple[tuple[Node, ...], ...]
    removed: tuple[Node, ...] = ()  # subtracted, so not in use; they must still exist

    @cached_property
    def predictors(self) -> tuple[Node, ...]:
        """The distinct expressions in the terms."""
        return tuple(dict.fromkeys(node for term in self.terms for node in term))

    @cached_property
    def inputs(self) -> dict[str, Node]:
        """The columns that a prediction needs."""
        effects = (node for effect in self.absorbed for node in effect)
        return names_in([*self.predictors, *self.offsets, *effects])

    @cached_property
    def variables(self) -> dict[str, Node]:
        return names_in([self.response]) | self.inputs

    def keeping(self, terms: Sequence[Term]) -> str:
        """The text of this formula with only some of its terms."""
        return self._text([":".join(node.text for node in term) for term in terms])

    def suggesting(self, terms: Sequence[Term]) -> str:
        """The same for a person to paste: with `.` again, where that is shorter."""
        dotted = [(name_node(name),) for name in self.dot]
        dot = " - ".join([".", *(term[0].text for term in dotted if term not in terms)])
        added = [":".join(node.text for node in term) for term in terms if term not in dotted]
        return min([self.keeping(terms), *([self._text([dot, *added])] if dotted else [])], key=len)

    def _text(self, parts: list[str]) -> str:
        parts += [f"offset({node.text})" for node in self.offsets]
        lead = [] if self.intercept and parts else [str(int(self.intercept))]
        effects = " + ".join("^".join(node.text for node in effect) for effect in self.absorbed)
        return f"{self.response.text} ~ {' + '.join(lead + parts)}" + (effects and f" | {effects}")


class _Expansion:
    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.index: dict[Node, int] = {}
        self.offsets: dict[Node, None] = {}
        self.products = 0

    def single(self, node: Node) -> _Terms:
        return {frozenset([self.index.setdefault(node, len(self.index))]): None}

    def expand(self, node: Node, top: bool = False) -> _Terms:
        if node.op == "group":
            return self.expand(node.args[0], top)
        if node.op == "sum":
            return self.add({}, node, top)
        if node.op == ".":
            return {term: None for name in self.dot for term in self.single(name_node(name))}
        if node.op == "call" and node.value == "offset":
            if not top or len(node.args) != 1 or node.keywords:
                raise node.error("offset() takes one expression, and is added as a term by itself.")
            self.offsets[node.args[0]] = None
            return {}
        if node.op in ("name", "call"):
            return self.single(node)
        if node.op == "number" and node.value == 1:
            return {_INTERCEPT: None}
        if node.op == "^":
            return self.power(node)
        if node.op in (":", "*", "/", "%in%"):
            return self.combine(node)
        if node.op == "text":
            raise node.error("A column's name goes in `backticks`, not in quotes.")
        if node.op in ("|", "~"):
            raise node.error(f"A formula has one {node.op}, outside any parentheses.")
        raise node.error("This is not a term. Arithmetic and comparisons go inside I(), as in I(2 * x).")

    def add(self, terms: _Terms, node: Node, top: bool) -> _Terms:
        """Apply a sum's parts in order to `terms`."""
        for sign, part in zip(node.value, node.args, strict=True):
            if part.op == "sum" and sign == "+":
                self.add(terms, part, top)
            elif part.op == "group" and sign == "+" and _mentions_intercept(part.args[0]):
                self.add(terms, Node("sum", "+", part.args), top)
            elif part.op == "number" and part.value == 0:
                self.add(terms, Node("sum", "-" if sign == "+" else "+", (Node("number", 1.0),)), top)
            elif sign == "+":
                terms |= self.expand(part, top)
            else:
                for term in self.expand(part):
                    terms.pop(term, None)
            self.check(len(terms), node)
        return terms

    def combine(self, node: Node) -> _Terms:
        left, right = (self.expand(arg) for arg in node.args)
        if _INTERCEPT in left | right and any(arg.op == "number" for arg in node.args):
            raise node.error("Arithmetic goes inside I(), as in I(1 / x).")
        if node.op == ":":
            return self.cross(left, right, node)
        if node.op == "*":
            return left | right | self.cross(left, right, node)
        if node.op == "/":
            return left | self.cross({_INTERCEPT.union(*left): None}, right, node)
        return self.cross(left, {_INTERCEPT.union(*right): None}, node)

    def cross(self, left: _Terms, right: _Terms, node: Node) -> _Terms:
        self.products += len(left) * len(right)
        self.check(0, node)
        crossed = {a | b: None for a in left for b in right}
        self.check(len(crossed), node)
        return crossed

    def check(self, count: int, node: Node) -> None:
        if count > MOST_TERMS or self.products > _MOST_PRODUCTS:
            raise node.error(f"This expands to too many terms. The limit is {MOST_TERMS:,}.")

    def power(self, node: Node) -> _Terms:
        base, exponent = node.args
        while base.op == "group":
            base = base.args[0]
        if base.op in ("name", "call") and not names_in([exponent]):  # x^2 is the square, as in fixest
            power = replace(node, args=(base, exponent))
            return self.single(replace(node, op="call", value="I", args=(power,), text=f"I({node.text})"))
        if exponent.op != "number" or exponent.value < 1 or not exponent.value.is_integer():
            raise exponent.error("The power of a sum of terms must be a whole number, 1 or more.")
        terms = single = self.expand(base)
        for _ in range(int(min(exponent.value, len(single))) - 1):
            terms = self.cross(single, terms, node)
        return terms


def _mentions_intercept(node: Node) -> bool:
    return node.op == "number" or (node.op == "sum" and any(map(_mentions_intercept, node.args)))


def _effects(node: Node, joiners: tuple[str, ...]) -> list[Node]:
    if node.op == "group" or (node.op == "call" and node.value in ("C", "factor") and len(node.args) == 1):
        return _effects(node.args[0], joiners)
    if node.op in joiners and (node.op != "sum" or "-" not in node.value):
        return [part for arg in node.args for part in _effects(arg, joiners)]
    if "sum" not in joiners and node.op != "name":
        raise node.error("Absorbed effects are columns joined by +, or by ^ for a combination.")
    return [node]


@lru_cache(maxsize=256)
def _sides(text: str) -> tuple[Node, Node, tuple[tuple[Node, ...], ...], bool]:
    if "~" not in text or text.lstrip().startswith("~"):
        raise located("A formula has a response, then ~, then terms, as in 'y ~ a + b'.", text, 0)
    tree = parse(text)
    if tree.op != "~":
        raise tree.error("A formula has one ~, outside any parentheses.")
    (response, right), absorbed = tree.args, []
    if right.op == "|":
        right, effects = right.args
        absorbed = [tuple(_effects(effect, ("^", ":"))) for effect in _effects(effects, ("sum",))]
    return response, right, tuple(dict.fromkeys(absorbed)), any(n.op == "." for n in right.walk())


@lru_cache(maxsize=256)
def mentioned(text: str) -> tuple[str, ...]:
    """The columns that the formula names."""
    response, right, absorbed, _ = _sides(text)
    return tuple(names_in([response, right, *(node for effect in absorbed for node in effect)]))


def dot_excludes(text: str) -> set[str] | None:
    """The columns that `.` does not stand for, or None if the formula has no dot."""
    if not isinstance(text, str):
        raise LinmodError(f"The formula comes first, as text such as 'y ~ x', not {type(text).__name__}.")
    response, right, absorbed, dotted = _sides(text)
    if not dotted:
        return None
    calls = [node for node in right.walk() if node.op == "call" and node.value == "offset"]
    offsets = [arg for node in calls for arg in node.args]
    return set(names_in([response, *offsets, *(node for effect in absorbed for node in effect)]))


@lru_cache(maxsize=256)
def formula_of(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """The formula's terms, ordered as in R: by number of variables, then by appearance."""
    response, right, absorbed, _ = _sides(text)
    if (
        response.op in ("sum", "list", "~")
        and "-" not in (response.value or "")
        and len(names_in([response])) > 1
    ):
        raise response.error("There can be one response. For a sum, write I(a + b).")
    if not names_in([response]):
        raise response.error("The response must use a column.")
    expansion = _Expansion(dot)
    found = expansion.add({_INTERCEPT: None}, replace(right, op="sum", value="+", args=(right,)), True)
    nodes = list(expansion.index)
    terms = tuple(tuple(nodes[i] for i in sorted(term)) for term in sorted(found, key=len) if term)
    if (response,) in terms:
        raise nodes[nodes.index(response)].error("The response cannot also be a predictor.")
    if not terms and _INTERCEPT not in found and not absorbed:
        raise right.error("The model has no terms and no intercept.")
    used = {node for term in terms for node in term}
    removed = tuple(node for node in nodes if node not in used)
    intercept = _INTERCEPT in found or bool(absorbed)
    return Formula(text, dot, response, terms, intercept, tuple(expansion.offsets), absorbed, removed)

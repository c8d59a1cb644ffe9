"""Text to a tree, by R's rules of precedence. One grammar serves terms and arithmetic."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import pi
from typing import Any, NamedTuple

from linmod.errors import LinmodError

MOST_CHARACTERS = 200_000
MOST_DEPTH = 60

_PRECEDENCE = {
    "~": 1, "|": 2, "&": 3, "==": 5, "!=": 5, "<": 5, "<=": 5, ">": 5, ">=": 5, "+": 6, "-": 6,
    "*": 7, "/": 7, "%in%": 8, "%%": 8, ":": 9, "^": 11,
}  # fmt: skip
_PREFIX = {"!": 4, "-": 10, "+": 10}
_SPELLINGS = {"**": "^", "%": "%%", "\N{MINUS SIGN}": "-"}
_CONSTANTS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_PACKAGE = re.compile(r"(?:splines|stats|base)::")
_ANGLES = ("sin", "cos", "tan")
_SYMBOL = re.compile(r"%in%|%%|\*\*|[=!<>]=|[-+*/:^~|&!<>=(),%\[\]\N{MINUS SIGN}]")
_WORD = re.compile(r"[\w.]*")
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


@dataclass(frozen=True)
class Node:
    """An operator, `name`, `number`, `text`, `boolean`, `sum`, `list` or `call`.

    Nodes are equal when they mean the same, however they were spaced or spelled.
    """

    op: str
    value: Any = None  # a name or literal; a sum's signs; a call's function
    args: tuple[Node, ...] = ()
    keywords: tuple[tuple[str, Node], ...] = ()
    text: str = field(default="", compare=False)  # as typed
    source: str = field(default="", compare=False, repr=False)
    start: int = field(default=0, compare=False, repr=False)
    key: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        parts = [arg.key for arg in self.args] + [f"{k}={arg.key}" for k, arg in self.keywords]
        object.__setattr__(self, "key", f"{self.op}{self.value!r}({','.join(parts)})")

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def label(self) -> str:
        return str(self.value) if self.op == "name" else " ".join(self.text.split())

    def walk(self) -> Iterator[Node]:
        """This node and all below it, children first."""
        for child in (*self.args, *(arg for _, arg in self.keywords)):
            yield from child.walk()
        yield self

    def error(self, message: str) -> LinmodError:
        return located(message, self.source, self.start, len(self.text))


def name_node(name: str) -> Node:
    return Node("name", name, text=quoted(name))


def quoted(name: str) -> str:
    """A column's name as a formula spells it."""
    plain = _word_end(name, 0) == len(name) > 0 and not _NUMBER.fullmatch(name)
    if plain and name not in (".", "np.pi", *_CONSTANTS):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def loosely(name: str) -> str:
    """A name without the differences that spacing, quoting and spelling make."""
    name = unicodedata.normalize("NFC", name).replace("**", "^").replace("(Intercept)", "Intercept")
    return re.sub(r"[\s`]|\bnp\.", "", name).replace("'", '"')


def located(message: str, source: str, start: int, length: int = 1) -> LinmodError:
    """An error that shows its place in the text."""
    if not source:
        return LinmodError(message)
    left = max(0, start - 40)
    shown = re.sub(r"\s", " ", source[left : left + 76])
    marks = "^" * max(1, _width(shown[start - left : start - left + length]))
    return LinmodError(f"{message}\n  {shown}\n  {' ' * _width(shown[: start - left])}{marks}")


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


class _Token(NamedTuple):
    kind: str
    value: Any
    start: int
    end: int


def _word_end(source: str, at: int) -> int:
    """Where a word ends. Combining marks belong to it, as Bengali and Devanagari need."""
    while True:
        at = _WORD.match(source, at).end()  # type: ignore[union-attr]
        if at == len(source) or not (unicodedata.category(source[at])[0] == "M" or source[at] in _JOINERS):
            return at
        at += 1


def _tokens(source: str) -> Iterator[_Token]:
    at = 0
    while at < len(source):
        letter, end = source[at], _word_end(source, at)
        if letter.isspace():
            at += 1
            continue
        if package := _PACKAGE.match(source, at):
            at = package.end()
            continue
        if (number := _NUMBER.match(source, at)) and number.end() >= end:
            token = _Token("number", float(number[0]), at, number.end())
        elif end > at:
            word = source[at:end]
            kind = "boolean" if word in _CONSTANTS else "." if word == "." else "name"
            token = _Token(kind, _CONSTANTS.get(word, word), at, end)
        elif letter in "`'\"":
            closed = re.compile(rf"((?:[^{letter}\\]|\\.)*+){letter}", re.DOTALL).match(source, at + 1)
            if not closed:
                raise located(f"This {letter} is never closed.", source, at)
            value = re.sub(rf"\\([{letter}\\])", r"\1", closed[1])
            token = _Token("quoted" if letter == "`" else "text", value, at, closed.end())
        elif symbol := _SYMBOL.match(source, at):
            token = _Token(_SPELLINGS.get(symbol[0], symbol[0]), None, at, symbol.end())
        else:
            raise located(f"{letter!r} has no meaning here. Put such a name in `backticks`.", source, at)
        yield token
        at = token.end
    yield _Token("end", None, at, at)


class _Parser:
    def __init__(self, source: str) -> None:
        self.source, self.tokens, self.at = source, list(_tokens(source)), 0
        self.angles = 0  # how many open calls take an angle, inside which `pi` is the number

    @property
    def next(self) -> _Token:
        return self.tokens[self.at]

    def take(self) -> _Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def fail(self, message: str, token: _Token) -> LinmodError:
        return located(message, self.source, token.start, token.end - token.start)

    def node(self, start: int, op: str, value: Any = None, *args: Node, **more: Any) -> Node:
        text = self.source[start : self.tokens[self.at - 1].end]
        return Node(op, value, args, text=text, source=self.source, start=start, **more)

    def expression(self, least: int, depth: int) -> Node:
        start, left = self.next.start, self.operand(depth)
        while _PRECEDENCE.get(self.next.kind, 0) > least:
            depth += 1
            if self.next.kind in ("+", "-"):
                signs, parts = "+", [left]
                while self.next.kind in ("+", "-"):
                    signs += self.take().kind
                    parts.append(self.expression(_PRECEDENCE["+"], depth))
                left = self.node(start, "sum", signs, *parts)
            else:
                op = self.take().kind
                right = self.expression(_PRECEDENCE[op] - (op == "^"), depth)
                left = self.node(start, op, None, left, right)
        return left

    def operand(self, depth: int) -> Node:
        token = self.take()
        if depth > MOST_DEPTH:
            raise self.fail(f"This is nested more than {MOST_DEPTH} deep, which is the limit.", token)
        if token.kind in _PREFIX:
            inner = self.expression(_PREFIX[token.kind], depth + 1)
            if token.kind == "!":
                return self.node(token.start, "!", None, inner)
            return self.node(token.start, "sum", token.kind, inner)
        if token.kind == "(":
            inner = self.expression(0, depth + 1)
            self.close(")", token)
            return self.node(token.start, "group", None, inner)
        if token.kind == "[" or (token.kind == "name" and self.next.kind == "("):
            return self.call(token, depth + 1)
        if token.kind == "name" and (token.value == "np.pi" or (token.value == "pi" and self.angles)):
            return self.node(token.start, "number", pi)
        if token.kind in ("name", "quoted", "number", "text", "boolean", "."):
            return self.node(token.start, "name" if token.kind == "quoted" else token.kind, token.value)
        where = "at the end" if token.kind == "end" else "here"
        raise self.fail(f"A column or a number is missing {where}.", token)

    def call(self, head: _Token, depth: int) -> Node:
        opener, closer = (head, "]") if head.kind == "[" else (self.take(), ")")
        function = re.sub(r"^(np|numpy|math)\.", "", head.value or "c")
        args = []
        keywords = []
        self.angles += function in _ANGLES
        while self.next.kind not in (closer, "end"):
            if self.next.kind == "name" and self.tokens[self.at + 1].kind == "=":
                name, _ = self.take().value, self.take()
                keywords.append((name, self.expression(0, depth)))
            else:
                args.append(self.expression(0, depth))
            if self.next.kind != ",":
                break
            self.take()
        self.close(closer, opener)
        self.angles -= function in _ANGLES
        if function == "Q" and [arg.op for arg in args] == ["text"]:  # patsy's quoting
            return self.node(head.start, "name", args[0].value)
        if function == "c" and not keywords:
            return self.node(head.start, "list", None, *args)
        return self.node(head.start, "call", function, *args, keywords=tuple(keywords))

    def close(self, closer: str, opener: _Token) -> None:
        if self.next.kind == "end":
            raise self.fail(f"This {opener.kind} is never closed.", opener)
        if self.next.kind != closer:
            raise self.unexpected()
        self.take()

    def unexpected(self) -> LinmodError:
        if self.next.kind in ("name", "number", "quoted"):
            hint = "An operator is missing here. Put a name with spaces in `backticks`."
            return self.fail(hint, self.next)
        return self.fail(f"{self.source[self.next.start : self.next.end]!r} is unexpected here.", self.next)


def parse(source: str) -> Node:
    """The tree of a formula or an expression."""
    if len(source) > MOST_CHARACTERS:
        raise LinmodError(f"The formula is longer than {MOST_CHARACTERS:,} characters, the limit.")
    parser = _Parser(source)
    tree = parser.expression(0, 0)
    if parser.next.kind != "end":
        raise parser.unexpected()
    return tree

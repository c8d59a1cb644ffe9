"""A short document that can be written as plain text, Markdown, LaTeX or HTML."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from linmod.edges.grid import WIDTH, Grid, latex, markdown, markup, plain
from linmod.errors import LinmodError
from linmod.results.options import strict


class Heading(NamedTuple):
    words: str


class Bullets(NamedTuple):
    items: Sequence[str]


class Lines(NamedTuple):
    """Lines that stay apart, with no space between them."""

    items: Sequence[str]


class Code(NamedTuple):
    """Calculations or code, in a fixed-width font."""

    items: Sequence[str]


Part = str | Heading | Bullets | Lines | Code | Grid


def _breakable(text: str) -> str:
    """With room to break the line in a long formula that was typed without spaces."""
    return re.sub(r"\S{40,}", lambda word: word[0].replace("+", " + "), text)


def wrapped(text: str, first: str = "", later: str = "") -> str:
    text = plain(text) if len(text) <= WIDTH else _breakable(plain(text))
    return textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


@dataclass(frozen=True, repr=False)
class Page:
    parts: Sequence[Part]

    def _written(self, write: Callable[[Part], str], between: str) -> str:
        """An empty list is left out."""
        parts = (part for part in self.parts if not isinstance(part, Bullets | Lines | Code) or part.items)
        return between.join(map(write, parts))

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_text(self) -> str:
        """Plain text in 80 columns."""
        return self._written(_text, "\n\n")

    def to_markdown(self) -> str:
        """Markdown, with pipe tables."""
        return self._written(_markdown, "\n\n")

    @strict
    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        """A LaTeX fragment, which needs the package booktabs. With a `caption`, it is a floating table
        that `label` can name."""
        body = self._written(_latex, "\n\n")
        if label is not None and not (caption and re.fullmatch(r"[\w:.-]+", str(label))):
            raise LinmodError("A label needs a caption, and can hold only letters, digits and : . - _")
        if caption is None:
            return body
        head = rf"\caption{{{latex(str(caption))}}}" + (rf"\label{{{label}}}" if label else "")
        return "\n".join([r"\begin{table}[htbp]", r"\centering", head, r"\smallskip", body, r"\end{table}"])

    def to_html(self) -> str:
        """An HTML fragment."""
        return f'<div class="linmod">{self._written(_html, "")}</div>'


def _text(part: Part) -> str:
    match part:
        case Grid():
            return part.text()
        case Heading(words):
            return wrapped(words, later="  ")
        case Bullets(items):
            return "\n".join(wrapped(item, "- ", "  ") for item in items)
        case Lines(items):
            return "\n".join(wrapped(item, later="  ") for item in items)
        case Code(items):
            return "\n".join(f"    {plain(item)}" for item in items)
    return wrapped(part)


def _markdown(part: Part) -> str:
    match part:
        case Grid():
            return part.markdown()
        case Heading(words):
            return f"### {markdown(words)}"
        case Bullets(items):
            return "\n".join(f"- {markdown(item)}" for item in items)
        case Lines(items):
            return "  \n".join(map(markdown, items))
        case Code(items):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", " ".join(items)))])
            return "\n".join([fence, *map(plain, items), fence])
    return markdown(part)


def _latex(part: Part) -> str:
    match part:
        case Grid():
            return rf"\noindent{part.latex()}"
        case Heading(words):
            return rf"\subsection*{{{latex(_breakable(words))}}}"
        case Bullets(items):
            return "\n".join(
                [r"\begin{itemize}", *(rf"\item {latex(item)}" for item in items), r"\end{itemize}"]
            )
        case Lines(items):
            return r"\noindent " + " \\\\\n".join(map(latex, items))
        case Code(items):
            lines = " \\\\\n".join(latex(item) or "~" for item in items)
            return rf"\begin{{quote}}\ttfamily\raggedright {lines}\end{{quote}}"
    return rf"\noindent {latex(part)}"


def _html(part: Part) -> str:
    match part:
        case Grid():
            return f'<div style="overflow-x:auto">{part.html()}</div>'
        case Heading(words):
            return f"<h4>{markup(words)}</h4>"
        case Bullets(items):
            return f"<ul>{''.join(f'<li>{markup(item)}</li>' for item in items)}</ul>"
        case Lines(items):
            return f"<p>{'<br>'.join(map(markup, items))}</p>"
        case Code(items):
            return "<pre>" + "\n".join(map(markup, items)) + "</pre>"
    return f"<p>{markup(part)}</p>"

"""A table of text, written out as plain text, Markdown, LaTeX or HTML. Cells are always escaped."""

import html
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from linmod.stats.wording import cell

WIDTH = 80

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "²": r"\textsuperscript{2}",
    "`": r"\textasciigrave{}", "\N{MULTIPLICATION SIGN}": r"$\times$", "·": r"$\cdot$",
    **{letter: "\\" + letter for letter in "&%$#_{}"},
}  # fmt: skip


def plain(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    steering = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u2028\u2029"
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in steering else c for c in text
    )


def markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*\[\]|$~!#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", plain(text))
    return html.escape(escaped, quote=False)


def latex(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in plain(text))
    return re.sub(r"^(\s*)-(?=\d)", r"\1$-$", escaped)


def markup(text: str) -> str:
    return html.escape(plain(text)).replace("$", "<span>$</span>")  # a notebook reads $...$ as mathematics


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(text: str, width: int, left: bool) -> str:
    space = " " * (width - width_of(text))
    return text + space if left else space + text


def _on_the_point(cells: Sequence[str]) -> list[str]:
    """Numbers padded so that their decimal points line up, and words centred on those."""
    numbers = [re.fullmatch(r"(?:\(?-?\d[\d,]*(?=[.e*)]|$)|<1)(.*)", text) for text in cells]
    longest = max((len(found[1]) for found in numbers if found), default=0)
    tails = [
        len(found[1]) if found else min(len(text) // 2 + 1, longest)
        for text, found in zip(cells, numbers, strict=True)
    ]
    return [text + " " * (longest - tail) for text, tail in zip(cells, tails, strict=True)]


def _latex_numbers(cells: Sequence[str]) -> list[str]:
    """Numbers padded so that their decimal points line up, with stars and parentheses hanging
    to the right, and words centred. That needs no further package."""
    numbers = [re.fullmatch(r"([(<]?-?\d+)(\.\d+)?(?:e([-+]\d+))?(\)?\**)", text) for text in cells]
    longest = max((found[2] or "" for found in numbers if found), key=len, default="")
    shown = []
    for text, found in zip(cells, numbers, strict=True):
        if not found:
            shown.append(text and rf"\multicolumn{{1}}{{c}}{{{latex(text)}}}")
            continue
        whole, decimals, power, marks = found.groups("")
        number = latex(whole) + decimals + (power and rf"${{\times}}10^{{{int(power)}}}$")
        marks = marks and r"\rlap{" + re.sub(r"\*+", r"$^{\g<0>}$", marks) + "}"
        padding = "" if power else re.sub(r"\d", "0", longest[len(decimals) :])
        shown.append(number + marks + (padding and rf"\phantom{{{padding}}}"))
    return shown


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # how many leading columns hold words rather than numbers
    rule: int | None = None  # a row above which a line is drawn

    @staticmethod
    def of(columns: Mapping[str, Sequence[Any]]) -> "Grid":
        """Columns of results, with those that hold words first."""
        words = [name for name, values in columns.items() if any(isinstance(v, str) for v in values)]
        names = words + [name for name in columns if name not in words]
        cells = [[cell(name, value) for value in columns[name]] for name in names]
        return Grid(names, list(zip(*cells, strict=True)), len(words))

    def text(self) -> str:
        columns = [[plain(row[j]) for row in (self.header, *self.rows)] for j in range(len(self.header))]
        aligned = [c if j < self.left else c[:1] + _on_the_point(c[1:]) for j, c in enumerate(columns)]
        for gap, chosen in ((3, aligned), (2, aligned), (2, columns)):
            widths = [max(map(width_of, column)) for column in chosen]
            if (excess := sum(widths) + gap * (len(widths) - 1) - WIDTH) <= 0:
                break
        if excess > 0 and self.left:  # names that do not fit get a line of their own
            widths[0] = max(widths[0] - excess, 0)
        lines = []
        for i, row in enumerate(zip(*chosen, strict=True)):
            if i == 1 or i - 1 == self.rule:
                lines.append("-" * (sum(widths) + gap * (len(widths) - 1)))
            if width_of(row[0]) > widths[0]:
                lines += [row[0][at : at + WIDTH] for at in range(0, len(row[0]), WIDTH)]
                row = ("", *row[1:])
            cells = (_padded(text, widths[j], j < self.left) for j, text in enumerate(row))
            lines.append((" " * gap).join(cells).rstrip())
        return "\n".join(lines)

    def markdown(self) -> str:
        marks = [":--" if j < self.left else "--:" for j in range(len(self.header))]
        rows = [list(map(markdown, self.header)), marks, *(map(markdown, row) for row in self.rows)]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def latex(self) -> str:
        """In a smaller size where the table would be wider than a page."""
        columns, sides = [], ""
        for j, head in enumerate(self.header):
            cells = [row[j] for row in self.rows]
            if j < self.left:
                columns.append([latex(text) for text in (head, *cells)])
            else:
                columns.append([rf"\multicolumn{{1}}{{c}}{{{latex(head)}}}", *_latex_numbers(cells)])
            sides += "l" if j < self.left else r"r@{\hspace{2em}}" if "*" in "".join(cells) else "r"
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
        for i, row in enumerate(zip(*columns, strict=True)):
            lines += [r"\midrule"] if i == 1 or i - 1 == self.rule else []
            lines.append(" & ".join(row) + r" \\")
        table = "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
        wide = max(map(len, self.text().split("\n"))) > 66
        return rf"{{\footnotesize\setlength{{\tabcolsep}}{{4pt}}{table}}}" if wide else table

    def html(self) -> str:
        def line(row: Sequence[str], tag: str, style: str = "") -> str:
            sides = ("left" if j < self.left else "right" for j in range(len(row)))
            cells = (
                f'<{tag} style="text-align:{side}">{markup(text)}</{tag}>'
                for text, side in zip(row, sides, strict=True)
            )
            return f"<tr{style}>{''.join(cells)}</tr>"

        body = (
            line(row, "td", (' style="border-top:1px solid"' if i == self.rule else ""))
            for i, row in enumerate(self.rows)
        )
        return f"<table><thead>{line(self.header, 'th')}</thead><tbody>{''.join(body)}</tbody></table>"

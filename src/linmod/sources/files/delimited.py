"""CSV and its kin.

Text is cut into runs of whole records. Polars parses a run that is provably regular (see `regular`).
Python's csv module takes any other run, and each of its rows is checked.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

from linmod.core.threads import ordered_map
from linmod.errors import LinmodError, counted
from linmod.sources.files import rows as grid
from linmod.sources.files.decoding import BLOCK, FIRST_BLOCK, Text
from linmod.sources.files.regular import read_regular
from linmod.sources.files.table import Chunk, Hint, Options, Table, text_series

_SEPARATORS = (",", ";", "\t", "|", " ")  # a space stands for any run of white space
_LONGEST_RECORD = 2**25
_HEAD_ROWS, _HEAD_CELLS = 200, 20_000
_BARE_NUMBER = re.compile(r"[-+.,\deE]+")


class _Fault(Exception):
    """What is wrong with a line, counted from the start of its run."""

    def __init__(self, line: int, words: str) -> None:
        self.line, self.words = line, words


class _Parsed(NamedTuple):
    chunk: Chunk  # its lines count from 0
    lines: int


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_RECORD))
    lines: Iterator[str] = io.StringIO(text.replace("\r", ""), newline="\n")
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for row in reader:
        yield line, row
        line = reader.line_num


class Delimited(Table):
    def __init__(self, path: str, label: str, options: Options, sought: Collection[str]) -> None:
        super().__init__(path, label, options)
        self.text = Text(self)
        blocks = list(islice(self.text.blocks(), 1))
        self.whole = not blocks or (len(blocks[0]) < FIRST_BLOCK // 4 and self.stamp[0] < FIRST_BLOCK)
        if not self.whole and blocks[0].count(b"\n") < 8:  # very long lines
            blocks = list(islice(self.text.blocks(), 2))
        start = b"".join(blocks).removeprefix(b"\xef\xbb\xbf")
        self.bare_returns = b"\r" in start.rstrip() and start.count(b"\r") > 3 * start.count(b"\n")
        lines = self._plain(start).decode(errors="ignore").split("\n")
        self.whole = self.whole and len(list(islice(self.text.blocks(), 2))) < 2
        lines = [
            "" if k in options.skip else line
            for k, line in enumerate(lines if self.whole else lines[:-1] or lines, 1)
        ]
        self._find_table(lines[: grid.SEARCHED_ROWS], sought)
        body = lines[self.first_line - 1 :]
        self.size = len(body) if self.whole else int(self.stamp[0] * len(lines) / len(start))
        self._head: Chunk | None = None
        if self.whole:  # small enough to keep
            self._head = next(self._chunks(dict.fromkeys(self.places, "text")), None)
        else:
            records = list(
                islice(
                    _records("\n".join(body), self.separator), min(_HEAD_ROWS, 3 + _HEAD_CELLS // self.width)
                )
            )
            regular = [(line + self.first_line, row) for line, row in records[:-1] if len(row) == self.width]
            self._head = self._chunk(regular, self.places)

    def _plain(self, block: bytes) -> bytes:
        return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if self.bare_returns else block

    def _find_table(self, lines: list[str], sought: Collection[str]) -> None:
        declared = re.fullmatch(r'(?i)"?sep=(.)"?\W*', lines[0]) if lines else None
        given = self.options.separator or (declared and declared[1])
        text = "\n".join(["", *lines[1:]] if declared else lines)
        candidates = []
        for rank, separator in enumerate([given] if given else _SEPARATORS):
            if given or not rank or separator in text or separator == " ":
                records = list(
                    islice(
                        _records(text[: max(2**16, 5 * max(map(len, lines), default=0))], separator),
                        grid.SEARCHED_ROWS,
                    )
                )
                if header := grid.find_header([row for _, row in records], sought, -rank):
                    candidates.append((header, separator, records[header.row :]))
                    if header.found == len(sought) > 1 and header.regular:
                        break
        if not candidates:
            raise LinmodError(f"{self.label} is empty: it has no rows.")
        header, self.separator, records = max(candidates, key=lambda candidate: candidate[0])
        line, cells = records[0]
        if not header.found and all(_BARE_NUMBER.fullmatch(cell.strip()) for cell in cells):
            raise LinmodError(f"{self.label} has no header row. Add a first line that names the columns.")
        if titles := sum(bool(title.strip()) for title in lines[bool(declared) : line]):
            self.note(f"Skipped {counted(titles, 'line')} above the header.")
        self.first_line = line + 2 + sum(cell.count("\n") for cell in cells)
        names = grid.header_names(cells[cells[0] == "#" and self.separator == " " :])
        body = [(lines[at], row) for at, row in records[1:-1] or records[1:] if not grid.is_blank(row)]
        if body and all(len(row) == len(names) + 1 for _, row in body):
            if self._has_row_names(body):
                names = ["", *names]
            elif not any(row[-1] for _, row in body):  # each row ends with a separator
                names = [*names, ""]
        if names and not names[0] and any(row[0].strip() for _, row in body):
            self.note("The first column has no name, and is taken for a row index.")
        self.width = len(names)
        self.names = [name for name in names if name]
        self.places = {name: j for j, name in enumerate(names) if name}

    def _has_row_names(self, body: Sequence[tuple[str, list[str]]]) -> bool:
        """Whether rows have one more cell than the header because R's write.table put their names first."""
        firsts = [row[0] for _, row in body]
        counting = all(first.isdecimal() for first in firsts) and all(
            int(b) - int(a) == 1 for a, b in pairwise(firsts)
        )
        named = all(line.startswith('"') for line, _ in body) or (
            self.separator in " \t" and all(f.isdecimal() or not _BARE_NUMBER.fullmatch(f) for f in firsts)
        )
        return (
            len(set(firsts)) == len(firsts) > 1
            and any(row[-1] for _, row in body)
            and (named or (counting and firsts[0] in "01"))
        )

    def head(self) -> Chunk | None:
        return self._head

    def chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        if self.whole:
            return iter([self._head] if self._head else [])
        return self._chunks(wanted)

    def _chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        line = self.first_line
        try:
            for chunk, count in ordered_map(partial(self._parse, wanted), self._runs()):
                lines = chunk.lines
                chunk.lines = (
                    range(line, line + len(lines))
                    if isinstance(lines, range)
                    else [line + at for at in lines]
                )
                line += count
                if len(lines):
                    yield chunk
        except _Fault as fault:
            raise self.refusal(
                line + fault.line, fault.words.replace("{line}", str(line + fault.line))
            ) from None

    def _runs(self) -> Iterator[tuple[bytes, bool]]:
        """The data as runs of whole records, each with whether it is the last. That one is short,
        so that footnotes and totals get the closer reading."""
        rest, line, header = b"", 1, self.first_line - 1
        for block in chain(map(self._plain, self.text.blocks()), [b""]):
            if not (header or self.options.skip or b'"' in block or b'"' in rest) and len(block) == BLOCK:
                if end := block.rfind(b"\n", 0, -FIRST_BLOCK // 16) + 1:  # the usual case, with one copy
                    yield b"".join([rest, memoryview(block)[:end]]), False
                    rest = block[end:]
                    continue
            data = rest + block
            while header and (block or data) and (end := data.find(b"\n") + 1 or len(data) * (not block)):
                data, header, line = data[end:], header - 1, line + 1
            end = len(data)
            for _ in range(50 if block else 0):
                end = max(data.rfind(b"\n", 0, end), 0) if len(data) - end < FIRST_BLOCK else end
            if header or (block and self.whole):
                end = 0
            elif block:
                end = self._record_end(data, end + bool(end))
            run, rest = data[:end], data[end:]
            if self.options.skip:
                pieces = run.split(b"\n")
                run = b"\n".join(
                    b"" if k in self.options.skip else piece for k, piece in enumerate(pieces, line)
                )
                line += len(pieces) - 1
            if len(rest) > _LONGEST_RECORD:
                yield from [(run, False), (rest, True)]
                raise LinmodError(
                    f"{self.label} has a record longer than {_LONGEST_RECORD >> 20} MB, the limit."
                )
            if run:
                yield run, not block

    def _open_quote(self, data: bytes, end: int) -> int:
        """Where a quoted cell that is still open at `end` begins; `end` if there is none.
        A quote inside a cell, such as an inch mark, opens nothing."""
        edge = re.escape(self.separator.encode()) + rb"\n" + b"\t" * (self.separator == " ")
        cells = rb'(?:[^"]++|(?<![^%s])"(?:[^"]++|"")*+"|(?<=[^%s])")*+' % (edge, edge)
        return re.compile(cells).match(data, 0, end).end()  # type: ignore[union-attr]

    def _record_end(self, data: bytes, end: int) -> int:
        while (
            data.find(b'"', 0, end) >= 0
            and data.count(b'"', 0, end) % 2
            and (opened := self._open_quote(data, end)) < end
        ):
            end = data.rfind(b"\n", 0, opened) + 1
        return end

    def _parse(self, wanted: Mapping[str, Hint], job: tuple[bytes, bool]) -> _Parsed:
        run, last = job
        hints = {self.places[name]: hint for name, hint in wanted.items()}
        if last or (frame := read_regular(run, self.separator, self.width, hints)) is None:
            return self._closely(run, wanted, last)
        return _Parsed(
            Chunk({name: frame[str(self.places[name])] for name in wanted}, range(frame.height)), frame.height
        )

    def _closely(self, run: bytes, wanted: Collection[str], last: bool) -> _Parsed:
        if last and (opened := self._open_quote(run, len(run))) < len(run):
            shown = run[opened : opened + 40].decode(errors="ignore").split("\n")[0]
            raise _Fault(
                run.count(b"\n", 0, opened), f"the quote in {shown!r} is never closed. Close it or remove it."
            )
        records = list(_records(run.decode().rstrip("\x1a"), self.separator))
        if last and self.width > 1:
            end = grid.footer_start([row for _, row in records])
            if notes := [row for _, row in records[end:] if not grid.is_blank(row)]:
                self.note(f"Skipped {counted(len(notes), 'line')} of notes below the table.")
            del records[end:]
        kept, needed = [], max(self.places.values(), default=0) + 1
        for line, row in records:
            if (not row or not row[0].strip()) and grid.is_blank(row):
                if not self.options.every_row or max(len(row), 1) != self.width:
                    continue
                row = row or [""]
            elif len(row) < needed and row[0].startswith("#"):
                continue
            if len(row) != self.width and (len(row) < needed or not grid.is_blank(row[self.width :])):
                shown = self.separator.join(row).split("\n")[0][:60]
                cause = (
                    "a quote or a separator may be out of place, or separator= may be needed"
                    if len(row) > self.width
                    else "it may be cut off, or hold an unclosed quote"
                )
                found = f"{counted(len(row), 'cell')} where the header has {self.width}"
                raise _Fault(line, f"{shown!r} has {found}; {cause}. {grid.SKIP_HINT}")
            kept.append((line, row))
        if b'"' in run:
            self._refuse_swallowed_rows(kept)
        while last and kept and grid.is_blank(kept[-1][1]):
            kept.pop()
        chunk = self._chunk(kept, wanted)
        chunk.marked = grid.marked_rows([row for _, row in kept]) if last else {}
        return _Parsed(chunk, run.count(b"\n"))

    def _refuse_swallowed_rows(self, records: Sequence[tuple[int, list[str]]]) -> None:
        """Two stray quotes make one cell of the rows between them, in a record that looks regular."""
        for line, row in (record for record in records if "\n" in "".join(record[1])):
            for j, (first, *later) in enumerate(cell.split("\n") for cell in row):
                counts = [part.count(self.separator) for part in later]
                rows = all(count == self.width - 1 for count in counts[:-1]) and counts[-1:] == [j]
                if (
                    rows
                    and first.count(self.separator) == self.width - 1 - j
                    and re.search(r"(?<![^\s,;|])-?\d[\d.]*[,;\t|]|[,;\t|]-?\d", "\n".join(later))
                ):
                    raise _Fault(
                        line,
                        f"the quote before {first[:40]!r} is not closed, and swallows the next rows. Close it or remove it.",
                    )

    def _chunk(self, records: Sequence[tuple[int, list[str]]], wanted: Collection[str]) -> Chunk:
        columns = list(zip(*(row for _, row in records), strict=False)) or [()] * self.width
        return Chunk(
            {name: text_series(columns[self.places[name]]) for name in wanted}, [line for line, _ in records]
        )

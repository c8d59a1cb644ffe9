"""Excel and OpenDocument workbooks. They are read whole, as the formats demand."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook

from linmod.errors import LinmodError, counted, listing, suggest
from linmod.formula.values import label_of
from linmod.sources.files import rows as grid
from linmod.sources.files.table import Chunk, Hint, Options, Table, text_series

_SPANS = rb'number-rows-spanned="(?!1")'


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    return cell if type(cell) is str else "" if cell is None else label_of(cell)


class Workbook(Table):
    unit = "row"
    separator = ";"  # text in a cell may follow any country's habits

    def __init__(self, path: str, label: str, options: Options, sought: Collection[str]) -> None:
        super().__init__(path, label, options)
        with open(path, "rb") as file:
            self.merges = (
                not zipfile.is_zipfile(file) or "content.xml" not in zipfile.ZipFile(file).namelist()
            )
            self.unknown_merges = not self.merges and re.search(
                _SPANS, zipfile.ZipFile(file).read("content.xml")
            )
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        with book:
            name, header, cells = self._find_sheet(book, sought)
            if len(book.sheet_names) > 1:
                self.label = f"{label}, sheet {name!r}"
                self.note(f"Read the sheet {name!r}.")
        texts = [[_text(cell) for cell in row] for row in cells]
        names, end = grid.header_names(texts[header.row]), len(texts)
        if titles := sum(not grid.is_blank(row) for row in texts[: header.row]):
            self.note(f"Skipped {counted(titles, 'row')} above the header.")
        self.names = [name for name in names if name]
        places = [j for j, name in enumerate(names) if name]
        if len(places) > 1:
            end = grid.footer_start(texts)
            if notes := sum(not grid.is_blank(row) for row in texts[end:]):
                self.note(f"Skipped {counted(notes, 'row')} of notes below the table.")
        used = [i for i in range(header.row + 1, end) if not grid.is_blank([texts[i][j] for j in places])]
        used = list(range(used[0], used[-1] + 1)) if used and options.every_row else used
        used = [i for i in used if i + 1 not in options.skip]
        if any(texts[i][j].strip() for j in range(places[0] if places else 0) for i in used):
            self.note("The first column has no name, and is taken for a row index.")
        self.size = len(used)
        self.content = Chunk(
            {names[j]: text_series(texts[i][j] for i in used) for j in places},
            [i + 1 for i in used],
            {names[j]: np.array([type(cells[i][j]) is not str for i in used], bool) for j in places},
            grid.marked_rows([texts[i] for i in used]),
        )

    def _find_sheet(self, book: Any, sought: Collection[str]) -> tuple[str, grid.Header, list[list[Any]]]:
        wanted, names = self.options.sheet, book.sheet_names
        if isinstance(wanted, int) or (wanted and wanted not in names and wanted.isdecimal()):
            wanted = names[int(wanted) - 1] if 0 < int(wanted) <= len(names) else str(wanted)
        if wanted is not None and wanted not in names:
            raise LinmodError(
                f"{self.label} has no sheet {wanted!r}; numbers count from 1. {suggest(wanted, names)}"
            )
        shown = [
            sheet.name
            for sheet in book.sheets_metadata
            if str(sheet.visible).endswith(".Visible") and str(sheet.typ).endswith("WorkSheet")
        ]
        found = []
        for name in shown if wanted is None else [wanted]:
            cells = self._cells(book.get_sheet_by_name(name, load_merged_cells=self.merges))
            if header := grid.find_header(
                [[_text(cell) for cell in row] for row in cells[: grid.SEARCHED_ROWS]], sought
            ):
                found.append((name, header, cells))
        if not found:
            raise LinmodError(f"{self.label} is empty: it has no rows.")
        best = max(found, key=lambda sheet: sheet[1][:3])
        if (
            best[1].found
            and len(rivals := [name for name, header, _ in found if header[:3] == best[1][:3]]) > 1
        ):
            raise LinmodError(
                f"{self.label} has these columns in the sheets {listing(rivals)}. Choose one with sheet= (--sheet)."
            )
        return best

    def _cells(self, sheet: Any) -> list[list[Any]]:
        """The rows from the first, with a cell that is merged downwards repeated in each of its rows."""
        cells = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in (
            sheet.merged_cell_ranges if self.merges else ()
        ):  # not in OpenDocument
            for row in cells[top + 1 : bottom + 1]:
                if left < len(row):
                    row[left] = cells[top][left]
        return [[""] * len(row) if i in self.options.skip else row for i, row in enumerate(cells, 1)]

    def head(self) -> Chunk:
        return self.content

    def chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        for name in wanted if self.unknown_merges and self.options.missing is None else ():
            for row in (self.content.columns[name] == "").arg_true()[:1]:
                raise self.refusal(
                    self.content.lines[row],
                    f"the cell in the column {name!r} is empty or merged, which cannot be told apart in this format. "
                    "Save the file as .xlsx, or pass missing='' (--missing) if it is empty.",
                )
        return iter([self.content] if self.size else [])

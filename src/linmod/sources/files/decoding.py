"""A file's bytes, unpacked and as UTF-8, a block at a time."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from linmod.errors import LinmodError, listing
from linmod.sources.files.table import Table

FIRST_BLOCK, BLOCK = 2**18, 2**22

# More candidates make the guess worse: on short files, other code pages pass for Western text.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@contextmanager
def unpacked(path: str, label: str) -> Iterator[Any]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(open(path, "rb"))
        start = file.peek(4)
        if start.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = [
                name
                for name in archive.namelist()
                if name[-1] != "/" and not name.startswith(("__MACOSX", "."))
            ]
            if len(members) != 1:
                raise LinmodError(
                    f"{label} holds {listing(members)}. Unpack it, and name one file or their folder."
                )
            file = stack.enter_context(archive.open(members[0]))
        elif start.startswith(b"\x28\xb5\x2f\xfd"):
            import pyarrow as pa

            file = stack.enter_context(pa.CompressedInputStream(file, "zstd"))
        elif start.startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(file))
        elif start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
            file = stack.enter_context(bz2.open(file))
        elif start.startswith(b"\xfd7zXZ"):
            file = stack.enter_context(lzma.open(file))
        yield file


class Text:
    """The encoding is named from the first block that is not plain ASCII, however late that comes."""

    def __init__(self, table: Table) -> None:
        self.table, self.encoding = table, table.options.encoding

    def blocks(self) -> Iterator[bytes]:
        decoder, size = None, FIRST_BLOCK
        with unpacked(self.table.path, self.table.label) as file:
            while block := file.read(size):
                if decoder is None and (self.encoding or not block.isascii() or b"\0" in block[:1000]):
                    decoder = codecs.getincrementaldecoder(self.encoding or self._name(block))()
                try:
                    yield block if decoder is None else decoder.decode(block).encode()
                except UnicodeError as error:
                    near = getattr(error, "object", b"")[max(getattr(error, "start", 0) - 20, 0) :][:40]
                    raise LinmodError(
                        f"{self.table.label} is not all {self.encoding}: see {near!r}. "
                        f"Name it with encoding= (--encoding)."
                    ) from None
                size = BLOCK

    def _name(self, block: bytes) -> str:
        import chardet

        self.encoding = chardet.detect(block, max_bytes=len(block), include_encodings=_ENCODINGS)["encoding"]
        if self.encoding is None:
            raise LinmodError(f"{self.table.label} is not text, nor a table in a format that linmod reads.")
        if not self.encoding.lower().startswith("utf-8"):
            self.table.note(
                f"Read as {self.encoding}; if letters look wrong, name the encoding with encoding=."
            )
        return self.encoding

"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from linmod.errors import LinmodError

PathLike = str | os.PathLike[str]


def refuse_overwriting(path: PathLike, inputs: Iterable[PathLike]) -> None:
    target = Path(path).expanduser()
    for source in inputs:
        if target.exists() and os.path.exists(source) and target.samefile(source):
            raise LinmodError(
                f"{os.fspath(path)} is an input, and would be overwritten. Choose another path."
            )


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete, unless that is one of the inputs."""
    refuse_overwriting(path, inputs)
    given = Path(path).expanduser()
    target = given.resolve()
    draft = target.parent / f".{target.name[:100]}.{os.urandom(4).hex()}.tmp"
    try:
        if given.exists() and not given.is_file():  # a device or a pipe cannot be replaced
            with given.open("wb") as file:
                yield file
            return
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise LinmodError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error

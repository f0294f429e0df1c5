"""Large files that are whole or absent, whenever the process is killed or the power fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the place of `path` only once it is all on the disk."""
    with _staging(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def duplicate(source: Path, path: Path) -> None:
    """A hard link where the file system has them. That is safe, since files are replaced, never changed."""
    try:
        with _staging(path) as partial:
            partial.hardlink_to(source)
    except OSError:
        with source.open("rb") as original, replacing(path) as file:
            shutil.copyfileobj(original, file)


def remove_partial_files(folder: Path) -> None:
    """Those that a killed writer left."""
    for leftover in folder.glob("*.partial"):
        leftover.unlink(missing_ok=True)


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # not every file system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

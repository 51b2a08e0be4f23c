"""A folder in which each file is a record."""

import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path

from bitkin._utils.matrices import Array
from bitkin.io.documents.source import Batch, Source, in_batches, unpacked

PATH = "path"


def files_in(folder: str) -> list[str]:
    """Their paths from the folder on, in order. Hidden files and folders are left out, and so is a
    link to a file that is listed already, which would pass for a copy of it."""

    def fail(error: OSError) -> None:
        raise error

    paths: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    by_target: dict[str, str] = {}
    for path in sorted(filter(Path.is_file, paths), key=lambda path: (path.is_symlink(), path)):
        by_target.setdefault(os.path.realpath(path), str(path.relative_to(folder)))
    return sorted(by_target.values())


def copy_files(folder: str, names: Iterable[str], target: str) -> None:
    os.mkdir(target)
    for name in names:
        (path := Path(target, name)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(Path(folder, name), path)


class TextFolder(Source):
    """Its columns are the text, headed "", and PATH."""

    def __init__(self, path: str, names: list[str], encoding: str | None) -> None:
        super().__init__(path)
        self.headings, self._names, self._encoding = ["", PATH], names, encoding or "utf-8-sig"
        try:
            "".encode(self._encoding)
        except LookupError as error:
            raise ValueError(str(error)) from None
        self.skipped: dict[str, str] = {}  # why each file that is no record was not read

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        def rows() -> Iterator[tuple[list[str | None], int]]:
            for name in self._names:
                if name not in self.skipped and (text := self._text(name)) is not None:
                    yield [os.path.join(self.path, name) if c else text for c in columns], len(text)

        return in_batches(rows())

    def _text(self, name: str) -> str | None:
        try:
            with unpacked(os.path.join(self.path, name)) as file:
                is_binary = b"\0" in file.peek() and not self._encoding.lower().startswith("utf-16")
                if not is_binary:
                    return file.read().decode(self._encoding)
            self.skipped[name] = "it is not text"
        except UnicodeError:
            self.skipped[name] = (
                f"it is not {self._encoding.removesuffix('-sig')} text; see --encoding"
            )
        except (OSError, EOFError) as error:
            self.skipped[name] = getattr(error, "strerror", None) or str(error)
        return None

    def copy(self, is_kept: Array, target: str) -> None:
        records = (name for name in self._names if name not in self.skipped)
        copy_files(self.path, compress(records, is_kept), target)

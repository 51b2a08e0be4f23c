"""Opening a saved index."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.hashed import HashIndex
from bitkin.index.lsh import LSHIndex
from bitkin.index.vector import VectorIndex
from bitkin.storage import archive
from bitkin.storage.atomic import PathLike

KINDS: dict[str, type[Index[Any]]] = {
    cls.kind: cls for cls in (BinaryIndex, HashIndex, LSHIndex, VectorIndex)
}


def load(path: PathLike, mmap: bool = False, **own_code: Any) -> Any:
    """Open an index that `save` wrote, verifying every checksum.

    With `mmap`, the rows stay in the file and the system pages them in. The index can still be
    changed and saved, even over that file.

    Files hold no code. An index built on your own hasher class, kernel or torch module needs it
    handed back, as `hasher=`, `kernel=` or `module=`. A damaged file raises CorruptIndexError.
    """
    with reading(path, mmap, own_code) as saved:
        return restored(saved)


def restored(saved: dict[str, Any]) -> Index[Any]:
    if saved["kind"] == "ShardedIndex":
        raise archive.CannotLoad("open its folder with bitkin.distributed.ShardedIndex.load")
    cls = KINDS[saved["kind"]]
    return cls.__new__(cls)._restore(saved)


@contextmanager
def reading(path: PathLike, mmap: bool, own_code: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A file's contents. Whatever goes wrong in using them is put down to damage."""
    with open(os.fspath(path), "rb") as file:
        try:
            yield archive.read(file, mmap, own_code)
        except (archive.CannotLoad, MemoryError, ImportError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # the disk failed, not the file; EINVAL is a seek to a damaged offset
            raise archive.CorruptIndexError(
                f"{os.fspath(path)} is damaged or is not a bitkin index: {error}"
            ) from error

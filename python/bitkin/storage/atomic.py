"""Replacing a file so that its path always holds the whole old or the whole new contents."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def _open_beside(path: PathLike) -> tuple[Path, Path, int]:
    """The real target, and a new temporary file with its permissions: path and descriptor."""
    target = Path(os.path.realpath(path))
    mode = None
    with suppress(FileNotFoundError):
        mode = target.stat().st_mode
    if mode is not None and not stat.S_ISREG(mode):
        kind = IsADirectoryError if stat.S_ISDIR(mode) else OSError
        raise kind(f"cannot write {os.fspath(path)}: it is not a regular file")
    temporary = target.with_name(f".{target.name[:48]}.{os.urandom(6).hex()}.tmp")
    try:
        descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, (mode or 0o666) & 0o777)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    if mode is not None:
        with suppress(OSError):  # some file systems have no permissions
            os.fchmod(descriptor, stat.S_IMODE(mode))
    return target, temporary, descriptor


def start_writing_out(file: BinaryIO, n_bytes: int) -> None:
    """Has the disk take the latest bytes now, so that the final sync finds little left to do."""
    if hasattr(os, "posix_fadvise"):  # this advice starts the write, and keeps unwritten pages
        os.posix_fadvise(file.fileno(), file.tell() - n_bytes, n_bytes, os.POSIX_FADV_DONTNEED)


def check_writable(path: PathLike) -> None:
    _, temporary, descriptor = _open_beside(path)
    os.close(descriptor)
    temporary.unlink()


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Makes processes take turns to read, change and replace a file, or a folder's files."""
    while True:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # not replaced meanwhile
                yield
                return
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which is synced and renamed over it on success."""
    target, temporary, descriptor = _open_beside(path)
    try:
        with open(descriptor, "r+b") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

"""Replacing a file so that its path always holds the whole old or the whole new contents."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

type PathLike = str | os.PathLike[str]
ACCESS_LIST = "system.posix_acl_access"


def _open_beside(path: PathLike, like: PathLike | None = None) -> tuple[Path, Path, int]:
    """The real target, and a new temporary file: its path and descriptor.

    It is open to the same users as the target, or as the file `like`.
    """
    target, old = Path(os.path.realpath(path)), None
    with suppress(FileNotFoundError):
        old = os.stat(like or target)
    if old is not None and not stat.S_ISREG(old.st_mode):
        kind = IsADirectoryError if stat.S_ISDIR(old.st_mode) else OSError
        raise kind(f"cannot write {os.fspath(path)}: it is not a regular file")
    temporary = target.with_name(f".{target.name[:48]}.{os.urandom(6).hex()}.tmp")
    try:
        descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    if old is not None:
        _copy_access(like or target, old, descriptor)
    return target, temporary, descriptor


def _copy_access(path: PathLike, old: os.stat_result, descriptor: int) -> None:
    """As far as this user may, and the file system can."""
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(descriptor, ACCESS_LIST, os.getxattr(path, ACCESS_LIST))
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(descriptor).st_gid != old.st_gid:  # another group gets only what everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):
        os.fchmod(descriptor, mode)


def reserve(path: PathLike, like: PathLike) -> None:
    """An empty file that is open to the same users as `like`, for `replacing` to take after."""
    target, temporary, descriptor = _open_beside(path, like)
    os.close(descriptor)
    os.replace(temporary, target)


def start_writing_out(file: BinaryIO, n_bytes: int) -> None:
    """Has the disk take the latest bytes now, so that the final sync finds little left to do."""
    if hasattr(os, "posix_fadvise"):  # this advice starts the write, and keeps unwritten pages
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), file.tell() - n_bytes, n_bytes, os.POSIX_FADV_DONTNEED)


def _sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def check_writable(path: PathLike) -> None:
    _, temporary, descriptor = _open_beside(path)
    os.close(descriptor)
    temporary.unlink()


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Makes processes take turns to read, change and replace a file, or a folder's files.

    NFS locks only a file that is open for writing, so the lock is a hidden file of its own.
    """
    target = Path(os.path.realpath(path, strict=True))
    lock = target / ".lock" if target.is_dir() else target.with_name(f".{target.name[:48]}.lock")
    while (descriptor := _open_lock(lock)) is not None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, lock):  # otherwise its last holder has deleted it
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock.unlink()
                return
        finally:
            os.close(descriptor)
    yield


def _open_lock(lock: Path) -> int | None:
    """None where this user cannot write, and so can change nothing."""
    while os.access(lock.parent, os.W_OK):
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            with suppress(FileNotFoundError):
                return os.open(lock, os.O_RDWR | os.O_NOFOLLOW)
        else:
            with suppress(OSError):  # it is empty, and other users of the folder must open it too
                os.fchmod(descriptor, 0o666)
            return descriptor
    return None


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which is synced and renamed over it on success."""
    target, temporary, descriptor = _open_beside(path)
    try:
        with open(descriptor, "r+b") as file:
            yield file
            file.flush()
            _sync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    sync_folder(target.parent)


def sync_folder(path: PathLike) -> None:
    """Never fails: the new entry is in place, and a caller that saw an error would repeat it."""
    with suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            _sync(folder)
        finally:
            os.close(folder)


@contextmanager
def creating(path: PathLike) -> Iterator[str]:
    """A temporary path with the same name, for a file or folder that becomes `path` on success.

    Whatever has appeared at `path` meanwhile is left alone.
    """
    target = Path(path).absolute()
    with tempfile.TemporaryDirectory(prefix=".bitkin-", dir=target.parent) as folder:
        yield str(made := Path(folder, target.name))
        for each in [*made.rglob("*"), made] if made.is_dir() else [made]:
            if each.is_file():
                with open(each, "rb") as file:
                    _sync(file.fileno())
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
        made.rename(target)
    sync_folder(target.parent)

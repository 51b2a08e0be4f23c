"""Where large arrays live: in the process's own memory, or in files that the system pages in.

An array goes to a temporary file if memory is short, or if it is made from rows that were in a
file. The system can drop such pages at any time, so an index can outgrow the memory.
"""

import math
import mmap
import os
import resource
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bitkin import _core

MIN_SPILLED_BYTES = 1 << 21  # a smaller array is not worth a file
MAX_OWN_SHARE = 0.5  # of the process's limit; the rest is for codes, training and the caller
SPILL_FOLDER = "/var/tmp"  # unless TMPDIR is set; many systems keep /tmp in memory
CAN_SPILL = hasattr(os, "posix_fallocate") and os.path.exists("/proc/self/status")


class MappedFile(mmap.mmap):
    """A file that is mapped twice. Reading `scattered` brings in no pages around those wanted."""

    scattered: mmap.mmap

    @classmethod
    def of(cls, descriptor: int, access: int = mmap.ACCESS_READ) -> Self:
        mapping = cls(descriptor, 0, access=access)
        mapping.scattered = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        with suppress(OSError):
            mapping.scattered.madvise(mmap.MADV_RANDOM)
        return mapping

    def offset_of(self, array: NDArray[Any]) -> int:
        return int(array.ctypes.data - np.frombuffer(self, np.uint8, 1).ctypes.data)


def mapping_of(array: Any) -> mmap.mmap | None:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, mmap.mmap) else None


def for_scattered_reads(array: NDArray[Any]) -> NDArray[Any]:
    """The same values. A read of a cold file would otherwise fetch up to megabytes around a row."""
    if not isinstance(mapping := mapping_of(array), MappedFile):
        return array
    values = np.frombuffer(mapping.scattered, array.dtype, array.size, mapping.offset_of(array))
    return values.reshape(array.shape)


def release_pages(array: NDArray[Any]) -> None:
    """Lets the system drop a mapped array's pages before others. Its values stay readable."""
    if isinstance(mapping := mapping_of(array), MappedFile) and array.size:
        start = mapping.offset_of(array)
        with suppress(OSError):  # locked pages refuse the advice
            mapping.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, array.nbytes)


def is_short_of(n_bytes: int) -> bool:
    status = Path("/proc/self/status").read_bytes()

    def passes(limit: int | None, field: bytes) -> bool:
        used = 1024 * int(status.partition(field)[2].partition(b"kB")[0] or 0)
        return limit is not None and 0 <= MAX_OWN_SHARE * limit < used + n_bytes

    return (
        passes(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, b"RssAnon:")
        or passes(_core.memory_quota("/proc/self/cgroup", "/sys/fs/cgroup"), b"RssAnon:")
        or passes(resource.getrlimit(resource.RLIMIT_DATA)[0], b"VmData:")
    )


def empty(shape: Sequence[int], dtype: Any) -> NDArray[Any]:
    """An array on a cache line, so that a row spans as few lines as it can."""
    return _core.aligned_empty(shape, np.dtype(dtype))


def pageable(shape: Sequence[int], dtype: Any, sources: Iterable[Any] = ()) -> NDArray[Any]:
    """Like `empty`, but in a file if memory is short or one of `sources` is in a file."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    is_large = CAN_SPILL and n_bytes >= MIN_SPILLED_BYTES
    if is_large and (any(map(mapping_of, sources)) or is_short_of(n_bytes)):
        folder = os.environ.get("TMPDIR") or SPILL_FOLDER
        # Without room on a disk, memory may still do.
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            # A write to a mapping that the disk has no room for would end the process.
            os.posix_fallocate(file.fileno(), 0, n_bytes)
            return np.ndarray(shape, dtype, MappedFile.of(file.fileno(), mmap.ACCESS_WRITE))
    return empty(shape, dtype)

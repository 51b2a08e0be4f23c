"""What readers take and give."""

import mmap
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from bitkin.matrices import Array

Column: TypeAlias = str | int
Buffer: TypeAlias = bytes | mmap.mmap


@dataclass(frozen=True)
class Options:
    """The arguments of `read`."""

    format: str | None = None
    key: str | None = None
    names: Column | bool | None = None
    labels: Column | None = None
    columns: Column | Sequence[Column] | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    n_bits: int | None = None
    zero_based: bool | None = None


@dataclass(eq=False, repr=False)
class Rows:
    """A file's rows. Whatever the file does not say is None.

    data: vectors, as an array or CSR matrix; or packed codes, if `n_bits` is set.
    names: a text label for each row.
    ids: an id column, if it holds distinct whole numbers.
    labels: classes, or a 0/1 label matrix.
    metric: the distance that the file was made for.
    conventions: what another file must share with this one for their rows to be comparable.
    """

    data: Any
    read_names: Callable[[], list[str]] | None = None  # strings cost more than the rest of a row
    ids: Array | None = None
    labels: Array | None = None
    n_bits: int | None = None
    metric: str | None = None
    conventions: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str] | None:
        return self.read_names() if self.read_names else None

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def __repr__(self) -> str:
        kind = f"{self.n_bits}-bit codes" if self.n_bits else f"{self.data.dtype} {self.data.shape}"
        return f"<{len(self):,} {'named ' * bool(self.read_names)}rows: {kind}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"names": self.names, "read_names": None}


def mapped(path: str) -> Buffer:
    with open(path, "rb") as file:
        empty = os.fstat(file.fileno()).st_size == 0
        return b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

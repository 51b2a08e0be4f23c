"""What readers take and give."""

import mmap
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bitkin._utils.matrices import Array
from bitkin.codes.convert import are_bits, as_codes
from bitkin.io.other_columns import OtherColumns

type Column = str | int
type Buffer = bytes | mmap.mmap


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
    encoding: str | None = None
    n_bits: int | None = None
    dtype: str | None = None
    zero_based: bool | None = None
    other_columns: bool | None = None  # keep them too; only the commands ask for this


@dataclass(eq=False, repr=False)
class Rows:
    """What `read` returns: a file's rows, and whatever else the file says about them.

    `len(rows)` is the number of rows.

    Attributes
    ----------
    data : ndarray or csr_matrix of shape (n_rows, width)
        Vectors; or, if `n_bits` is set, packed codes as uint8.
    ids : ndarray of shape (n_rows,) or None
        The id column, if it holds distinct whole numbers.
    labels : ndarray of shape (n_rows,) or (n_rows, n_labels), or None
        Classes, or a 0/1 label matrix.
    n_bits : int or None
        The length of the codes, if the rows are codes.
    metric : str or None
        The distance that the format or the file implies.
    distances : ndarray of shape (n_rows, k) or None
        For a file of ground truth, the distance to each neighbour in `data`.
    conventions : dict
        What another file must share with this one for their rows to be comparable.

    Examples
    --------
    >>> import bitkin, pathlib
    >>> _ = pathlib.Path("hashes.csv").write_text("path,hash\\na.jpg,8f373714acfcf4d0\\n")
    >>> rows = bitkin.read("hashes.csv")
    >>> rows.data.shape, rows.n_bits, rows.names, rows.labels
    ((1, 8), 64, ['a.jpg'], None)
    """

    data: Any  # an ndarray or a csr_matrix
    # Names are made on first use, because Python strings cost more than the rest of a row.
    read_names: Callable[[], list[str]] | None = None
    ids: Array | None = None
    labels: Array | None = None
    n_bits: int | None = None
    metric: str | None = None
    conventions: dict[str, Any] = field(default_factory=dict)
    distances: Array | None = None
    other_columns: OtherColumns | None = None

    @cached_property
    def names(self) -> list[str] | None:
        """A list with a text label for each row, or None."""
        return self.read_names() if self.read_names else None

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def __repr__(self) -> str:
        kind = f"{self.n_bits}-bit codes" if self.n_bits else f"{self.data.dtype} {self.data.shape}"
        return f"<{len(self):,} {'named ' * bool(self.read_names)}rows: {kind}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"names": self.names, "read_names": None}


def make_codes(rows: Rows, n_bits: int) -> None:
    """Packs rows that are said to be codes of this length."""
    data = rows.data
    if rows.n_bits not in (None, n_bits):
        raise ValueError(f"it holds codes of {rows.n_bits} bits, not {n_bits}")
    if rows.n_bits:
        return
    if data.ndim == 1 and data.itemsize == 8 and n_bits % 64 == 0 == 64 * len(data) % n_bits:
        data = data if len(data) == n_bits and data.max() <= 1 else data.reshape(-1, n_bits // 64)
    if data.dtype.kind == "f" and not are_bits(data):
        raise ValueError(f"it holds {data.dtype} vectors, not codes of {n_bits} bits")
    rows.data = as_codes(data, "bits" if data.dtype.kind == "f" else None, n_bits=n_bits)
    rows.n_bits = n_bits


def mapped(path: str) -> Buffer:
    with open(path, "rb") as file:
        empty = os.fstat(file.fileno()).st_size == 0
        return b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

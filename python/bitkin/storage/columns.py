"""Rows as named, parallel arrays."""

from collections.abc import Sequence

import numpy as np

from bitkin._utils.matrices import Array, ragged_positions
from bitkin._utils.memory import empty, for_scattered_reads, pageable

type Columns = dict[str, Array]

# Variable-length rows lie end to end. Each such column names the column of its rows' starts.
RAGGED = {"entries": "entry_starts", "entry_columns": "entry_starts", "names": "name_starts"}
RAGGED["members"] = "member_starts"
STARTS = frozenset(RAGGED.values())
MAX_GAP_TO_READ_THROUGH = 32  # rows; a disk reads that many as fast as it seeks


def _room(name: str, n_rows: int, sources: list[Array], for_segment: bool) -> Array:
    """A segment's columns may outgrow the memory, and its vectors stay in a file once in one."""
    shape, dtype = (n_rows, *sources[0].shape[1:]), np.result_type(*sources)
    return (
        pageable(shape, dtype, sources * (name == "vectors"))
        if for_segment
        else empty(shape, dtype)
    )


def take(columns: Columns, rows: Array, for_segment: bool = False) -> Columns:
    ragged = {name: ragged_positions(columns[name], rows) for name in STARTS & columns.keys()}
    taken = {}
    for name, column in columns.items():
        if name in STARTS:
            taken[name] = ragged[name][1]
        else:
            at = ragged[RAGGED[name]][0] if name in RAGGED else rows
            out = _room(name, len(at), [column], for_segment)
            if name == "vectors" and len(at) * MAX_GAP_TO_READ_THROUGH < len(column):
                column = for_scattered_reads(column)
            taken[name] = np.take(column, at, axis=0, out=out, mode="clip")  # "raise" would buffer
    return taken


def in_id_order(columns: Columns) -> Columns:
    ids = columns["ids"]
    is_sorted = not np.count_nonzero(ids[1:] <= ids[:-1])
    return columns if is_sorted else take(columns, ids.argsort(kind="stable"), for_segment=True)


def concatenate(batches: Sequence[Columns], for_segment: bool = False) -> Columns:
    if len(batches) == 1:
        return batches[0]
    if any("names" in batch for batch in batches):
        batches = [b if "names" in b else b | name_columns([None] * len(b["ids"])) for b in batches]
    joined = {}
    for name in batches[0]:
        parts = [batch[name] for batch in batches]
        if name in STARTS:
            joined[name] = np.cumsum(np.concatenate([[0], *(p[1:] - p[:-1] for p in parts)]))
        elif name == "vectors" or for_segment:
            out = _room(name, sum(map(len, parts)), parts, for_segment)
            joined[name] = np.concatenate(parts, out=out)
        else:
            joined[name] = np.concatenate(parts)
    return joined


def name_columns(names: Sequence[str | None]) -> Columns:
    """Each name is UTF-8 and a closing zero byte, so that an empty name differs from none."""
    # Paths that the system could not decode hold lone surrogates, and must come back the same.
    encoded = [b"" if n is None else n.encode("utf-8", "surrogatepass") + b"\0" for n in names]
    return {
        "names": np.frombuffer(b"".join(encoded), np.uint8),
        "name_starts": np.cumsum([0, *map(len, encoded)], dtype=np.int64),
    }


def read_names(columns: Columns, rows: Array) -> list[str | None]:
    if "names" not in columns:
        return [None] * len(rows)
    text, starts = columns["names"].data, columns["name_starts"]
    return [
        str(text[start : end - 1], "utf-8", "surrogatepass") if end > start else None
        for start, end in zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
    ]


def check_shapes(columns: Columns) -> None:
    """Refuse columns from a file that disagree on their rows."""
    n_rows = len(columns["ids"])
    for name, column in columns.items():
        if name in RAGGED:
            starts = columns[RAGGED[name]]
            valid = starts.dtype == np.int64 and starts[0] == 0 and (np.diff(starts) >= 0).all()
            valid = valid and column.shape == (starts[-1],) and starts.ndim == 1
            valid = valid and (name != "names" or column.dtype == np.uint8)
        else:
            valid = len(column) == n_rows + (name in STARTS)
        if not valid:
            raise ValueError(f"the column {name!r} does not match its {n_rows} rows")

"""Finding rows by name. A segment sorts the hashes of its names on its first look-up."""

from collections.abc import Iterable, Sequence

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.storage.columns import Columns, name_columns, read_names
from bitkin.storage.segment import Segment

ROW_MASK = np.uint64(2**32 - 1)


def _shifted_hashes(columns: Columns) -> Array:
    return _core.hash_names(columns["names"], columns["name_starts"]).astype(np.uint64) << 32


def _sorted_entries(segment: Segment) -> Array:
    """Each holds a name's hash in its upper half, and its row in the lower."""
    if (entries := segment.cache.get("names")) is None:
        entries = _shifted_hashes(segment.rows) | np.arange(segment.n_rows, dtype=np.uint64)
        entries.sort()
        segment.cache["names"] = entries
    return entries


def ids_named(segments: Iterable[Segment], names: Sequence[str]) -> list[tuple[str, int]]:
    """The (name, id) of every live row that has one of these names."""
    wanted, hashes = set(names) - {None}, np.unique(_shifted_hashes(name_columns(names)))
    found = []
    for segment in (segment for segment in segments if "names" in segment.rows):
        entries = _sorted_entries(segment)
        first = entries.searchsorted(hashes)
        counts = entries.searchsorted(hashes | ROW_MASK, "right") - first
        places = (first - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
        rows = (entries[places] & ROW_MASK).astype(np.int64)
        rows = rows[segment.is_live(rows)]
        pairs = zip(read_names(segment.rows, rows), segment.rows["ids"][rows].tolist(), strict=True)
        found += [(name, id) for name, id in pairs if name in wanted]  # hashes may collide
    return found

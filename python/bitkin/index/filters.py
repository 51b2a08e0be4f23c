"""Which rows a search may return: `allow` and `deny`, for all of its queries or for each."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.index.ids import IdsLike, as_ids
from bitkin.search.narrowing import skipping_empty_lists
from bitkin.storage.dataset import Dataset

type IdSets = Array | list[Array] | None  # one set of ids, one for each query, or no filter

LONGEST_PLAIN_IDS = 2  # more than this many zeros and ones must repeat an id, so they are a mask


class Filter(NamedTuple):
    allow: IdSets
    deny: IdSets

    @classmethod
    def of(cls, allow: IdsLike | None, deny: IdsLike | None) -> Filter:
        return cls(_id_sets(allow, "allow"), _id_sets(deny, "deny"))

    @property
    def is_per_query(self) -> bool:
        return isinstance(self.allow, list) or isinstance(self.deny, list)

    def check_queries(self, n_queries: int) -> None:
        for name, sets in self._asdict().items():
            if isinstance(sets, list) and len(sets) != n_queries:
                raise ValueError(
                    f"{name} has {len(sets)} sets of ids, but there are {n_queries} queries; give "
                    "one set for each query, or a flat list of ids for them all"
                )

    def for_queries(self, queries: slice) -> Filter:
        return Filter(*(sets[queries] if isinstance(sets, list) else sets for sets in self))

    def _applied(self, snapshot: _core.Snapshot) -> _core.Snapshot:
        """Under the sets that are for all queries."""
        if isinstance(self.allow, np.ndarray):
            snapshot = snapshot.restrict(self.allow)
        return snapshot.exclude(self.deny) if isinstance(self.deny, np.ndarray) else snapshot

    def shared(self, data: Dataset) -> _core.Snapshot:
        """The rows that a filter for all queries leaves."""
        return skipping_empty_lists(data, self._applied(data.snapshot))

    def for_single_query(self, data: Dataset) -> _core.Snapshot:
        if not self.is_per_query:
            return self.shared(data)
        self.check_queries(1)
        return next(self.groups(data))[1]

    def groups(self, data: Dataset) -> Iterator[tuple[Array, _core.Snapshot]]:
        """The queries whose own sets are the same, such as one tenant's, and their rows."""
        snapshot, own = self._applied(data.snapshot), [s for s in self if isinstance(s, list)]
        groups: dict[tuple[bytes, ...], list[int]] = {}
        for query, sets in enumerate(zip(*own, strict=True)):
            groups.setdefault(tuple([ids.tobytes() for ids in sets]), []).append(query)
        for queries in groups.values():
            first = Filter(*(sets[queries[0]] if isinstance(sets, list) else None for sets in self))
            yield np.array(queries), skipping_empty_lists(data, first._applied(snapshot))


def one_id_set(ids: IdsLike) -> Array:
    """The checked argument of `subset`."""
    if not isinstance(found := _id_sets(ids, "ids"), np.ndarray):
        raise TypeError("subset takes one flat set of ids; for several sets, make several subsets")
    return found


def _is_collection(item: object) -> bool:
    is_text = isinstance(item, str | bytes)
    return isinstance(item, Iterable) and not is_text and getattr(item, "ndim", 1) > 0


def _id_sets(given: Any, name: str) -> IdSets:
    if given is None:
        return None
    is_plain = type(given) is np.ndarray and given.dtype == np.int64 and given.ndim == 1
    if is_plain and given.flags.carray and not _only_zeros_and_ones(given):
        return given  # type: ignore[no-any-return]
    if hasattr(given, "__array__"):
        given = np.asarray(given)
        has_sets = given.dtype == object and any(map(_is_collection, given.flat[:1]))
        nested = given.ndim > 1 or has_sets
    else:
        if type(given) is not list:
            given = list(given) if _is_collection(given) else [given]
        nested = any(map(_is_collection, given[:1]))
    if nested and not all(map(_is_collection, given)):
        raise ValueError(f"{name} mixes single ids with sets of them")
    sets = [as_ids(ids, name) for ids in (given if nested else [given])]
    if any(ids.ndim > 1 for ids in sets):
        raise ValueError(f"{name} must be ids, or one flat set of ids for each query")
    if any(len(ids) > LONGEST_PLAIN_IDS for ids in sets) and all(map(_only_zeros_and_ones, sets)):
        raise ValueError(
            f"{name} has only zeros and ones, like a mask, but it takes ids; for a mask over "
            "index.ids, pass index.ids[mask != 0]"
        )
    return sets if nested else sets[0]


def _only_zeros_and_ones(ids: Array) -> bool:
    # The first few settle it for nearly every real list of ids.
    return set(ids[:3].tolist()) <= {0, 1} and int(ids.view(np.uint64).max(initial=0)) <= 1

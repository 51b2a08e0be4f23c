"""The shards that a worker holds, by version, and the calls that read or change them.

A change makes a new version beside the old one. It counts only once the client asks for the new
version, so a write that fails on one shard leaves all of them as they were.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bitkin.distributed.cluster import WorkerLost
from bitkin.index.base import Index


class Key(NamedTuple):
    """Names one version of one replica. Version 0 means that the replica does not exist yet."""

    owner: str  # a random token for the ShardedIndex, since several may share a worker
    number: int  # the replica's, as `Shards` numbers them
    version: int


class Change(NamedTuple):
    """`function(index, *arguments)` returns the next index, and something for the caller.

    With a `block` of a Dask array, its value is one more argument. If the function returns a
    digest, because it read rows from outside, doing it again must give the same one.
    """

    function: Callable[..., tuple[Index[Any], Any]]
    arguments: tuple[Any, ...]
    block: Any = None
    digest: str | None = None


_shards: dict[Key, Index[Any]] = {}
_lock = threading.Lock()


def _get(key: Key, committed: int) -> Index[Any]:
    """Return this version, and free the older ones but `committed`, which a failed write needs."""
    with _lock:
        if key not in _shards:
            raise WorkerLost("a shard is no longer on its worker", key.number)
        for old in [old for old in _shards if old[:2] == key[:2] and old < key]:
            if old.version != committed:
                del _shards[old]
        return _shards[key]


def ask(key: Key, function: Callable[..., Any], arguments: tuple[Any, ...], *inputs: Any) -> Any:
    return function(_get(key, key.version), *arguments, *inputs)


def change(
    key: Key, committed: int, version: int, changes: Sequence[Change], *blocks: Any
) -> tuple[int, list[Any]]:
    """Store a new version, and return its number of rows and what each change returned."""
    index: Any = copy.copy(_get(key, committed)) if key.version else None
    values, results = iter(blocks), []
    for function, arguments, has_block, digest in changes:
        index, result = function(index, *arguments, *([next(values)] if has_block else []))
        if digest is not None and digest != result:
            raise ValueError("the file or array that it was built from has changed")
        results.append(result)
    with _lock:
        _shards[key._replace(version=version)] = index
    return len(index), results


def branch(key: Key, owner: str, change: Change) -> int:
    """Store a changed copy under another owner, and return its number of rows."""
    changed, _ = change.function(_get(key, key.version), *change.arguments)
    with _lock:
        _shards[key._replace(owner=owner)] = changed
    return len(changed)


def drop(owner: str, number: int | None = None) -> None:
    """Free all of an index's replicas on this worker, or one of them."""
    with _lock:
        for key in [key for key in _shards if key.owner == owner and number in (None, key.number)]:
            del _shards[key]

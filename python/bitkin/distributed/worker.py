"""What runs on a worker: it holds shards, by version, and changes or asks them.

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
    owner: str
    number: int  # of the copy; see Shards
    version: int  # 0 is before the shard exists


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


def _held(key: Key, committed: int) -> Index[Any]:
    """Older versions go, but for the committed one, which a failed write returns to."""
    with _lock:
        if key not in _shards:
            raise WorkerLost("a shard is no longer on its worker", key.number)
        for old in [old for old in _shards if old[:2] == key[:2] and old < key]:
            if old.version != committed:
                del _shards[old]
        return _shards[key]


def ask(key: Key, function: Callable[..., Any], arguments: tuple[Any, ...], *inputs: Any) -> Any:
    return function(_held(key, key.version), *arguments, *inputs)


def change(
    key: Key, committed: int, version: int, changes: Sequence[Change], *blocks: Any
) -> tuple[int, list[Any]]:
    """The new version's number of rows, and what each change returned."""
    index: Any = copy.copy(_held(key, committed)) if key.version else None
    values, results = iter(blocks), []
    for function, arguments, has_block, digest in changes:
        index, result = function(index, *arguments, *([next(values)] if has_block else []))
        if digest is not None and digest != result:
            raise ValueError("the file or array that it was built from has changed")
        results.append(result)
    with _lock:
        _shards[key._replace(version=version)] = index
    return len(index), results


def drop(owner: str, number: int | None = None) -> None:
    """All of an index's shards, or one."""
    with _lock:
        for key in [key for key in _shards if key.owner == owner and number in (None, key.number)]:
            del _shards[key]

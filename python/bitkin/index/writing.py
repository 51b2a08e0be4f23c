"""An index's state, and the verbs that change its rows."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from bitkin.index.ids import (
    as_ids,
    check_names,
    check_new_ids,
    counted_ids,
    few_ids,
    id_taken_error,
    is_id,
)
from bitkin.index.queue import SMALL_WRITE, Queue
from bitkin.index.removal import NOTHING, Removed
from bitkin.matrices import Array, Csr, Matrix, MatrixLike, take_rows
from bitkin.storage.columns import Columns, name_columns
from bitkin.storage.table import MAX_ROWS, NO_IDS, SEGMENT_BYTES, Table, too_many_rows
from bitkin.storage.tail import Tail

Model = TypeVar("Model")
State: TypeAlias = tuple[Table, Model]

_indexes: "weakref.WeakSet[Writable[Any]]" = weakref.WeakSet()


class Writable(ABC, Generic[Model]):
    """An index is one immutable pair: its rows, and the model that coded them.

    Writers take turns to build the next pair and publish it by one assignment. A search reads the
    pair once, so it never waits for a long write and never mixes two models. Small writes wait in
    a queue, which the next reader of the pair applies.
    """

    __slots__ = ("__weakref__", "_current", "_lock", "_queue_lock")
    _current: tuple[State[Model], Queue | None]

    def _start(self, table: Table, model: Model) -> None:
        self._state = table, model
        self._new_locks()
        _indexes.add(self)

    def _new_locks(self) -> None:
        self._lock, self._queue_lock = threading.Lock(), threading.RLock()

    @property
    def _state(self) -> State[Model]:
        state, queue = self._current
        if queue is None or not queue.entries:
            return state
        with self._queue_lock:
            state, queue = self._current
            if queue is not None and queue.entries:
                table, tail = queue.applied(partial(self._columns, state))
                state = self._changed((table, state[1]), queue.n_added, queue.n_removed)
                self._open_queue(state, tail)
            return state

    @_state.setter
    def _state(self, state: State[Model]) -> None:
        self._current = state, None

    # What each kind of index supplies

    @abstractmethod
    def _accept(self, state: State[Model], X: MatrixLike) -> tuple[State[Model], Matrix]:
        """Check new rows. The first rows may settle the index's shape."""

    @abstractmethod
    def _columns(self, state: State[Model], rows: Matrix) -> Columns:
        """Accepted rows as the table stores them."""

    @abstractmethod
    def _new_queue(self, state: State[Model]) -> Queue | None:
        """With room for no more writes than `_changed` can take without learning."""

    @abstractmethod
    def _can_wait(self, state: State[Model], rows: Array) -> bool:
        """Whether rows of the queue's type and width are sure to be accepted and stored."""

    def _changed(self, state: State[Model], n_added: int, n_removed: int) -> State[Model]:
        """Bring the model up to date with changed rows."""
        return state

    def _may_copy_rows(self, state: State[Model]) -> bool:
        """Whether the model may hold copies of rows, which must go when those rows do."""
        return False

    def _removed(self, state: State[Model], ids: Array) -> Removed:
        """What recognises copies of these rows."""
        return NOTHING

    def _forgetting(self, state: State[Model], removed: Removed) -> State[Model]:
        """With no copy of the removed rows in the model."""
        return state

    # Verbs

    def add(self, X: MatrixLike, ids: Any = None, *, names: Any = None) -> Array:
        """Add all of the rows or none, and return their ids.

        Ids are int64 and never shift; by default they count on from the largest ever used.
        `names` are optional text labels, read back by `names(ids)`.
        """
        return self._write(X, ids, names, False)

    def upsert(self, X: MatrixLike, ids: Any, *, names: Any = None) -> Array:
        """Add rows, replacing those whose ids exist. Without `names`, a row keeps its name."""
        if ids is None:
            raise TypeError("upsert needs ids; to have them assigned, use add")
        return self._write(X, ids, names, True)

    def remove(self, ids: Any) -> None:
        """Remove rows. An unknown id raises KeyError, and nothing is removed."""
        with self._lock:
            if (few := few_ids(ids)) and not self._may_copy_rows(self._current[0]):
                with self._queue_lock:
                    queue = self._current[1] or self._open_queue(self._current[0])
                    if queue and queue.remove(few):
                        return
            unique = np.sort(as_ids(ids), axis=None)
            unique = unique[np.append(True, unique[1:] != unique[:-1])[: len(unique)]]
            before = self._state
            state = self._after_removal(before, before[0].without(unique), unique)
            self._state = self._changed(state, 0, len(unique))

    def _after_removal(self, before: State[Model], table: Table, ids: Array) -> State[Model]:
        """The state with this table, which lacks the rows that had these ids."""
        state = table, before[1]
        if len(ids) and self._may_copy_rows(before):
            return self._forgetting(state, self._removed(before, ids))
        return state

    def __len__(self) -> int:
        (table, _), queue = self._current
        return table.n_rows + (queue.n_added - queue.n_removed if queue else 0)

    def __contains__(self, id: Any) -> bool:
        (table, _), queue = self._current
        return is_id(id) and (queue.state_of(int(id))[0] if queue else int(id) in table.snapshot())

    def _open_queue(self, state: State[Model], tail: Tail | None = None) -> Queue | None:
        if (queue := self._new_queue(state)) is not None:
            queue.room, queue.tail = min(queue.room, MAX_ROWS - state[0].n_rows), tail
        self._current = state, queue
        return queue

    def _write(self, X: MatrixLike, ids: Any, names: Any, replace: bool) -> Array:
        with self._lock:
            # Forgetting is too much work to leave to the reader that applies the queue.
            may_queue = not (replace and self._may_copy_rows(self._current[0]))
            if may_queue and names is None and type(X) is np.ndarray:
                with self._queue_lock:  # one clean row, the commonest small write, skips conversion
                    state, queue = self._current
                    clean = queue and X.shape == queue.shape and X.dtype == queue.dtype
                    if queue and clean and self._can_wait(state, X):
                        few = [queue.next_id] if ids is None else few_ids(ids)
                        if few and len(few) == 1 and queue.put_one(few[0], X.tobytes(), replace):
                            return np.array(few)
            before = self._current[0]
            if getattr(X, "ndim", 0) == 2 and X.shape[0] > MAX_ROWS:  # reading them would take long
                raise too_many_rows()
            state, rows = self._accept(before, X)
            names = None if names is None else check_names(names, rows.shape[0])
            if ids is not None and few_ids(ids) is None:
                ids = as_ids(ids)  # it may be an iterator
            small = may_queue and 0 < rows.shape[0] <= SMALL_WRITE and not isinstance(rows, Csr)
            if small and (queued := self._queued(rows, ids, names, replace)) is not None:
                return queued
            if state[1] is before[1]:  # otherwise these are the first rows, and nothing is queued
                state = self._state
            return self._store(state, rows, ids, names, replace)

    def _queued(self, rows: Any, ids: Any, names: Any, replace: bool) -> Array | None:
        """None leaves the write, and the wording of any error, to `_store`."""
        with self._queue_lock:
            if not (queue := self._current[1] or self._open_queue(self._current[0])):
                return None
            rows, first = rows.astype(queue.dtype, order="C"), queue.next_id
            few = list(range(first, first + len(rows))) if ids is None else few_ids(ids)
            if not (few and len(few) == len(rows) and self._can_wait(self._current[0], rows)):
                return None
            labels = None if names is None else names.tolist()
            return (
                np.array(few)
                if queue.put(few, [row.tobytes() for row in rows], labels, replace)
                else None
            )

    def _store(
        self, state: State[Model], rows: Matrix, given_ids: Any, names: Any, replace: bool
    ) -> Array:
        table, n_rows, replaced = state[0], rows.shape[0], NO_IDS
        if given_ids is None:
            ids, order = counted_ids(table.next_id, n_rows), None
        else:
            ids, order = check_new_ids(given_ids, n_rows)
            ids = ids.copy()
            if n_rows and int(ids.min()) < table.next_id and (known := table.contains(ids)).any():
                if not replace:
                    raise id_taken_error(ids, known)
                if names is None and table.has_names:
                    names = np.empty(n_rows, object)
                    names[known] = table.names(ids[known])
                replaced = ids[known]
                table = table.without(replaced)
        if n_rows == 0:
            return ids

        row_bytes = 8 * len(rows.values) // n_rows if isinstance(rows, Csr) else 4 * rows.shape[1]
        step = max(1, SEGMENT_BYTES // (row_bytes + 8))
        for first in range(0, n_rows, step):
            part = slice(first, first + step) if order is None else order[first : first + step]
            batch = self._columns(state, take_rows(rows, part))
            batch["ids"] = ids[part].copy()
            if names is not None:
                batch |= name_columns(names[part].tolist())
            table = table.appended(batch)
        state = self._after_removal(state, table, replaced)
        self._state = self._changed(state, n_rows, len(replaced))
        return ids


def _unlock_after_fork() -> None:
    """A writer that held a lock does not exist in the child, and never published its change."""
    for index in _indexes:
        index._new_locks()


os.register_at_fork(after_in_child=_unlock_after_fork)

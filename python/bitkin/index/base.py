"""The verbs that every index shares: writing, reading, searching and saving."""

import copy
import os
import threading
import weakref
from abc import abstractmethod
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from bitkin import _core
from bitkin._utils.checks import MAX_ROWS, check_count, check_number, check_threads
from bitkin._utils.matrices import (
    Array,
    Csr,
    Matrix,
    MatrixLike,
    aligned,
    by_blocks,
    check_values,
    take_rows,
)
from bitkin.file import archive, serialization
from bitkin.file.atomic import PathLike, locked
from bitkin.file.source import Source
from bitkin.index.filters import Filter, one_id_set
from bitkin.index.ids import (
    IdsLike,
    NamesLike,
    as_ids,
    check_names,
    id_taken_error,
    ids_by_name,
    is_id,
    new_ids,
)
from bitkin.index.joining import Joins
from bitkin.index.subset import Subset
from bitkin.search import narrowing
from bitkin.search.costs import SINGLE_SCAN_FACTOR
from bitkin.search.results import Goal, Neighbors, RangeResult, Results, gather_results
from bitkin.search.router import Scope
from bitkin.storage.columns import Columns, name_columns
from bitkin.storage.dataset import NO_IDS, SEGMENT_BYTES, Dataset, State, too_many_rows
from bitkin.storage.names import ids_named

_indexes: weakref.WeakSet[Index[Any]] = weakref.WeakSet()


class Index[ModelT](Joins):
    """An index holds one immutable `State`.

    Writers take turns to build the next state, and publish it by one assignment. A search reads the
    state once and takes no lock, so it never waits, and never mixes two models.
    """

    __slots__ = ("__weakref__", "_lock", "_source", "_state", "metadata")
    kind: ClassVar[str]  # names the class in saved files

    def _start(self, state: State[ModelT], metadata: dict[str, Any] | None = None) -> Self:
        self._state, self._lock, self.metadata = state, threading.Lock(), dict(metadata or {})
        self._source: Source | None = None
        _indexes.add(self)
        return self

    # What each kind of index supplies

    @abstractmethod
    def _accept(self, state: State[ModelT], X: MatrixLike) -> tuple[State[ModelT], Matrix]:
        """Checked rows. The first rows may settle the index's shape, and so change the state."""

    @abstractmethod
    def _append(self, data: Dataset, model: ModelT, rows: Matrix, labels: Columns) -> Dataset:
        """With accepted rows stored and encoded, beside their ids and names."""

    def _after_write(
        self, before: State[ModelT], data: Dataset, n_added: int, removed: Array
    ) -> State[ModelT]:
        """The state to publish with the new rows."""
        return State(data, before.model)

    @abstractmethod
    def _queries(self, state: State[ModelT], Q: MatrixLike) -> tuple[Dataset, Matrix, bool]:
        """The rows as these queries need them, checked 2-D queries, and whether Q was 1-D."""

    def _check_values(self, queries: Matrix) -> None:
        check_values(queries, "Q")

    @abstractmethod
    def _find(
        self, model: ModelT, scope: Scope, queries: Matrix, goal: Goal, options: Any
    ) -> Results:
        """`options` are this kind's own, or None."""

    @abstractmethod
    def _rows(self, state: State[ModelT], ids: Array) -> Any: ...

    # Writing

    def add(self, X: MatrixLike, ids: IdsLike | None = None, *, names: NamesLike = None) -> Array:
        """Add all of the rows, or on an error none of them.

        An approximate index trains itself here once it has enough rows, and again as they double.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            For `BinaryIndex`, anything that `as_codes` accepts. The index keeps a copy.
        ids : array-like of int64, shape (n_rows,), optional
            By default they count on from the largest ever used. An id never shifts, and one that
            is already in the index raises ValueError.
        names : iterable of str or None, optional
            A text label for each row, which `names` and `ids_of` read back.

        Returns
        -------
        ndarray of int64, shape (n_rows,)
            The rows' ids.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> index.add([[0.0, 1.0], [2.0, 3.0]], ids=[7, 9], names=["a.txt", "b.txt"])
        array([7, 9])
        >>> index.add([[4.0, 5.0]])
        array([10])
        """
        return self._write(X, ids, names, replace=False)

    def upsert(self, X: MatrixLike, ids: IdsLike, *, names: NamesLike = None) -> Array:
        """Add rows, replacing those whose ids exist.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            As for `add`.
        ids : array-like of int64, shape (n_rows,)
        names : iterable of str or None, optional
            Without them, a replaced row keeps its name.

        Returns
        -------
        ndarray of int64, shape (n_rows,)
            The rows' ids.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add([[0.0, 1.0]], names=["a.txt"])
        >>> _ = index.upsert([[5.0, 5.0]], ids=[0])
        >>> index.rows(0).tolist(), index.names(0)
        ([5.0, 5.0], 'a.txt')
        """
        if ids is None:
            raise TypeError("upsert needs ids; to have them assigned, use add")
        return self._write(X, ids, names, replace=True)

    def _write(self, X: Any, given_ids: IdsLike | None, names: Any, replace: bool) -> Array:
        if getattr(X, "ndim", 0) == 2 and X.shape[0] > MAX_ROWS:  # checking them would take long
            raise too_many_rows()
        with self._lock:
            state, rows = self._accept(self._state, X)
            data, n_rows, replaced = state.data, rows.shape[0], NO_IDS
            names = None if names is None else check_names(names, n_rows)
            ids, order = new_ids(given_ids, n_rows, data.next_id)
            if n_rows == 0:
                return ids
            if given_ids is not None and (known := data.contains(ids)).any():
                if not replace:
                    raise id_taken_error(ids, known)
                if names is None and data.has_names:
                    names = np.empty(n_rows, object)
                    names[known] = data.names(ids[known])
                data = data.without(replaced := ids[known])

            row_bytes = (
                8 * len(rows.values) // n_rows if isinstance(rows, Csr) else 4 * rows.shape[1]
            )
            step = max(1, SEGMENT_BYTES // (row_bytes + 8))
            for first in range(0, n_rows, step):
                part = slice(first, first + step) if order is None else order[first : first + step]
                labels = {"ids": ids[part].copy()}
                if names is not None:
                    labels |= name_columns(names[part].tolist())
                data = self._append(data, state.model, _taken(rows, part), labels)
            self._state = self._after_write(state, data, n_rows, replaced)
        return ids

    def remove(self, ids: IdsLike) -> None:
        """Remove rows. Other rows keep their ids.

        Parameters
        ----------
        ids : int or array-like of int64
            An unknown id raises KeyError, and nothing is removed.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([10, 20, 30])
        >>> index.remove(1)
        >>> index.ids
        array([0, 2])
        """
        unique = np.sort(as_ids(ids), axis=None)
        unique = unique[np.append(True, unique[1:] != unique[:-1])[: len(unique)]]
        with self._lock:
            self._state = self._after_write(
                self._state, self._state.data.without(unique), 0, unique
            )

    # Reading

    @property
    def state(self) -> State[ModelT]:
        """The rows and the model as one immutable value. Its fields may change between releases."""
        return self._state

    def __len__(self) -> int:
        return self._state.data.n_rows

    def __contains__(self, id: Any) -> bool:
        return is_id(id) and int(id) in self._state.data.snapshot

    @property
    def ids(self) -> Array:
        """Every id in the index, in order."""
        return self._state.data.ids()

    @property
    def has_names(self) -> bool:
        """Whether any row was given a name."""
        return self._state.data.has_names

    @property
    def nbytes(self) -> int:
        """The size of the rows, codes, ids and names, mapped or not, and of what searches cache."""
        data = self._state.data
        return data.nbytes + sum(e.nbytes for s in data.segments for e in list(s.cache.values()))

    def rows(self, ids: IdsLike) -> Any:
        """The codes or vectors with these ids, as they are stored.

        Parameters
        ----------
        ids : int or array-like of int64
            An unknown id raises KeyError.

        Returns
        -------
        ndarray or csr_matrix of shape (n_ids, width)
            float32 vectors, or uint8 codes. One id gives a 1-D dense row.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add([[0.0, 1.0], [2.0, 3.5]])
        >>> index.rows([1]).tolist()
        [[2.0, 3.5]]
        """
        rows = self._rows(self._state, as_ids(ids).reshape(-1))
        return rows[0] if isinstance(ids, Integral) else rows

    def names(self, ids: IdsLike) -> Any:
        """The names of these ids.

        Parameters
        ----------
        ids : int or array-like of int64, of any shape
            An unknown id raises KeyError.

        Returns
        -------
        str, None or list
            Lists are nested like `ids`. A row without a name has None.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 255], names=["a.jpg", "b.jpg"])
        >>> index.names(index.search([254], k=2).ids)
        [['b.jpg', 'a.jpg']]
        """
        array = as_ids(ids)
        names = self._state.data.names(array.reshape(-1))
        return names[0] if isinstance(ids, Integral) else names.reshape(array.shape).tolist()

    def ids_of(self, names: NamesLike, *, all: bool = False) -> Any:
        """Look rows up by name.

        The first call indexes the names. After it, the time does not depend on the number of rows.

        Parameters
        ----------
        names : str or iterable of str
            An unknown name raises KeyError.
        all : bool, default=False
            Give every id that has the name, in order, instead of the lowest.

        Returns
        -------
        int, ndarray or list of ndarray
            For one name, its id, or with `all` an array. For several, one such answer each.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> ids = index.add([1, 2, 3], names=["a.txt", "b.txt", "a.txt"])
        >>> index.remove(index.ids_of("a.txt", all=True))
        >>> index.ids
        array([1])
        """
        return ids_by_name(names, all, partial(ids_named, self._state.data.segments))

    # Searching

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
    ) -> Neighbors:
        """Find each query's k nearest rows.

        Parameters
        ----------
        Q : array-like of shape (n_queries, width) or (width,)
            Codes in any form that `as_codes` accepts, or float embeddings of shape
            (n_queries, n_bits). A single 1-D query gives 1-D results.
        k : int, default=10
        allow, deny : array-like of int64, or one such for each query, optional
            The only ids that may be returned, and ids that may not. Unknown ids are ignored.
        n_threads : int, optional
            By default, one for each CPU that the process may use.

        Returns
        -------
        Neighbors
            `distances` and `ids` of shape (n_queries, min(k, eligible rows)), ordered by
            (distance, id).

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 7])
        >>> index.search([0, 7], k=2, deny=[[0], [3]]).ids.tolist()
        [[1, 2], [2, 1]]
        """
        return self._search(Q, top_k(k), allow, deny, n_threads)  # type: ignore[return-value]

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
    ) -> RangeResult:
        """Find the rows within a distance of each query.

        Parameters
        ----------
        Q : array-like of shape (n_queries, width) or (width,)
            As for `search`.
        radius : float
            Rows at exactly this distance are included.
        allow, deny : array-like of int64, or one such for each query, optional
            As for `search`.
        n_threads : int, optional
            As for `search`.

        Returns
        -------
        RangeResult
            Query i's `distances` and `ids` are at `offsets[i]:offsets[i + 1]`.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 7])
        >>> index.range_search([0], radius=2, deny=[1]).ids.tolist()
        [0, 2]
        """
        return self._search(Q, within(radius), allow, deny, n_threads)  # type: ignore[return-value]

    def subset(self, ids: IdsLike) -> Subset:
        """Make a filter to search many times, over the index as it is now.

        It gives the results that `allow=ids` would give now, and takes about as long to make as
        `allow` adds to one search.

        Parameters
        ----------
        ids : int or array-like of int64
            Unknown ids are ignored.

        Returns
        -------
        Subset
            It has `search`, `range_search` and `len`.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 7])
        >>> index.subset([1, 3]).search([0, 7], k=1).ids.tolist()
        [[1], [3]]
        """
        index = copy.copy(self)
        data, model = index._state
        snapshot = Filter(one_id_set(ids), None).shared(data)
        index._state = State(data.narrowed(snapshot), model)
        return Subset(index, len(snapshot), narrowing.queries_to_repay(data, snapshot))

    def _search(
        self,
        Q: MatrixLike,
        goal: Goal,
        allow: Any,
        deny: Any,
        threads: int | None,
        options: Any = None,
    ) -> Results:
        state, n_threads = self._state, check_threads(threads)
        data, queries, is_single = self._queries(state, Q)
        n_queries = queries.shape[0]
        scope = Scope(data, data.snapshot, n_threads)
        if allow is not None or deny is not None:
            filter = Filter.of(allow, deny)
            filter.check_queries(n_queries)
            if filter.is_per_query and n_queries > 1:
                self._check_values(queries)  # here, so that an error names the caller's row
                groups, parts = [], []
                for group, own in filter.groups(data):
                    _check_result_size(n_queries, goal, own)
                    scope = _filtered(Scope(data, own, n_threads), len(group), goal)
                    rows = take_rows(queries, group)
                    parts.append(self._find(state.model, scope, rows, goal, options))
                    groups.append(group)
                return gather_results(groups, parts)
            snapshot = filter.for_single_query(data) if n_queries == 1 else filter.shared(data)
            scope = _filtered(Scope(data, snapshot, n_threads), n_queries, goal)
        if n_queries > 1:
            _check_result_size(n_queries, goal, scope.snapshot)
        results = self._find(state.model, scope, queries, goal, options)
        return Neighbors(results.distances[0], results.ids[0]) if is_single and goal.k else results

    # Saving

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the index, with its `metadata`, to one checksummed file that `bitkin.load` opens.

        Parameters
        ----------
        path : str or path-like
            After a crash or an error, it holds the whole old file or the whole new one.
        overwrite : bool, default=False
            Save over the file that the index was loaded from, even if another writer has replaced
            it since. Otherwise that raises FileExistsError. Other files are always replaced.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([10, 20, 30])
        >>> index.save("hashes.bitkin")
        >>> len(bitkin.load("hashes.bitkin"))
        3
        """
        is_source = self._source is not None and self._source.is_at(path)
        is_guarded = is_source and not overwrite and os.path.exists(path)
        with locked(path) if is_guarded else nullcontext():
            if self._source and is_guarded:
                self._source.check_unchanged(path)
            saved = archive.write(path, serialization.pack(self.kind, self._state, self.metadata))
            if is_source:
                self._source = Source.of(path, saved)

    def __copy__(self) -> Self:
        """The two share their rows, which never change, so this costs nothing."""
        twin = type(self).__new__(type(self))._start(self._state, self.metadata)
        twin._source = self._source
        return twin

    def __getstate__(self) -> dict[str, Any]:
        saved = serialization.pack(self.kind, self._state, self.metadata)
        saved["table"]["segments"] = list(saved["table"]["segments"])
        return saved | {"version": archive.FORMAT_VERSION}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        archive.check_version(saved.get("version", archive.FORMAT_VERSION))
        self._start(*serialization.unpack(aligned(saved)))


def top_k(k: int) -> Goal:
    return Goal(min(check_count("k", k), MAX_ROWS))


def within(radius: float) -> Goal:
    return Goal(radius=check_number("radius", radius))


def _taken(rows: Matrix, part: Array | slice) -> Matrix:
    """Like `take_rows`, for dense rows that may be larger than memory."""
    if isinstance(part, slice) or not isinstance(rows, np.ndarray):
        return take_rows(rows, part)
    return by_blocks((len(part), rows.shape[1]), rows.dtype, lambda at: rows[part[at]], [rows])


def _filtered(scope: Scope, n_queries: int, goal: Goal) -> Scope:
    """Compacted, if one call's queries repay that."""
    data, snapshot, n_threads = scope
    # A range search of codes may need no scan, if it keeps the segments' multi-index tables.
    if n_queries == 1 or (goal.k is None and not data.layout.dim):
        return scope
    if n_queries < SINGLE_SCAN_FACTOR * narrowing.queries_to_repay(data, snapshot):
        return scope
    data = narrowing.compacted(data, snapshot)
    return Scope(data, data.snapshot, n_threads)


def _check_result_size(n_queries: int, goal: Goal, snapshot: _core.Snapshot) -> None:
    size = n_queries * min(goal.k or 0, len(snapshot))
    _core.check_result_size(size, 24, "use a smaller k, or fewer queries in a call")


def _unlock_after_fork() -> None:
    """A writer that held a lock does not exist in the child, and never published its change."""
    for index in _indexes:
        index._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_after_fork)

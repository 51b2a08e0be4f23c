"""The verbs that read, search and save any index."""

import json
from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count, check_number
from bitkin.index.filters import Filter, IdsLike
from bitkin.index.ids import as_ids, ids_by_name
from bitkin.index.results import Found, Neighbors, RangeResult, gather_results
from bitkin.index.writing import Model, State, Writable
from bitkin.matrices import Array, Matrix, MatrixLike, aligned, check_values, take_rows
from bitkin.storage import archive
from bitkin.storage.atomic import PathLike
from bitkin.storage.names import cached_bytes as name_bytes
from bitkin.storage.names import ids_named
from bitkin.storage.table import MAX_ROWS, Table


class Index(Writable[Model]):
    __slots__ = ("metadata",)
    kind: ClassVar[str]  # names the class in saved files

    def _start(self, table: Table, model: Model) -> None:
        super()._start(table, model)
        self.metadata: dict[str, Any] = {}  # the user's own notes, saved as JSON

    # What each kind of index supplies

    @abstractmethod
    def _rows(self, state: State[Model], ids: Array) -> Any: ...

    @abstractmethod
    def _queries(self, state: State[Model], Q: MatrixLike) -> tuple[Matrix, bool]:
        """Checked 2-D queries, and whether Q was a lone query."""

    @abstractmethod
    def _find(
        self,
        state: State[Model],
        snapshot: _core.Snapshot,
        queries: Matrix,
        goal: float,
        n_threads: int,
        options: Any,
    ) -> Found:
        """Search for an int k or a float radius. `options` are this kind's own, or None."""

    @abstractmethod
    def _cached_bytes(self, table: Table) -> int: ...

    @abstractmethod
    def _model_state(self, model: Model) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _restore_model(cls, table: Table, saved: dict[str, Any]) -> Model: ...

    def _searched(self, state: State[Model], queries: Matrix) -> Table:
        """The rows, arranged for these queries."""
        return state[0]

    # Rows

    @property
    def ids(self) -> Array:
        """Every id in the index, in order."""
        return self._state[0].ids()

    def names(self, ids: Any) -> Any:
        """The names of these ids, as lists nested like `ids`. A row without a name has None."""
        array = as_ids(ids)
        names = self._state[0].names(array.reshape(-1))
        return names[0] if isinstance(ids, Integral) else names.reshape(array.shape).tolist()

    @property
    def has_names(self) -> bool:
        return self._state[0].has_names

    def ids_of(self, names: Any, *, all: bool = False) -> Any:
        """Look rows up by name.

        The first call indexes the names. After it, the time does not depend on the number of rows.

        Parameters
        ----------
        names : str or iterable of str
            An unknown name raises KeyError.
        all : bool, default False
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
        return ids_by_name(names, all, partial(ids_named, self._state[0].segments))

    def rows(self, ids: Any) -> Any:
        """The codes or vectors with these ids, as they are stored. One id gives a 1-D dense row."""
        rows = self._rows(self._state, as_ids(ids).reshape(-1))
        return rows[0] if isinstance(ids, Integral) else rows

    @property
    def nbytes(self) -> int:
        """The size of the rows, codes, ids and names, mapped or not, and of what searches keep."""
        table = self._state[0]
        return table.nbytes + name_bytes(table.segments) + self._cached_bytes(table)

    # Searching

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike = None,
        deny: IdsLike = None,
        n_threads: int | None = None,
    ) -> Neighbors:
        """Each query's min(k, eligible rows) nearest rows, ordered by (distance, id).

        Parameters
        ----------
        Q : array-like of shape (n_queries, width) or (width,)
            A lone query gives 1-D results.
        k : int, default=10
        allow, deny : ids, or one set of ids for each query, optional
            The only ids that may be returned, and ids that may not. Unknown ids are ignored.
        n_threads : int, optional
            By default, one for each CPU that the process may use.

        Returns
        -------
        Neighbors
            `distances` and `ids`, of shape (n_queries, min(k, eligible rows)). If that differs
            between the queries, they are 1-D arrays that hold an array for each query.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 7])
        >>> index.search([0, 7], k=2, deny=[[0], [3]]).ids.tolist()
        [[1, 2], [2, 1]]
        """
        return self._nearest(Q, k, allow, deny, n_threads, None)

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike = None,
        deny: IdsLike = None,
        n_threads: int | None = None,
    ) -> RangeResult:
        """The rows at `radius` or nearer. No row beyond it is ever returned.

        Parameters
        ----------
        Q, allow, deny, n_threads
            As for `search`.
        radius : float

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
        return self._within(Q, radius, allow, deny, n_threads, None)

    def _nearest(
        self,
        Q: MatrixLike,
        k: int,
        allow: IdsLike,
        deny: IdsLike,
        n_threads: int | None,
        options: Any,
    ) -> Neighbors:
        k = min(check_count("k", k), MAX_ROWS)
        (distances, ids), lone = self._run(Q, k, allow, deny, n_threads, options)
        return Neighbors(distances[0], ids[0]) if lone else Neighbors(distances, ids)

    def _within(
        self,
        Q: MatrixLike,
        radius: float,
        allow: IdsLike,
        deny: IdsLike,
        n_threads: int | None,
        options: Any,
    ) -> RangeResult:
        radius = check_number("radius", radius)
        return RangeResult(*self._run(Q, radius, allow, deny, n_threads, options)[0])

    def _run(
        self,
        Q: MatrixLike,
        goal: float,
        allow: IdsLike,
        deny: IdsLike,
        n_threads: int | None,
        options: Any,
    ) -> tuple[Found, bool]:
        state = self._state
        threads = check_threads(n_threads)
        queries, lone = self._queries(state, Q)
        snapshot, n_queries = self._searched(state, queries).snapshot(), queries.shape[0]
        groups = None
        if allow is not None or deny is not None:
            filter = Filter.of(allow, deny)
            filter.check_queries(n_queries)
            if filter.is_per_query and n_queries:
                groups = filter.groups(snapshot)
            else:
                snapshot = filter.shared(snapshot)
        if groups is None:
            _check_result_size(n_queries, goal, len(snapshot))
            return self._find(state, snapshot, queries, goal, threads, options), lone

        check_values(queries, "Q")  # here, so that an error names the caller's row
        numbers, parts = [], []
        for some, own in groups:
            _check_result_size(n_queries, goal, len(own))
            rows = take_rows(queries, np.array(some))
            parts.append(self._find(state, own, rows, goal, threads, options))
            numbers.append(some)
        return gather_results(numbers, parts), lone

    # Saving

    def save(self, path: PathLike) -> None:
        """Write one checksummed file. Come what may, `path` holds the old file or the new one."""
        archive.write(path, self._saved_state())

    def _saved_state(self) -> dict[str, Any]:
        table, model = self._state
        return {
            "kind": self.kind,
            "metadata": json.dumps(self.metadata),  # as text, so that no key can pass for an array
            "model": self._model_state(model),
            "table": table.state(),
        }

    def _restore(self, saved: dict[str, Any]) -> Self:
        table = Table.from_state(saved["table"])
        self._start(table, self._restore_model(table, saved["model"]))
        self.metadata = dict(json.loads(saved.get("metadata", "{}")))
        return self

    def __copy__(self) -> Self:
        """The two share their rows, which never change, so this costs nothing."""
        twin = type(self).__new__(type(self))
        twin._start(*self._state)
        twin.metadata = dict(self.metadata)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        saved = self._saved_state()
        saved["table"]["segments"] = list(saved["table"]["segments"])
        return saved | {"version": archive.FORMAT_VERSION}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        archive.check_version(saved["version"])
        self._restore(aligned(saved))


def _check_result_size(n_queries: int, goal: float, n_eligible: int) -> None:
    if n_queries > 1 and isinstance(goal, int):
        size = n_queries * min(goal, n_eligible)
        _core.check_result_size(size, 24, "use a smaller k, or fewer queries in a call")


def check_threads(n_threads: int | None) -> int:
    """As the core takes it: 0 for every CPU."""
    return 0 if n_threads is None else check_count("n_threads", n_threads, most=MAX_ROWS)

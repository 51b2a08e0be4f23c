"""One index whose rows are divided among a cluster's workers."""

import copy
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from numbers import Integral
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

import dask
import numpy as np

from bitkin._utils.checks import check_count, check_recall
from bitkin._utils.matrices import Array, MatrixLike
from bitkin._utils.user_code import user_objects_in
from bitkin.distributed import folder, joins, partitioning, tasks
from bitkin.distributed.cluster import Cluster, local_client
from bitkin.distributed.searching import SearchedShards
from bitkin.distributed.shards import Shards
from bitkin.distributed.worker import Change
from bitkin.distributed.writes import Write
from bitkin.file.archive import CorruptIndexError
from bitkin.file.atomic import PathLike, locked
from bitkin.file.serialization import pack
from bitkin.file.source import Source
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.filters import one_id_set
from bitkin.index.hashed import HashIndex
from bitkin.index.ids import IdsLike, NamesLike, as_ids, ids_by_name, is_id
from bitkin.index.joining import complete_order
from bitkin.index.lsh import LSHIndex
from bitkin.index.protocol import SearchIndex
from bitkin.index.subset import Subset
from bitkin.index.text import TextIndex
from bitkin.index.vector import VectorIndex
from bitkin.search.hashing.fitted_hasher import WithGraph
from bitkin.search.results import Groups, Neighbors, Pairs, RangeResult
from bitkin.tuning.query_sample import recalls
from bitkin.tuning.report import TuneReport

MAX_SHARDS = 4096


class ShardedIndex:
    """An index of any kind, with its rows divided among the workers of a Dask cluster.

    It has the verbs of one index, and with exact shards it gives the same answers. Calls from
    several threads take turns. A write lands on all shards or on none. If a worker dies, its shards
    are rebuilt with every write that returned, and the call goes on; if that cannot be done, the
    call raises `ShardLostError`. No answer ever lacks a shard.

    Parameters
    ----------
    index : VectorIndex, BinaryIndex, HashIndex, LSHIndex or TextIndex
        An empty index, trained or not, which each shard copies.
    client : distributed.Client, optional
        Without one, the index starts worker processes on this machine, and stops them on `close`.
        Only this process has the TLS credentials to connect to them.
    n_shards : int, optional
        By default, the number of workers divided by `replicas`.
    n_workers : int, optional
        How many processes to start if there is no `client`. By default, one for each CPU.
    replicas : int, default=1
        How many copies of each shard to hold. They divide each batch of queries between them.

    Attributes
    ----------
    client : distributed.Client
        The one that was given, or the one that the index started.
    metadata : dict
        Your own notes, which are saved with the index as JSON.

    Notes
    -----
    Workers that the index starts import your script, so keep its work under
    `if __name__ == "__main__":`. In the methods' examples, `client` is a `distributed.Client`.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> from bitkin.distributed import ShardedIndex
    >>> rows = np.random.default_rng(0).standard_normal((2000, 16))
    >>> with ShardedIndex(bitkin.VectorIndex("cosine"), n_workers=2) as index:
    ...     ids = index.add(rows)
    ...     index.search(rows[:3], k=5).ids[:, 0]
    array([0, 1, 2])
    """

    __slots__ = (
        "__weakref__",
        "_empty",
        "_finalizer",
        "_lock",
        "_next_id",
        "_shards",
        "_source",
        "client",
        "metadata",
    )

    def __init__(
        self,
        index: Index[Any],
        client: Any = None,
        *,
        n_shards: int | None = None,
        n_workers: int | None = None,
        replicas: int = 1,
    ) -> None:
        if not isinstance(index, Index):
            raise TypeError(f"index must be an index such as bitkin.VectorIndex(), not {index!r}")
        if len(index):
            raise ValueError(
                f"index must be empty, but has {len(index):,} rows; add them afterwards"
            )
        self._open(index, index.state.data.next_id, client, n_shards, n_workers, replicas)
        self._create_shards(lambda number: Change(tasks.start, (self._empty,)))

    def _open(
        self,
        empty: Index[Any],
        next_id: int,
        client: Any,
        n_shards: int | None,
        n_workers: int | None,
        replicas: int,
    ) -> None:
        for name, count in ("n_shards", n_shards), ("n_workers", n_workers):
            check_count(name, 1 if count is None else count, max_value=MAX_SHARDS)
        replicas = check_count("replicas", replicas, max_value=MAX_SHARDS // (n_shards or 1))
        if client is not None and n_workers is not None:
            raise ValueError(
                "n_workers is for a cluster that the index starts, but you gave a client"
            )
        # The empty index has the shards' settings and shared model, and checks input for them.
        self._empty, self._next_id, self._lock = copy.copy(empty), next_id, threading.RLock()
        self.metadata = dict(empty.metadata)
        self._source: Source | None = None
        self.client = client or local_client(n_workers)
        self._shards = Shards(Cluster(self.client), n_shards, replicas)
        self._finalizer = weakref.finalize(self, _close, self._shards, client is None)

    def _create_shards(self, first_change: Callable[[int], Change]) -> None:
        """Create each shard on its worker, by the change that is given for its number."""
        try:
            self._shards.change({n: [first_change(n)] for n in range(len(self._shards))})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the shards, and stop any cluster that the index started. Nothing is saved.

        Leaving a `with` block does the same.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> ShardedIndex(bitkin.BinaryIndex(64), client).close()
        >>> client.status
        'running'
        """
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self):,} rows in {len(self._shards)} x {self._empty.kind}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ShardedIndex lives on its workers and cannot be pickled; use save")

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        with self._lock:
            return self._shards.ask(function, *arguments)

    # Writing

    def _write[T](self, verb: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            write = Write(self._shards, self._empty, self._next_id)
            result = verb(write, *arguments)
            self._empty, self._next_id = write.empty, write.next_id
            return result

    def add(self, X: MatrixLike, ids: IdsLike | None = None, *, names: NamesLike = None) -> Array:
        """Add all of the rows, or on an error none of them. They go to the smallest shards.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_rows, width), or one 1-D row
            A Dask array's blocks go straight to the shards, and not through the client.
        ids : array-like of int64, shape (n_rows,), optional
            By default they count on from the largest ever used.
        names : iterable of str or None, optional
            A text label for each row.

        Returns
        -------
        ndarray of int64, shape (n_rows,)
            The rows' ids.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.VectorIndex(), client) as index:
        ...     index.add([[0.0, 1.0], [2.0, 3.0]], names=["a.txt", "b.txt"])
        array([0, 1])
        """
        if dask.is_dask_collection(X):
            return self._write(Write.from_dask, X, ids, names)
        return self._write(Write.from_memory, X, ids, names, False)

    def add_files(self, paths: PathLike | Sequence[PathLike], **options: Any) -> Array:
        """Have the workers read files, and add their rows with any names and ids that they give.

        Parameters
        ----------
        paths : str, path-like or a sequence of them
            The workers must see the files at these paths. Keep them unchanged until the next
            `save`, since a lost shard is rebuilt from them.
        **options : object
            As for `bitkin.read`.

        Returns
        -------
        ndarray of int64, shape (n_rows,)
            The rows' ids, in the order of the files.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> from bitkin.distributed import ShardedIndex
        >>> np.save("rows.npy", np.eye(3))
        >>> with ShardedIndex(bitkin.VectorIndex(), client) as index:
        ...     index.add_files(["rows.npy"])
        array([0, 1, 2])
        """
        return self._write(Write.from_files, partitioning.absolute_paths(paths), options)

    def upsert(self, X: MatrixLike, ids: IdsLike, *, names: NamesLike = None) -> Array:
        """Add rows, replacing those whose ids exist.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, width), or one 1-D row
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
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([10, 20])
        ...     _ = index.upsert([30, 40], ids=[1, 2])
        ...     len(index)
        3
        """
        if ids is None:
            self._empty.upsert(X, ids)  # raises one index's error
        return self._write(Write.from_memory, X, ids, names, True)

    def remove(self, ids: IdsLike) -> None:
        """Remove rows. Other rows keep their ids.

        Parameters
        ----------
        ids : int or array-like of int64
            An unknown id raises KeyError, and nothing is removed.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([10, 20, 30])
        ...     index.remove(1)
        ...     index.ids
        array([0, 2])
        """
        unique = np.unique(as_ids(ids))
        with self._lock:
            positions = self._ask(tasks.own_positions, unique)
            self._check_all_found(unique, positions)
            self._write(Write.remove, unique, positions)

    # Training

    def fit(
        self, X: MatrixLike, y: Any = None, *, graph: Any = None, queries: MatrixLike | None = None
    ) -> Self:
        """Train on one worker, without adding the rows, and give every shard the model.

        It is optional: left alone, the first large `add` trains on a sample of its rows.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_rows, width)
            It must fit in one worker's memory.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            Labels, for a hasher that learns from them.
        graph : sparse matrix of shape (n_rows, n_rows), optional
            For `HashIndex` shards: which rows are similar, for a hasher that learns from a graph.
        queries : array-like or sparse matrix of shape (n_queries, n_features), optional
            For `HashIndex` shards of an `AdditiveHash`: sample queries.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.VectorIndex(), client) as index:
        ...     index.fit(np.random.default_rng(0).random((3000, 8))).is_trained
        True
        """
        for name, given in ("graph", graph), ("queries", queries):
            if given is not None and not isinstance(self._empty, HashIndex):
                raise TypeError(f"{name} needs shards that are HashIndex, not {self._empty.kind}")
        self._write(Write.fit, X, y if graph is queries is None else WithGraph(y, graph, queries))
        return self

    def tune(self, recall: float, k: int = 10, queries: MatrixLike | None = None) -> TuneReport:
        """Calibrate each shard for `recall` on its own rows, and keep to it from now on.

        Parameters
        ----------
        recall : float
            The new target, above 0 and at most 1.
        k : int, default=10
            The k to report on.
        queries : array-like of shape (n_queries, n_features), optional
            A sample of real queries, to calibrate on in place of stored rows.

        Returns
        -------
        TuneReport
            The shards' lowest recall and longest time. `settings["shards"]` lists their settings.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.VectorIndex(), client) as index:
        ...     _ = index.add(np.random.default_rng(0).random((5000, 8)))
        ...     index.tune(0.99).recall >= 0.99
        True
        """
        empty = self._approximate("tune")
        change = Change(tasks.tune, (check_recall(recall), check_count("k", k), queries))
        with self._lock:
            if len(self) == 0:
                empty.tune(recall, k, queries)  # raises one index's error
            done = self._shards.change(dict.fromkeys(range(self.n_shards), (change,)))
        reports = [report for (report,) in done.values() if report]
        return TuneReport(
            min(report.recall for report in reports),
            {"shards": [report.settings for report in reports]},
            max(report.seconds_per_query for report in reports),
        )

    def measure(self, queries: MatrixLike, k: int = 10) -> TuneReport:
        """Measure the recall and speed that these queries get now. The index does not change.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Each is also searched exactly, to find its true neighbours.
        k : int, default=10

        Returns
        -------
        TuneReport
            The recall and time of the merged results. `settings["shards"]` lists the work of each
            shard that has rows.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> from bitkin.distributed import ShardedIndex
        >>> rows = np.random.default_rng(0).random((5200, 8))
        >>> with ShardedIndex(bitkin.VectorIndex(), client) as index:
        ...     _ = index.add(rows[:5000])
        ...     index.measure(rows[5000:]).recall > 0.93
        True
        """
        empty = self._approximate("measure")
        with self._lock:
            if len(self) == 0:
                empty.measure(queries, k)  # raises one index's error
            settings = list(filter(None, self._ask(tasks.search_settings, queries, k)))
            start = time.perf_counter()
            distances = np.atleast_2d(self.search(queries, k).distances)
            seconds = (time.perf_counter() - start) / len(distances)
            true_distances = np.atleast_2d(self.search(queries, k, recall=1).distances)
        recall = float(recalls(distances, true_distances).mean())
        return TuneReport(recall, {"shards": settings}, seconds)

    def _approximate(self, verb: str) -> ApproximateIndex:
        if not isinstance(self._empty, ApproximateIndex):
            why = "is always exact" if isinstance(self._empty, BinaryIndex) else "learns nothing"
            raise TypeError(f"a {self._empty.kind} {why}, so it has nothing to {verb}")
        return self._empty

    # Settings. One that the shards' kind lacks raises AttributeError, as it does on one index.

    @property
    def n_shards(self) -> int:
        """How many parts the rows are divided into."""
        return len(self._shards)

    @property
    def replicas(self) -> int:
        """How many copies of each shard the workers hold."""
        return self._shards.n_replicas

    @property
    def metric(self) -> str:
        """The distance's name, for any shards but `LSHIndex`."""
        return cast(VectorIndex, self._empty).metric

    @property
    def p(self) -> float:
        """The distance's power, for `LSHIndex` shards."""
        return cast(LSHIndex, self._empty).p

    @property
    def n_bits(self) -> int:
        """The codes' length, for `BinaryIndex` shards."""
        return cast(BinaryIndex, self._empty).n_bits

    @property
    def ngram(self) -> int:
        """How many words or characters make a shingle, for `TextIndex` shards."""
        return cast(TextIndex, self._empty).ngram

    @property
    def unit(self) -> str:
        """What shingles are made of, for `TextIndex` shards."""
        return cast(TextIndex, self._empty).unit

    @property
    def n_features(self) -> int | None:
        """The width of float rows. None until the first rows, or a fitted hasher, fix it."""
        return cast(ApproximateIndex, self._empty).n_features

    @property
    def store(self) -> str | None:
        """How float rows are kept for rescoring."""
        return cast(ApproximateIndex, self._empty).store

    @property
    def recall(self) -> float:
        """The recall that searches of float rows aim at. `tune` changes it."""
        return float(self._ask(attrgetter("recall"))[0])

    @property
    def is_trained(self) -> bool:
        """Whether every shard of float rows has learned its codes."""
        return all(self._ask(attrgetter("is_trained")))

    # Reading

    def __len__(self) -> int:
        return sum(shard.n_rows for shard in self._shards.primaries)

    def __contains__(self, id: object) -> bool:
        return is_id(id) and any(map(len, self._ask(tasks.own_positions, as_ids(id))))

    @property
    def ids(self) -> Array:
        """Every id in the index, in order."""
        return np.sort(np.concatenate(self._ask(attrgetter("ids"))), kind="stable")

    @property
    def has_names(self) -> bool:
        """Whether any row was given a name."""
        return any(self._ask(attrgetter("has_names")))

    @property
    def nbytes(self) -> int:
        """The sum of the shards' `nbytes`, counting one replica of each."""
        return sum(self._ask(attrgetter("nbytes")))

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
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.VectorIndex(), client) as index:
        ...     _ = index.add([[0.0, 1.0], [2.0, 3.5]])
        ...     index.rows([1]).tolist()
        [[2.0, 3.5]]
        """
        parts, order = self._look_up("rows", as_ids(ids).reshape(-1))
        rows = partitioning.stacked(parts) if parts else self._empty.rows([])
        rows = [rows[place] for place in order] if isinstance(rows, list) else rows[order]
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
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 255], names=["a.jpg", "b.jpg"])
        ...     index.names([1, 0])
        ['b.jpg', 'a.jpg']
        """
        array = as_ids(ids)
        parts, order = self._look_up("names", array.reshape(-1))
        names = np.array([name for part in parts for name in part], object)[order]
        return names[0] if isinstance(ids, Integral) else names.reshape(array.shape).tolist()

    def ids_of(self, names: NamesLike, *, all: bool = False) -> Any:
        """Look rows up by name.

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
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([1, 2, 3], names=["a.txt", "b.txt", "a.txt"])
        ...     index.ids_of("a.txt", all=True)
        array([0, 2])
        """
        return ids_by_name(names, all, lambda wanted: chain(*self._ask(tasks.ids_named, wanted)))

    def _look_up(self, verb: str, ids: Array) -> tuple[list[Any], Array]:
        """The shards' answers, and the permutation that puts them in the order of `ids`."""
        positions, values = zip(*self._ask(tasks.look_up, verb, ids), strict=True)
        self._check_all_found(ids, positions)
        return [value for value in values if value is not None], np.concatenate(positions).argsort()

    def _check_all_found(self, ids: Array, positions: Sequence[Array]) -> None:
        """The empty index raises one index's KeyError for any id that no shard has."""
        self._empty.names(np.delete(ids, np.concatenate(positions)))

    # Searching

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
        recall: float | None = None,
        candidates: int | None = None,
        tversky: tuple[float, float] | None = None,
    ) -> Neighbors:
        """Find each query's k nearest rows. Every shard searches, and their results are merged.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, width), or of shape (width,)
            A single 1-D query gives 1-D results.
        k : int, default=10
        allow, deny : array-like of int64, or one such for each query, optional
            The only ids that may be returned, and ids that may not. Unknown ids are ignored.
        n_threads : int, optional
            For each shard. By default, as many as its Dask worker has.
        recall : float, optional
            This call's target for each shard. Exact `BinaryIndex` shards raise TypeError.
        candidates : int, optional
            How many rows each `HashIndex` or `LSHIndex` shard rescores. Others raise TypeError.
        tversky : (float, float), optional
            As for `BinaryIndex.search`.

        Returns
        -------
        Neighbors
            `distances` and `ids` of shape (n_queries, min(k, eligible rows)), ordered by
            (distance, id).

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 1, 3, 7])
        ...     index.search([0, 7], k=2, deny=[1]).ids.tolist()
        [[0, 2], [3, 2]]
        """
        options = {"allow": allow, "deny": deny, "n_threads": n_threads, "recall": recall}
        with self._lock:
            return self._searched().search(Q, k, candidates=candidates, tversky=tversky, **options)

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
        recall: float | None = None,
        tversky: tuple[float, float] | None = None,
    ) -> RangeResult:
        """Find the rows within a distance of each query.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, width), or of shape (width,)
        radius : float
            Rows at exactly this distance are included.
        allow, deny : array-like of int64, or one such for each query, optional
            As for `search`.
        n_threads : int, optional
            As for `search`.
        recall : float, optional
            As for `search`.
        tversky : (float, float), optional
            As for `search`.

        Returns
        -------
        RangeResult
            Query i's `distances` and `ids` are at `offsets[i]:offsets[i + 1]`.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 1, 3, 7])
        ...     index.range_search([0], radius=2).ids.tolist()
        [0, 1, 2]
        """
        options = {"allow": allow, "deny": deny, "n_threads": n_threads, "recall": recall}
        with self._lock:
            return self._searched().range_search(Q, radius, tversky=tversky, **options)

    def supersets(
        self,
        Q: MatrixLike,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
    ) -> RangeResult:
        """Find the rows that have all of each query's ones, for `BinaryIndex` shards.

        Parameters
        ----------
        Q : codes, in any form that `as_codes` accepts
        allow, deny : array-like of int64, or one such for each query, optional
        n_threads : int, optional
            These are as for `search`.

        Returns
        -------
        RangeResult

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64, "tanimoto"), client) as index:
        ...     _ = index.add([0b0001, 0b1111, 0b0110])
        ...     index.supersets(0b0010).ids.tolist()
        [1, 2]
        """
        if not isinstance(self._empty, BinaryIndex):
            raise TypeError(f"supersets needs shards that are BinaryIndex, not {self._empty.kind}")
        with self._lock:
            return self._searched().supersets(Q, allow=allow, deny=deny, n_threads=n_threads)

    def subset(self, ids: IdsLike) -> Subset:
        """Make a filter to search many times, over the index as it is now.

        The ids are sent to the workers once. If a worker dies, its part is rebuilt as a shard is.

        Parameters
        ----------
        ids : int or array-like of int64
            Unknown ids are ignored.

        Returns
        -------
        Subset
            It has `search`, `range_search` and `len`. The workers free it when it is dropped, or
            when the index is closed.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 1, 3, 7])
        ...     index.subset([1, 3]).search([0, 7], k=1).ids.tolist()
        [[1], [3]]
        """
        with self._lock:
            branch = self._shards.branch(Change(tasks.subset, (one_id_set(ids).copy(),)))
            searched = SearchedShards(branch, self._empty, self._lock)
        weakref.finalize(searched, branch.close)
        return Subset(searched, sum(shard.n_rows for shard in branch.primaries))

    def _searched(self) -> SearchedShards:
        return SearchedShards(self._shards, self._empty, self._lock)

    # Joins

    def pairs(self, radius: float, *, n_threads: int | None = None) -> Pairs:
        """Find every pair of rows within a distance of each other.

        The shards find the rows that have any neighbour, and those are joined in one place, so they
        must fit in its memory: that of a worker for codes, and of the client for other rows.

        Parameters
        ----------
        radius : float
            Pairs at exactly this distance are included.
        n_threads : int, optional
            For each worker. By default, one for each CPU that its process may use.

        Returns
        -------
        Pairs
            Ordered by (left, right).

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 1, 3, 255])
        ...     index.pairs(radius=1).right.tolist()
        [1, 2]
        """
        return Pairs(*self._join("pairs", radius, n_threads))

    def iter_pairs(self, radius: float, *, n_threads: int | None = None) -> Iterator[Pairs]:
        """Stream the pairs that `pairs` finds, in no set order.

        The client joins the rows that have any neighbour, so they must fit in its memory.

        Parameters
        ----------
        radius : float
        n_threads : int, optional
            As for `pairs`.

        Returns
        -------
        iterator of Pairs
            Each has at most about a million.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 1, 3, 255])
        ...     sum(len(batch.left) for batch in index.iter_pairs(radius=1))
        2
        """
        self._empty.iter_pairs(radius, n_threads=n_threads)  # checks the arguments
        gathered: Index[Any] = self._with_neighbours(radius, n_threads, copy.copy)
        return gathered.iter_pairs(radius, n_threads=n_threads)

    def count_pairs(self, radius: float, *, n_threads: int | None = None) -> int:
        """Count the pairs that `pairs` finds, without holding them.

        Parameters
        ----------
        radius : float
        n_threads : int, optional
            As for `pairs`.

        Returns
        -------
        int

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([5] * 2000)
        ...     index.count_pairs(radius=0)
        1999000
        """
        return int(self._join("count_pairs", radius, n_threads))

    def groups(
        self,
        radius: float,
        method: str = "keep",
        *,
        order: IdsLike | None = None,
        n_threads: int | None = None,
    ) -> Groups:
        """Group near-duplicates across the shards, as one index would.

        Parameters
        ----------
        radius : float
        method : {"keep", "components", "butina"}, default="keep"
        order : array-like of int64, optional
            These are as for one index's `groups`.
        n_threads : int, optional
            As for `pairs`.

        Returns
        -------
        Groups

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([0, 1, 3, 255])
        ...     index.groups(radius=1).kept_ids.tolist()
        [0, 0, 2, 3]
        """
        self._empty.groups(radius, method, n_threads=n_threads)  # checks the arguments
        with self._lock:
            ids = self.ids
            ranked = None if order is None else complete_order(ids, order)
            finish = partial(joins.groups, radius, method, ranked, n_threads)
            found = self._with_neighbours(radius, n_threads, finish)
        kept_ids = ids.copy()
        kept_ids[np.searchsorted(ids, found.ids)] = found.kept_ids
        return Groups(ids, kept_ids)

    def _join(self, verb: str, radius: float, n_threads: int | None) -> Any:
        finish = methodcaller(verb, radius, n_threads=n_threads)
        finish(self._empty)  # the empty index refuses bad arguments before any work is done
        return self._with_neighbours(radius, n_threads, finish)

    def _with_neighbours[T](
        self, radius: float, n_threads: int | None, finish: Callable[[Any], T]
    ) -> T:
        """What `finish` gives for one index of the rows that have any neighbour."""
        with self._lock:
            if isinstance(self._empty, BinaryIndex):
                return joins.join(self._shards, radius, n_threads, finish)
            known = self._ask(joins.ids_with_neighbours, radius, n_threads)
            gathered = joins.gather(self, self._empty, np.concatenate(known), radius, n_threads)
        return finish(gathered)

    # Saving

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the index, with its `metadata`, to a folder that `ShardedIndex.load` opens.

        Parameters
        ----------
        path : str or path-like
            A folder that the client and the workers share. After a crash or an error, it holds the
            whole old index or the whole new one.
        overwrite : bool, default=False
            As for `VectorIndex.save`.

        Examples
        --------
        >>> import bitkin, os
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([10, 20, 30])
        ...     index.save("hashes")
        >>> os.path.exists("hashes/manifest.bitkin")
        True
        """
        shards = self._shards

        def write_shards(paths: list[str]) -> None:
            shards.with_retries(
                lambda: shards.cluster.run(
                    [shards.call(n, Index.save, p) for n, p in enumerate(paths)]
                )
            )

        with self._lock:
            self._empty.metadata = self.metadata
            sizes = [shard.n_rows for shard in shards.primaries]
            manifest = folder.Manifest(self._empty, self._next_id, [], sizes, self._source)
            saved = folder.save(Path(path).absolute(), manifest, overwrite, write_shards)
            paths, self._source = saved.files, saved.source
            own_code = user_objects_in(pack(self._empty.kind, self._empty.state, {})["model"])
            shards.restart_journal(
                [Change(tasks.start_from_file, (p, False, own_code)) for p in paths]
            )

    @classmethod
    def load(
        cls,
        path: PathLike,
        client: Any = None,
        *,
        mmap: bool = False,
        n_workers: int | None = None,
        replicas: int = 1,
        **own_code: Any,
    ) -> Self:
        """Open a folder that `save` wrote, on any number of workers.

        Parameters
        ----------
        path : str or path-like
            A folder that the client and the workers share. It fixes the number of shards.
        client : distributed.Client, optional
            As for `ShardedIndex`.
        mmap : bool, default=False
            Leave the rows in the files, for the workers' systems to page in.
        n_workers : int, optional
            As for `ShardedIndex`.
        replicas : int, default=1
            As for `ShardedIndex`.
        **own_code : object
            As for `bitkin.load`.

        Returns
        -------
        ShardedIndex

        Raises
        ------
        CorruptIndexError
            If a file is damaged or missing.

        Examples
        --------
        >>> import bitkin
        >>> from bitkin.distributed import ShardedIndex
        >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        ...     _ = index.add([10, 20, 30])
        ...     index.save("hashes")
        >>> with ShardedIndex.load("hashes", client) as index:
        ...     len(index)
        3
        """
        self = cls.__new__(cls)
        with locked(path):
            manifest = folder.read_manifest(Path(path).absolute(), own_code)
            empty, next_id, paths, sizes, source = manifest
            self._open(empty, next_id, client, len(paths), n_workers, replicas)
            self._source = source
            self._create_shards(
                lambda number: Change(tasks.start_from_file, (paths[number], mmap, own_code))
            )
        if sizes != [shard.n_rows for shard in self._shards.primaries]:
            self.close()
            raise CorruptIndexError(f"the shards in {path} are not those that its manifest lists")
        return self


def _close(shards: Shards, stop_cluster: bool) -> None:
    shards.close()
    if stop_cluster:
        cluster = shards.cluster.client.cluster
        shards.cluster.client.close()
        cluster.close()


if TYPE_CHECKING:
    _: type[SearchIndex] = ShardedIndex  # mypy fails here if the class departs from the protocol

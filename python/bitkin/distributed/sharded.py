"""One index whose rows are divided among a cluster's workers."""

import copy
import operator
import threading
import time
import weakref
from collections.abc import Callable
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn, Self

import dask
import numpy as np

from bitkin._utils.checks import check_choice, check_count, check_recall
from bitkin._utils.matrices import Array, MatrixLike
from bitkin._utils.user_code import user_objects_in
from bitkin.distributed import folder, joins, merging, pieces, verbs
from bitkin.distributed.cluster import Call, Cluster, local_client
from bitkin.distributed.shards import Shards
from bitkin.distributed.worker import Change
from bitkin.distributed.writes import Write
from bitkin.file.archive import CorruptIndexError
from bitkin.file.atomic import PathLike, locked
from bitkin.file.serialization import pack
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.filters import Filter
from bitkin.index.ids import IdsLike, as_ids, ids_by_name, is_id
from bitkin.search.results import (
    Groups,
    Neighbors,
    Pairs,
    RangeResult,
    concatenate_results,
    merge_ranges,
)
from bitkin.tuning.query_sample import recalls
from bitkin.tuning.report import TuneReport

MAX_SHARDS = 4096


class ShardedIndex:
    """An index's verbs, over shards that Dask workers hold. Calls take turns.

    index: an empty index of any kind, fitted or not, which each shard copies.
    client: a `distributed.Client`. Without one, the index starts `n_workers` processes on this
        machine, by default one for each CPU, and stops them on `close`. Only this process has
        the TLS credentials to reach them.
    n_shards: by default the workers divided by `replicas`.
    replicas: how many copies of each shard to hold. They divide a batch of queries between them.

    If a worker dies, its shards are built again with every write that returned, and the call goes
    on. If that cannot be done, it raises ShardLostError. No answer ever lacks a shard.
    """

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
        self._begin(lambda number: Change(verbs.start, (self._empty,)))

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
        self._empty, self._next_id, self._lock = copy.copy(empty), next_id, threading.RLock()
        self.metadata = dict(empty.metadata)
        self.client = client or local_client(n_workers)
        self._shards = Shards(Cluster(self.client), n_shards, replicas)
        self._finalizer = weakref.finalize(self, _close, self._shards, client is None)

    def _begin(self, first_change: Callable[[int], Change]) -> None:
        try:
            self._shards.change({n: [first_change(n)] for n in range(len(self._shards))})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the shards, and stop any cluster that the index started. Nothing is saved."""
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

    # Changing

    def _write(self, verb: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            write = Write(self._shards, self._empty, self._next_id)
            result = verb(write, *arguments)
            self._empty, self._next_id = write.empty, write.next_id
            return result

    def add(self, X: MatrixLike, ids: Any = None, *, names: Any = None) -> Array:
        """Add all of the rows or none. A Dask array's rows go straight to the shards."""
        if dask.is_dask_collection(X):
            return np.asarray(self._write(Write.from_dask, X, ids, names))
        return np.asarray(self._write(Write.from_memory, X, ids, names, False))

    def add_files(self, paths: Any, **options: Any) -> Array:
        """Add the rows, names and ids of files that the workers read with `bitkin.read`."""
        return np.asarray(self._write(Write.from_files, pieces.absolute(paths), options))

    def upsert(self, X: MatrixLike, ids: Any, *, names: Any = None) -> Array:
        if ids is None:
            raise TypeError("upsert needs ids; to have them assigned, use add")
        return np.asarray(self._write(Write.from_memory, X, ids, names, True))

    def remove(self, ids: Any) -> None:
        unique = np.unique(as_ids(ids))
        with self._lock:
            places = self._ask(verbs.held, unique)
            _check_all_found(unique, places)
            self._write(Write.remove, unique, places)

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Learn once, on one worker, and have every shard take up the model."""
        if not isinstance(self._empty, ApproximateIndex):
            return self

        def fit(write: Write) -> None:
            def parts() -> tuple[list[Any], list[Call]]:
                if not dask.is_dask_collection(X):
                    return [X], []
                return [], [Call(str(self._shards.all[0].worker), pieces.sample, (1,), [X])]

            write.fit(y, len(self) // len(self._shards) or None, parts)
            self._shards.change(write.changes)

        self._write(fit)
        return self

    def tune(self, recall: float, k: int = 10, queries: MatrixLike | None = None) -> TuneReport:
        """Each shard reaches the recall on its own rows. `.settings["shards"]` lists theirs."""
        if not isinstance(self._empty, ApproximateIndex):
            raise TypeError(f"a {self._empty.kind} is always exact, so it has nothing to tune")
        if len(self) == 0:
            raise ValueError("the index is empty; add rows before tune")
        change = Change(verbs.tune, (check_recall(recall), check_count("k", k), queries))
        with self._lock:
            done = self._shards.change(dict.fromkeys(range(len(self._shards)), (change,)))
        reports = [report for (report,) in done.values() if report]
        return TuneReport(
            min(report.recall for report in reports),
            {"shards": [report.settings for report in reports]},
            max(report.seconds_per_query for report in reports),
        )

    def measure(self, queries: MatrixLike, k: int = 10) -> TuneReport:
        """The recall and speed that these queries get now, over all of the shards together.

        `.settings["shards"]` lists each shard's work. The index does not change.
        """
        if not isinstance(self._empty, ApproximateIndex):
            raise TypeError(f"a {self._empty.kind} is always exact, so it has nothing to measure")
        if len(self) == 0:
            raise ValueError("the index is empty; add rows before measure")
        with self._lock:
            settings = list(filter(None, self._ask(verbs.measure, queries, k)))
            start = time.perf_counter()
            distances = np.atleast_2d(self.search(queries, k).distances)
            seconds = (time.perf_counter() - start) / len(distances)
            true_distances = np.atleast_2d(self.search(queries, k, recall=1).distances)
        recall = float(recalls(distances, true_distances).mean())
        return TuneReport(recall, {"shards": settings}, seconds)

    # Reading

    def __len__(self) -> int:
        return sum(shard.n_rows for shard in self._shards.all)

    def __contains__(self, id: object) -> bool:
        return is_id(id) and any(map(len, self._ask(verbs.held, as_ids(id))))

    @property
    def ids(self) -> Array:
        return np.sort(np.concatenate(self._ask(operator.attrgetter("ids"))), kind="stable")

    @property
    def nbytes(self) -> int:
        return sum(self._ask(operator.attrgetter("nbytes")))

    def _look_up(self, verb: str, ids: Array) -> tuple[list[Any], Array]:
        """The shards' answers, and the order that puts them back as `ids` are."""
        places, values = zip(*self._ask(verbs.look_up, verb, ids), strict=True)
        _check_all_found(ids, places)
        return [value for value in values if value is not None], np.concatenate(places).argsort()

    def names(self, ids: Any) -> Any:
        array = as_ids(ids)
        parts, order = self._look_up("names", array.reshape(-1))
        names = np.array([name for part in parts for name in part], object)[order]
        return names[0] if isinstance(ids, Integral) else names.reshape(array.shape).tolist()

    def rows(self, ids: Any) -> Any:
        parts, order = self._look_up("rows", as_ids(ids).reshape(-1))
        rows = pieces.stacked(parts)[order] if parts else self._empty.rows([])
        return rows[0] if isinstance(ids, Integral) else rows

    def ids_of(self, names: Any, *, all: bool = False) -> Any:
        """As for one index: the lowest id that has each name, or with `all` every one."""
        return ids_by_name(names, all, lambda wanted: chain(*self._ask(verbs.ids_named, wanted)))

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        **options: Any,
    ) -> Neighbors:
        """As for one index. `n_threads`, `recall` and `candidates` are for each shard."""
        answers = self._search("search", Q, k, Filter.of(allow, deny), options)
        return Neighbors(
            *concatenate_results([merging.merge_neighbors(parts, k) for parts in answers])
        )

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        **options: Any,
    ) -> RangeResult:
        """As for one index. `n_threads` and `recall` are for each shard."""
        answers = self._search("range_search", Q, radius, Filter.of(allow, deny), options)
        return RangeResult(*concatenate_results([merge_ranges(parts) for parts in answers]))

    def _search(
        self, verb: str, Q: MatrixLike, goal: float, filter: Filter, options: dict[str, Any]
    ) -> list[list[Any]]:
        """For each run of the queries, every shard's results."""
        with self._lock:
            runs = pieces.query_runs(self._empty, Q, filter, self._shards.replicas)
            return self._shards.ask_replicas(
                verbs.search, [(verb, run, goal, options | own._asdict()) for run, own in runs]
            )

    def _join(self, verb: str, radius: float, *arguments: Any) -> Any:
        if not isinstance(self._empty, BinaryIndex):
            raise TypeError(f"{verb} needs shards that are BinaryIndex, not {self._empty.kind}")
        self._empty.count_pairs(radius)  # refuses a bad radius before the work
        with self._lock:
            return joins.join(self._shards, verb, radius, *arguments)

    def pairs(self, radius: float) -> Pairs:
        return Pairs(*self._join("pairs", radius))

    def count_pairs(self, radius: float) -> int:
        return int(self._join("count_pairs", radius))

    def groups(self, radius: float, method: str = "keep") -> Groups:
        check_choice("method", method, ("keep", "components"))
        with self._lock:
            crowded, their_kept = self._join("groups", radius, method)
            ids = self.ids
        kept_ids = ids.copy()
        kept_ids[np.searchsorted(ids, crowded)] = their_kept
        return Groups(ids, kept_ids)

    # Saving

    def save(self, path: PathLike) -> None:
        """To a folder that the workers share. Come what may, it holds the old index or the new."""
        shards = self._shards

        def write_shards(paths: list[str]) -> None:
            shards.surely(
                lambda: shards.cluster.run(
                    [shards.call(n, Index.save, p) for n, p in enumerate(paths)]
                )
            )

        with self._lock:
            self._empty.metadata = self.metadata
            sizes = [shard.n_rows for shard in shards.all]
            manifest = folder.Manifest(self._empty, self._next_id, [], sizes)
            paths = folder.save(Path(path).absolute(), manifest, write_shards)
            own_code = user_objects_in(pack(self._empty.kind, self._empty.state, {})["model"])
            shards.restart_journal([Change(verbs.start_from, (p, False, own_code)) for p in paths])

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
        """Open a saved folder, on any number of workers. The rest is as for `bitkin.load`."""
        self = cls.__new__(cls)
        with locked(path):
            empty, next_id, paths, sizes = folder.read_manifest(Path(path).absolute(), own_code)
            self._open(empty, next_id, client, len(paths), n_workers, replicas)
            self._begin(lambda number: Change(verbs.start_from, (paths[number], mmap, own_code)))
        if sizes != [shard.n_rows for shard in self._shards.all]:
            self.close()
            raise CorruptIndexError(f"the shards in {path} are not those that its manifest lists")
        return self


def _check_all_found(ids: Array, places: Any) -> None:
    missing = np.ones(len(ids), bool)
    missing[np.concatenate(places)] = False
    if missing.any():
        raise KeyError(f"id {ids[missing.argmax()]} is not in the index")


def _close(shards: Shards, stop_cluster: bool) -> None:
    shards.close()
    if stop_cluster:
        cluster = shards.cluster.client.cluster
        shards.cluster.client.close()
        cluster.close()

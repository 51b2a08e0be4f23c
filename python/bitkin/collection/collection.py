"""The store that an application runs on."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Self

import numpy as np

from bitkin._utils.checks import MAX_ROWS, check_count, check_recall, check_threads
from bitkin._utils.matrices import Array, MatrixLike, check_features, check_values
from bitkin.collection import records
from bitkin.collection.batches import Batch, FieldsLike, KeysLike, as_keys
from bitkin.collection.database import Damage
from bitkin.collection.filters import Filters
from bitkin.collection.folder import Folder
from bitkin.collection.log import Change, listed_kinds
from bitkin.collection.queries import Queries, condition_of, dense_rows
from bitkin.collection.ranking import Ranker
from bitkin.collection.results import Record
from bitkin.collection.view import View
from bitkin.collection.where import EVERYTHING, Where, kinds_of
from bitkin.file.atomic import PathLike
from bitkin.index.vector import VectorIndex
from bitkin.storage.dataset import Dataset


class Collection:
    """Vectors under string keys, with fields to filter by and text to search, in a folder.

    A write is all or nothing, and is on disk when it returns. Any threads and processes on one
    machine may read and write at once, and each read sees every write that has returned. The
    vectors are mapped from files, so they may be larger than memory.

    Parameters
    ----------
    path : str or path-like
        The collection's folder. If it is missing or empty, a new collection is made in it.
    metric : {"cosine", "l2", "ip"}, optional
        "cosine" for a new collection. An existing one keeps its own settings, and giving any other
        raises ValueError.
    recall : float, optional
        As for `VectorIndex`; 0.95 for a new collection.
    store : {"float32", "float16", "int8"}, optional
        As for `VectorIndex`; "float32" for a new collection.

    Raises
    ------
    CorruptIndexError
        From any call that meets a damaged file.

    See Also
    --------
    VectorIndex : Integer ids, in one process.

    Examples
    --------
    >>> import bitkin
    >>> docs = bitkin.Collection("docs.db")
    >>> docs.upsert(["a", "b"], [[1.0, 0.0], [0.6, 0.8]], [{"year": 2019}, {"year": 2024}])
    >>> [hit.key for hit in docs.search([1.0, 0.0], where={"year": {"$gte": 2020}})]
    ['b']
    >>> docs.close()
    """

    __slots__ = ("__weakref__", "_filters", "_folder", "_settings")

    def __init__(
        self,
        path: PathLike,
        metric: str | None = None,
        *,
        recall: float | None = None,
        store: str | None = None,
    ) -> None:
        asked: dict[str, Any] = {"metric": metric, "recall": recall, "store": store}
        asked = {name: value for name, value in asked.items() if value is not None}
        defaults: dict[str, Any] = {"metric": "cosine"}
        self._folder = Folder(path, _settings_of(VectorIndex(**defaults | asked)))
        self._filters = Filters()
        try:
            with self._folder.transaction() as (_, view):
                self._settings = _settings_of(view.index)
            for name, value in asked.items():
                if value != (own := self._settings[name]):
                    raise ValueError(f"{self.path} was made with {name}={own!r}, not {value!r}")
        except BaseException:
            self.close()
            raise

    @property
    def path(self) -> Path:
        """The collection's folder."""
        return self._folder.path

    @property
    def metric(self) -> str:
        """The distance's name."""
        return str(self._settings["metric"])

    @property
    def recall(self) -> float:
        """The recall that searches aim at, under any filter."""
        return float(self._settings["recall"])

    @property
    def store(self) -> str:
        """How the vectors are kept."""
        return str(self._settings["store"])

    @property
    def n_features(self) -> int | None:
        """The vectors' width. None until the first vectors settle it."""
        with self._folder.transaction() as (_, view):
            return view.index.n_features

    @property
    def field_kinds(self) -> dict[str, list[str]]:
        """Each field that a record has ever had, and the kinds of value that it has held."""
        with self._folder.transaction() as (_, view):
            return listed_kinds(view.kinds)

    # Writing

    def upsert(
        self, keys: KeysLike, vectors: MatrixLike, fields: FieldsLike = None, texts: Any = None
    ) -> None:
        """Write all of the records, or on an error none. One whose key exists is replaced whole.

        Parameters
        ----------
        keys : iterable of str, or str
            Distinct. With one key alone, the other arguments may be those of one record.
        vectors : array-like of shape (n_rows, n_features)
        fields : list of dict, dict of columns, or an Arrow, pandas or Polars table, optional
            Values are text, numbers, booleans, dates, bytes, None, and lists and dicts of those.
        texts : iterable of str or None, optional
            They are stored, and indexed for `search(text=)`.

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a", "b"], [[1.0, 0.0], [0.0, 1.0]], {"year": [2019, 2024]})
        ...     docs.upsert("a", [0.6, 0.8], {"year": 2020}, "revised")
        ...     len(docs), docs.get("a").fields
        (2, {'year': 2020})
        """
        self._write(keys, vectors, fields, texts, replaces=True)

    def add(
        self, keys: KeysLike, vectors: MatrixLike, fields: FieldsLike = None, texts: Any = None
    ) -> None:
        """Like `upsert`, but a key that exists raises ValueError, and nothing is written.

        Parameters
        ----------
        keys : iterable of str, or str
        vectors : array-like of shape (n_rows, n_features)
        fields : list of dict, dict of columns, or table, optional
        texts : iterable of str or None, optional

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.add(["a"], [[1.0, 0.0]])
        ...     "a" in docs
        True
        """
        self._write(keys, vectors, fields, texts, replaces=False)

    def _write(self, keys: Any, vectors: Any, fields: Any, texts: Any, replaces: bool) -> None:
        rows = dense_rows(vectors, 0, "vectors")[0]
        batch = Batch.of(keys, len(rows), fields, texts)
        check_values(rows, "vectors")
        with self._folder.transaction(writes=True) as (connection, view):
            if not len(rows):
                return
            check_features(
                rows, view.index.n_features or rows.shape[1], "the collection", "vectors"
            )
            known = records.ids_of(connection, batch.keys) if len(view.index) else {}
            if known and not replaces:
                raise ValueError(
                    f"the key {next(iter(known))!r} is already in the collection; to replace its "
                    "record, use upsert"
                )
            removed = sorted(known.values())
            kinds = {
                name: own
                for name, own in batch.kinds.items()
                if name not in view.kinds or not own <= view.kinds[name]
            }
            after = view.after([change := Change(rows, np.array(removed, np.int64), kinds)])
            records.delete(connection, removed)
            records.insert(connection, view.index.state.data.next_id, batch, len(view.index))
            self._folder.commit(connection, after, change)

    def remove(self, keys: KeysLike | None = None, where: Where | None = None) -> int:
        """Remove the records with these keys, or that match a filter; given both, that do both.

        Parameters
        ----------
        keys : iterable of str, or str, optional
            Unknown keys are ignored.
        where : dict, optional
            As for `search`. An empty one, which would match everything, raises ValueError.

        Returns
        -------
        int
            The number removed.

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a", "b"], [[1.0, 0.0], [0.0, 1.0]], {"year": [2019, 2024]})
        ...     docs.remove(where={"year": {"$lt": 2020}}), docs.keys()
        (1, ['b'])
        """
        wanted = None if keys is None else as_keys(keys)
        with self._folder.transaction(writes=True) as (connection, view):
            if wanted is None and condition_of(where, view) == EVERYTHING:
                raise ValueError("remove needs keys or a filter; to remove everything, pass keys()")
            data = self._matching(connection, view, where)
            if wanted is None:
                ids = data.ids()
            else:
                ids = np.array(sorted(records.ids_of(connection, wanted).values()), np.int64)
                ids = ids[data.contains(ids)]
            if len(ids):
                after = view.after([change := Change(removed=ids)])
                records.delete(connection, ids.tolist())
                self._folder.commit(connection, after, change)
        return len(ids)

    def purge(self) -> None:
        """Erase removed and replaced records from the files now.

        No call can read such records, and their room is reused without this. It is for a duty to
        erase data, and may rewrite every file.

        Examples
        --------
        >>> import bitkin, pathlib
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a"], [[1.0, 0.0]], texts=["a secret"])
        ...     _ = docs.remove(["a"])
        ...     docs.purge()
        >>> any(b"secret" in file.read_bytes() for file in pathlib.Path("docs.db").iterdir())
        False
        """
        self._folder.purge()

    # Reading

    def _matching(self, connection: Connection, view: View, where: Where | None) -> Dataset:
        return self._filters.index(connection, view, condition_of(where, view)).state.data

    def get(self, keys: KeysLike) -> Any:
        """Look records up by key.

        Parameters
        ----------
        keys : iterable of str, or str

        Returns
        -------
        list of Record or None
            In the order of `keys`, with None for an unknown key. One key alone gives no list.

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a"], [[1.0, 0.0]], texts=["a note"])
        ...     [record and record.text for record in docs.get(["b", "a"])]
        [None, 'a note']
        """
        wanted = as_keys(keys)
        with self._folder.transaction() as (connection, view):
            known = records.ids_of(connection, wanted)
            ids = [known[key] for key in wanted if key in known]
            found = zip(*records.read(connection, ids), _vectors(view.index, ids), strict=True)
            results: list[Record | None] = []
            for key in wanted:
                if key not in known:
                    results.append(None)
                    continue
                own, fields, text, vector = next(found)
                if own != key:
                    raise Damage("a key leads to another's record")
                results.append(Record(key, vector, fields, text))
        return results[0] if isinstance(keys, str) else results

    def keys(self, where: Where | None = None) -> list[str]:
        """List the keys, in the order in which their records were last written.

        Parameters
        ----------
        where : dict, optional
            As for `search`.

        Returns
        -------
        list of str

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a", "b"], [[1.0, 0.0], [0.0, 1.0]], [{"draft": True}, {}])
        ...     docs.keys(where={"draft": None})
        ['b']
        """
        with self._folder.transaction() as (connection, view):
            return records.keys_of(
                connection, self._matching(connection, view, where).ids().tolist()
            )

    def count(self, where: Where | None = None) -> int:
        """Count the records that match a filter, or all of them.

        Parameters
        ----------
        where : dict, optional
            As for `search`.

        Returns
        -------
        int

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a", "b"], [[1.0, 0.0], [0.0, 1.0]], {"tags": [["x", "y"], ["y"]]})
        ...     docs.count({"tags": {"$contains": "x"}})
        1
        """
        with self._folder.transaction() as (connection, view):
            return len(self._matching(connection, view, where).snapshot)

    def __len__(self) -> int:
        return self.count()

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def search(
        self,
        vector: MatrixLike | None = None,
        k: int = 10,
        where: Where | Sequence[Where | None] | None = None,
        text: str | Sequence[str] | None = None,
        *,
        group_by: str | None = None,
        recall: float | None = None,
        n_threads: int | None = None,
    ) -> list[Any]:
        """Find the k best records for a vector, for some words, or for both.

        Parameters
        ----------
        vector : array-like of shape (n_features,) or (n_queries, n_features), optional
        k : int, default=10
        where : dict, or a list with one for each query, optional
            All of its entries must hold. An entry is `field: value`, `field: {operator: value}`,
            or "$and", "$or" or "$not" of other filters. The operators are "$eq", "$ne", "$gt",
            "$gte", "$lt", "$lte", "$in", "$nin", "$contains", "$exists" and "$not". An unknown
            operator raises, and so does a field or a kind of value that no record has had.
        text : str, or a list with one for each query, optional
            Ranks the texts that have any of its words by BM25. With a vector, the two rankings are
            fused by their reciprocal ranks.
        group_by : str, optional
            Give only the best record for each value of this field, such as a chunk's document.
        recall : float, optional
            This call's target, in place of the collection's own. With 1, search is exact.
        n_threads : int, optional
            For a batch. By default, one for each CPU that the process may use.

        Returns
        -------
        list of Hit
            The best first, and k of them if so many match. A batch gives a list for each query.

        Examples
        --------
        >>> import bitkin
        >>> with bitkin.Collection("docs.db") as docs:
        ...     docs.upsert(["a", "b"], [[1.0, 0.0], [0.6, 0.8]], texts=["owls", "eagles"])
        ...     [hit.key for hit in docs.search([1.0, 0.0], text="an eagle")]
        ['b', 'a']
        """
        k, options = min(check_count("k", k), MAX_ROWS), {}
        if recall is not None or n_threads is not None:
            check_threads(n_threads)
            options = {
                "recall": None if recall is None else check_recall(recall),
                "n_threads": n_threads,
            }
        with self._folder.transaction() as (connection, view):
            queries = Queries.of(view, vector, text, where)
            ranker = Ranker(connection, view, self._filters, options)
            if group_by is not None:
                kinds_of(group_by, view.checked_kinds)
                hits = [ranker.best_of_groups(query, k, group_by) for query in queries.each()]
            elif text is None and queries.vectors is not None:
                hits = ranker.nearest(queries.vectors, queries.conditions, k)
            else:
                hits = [ranker.best(query, k) for query in queries.each()]
        return hits[0] if queries.is_single else hits

    # Closing

    def close(self) -> None:
        """Release the files. Writes are on disk with or without this, and `with` calls it.

        Examples
        --------
        >>> import bitkin
        >>> bitkin.Collection("docs.db").close()
        """
        self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the folder, so that worker processes open the same collection."""
        return partial(Collection, **self._settings), (str(self.path),)

    def __repr__(self) -> str:
        return f"<Collection({str(self.path)!r}, metric={self.metric!r})>"


def _settings_of(index: VectorIndex) -> dict[str, Any]:
    return {"metric": index.metric, "recall": index.recall, "store": index.store}


def _vectors(index: VectorIndex, ids: list[int]) -> Array:
    """Unlike the index's `rows`, these keep their lengths under cosine."""
    data, model = index.state
    if not data.contains(wanted := np.array(ids, np.int64)).all():
        raise Damage("a record has no vector")
    if model.store != "float32" or not ids:
        return np.asarray(index.rows(wanted))
    return np.asarray(model.as_given(data.take(wanted)["vectors"].astype(np.float32)))

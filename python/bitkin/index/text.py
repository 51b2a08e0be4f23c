"""Search of texts, and of other sets, by Jaccard similarity."""

from typing import Any, Self

import numpy as np

from bitkin._utils.checks import check_count, check_recall, check_threads
from bitkin._utils.matrices import Array, Matrix, MatrixLike
from bitkin.index.base import Index, top_k, within
from bitkin.index.ids import IdsLike
from bitkin.search.joins.space import Space
from bitkin.search.results import Goal, Neighbors, RangeResult, Results
from bitkin.search.router import Scope
from bitkin.search.sets import search as set_search
from bitkin.search.sets.rows import SET_LAYOUT, set_rows
from bitkin.search.sets.settings import SetSettings
from bitkin.storage.columns import Columns
from bitkin.storage.dataset import Dataset, State

type TextState = State[SetSettings]


class TextIndex(Index[SetSettings]):
    """Search of texts or sets of tokens by Jaccard distance, and removal of near-duplicates.

    A text stands for the set of its shingles, and the distance is 1 - the sets' Jaccard similarity.
    MinHash sketches [1]_ choose the rows to compare, and every distance is then measured on the
    whole sets. A text with no word is at 1 from everything.

    Rows and queries are strings, in a list or an Arrow, Polars or pandas column. They may instead
    be iterables of tokens, which are strings or whole numbers and are taken as they are, or a
    sparse matrix, whose rows are the sets of their filled columns. The index keeps 8 bytes for each
    shingle, and not the texts, so `rows` gives a list of arrays of hashes.

    Parameters
    ----------
    ngram : int, default=5
        How many words or characters in a row make a shingle. A shorter text is one shingle.
    unit : {"word", "char"}, default="word"
        Text is NFKC-normalised and case-folded. A word is a run of letters, digits and "_". In
        scripts written without spaces, each character is a word. "char" takes the words'
        characters, with one space wherever others part them. It suits titles and names.
    recall : float, default=0.99
        The share of the true results that searches and joins find. With 1 they are exact, and slow.

    Attributes
    ----------
    metadata : dict
        Your own notes, which are saved with the index as JSON.

    See Also
    --------
    MinHash : The same hashing, as short codes for sparse rows.

    References
    ----------
    .. [1] S. Dahlgaard, M. B. T. Knudsen and M. Thorup, "Fast similarity sketching", FOCS, 2017.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.TextIndex(ngram=2)
    >>> _ = index.add(["The cat sat on the mat.", "A dog barked.", "the cat sat on the mat today"])
    >>> index.groups(radius=1 - 0.8).kept_ids.tolist()
    [0, 1, 0]
    """

    __slots__ = ()
    kind = "TextIndex"

    def __init__(self, ngram: int = 5, *, unit: str = "word", recall: float = 0.99) -> None:
        settings = SetSettings(check_count("ngram", ngram), unit, check_recall(recall))
        self._start(State(Dataset(SET_LAYOUT), settings))

    @property
    def ngram(self) -> int:
        """How many words or characters make a shingle."""
        return self._state.model.ngram

    @property
    def unit(self) -> str:
        """What shingles are made of: "word" or "char"."""
        return self._state.model.unit

    @property
    def recall(self) -> float:
        """The share of the true results that searches find."""
        return self._state.model.recall

    @property
    def metric(self) -> str:
        """The distance's name."""
        return SET_LAYOUT.metric.name

    def __repr__(self) -> str:
        settings = f"{self.ngram}, unit={self.unit!r}, recall={self.recall}"
        return f"<TextIndex({settings}) of {len(self):,} rows>"

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Check the rows. There is nothing to learn.

        Parameters
        ----------
        X : texts, or sets of tokens
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin
        >>> len(bitkin.TextIndex().fit(["one text"]))
        0
        """
        self._accept(self._state, X)
        return self

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
        recall: float | None = None,
    ) -> Neighbors:
        """Find each query's k nearest rows.

        It reads every sketch, and every set if the k-th row shares next to nothing with the query.
        To look for near-duplicates, `range_search` is far quicker.

        Parameters
        ----------
        Q : texts, or sets of tokens
            A single string or set gives 1-D results.
        k : int, default=10
        allow, deny : array-like of int64, or one such for each query, optional
            The only ids that may be returned, and ids that may not. Unknown ids are ignored.
        n_threads : int, optional
            By default, one for each CPU that the process may use.
        recall : float, optional
            In place of the index's own, for this call.

        Returns
        -------
        Neighbors
            `distances` and `ids` of shape (n_queries, min(k, eligible rows)), ordered by
            (distance, id).

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.TextIndex(3, unit="char")
        >>> _ = index.add(["Moby-Dick", "Middlemarch"], names=["Melville", "Eliot"])
        >>> index.names(index.search("middle march", k=1).ids)
        ['Eliot']
        """
        return self._search_sets(Q, top_k(k), allow, deny, n_threads, recall)  # type: ignore[return-value]

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
        recall: float | None = None,
    ) -> RangeResult:
        """Find the rows within a distance of each query.

        Parameters
        ----------
        Q : texts, or sets of tokens
        radius : float
            1 - the least similarity. Rows at exactly this distance are included, and none beyond.
        allow, deny : array-like of int64, or one such for each query, optional
        n_threads : int, optional
        recall : float, optional
            These are as for `search`.

        Returns
        -------
        RangeResult
            Query i's `distances` and `ids` are at `offsets[i]:offsets[i + 1]`.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.TextIndex()
        >>> _ = index.add([{"a", "b", "c", "d"}, {"a", "x"}])
        >>> index.range_search({"a", "b", "c"}, radius=0.25).ids.tolist()
        [0]
        """
        return self._search_sets(Q, within(radius), allow, deny, n_threads, recall)  # type: ignore[return-value]

    def _search_sets(
        self, Q: Any, goal: Goal, allow: Any, deny: Any, n_threads: int | None, recall: float | None
    ) -> Results:
        recall = self.recall if recall is None else check_recall(recall)
        queries: Any
        queries, is_single = set_rows(Q, self._state.model, "Q", check_threads(n_threads))
        found = self._search(queries, goal, allow, deny, n_threads, recall)
        return Neighbors(found.distances[0], found.ids[0]) if is_single and goal.k else found

    def _accept(self, state: TextState, X: MatrixLike) -> tuple[TextState, Any]:
        return state, set_rows(X, state.model, "X")[0]

    def _append(self, data: Dataset, model: SetSettings, rows: Any, labels: Columns) -> Dataset:
        return data.appended(labels | rows.columns)

    def _rows(self, state: TextState, ids: Array) -> list[Array]:
        if len(ids) == 0:
            return []
        columns = state.data.take(ids)
        return list(map(np.sort, np.split(columns["members"], columns["member_starts"][1:-1])))

    def _queries(self, state: TextState, Q: MatrixLike) -> tuple[Dataset, Any, bool]:
        return state.data, *set_rows(Q, state.model, "Q")

    def _check_values(self, queries: Matrix) -> None:
        """Sets have no values that could be bad."""

    def _find(
        self, model: SetSettings, scope: Scope, queries: Any, goal: Goal, options: Any
    ) -> Results:
        return set_search.search(scope, queries, goal, options)

    def _space(self, order: Array | None, radius: float, n_threads: int) -> Space:
        data, settings = self._state
        return set_search.set_space(data, order, radius, settings.recall, n_threads)

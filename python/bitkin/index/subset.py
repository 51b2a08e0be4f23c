"""A filter that many searches share."""

import math
from typing import Any, NoReturn

from bitkin._utils.matrices import MatrixLike
from bitkin.search import narrowing
from bitkin.search.results import Neighbors, RangeResult
from bitkin.storage.dataset import State


class Subset:
    """Some of an index's rows, as they were when its `subset` method made this.

    Later writes to the index do not change it. It shares the index's rows, and keeps them in memory
    for as long as it lives. Once enough queries have come to repay the work, it compacts its rows'
    codes, which makes searches faster and changes no result. Threads may share it.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add([0, 1, 3, 7])
    >>> odd = index.subset([1, 3])
    >>> index.remove(1)
    >>> len(odd), odd.search(0, k=1).ids.tolist()
    (2, [1])
    """

    __slots__ = ("_index", "_n_rows", "_until_compaction")

    def __init__(self, index: Any, n_rows: int, until_compaction: float = math.inf) -> None:
        # This index is the subset's own, has only the eligible rows, and is never written to.
        self._index, self._n_rows, self._until_compaction = index, n_rows, until_compaction

    def __len__(self) -> int:
        return self._n_rows

    def __repr__(self) -> str:
        return f"<Subset of {len(self):,} rows>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a subset cannot be pickled or copied; keep its ids, and call subset again")

    def search(self, Q: MatrixLike, k: int = 10, **options: Any) -> Neighbors:
        """Find each query's k nearest among these rows.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, width), or of shape (width,)
        k : int, default=10
        **options : object
            The keyword arguments of the index's own `search`. `allow` and `deny` narrow the subset.

        Returns
        -------
        Neighbors

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add([[0.0], [1.0], [2.0], [3.0]])
        >>> index.subset([1, 2, 3]).search([0.0], k=2, deny=[2], recall=0.99).ids.tolist()
        [1, 3]
        """
        found: Neighbors = self._searched(Q).search(Q, k, **options)
        return found

    def range_search(self, Q: MatrixLike, radius: float, **options: Any) -> RangeResult:
        """Find those of these rows that are within a distance of each query.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, width), or of shape (width,)
        radius : float
        **options : object
            The keyword arguments of the index's own `range_search`.

        Returns
        -------
        RangeResult

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 7])
        >>> index.subset([0, 2, 3]).range_search([0], radius=2).ids.tolist()
        [0, 2]
        """
        found: RangeResult = self._searched(Q).range_search(Q, radius, **options)
        return found

    def _searched(self, Q: Any) -> Any:
        """The index, compacted if that is due. Threads take no lock, and at worst compact twice."""
        if self._until_compaction < math.inf:
            # The count changes no result, so a list of queries may count as one.
            self._until_compaction -= Q.shape[0] if getattr(Q, "ndim", 1) == 2 else 1
            if self._until_compaction <= 0:
                self._until_compaction = math.inf
                data, model = self._index.state
                self._index._state = State(narrowing.compacted(data, data.snapshot), model)
        return self._index

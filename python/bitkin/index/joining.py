"""The verbs that join an index with itself."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from bitkin._utils.checks import check_choice, check_number, check_threads
from bitkin._utils.matrices import Array
from bitkin.index.ids import IdsLike, as_ids
from bitkin.search.joins.self_join import SelfJoin
from bitkin.search.joins.space import Space
from bitkin.search.results import Groups, Pairs

METHODS = ("keep", "components", "butina")


class Joins(ABC):
    __slots__ = ()

    @property
    @abstractmethod
    def ids(self) -> Array: ...

    @abstractmethod
    def _space(self, order: Array | None, radius: float, n_threads: int) -> Space:
        """The rows as they are now. `order` lists every id by priority; None is the order of id."""

    def pairs(self, radius: float, *, n_threads: int | None = None) -> Pairs:
        """Find every pair of rows within a distance of each other.

        An approximate index finds its `recall` of them, and never one beyond the radius.

        Parameters
        ----------
        radius : float
            Pairs at exactly this distance are included.
        n_threads : int, optional
            By default, one for each CPU that the process may use.

        Returns
        -------
        Pairs
            Ordered by (left, right).

        Raises
        ------
        MemoryError
            If they would take over half of the machine's memory. `iter_pairs` streams them.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 255])
        >>> left, right, distances = index.pairs(radius=1)
        >>> left.tolist(), right.tolist()
        ([0, 1], [1, 2])
        """
        return self._join(radius, n_threads).pairs()

    def iter_pairs(self, radius: float, *, n_threads: int | None = None) -> Iterator[Pairs]:
        """Stream the pairs that `pairs` finds, in no set order.

        Parameters
        ----------
        radius : float
        n_threads : int, optional

        Returns
        -------
        iterator of Pairs
            Each has at most about a million.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 255])
        >>> sum(len(batch.left) for batch in index.iter_pairs(radius=1))
        2
        """
        return self._join(radius, n_threads).batches()

    def count_pairs(self, radius: float, *, n_threads: int | None = None) -> int:
        """Count the pairs that `pairs` finds, without holding them.

        Parameters
        ----------
        radius : float
        n_threads : int, optional

        Returns
        -------
        int

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([5] * 1000)
        >>> index.count_pairs(radius=0)
        499500
        """
        return self._join(radius, n_threads).count()

    def groups(
        self,
        radius: float,
        method: str = "keep",
        *,
        order: IdsLike | None = None,
        n_threads: int | None = None,
    ) -> Groups:
        """Group near-duplicates, each group under the id that stands for it.

        Parameters
        ----------
        radius : float
        method : {"keep", "components", "butina"}, default="keep"
            "keep": in order, a row joins the nearest kept row within the radius, or is kept. It is
            safe to delete where `ids != kept_ids`. "components": a group is all that chains of
            pairs connect, under its first row, so its ends may be far apart. "butina": the rows
            with the most neighbours come first, and each that is in no group yet takes all of its
            neighbours that are in none, as in RDKit's `Butina.ClusterData`.
        order : array-like of int64, optional
            Ids, the best to keep first. Any others follow in order of id. Under "butina" it only
            settles ties, which otherwise go to the highest id, as in RDKit.
        n_threads : int, optional

        Returns
        -------
        Groups

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64)
        >>> _ = index.add([0, 1, 3, 255])
        >>> index.groups(1).kept_ids.tolist(), index.groups(1, "components").kept_ids.tolist()
        ([0, 0, 2, 3], [0, 0, 0, 3])
        >>> index.groups(1, order=[1]).kept_ids.tolist()
        [1, 1, 1, 3]
        """
        check_choice("method", method, METHODS)
        index = copy.copy(self)  # writes meanwhile must not change the rows
        ranked = None if order is None else complete_order(index.ids, order)
        if method != "butina":
            join = index._join(radius, n_threads, ranked)
            return join.kept() if method == "keep" else join.components()
        join = index._join(radius, n_threads, index.ids[::-1].copy() if ranked is None else ranked)
        ranked = join.ids[np.argsort(-join.neighbour_counts(), kind="stable")]
        return index._join(radius, n_threads, ranked).kept(joins_nearest=False)

    def _join(self, radius: float, n_threads: int | None, order: Array | None = None) -> SelfJoin:
        return SelfJoin(
            self._space(order, check_number("radius", radius), check_threads(n_threads))
        )


def complete_order(ids: Array, order: IdsLike) -> Array:
    """The ids of `order`, and then the rest of `ids`, which are sorted."""
    if (given := as_ids(order, "order")).ndim > 1:
        raise ValueError("order must be a flat list of ids")
    if not (is_known := np.isin(given := given.reshape(-1), ids)).all():
        raise KeyError(f"id {given[is_known.argmin()]} of order is not in the index")
    counts = np.bincount(ids.searchsorted(given), minlength=len(ids))
    if counts.max(initial=0) > 1:
        raise ValueError(f"order lists id {ids[counts.argmax()]} twice; it takes ids, not ranks")
    return np.concatenate([given, ids[counts == 0]])


def across(index: Joins, references: Array, radius: float) -> Pairs:
    """For each other row that has one, its nearest among the rows with these ids, as `left`."""
    return index._join(radius, None, complete_order(index.ids, references)).across(len(references))

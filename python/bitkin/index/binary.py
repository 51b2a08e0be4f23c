"""Search of codes that the user already has."""

import math
from fractions import Fraction
from typing import Any, Self, cast

import numpy as np

from bitkin import _core
from bitkin._utils.checks import (
    check_choice,
    check_count,
    check_radius,
    check_recall,
)
from bitkin._utils.matrices import Array, Matrix, MatrixLike
from bitkin._utils.metrics import CODE_METRICS, HAMMING, JACCARD, METRICS, TANIMOTO, Metric
from bitkin.codes.convert import convert_codes
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index, top_k, within
from bitkin.index.ids import IdsLike
from bitkin.search.code_lists.router import CodeListRouter
from bitkin.search.exact import float_queries, multi_index
from bitkin.search.exact import tversky as tversky_search
from bitkin.search.joins.codes import CodeSpace
from bitkin.search.joins.space import Space
from bitkin.search.results import Goal, Neighbors, RangeResult, Results
from bitkin.search.router import Scope
from bitkin.storage.columns import Columns
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.layout import Layout
from bitkin.tuning.model import CODES, Model


class BinaryIndex(Index[Any]):
    """Search of binary codes of any length by Hamming, Tanimoto or Dice distance.

    It is exact by default. It scans the codes as bit planes, and builds multi-index hash tables
    [1]_ by itself where they are faster. Codes and queries are anything that `as_codes` accepts.

    If the codes are the signs of embeddings, a query may be the embedding itself. Its distance is
    the sum of abs(value) over the bits that differ from its signs, which ranks like a dot product.

    Parameters
    ----------
    n_bits : int
        The codes' length, from 1 to 65,536.
    metric : {"hamming", "tanimoto", "jaccard", "dice"}, default="hamming"
        Hamming distance counts differing bits. The others are 1 - similarity, and a code of zeros
        is at 1 from everything. "jaccard" is another name for "tanimoto".
    recall : float, default=1
        Below 1, `search` reads only the nearest of the codes' inverted lists, and finds this share
        of the true neighbours on average. Distances stay exact, as do `range_search`, `pairs` and
        `groups`. The index then also has `recall`, `tune`, `measure` and `search(recall=)`, as
        a `VectorIndex` does. It needs "hamming" and at most 8,192 bits. Under 20,000 rows, search
        is still exact.

    Attributes
    ----------
    metadata : dict
        Your own notes, which are saved with the index as JSON.

    See Also
    --------
    HashIndex : Makes the codes from float rows, and rescores by the rows.

    References
    ----------
    .. [1] M. Norouzi, A. Punjani and D. Fleet, "Fast search in Hamming space with multi-index
       hashing", CVPR, 2012.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add(["8f373714acfcf4d0", "0000000000000000"], names=["cat.jpg", "blank.png"])
    >>> distances, ids = index.search("8f373714acfcf4d1", k=1)
    >>> distances.tolist(), index.names(ids)
    ([1], ['cat.jpg'])
    """

    __slots__ = ()
    kind = "BinaryIndex"

    def __init__(self, n_bits: int, metric: str = "hamming", *, recall: float = 1) -> None:
        if recall != 1:
            raise TypeError("a subclass of BinaryIndex is exact, so its recall must be 1")
        n_bits = check_count("n_bits", n_bits, max_value=_core.MAX_BITS)
        self._start(State(Dataset(Layout(_code_metric(metric), 0, n_bits, "planes")), None))

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        is_approximate = cls is BinaryIndex and check_recall(settings.get("recall", 1)) < 1
        return object.__new__(cast(type[Self], ApproximateBinaryIndex) if is_approximate else cls)

    # This gives the class the signature of `__init__`.
    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]

    @property
    def n_bits(self) -> int:
        """The codes' length."""
        return self._state.data.layout.n_bits

    @property
    def metric(self) -> str:
        """The distance's name."""
        return self._state.data.layout.metric.name

    def __repr__(self) -> str:
        return f"<BinaryIndex({self.n_bits}, metric={self.metric!r}) of {len(self):,} rows>"

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Check the codes, and below a recall of 1, train on them without adding them.

        It is optional: left alone, the index trains on its own rows.

        Parameters
        ----------
        X : codes, in any form that `as_codes` accepts
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin
        >>> len(bitkin.BinaryIndex(64).fit([1, 2, 3]))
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
        tversky: tuple[float, float] | None = None,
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
        tversky : (float, float), optional
            Under "tanimoto" or "dice", the weights of the ones in only the query and in only the
            row. The distance is then 1 - RDKit's `TverskySimilarity(query, row, *tversky)`.

        Returns
        -------
        Neighbors
            `distances` and `ids` of shape (n_queries, min(k, eligible rows)), ordered by
            (distance, id).

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64, "tanimoto")
        >>> _ = index.add([0b0001, 0b1111])
        >>> index.search(0b0011, tversky=(1, 0)).ids.tolist()
        [1, 0]
        """
        weights = None if tversky is None else self._weights(tversky, "tversky")
        return self._search(Q, top_k(k), allow, deny, n_threads, weights)  # type: ignore[return-value]

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
        tversky: tuple[float, float] | None = None,
    ) -> RangeResult:
        """Find the rows within a distance of each query.

        Parameters
        ----------
        Q : array-like of shape (n_queries, width) or (width,)
            As for `search`.
        radius : float
            Rows at exactly this distance are included.
        allow, deny : array-like of int64, or one such for each query, optional
        n_threads : int, optional
        tversky : (float, float), optional
            These are as for `search`.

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
        weights = None if tversky is None else self._weights(tversky, "tversky")
        return self._search(Q, within(radius), allow, deny, n_threads, weights)  # type: ignore[return-value]

    def supersets(
        self,
        Q: MatrixLike,
        *,
        allow: IdsLike | None = None,
        deny: IdsLike | None = None,
        n_threads: int | None = None,
    ) -> RangeResult:
        """Find the rows that have all of each query's ones: the substructure screen.

        The index's metric must be "tanimoto" or "dice".

        Parameters
        ----------
        Q : codes, in any form that `as_codes` accepts
        allow, deny : array-like of int64, or one such for each query, optional
        n_threads : int, optional
            These are as for `search`.

        Returns
        -------
        RangeResult
            Query i's `ids` are at `offsets[i]:offsets[i + 1]`, in order. Every distance is 0.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.BinaryIndex(64, "tanimoto")
        >>> _ = index.add([0b0001, 0b1111, 0b0110])
        >>> index.supersets(0b0010).ids.tolist()
        [1, 2]
        """
        self._weights(tversky_search.SUPERSETS, "supersets")
        return self._search(Q, Goal(radius=0), allow, deny, n_threads, tversky_search.SCREEN)  # type: ignore[return-value]

    def _weights(self, given: Any, use: str) -> tuple[float, float]:
        if self.metric == HAMMING.name:
            raise ValueError(f"{use} needs an index whose metric is 'tanimoto' or 'dice'")
        return tversky_search.check_weights(given)

    def _space(self, order: Array | None, radius: float, n_threads: int) -> Space:
        data = self._state.data
        return CodeSpace(data, order, exact_radius(data.layout, radius), n_threads)

    def _accept(self, state: State[Any], X: MatrixLike) -> tuple[State[Any], Matrix]:
        return state, np.atleast_2d(convert_codes(X, None, state.data.layout.n_bits))

    def _append(self, data: Dataset, model: Any, rows: Any, labels: Columns) -> Dataset:
        return data.appended(labels | {"codes": rows})

    def _rows(self, state: State[Any], ids: Array) -> Array:
        return state.data.take_codes(ids)

    def _queries(self, state: State[Any], Q: MatrixLike) -> tuple[Dataset, Matrix, bool]:
        if float_queries.are_floats(Q):
            queries, is_single = float_queries.checked(state.data.layout, Q)
            return (
                state.data if state.model else state.data.rearranged("blocks"),
                queries,
                is_single,
            )
        codes = convert_codes(Q, None, state.data.layout.n_bits)
        return (state.data, codes[None], True) if codes.ndim == 1 else (state.data, codes, False)

    def _find(self, model: Any, scope: Scope, queries: Any, goal: Goal, options: Any) -> Results:
        if options is not None:
            return tversky_search.search(scope, queries, goal, options)
        if queries.itemsize > 1:
            check_radius(goal.radius)
            return float_queries.search(scope, queries, goal)
        if goal.k is None:
            goal = Goal(radius=exact_radius(scope.data.layout, goal.radius))
        return multi_index.search(scope, queries, goal)


class ApproximateBinaryIndex(ApproximateIndex, BinaryIndex):  # type: ignore[misc]
    """What `BinaryIndex` makes for a recall below 1. Pickles name this class."""

    __slots__ = ()

    def __init__(self, n_bits: int, metric: str = "hamming", *, recall: float) -> None:
        if _code_metric(metric) != HAMMING:
            raise ValueError(
                f"a recall below 1 needs the metric 'hamming'; {metric!r} is exact only"
            )
        router = CodeListRouter(n_bits := check_count("n_bits", n_bits))
        model = Model(router, CODES, check_recall(recall), sparse=False, row_values=n_bits)
        self._start(State(Dataset(router.layout(n_bits, 0)), model))

    def __repr__(self) -> str:
        settings = f"{self.n_bits}, metric={self.metric!r}, recall={self.recall}"
        return f"<BinaryIndex({settings}) of {len(self):,} rows>"

    _accept, _rows, _queries = BinaryIndex._accept, BinaryIndex._rows, BinaryIndex._queries
    _space = BinaryIndex._space

    def _append(self, data: Dataset, model: Model, rows: Matrix, labels: Columns) -> Dataset:
        return data.appended(labels | {"codes": model.router.encode(rows)})

    def _training_rows(self, X: MatrixLike) -> Matrix:
        codes: Matrix = self._accept(self._state, X)[1]
        if codes.shape[0] == 0:
            raise ValueError("X has 0 rows; learning needs at least one")
        return codes

    def _find(self, model: Model, scope: Scope, queries: Any, goal: Goal, options: Any) -> Results:
        if goal.k and len(queries) and len(scope.snapshot):
            return super()._find(model, scope, queries, goal, options)
        check_radius(goal.radius)
        if goal.k is None and queries.itemsize == 1:
            goal = Goal(radius=exact_radius(scope.data.layout, goal.radius))
        return model.router.search_exact(scope, queries, goal)


def _code_metric(name: str) -> Metric:
    check_choice("metric", name, (*CODE_METRICS, JACCARD.name))
    return TANIMOTO if name == JACCARD.name else METRICS[name]


def exact_radius(layout: Layout, radius: float) -> float:
    """The radius that the user means: whole bits, or the fraction that a float stands for."""
    check_radius(radius)
    if layout.metric == HAMMING:
        return float(math.floor(min(radius, layout.n_bits)))
    if radius >= 1:
        return 1.0
    # 1 - 0.9 falls just short of 1/10, and a returned float32 distance may be further off.
    max_denominator = layout.n_bits * (1 if layout.metric == TANIMOTO else 2)
    fraction = float(Fraction(radius).limit_denominator(max_denominator))
    stands_for_it = abs(fraction - radius) < 1e-12 or float(np.float32(fraction)) == radius
    return fraction if stands_for_it else radius

"""Search of float rows through any hasher's codes."""

import copy
from dataclasses import replace
from typing import Any, Self, cast

from bitkin._utils.checks import check_choice, check_number, check_recall
from bitkin._utils.matrices import (
    Matrix,
    MatrixLike,
    as_sets,
    take_rows,
    to_float32,
    to_library,
    unit_rows,
)
from bitkin._utils.metrics import JACCARD
from bitkin.codes.encoder import check_not_negative
from bitkin.index import forgetting
from bitkin.index.approximate import ApproximateIndex
from bitkin.search.hashing.additive import TableScanRouter, router_class
from bitkin.search.hashing.buckets import LOOKUPS
from bitkin.search.hashing.fitted_hasher import FittedHasher, WithGraph
from bitkin.search.hashing.scan import ScanRouter
from bitkin.storage.dataset import NO_IDS, State
from bitkin.storage.vectors import STORES
from bitkin.tuning.maintenance import calibrated, reencoded
from bitkin.tuning.model import Model, ModelState


class HashIndex(ApproximateIndex):
    """Search dense or CSR rows by a hasher's codes, and rescore the best by the true metric.

    Parameters
    ----------
    hasher : Hasher
        One that is fitted is copied and kept as it is. Otherwise the index searches exactly until
        it has 256 rows, fits the hasher, and fits it again as the rows double.
    metric : {"l2", "cosine", "ip", "jaccard", "kernel"}, default="l2"
        As for `VectorIndex`. "kernel" is the distance under a kernel hasher's kernel. "jaccard"
        reads a row as the set of its columns that are not zero, and stores it as ones.
    lookup : {"scan", "buckets"}, default="scan"
        "scan" reads every code. "buckets" keys hash tables on the code's bits, and probes their
        buckets in order [1]_ until it has enough rows. For `AdditiveHash`, it probes inverted
        lists of the codes, until it has found about `recall` of what the scan would.
    order : {"qd", "hamming"}, default="qd"
        "qd" ranks by quantization distance [1]_, the float query against the stored bits.
        "hamming" ranks by differing bits, which scans faster and needs more candidates.
    n_tables : int, default=1
        For "buckets": the number of tables, up to 64, each keyed on different bits.
    rescore : bool or "auto", default="auto"
        False ranks by code and returns code distances. "auto" does so for hashers that learn a
        similarity of their own, as from labels.
    recall : float, default=0.95
        The share of the true neighbours that searches find, on average.
    store : {"float32", "float16", "int8"} or None, default="float32"
        How the rows are kept for rescoring. None keeps the codes alone.

    Attributes
    ----------
    metadata : dict
        Your own notes, which are saved with the index as JSON.

    See Also
    --------
    VectorIndex : Faster for dense rows, and needs no hasher.

    References
    ----------
    .. [1] J. Li, X. Yan, J. Zhang, A. Xu, J. Cheng, J. Liu, K. Ng and T. Cheng, "A general and
       efficient querying method for learning to hash", SIGMOD, 2018.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> rows = np.random.default_rng(0).standard_normal((5000, 32))
    >>> index = bitkin.HashIndex(bitkin.ITQ(32))
    >>> _ = index.add(rows)
    >>> index.search(rows[:3], k=5, candidates=100).ids[:, 0]
    array([0, 1, 2])
    """

    __slots__ = ()
    kind = "HashIndex"

    def __init__(
        self,
        hasher: Any,
        metric: str = "l2",
        *,
        lookup: str = "scan",
        order: str = "qd",
        n_tables: int = 1,
        rescore: bool | str = "auto",
        recall: float = 0.95,
        store: str | None = "float32",
    ) -> None:
        check_choice("lookup", lookup, list(LOOKUPS))
        check_choice("store", store, [*STORES, None])
        held = FittedHasher.of(copy.deepcopy(hasher))
        is_ranked = store is None and rescore == "auto"
        settings = metric, order, False if is_ranked else rescore, n_tables, store == "float32"
        router = router_class(held, lookup)(held, *settings)
        if isinstance(router, TableScanRouter):
            router = replace(router, recall=check_recall(recall))
        has_kernel = hasattr(hasher, "kernel_distances") and getattr(hasher, "kernel", True)
        if metric == "kernel" and not has_kernel:
            raise ValueError(f"metric='kernel' needs a kernel hasher such as KLSH, not {hasher!r}")
        if store is None and rescore is True:
            raise ValueError("rescore=True needs the rows, but store=None keeps only codes")
        super().__init__(router, store, recall)

    @property
    def _router(self) -> ScanRouter:
        return cast(ScanRouter, self._state.model.router)

    @property
    def hasher(self) -> Any:
        """A copy of the hasher that made the stored codes."""
        return copy.deepcopy(self._router.hasher.estimator)

    @property
    def metric(self) -> str:
        """The distance's name."""
        return self._router.metric

    def __repr__(self) -> str:
        hasher = self._router.hasher.estimator
        return f"<HashIndex({hasher!r}, metric={self.metric!r}) of {len(self):,} rows>"

    def _check_rows(self, model: Model, rows: Matrix, name: str, dim: int) -> Matrix:
        # This is checked even before the hasher is fitted, or one such row would fail every fit.
        if cast(ScanRouter, model.router).hasher.needs_histograms:
            check_not_negative(rows, name)
        rows = super()._check_rows(model, rows, name, dim)
        return as_sets(rows, name) if self.metric == JACCARD.name else rows

    def _accept(self, state: ModelState, X: MatrixLike) -> tuple[ModelState, Matrix]:
        accepted, rows = super()._accept(state, X)
        if rows.shape[0] and not (hasher := self._router.hasher).n_bits:
            if state.model.store is None:
                raise ValueError("store=None keeps no rows to learn from; call fit before add")
            if hasher.needs_labels:
                name = type(hasher.estimator).__name__
                raise ValueError(f"{name} learns from labels; call index.fit(X, y) before add")
        return accepted, rows

    def fit(
        self, X: MatrixLike, y: Any = None, *, graph: Any = None, queries: MatrixLike | None = None
    ) -> Self:
        """Fit the hasher on these rows, without adding them, and encode the index's rows again.

        The index then keeps this hasher, however many rows are added.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            Labels, for a hasher that learns from them.
        graph : sparse matrix of shape (n_rows, n_rows), optional
            Which rows are similar, for a hasher that learns from a graph.
        queries : array-like or sparse matrix of shape (n_queries, n_features), optional
            Sample queries, for `AdditiveHash`. `graph` then has a row for each of them.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin
        >>> from sklearn.datasets import load_digits
        >>> X, y = load_digits(return_X_y=True)
        >>> bitkin.HashIndex(bitkin.KSH(8)).fit(X[:500], y[:500]).is_trained
        True
        """
        return self._fit(X, y if graph is queries is None else WithGraph(y, graph, queries), None)

    def partial_fit(self, X: MatrixLike, y: Any = None, *, threshold: float | None = None) -> Self:
        """Let an online hasher learn from a batch of a stream. No rows are added.

        The learner runs ahead of the index, which takes it up and encodes its rows again only once
        it is clearly better. Queries always use the model that made the stored codes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            Labels. Without them, each row's nearest neighbours count as similar to it.
        threshold : float, optional
            The gain, in normalised mutual information between code distance and similarity, at
            which the learner is taken up. It is 0.005 at first, and then as last given.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin
        >>> from sklearn.datasets import load_digits
        >>> X, y = load_digits(return_X_y=True)
        >>> index = bitkin.HashIndex(bitkin.MIHash(16))
        >>> for first in range(0, 600, 200):
        ...     batch = slice(first, first + 200)
        ...     _ = index.partial_fit(X[batch], y[batch]).add(X[batch])
        >>> len(index)
        600
        """
        from bitkin.hashers.live import LiveModel

        with self._lock:
            data, model = forgetting.after_removal(self._state, self._state.data, NO_IDS)
            router, rows = cast(ScanRouter, model.router), self._training_rows(X)
            unit = router.unit_rows if self.is_trained else data.layout.metric.unit_rows
            live = copy.copy(router.live_model()) or LiveModel(router.hasher.estimator)
            if threshold is not None:
                live.threshold = check_number("threshold", threshold)
            better = live.observe(to_library(unit_rows(to_float32(rows)) if unit else rows), y)
            router = replace(router, live=live, unit_rows=unit)
            state = State(data, model._replace(router=router, is_pinned=True))
            if better is not None:
                hasher = FittedHasher.of(better, take_rows(rows, slice(0, 1)), taught=y is not None)
                state = calibrated(*reencoded(*state, replace(router, hasher=hasher)))
            self._state = state
        return self

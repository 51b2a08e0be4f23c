"""What the indexes of float rows share: a store, training as they grow, and a recall to keep."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin._utils.checks import MAX_ROWS, check_count, check_radius, check_recall, check_threads
from bitkin._utils.matrices import (
    Array,
    Matrix,
    MatrixLike,
    as_batch,
    as_matrix,
    bad_value_error,
    check_features,
    check_values,
    row_blocks,
    take_rows,
    to_float32,
    to_library,
)
from bitkin.index import conversion, forgetting
from bitkin.index.base import Index, top_k, within
from bitkin.index.filters import Filter
from bitkin.index.ids import IdsLike
from bitkin.index.row_space import row_space
from bitkin.search.joins.space import Space
from bitkin.search.results import Goal, Neighbors, RangeResult, Results, concatenate_results
from bitkin.search.router import Router, Scope
from bitkin.search.searcher import search_range
from bitkin.search.stopping import Limits
from bitkin.storage.columns import Columns
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.segment import BUFFER_ROWS
from bitkin.storage.vectors import check_fits, read_rows, store_rows
from bitkin.tuning import maintenance
from bitkin.tuning.model import Model, ModelState
from bitkin.tuning.query_sample import recalls
from bitkin.tuning.report import TuneReport, timed_search

REPORTED_QUERIES = 200  # `tune` times this many stored rows
BLOCK_QUERIES = 1 << 14  # queries are converted and searched this many at a time


class SearchOptions(NamedTuple):
    """What one call asks for in place of the index's own recall."""

    recall: float | None = None
    candidates: int | None = None


class ApproximateIndex(Index[Model]):
    __slots__ = ()

    def __init__(self, router: Router, store: str | None, recall: float) -> None:
        data = Dataset(router.layout(router.traits.n_features or 0, 0))
        self._start(
            State(data, Model(router, store, check_recall(recall), router.traits.is_trained))
        )

    @property
    def recall(self) -> float:
        """The recall that searches aim at. `tune` changes it."""
        return self._state.model.recall

    @property
    def store(self) -> str | None:
        """How the rows are kept for rescoring."""
        return self._state.model.store

    @property
    def n_features(self) -> int | None:
        """The rows' width. None until the first rows, or a fitted hasher, settle it."""
        return self._state.data.layout.dim or None

    @property
    def is_trained(self) -> bool:
        """Whether the index has learned its codes. Until then, it searches exactly."""
        return self._state.model.router.traits.is_trained

    # Rows

    def _rows(self, state: ModelState, ids: Array) -> Any:
        data, model = state
        if model.store is None:
            raise ValueError("with store=None the index keeps codes, and no rows")
        if len(ids) == 0:
            return to_library(conversion.like_store(model, np.empty((0, data.layout.dim), "f4")))
        return model.as_given(read_rows(data.take(ids), data.layout))

    def _check_rows(self, model: Model, rows: Matrix, name: str, dim: int) -> Matrix:
        """A `dim` of 0 allows any width that the router can take."""
        if dim:
            check_features(rows, dim, "the index", name)
        elif rows.shape[1] > (limit := model.router.traits.max_features):
            raise ValueError(
                f"{name} has {rows.shape[1]} features, and this {self.kind} takes at most "
                f"{limit}; HashIndex takes more, and keeps sparse rows sparse"
            )
        return rows

    def _accept(self, state: ModelState, X: MatrixLike) -> tuple[ModelState, Matrix]:
        data, model = state
        rows, is_single = as_batch(X, data.layout.dim)
        if rows.shape[0] == 0 == data.layout.dim:
            return state, rows
        # A 1-D X might also be one feature of many rows, so `as_matrix` refuses it.
        rows = self._check_rows(model, as_matrix(X) if is_single else rows, "X", data.layout.dim)
        check_values(rows)
        if model.row_values == 0 and rows.shape[0]:
            data, model = state = conversion.shaped_by(data, model, rows)
        rows = conversion.like_store(model, rows)
        if model.store == "float16":
            check_fits(conversion.from_origin(model, rows))
        return state, rows

    def _append(self, data: Dataset, model: Model, rows: Matrix, labels: Columns) -> Dataset:
        layout, router, rows = data.layout, model.router, conversion.from_origin(model, rows)
        batch = labels | store_rows(rows, model.store, layout) if model.store else labels
        if not router.traits.is_trained:
            return data.appended(batch)
        buffer = data.segments[-1] if data.segments else None
        if buffer and not buffer.arranged and buffer.n_rows + rows.shape[0] > BUFFER_ROWS:
            codes = maintenance.encode_segment(buffer, layout, model.store, router)
            data = data.compacted(
                (*data.segments[:-1], buffer.with_codes(layout, codes)), data.next_id
            )
        # Rows that searches can scan in the write buffer are encoded together, once it is full.
        if rows.shape[0] > BUFFER_ROWS or not router.traits.scans_buffer:
            batch["codes"] = maintenance.encode_blocks(
                router, rows, lambda at: to_float32(take_rows(rows, at))
            )
        return data.appended(batch)

    def _after_write(
        self, before: ModelState, data: Dataset, n_added: int, removed: Array
    ) -> ModelState:
        data, model = forgetting.after_removal(before, data, removed)
        return maintenance.maintained(data, maintenance.counted(model, n_added, len(removed)))

    def _space(self, order: Array | None, radius: float, n_threads: int) -> Space:
        if not self._state.model.router.traits.rescores:
            raise ValueError(
                "pairs and groups go by true distances, and this index ranks by code; to join the "
                "codes, add hasher.transform(X) to a BinaryIndex"
            )
        return row_space(copy.copy(self), order, radius, n_threads)

    # Training

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Train on these rows, without adding them, and encode the index's own rows again.

        This is Faiss's `train`, but it is optional: left alone, the index trains on its own rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> index = bitkin.VectorIndex().fit(np.random.default_rng(0).random((3000, 8)))
        >>> index.is_trained, len(index)
        (True, 0)
        """
        return self._fit(X, y, None)

    def _fit(self, X: MatrixLike, y: Any, n_rows: int | None) -> Self:
        """For an index that is to have `n_rows`; by default, as many as it or X has."""
        with self._lock:
            (data, model), rows = self._state, self._training_rows(X)
            n_rows = n_rows or data.n_rows or rows.shape[0]
            model = conversion.with_origin(model, rows) if model.row_values == 0 else model
            rows = conversion.from_origin(model, rows)
            router = model.router.train(rows, y, n_rows, model.recall, model.tuned_k)
            self._state = maintenance.with_router(data, model, router, n_rows)
        return self

    def _check_can_reencode(self) -> None:
        if self.store is None and len(self):
            raise ValueError(
                "with store=None the index has only codes, which cannot be re-encoded; "
                "build a new index"
            )

    def _training_rows(self, X: MatrixLike) -> Matrix:
        self._check_can_reencode()
        data, model = self._state
        rows = self._check_rows(model, as_matrix(X), "X", model.row_values and data.layout.dim)
        check_values(rows)
        if rows.shape[0] == 0:
            raise ValueError("X has 0 rows; learning needs at least one")
        return rows

    def tune(self, recall: float, k: int = 10, queries: MatrixLike | None = None) -> TuneReport:
        """Calibrate the index for `recall`, and keep to it from now on.

        Parameters
        ----------
        recall : float
            The new target, above 0 and at most 1.
        k : int, default=10
            The k to report on. It is calibrated beside 1, 10, 100 and 1,000.
        queries : array-like of shape (n_queries, n_features), optional
            A sample of real queries, to calibrate on in place of stored rows. Up to 1,000 stay in
            the index and in its file, and serve every later calibration until others are given.

        Returns
        -------
        TuneReport
            Its recall is the mean over the sample, or over held-out rows if there is none, less
            a margin for sampling error.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add(np.random.default_rng(0).random((5000, 8)))
        >>> index.tune(0.99).recall >= 0.99
        True
        """
        recall, k = check_recall(recall), check_count("k", k)
        with self._lock:
            data, model = state = self._measurable_state("tune")
            if queries is not None:
                rows = self._sample_queries(state, queries)
                n_kept = min(rows.shape[0], maintenance.CALIBRATION_QUERIES)
                chosen = np.linspace(0, rows.shape[0] - 1, n_kept).astype(np.int64)
                model = model._replace(
                    tuned_queries=conversion.for_core(model, take_rows(rows, chosen))
                )
            traits, is_new = model.router.traits, (recall, k) != (model.recall, model.tuned_k)
            model = model._replace(recall=recall, tuned_k=k)
            is_stale = (is_new and traits.retrains_for_recall) or not traits.is_trained
            retrains = is_stale and model.can_train(data.n_rows)
            update = maintenance.retrained if retrains else maintenance.calibrated
            data, model = state = update(data, model)
            if model.tuned_queries is None:
                own_ids, rows = maintenance.sample(data, REPORTED_QUERIES)
                report = timed_search(state, rows, k, own_ids)[1]
            else:
                report = timed_search(state, model.tuned_queries, k)[1]
            self._state = state
        measured = model.calibration.measured_recalls.get(min(k, data.n_rows // 4), recall)
        return report if report.settings.get("exact") else report._replace(recall=measured)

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

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> rows, index = np.random.default_rng(0).random((5200, 8)), bitkin.VectorIndex()
        >>> _ = index.add(rows[:5000])
        >>> index.measure(rows[5000:]).recall > 0.93
        True
        """
        data, model = state = self._measurable_state("measure")
        rows = conversion.for_core(model, self._sample_queries(state, queries))
        k = min(check_count("k", k), data.n_rows)
        _core.check_result_size(rows.shape[0] * k, 48, "use a smaller k, or fewer queries")
        distances, report = timed_search(state, rows, k)
        truth = model.router.search_exact(Scope.whole(data), rows, Goal(k))
        return report._replace(recall=float(recalls(distances, truth.distances).mean()))

    def _measurable_state(self, verb: str) -> ModelState:
        if (state := self._state).data.n_rows == 0:
            raise ValueError(f"the index is empty; add rows before {verb}")
        self._check_rescores()
        return state

    def _check_rescores(self) -> None:
        if not self._state.model.router.traits.rescores:
            raise ValueError(
                "recall is limited by the codes, since this index ranks by code and does not "
                "rescore; build it with a store and rescore=True"
            )

    def _sample_queries(self, state: ModelState, queries: MatrixLike) -> Matrix:
        check_values(rows := self._queries(state, queries)[1], "queries")
        if rows.shape[0] == 0:
            raise ValueError("queries has 0 rows")
        return rows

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
    ) -> Neighbors:
        """Find each query's k nearest rows, to the index's recall.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_features), or of shape (n_features,)
            A single 1-D query gives 1-D results.
        k : int, default=10
        allow, deny : array-like of int64, or one such for each query, optional
            The only ids that may be returned, and ids that may not. Unknown ids are ignored.
        n_threads : int, optional
            By default, one for each CPU that the process may use.
        recall : float, optional
            This call's target, in place of the index's own. With 1, search is exact.
        candidates : int, optional
            For `HashIndex` and `LSHIndex`, in place of a recall: rescore exactly so many rows, and
            at least k, in order of code distance or of probing.

        Returns
        -------
        Neighbors
            float32 `distances` and int64 `ids` of shape (n_queries, min(k, eligible rows)), ordered
            by (distance, id). A smaller distance is always nearer: "l2" is not squared, "cosine" is
            1 - similarity, and "ip" is the negated inner product.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add([[0.0, 0.0], [1.0, 0.0], [5.0, 5.0]])
        >>> index.search([0.9, 0.1], k=2, deny=[1], recall=0.99).ids.tolist()
        [0, 2]
        """
        options, goal = self._options(recall, candidates), top_k(k)
        data, model = self._state
        if type(Q) is np.ndarray and Q.size == data.layout.width and allow is candidates is None:
            check_threads(n_threads)
            snapshot = data.snapshot
            if deny is not None:
                filter = Filter.of(None, deny)
                snapshot, deny = filter.for_single_query(data), filter.deny
            if results := model.search_single(data, snapshot, Q, int(k), recall or model.recall):
                return results
        return self._search(Q, goal, allow, deny, n_threads, options)  # type: ignore[return-value]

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
        """Find the rows within a distance of each query, to the index's recall.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_features), or of shape (n_features,)
        radius : float
            Rows at exactly this distance are included, and no row beyond it is ever returned.
        allow, deny : array-like of int64, or one such for each query, optional
            As for `search`.
        n_threads : int, optional
            As for `search`.
        recall : float, optional
            As for `search`.

        Returns
        -------
        RangeResult
            Query i's `distances` and `ids` are at `offsets[i]:offsets[i + 1]`.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add([[0.0, 0.0], [1.0, 0.0], [5.0, 5.0]])
        >>> index.range_search([0.9, 0.1], radius=1).ids.tolist()
        [1, 0]
        """
        options = self._options(recall, None)
        return self._search(Q, within(radius), allow, deny, n_threads, options)  # type: ignore[return-value]

    def _options(self, recall: float | None, candidates: int | None) -> SearchOptions | None:
        if candidates is not None:
            if not self._state.model.router.traits.exposes_codes:
                raise TypeError(f"a {self.kind} chooses its own candidates; give recall instead")
            if recall is not None:
                raise ValueError("candidates fixes the work, so it cannot go with recall; give one")
            return SearchOptions(candidates=min(check_count("candidates", candidates), MAX_ROWS))
        if recall is not None:
            self._check_rescores()
            return SearchOptions(recall=check_recall(recall))
        return None

    def _queries(self, state: ModelState, Q: MatrixLike) -> tuple[Dataset, Matrix, bool]:
        queries, is_single = as_batch(Q, dim := state.data.layout.dim, "Q")
        return state.data, self._check_rows(state.model, queries, "Q", dim), is_single

    def _find(
        self, model: Model, scope: Scope, queries: Matrix, goal: Goal, options: SearchOptions | None
    ) -> Results:
        router, n_queries, n_eligible = model.router, queries.shape[0], len(scope.snapshot)
        if goal.k is None and not (scope.data.layout.metric.is_product and router.traits.rescores):
            check_radius(goal.radius)
        if n_eligible == 0 or n_queries == 0:
            check_values(queries, "Q")
            return goal.no_results(n_queries, n_eligible)
        recall, candidates = options or (None, None)
        recall, parts = recall or model.recall, []
        blocks = n_queries > 1 and row_blocks(queries, BLOCK_QUERIES, dense=model.sparse is False)
        try:
            for block in blocks or [None]:
                rows = conversion.for_core(model, take_rows(queries, block) if block else queries)
                if goal.k is None:
                    parts.append(
                        search_range(rows, goal, lambda k: model.searcher(scope, k, recall))
                    )
                elif candidates is None:
                    parts.append(model.searcher(scope, goal.k, recall).search(rows, goal)[0])
                elif router.traits.is_trained and max(candidates, goal.k) < n_eligible:
                    parts.append(
                        router.search(scope, rows, goal, Limits(None, max(candidates, goal.k)))
                    )
                else:
                    parts.append(router.search_exact(scope, rows, goal))
        except _core.BadValue:
            raise bad_value_error(queries, "Q") from None
        return concatenate_results(parts)

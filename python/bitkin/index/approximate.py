"""What the indexes of float rows share: a store, learning as they grow, and a recall to keep."""

import time
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count, check_radius
from bitkin.index import migration, postings
from bitkin.index.base import Index
from bitkin.index.model import (
    Indexed,
    Model,
    after_change,
    calibrated,
    check_recall,
    fitted_by,
    planned,
    quiet_changes,
    recoded,
    relearned,
    sample,
)
from bitkin.index.query_sample import recalls
from bitkin.index.queue import Queue
from bitkin.index.results import Found, Neighbors, join_results, no_results
from bitkin.index.router import CALIBRATION_QUERIES, Router, Scope
from bitkin.matrices import (
    Array,
    Csr,
    Matrix,
    MatrixLike,
    as_matrix,
    bad_value_error,
    check_features,
    check_values,
    is_sparse,
    row_blocks,
    take_rows,
    to_float32,
    to_library,
)
from bitkin.storage.columns import Columns
from bitkin.storage.offsets import choose_centre, choose_origin, relative_to
from bitkin.storage.table import MAX_ROWS, Table
from bitkin.storage.vectors import FLOAT16_MAX, check_fits, read_rows, store_rows

REPORTED_QUERIES = 200  # stored rows that `tune` times


class TuneReport(NamedTuple):
    """What `tune` and `measure` found.

    Attributes
    ----------
    recall : float
        The share of the true neighbours that were found, by distance.
    settings : dict
        The index's shape, and the mean work of a query. "exact" is True if every query was
        searched exactly; otherwise "exact_share" is the share that were.
    seconds_per_query : float
        In one batch, on every thread.
    """

    recall: float
    settings: dict[str, Any]
    seconds_per_query: float


class Options(NamedTuple):
    """What one call asks for in place of the index's own recall."""

    recall: float | None = None
    candidates: int | None = None


class ApproximateIndex(Index[Model]):
    __slots__ = ()
    router_class: ClassVar[type[Router]]

    def _start_empty(self, router: Router, store: str | None, recall: float) -> None:
        model = Model(router, store, check_recall(recall), pinned=router.fitted)
        self._start(Table(router.layout(router.n_features or 0, 0)), model)

    @property
    def recall(self) -> float:
        """The recall that searches aim at. `tune` changes it."""
        return self._state[1].recall

    @property
    def store(self) -> str | None:
        return self._state[1].store

    @property
    def n_features(self) -> int | None:
        """None until the first rows, or a fitted hasher, settle it."""
        return self._state[0].layout.dim or None

    @property
    def is_trained(self) -> bool:
        """Until then, the index searches exactly."""
        return self._state[1].router.fitted

    # Rows

    def _rows(self, state: Indexed, ids: Array) -> Any:
        table, model = state
        if model.store is None:
            raise ValueError("with store=None the index keeps codes, and no rows")
        if len(ids) == 0:
            return to_library(_like_store(model, np.empty((0, table.layout.dim), np.float32)))
        rows = to_library(read_rows(table.take(ids), table.layout))
        return rows if model.origin is None else rows + model.origin

    def _conform(self, state: Indexed, X: MatrixLike, name: str, any_width: bool = False) -> Matrix:
        matrix, most = as_matrix(X, name), state[1].router.most_features
        if (dim := state[0].layout.dim) and not any_width:
            check_features(matrix, dim, "the index", name)
        elif matrix.shape[1] > most:
            raise ValueError(
                f"{name} has {matrix.shape[1]} features, and this {self.kind} takes at most "
                f"{most}; HashIndex takes more, and keeps sparse rows sparse"
            )
        state[1].router.check_rows(matrix, name)
        return matrix

    def _accept(self, state: Indexed, X: MatrixLike) -> tuple[Indexed, Matrix]:
        table, model = state
        rows = self._conform(state, X, "X")
        if not model.router.fitted:
            if model.store is None:
                raise ValueError("store=None keeps no rows to learn from; call fit before add")
            model.router.check_can_learn_alone()
        check_values(rows)
        if model.row_values == 0 and rows.shape[0]:
            table, model = _shaped_by(table, model, rows)
        rows = _like_store(model, rows)
        check_fits(_from_origin(model, rows) if model.store == "float16" else rows, model.store)
        return (table, model), rows

    def _columns(self, state: Indexed, rows: Matrix) -> Columns:
        table, model = state
        columns, rows = {}, _from_origin(model, rows)
        if model.store is not None:
            columns = store_rows(rows, model.store, table.layout)
        if model.router.fitted:
            columns["codes"] = model.router.codes_of(
                rows, lambda block: to_float32(take_rows(rows, block))
            )
        return columns

    def _new_queue(self, state: Indexed) -> Queue | None:
        table, model = state
        dense = model.row_values > 0 and not model.sparse and model.origin is None
        return Queue(table, np.float32, table.layout.dim, quiet_changes(*state)) if dense else None

    def _can_wait(self, state: Indexed, rows: Array) -> bool:
        model = state[1]
        if not _core.all_within(
            rows, FLOAT16_MAX if model.store == "float16" else _core.MAX_MAGNITUDE
        ):
            return False
        if model.router.may_refuse_rows:
            model.router.check_rows(rows, "X")
            if model.router.fitted:
                model.router.codes(rows)
        return True

    def _cached_bytes(self, table: Table) -> int:
        return postings.cached_bytes(table)

    def _changed(self, state: Indexed, n_added: int, n_removed: int) -> Indexed:
        return after_change(*state, n_added, n_removed)

    # Learning

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Learn from these rows, without adding them, and re-encode the rows that the index has.

        This is optional: left alone, the index learns from its own rows, and again as it grows.
        """
        self._fit_for(None, X, y)
        return self

    def _fit_for(self, n_rows: int | None, X: MatrixLike, y: Any) -> None:
        """For an index that is to have `n_rows`; by default, as many as it or X has."""
        with self._lock:
            table, model = self._state
            rows = self._training_rows(X)
            n_rows = n_rows or table.n_rows or rows.shape[0]
            if model.row_values == 0:
                model = _with_origin(model._replace(router=model.router.unfitted()), rows)
            rows = _from_origin(model, rows)
            router = model.router.learn(rows, y, n_rows, model.recall, model.tuned_k)
            self._state = fitted_by(table, model, router, n_rows)

    def _adopt(self, fitted: "ApproximateIndex") -> None:
        """Take up what an empty index of the same settings has learned."""
        with self._lock:
            (table, model), theirs = self._state, fitted._state[1]
            self._check_can_recode()
            if model.row_values == 0:
                model = model._replace(origin=theirs.origin)
            # Otherwise it learns for itself, once it has the rows.
            if theirs.router.can_move_origin or np.array_equal(model.origin, theirs.origin):
                router = theirs.router.at_origin(model.origin)
                self._state = fitted_by(table, model, router, theirs.until_refit // 2)

    def _check_can_recode(self) -> None:
        if self.store is None and len(self):
            raise ValueError(
                "with store=None the index has only codes, which cannot be re-encoded; "
                "build a new index"
            )

    def _training_rows(self, X: MatrixLike) -> Matrix:
        self._check_can_recode()
        rows = self._conform(self._state, X, "X", any_width=self._state[1].row_values == 0)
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
            Its recall is what fresh queries can count on: that of the hardest kind of query in
            the sample, less a margin for sampling error.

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
            table, model = self._state
            router = model.router
            self._check_measurable("tune")
            if queries is not None:
                rows = self._sample_queries(queries)
                n_kept = min(rows.shape[0], CALIBRATION_QUERIES)
                chosen = np.linspace(0, rows.shape[0] - 1, n_kept).astype(np.int64)
                model = model._replace(tuned_queries=_for_core(model, take_rows(rows, chosen)))
            new_target = (recall, k) != (model.recall, model.tuned_k)
            model = model._replace(recall=recall, tuned_k=k)
            stale = (new_target and router.follows_recall) or not router.fitted
            if stale and model.can_learn(table.n_rows):
                table, model = relearned(table, model)
            table, model, assured = calibrated(table, model)
            rows = (
                sample(table, REPORTED_QUERIES)[1]
                if model.tuned_queries is None
                else model.tuned_queries
            )
            report = _timed(table, model, rows, k)[1]
            if not report.settings.get("exact"):
                report = report._replace(recall=assured.get(min(k, max(assured)), recall))
            self._state = table, model
        return report

    def measure(self, queries: MatrixLike, k: int = 10) -> TuneReport:
        """The recall and speed that these queries get now. The index does not change.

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
        self._check_measurable("measure")
        table, model = self._state
        rows = _for_core(model, self._sample_queries(queries))
        k = min(check_count("k", k), table.n_rows)
        _core.check_result_size(rows.shape[0] * k, 48, "use a smaller k, or fewer queries")
        distances, report = _timed(table, model, rows, k)
        true_distances = model.router.exact(Scope.whole(table), rows, k)[0]
        return report._replace(recall=float(recalls(distances, true_distances).mean()))

    def _check_measurable(self, verb: str) -> None:
        if len(self) == 0:
            raise ValueError(f"the index is empty; add rows before {verb}")
        self._check_rescores()

    def _check_rescores(self) -> None:
        if not self._state[1].router.rescores:
            raise ValueError(
                "recall is limited by the codes, since this index ranks by code and does not "
                "rescore; build it with a store and rescore=True"
            )

    def _sample_queries(self, queries: MatrixLike) -> Matrix:
        rows = self._queries(self._state, queries)[0]
        check_values(rows, "queries")
        if rows.shape[0] == 0:
            raise ValueError("queries has 0 rows")
        return rows

    # Searching

    def _queries(self, state: Indexed, Q: MatrixLike) -> tuple[Matrix, bool]:
        if isinstance(Q, list | tuple) and not isinstance(Q, Csr):
            lone = len(Q) > 0 and np.ndim(Q[0]) == 0
            Q = [Q] if lone else Q
        elif lone := getattr(Q, "ndim", 2) == 1:
            Q = Q.reshape(1, -1) if is_sparse(Q) else np.asanyarray(Q)[None]
        return self._conform(state, Q, "Q"), lone

    def _find(
        self,
        state: Indexed,
        snapshot: _core.Snapshot,
        queries: Matrix,
        goal: float,
        n_threads: int,
        options: Options | None,
    ) -> Found:
        table, model = state
        n_queries, n_eligible = queries.shape[0], len(snapshot)
        if table.layout.metric != "ip" or not model.router.rescores:
            check_radius(goal)
        if n_eligible == 0 or n_queries == 0:
            check_values(queries, "Q")
            return no_results(n_queries, min(goal, n_eligible) if isinstance(goal, int) else None)
        scope = Scope(table, snapshot, n_threads)
        recall, candidates = options or (None, None)

        def find(rows: Matrix) -> Found:
            rows = _for_core(model, rows)
            if candidates is None:
                return model.search(scope, rows, goal, recall or model.recall)
            if model.router.fitted and max(candidates, goal) < n_eligible:
                return model.router.search_first(scope, rows, int(goal), max(candidates, int(goal)))
            return model.router.exact(scope, rows, goal)

        try:
            if n_queries == 1:
                return find(queries)
            blocks = row_blocks(queries, 1 << 14, dense=model.sparse is False)
            return join_results([find(take_rows(queries, block)) for block in blocks])
        except _core.BadValue:
            raise bad_value_error(queries, "Q") from None

    # Saving

    def _model_state(self, model: Model) -> dict[str, Any]:
        return model.state()

    @classmethod
    def _restore_model(cls, table: Table, saved: dict[str, Any]) -> Model:
        return Model.from_state(saved, cls.router_class.from_state(saved["router"]), table)

    def _restore(self, saved: dict[str, Any]) -> Self:
        if not migration.needs_calibration(saved):
            return super()._restore(saved)
        if migration.has_outdated_codes(saved):
            super()._restore(migration.without_codes(migration.without_plan(saved)))
            table, model = self._state
            router = self.router_class.from_state(saved["model"]["router"])
            table, recoded_model = recoded(table, model, router)
            self._state = table, recoded_model._replace(until_refit=model.until_refit)
        else:
            super()._restore(migration.without_plan(saved))
        self._state = planned(*self._state)
        return self


class CandidateIndex(ApproximateIndex):
    """An approximate index whose rows come in an order that a search may cut short."""

    __slots__ = ()

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: Any = None,
        n_threads: int | None = None,
        candidates: int | None = None,
    ) -> Neighbors:
        """Each query's min(k, eligible rows) nearest rows, ordered by (distance, id).

        `candidates` rescores that many rows, at least k, in code order or probe order. Without it,
        the index rescores as many as its recall needs. A lone query gives 1-D results. `allow`
        lists the ids that may be returned, and `n_threads` caps the threads.
        """
        if candidates is not None:
            candidates = min(check_count("candidates", candidates), MAX_ROWS)
        return self._nearest(Q, k, allow, n_threads, Options(None, candidates))


def _like_store(model: Model, rows: Matrix) -> Matrix:
    if model.sparse is None or model.sparse == isinstance(rows, Csr):
        return rows
    if isinstance(rows, Csr):
        return rows.to_dense()
    from scipy.sparse import csr_matrix

    return Csr.from_scipy(csr_matrix(to_float32(rows)))


def _from_origin(model: Model, rows: Matrix) -> Matrix:
    if model.origin is None:
        return rows
    return relative_to(model.origin, rows.to_dense() if isinstance(rows, Csr) else rows)


def _for_core(model: Model, queries: Matrix) -> Matrix:
    return to_float32(_from_origin(model, _like_store(model, queries)))


def _with_origin(model: Model, rows: Matrix) -> Model:
    """An index that has never had rows takes its origin from the first that it sees."""
    if not model.router.can_move_origin:
        return model
    origin = None if isinstance(rows, Csr) or model.store is None else choose_origin(rows)
    return model._replace(origin=origin, router=model.router.at_origin(origin))


def _shaped_by(table: Table, model: Model, rows: Matrix) -> Indexed:
    """An index's first rows settle its width, whether it is sparse, and its offsets."""
    n_rows, dim = rows.shape
    sparse = isinstance(rows, Csr) and model.router.keeps_sparse if model.store else None
    model = _with_origin(model, rows)._replace(sparse=sparse, row_values=dim)
    layout = model.router.layout(dim, n_rows)
    if not isinstance(rows, Csr):
        some = np.asarray(_from_origin(model, rows[:: n_rows // CALIBRATION_QUERIES + 1]))
        layout = replace(layout, centre=choose_centre(some, model.store, layout.metric == "cosine"))
    return Table(layout, next_id=table.next_id), model


def _timed(table: Table, model: Model, queries: Matrix, k: int) -> tuple[Array, TuneReport]:
    """The distances found, and a report that takes them for the true ones."""
    effort = model.effort(table, k, model.recall, table.n_rows)
    scope, start = Scope.whole(table), time.perf_counter()
    if effort is None:
        found = model.router.exact(scope, queries, k)
        settings = {"exact": True, "candidates": table.n_rows}
        return found[0], TuneReport(1.0, settings, (time.perf_counter() - start) / len(found[0]))
    found, work = model.searcher(scope).search(queries, k, effort)
    seconds = (time.perf_counter() - start) / len(found[0])
    settings = model.router.describe(table.layout, k, work) | {
        "exact_share": float(work.exact.mean())
    }
    return found[0], TuneReport(1.0, settings, seconds)

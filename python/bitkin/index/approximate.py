"""What the indexes of float rows share: a store, learning as they grow, and a recall to keep."""

import time
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count, check_radius
from bitkin.index import postings
from bitkin.index.base import Index
from bitkin.index.calibration import N_QUERIES, Effort, Probe
from bitkin.index.model import (
    Indexed,
    Model,
    after_change,
    check_recall,
    fitted_by,
    planned,
    probe_of,
    quiet_changes,
    relearned,
)
from bitkin.index.queue import Queue
from bitkin.index.results import Found, Neighbors, join_results, no_results, take_ranges
from bitkin.index.router import Router, Scope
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
from bitkin.storage.table import MAX_ROWS, Table
from bitkin.storage.vectors import FLOAT16_MAX, check_fits, read_rows, store_rows


class TuneReport(NamedTuple):
    recall: float  # as measured on the sample queries
    settings: dict[str, Any]
    seconds_per_query: float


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
        return to_library(read_rows(table.take(ids), table.layout.dim))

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
        check_fits(rows, model.store)
        if model.row_values == 0:
            n_rows, dim = rows.shape
            sparse = isinstance(rows, Csr) and model.router.keeps_sparse if model.store else None
            model = model._replace(sparse=sparse, row_values=dim)
            table = Table(model.router.layout(dim, n_rows), next_id=table.next_id)
        return (table, model), _like_store(model, rows)

    def _columns(self, state: Indexed, rows: Matrix) -> Columns:
        table, model = state
        columns = {}
        if model.store is not None:
            columns = store_rows(rows, model.store, unit=table.layout.metric == "cosine")
        if model.router.fitted:
            columns["codes"] = model.router.codes_of(
                rows, lambda block: to_float32(take_rows(rows, block))
            )
        return columns

    def _new_queue(self, state: Indexed) -> Queue | None:
        table, model = state
        dense = model.row_values > 0 and not model.sparse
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
            router = model.router.learn(rows, y, n_rows, model.recall, model.tuned_k)
            self._state = fitted_by(table, model, router, n_rows)

    def _adopt(self, fitted: "ApproximateIndex") -> None:
        """Take up what an empty index of the same settings has learned."""
        with self._lock:
            (table, model), theirs = self._state, fitted._state[1]
            self._check_can_recode()
            self._state = fitted_by(table, model, theirs.router, theirs.until_refit // 2)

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
        """Take the cheapest settings that reach `recall` at `k`, and keep to it from now on.

        Recall holds for queries like the rows, or like `queries`. Up to 1,000 of those stay in the
        index, and in its file, so that it can measure again as its rows change.
        """
        recall, k = check_recall(recall), check_count("k", k)
        with self._lock:
            table, model = self._state
            router = model.router
            if table.n_rows == 0:
                raise ValueError("the index is empty; add rows before tune")
            if not router.rescores:
                raise ValueError(
                    "recall is limited by the codes, since this index ranks by code and does not "
                    "rescore; build it with a store and rescore=True"
                )
            if queries is not None:
                rows = self._queries(self._state, queries)[0]
                check_values(rows, "queries")
                if (n_queries := rows.shape[0]) == 0:
                    raise ValueError("queries has 0 rows")
                chosen = np.linspace(0, n_queries - 1, min(n_queries, N_QUERIES)).astype(np.int64)
                queries = to_float32(_like_store(model, take_rows(rows, chosen)))
            new_target = (recall, k) != (model.recall, model.tuned_k)
            model = model._replace(recall=recall, tuned_k=k, tuned_queries=queries)
            stale = (new_target and router.follows_recall) or not router.fitted
            if stale and model.can_learn(table.n_rows):
                table, model = relearned(table, model)
            probe = probe_of(table, model)
            state = planned(table, model, probe)
            report = _report(*state, probe, min(k, probe.ks[-1]))
            self._state = state
        return report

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
        candidates: int | None,
    ) -> Found:
        table, model = state
        n_queries, n_eligible = queries.shape[0], len(snapshot)
        if table.layout.metric != "ip" or not model.router.rescores:
            check_radius(goal)
        if n_eligible == 0 or n_queries == 0:
            check_values(queries, "Q")
            return no_results(n_queries, min(goal, n_eligible) if isinstance(goal, int) else None)
        scope = Scope(table, snapshot, n_threads)

        def find(rows: Matrix) -> Found:
            rows = to_float32(_like_store(model, rows))
            if not isinstance(goal, int):
                return _within(model, scope, rows, goal)
            if candidates is None:
                return _routed(
                    model, scope, rows, goal, model.effort(goal, table.n_rows, n_eligible)
                )
            if model.router.fitted and max(candidates, goal) < n_eligible:
                return model.router.search_first(scope, rows, goal, max(candidates, goal))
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
        return self._nearest(Q, k, allow, n_threads, candidates)


def _like_store(model: Model, rows: Matrix) -> Matrix:
    if model.sparse is None or model.sparse == isinstance(rows, Csr):
        return rows
    if isinstance(rows, Csr):
        return rows.to_dense()
    from scipy.sparse import csr_matrix

    return Csr.from_scipy(csr_matrix(to_float32(rows)))


def _routed(
    model: Model, scope: Scope, queries: Matrix, goal: float, effort: Effort | None
) -> Found:
    if effort is None:
        return model.router.exact(scope, queries, goal)
    return model.router.search(scope, queries, goal, effort)


def _within(model: Model, scope: Scope, queries: Matrix, radius: float) -> Found:
    """A query is done once it finds well under the k that its effort was meant for."""
    waiting, k = np.arange(queries.shape[0]), 30
    parts: list[Found] = []
    finished = []
    while len(waiting):
        effort = model.effort(k, scope.table.n_rows, len(scope.snapshot))
        result = _routed(model, scope, take_rows(queries, waiting), radius, effort)
        done = (np.diff(result[0]) <= k // 2) | (effort is None)
        if done.all() and not parts:
            return result
        parts.append(take_ranges(result, np.flatnonzero(done)))
        finished.append(waiting[done])
        waiting, k = waiting[~done], 4 * k
    return take_ranges(join_results(parts), np.concatenate(finished).argsort())


def _report(table: Table, model: Model, probe: Probe, k: int) -> TuneReport:
    effort, scope = model.effort(k, table.n_rows, table.n_rows), Scope.whole(table)
    start = time.perf_counter()
    recall = probe.recalls(lambda rows, n: _routed(model, scope, rows, n, probe.spared(effort)), k)
    seconds = (time.perf_counter() - start) / probe.n_queries
    settings = {"exact": True, "candidates": table.n_rows}
    if effort is not None:
        settings = model.router.describe(effort, k, table.layout)
    return TuneReport(float(recall.mean()), settings, seconds)

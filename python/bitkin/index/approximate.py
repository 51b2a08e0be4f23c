"""What the indexes of float rows share: a store, learning as they grow, and a recall to keep."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count, check_radius
from bitkin.index import migration, postings
from bitkin.index.base import Index
from bitkin.index.conversion import for_core, from_origin, like_store, shaped_by, with_origin
from bitkin.index.filters import IdsLike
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
from bitkin.index.removal import Removed
from bitkin.index.report import TuneReport, timed_search
from bitkin.index.results import Found, Neighbors, RangeResult, join_results, no_results
from bitkin.index.router import CALIBRATION_QUERIES, Router, Scope
from bitkin.matrices import (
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
from bitkin.storage.columns import Columns
from bitkin.storage.table import Table
from bitkin.storage.vectors import FLOAT16_MAX, check_fits, read_rows, store_rows

REPORTED_QUERIES = 200  # stored rows that `tune` times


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
            return to_library(like_store(model, np.empty((0, table.layout.dim), np.float32)))
        return model.as_given(read_rows(table.take(ids), table.layout))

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
        batch, lone = as_batch(X, table.layout.dim)
        if batch.shape[0] == 0 == table.layout.dim:
            return state, batch
        rows = self._conform(state, X if lone else batch, "X")
        if not model.router.fitted:
            if model.store is None:
                raise ValueError("store=None keeps no rows to learn from; call fit before add")
            model.router.check_can_learn_alone()
        check_values(rows)
        if model.row_values == 0 and rows.shape[0]:
            table, model = shaped_by(table, model, rows)
        rows = like_store(model, rows)
        check_fits(from_origin(model, rows) if model.store == "float16" else rows, model.store)
        return (table, model), rows

    def _columns(self, state: Indexed, rows: Matrix) -> Columns:
        table, model = state
        columns, rows = {}, from_origin(model, rows)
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

    def _may_copy_rows(self, state: Indexed) -> bool:
        return state[1].tuned_queries is not None

    def _removed(self, state: Indexed, ids: Array) -> Removed:
        return Removed.of(state[0], ids, state[1].store, state[1].origin)

    def _forgetting(self, state: Indexed, removed: Removed) -> Indexed:
        table, model = state
        if (queries := model.tuned_queries) is not None:
            kept = np.flatnonzero(~removed(queries, model.origin))
            model = model._replace(tuned_queries=take_rows(queries, kept) if len(kept) else None)
        return table, model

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
                model = with_origin(model._replace(router=model.router.unfitted()), rows)
            rows = from_origin(model, rows)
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
            if theirs.router.can_move_origin or np.all(model.origin == theirs.origin):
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
            table, model = self._state
            router = model.router
            self._check_measurable("tune")
            if queries is not None:
                rows = self._sample_queries(queries)
                n_kept = min(rows.shape[0], CALIBRATION_QUERIES)
                chosen = np.linspace(0, rows.shape[0] - 1, n_kept).astype(np.int64)
                model = model._replace(tuned_queries=for_core(model, take_rows(rows, chosen)))
            new_target = (recall, k) != (model.recall, model.tuned_k)
            model = model._replace(recall=recall, tuned_k=k)
            stale = (new_target and router.follows_recall) or not router.fitted
            if stale and model.can_learn(table.n_rows):
                table, model = relearned(table, model)
            table, model, assured = calibrated(table, model)
            own_ids, rows = (
                sample(table, REPORTED_QUERIES)
                if model.tuned_queries is None
                else (None, model.tuned_queries)
            )
            report = timed_search(table, model, rows, k, own_ids)[1]
            if not report.settings.get("exact"):
                report = report._replace(recall=assured.get(min(k, table.n_rows // 4), recall))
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
        rows = for_core(model, self._sample_queries(queries))
        k = min(check_count("k", k), table.n_rows)
        _core.check_result_size(rows.shape[0] * k, 48, "use a smaller k, or fewer queries")
        distances, report = timed_search(table, model, rows, k)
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

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike = None,
        deny: IdsLike = None,
        n_threads: int | None = None,
        recall: float | None = None,
    ) -> Neighbors:
        """Each query's min(k, eligible rows) nearest rows, ordered by (distance, id).

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_features), or of shape (n_features,)
            A lone query gives 1-D results.
        k : int, default=10
        allow, deny : ids, or one set of ids for each query, optional
            The only ids that may be returned, and ids that may not. Unknown ids are ignored.
        n_threads : int, optional
            By default, one for each CPU that the process may use.
        recall : float, optional
            This call's target, in place of the index's own. With 1, search is exact.

        Returns
        -------
        Neighbors
            `distances` and `ids`, of shape (n_queries, min(k, eligible rows)). If that differs
            between the queries, they are 1-D arrays that hold an array for each query.

        Examples
        --------
        >>> import bitkin
        >>> index = bitkin.VectorIndex()
        >>> _ = index.add([[0.0, 0.0], [1.0, 0.0], [5.0, 5.0]])
        >>> index.search([0.9, 0.1], k=2, deny=[1], recall=0.99).ids.tolist()
        [0, 2]
        """
        return self._nearest(Q, k, allow, deny, n_threads, self._options(recall))

    def range_search(
        self,
        Q: MatrixLike,
        radius: float,
        *,
        allow: IdsLike = None,
        deny: IdsLike = None,
        n_threads: int | None = None,
        recall: float | None = None,
    ) -> RangeResult:
        """The rows at `radius` or nearer, to the recall. No row beyond it is ever returned.

        Parameters
        ----------
        Q, allow, deny, n_threads, recall
            As for `search`.
        radius : float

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
        return self._within(Q, radius, allow, deny, n_threads, self._options(recall))

    def _options(self, recall: float | None) -> Options | None:
        if recall is None:
            return None
        self._check_rescores()
        return Options(recall=check_recall(recall))

    def _queries(self, state: Indexed, Q: MatrixLike) -> tuple[Matrix, bool]:
        Q, lone = as_batch(Q, state[0].layout.dim, "Q")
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
            rows = for_core(model, rows)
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

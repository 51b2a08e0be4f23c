"""What the indexes of float rows share: a store, learning as they grow, and a recall to keep."""

import time
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count, check_number
from bitkin.index.base import Index, State
from bitkin.index.calibration import KS, N_QUERIES, Effort, Plan, Probe
from bitkin.index.results import join_results, take_ranges
from bitkin.index.router import Router, exact_nanoseconds
from bitkin.matrices import (
    Array,
    Csr,
    Matrix,
    MatrixLike,
    as_matrix,
    bad_value_error,
    check_features,
    check_values,
    row_blocks,
    take_rows,
    to_float32,
)
from bitkin.storage.columns import Columns
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment
from bitkin.storage.table import Table
from bitkin.storage.vectors import STORES, check_fits, raw_rows, read_rows, store_rows

SAMPLE_VALUES = 1 << 26  # the most that the index reads out of its store to learn from
REPLAN_SHARE = 0.25  # of the rows change before recall is measured again
FILTER_EFFORT = 3  # allowed rows may all be far from the query, where codes rank them less well


class Model(NamedTuple):
    router: Router
    store: str | None
    recall: float
    pinned: bool  # the user fitted the router, so `add` never refits it
    sparse: bool | None = None  # settled by the first rows
    row_values: int = 0  # what a stored row costs to read, in dense values
    plan: Plan = Plan()
    until_refit: int = 0  # rows to add before the router learns again
    until_replan: int = 0  # rows to change before recall is measured again
    tuned_k: int = 10
    tuned_queries: Matrix | None = None


class TuneReport(NamedTuple):
    recall: float  # as measured on the sample queries
    settings: dict[str, Any]
    seconds_per_query: float


def check_recall(recall: object) -> float:
    value = check_number("recall", recall)
    if not 0 < value <= 1:
        raise ValueError(f"recall must be above 0 and at most 1, not {recall}")
    return value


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

    # Rows

    def _conform(self, state: State[Model], X: MatrixLike, name: str) -> Matrix:
        matrix = as_matrix(X, name)
        if dim := state[0].layout.dim:
            check_features(matrix, dim, "the index", name)
        return matrix

    @staticmethod
    def _like_store(model: Model, rows: Matrix) -> Matrix:
        if model.sparse is None or model.sparse == isinstance(rows, Csr):
            return rows
        if isinstance(rows, Csr):
            return rows.to_scipy().toarray()  # type: ignore[no-any-return]
        from scipy.sparse import csr_matrix

        return Csr.from_scipy(csr_matrix(to_float32(rows)))

    def _accept(self, state: State[Model], X: MatrixLike) -> tuple[State[Model], Matrix]:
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
            sparse = isinstance(rows, Csr) if model.store else None
            model = model._replace(sparse=sparse, row_values=dim)
            table = Table(model.router.layout(dim, n_rows), next_id=table.next_id)
        return (table, model), self._like_store(model, rows)

    def _columns(self, state: State[Model], rows: Matrix) -> Columns:
        table, model = state
        columns = {}
        if model.store is not None:
            columns = store_rows(rows, model.store, unit=table.layout.metric == "cosine")
        if model.router.fitted:
            blocks = [model.router.codes(to_float32(take_rows(rows, b))) for b in row_blocks(rows)]
            columns["codes"] = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return columns

    # Learning

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Learn from these rows, without adding them, and re-encode the rows that the index has.

        This is optional: left alone, the index learns from its own rows, and again as it grows.
        After `fit`, it keeps what it learned.
        """
        with self._lock:
            table, model = self._state
            rows = self._conform(self._state, X, "X") if model.row_values else as_matrix(X)
            self._check_can_recode(self._state)
            check_values(rows)
            if rows.shape[0] == 0:
                raise ValueError("X has 0 rows; fit needs at least one")
            router = model.router.learn(rows, y, table.n_rows or rows.shape[0], model.recall)
            self._state = self._planned(self._recoded(table, model._replace(pinned=True), router))
        return self

    @staticmethod
    def _check_can_recode(state: State[Model]) -> None:
        if state[1].store is None and state[0].n_rows:
            raise ValueError(
                "with store=None the index has only codes, which cannot be re-encoded; "
                "build a new index"
            )

    @staticmethod
    def _recoded(table: Table, model: Model, router: Router) -> State[Model]:
        dim = router.n_features or table.layout.dim

        def encode(segment: Segment) -> Array:
            blocks = row_blocks(raw_rows(segment.rows, dim))
            return np.concatenate([router.codes(read_rows(segment.rows, dim, b)) for b in blocks])

        table = table.recoded(router.layout(dim, table.n_rows), encode)
        return table, model._replace(router=router, until_refit=table.n_rows)

    @staticmethod
    def _sample(table: Table, most: int) -> tuple[Array, Matrix]:
        ids = table.ids()
        if len(ids) > most:
            ids = np.sort(np.random.default_rng(len(ids)).choice(ids, most, replace=False))
        return ids, read_rows(table.take(ids), table.layout.dim)

    def _changed(self, state: State[Model], n_added: int, n_removed: int) -> State[Model]:
        table, model = state
        model = model._replace(
            until_refit=model.until_refit - n_added,
            until_replan=model.until_replan - n_added - n_removed,
        )
        router = model.router
        if not model.pinned and model.until_refit <= 0 and table.n_rows >= router.least_rows:
            most = SAMPLE_VALUES // (1000 if model.sparse else table.layout.dim)
            most = max(router.least_rows, min(most, router.sample_size(table.n_rows)))
            router = router.learn(self._sample(table, most)[1], None, table.n_rows, model.recall)
            return self._planned(self._recoded(table, model, router))
        return self._planned((table, model)) if model.until_replan <= 0 else (table, model)

    def _planned(self, state: State[Model], probe: Probe | None = None) -> State[Model]:
        """With recall measured afresh."""
        table, model = state
        router, plan = model.router, Plan()
        if (
            router.fitted
            and (layout := router.layout(table.layout.dim, table.n_rows)) != table.layout
        ):
            table = table.rearranged(layout)
        if model.sparse and table.n_rows:
            n_entries = sum(len(segment.rows["entries"]) for segment in table.sealed().segments)
            model = model._replace(row_values=1 + 16 * n_entries // table.n_rows)
        least = (1,) * len(router.setting_names)
        if router.fitted and model.recall < 1 and self._beats_exact(model, least, table.n_rows):
            probe = probe or self._probe(table, model)
            plan = Plan.of(probe, router.calibrate(table.snapshot(), probe, model.recall))
        return table, model._replace(plan=plan, until_replan=int(REPLAN_SHARE * table.n_rows) + 16)

    def _probe(self, table: Table, model: Model) -> Probe:
        own_ids, queries = None, model.tuned_queries
        if queries is None:
            own_ids, queries = self._sample(table, N_QUERIES)
        snapshot = table.snapshot()

        def exact(rows: Matrix, k: int) -> tuple[Array, ...]:
            return model.router.exact(snapshot, rows, k, 0)

        return Probe(queries, own_ids, table.n_rows, {*KS, model.tuned_k}, exact)

    def tune(self, recall: float, k: int = 10, queries: MatrixLike | None = None) -> TuneReport:
        """Take the cheapest settings that reach `recall` at `k`, and keep to it from now on.

        Recall holds for queries like the rows, or like `queries`. Up to 1,000 of those stay in the
        index, and in its file, so that it can measure again as its rows change.
        """
        recall, k = check_recall(recall), check_count("k", k)
        with self._lock:
            table, model = self._state
            if table.n_rows == 0:
                raise ValueError("the index is empty; add rows before tune")
            if not model.router.rescores:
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
                queries = to_float32(self._like_store(model, take_rows(rows, chosen)))
            model = model._replace(recall=recall, tuned_k=k, tuned_queries=queries)
            probe = self._probe(table, model)
            state = self._planned((table, model), probe)
            report = self._report(state, probe, min(k, probe.ks[-1]))
            self._state = state
        return report

    def _report(self, state: State[Model], probe: Probe, k: int) -> TuneReport:
        table, model = state
        effort = self._effort(model, k, table.n_rows, table.n_rows)

        def search(rows: Matrix, n: int) -> tuple[Array, ...]:
            # A row that serves as a query spends one candidate on itself.
            more = effort and (*effort[:-1], effort[-1] + probe.n_own)
            return self._routed(state, table.snapshot(), rows, n, more, 0)

        start = time.perf_counter()
        recall = float(probe.recalls(search, k).mean())
        seconds = (time.perf_counter() - start) / probe.n_queries
        if effort is None:
            return TuneReport(recall, {"exact": True, "candidates": table.n_rows}, seconds)
        return TuneReport(
            recall, dict(zip(model.router.setting_names, effort, strict=True)), seconds
        )

    # Searching

    def _queries(self, state: State[Model], Q: MatrixLike) -> tuple[Matrix, bool]:
        if isinstance(Q, list | tuple) and not isinstance(Q, Csr):
            lone = len(Q) > 0 and np.ndim(Q[0]) == 0
            Q = [Q] if lone else Q
        elif lone := getattr(Q, "ndim", 2) == 1:
            Q = Q.reshape(1, -1) if hasattr(Q, "tocsr") else np.asanyarray(Q)[None]
        return self._conform(state, Q, "Q"), lone

    @staticmethod
    def _beats_exact(
        model: Model, effort: Effort, n_rows: int, n_eligible: int | None = None
    ) -> bool:
        n_eligible = n_rows if n_eligible is None else n_eligible
        cost = model.router.nanoseconds(effort, n_rows, n_eligible, model.row_values)
        return cost < exact_nanoseconds(n_eligible, model.row_values)

    def _effort(self, model: Model, k: int, n_rows: int, n_eligible: int) -> Effort | None:
        """None when exact search is the cheaper way to the recall."""
        effort = model.plan.effort(k, n_rows)
        if effort is not None and n_eligible < n_rows:
            effort = tuple([FILTER_EFFORT * value for value in effort])
        return effort if effort and self._beats_exact(model, effort, n_rows, n_eligible) else None

    def _routed(
        self,
        state: State[Model],
        snapshot: _core.Snapshot,
        queries: Matrix,
        goal: float,
        effort: Effort | None,
        n_threads: int,
    ) -> tuple[Array, ...]:
        router = state[1].router
        if effort is None:
            return router.exact(snapshot, queries, goal, n_threads)
        return router.search(snapshot, queries, goal, effort, n_threads)

    def _find(
        self,
        state: State[Model],
        snapshot: _core.Snapshot,
        queries: Matrix,
        goal: float,
        n_threads: int,
        candidates: int | None,
    ) -> tuple[Array, ...]:
        table, model = state
        n_queries = queries.shape[0]
        if goal < 0 and (table.layout.metric != "ip" or not model.router.rescores):
            raise ValueError(f"radius must be at least 0, not {goal}")
        if table.n_rows == 0 or n_queries == 0:
            check_values(queries, "Q")
            shape = (n_queries, min(goal, len(snapshot))) if isinstance(goal, int) else (0,)
            nothing = np.empty(shape, np.float32), np.empty(shape, np.int64)
            return (
                nothing if isinstance(goal, int) else (np.zeros(n_queries + 1, np.int64), *nothing)
            )

        def find(rows: Matrix) -> tuple[Array, ...]:
            rows = to_float32(self._like_store(model, rows))
            if not isinstance(goal, int):
                return self._within(state, snapshot, rows, goal, n_threads)
            if candidates is None:
                effort = self._effort(model, goal, table.n_rows, len(snapshot))
            elif model.router.fitted and max(candidates, goal) < len(snapshot):
                return model.router.search_first(
                    snapshot, rows, goal, max(candidates, goal), n_threads
                )
            else:
                effort = None
            return self._routed(state, snapshot, rows, goal, effort, n_threads)

        try:
            if n_queries == 1:
                return find(queries)
            blocks = row_blocks(queries, 1 << 14, dense=model.sparse is False)
            return join_results([find(take_rows(queries, block)) for block in blocks])
        except _core.BadValue:
            raise bad_value_error(queries, "Q") from None

    def _within(
        self,
        state: State[Model],
        snapshot: _core.Snapshot,
        queries: Matrix,
        radius: float,
        n_threads: int,
    ) -> tuple[Array, ...]:
        """A query is done once it finds well under the k that its effort was meant for."""
        table, model = state
        waiting, k = np.arange(queries.shape[0]), 30
        parts: list[tuple[Array, ...]] = []
        finished = []
        while len(waiting):
            effort = self._effort(model, k, table.n_rows, len(snapshot))
            rows = take_rows(queries, waiting)
            result = self._routed(state, snapshot, rows, radius, effort, n_threads)
            done = (np.diff(result[0]) <= k // 2) | (effort is None)
            if done.all() and not parts:
                return result
            parts.append(take_ranges(result, np.flatnonzero(done)))
            finished.append(waiting[done])
            waiting, k = waiting[~done], 4 * k
        return take_ranges(join_results(parts), np.concatenate(finished).argsort())

    # Saving

    def _model_state(self, model: Model) -> dict[str, Any]:
        return model._asdict() | {"router": model.router.state(), "plan": asdict(model.plan)}

    @classmethod
    def _restore_model(cls, table: Table, saved: dict[str, Any]) -> Model:
        router = cls.router_class.from_state(saved["router"])
        queries = saved["tuned_queries"]
        model = Model(**saved)._replace(
            router=router,
            plan=Plan(**saved["plan"]),
            tuned_queries=Csr._make(queries) if isinstance(queries, list) else queries,
        )
        check_choice("store", model.store, [*STORES, None])
        check_recall(model.recall)
        expected: Layout = router.layout(table.layout.dim, table.n_rows)
        if not expected.holds_same_codes(table.layout):
            raise ValueError("the rows' layout does not match the model")
        return model

"""What an approximate index has learned, and keeping it true as the rows change."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count, check_number
from bitkin.index import postings
from bitkin.index.calibration import calibrate
from bitkin.index.plan import Plan
from bitkin.index.query_sample import query_sample
from bitkin.index.results import Found
from bitkin.index.router import Costs, Router, Scope, Sizes
from bitkin.index.searching import Searcher, within
from bitkin.index.stopping import Effort
from bitkin.matrices import Array, Csr, Matrix, check_features, to_float32, to_library
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment
from bitkin.storage.table import MAX_ROWS, Table
from bitkin.storage.vectors import STORES, raw_rows, read_rows, stored_columns

SAMPLE_VALUES = 1 << 26  # the most that the index reads out of its store to learn from
REPLAN_SHARE = 0.25  # of the rows change before recall is measured again
# Whenever this share of the rows is new, some of them are searched for. If they take this many
# times the work of the calibrated queries, the model does not describe them, and it learns again.
REVIEW_SHARE, MIN_REVIEW_ROWS, REVIEW_QUERIES, MISFIT_COST = 1 / 16, 256, 64, 1.5


class Model(NamedTuple):
    router: Router
    store: str | None
    recall: float
    pinned: bool  # the user fitted the router, so `add` never refits it
    sparse: bool | None = None  # settled by the first rows
    row_values: int = 0  # what a stored row costs to read, in dense values; 0 before the first
    plan: Plan = Plan()
    until_refit: int = 0  # rows to add before the router learns again
    until_replan: int = 0  # rows to change before recall is measured again
    tuned_k: int = 10
    tuned_queries: Matrix | None = None
    until_review: int = 0  # rows to add before the newest are checked against the model
    origin: Array | None = None  # see storage.offsets

    def costs(self, table: Table, n_eligible: int) -> Costs:
        n_read = min(n_eligible, table.n_rows // postings.SPEEDUP) if self.sparse else n_eligible
        sizes = Sizes(table.n_rows, n_eligible, n_read, self.row_values)
        return self.router.costs(table.layout, sizes)

    def searcher(self, scope: Scope) -> Searcher:
        return Searcher(self.router, scope, self.costs(scope.table, len(scope.snapshot)))

    def planned_search(self, scope: Scope, k: int, recall: float) -> tuple[Searcher, Effort | None]:
        """An effort of None means that exact search is the cheaper way to the recall."""
        n_rows, n_eligible = scope.table.n_rows, len(scope.snapshot)
        if (known := self.plan.recent.get(key := (k, recall, n_rows, n_eligible))) is None:
            costs = self.costs(scope.table, n_eligible)
            known = self.plan.remember(key, (costs, self.plan.effort(costs, *key)))
        return Searcher(self.router, scope, known[0]), known[1]

    def effort(self, table: Table, k: int) -> Effort | None:
        """For a search with no filter, at the index's own recall."""
        if not (self.plan.ks and table.n_rows):
            return None
        return self.planned_search(Scope.whole(table), k, self.recall)[1]

    def search(self, scope: Scope, queries: Matrix, goal: float, recall: float) -> Found:
        if not self.plan.ks:
            return self.router.exact(scope, queries, goal)
        if isinstance(goal, int):
            searcher, effort = self.planned_search(scope, goal, recall)
            return searcher.search(queries, goal, effort)[0]
        return within(queries, goal, lambda k: self.planned_search(scope, k, recall))

    def as_given(self, rows: Matrix) -> Any:
        """Stored rows as NumPy or SciPy knows them, in the user's coordinates."""
        return to_library(rows) if self.origin is None else to_library(rows) + self.origin

    def can_learn(self, n_rows: int) -> bool:
        return n_rows >= self.router.least_rows and (self.recall < 1 or self.router.shows_codes)

    def state(self) -> dict[str, Any]:
        return self._asdict() | {"router": self.router.state(), "plan": self.plan.state()}

    @classmethod
    def from_state(cls, saved: dict[str, Any], router: Router, table: Table) -> "Model":
        queries = saved["tuned_queries"]
        model = cls(**saved)._replace(
            router=router.at_origin(saved.get("origin")),
            plan=Plan.from_state(saved["plan"]),
            tuned_queries=Csr._make(queries) if isinstance(queries, list) else queries,
        )
        check_choice("store", model.store, [*STORES, None])
        check_recall(model.recall)
        if not router.layout(table.layout.dim, table.n_rows).holds_same_codes(table.layout):
            raise ValueError("the rows' layout does not match the model")
        check_count("tuned_k", model.tuned_k)
        check_count("row_values", model.row_values, least=int(table.n_rows > 0), most=1 << 48)
        for count in model.until_refit, model.until_replan, model.until_review:
            check_count("a count of rows", count, least=-(1 << 62), most=1 << 62)
        if model.tuned_queries is not None:
            check_features(model.tuned_queries, table.layout.dim, "the index", "a saved query")
            _core.check_values(model.tuned_queries)
        for offset in model.origin, table.layout.centre:
            if offset is not None and (model.sparse or offset.shape != (table.layout.dim,)):
                raise ValueError("an offset does not match the rows")
        if model.origin is not None:
            _core.check_values(to_float32(model.origin[None]))
        settled = model.store is not None and model.row_values > 0
        check_choice("sparse", model.sparse, [False, router.keeps_sparse] if settled else [None])
        if model.plan.ks and not router.fitted:
            raise ValueError("there is a plan, but nothing has been learned")
        stored = model.store and stored_columns(
            model.store, bool(model.sparse), table.layout.metric == "cosine"
        )
        table.check_columns(stored or set())
        return model


Indexed: TypeAlias = tuple[Table, Model]


def check_recall(recall: object) -> float:
    value = check_number("recall", recall)
    if not 0 < value <= 1:
        raise ValueError(f"recall must be above 0 and at most 1, not {recall}")
    return value


def after_change(table: Table, model: Model, n_added: int, n_removed: int) -> Indexed:
    model = model._replace(
        until_refit=model.until_refit - n_added,
        until_replan=model.until_replan - n_added - n_removed,
        until_review=model.until_review - n_added,
    )
    may_learn = not model.pinned and model.can_learn(table.n_rows)
    if may_learn and model.until_refit <= 0:
        return planned(*relearned(table, model))
    if may_learn and model.until_review <= 0:
        return reviewed(table, model)
    return planned(table, model) if model.until_replan <= 0 else (table, model)


def quiet_changes(table: Table, model: Model) -> int:
    """How many rows can change before `after_change` has any work to do."""
    if model.pinned or not model.can_learn(MAX_ROWS):
        return model.until_replan - 1
    until_learning = min(model.until_refit, model.until_review)
    return min(model.until_replan, max(until_learning, model.router.least_rows - table.n_rows)) - 1


def _review_rows(n_rows: int) -> int:
    return max(MIN_REVIEW_ROWS, int(REVIEW_SHARE * n_rows))


def reviewed(table: Table, model: Model) -> Indexed:
    """With a new model, if this one makes searches among the newest rows slow."""
    newest = np.concatenate([s.rows["ids"][s.live_rows()] for s in table.segments])
    newest = newest[-_review_rows(table.n_rows) :]
    ids = np.sort(newest[:: len(newest) // REVIEW_QUERIES + 1])
    if _relative_cost(table, model, ids) < MISFIT_COST:
        model = model._replace(until_review=_review_rows(table.n_rows))
        return planned(table, model) if model.until_replan <= 0 else (table, model)
    table, model = planned(*relearned(table, model))
    if _relative_cost(table, model, ids) >= MISFIT_COST:  # such rows are hard under any model
        model = model._replace(until_review=model.until_refit)
    return table, model


def _relative_cost(table: Table, model: Model, ids: Array) -> float:
    """Of searching for these rows among the others, against the calibrated queries'. Medians."""
    k, scope = model.tuned_k, Scope(table, table.snapshot().exclude(ids))
    if (effort := model.effort(table, k)) is None or not len(scope.snapshot):
        return 1
    searcher = model.searcher(scope)
    _, work = searcher.search(read_rows(table.take(ids), table.layout), k, effort)
    usual = model.plan.setting(k, model.recall).nanoseconds(k, searcher.costs)
    return float(np.median(searcher.nanoseconds(work, effort))) / usual


def learning_rows(model: Model, dim: int, n_rows: int) -> int:
    """How many rows to learn from, for an index of `n_rows`."""
    most = SAMPLE_VALUES // (1000 if model.sparse else dim)
    return max(256, min(most, model.router.sample_size(n_rows)))


def relearned(table: Table, model: Model) -> Indexed:
    """With the router fitted on a sample of the table's own rows."""
    rows = sample(table, learning_rows(model, table.layout.dim, table.n_rows))[1]
    router = model.router.learn(rows, None, table.n_rows, model.recall, model.tuned_k)
    return recoded(table, model, router)


def fitted_by(table: Table, model: Model, router: Router, n_rows: int) -> Indexed:
    """With a router that the user had fitted, for `n_rows`."""
    table, model = recoded(table, model, router)
    until_refit = 2 * n_rows - table.n_rows
    return planned(table, model._replace(pinned=not router.follows_size, until_refit=until_refit))


def _layout(table: Table, router: Router) -> Layout:
    layout = router.layout(router.n_features or table.layout.dim, table.n_rows)
    return replace(layout, centre=table.layout.centre)


def recoded(table: Table, model: Model, router: Router) -> Indexed:
    layout = _layout(table, router)
    # Under cosine a row is coded as it came if it can be, to round as a query for it will.
    as_given = model.store == "float32" and router.normalizes

    def encode(segment: Segment) -> Array:
        rows = {"vectors": segment.rows["vectors"]} if as_given else segment.rows
        return router.codes_of(raw_rows(rows, layout.dim), lambda at: read_rows(rows, layout, at))

    table = table.recoded(layout, encode)
    n_rows = table.n_rows
    return table, model._replace(
        router=router, until_refit=n_rows, until_review=_review_rows(n_rows)
    )


def planned(table: Table, model: Model) -> Indexed:
    """With recall measured afresh."""
    return calibrated(table, model)[:2]


def calibrated(table: Table, model: Model) -> tuple[Table, Model, dict[int, float]]:
    """Likewise, with the recall assured at each k that was measured."""
    router, n_rows = model.router, table.n_rows
    if (layout := _layout(table, router)) != table.layout:
        table = table.rearranged(layout)
    if model.sparse and n_rows:
        n_entries = sum(len(segment.rows["entries"]) for segment in table.segments)
        model = model._replace(row_values=1 + 16 * n_entries // n_rows)
    model = model._replace(plan=Plan(), until_replan=int(REPLAN_SHARE * n_rows) + 16)
    if not (router.fitted and model.store is not None and model.recall < 1 and n_rows > 32):
        return table, model, {}
    searcher = model.searcher(Scope.whole(table))
    if searcher.costs.fixed >= searcher.costs.exact:
        return table, model, {}
    n_queries, wanted = router.calibration_sizes(model.tuned_k)
    ks = sorted({min(k, n_rows // 4) for k in wanted})
    own = sample(table, n_queries, seed=1)
    queries = query_sample(router, searcher.scope, *own, model.tuned_queries, ks[-1])
    plan, assured = calibrate(searcher, queries, ks, model.recall)
    postings.forget(table)  # searches may never need them
    return table, model._replace(plan=plan), assured


def sample(table: Table, most: int, seed: int = 0) -> tuple[Array, Matrix]:
    ids = table.ids()
    if len(ids) > most:
        ids = np.sort(np.random.default_rng([seed, len(ids)]).choice(ids, most, replace=False))
    return ids, read_rows(table.take(ids), table.layout)

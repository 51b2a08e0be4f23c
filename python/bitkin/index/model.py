"""What an approximate index has learned, and keeping it true as the rows change."""

from dataclasses import asdict
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count, check_number
from bitkin.index import postings
from bitkin.index.calibration import Effort, Plan, Probe
from bitkin.index.router import Router, Scope, Sizes
from bitkin.matrices import Array, Csr, Matrix, check_features
from bitkin.storage.segment import Segment
from bitkin.storage.table import MAX_ROWS, Table
from bitkin.storage.vectors import STORES, raw_rows, read_rows, stored_columns

SAMPLE_VALUES = 1 << 26  # the most that the index reads out of its store to learn from
REPLAN_SHARE = 0.25  # of the rows change before recall is measured again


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

    def effort(self, k: int, n_rows: int, n_eligible: int) -> Effort | None:
        """None when exact search is the cheaper way to the recall."""
        if n_eligible < n_rows:
            effort = self.router.filtered_effort(self.plan, k, n_rows, max(1, n_eligible))
        else:
            effort = self.plan.effort(k, n_rows)
        return effort if effort and self.pays(effort, n_rows, n_eligible) else None

    def pays(self, effort: Effort | None, n_rows: int, n_eligible: int) -> bool:
        n_read = min(n_eligible, n_rows // postings.SPEEDUP) if self.sparse else n_eligible
        return self.router.pays(effort, Sizes(n_rows, n_eligible, n_read, self.row_values))

    def can_learn(self, n_rows: int) -> bool:
        return n_rows >= self.router.least_rows and (self.recall < 1 or self.router.shows_codes)

    def state(self) -> dict[str, Any]:
        return self._asdict() | {"router": self.router.state(), "plan": asdict(self.plan)}

    @classmethod
    def from_state(cls, saved: dict[str, Any], router: Router, table: Table) -> "Model":
        queries = saved["tuned_queries"]
        model = cls(**saved)._replace(
            router=router,
            plan=Plan.from_state(saved["plan"], router.effort_length),
            tuned_queries=Csr._make(queries) if isinstance(queries, list) else queries,
        )
        check_choice("store", model.store, [*STORES, None])
        check_recall(model.recall)
        if not router.layout(table.layout.dim, table.n_rows).holds_same_codes(table.layout):
            raise ValueError("the rows' layout does not match the model")
        check_count("tuned_k", model.tuned_k)
        check_count("row_values", model.row_values, least=int(table.n_rows > 0), most=1 << 48)
        for count in model.until_refit, model.until_replan:
            check_count("a count of rows", count, least=-(1 << 62), most=1 << 62)
        if model.tuned_queries is not None:
            check_features(model.tuned_queries, table.layout.dim, "the index", "a saved query")
            _core.check_values(model.tuned_queries)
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
    )
    if not model.pinned and model.until_refit <= 0 and model.can_learn(table.n_rows):
        return planned(*relearned(table, model))
    return planned(table, model) if model.until_replan <= 0 else (table, model)


def quiet_changes(table: Table, model: Model) -> int:
    """How many rows can change before `after_change` has any work to do."""
    if model.pinned or not model.can_learn(MAX_ROWS):
        return model.until_replan - 1
    until_refit = max(model.until_refit, model.router.least_rows - table.n_rows)
    return min(model.until_replan, until_refit) - 1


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


def recoded(table: Table, model: Model, router: Router) -> Indexed:
    dim = router.n_features or table.layout.dim

    def encode(segment: Segment) -> Array:
        return router.codes_of(
            raw_rows(segment.rows, dim), lambda block: read_rows(segment.rows, dim, block)
        )

    table = table.recoded(router.layout(dim, table.n_rows), encode)
    return table, model._replace(router=router, until_refit=table.n_rows)


def planned(table: Table, model: Model, probe: Probe | None = None) -> Indexed:
    """With recall measured afresh."""
    router, n_rows, plan = model.router, table.n_rows, Plan()
    if (layout := router.layout(table.layout.dim, n_rows)) != table.layout:
        table = table.rearranged(layout)
    if model.sparse and n_rows:
        n_entries = sum(len(segment.rows["entries"]) for segment in table.segments)
        model = model._replace(row_values=1 + 16 * n_entries // n_rows)
    measurable = router.fitted and model.store is not None and model.recall < 1
    if measurable and n_rows > 1 and model.pays(None, n_rows, n_rows):
        probe = probe or probe_of(table, model)
        plan = Plan.of(probe, router.calibrate(Scope.whole(table), probe, model.recall))
        postings.forget(table)  # searches may never need them
    return table, model._replace(plan=plan, until_replan=int(REPLAN_SHARE * n_rows) + 16)


def sample(table: Table, most: int, seed: int = 0) -> tuple[Array, Matrix]:
    ids = table.ids()
    if len(ids) > most:
        ids = np.sort(np.random.default_rng([seed, len(ids)]).choice(ids, most, replace=False))
    return ids, read_rows(table.take(ids), table.layout.dim)


def probe_of(table: Table, model: Model) -> Probe:
    own_ids, queries, scope = None, model.tuned_queries, Scope.whole(table)
    n_queries, ks = model.router.probing(model.tuned_k)
    if queries is None:
        own_ids, queries = sample(table, n_queries, seed=1)
    return Probe(
        queries,
        own_ids,
        table.n_rows,
        ks,
        lambda rows, k: model.router.exact(scope, rows, k),
        model.row_values,
    )

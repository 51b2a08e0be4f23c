"""What an approximate index has learned, and how it chooses each search's parameters."""

from typing import Any, NamedTuple

from bitkin import _core
from bitkin._utils.matrices import Array, Matrix, to_library
from bitkin.search.costs import EXACT_ONLY, POSTINGS_SPEEDUP, Costs, Sizes
from bitkin.search.results import Neighbors
from bitkin.search.router import Router, Scope
from bitkin.search.searcher import Searcher
from bitkin.search.stopping import stop_rules
from bitkin.storage.dataset import Dataset, State
from bitkin.tuning.calibration import Calibration, SearchPlan

CODES = "codes"  # the store of a model whose rows are codes, which only their arrangement holds
MAX_RECENT, ELIGIBLE_BITS = 64, 9


class Model(NamedTuple):
    router: Router
    store: str | None
    recall: float
    is_pinned: bool = False  # the user trained the router, so `add` never trains it again
    sparse: bool | None = None  # settled by the first rows
    row_values: int = 0  # what a stored row costs to read, in dense values; 0 before the first
    calibration: Calibration = Calibration()
    tuned_k: int = 10
    tuned_queries: Matrix | None = None
    until_training: int = 0  # rows to add before the router trains again
    until_calibration: int = 0  # rows to add or remove before recall is measured again
    until_drift_check: int = 0  # rows to add before the newest are checked against the model

    def can_train(self, n_rows: int) -> bool:
        traits = self.router.traits
        return n_rows >= traits.min_training_rows and (self.recall < 1 or traits.exposes_codes)

    def costs(self, data: Dataset, n_eligible: int) -> Costs:
        if not self.router.traits.is_trained:
            return EXACT_ONLY
        n_read = min(n_eligible, data.n_rows // POSTINGS_SPEEDUP) if self.sparse else n_eligible
        sizes = Sizes(data.n_rows, n_eligible, n_read, self.row_values)
        return self.router.costs(data.layout, sizes)

    def plan(self, data: Dataset, n_eligible: int, k: int, recall: float) -> SearchPlan:
        """The cheapest search among so many rows, at least one, that gives the recall."""
        if n_eligible < data.n_rows:  # rounding down lets filters of about one size share a plan
            n_eligible -= n_eligible % (1 << max(0, n_eligible.bit_length() - ELIGIBLE_BITS))
        key, recent = (k, recall, data.n_rows, n_eligible), self.calibration.recent
        if (plan := recent.get(key)) is None:
            if len(recent) >= MAX_RECENT:
                recent.clear()
            costs, prepared = self.costs(data, n_eligible), None
            if params := self.calibration.params(costs, *key):
                stages = self.router.stages(data.layout)
                prepared = self.router.prepare(stop_rules(stages, params, costs.max_probes))
            plan = recent[key] = SearchPlan(costs, params, prepared)
        return plan

    def searcher(self, scope: Scope, k: int, recall: float) -> Searcher:
        costs, params, _ = self.plan(scope.data, len(scope.snapshot), k, recall)
        return Searcher(self.router, scope, costs, params)

    def search_single(
        self, data: Dataset, snapshot: _core.Snapshot, query: Array, k: int, recall: float
    ) -> Neighbors | None:
        """What `searcher` gives for one query, sooner. None leaves the query to that."""
        n_eligible = len(snapshot)
        prepared = self.plan(data, n_eligible, k, recall).prepared if n_eligible else None
        arrays = prepared and prepared.run(snapshot, query)
        return Neighbors(*arrays) if arrays else None

    def as_given(self, rows: Matrix) -> Any:
        """Stored rows as NumPy or SciPy knows them, in the user's coordinates."""
        origin = self.router.origin
        return to_library(rows) if origin is None else to_library(rows) + origin


type ModelState = State[Model]

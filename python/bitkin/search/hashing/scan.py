"""Search by a scan of every row's code."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import Array, Csr, Matrix, to_float32, unit_rows
from bitkin._utils.metrics import JACCARD, L2, METRICS, VECTOR_METRICS
from bitkin.search import costs
from bitkin.search.hashing import kernel
from bitkin.search.hashing.fitted_hasher import FittedHasher
from bitkin.search.results import Goal, Results
from bitkin.search.router import Router, Scope, Traits
from bitkin.search.stopping import Limits, SearchStats, Stage, Stages, fixed_rule
from bitkin.storage.layout import Layout

MAX_TABLES = 64


@dataclass(frozen=True)
class ScanRouter(Router):
    """Scans every code, and rescores the best."""

    hasher: FittedHasher
    metric: str
    order: str
    rescore: bool | str
    n_tables: int = 1
    exact_store: bool = True  # the store does not round the rows that were encoded
    unit_rows: bool = False  # the hasher was fitted on rows of length 1, and gets only such rows
    live: Any = None  # after partial_fit, a LiveModel or its saved state

    lookup = "scan"

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, (*VECTOR_METRICS, JACCARD.name, "kernel"))
        check_choice("order", self.order, ("qd", "hamming"))
        check_choice("rescore", self.rescore, ("auto", True, False))
        check_count("n_tables", self.n_tables, max_value=MAX_TABLES)
        if self.lookup == "scan" and self.n_tables > 1:
            raise ValueError("a scan has no tables; n_tables needs lookup='buckets'")
        if 0 < (n_bits := self.hasher.n_bits) < self.n_tables:
            raise ValueError(f"n_tables is {self.n_tables}, but codes have {n_bits} bits")

    @cached_property
    def traits(self) -> Traits:
        hasher = self.hasher
        return Traits(
            is_trained=hasher.n_bits > 0,
            n_features=hasher.n_features,
            shift_invariant=self.metric == L2.name and not hasher.needs_histograms,
            # A kernel has no scale until it is fitted, so even exact search needs the hasher.
            min_training_rows=1 if self.metric == "kernel" else 256,
            rescores=not hasher.ranks_by_code if self.rescore == "auto" else bool(self.rescore),
            keeps_sparse=True,
            restores_origin=True,
            retrains_for_size=False,
        )

    def live_model(self) -> Any:
        """The online learner that runs ahead of the index, or None."""
        if not isinstance(self.live, dict):
            return self.live
        from bitkin.hashers.live import LiveModel

        return LiveModel.from_state(self.live)

    def _for_hasher(self, rows: Matrix, unit: bool) -> Matrix:
        if self.origin is not None and not isinstance(rows, Csr):
            return to_float32(rows + self.origin)
        return unit_rows(to_float32(rows)) if unit else rows

    def sample_size(self, n_rows: int) -> int:
        return 100_000

    def train(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        unit = METRICS.get(self.metric, L2).unit_rows
        hasher = self.hasher.refitted(self._for_hasher(rows, unit), y)
        return replace(self, hasher=hasher, unit_rows=unit, live=None)

    def layout(self, dim: int, n_rows: int) -> Layout:
        arrangement = "planes" if self.order == "hamming" else "blocks"
        metric, n_bits = METRICS.get(self.metric, L2), self.hasher.n_bits
        return Layout(metric, dim, n_bits, arrangement if n_bits else None)

    def encode(self, rows: Matrix) -> Array:
        return self.hasher.encode(self._for_hasher(rows, self.unit_rows))

    def project_queries(self, queries: Matrix) -> Array:
        _core.check_values(queries)
        return self.hasher.project_queries(self._for_hasher(queries, self.unit_rows))

    def _projector(self, queries: Matrix) -> _core.Encoder | Array:
        """The core projects the queries by itself where it can."""
        if self.hasher.query_encoder and not self.unit_rows and self.origin is None:
            return self.hasher.query_encoder.native
        return self.project_queries(queries)

    def _stage(self, kind: str) -> Stage:
        is_product = METRICS.get(self.metric, L2).is_product
        return Stage(kind, (is_product, self.order == "hamming", math.log2(self.n_tables)))

    def stages(self, layout: Layout) -> Stages:
        return Stages(None, self._stage("hash_shortlist"))

    def _sizes(self, sizes: costs.Sizes) -> costs.Sizes:
        if self.metric != "kernel":
            return sizes
        row_values = costs.KERNEL_FACTOR * sizes.row_values
        return sizes._replace(n_read=sizes.n_eligible, row_values=row_values)

    def costs(self, layout: Layout, sizes: costs.Sizes) -> costs.Costs:
        by_hamming = self.order == "hamming"
        return costs.hash_scan(self._sizes(sizes), layout.n_bits, by_hamming, self.traits.rescores)

    def _rescoring(self, scope: Scope, queries: Matrix) -> tuple[kernel.Distances | None, int]:
        """The distance function, if the core's own metric is not it, and the number of threads."""
        if self.metric != "kernel" or not self.traits.rescores:
            return None, scope.n_threads
        # The user's kernel need not be safe for threads.
        return kernel.distances_from(self.hasher.estimator, scope.data, queries), 1

    def _stages(self, queries: Matrix, goal: Goal, limits: Limits) -> Any:
        if limits.stages is not None or not self.traits.rescores:
            return limits.stages
        rule = fixed_rule(goal.k or 1, limits.max_rows)
        return None, rule, SearchStats.blank(queries.shape[0]).records

    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        stages, by_hamming = self._stages(queries, goal, limits), self.order == "hamming"
        projector, rescoring = self._projector(queries), self._rescoring(scope, queries)
        return goal.results(
            _core.search_hashed(
                scope.snapshot, queries, projector, by_hamming, goal, stages, *rescoring
            )
        )

    def search_exact(self, scope: Scope, queries: Matrix, goal: Goal) -> Results:
        if self.traits.is_trained and not self.traits.rescores:
            return self.search(scope, queries, goal, Limits(None, scope.data.n_rows))
        if self.metric == "kernel":
            return kernel.search(self.hasher.estimator, scope, queries, goal)
        return super().search_exact(scope, queries, goal)

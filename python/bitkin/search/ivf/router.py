"""An inverted file: k-means centroids, each with a list of its rows' quantized residuals.

The codes and their distance estimates follow RaBitQ (Gao and Long, 2024), with 0 to 4 bits an axis.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin._utils.checks import check_choice, check_seed
from bitkin._utils.matrices import Array, Matrix, dense_sample, unit_rows
from bitkin._utils.metrics import METRICS, VECTOR_METRICS
from bitkin.search import costs
from bitkin.search.ivf.training import FAST, FULL, Codebook, list_count, train_codebook
from bitkin.search.results import Goal, Results
from bitkin.search.router import Router, Scope, Traits
from bitkin.search.stopping import Limits, Rules, SearchStats, Stage, Stages
from bitkin.storage.layout import Layout

MIN_TRAINING_ROWS, MAX_FEATURES = 2000, 8192


@dataclass(frozen=True)
class IvfRouter(Router):
    """Probes the lists of the nearest centroids, and rescores the best estimates in them."""

    metric: str
    random_state: int | None
    codebook: Codebook | None = None
    fast_build: bool = False  # for about one query a row, where full training would not be repaid

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, VECTOR_METRICS)
        check_seed(self.random_state)

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            is_trained=self.codebook is not None,
            n_features=len(self.codebook.mean) if self.codebook else None,
            shift_invariant=METRICS[self.metric].shift_invariant,
            min_training_rows=MIN_TRAINING_ROWS,
            max_features=MAX_FEATURES,
            normalizes=True,
            exposes_codes=False,
            scans_buffer=True,
            fast_build=self.fast_build,
        )

    @cached_property
    def _codec(self) -> _core.IvfCodec:
        assert self.codebook is not None
        schema = _core.Schema(METRICS[self.metric].native, 0, len(self.codebook.mean))
        return _core.IvfCodec(schema, *self.codebook)

    def sample_size(self, n_rows: int) -> int:
        budget = FAST if self.fast_build else FULL
        return max(budget.pca_rows, budget.rows_per_list * list_count(n_rows))

    def train(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        rng = np.random.default_rng(self.random_state)
        sample = dense_sample(rows, self.sample_size(n_rows), rng)
        sample = np.asarray(unit_rows(sample)) if METRICS[self.metric].unit_rows else sample
        budget = FAST if self.fast_build else FULL
        by_product = METRICS[self.metric].is_product
        return replace(self, codebook=train_codebook(sample, n_rows, by_product, budget, rng))

    def layout(self, dim: int, n_rows: int) -> Layout:
        if self.codebook is None:
            return Layout(METRICS[self.metric], dim)
        n_bits, n_lists = 8 * self._codec.row_bytes, len(self.codebook.centroids)
        return Layout(METRICS[self.metric], dim, n_bits, "lists", n_lists=n_lists)

    def encode(self, rows: Matrix) -> Array:
        return self._codec.encode(rows)

    def stages(self, layout: Layout) -> Stages:
        return self._stages

    @cached_property
    def _stages(self) -> Stages:
        assert self.codebook is not None
        inputs = METRICS[self.metric].is_product, 0, 0
        # The unit of distance is a typical row's squared distance from its centroid.
        unit = float(np.square(self.codebook.spreads).sum()) + self.codebook.outside
        return Stages(Stage("lists", inputs, unit), Stage("list_shortlist", inputs, unit))

    def costs(self, layout: Layout, sizes: costs.Sizes) -> costs.Costs:
        assert self.codebook is not None
        axes, bits = self.codebook.axes, self.codebook.bits
        return costs.ivf(sizes, axes.size, layout.n_lists, axes.shape[1], len(bits))

    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        return goal.results(
            _core.search_ivf(
                scope.snapshot, self._codec, queries, goal, limits.stages, scope.n_threads
            )
        )

    def prepare(self, rules: Rules) -> _core.PreparedSearch | None:
        return _core.PreparedSearch(self._codec, *rules) if self.origin is None else None

    def describe(self, layout: Layout, k: int, stats: SearchStats) -> dict[str, Any]:
        assert self.codebook is not None
        return {
            "lists": layout.n_lists,
            "axes": len(self.codebook.spreads),
            "bits": len(self.codebook.bits),
            "rows_scanned": round(stats.rows.mean()),
        } | super().describe(layout, k, stats)

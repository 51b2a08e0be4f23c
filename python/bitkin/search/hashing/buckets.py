"""Search by hash tables keyed on a code's first bits, probed in order of quantization distance.

The order is generate-to-probe (Li et al., 2018).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Matrix
from bitkin._utils.metrics import L2
from bitkin.search import costs
from bitkin.search.hashing.scan import ScanRouter
from bitkin.search.results import Goal, Results
from bitkin.search.router import Scope
from bitkin.search.stopping import Limits, SearchStats, Stages
from bitkin.storage.layout import Layout

ROWS_PER_BUCKET = 10
# Codes of this length or more are scored 64 rows at a time, so fuller buckets are faster.
LONG_CODE_BITS, ROWS_PER_LONG_CODE_BUCKET = 64, 120
FILTERING_CODE = 2.5  # a code this many times as long as its keys picks the rows to rescore


@dataclass(frozen=True)
class BucketRouter(ScanRouter):
    """Probes buckets, and rescores their rows, or those of them that the whole code ranks best."""

    lookup = "buckets"

    def layout(self, dim: int, n_rows: int) -> Layout:
        if not (layout := super().layout(dim, n_rows)).n_bits:
            return layout
        size = ROWS_PER_LONG_CODE_BUCKET if layout.n_bits >= LONG_CODE_BITS else ROWS_PER_BUCKET
        key_bits = min(round(math.log2(max(2, n_rows / size))), layout.n_bits // self.n_tables)
        return replace(layout, arrangement="buckets", n_tables=self.n_tables, key_bits=key_bits)

    @cached_property
    def _lipschitz(self) -> float:
        """The largest factor by which the hasher lengthens a Euclidean distance; 0 if unknown."""
        encoder = self.hasher.encoder
        bounded = self.metric == L2.name and self.order == "qd" and self.exact_store
        if not (bounded and encoder and encoder is self.hasher.query_encoder):
            return 0
        if [layer.kind for layer in encoder.layers] != ["affine"]:
            return 0
        return float(np.linalg.norm(encoder.layers[0].arguments["weights"], 2))

    def _scores_by_code(self, layout: Layout) -> bool:
        return not self.traits.rescores or layout.n_bits >= FILTERING_CODE * layout.key_bits

    def stages(self, layout: Layout) -> Stages:
        if not self._scores_by_code(layout):
            return Stages(self._stage("buckets"), None)
        shortlist = self._stage("hash_shortlist") if self.traits.rescores else None
        return Stages(self._stage("buckets_by_code"), shortlist)

    def costs(self, layout: Layout, sizes: costs.Sizes) -> costs.Costs:
        by_code = self._scores_by_code(layout)
        return costs.hash_buckets(self._sizes(sizes), self.traits.rescores, shortlists=by_code)

    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        key_bits, stages = scope.data.layout.key_bits, limits.stages
        by_code = not self.traits.rescores or (stages is not None and stages[1] is not None)
        distances, n_threads = self._rescoring(scope, queries)
        arrays = _core.search_buckets(
            scope.snapshot,
            queries,
            self._projector(queries),
            _core.Keying(self.n_tables, key_bits),
            goal,
            *limits,
            n_threads,
            hamming=self.order == "hamming",
            by_code=by_code,
            # A bucket's cost bounds its rows' code distances, and so their true ones.
            stop_factor=1 if by_code else self._lipschitz * math.sqrt(key_bits),
            distances=distances,
        )
        return goal.results(arrays)

    def describe(self, layout: Layout, k: int, stats: SearchStats) -> dict[str, Any]:
        n_rows = round(stats.rows.mean())
        candidates = round(stats.candidates.mean()) or n_rows
        return {"key_bits": layout.key_bits, "rows_visited": n_rows, "candidates": candidates}


LOOKUPS = {router.lookup: router for router in (ScanRouter, BucketRouter)}

"""An inverted file over codes: k-means centroids of their bits, each with a list of whole codes.

With each bit read as +1 or -1, Hamming distance is a quarter of a squared Euclidean distance.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin._utils.checks import check_count, check_positive
from bitkin._utils.kmeans import kmeans
from bitkin._utils.matrices import Array, Matrix
from bitkin._utils.metrics import HAMMING
from bitkin.search import costs
from bitkin.search.exact import float_queries, multi_index
from bitkin.search.ivf.training import FULL, list_count
from bitkin.search.results import Goal, Results
from bitkin.search.router import Router, Scope, Traits
from bitkin.search.stopping import Limits, Rules, SearchStats, Stage, Stages
from bitkin.storage.code_lists import with_list_numbers
from bitkin.storage.layout import Layout

MIN_TRAINING_ROWS = 20_000  # fewer codes are scanned in about the time that probing takes to start
MAX_BITS = _core.CodeCentroids.MAX_BITS
MAX_SAMPLE_BITS = 1 << 26  # training holds each as a float
SCALE_ROUNDS = 4


class Centroids(NamedTuple):
    """A centroid is its scale times (2 * high plane + low plane), with bits as +1 or -1."""

    planes: Array  # (n_lists, 2, code bytes)
    scales: Array
    spread: float  # a typical row's distance from its centroid, in bits


def train_centroids(codes: Array, n_bits: int, n_rows: int, rng: np.random.Generator) -> Centroids:
    """From sample codes, for an index of `n_rows`."""
    signs = np.unpackbits(codes, axis=1, count=n_bits).astype(np.float32)
    signs *= 2
    signs -= 1
    n_lists = min(list_count(n_rows), max(1, len(codes) // 8))
    means, lists = kmeans(signs, n_lists, FULL.n_rounds, rng)
    some = slice(None, None, len(codes) // 2000 + 1)
    spread = np.square(signs[some] - means[lists[some]]).sum(axis=1).mean() / 4

    # Rounding to -3, -1, 1 or 3 steps takes turns with a least-squares fit of the step.
    sizes = np.abs(means)
    scales = sizes.mean(axis=1, keepdims=True) * 0.6
    for _ in range(SCALE_ROUNDS):
        steps = np.where(sizes >= 2 * scales, np.float32(3), np.float32(1))
        scales = (sizes * steps).sum(axis=1, keepdims=True) / (steps**2).sum(axis=1, keepdims=True)
    planes = np.packbits(np.stack([means > 0, (means > 0) == (steps == 3)], axis=1), axis=2)
    return Centroids(planes, scales.ravel(), max(1.0, float(spread)))


@dataclass(frozen=True)
class CodeListRouter(Router):
    """Probes the lists of the nearest centroids. Rows are codes, and queries codes or floats."""

    n_bits: int
    centroids: Centroids | None = None

    def __post_init__(self) -> None:
        if check_count("n_bits", self.n_bits) > MAX_BITS:
            raise ValueError(
                f"a recall below 1 needs codes of at most {MAX_BITS:,} bits, not {self.n_bits:,}"
            )
        if self.centroids is not None:
            check_positive("the centroids' spread", self.centroids.spread)
            _ = self._native  # the core checks the arrays

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            is_trained=self.centroids is not None,
            n_features=self.n_bits,
            shift_invariant=False,
            min_training_rows=MIN_TRAINING_ROWS,
            exposes_codes=False,
        )

    @cached_property
    def _native(self) -> _core.CodeCentroids:
        assert self.centroids is not None
        return _core.CodeCentroids(self.n_bits, *self.centroids)

    def sample_size(self, n_rows: int) -> int:
        return min(FULL.rows_per_list * list_count(n_rows), MAX_SAMPLE_BITS // self.n_bits)

    def train(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        rng, codes = np.random.default_rng(0), np.asarray(rows)
        if len(codes) > (size := self.sample_size(n_rows)):
            codes = codes[rng.choice(len(codes), size, replace=False)]
        return replace(self, centroids=train_centroids(codes, self.n_bits, n_rows, rng))

    def layout(self, dim: int, n_rows: int) -> Layout:
        if self.centroids is None:
            return Layout(HAMMING, dim, self.n_bits, "planes")
        return Layout(HAMMING, dim, self.n_bits, "code_lists", n_lists=len(self.centroids.scales))

    def encode(self, rows: Matrix) -> Array:
        codes = np.ascontiguousarray(rows)
        if self.centroids is None:
            return codes
        return with_list_numbers(codes, self._native.nearest(codes))

    def stages(self, layout: Layout) -> Stages:
        return self._stages

    @cached_property
    def _stages(self) -> Stages:
        assert self.centroids is not None
        # The predictor was fitted on codes of 32 to 1,024 bits.
        spread = self.centroids.spread
        inputs = 0, math.log2(min(spread, 256)), math.log2(min(max(self.n_bits, 32), 1024))
        return Stages(Stage("code_lists", inputs, spread), None)

    def costs(self, layout: Layout, sizes: costs.Sizes) -> costs.Costs:
        return costs.code_lists(sizes.n_rows, layout.n_lists, self.n_bits)

    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        return goal.results(
            _core.search_code_lists(
                scope.snapshot, self._native, queries, goal, limits.stages, scope.n_threads
            )
        )

    def prepare(self, rules: Rules) -> _core.PreparedSearch:
        return _core.PreparedCodeSearch(self._native, rules[0])

    def search_exact(self, scope: Scope, queries: Any, goal: Goal) -> Results:
        are_codes = queries.itemsize == 1
        if are_codes and self.centroids is None:
            return multi_index.search(scope, queries, goal)
        if are_codes and goal.k is None:  # multi-index tables are built from bit planes
            return multi_index.search(scope.rearranged("planes"), queries, goal)
        if self.centroids is None:
            return float_queries.search(scope.rearranged("blocks"), queries, goal)
        return self.search(scope, queries, goal, Limits(None, 0))

    def describe(self, layout: Layout, k: int, stats: SearchStats) -> dict[str, Any]:
        return {"lists": layout.n_lists, "rows_scanned": round(stats.rows.mean())}

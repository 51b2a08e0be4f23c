"""Search of additive codes by a query's lookup tables: a scan, or inverted lists of the codes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin._utils.kmeans import kmeans, suits_int8
from bitkin._utils.matrices import Array, Matrix, row_blocks
from bitkin._utils.metrics import L2, METRICS, VECTOR_METRICS
from bitkin.codes.additive import one_hot
from bitkin.codes.encoder import Encoder, affine
from bitkin.search import costs
from bitkin.search.hashing.buckets import LOOKUPS
from bitkin.search.hashing.fitted_hasher import FittedHasher
from bitkin.search.hashing.scan import ScanRouter
from bitkin.search.ivf.training import MAX_LISTS
from bitkin.search.results import Goal, Results
from bitkin.search.router import Scope
from bitkin.search.stopping import Limits
from bitkin.storage.code_lists import with_list_numbers
from bitkin.storage.dataset import Dataset
from bitkin.storage.layout import Layout

# These were set by hand.
MIN_LISTED_ROWS = 20_000  # fewer are scanned
LISTS_PER_ROOT, ROWS_PER_CENTROID, KMEANS_ROUNDS = 2, 40, 8
REGROUPING_GROWTH = 1.4  # of the number of lists


class Lists(NamedTuple):
    """Means of what the lists' codes stand for: weights on a query's point, and a constant."""

    centroids: Array
    biases: Array
    int8: bool


@dataclass(frozen=True)
class TableScanRouter(ScanRouter):
    """The query encoder's last layer turns a point into the tables."""

    recall: float = 1.0  # the share of a scan's results that probing lists must find
    lists: Lists | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order != "qd" or self.n_tables > 1:
            raise ValueError(
                "additive codes name entries of lookup tables, and their bits mean nothing alone, "
                "so they cannot be ordered by Hamming distance or split among hash tables"
            )
        learned = self.hasher.state["metrics"]
        is_other = learned and self.metric in VECTOR_METRICS and self.metric not in learned
        if is_other and not self.traits.rescores:
            raise ValueError(
                f"the hasher learned neighbours by {learned[0]!r}, and would rank by that; fit it "
                f"with metric={self.metric!r}, or let the index fit it"
            )

        if self.hasher.n_bits:
            _ = self._map, self._to_points  # these check a file's arrays

    @cached_property
    def _last_layer(self) -> dict[str, Array]:
        assert self.hasher.query_encoder is not None
        return self.hasher.query_encoder.layers[-1].arguments

    @cached_property
    def _to_points(self) -> Encoder:
        assert self.hasher.query_encoder is not None
        return Encoder(self.hasher.query_encoder.layers[:-1])

    @cached_property
    def _map(self) -> _core.TableMap:
        lists: tuple[Any, ...] = self.lists or ()
        return _core.TableMap(self._last_layer["weights"], self._last_layer["bias"], *lists)

    def train(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        metric = self.metric if self.metric in VECTOR_METRICS else None
        unit = METRICS.get(self.metric, L2).unit_rows
        hasher = self.hasher.refitted(self._for_hasher(rows, unit), y, metric)
        return replace(self, hasher=hasher, unit_rows=unit, lists=None)

    def _projector(self, queries: Matrix) -> _core.Encoder | Array:
        if not self.unit_rows and self.origin is None:
            return self._to_points.native
        _core.check_values(queries)
        return self._to_points.native.project(self._for_hasher(queries, self.unit_rows))

    def costs(self, layout: Layout, sizes: costs.Sizes) -> costs.Costs:
        n_weights = self._last_layer["weights"].size
        return costs.table_search(self._sizes(sizes), layout, n_weights, self.traits.rescores)

    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        is_fixed = not self.traits.rescores and limits.max_rows < scope.data.n_rows
        probing = 1 - self.recall, limits.max_rows if is_fixed else 0
        return goal.results(
            _core.search_tables(
                scope.snapshot,
                self._map,
                queries,
                self._projector(queries),
                goal,
                self._stages(queries, goal, limits),
                *probing,
                *self._rescoring(scope, queries),
            )
        )


@dataclass(frozen=True)
class TableListRouter(TableScanRouter):
    """Groups the codes by k-means. It needs only the codes, so it regroups them as they grow."""

    lookup = "buckets"

    def layout(self, dim: int, n_rows: int) -> Layout:
        layout = super().layout(dim, n_rows)
        if self.lists is None:
            return layout
        return replace(layout, arrangement="code_lists", n_lists=len(self.lists.centroids))

    def encode(self, rows: Matrix) -> Array:
        return self.regrouped_codes(super().encode(rows))

    @cached_property
    def _decoder(self) -> Encoder:
        weights = np.vstack([self._last_layer["weights"], self._last_layer["bias"]])
        return Encoder([affine(weights.T)])

    def _decoded(self, codes: Array) -> tuple[Array, Array]:
        """What a point's product with, and the constant that, gives each code's distance."""
        sums = self._decoder.project(one_hot(codes))
        return np.ascontiguousarray(sums[:, :-1]), sums[:, -1]

    def regrouped_codes(self, codes: Array) -> Array:
        if self.lists is None:
            return codes
        centroids, _, int8 = self.lists
        numbers = [
            _core.nearest_centroids(centroids, int8, self._decoded(codes[block])[0])
            for block in row_blocks(codes, 1 << 15)
        ]
        return with_list_numbers(codes, np.concatenate(numbers))

    def regrouped(self, data: Dataset) -> Self:
        n_lists = min(MAX_LISTS, round(LISTS_PER_ROOT * math.sqrt(data.n_rows)))
        is_due = n_lists >= REGROUPING_GROWTH * data.layout.n_lists
        if not (is_due and self.traits.is_trained and data.n_rows >= MIN_LISTED_ROWS):
            return self
        rng = np.random.default_rng(0)
        ids = rng.choice(data.ids(), min(data.n_rows, ROWS_PER_CENTROID * n_lists), replace=False)
        points, constants = self._decoded(data.take_codes(np.sort(ids)))
        for segment in data.segments:
            segment.cache.pop("slots", None)
        centroids, numbers = kmeans(points, n_lists, KMEANS_ROUNDS, rng)
        used = np.flatnonzero(sizes := np.bincount(numbers, minlength=n_lists))
        biases = (np.bincount(numbers, constants)[used] / sizes[used]).astype(np.float32)
        centroids = np.ascontiguousarray(centroids[used])
        return replace(self, lists=Lists(centroids, biases, suits_int8(points, centroids)))


def router_class(hasher: FittedHasher, lookup: str) -> type[ScanRouter]:
    if not hasher.has_tables:
        return LOOKUPS[lookup]
    return {router.lookup: router for router in (TableScanRouter, TableListRouter)}[lookup]

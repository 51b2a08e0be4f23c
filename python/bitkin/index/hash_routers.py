"""Routing by a hasher's codes: scanning them all, or probing tables keyed on their first bits."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count
from bitkin.encoder import check_not_negative
from bitkin.index import by_kernel
from bitkin.index.coder import Coder
from bitkin.index.results import Found
from bitkin.index.router import (
    CoreStages,
    Costs,
    Router,
    Scope,
    Sizes,
    bucket_costs,
    exact_nanoseconds,
    rescoring_nanoseconds,
)
from bitkin.index.stopping import Stage, Stages, Work, fixed_rule
from bitkin.matrices import Array, Csr, Matrix, to_float32
from bitkin.storage.layout import Layout
from bitkin.storage.vectors import unit_rows

KEEPING_NANOSECONDS = 100  # for each candidate that a scan keeps
VISITING_NANOSECONDS = 8  # for each row of a bucket
KERNEL_COST = 20  # of a kernel distance, relative to a Euclidean one
ROWS_PER_BUCKET = 10
ROWS_PER_FILTERED_BUCKET = 120  # a long code is scored 64 rows at a time, so fuller buckets pay
LONG_CODE_BITS = 64
MAX_TABLES = 64
FILTERING_CODE = 2.5  # a code this many times as long as its keys picks the rows to rescore
PROBING_NANOSECONDS = 40


@dataclass(frozen=True)
class ScanRouter(Router):
    """Scans every code, and rescores the best."""

    coder: Coder
    metric: str
    order: str
    rescore: bool | str
    n_tables: int = 1
    exact_store: bool = True  # the stored rows are the very rows that were coded
    unit: bool = False  # the hasher learned from rows of length 1, so it gets only such rows
    live: Any = None  # after partial_fit, a LiveModel or its saved state
    origin: Array | None = None  # taken off the rows that it gets, and put back for the hasher

    lookup = "scan"
    keeps_sparse = True
    follows_size = False

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("l2", "cosine", "ip", "kernel"))
        check_choice("order", self.order, ("qd", "hamming"))
        check_choice("rescore", self.rescore, ("auto", True, False))
        check_count("n_tables", self.n_tables, most=MAX_TABLES)
        if self.lookup == "scan" and self.n_tables > 1:
            raise ValueError("a scan has no tables; n_tables needs lookup='buckets'")
        if 0 < self.coder.n_bits < self.n_tables:
            raise ValueError(
                f"n_tables is {self.n_tables}, but codes have {self.coder.n_bits} bits"
            )

    @property
    def least_rows(self) -> int:  # type: ignore[override]
        return 1 if self.metric == "kernel" else 256  # a kernel has no scale until it is fitted

    @property
    def fitted(self) -> bool:
        return self.coder.n_bits > 0

    @property
    def n_features(self) -> int | None:
        return self.coder.n_features

    @property
    def rescores(self) -> bool:
        return not self.coder.ranks_by_code if self.rescore == "auto" else bool(self.rescore)

    @property
    def can_move_origin(self) -> bool:
        return self.metric == "l2" and not self.coder.needs_histograms

    def at_origin(self, origin: Array | None) -> Self:
        return replace(self, origin=origin)

    def _for_hasher(self, rows: Matrix, unit: bool) -> Matrix:
        if self.origin is not None and not isinstance(rows, Csr):
            return to_float32(rows + self.origin)
        return unit_rows(to_float32(rows)) if unit else rows

    def check_can_learn_alone(self) -> None:
        if self.coder.needs_labels:
            name = type(self.coder.hasher).__name__
            raise ValueError(f"{name} learns from labels; call index.fit(X, y) before add")

    def check_rows(self, rows: Matrix, name: str) -> None:
        # Checked even before the hasher is fitted, or one such row would fail every later fit.
        if self.coder.needs_histograms:
            check_not_negative(rows, name)

    def learn(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        unit = self.metric == "cosine"
        coder = self.coder.refitted(self._for_hasher(rows, unit), y)
        return replace(self, coder=coder, unit=unit, live=None)

    def layout(self, dim: int, n_rows: int) -> Layout:
        layout = Layout("l2" if self.metric == "kernel" else self.metric, dim, self.coder.n_bits)
        return self._arranged(layout, n_rows) if self.fitted else layout

    def _arranged(self, layout: Layout, n_rows: int) -> Layout:
        return replace(layout, arrangement="planes" if self.order == "hamming" else "blocks")

    def codes(self, rows: Matrix) -> Array:
        return self.coder.codes(self._for_hasher(rows, self.unit))

    def _projector(self, queries: Matrix) -> _core.Encoder | Array:
        if not self.unit and self.origin is None:
            return self.coder.projector(queries)
        _core.check_values(queries)
        return self.coder.project_queries(self._for_hasher(queries, self.unit))

    def _traits(self) -> tuple[float, float, float]:
        return self.metric == "ip", self.order == "hamming", math.log2(self.n_tables)

    def stages(self, layout: Layout) -> Stages:
        return Stages(None, Stage("hash_shortlist", self._traits()))

    def _distances(self, scope: Scope, queries: Matrix) -> by_kernel.Distances | None:
        """None has the core rescore by its own metric."""
        if self.metric != "kernel":
            return None
        return by_kernel.distances_from(self.coder.hasher, scope.table, queries)

    def _n_threads(self, scope: Scope) -> int:
        """The user's kernel need not be safe for threads."""
        return 1 if self.metric == "kernel" and self.rescores else scope.n_threads

    def search(
        self, scope: Scope, queries: Matrix, goal: float, stages: CoreStages | None, max_rows: int
    ) -> Found:
        return _core.search_hashed(
            scope.snapshot,
            queries,
            self._projector(queries),
            self.order == "hamming",
            goal,
            stages,
            self._distances(scope, queries),
            self._n_threads(scope),
        )

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        if not self.rescores:
            return self.exact(scope, queries, k)
        stages = None, fixed_rule(k, candidates), Work.blank(queries.shape[0]).records
        return self.search(scope, queries, k, stages, candidates)

    def exact(self, scope: Scope, queries: Matrix, goal: float) -> Found:
        if self.fitted and not self.rescores:
            return self.search(scope, queries, goal, None, scope.table.n_rows)
        if self.metric == "kernel":
            return by_kernel.search(self.coder.hasher, scope, queries, goal)
        return super().exact(scope, queries, goal)

    def _true_distance_costs(self, sizes: Sizes) -> tuple[float, float]:
        """Of exact search, and of rescoring one row."""
        if self.metric == "kernel":
            n_read, values = sizes.n_eligible, KERNEL_COST * sizes.row_values
        else:
            n_read, values = sizes.n_read, sizes.row_values
        return exact_nanoseconds(n_read, values), rescoring_nanoseconds(1, values)

    def costs(self, layout: Layout, sizes: Sizes) -> Costs:
        exact, candidate = self._true_distance_costs(sizes)
        scan = sizes.n_rows * self.coder.n_bits * (0.0004 if self.order == "hamming" else 0.001)
        # Without rescoring, the scan is this index's exact search.
        exact = exact if self.rescores else 0
        return Costs(exact, 3000 + scan, 0, 0, KEEPING_NANOSECONDS, candidate, 1, 1)

    def state(self) -> dict[str, Any]:
        live = self.live.state() if hasattr(self.live, "state") else self.live
        return super().state() | {"lookup": self.lookup, "coder": self.coder.state, "live": live}

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "ScanRouter":
        settings: dict[str, Any] = saved | {"coder": Coder.from_state(saved["coder"])}
        return LOOKUPS[settings.pop("lookup")](**settings)


@dataclass(frozen=True)
class BucketRouter(ScanRouter):
    """Probes buckets, and rescores their rows, or those of them that the whole code ranks best."""

    lookup = "buckets"

    def _arranged(self, layout: Layout, n_rows: int) -> Layout:
        size = ROWS_PER_FILTERED_BUCKET if layout.n_bits >= LONG_CODE_BITS else ROWS_PER_BUCKET
        wanted = round(math.log2(max(2, n_rows / size)))
        key_bits = min(wanted, layout.n_bits // self.n_tables)
        return replace(layout, arrangement="buckets", n_tables=self.n_tables, key_bits=key_bits)

    @cached_property
    def _stretch(self) -> float:
        """The most that the hasher can lengthen a Euclidean distance; 0 if that is not known."""
        encoder = self.coder.encoder
        bounded = self.metric == "l2" and self.order == "qd" and self.exact_store
        if not (bounded and encoder and encoder is self.coder.query_encoder):
            return 0
        if [layer.kind for layer in encoder.layers] != ["affine"]:
            return 0
        return float(np.linalg.norm(encoder.layers[0].arguments["weights"], 2))

    def _scores_by_code(self, layout: Layout) -> bool:
        return not self.rescores or layout.n_bits >= FILTERING_CODE * layout.key_bits

    def stages(self, layout: Layout) -> Stages:
        if not self._scores_by_code(layout):
            return Stages(Stage("buckets", self._traits()), None)
        shortlist = super().stages(layout).rescoring if self.rescores else None
        return Stages(Stage("buckets_by_code", self._traits()), shortlist)

    def search(
        self, scope: Scope, queries: Matrix, goal: float, stages: CoreStages | None, max_rows: int
    ) -> Found:
        """Without stages, exactly `max_rows` rows are scored."""
        key_bits = scope.table.layout.key_bits
        by_code = not self.rescores or (stages is not None and stages[1] is not None)
        return _core.search_buckets(
            scope.snapshot,
            queries,
            self._projector(queries),
            _core.Keying(self.n_tables, key_bits),
            goal,
            stages,
            max_rows,
            self._n_threads(scope),
            hamming=self.order == "hamming",
            by_code=by_code,
            # A bucket's cost bounds its rows' code distances, and so their true ones.
            stop_factor=1 if by_code else self._stretch * math.sqrt(key_bits),
            distances=self._distances(scope, queries),
        )

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        return self.search(scope, queries, k, None, candidates)

    def costs(self, layout: Layout, sizes: Sizes) -> Costs:
        exact, candidate = self._true_distance_costs(sizes)
        # Tables are for lone queries, whose exact search waits on memory.
        exact = 4 * exact if self.rescores else sizes.n_rows * VISITING_NANOSECONDS
        row, kept = float(VISITING_NANOSECONDS), KEEPING_NANOSECONDS
        if not self._scores_by_code(layout):
            row, kept = row + candidate * sizes.n_eligible / sizes.n_rows, 0
        return bucket_costs(exact, PROBING_NANOSECONDS, row, kept, candidate, sizes)

    def describe(self, layout: Layout, k: int, work: Work) -> dict[str, Any]:
        n_rows = round(work.rows.mean())
        candidates = round(work.candidates.mean()) or n_rows
        return {"key_bits": layout.key_bits, "rows_visited": n_rows, "candidates": candidates}


LOOKUPS = {router.lookup: router for router in (ScanRouter, BucketRouter)}

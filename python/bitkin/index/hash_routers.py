"""Routing by a hasher's codes: scanning them all, or probing tables keyed on their first bits."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin._core import Budget, Shortlist
from bitkin.arguments import check_choice, check_count
from bitkin.encoder import check_not_negative
from bitkin.index import by_kernel
from bitkin.index.calibration import Effort, Probe, least_rank
from bitkin.index.coder import Coder
from bitkin.index.results import Found
from bitkin.index.router import Router, Scope, Sizes, exact_nanoseconds, rescoring_nanoseconds
from bitkin.matrices import Array, Matrix, to_float32
from bitkin.storage.layout import Layout
from bitkin.storage.vectors import unit_rows

KEEPING_NANOSECONDS = 100  # for each candidate that a scan keeps
VISITING_NANOSECONDS = 8  # for each row of a bucket, its share of the probing included
KERNEL_COST = 20  # of a kernel distance, relative to a Euclidean one
ROWS_PER_BUCKET = 10
ROWS_PER_FILTERED_BUCKET = 120  # a long code is scored 64 rows at a time, so fuller buckets pay
LONG_CODE_BITS = 64
MAX_TABLES = 64
FILTER_LOSS = 0.3  # the share of the allowed misses that is left to the whole code's ranking


@dataclass(frozen=True)
class ScanRouter(Router):
    """Its effort is (candidates,)."""

    coder: Coder
    metric: str
    order: str
    rescore: bool | str
    n_tables: int = 1
    exact_store: bool = True  # the stored rows are the very rows that were coded
    unit: bool = False  # the hasher learned from rows of length 1, so it gets only such rows
    live: Any = None  # after partial_fit, a LiveModel or its saved state

    lookup = "scan"
    effort_length = 1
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
        coder = self.coder.refitted(unit_rows(to_float32(rows)) if unit else rows, y)
        return replace(self, coder=coder, unit=unit, live=None)

    def layout(self, dim: int, n_rows: int) -> Layout:
        layout = Layout("l2" if self.metric == "kernel" else self.metric, dim, self.coder.n_bits)
        return self._arranged(layout, n_rows) if self.fitted else layout

    def _arranged(self, layout: Layout, n_rows: int) -> Layout:
        return replace(layout, arrangement="planes" if self.order == "hamming" else "blocks")

    def codes(self, rows: Matrix) -> Array:
        return self.coder.codes(unit_rows(rows) if self.unit else rows)

    def _projector(self, queries: Matrix) -> _core.Encoder | Array:
        if not self.unit:
            return self.coder.projector(queries)
        _core.check_values(queries)
        return self.coder.project_queries(unit_rows(queries))

    def _by_code(
        self, scope: Scope, queries: Matrix, goal: float, shortlist: Shortlist, effort: Effort
    ) -> Found:
        projector, hamming = self._projector(queries), self.order == "hamming"
        return _core.search_hashed(
            scope.snapshot,
            queries,
            projector,
            hamming,
            goal,
            shortlist,
            effort[-1],
            scope.n_threads,
        )

    def _rescored(
        self, scope: Scope, queries: Matrix, goal: float, shortlist: Shortlist, effort: Effort
    ) -> Found:
        if self.metric != "kernel":
            return self._by_code(scope, queries, goal, shortlist, effort)
        ids = self._by_code(scope, queries, effort[-1], Shortlist.NONE, effort)[1]
        distances = by_kernel.distances_to(self.coder.hasher, scope.table, queries, ids)
        return (
            (distances, ids)
            if shortlist == Shortlist.TRACE
            else by_kernel.select(distances, ids, goal)
        )

    def search(self, scope: Scope, queries: Matrix, goal: float, effort: Effort) -> Found:
        return self._rescored(scope, queries, goal, Shortlist.AND_TWINS, effort)

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        if not self.rescores:
            return self.exact(scope, queries, k)
        return self._rescored(scope, queries, k, Shortlist.FIRST, (candidates,))

    def exact(self, scope: Scope, queries: Matrix, goal: float) -> Found:
        if self.fitted and not self.rescores:
            return self._by_code(scope, queries, goal, Shortlist.NONE, (scope.table.n_rows, 0))
        if self.metric == "kernel":
            return by_kernel.search(self.coder.hasher, scope, queries, goal)
        return super().exact(scope, queries, goal)

    def _row_values(self, row_values: int) -> int:
        return KERNEL_COST * row_values if self.metric == "kernel" else row_values

    def _exact_nanoseconds(self, sizes: Sizes) -> float:
        n_read = sizes.n_eligible if self.metric == "kernel" else sizes.n_read
        return exact_nanoseconds(n_read, self._row_values(sizes.row_values))

    def _candidates_needed(
        self, scope: Scope, probe: Probe, recall: float, ks: list[int], visited: Effort
    ) -> dict[int, int]:
        def trace(queries: Matrix, n: int) -> Found:
            return self._rescored(scope, queries, n, Shortlist.TRACE, (*visited, n))

        values = self._row_values(probe.row_values)
        each = KEEPING_NANOSECONDS + rescoring_nanoseconds(1, values)
        most = min(probe.n_rows, int(exact_nanoseconds(probe.n_rows, values) / each), *visited)
        return probe.candidates_needed(trace, recall, most, ks)

    def calibrate(self, scope: Scope, probe: Probe, recall: float) -> dict[int, Effort]:
        needed = self._candidates_needed(scope, probe, recall, probe.ks, ())
        return {k: (candidates,) for k, candidates in needed.items()}

    def pays(self, effort: Effort | None, sizes: Sizes) -> bool:
        if not self.rescores:
            return False  # the scan by code is this index's exact search
        candidates, values = effort[-1] if effort else 1, self._row_values(sizes.row_values)
        scan = sizes.n_rows * self.coder.n_bits * (0.0004 if self.order == "hamming" else 0.001)
        cost = 3000 + scan + candidates * KEEPING_NANOSECONDS
        return cost + rescoring_nanoseconds(candidates, values) < self._exact_nanoseconds(sizes)

    def describe(self, effort: Effort, k: int, layout: Layout) -> dict[str, Any]:
        return {"candidates": effort[-1]}

    def state(self) -> dict[str, Any]:
        live = self.live.state() if hasattr(self.live, "state") else self.live
        return super().state() | {"lookup": self.lookup, "coder": self.coder.state, "live": live}

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "ScanRouter":
        settings: dict[str, Any] = saved | {"coder": Coder.from_state(saved["coder"])}
        return LOOKUPS[settings.pop("lookup")](**settings)


@dataclass(frozen=True)
class BucketRouter(ScanRouter):
    """Its effort is (rows to visit, candidates): the whole code picks these from among those."""

    lookup = "buckets"
    effort_length = 2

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

    def _probe(
        self,
        scope: Scope,
        queries: Matrix,
        goal: float,
        budget: Budget,
        shortlist: Shortlist | None,
        candidates: int = 0,
    ) -> Found:
        """With no shortlist, every row visited is rescored."""
        key_bits, by_code = scope.table.layout.key_bits, shortlist is not None
        # A bucket's cost bounds its rows' code distances, and through the hasher their true ones.
        stop_factor = 1 if by_code else self._stretch * math.sqrt(key_bits)
        return _core.search_buckets(
            scope.snapshot,
            queries,
            self._projector(queries),
            _core.Keying(self.n_tables, key_bits),
            self.order == "hamming",
            budget,
            by_code,
            stop_factor,
            goal,
            Shortlist.NONE if shortlist is None else shortlist,
            candidates,
            scope.n_threads,
        )

    def _by_code(
        self, scope: Scope, queries: Matrix, goal: float, shortlist: Shortlist, effort: Effort
    ) -> Found:
        budget = Budget(effort[0], whole_buckets=len(effort) > 1)
        return self._probe(scope, queries, goal, budget, shortlist, effort[-1])

    def search(self, scope: Scope, queries: Matrix, goal: float, effort: Effort) -> Found:
        if not self.rescores:
            return self._by_code(scope, queries, goal, Shortlist.NONE, effort)
        if effort[-1] >= effort[0] and self.metric != "kernel":
            return self._probe(scope, queries, goal, Budget(effort[0]), None)
        return super().search(scope, queries, goal, effort)

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        if not self.rescores:
            return self._by_code(scope, queries, k, Shortlist.NONE, (candidates,))
        if self.metric == "kernel":
            return super().search_first(scope, queries, k, candidates)
        return self._probe(scope, queries, k, Budget(candidates, whole_buckets=False), None)

    def calibrate(self, scope: Scope, probe: Probe, recall: float) -> dict[int, Effort]:
        layout = scope.table.layout
        ranks, _ = _core.bucket_ranks(
            scope.snapshot,
            probe.queries,
            self._projector(probe.queries),
            _core.Keying(self.n_tables, layout.key_bits),
            self.order == "hamming",
            Budget(probe.n_rows // 2),
            probe.positions(scope.snapshot),
        )
        filters = self.rescores and layout.n_bits > layout.key_bits
        efforts: dict[int, Effort] = {}
        for k in probe.ks:
            if (rows := least_rank(ranks[:, :k], recall)) is None:
                break
            efforts[k] = max(rows, k), max(rows, k)
            more = least_rank(ranks[:, :k], recall + FILTER_LOSS * (1 - recall))
            if filters and more is not None:
                needed = self._candidates_needed(scope, probe, recall, [k], (max(more, k),))
                if needed and needed[k] < rows / 4:
                    efforts[k] = more, needed[k]
        return efforts

    def pays(self, effort: Effort | None, sizes: Sizes) -> bool:
        rows, candidates = effort or (1, 1)
        cost = 3000 + rows * VISITING_NANOSECONDS * sizes.n_rows / max(1, sizes.n_eligible)
        if not self.rescores:
            return cost < sizes.n_rows * VISITING_NANOSECONDS
        values = self._row_values(sizes.row_values)
        # Tables are for lone queries, whose exact search waits on memory.
        return cost + rescoring_nanoseconds(candidates, values) < 4 * self._exact_nanoseconds(sizes)

    def describe(self, effort: Effort, k: int, layout: Layout) -> dict[str, Any]:
        return {"key_bits": layout.key_bits, "rows_visited": effort[0], "candidates": effort[1]}


LOOKUPS = {router.lookup: router for router in (ScanRouter, BucketRouter)}

"""The default index for embeddings: learned cells, binary codes of the offsets, and rescoring."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.calibration import N_QUERIES, Effort, Plan, Probe, least_rank
from bitkin.index.cell_learning import HASTY, THOROUGH, cell_count, learn_cells
from bitkin.index.results import Found
from bitkin.index.router import Router, Scope, Sizes, exact_nanoseconds
from bitkin.matrices import Array, Matrix, dense_sample
from bitkin.storage.layout import Layout
from bitkin.storage.table import Table
from bitkin.storage.vectors import STORES, unit_rows

REACH_UNIT = 1e-4  # efforts are whole numbers
CODE_LOSSES = (0.45, 0.2, 0.08)  # shares of the allowed misses that may be left to the codes
MOST_EMPTY_CELLS = 0.02
MANY_CANDIDATES = 1000  # past this, a trial takes too long for a gain of a few percent


@dataclass(frozen=True)
class CellRouter(Router):
    """Its effort is (reach, the rows that it typically scans, candidates)."""

    metric: str
    random_state: int | None
    learned: dict[str, Any] | None = None

    effort_length = 3
    least_rows = 2000
    most_features = 8192
    may_refuse_rows = shows_codes = False
    care = THOROUGH

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("l2", "cosine", "ip"))
        if self.random_state is not None:
            check_count("random_state", self.random_state, least=0)

    @property
    def fitted(self) -> bool:
        return self.learned is not None

    @property
    def n_features(self) -> int | None:
        return len(self.learned["mean"]) if self.learned else None

    @cached_property
    def _coder(self) -> _core.CellCoder:
        assert self.learned is not None
        return _core.CellCoder(
            _core.Schema(self.metric, 0, len(self.learned["mean"])), **self.learned
        )

    def suits(self, table: Table) -> bool:
        """A query whose cells are all empty is searched exactly."""
        if self.learned is None or not table.segments:
            return True
        sizes = np.sum([np.diff(s.arranged["cell_starts"]) for s in table.segments], axis=0)
        return bool((sizes == 0).mean() <= MOST_EMPTY_CELLS)

    def sample_size(self, n_rows: int) -> int:
        return max(self.care.pca_rows, self.care.rows_per_cell * cell_count(n_rows))

    def learn(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        rng = np.random.default_rng(self.random_state)
        sample = dense_sample(rows, self.sample_size(n_rows), rng)
        sample = np.asarray(unit_rows(sample)) if self.metric == "cosine" else sample
        return replace(self, learned=learn_cells(sample, n_rows, self.care, rng))

    def layout(self, dim: int, n_rows: int) -> Layout:
        if self.learned is None:
            return Layout(self.metric, dim)
        return Layout(
            self.metric,
            dim,
            8 * self._coder.row_bytes,
            "cells",
            n_cells=len(self.learned["centres"]),
        )

    def codes(self, rows: Matrix) -> Array:
        return self._coder.encode(rows)

    def search(
        self, scope: Scope, queries: Matrix, goal: float, effort: Effort, trace: bool = False
    ) -> Found:
        reach, n_scanned, candidates = effort
        return _core.search_cells(
            scope.snapshot,
            self._coder,
            queries,
            goal,
            reach * REACH_UNIT,
            n_scanned,
            candidates,
            trace,
            scope.n_threads,
        )

    def calibrate(self, scope: Scope, probe: Probe, recall: float) -> dict[int, Effort]:
        cells, sizes = _cells_of_rows(scope)
        reaches = np.ceil(self._coder.reaches(probe.queries) / REACH_UNIT)
        needed = np.take_along_axis(reaches, cells[probe.positions(scope.snapshot)], axis=1)

        def visits(k: int) -> Iterator[tuple[int, int]]:
            """Ever shorter reaches, each with the rows that it typically scans."""
            for loss in CODE_LOSSES:
                if (reach := least_rank(needed[:, :k], recall + loss * (1 - recall))) is not None:
                    n_scanned = ((reaches <= reach).sum(axis=0) @ sizes) / probe.n_queries
                    yield reach + 1, 1 + int(n_scanned)

        efforts: dict[int, Effort] = {}
        candidates = 0
        for k in probe.ks:
            if (best := self._cheapest(scope, probe, recall, k, visits(k), candidates)) is None:
                break
            efforts[k], candidates = best, best[2]
        return efforts

    def _cheapest(
        self,
        scope: Scope,
        probe: Probe,
        recall: float,
        k: int,
        visits: Iterator[tuple[int, int]],
        candidates: int,
    ) -> Effort | None:
        """A shorter reach needs more candidates, and can afford only as many as it spares.

        `candidates` were needed for a smaller k, which says where to start looking.
        """
        best, most = None, probe.n_rows // 8
        for visit in visits:
            affordable = most
            if best:
                spared = self._costs[1] * (best[1] - visit[1])
                affordable = candidates + int(spared / _candidate_nanoseconds(probe.row_values))
                if MANY_CANDIDATES < affordable < 1.05 * candidates:
                    continue
            trace = partial(self._trace, scope, visit)
            first = max(60 + 4 * k, 2 * candidates)
            found = probe.candidates_needed(trace, recall, min(most, affordable), [k], first)
            if not found:
                break
            best, candidates = (*visit, found[k]), found[k]
        return best

    def _trace(self, scope: Scope, visit: tuple[int, int], queries: Matrix, n: int) -> Found:
        return self.search(scope, queries, n, (*visit, n), trace=True)

    def filtered_effort(self, plan: Plan, k: int, n_rows: int, n_eligible: int) -> Effort | None:
        """The allowed neighbours lie as far off as those of a larger k, but have as few rivals."""
        wide, own = plan.effort(math.ceil(k * n_rows / n_eligible), n_rows), plan.effort(k, n_rows)
        return wide and own and (wide[0], wide[1], max(own[2], 1 + wide[2] * n_eligible // n_rows))

    @cached_property
    def _costs(self) -> tuple[float, float]:
        """Nanoseconds to route a query, and to scan a row."""
        assert self.learned is not None
        routing = 0.012 * self.learned["axes"].size + 0.003 * self.learned["centres"].size
        return 1500 + routing, 0.0015 * len(self.learned["bits"])

    def _nanoseconds(self, effort: Effort, row_values: int) -> float:
        routing, scanning = self._costs
        return routing + scanning * effort[1] + effort[2] * _candidate_nanoseconds(row_values)

    def pays(self, effort: Effort | None, sizes: Sizes) -> bool:
        return self._nanoseconds(effort or (1, 1, 1), sizes.row_values) < exact_nanoseconds(
            sizes.n_read, sizes.row_values
        )

    def describe(self, effort: Effort, k: int, layout: Layout) -> dict[str, Any]:
        assert self.learned is not None
        shape = {
            "cells": layout.n_cells,
            "axes": len(self.learned["spreads"]),
            "bits": len(self.learned["bits"]),
        }
        return shape | {"rows_scanned": effort[1], "candidates": effort[2]}

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> Self:
        return cls(**saved)


class GraphRouter(CellRouter):
    """For about one query a row, all at one k, where thorough learning would take longer than the
    searching that it spares. Recall is measured all the same, on fewer rows and so with a wider
    margin. It is saved as a plain CellRouter."""

    care = HASTY

    def probing(self, k: int) -> tuple[int, set[int]]:
        return min(N_QUERIES, max(250, 4000 // k)), {k}


def _candidate_nanoseconds(row_values: int) -> float:
    return 70 + 0.13 * row_values


def _cells_of_rows(scope: Scope) -> tuple[Array, Array]:
    """The cell at each position of the snapshot, and each cell's size."""
    table = scope.table
    cells = np.concatenate(
        [
            segment.codes(table.layout)["codes"][:, :4].copy().view(np.uint32).ravel()
            for segment in table.segments
        ]
    )
    return cells, np.bincount(cells, minlength=table.layout.n_cells)


class VectorIndex(ApproximateIndex):
    """Fast search of dense vectors, with nothing to tune.

    metric: "l2", "cosine" or "ip".
    recall: the share of the true neighbours that searches find, on average, for queries like the
        rows. The index measures this on its own rows and keeps to it as they change. With 1, or
        with few rows, it searches exactly.
    store: how the rows are kept for rescoring: "float32", "float16" or "int8".
    """

    __slots__ = ()
    kind = "VectorIndex"
    router_class = CellRouter

    def __init__(
        self,
        metric: str = "l2",
        *,
        recall: float = 0.95,
        store: str = "float32",
        random_state: int | None = 0,
    ) -> None:
        self._start_empty(
            CellRouter(metric, random_state), check_choice("store", store, list(STORES)), recall
        )

    @property
    def metric(self) -> str:
        return self._state[0].layout.metric

    def __repr__(self) -> str:
        return f"<VectorIndex(metric={self.metric!r}, recall={self.recall}) of {len(self):,} rows>"

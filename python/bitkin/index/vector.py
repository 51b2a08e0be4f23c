"""The default index for embeddings: learned cells, binary codes of the offsets, and rescoring."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.cell_learning import HASTY, THOROUGH, cell_count, learn_cells
from bitkin.index.results import Found
from bitkin.index.router import (
    CALIBRATION_QUERIES,
    CoreStages,
    Costs,
    Router,
    Scope,
    Sizes,
    exact_nanoseconds,
)
from bitkin.index.stopping import Stage, Stages, Work
from bitkin.matrices import Array, Matrix, dense_sample
from bitkin.storage.layout import Layout
from bitkin.storage.table import Table
from bitkin.storage.vectors import STORES, unit_rows

MOST_EMPTY_CELLS = 0.02


@dataclass(frozen=True)
class CellRouter(Router):
    """Probes the cells of the nearest centres, and rescores the best estimates in them."""

    metric: str
    random_state: int | None
    learned: dict[str, Any] | None = None

    least_rows = 2000
    most_features = 8192
    normalizes = True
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

    @property
    def can_move_origin(self) -> bool:
        return self.metric == "l2" and not self.fitted

    def unfitted(self) -> Self:
        return replace(self, learned=None)

    @cached_property
    def _coder(self) -> _core.CellCoder:
        assert self.learned is not None
        return _core.CellCoder(
            _core.Schema(self.metric, 0, len(self.learned["mean"])), **self.learned
        )

    def suits(self, table: Table) -> bool:
        """Empty cells take up probes, and leave the others crowded."""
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

    def stages(self, layout: Layout) -> Stages:
        return self._stages

    @cached_property
    def _stages(self) -> Stages:
        assert self.learned is not None
        traits = self.metric == "ip", 0, 0
        # A typical row's squared distance from its centre.
        unit = float(np.square(self.learned["spreads"]).sum()) + self.learned["outside"]
        return Stages(Stage("cells", traits, unit), Stage("cell_shortlist", traits, unit))

    def search(
        self, scope: Scope, queries: Matrix, goal: float, stages: CoreStages, max_rows: int
    ) -> Found:
        return _core.search_cells(
            scope.snapshot, self._coder, queries, goal, stages, scope.n_threads
        )

    def costs(self, layout: Layout, sizes: Sizes) -> Costs:
        assert self.learned is not None
        routing = 0.012 * self.learned["axes"].size + 0.003 * self.learned["centres"].size
        exact, probe = exact_nanoseconds(sizes.n_read, sizes.row_values), 20
        row = 0.0015 * len(self.learned["bits"])
        max_probes = int(exact / (probe + row * sizes.n_rows / layout.n_cells)) + 1
        candidate = 70 + 0.13 * sizes.row_values
        return Costs(exact, 1500 + routing, probe, row, 15, candidate, max_probes, sizes.n_rows)

    def describe(self, layout: Layout, k: int, work: Work) -> dict[str, Any]:
        assert self.learned is not None
        return {
            "cells": layout.n_cells,
            "axes": len(self.learned["spreads"]),
            "bits": len(self.learned["bits"]),
            "rows_scanned": round(work.rows.mean()),
        } | super().describe(layout, k, work)

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> Self:
        return cls(**saved)


class GraphRouter(CellRouter):
    """For about one query a row, all at one k, where thorough learning would take longer than the
    searching that it spares. Recall is measured all the same, on fewer rows and so with a wider
    margin. It is saved as a plain CellRouter."""

    care = HASTY

    def calibration_sizes(self, k: int) -> tuple[int, set[int]]:
        return min(CALIBRATION_QUERIES, max(250, 4000 // k)), {k}


class VectorIndex(ApproximateIndex):
    """Fast search of dense vectors, with nothing to tune.

    metric: "l2", "cosine" or "ip".
    recall: the share of the true neighbours that searches find, on average. Each query searches on
        until its own results say that it has them. With 1, or with few rows, search is exact.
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

"""Search of float rows through any hasher's codes."""

import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from bitkin import _core
from bitkin._core import Shortlist
from bitkin.arguments import check_choice, check_count
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.calibration import Effort, Probe
from bitkin.index.coder import Coder
from bitkin.index.results import Neighbors
from bitkin.index.router import Router, exact_nanoseconds, rescoring_nanoseconds
from bitkin.matrices import Array, Matrix, MatrixLike, to_float32
from bitkin.storage.layout import Layout
from bitkin.storage.table import MAX_ROWS
from bitkin.storage.vectors import STORES, unit_rows

NANOSECONDS_PER_CANDIDATE = 100  # to keep it during a scan


@dataclass(frozen=True)
class HashRouter(Router):
    coder: Coder
    metric: str
    order: str
    rescore: bool | str
    unit: bool = False  # the hasher learned from rows of length 1, so it gets only such rows

    setting_names = ("candidates",)

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("l2", "cosine", "ip"))
        check_choice("order", self.order, ("qd", "hamming"))
        check_choice("rescore", self.rescore, ("auto", True, False))

    @cached_property
    def fitted(self) -> bool:  # type: ignore[override]
        return self.coder.n_bits > 0

    @cached_property
    def n_features(self) -> int | None:  # type: ignore[override]
        return self.coder.n_features

    @cached_property
    def rescores(self) -> bool:  # type: ignore[override]
        return not self.coder.ranks_by_code if self.rescore == "auto" else bool(self.rescore)

    def check_can_learn_alone(self) -> None:
        if self.coder.needs_labels:
            name = type(self.coder.hasher).__name__
            raise ValueError(f"{name} learns from labels; call index.fit(X, y) before add")

    def sample_size(self, n_rows: int) -> int:
        return 100_000

    def learn(self, rows: Matrix, y: Any, n_rows: int, recall: float) -> Self:
        unit = self.metric == "cosine"
        coder = self.coder.refitted(unit_rows(to_float32(rows)) if unit else rows, y)
        return replace(self, coder=coder, unit=unit)

    def layout(self, dim: int, n_rows: int) -> Layout:
        if not self.fitted:
            return Layout(self.metric, dim)
        arrangement = "planes" if self.order == "hamming" else "blocks"
        return Layout(self.metric, dim, self.coder.n_bits, arrangement)

    def codes(self, rows: Matrix) -> Array:
        return self.coder.codes(unit_rows(rows) if self.unit else rows)

    def _scan(
        self,
        snapshot: _core.Snapshot,
        queries: Matrix,
        goal: float,
        shortlist: Shortlist,
        candidates: int,
        n_threads: int,
    ) -> tuple[Array, ...]:
        projector: _core.Encoder | Array
        if self.unit:
            _core.check_values(queries)
            projector = self.coder.project_queries(unit_rows(queries))
        else:
            projector = self.coder.projector(queries)
        hamming = self.order == "hamming"
        return _core.search_hashed(
            snapshot, queries, projector, hamming, goal, shortlist, candidates, n_threads
        )

    def search(
        self, snapshot: _core.Snapshot, queries: Matrix, goal: float, effort: Effort, n_threads: int
    ) -> tuple[Array, ...]:
        return self._scan(snapshot, queries, goal, Shortlist.AND_TWINS, effort[-1], n_threads)

    def search_first(
        self, snapshot: _core.Snapshot, queries: Matrix, k: int, candidates: int, n_threads: int
    ) -> tuple[Array, ...]:
        if not self.rescores:
            return self.exact(snapshot, queries, k, n_threads)
        return self._scan(snapshot, queries, k, Shortlist.FIRST, candidates, n_threads)

    def exact(
        self, snapshot: _core.Snapshot, queries: Matrix, goal: float, n_threads: int
    ) -> tuple[Array, ...]:
        if self.rescores or not self.fitted:
            return super().exact(snapshot, queries, goal, n_threads)
        return self._scan(snapshot, queries, goal, Shortlist.NONE, 0, n_threads)

    def calibrate(self, snapshot: _core.Snapshot, probe: Probe, recall: float) -> dict[int, Effort]:
        def trace(queries: Matrix, n: int) -> tuple[Array, ...]:
            return self._scan(snapshot, queries, n, Shortlist.TRACE, n, 0)

        dim = self.n_features or 0
        each = NANOSECONDS_PER_CANDIDATE + rescoring_nanoseconds(1, dim)
        most = min(probe.n_rows, int(exact_nanoseconds(probe.n_rows, min(dim, 2000)) / each))
        return {k: (n,) for k, n in probe.candidates_needed(trace, recall, most).items()}

    def nanoseconds(self, effort: Effort, n_rows: int, n_eligible: int, row_values: int) -> float:
        if not self.rescores:
            return float("inf")  # the scan by code is this index's exact search
        scan = n_rows * self.coder.n_bits * (0.0004 if self.order == "hamming" else 0.001)
        keeping = effort[-1] * NANOSECONDS_PER_CANDIDATE
        return 3000 + scan + keeping + rescoring_nanoseconds(effort[-1], row_values)

    def state(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"coder": self.coder.state}

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> Self:
        return replace(cls(**saved), coder=Coder.from_state(saved["coder"]))


class HashIndex(ApproximateIndex):
    """Search dense or CSR rows by a hasher's codes, then rescore the best by the true metric.

    hasher: any hasher. One that is fitted is copied and kept as it is. Otherwise the index
        searches exactly until it has 256 rows, fits it, and fits it again as the rows double.
    metric: "l2", "cosine" or "ip".
    lookup: "scan" reads every code.
    order: "qd" ranks codes by quantization distance, the float query against the stored bits.
        "hamming" ranks by differing bits, which scans faster and needs more candidates.
    rescore: False ranks by code and returns code distances. "auto" does so for hashers that learn
        a similarity of their own.
    recall: the share of the true neighbours that a search aims to find.
    store: what rescoring reads: "float32", "float16" or "int8". None keeps codes alone.
    """

    __slots__ = ()
    kind = "HashIndex"
    router_class = HashRouter

    def __init__(
        self,
        hasher: Any,
        metric: str = "l2",
        *,
        lookup: str = "scan",
        order: str = "qd",
        n_tables: int = 1,
        rescore: bool | str = "auto",
        recall: float = 0.95,
        store: str | None = "float32",
    ) -> None:
        check_choice("lookup", lookup, ("scan",))
        check_count("n_tables", n_tables, most=1)
        check_choice("store", store, [*STORES, None])
        router = HashRouter(Coder.of(copy.deepcopy(hasher)), metric, order, rescore)
        if store is None:
            if rescore is True:
                raise ValueError("rescore=True needs the rows, but store=None keeps only codes")
            router = replace(router, rescore=False)
        self._start_empty(router, store, recall)

    @property
    def _router(self) -> HashRouter:
        return self._state[1].router  # type: ignore[return-value]

    @property
    def hasher(self) -> Any:
        """A copy of the hasher that made the stored codes."""
        return copy.deepcopy(self._router.coder.hasher)

    @property
    def metric(self) -> str:
        return self._router.metric

    def __repr__(self) -> str:
        hasher = self._router.coder.hasher
        return f"<HashIndex({hasher!r}, metric={self.metric!r}) of {len(self):,} rows>"

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: Any = None,
        n_threads: int | None = None,
        candidates: int | None = None,
    ) -> Neighbors:
        """Each query's min(k, eligible rows) nearest rows, ordered by (distance, id).

        `candidates` rescores that many rows, at least k, in code order. Without it, the index
        rescores as many as its recall needs. A lone query gives 1-D results. `allow` lists the ids
        that may be returned, and `n_threads` caps the threads.
        """
        if candidates is not None:
            candidates = min(check_count("candidates", candidates), MAX_ROWS)
        return self._nearest(Q, k, allow, n_threads, candidates)

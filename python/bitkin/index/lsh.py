"""p-stable locality-sensitive hashing, for any l_p distance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count, check_number, check_positive
from bitkin.blas import reserve_scipy_blas
from bitkin.encoder import Encoder, affine
from bitkin.index import stable
from bitkin.index.candidate import CandidateIndex
from bitkin.index.lsh_model import MAX_HASHES, PROBE_NANOSECONDS, DistanceModel, Sample, Settings
from bitkin.index.results import Found
from bitkin.index.router import (
    CoreStages,
    Costs,
    Router,
    Scope,
    Sizes,
    bucket_costs,
    rescoring_nanoseconds,
)
from bitkin.index.stopping import Stage, Stages, Work
from bitkin.matrices import Array, Matrix, dense_sample, row_blocks, take_rows
from bitkin.storage.layout import Layout

MAX_TABLES = 1024


class Prediction(NamedTuple):
    recall: float
    share_scanned: float  # of the rows, for each query


@dataclass(frozen=True)
class StableRouter(Router):
    """Probes each table's buckets in turn, and rescores every row in them."""

    p: float
    given: tuple[int | None, int | None, float | None]
    random_state: int | None
    settings: Settings | None = None
    distances: DistanceModel | None = None
    layers: Any = ()

    follows_recall = True

    def __post_init__(self) -> None:
        if not 0 < check_number("p", self.p) <= 2:
            raise ValueError(f"p must be above 0 and at most 2, not {self.p}")
        n_tables, n_hashes, width = self.given
        if n_tables is not None:
            check_count("n_tables", n_tables, most=MAX_TABLES)
        if n_hashes is not None:
            check_count("n_hashes", n_hashes, most=MAX_HASHES)
        if width is not None:
            check_positive("width", width)
        if self.random_state is not None:
            check_count("random_state", self.random_state, least=0)

    @property
    def most_features(self) -> int:  # type: ignore[override]
        """An l_p distance grows as features ** (1 / p), and must fit float32."""
        return min(1 << 16, int(1e22**self.p))

    @property
    def fitted(self) -> bool:
        return self.settings is not None

    @property
    def n_features(self) -> int | None:
        return self._encoder.n_features if self.fitted else None

    @property
    def can_move_origin(self) -> bool:
        return not self.fitted

    def unfitted(self) -> Self:
        return replace(self, settings=None, distances=None, layers=())

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.layers)

    @cached_property
    def _keying(self) -> _core.Keying:
        assert self.settings is not None
        return _core.Keying(self.settings.n_tables, self.settings.n_hashes, self.p)

    def sample_size(self, n_rows: int) -> int:
        return 300_000 if self.p in (1, 2) else 10_000  # other powers are slow to take

    def learn(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        reserve_scipy_blas()
        rng = np.random.default_rng(self.random_state)
        rows, dim = dense_sample(rows, self.sample_size(n_rows), rng), rows.shape[1]
        if len(rows) < 2:
            raise ValueError("X has 1 row; choosing the settings takes the distances between rows")
        sample = Sample(self._bare_layout(dim), rows, rng)
        distances = DistanceModel.fit(sample, n_rows)
        settings = n_tables, n_hashes, width = distances.choose(self.given, recall, k, n_rows, dim)
        weights = stable.typical_draw(
            self.p, sample.neighbour_gaps() / width, n_tables, n_hashes, rng
        )
        centre, offsets = rows.mean(axis=0, dtype=np.float64), rng.random(n_tables * n_hashes)
        layer = affine((weights / width).clip(-1e18, 1e18), centre, offsets)
        return replace(self, settings=settings, distances=distances, layers=[layer])

    def _bare_layout(self, dim: int) -> Layout:
        return Layout("l2" if self.p == 2 else "lp", dim, p=self.p)

    def layout(self, dim: int, n_rows: int) -> Layout:
        if self.settings is None:
            return self._bare_layout(dim)
        n_tables = self.settings.n_tables
        return replace(
            self._bare_layout(dim),
            arrangement="keys",
            n_bits=32 * n_tables,
            n_tables=n_tables,
            key_bits=32,
        )

    def codes(self, rows: Matrix) -> Array:
        blocks = row_blocks(rows, most_rows=max(1, (1 << 22) // self._encoder.n_bits))
        keys = [self._keying.home_keys(self._encoder.project(take_rows(rows, b))) for b in blocks]
        return np.concatenate(keys).astype(">u4").view(np.uint8)

    def stages(self, layout: Layout) -> Stages:
        assert self.settings is not None
        n_tables, n_hashes, width = self.settings
        # Rows this far apart share a bucket with a chance that is much the same for any settings.
        unit = width / n_hashes ** (1 / min(self.p, 1))
        unit = min(unit**2 if self.p == 2 else unit, 1e38)
        return Stages(Stage("stable_buckets", (0, max(self.p, 1), math.log2(n_tables)), unit), None)

    def search(
        self, scope: Scope, queries: Matrix, goal: float, stages: CoreStages | None, max_rows: int
    ) -> Found:
        return _core.search_buckets(
            scope.snapshot,
            queries,
            self._encoder.native,
            self._keying,
            goal,
            stages,
            max_rows,
            scope.n_threads,
        )

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        return self.search(scope, queries, k, None, candidates)

    def predict(self, n_probes: int, k: int) -> Prediction:
        assert self.settings is not None
        assert self.distances is not None
        reserve_scipy_blas()
        # The model gives each table a whole number of probes; the search shares them out freely.
        fewer, rest = divmod(max(n_probes, self.settings.n_tables), self.settings.n_tables)
        weights = [self.settings.n_tables - rest, rest]
        both = [
            (
                self.distances.recall(self.settings, n, k),
                self.distances.share_scanned(self.settings, n),
            )
            for n in (fewer, fewer + 1)
        ]
        return Prediction(*np.average(both, axis=0, weights=weights).tolist())

    def costs(self, layout: Layout, sizes: Sizes) -> Costs:
        candidate = rescoring_nanoseconds(1, sizes.row_values)
        # Tables are for lone queries, whose exact search reads rows nearly as slowly as rescoring.
        exact, row = (
            0.8 * sizes.n_eligible * candidate,
            3 + candidate * sizes.n_eligible / sizes.n_rows,
        )
        return bucket_costs(exact, PROBE_NANOSECONDS, row, 0, candidate, sizes)

    def describe(self, layout: Layout, k: int, work: Work) -> dict[str, Any]:
        assert self.settings is not None
        n_probes = round(work.probes.mean())
        predicted = {
            f"predicted_{name}": v for name, v in self.predict(n_probes, k)._asdict().items()
        }
        work_done = {"probes": n_probes, "candidates": round(work.rows.mean())}
        return self.settings._asdict() | work_done | predicted

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "StableRouter":
        router = cls(**saved)
        if router.settings is None or router.distances is None:
            return router
        settings, distances = Settings(*router.settings), DistanceModel(*router.distances)
        check_positive("width", settings.width)
        shapes = distances.pairs.ndim, distances.neighbours.ndim
        if (distances.p, *shapes) != (
            router.p,
            1,
            2,
        ) or not distances.pairs.size * distances.neighbours.size:
            raise ValueError("the model of distances is impossible")
        router = replace(router, settings=settings, distances=distances)
        router.codes(np.zeros((1, router._encoder.n_features), np.float32))  # the shapes must agree
        return router


class LSHIndex(CandidateIndex):
    """Tables keyed on h(x) = floor((a.x + b) / width), with exact rescoring by the l_p distance.

    Each of `n_tables` tables joins `n_hashes` such functions, with p-stable `a`: Gaussian for p=2
    and Cauchy for p=1. A query probes buckets in order of how near it lies to their walls, until
    it has its `recall`. Settings left as None are chosen by a model of the data's
    distances, and chosen again as the rows double.
    """

    __slots__ = ()
    kind = "LSHIndex"
    router_class = StableRouter

    def __init__(
        self,
        p: float = 2.0,
        *,
        recall: float = 0.9,
        n_tables: int | None = None,
        n_hashes: int | None = None,
        width: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        router = StableRouter(p, (n_tables, n_hashes, width), random_state)
        self._start_empty(router, "float32", recall)

    @property
    def _router(self) -> StableRouter:
        return self._state[1].router  # type: ignore[return-value]

    @property
    def p(self) -> float:
        return self._router.p

    @property
    def n_tables(self) -> int | None:
        """As given or chosen, like `n_hashes` and `width`. None until the index has chosen."""
        return (self._router.settings or self._router.given)[0]

    @property
    def n_hashes(self) -> int | None:
        return (self._router.settings or self._router.given)[1]

    @property
    def width(self) -> float | None:
        return (self._router.settings or self._router.given)[2]

    def predict(self, k: int = 10) -> Prediction:
        """The model's recall and cost for a typical query's search."""
        table, model = self._state
        k = check_count("k", k)
        assert isinstance(model.router, StableRouter)
        if model.effort(table, k) is None:
            return Prediction(1.0, 1.0)
        return model.router.predict(round(model.plan.setting(k, model.recall).probes), k)

    def __repr__(self) -> str:
        return f"<LSHIndex(p={self.p}) of {len(self):,} rows>"

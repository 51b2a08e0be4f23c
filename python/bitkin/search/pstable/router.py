"""Multi-probe search (Lv et al., 2007) of p-stable hash tables (Datar et al., 2004)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin._utils.blas import reserve_scipy_blas
from bitkin._utils.checks import check_count, check_number, check_positive, check_seed
from bitkin._utils.matrices import Array, Matrix, dense_sample, row_blocks, take_rows
from bitkin._utils.metrics import L2, LP
from bitkin.codes.encoder import Encoder, affine
from bitkin.search import costs
from bitkin.search.pstable.collisions import Settings, typical_draw
from bitkin.search.pstable.distance_model import MAX_HASHES, DistanceModel, Given, Sample
from bitkin.search.pstable.short_codes import ShortCodeSettings, choose_short_code
from bitkin.search.results import Goal, Results
from bitkin.search.router import Router, Scope, Traits
from bitkin.search.stopping import Limits, SearchStats, Stage, Stages
from bitkin.storage.layout import Layout

MAX_TABLES = 1024


class Prediction(NamedTuple):
    """What `LSHIndex.predict` returns.

    Attributes
    ----------
    recall : float
        The share of a typical query's neighbours that its probes hold.
    share_scanned : float
        The share of all rows that its probes hold.

    Examples
    --------
    >>> import bitkin
    >>> bitkin.LSHIndex().predict()  # an index with few rows searches exactly
    Prediction(recall=1.0, share_scanned=1.0)
    """

    recall: float
    share_scanned: float


@dataclass(frozen=True)
class PStableRouter(Router):
    """Probes each table's buckets in turn, and rescores the rows that short codes leave."""

    p: float
    given: Given
    random_state: int | None
    settings: Settings | None = None
    distances: DistanceModel | None = None
    layers: Any = ()
    short_code: ShortCodeSettings | None = None

    def __post_init__(self) -> None:
        if not 0 < check_number("p", self.p) <= 2:
            raise ValueError(f"p must be above 0 and at most 2, not {self.p}")
        n_tables, n_hashes, width = (1 if value is None else value for value in self.given)
        check_count("n_tables", n_tables, max_value=MAX_TABLES)
        check_count("n_hashes", n_hashes, max_value=MAX_HASHES)
        check_positive("width", width)
        check_seed(self.random_state)

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            is_trained=self.settings is not None,
            n_features=self._encoder.n_features if self.settings else None,
            shift_invariant=True,
            # An l_p distance grows as features ** (1 / p), and must fit float32.
            max_features=min(1 << 16, int(1e22**self.p)),
            retrains_for_recall=True,
            scans_buffer=True,
        )

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.layers)

    @cached_property
    def _keying(self) -> _core.Keying:
        assert self.settings is not None
        return _core.Keying(self.settings.n_tables, self.settings.n_hashes, self.p)

    @cached_property
    def _short_codes(self) -> _core.ShortCodes | None:
        return _core.ShortCodes(**self.short_code, p=self.p) if self.short_code else None

    def sample_size(self, n_rows: int) -> int:
        return 300_000 if self.p in (1, 2) else 10_000  # other powers are slow to compute

    def train(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        reserve_scipy_blas()
        rng = np.random.default_rng(self.random_state)
        rows, dim = dense_sample(rows, self.sample_size(n_rows), rng), rows.shape[1]
        if len(rows) < 2:
            raise ValueError("X has 1 row; choosing the settings takes the distances between rows")
        sample = Sample(replace(self, settings=None).layout(dim, n_rows), rows, rng)
        distances = DistanceModel.fit(sample, n_rows)
        short_code = choose_short_code(sample, n_rows)
        row_cost = costs.pstable_row(dim, short_code is not None)
        settings = distances.choose(self.given, recall, k, n_rows, dim, row_cost)
        n_tables, n_hashes, width = settings
        weights = typical_draw(self.p, sample.neighbour_gaps() / width, n_tables, n_hashes, rng)
        mean, offsets = rows.mean(axis=0, dtype=np.float64), rng.random(n_tables * n_hashes)
        layer = affine((weights / width).clip(-1e18, 1e18), mean, offsets)
        learned = replace(self, settings=settings, distances=distances, layers=[layer])
        return replace(learned, short_code=short_code)

    def layout(self, dim: int, n_rows: int) -> Layout:
        metric = L2 if self.p == 2 else LP
        if self.settings is None:
            return Layout(metric, dim, p=self.p)
        n_tables = self.settings.n_tables
        n_bits = 32 * n_tables + (8 * self._short_codes.n_bytes if self._short_codes else 0)
        return Layout(metric, dim, n_bits, "keys", n_tables, key_bits=32, p=self.p)

    def encode(self, rows: Matrix) -> Array:
        encoder, blocks = self._encoder, row_blocks(rows, (1 << 22) // self._encoder.n_bits)
        keys = [self._keying.hash_keys(encoder.native.project(take_rows(rows, b))) for b in blocks]
        codes = np.concatenate(keys, dtype=">u4").view(np.uint8)
        return np.hstack([codes, self._short_codes.encode(rows)]) if self._short_codes else codes

    def stages(self, layout: Layout) -> Stages:
        assert self.settings is not None
        n_tables, n_hashes, width = self.settings
        # Rows this far apart share a bucket with a chance that is much the same for any settings.
        unit = width / n_hashes ** (1 / min(self.p, 1))
        unit = min(unit**2 if self.p == 2 else unit, 1e38)
        return Stages(Stage("stable_buckets", (0, max(self.p, 1), math.log2(n_tables)), unit), None)

    def costs(self, layout: Layout, sizes: costs.Sizes) -> costs.Costs:
        return costs.pstable(sizes, self.p, self.short_code is not None)

    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        given = queries, self._encoder.native, self._keying, goal, *limits, scope.n_threads
        arrays = _core.search_buckets(scope.snapshot, *given, short_codes=self._short_codes)
        return goal.results(arrays)

    def predict(self, n_probes: int, k: int) -> Prediction:
        settings, distances = self.settings, self.distances
        assert settings is not None
        assert distances is not None
        reserve_scipy_blas()
        # The model gives each table a whole number of probes; the search shares them out freely.
        fewer, rest = divmod(max(n_probes, settings.n_tables), settings.n_tables)
        both = [
            (distances.recall(settings, n, k), distances.share_scanned(settings, n))
            for n in (fewer, fewer + 1)
        ]
        return Prediction(*np.average(both, 0, [settings.n_tables - rest, rest]).tolist())

    def describe(self, layout: Layout, k: int, stats: SearchStats) -> dict[str, Any]:
        assert self.settings is not None
        work = {"probes": round(stats.probes.mean()), "candidates": round(stats.rows.mean())}
        work["rescored"] = round(stats.candidates.mean()) or work["candidates"]
        recall, share = self.predict(work["probes"], k)
        predicted = {"predicted_recall": recall, "predicted_share_scanned": share}
        return self.settings._asdict() | work | predicted

"""The interface of an approximate search method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from bitkin import _core
from bitkin._utils.matrices import MAX_FEATURES, Array, Csr, Matrix
from bitkin.search.costs import Costs, Sizes
from bitkin.search.exact import postings
from bitkin.search.results import Goal, Results
from bitkin.search.stopping import Limits, Rules, SearchStats, Stages
from bitkin.storage.dataset import Dataset
from bitkin.storage.layout import Layout


class Scope(NamedTuple):
    """What one search runs over."""

    data: Dataset
    snapshot: _core.Snapshot  # of the rows that the filter leaves eligible
    n_threads: int = 0

    @classmethod
    def whole(cls, data: Dataset) -> Scope:
        return cls(data, data.snapshot)

    def rearranged(self, arrangement: str) -> Scope:
        data = self.data.rearranged(arrangement)
        return self._replace(data=data, snapshot=data.snapshot.masked_like(self.snapshot))

    def excluding(self, ids: Array) -> Scope:
        return self._replace(snapshot=self.snapshot.exclude(ids))


class Traits(NamedTuple):
    """What an index needs to know of its router."""

    is_trained: bool
    n_features: int | None  # None until it is trained, or if its hasher does not say
    shift_invariant: bool  # rows may be given relative to an origin
    min_training_rows: int = 256  # a smaller index searches exactly
    max_features: int = MAX_FEATURES
    rescores: bool = True  # otherwise results are ranked by code
    keeps_sparse: bool = False  # otherwise CSR rows are stored dense
    restores_origin: bool = False  # it adds the origin back, so its training holds for any origin
    normalizes: bool = False  # under cosine, it scales rows to length 1 as it encodes them
    exposes_codes: bool = True  # users can search by code, so it trains even for a recall of 1
    retrains_for_size: bool = True  # it trains again as the rows double, even after `fit`
    retrains_for_recall: bool = False  # it trains again when `tune` changes the target
    scans_buffer: bool = False  # its searches scan a last segment that has no codes yet
    fast_build: bool = False  # it serves about one query a row, so it calibrates for one k only


@dataclass(frozen=True)
class Router(ABC):
    """Encodes rows, and chooses by their codes which rows a query rescores. It is immutable."""

    # Rows and queries reach the router with this taken off; see storage.offsets.
    origin: Array | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def sample_size(self, n_rows: int) -> int:
        """How many of an index's rows to train on."""

    @abstractmethod
    def train(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        """A router trained on `rows`, for an index of `n_rows`."""

    @abstractmethod
    def layout(self, dim: int, n_rows: int) -> Layout:
        """How segments arrange its codes."""

    @abstractmethod
    def encode(self, rows: Matrix) -> Array:
        """A row of bytes for each float32 row."""

    def regrouped(self, data: Dataset) -> Self:
        """With lists that suit these rows, if it can make them from their codes alone."""
        return self

    def regrouped_codes(self, codes: Array) -> Array:
        """Codes that it made before `regrouped`, as it would make them now."""
        return codes

    @abstractmethod
    def stages(self, layout: Layout) -> Stages:
        """Which predictors stop its searches."""

    @abstractmethod
    def costs(self, layout: Layout, sizes: Sizes) -> Costs: ...

    @abstractmethod
    def search(self, scope: Scope, queries: Matrix, goal: Goal, limits: Limits) -> Results:
        """The results of a query that the limits' records mark as unfinished mean nothing."""

    def search_exact(self, scope: Scope, queries: Matrix, goal: Goal) -> Results:
        """The results that recall is measured against."""
        if isinstance(queries, Csr):
            return postings.search(scope.data, scope.snapshot, queries, goal, scope.n_threads)
        return goal.results(_core.search_exact(scope.snapshot, queries, goal, scope.n_threads))

    def prepare(self, rules: Rules) -> _core.PreparedSearch | None:
        """The same search for one query as a single call of the core, if this method has one."""
        return None

    def describe(self, layout: Layout, k: int, stats: SearchStats) -> dict[str, Any]:
        """The settings that `tune` reports, with the mean work of these queries."""
        return {"candidates": round(stats.candidates.mean())}

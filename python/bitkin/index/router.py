"""The learned part of an approximate index, which decides the rows worth rescoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from bitkin import _core
from bitkin.index import postings
from bitkin.index.results import Found
from bitkin.index.stopping import Stages, Work
from bitkin.matrices import MAX_FEATURES, Array, Csr, Matrix, row_blocks
from bitkin.progress import with_progress
from bitkin.storage.layout import Layout
from bitkin.storage.table import Table

CALIBRATION_QUERIES, CALIBRATION_KS = 1000, (1, 10, 100, 1000)

# The rules of the probing and the rescoring stage, and the records that the core fills for them.
CoreStages: TypeAlias = tuple[_core.StopRule | None, _core.StopRule | None, Array]


class Scope(NamedTuple):
    """What one search runs over."""

    table: Table
    snapshot: _core.Snapshot  # of the table's eligible rows
    n_threads: int = 0

    @classmethod
    def whole(cls, table: Table) -> "Scope":
        return cls(table, table.snapshot())


class Sizes(NamedTuple):
    """What a search's cost follows from."""

    n_rows: int
    n_eligible: int
    n_read: int  # exact search costs as much as reading this many rows
    row_values: int


class Costs(NamedTuple):
    """A query's time in nanoseconds. These decide results, so they are modelled and never timed."""

    exact: float  # of exact search instead
    fixed: float
    probe: float  # for each cell or bucket
    row: float  # for each row in those
    kept: float  # for each row of the shortlist
    candidate: float  # for each of those that is rescored
    max_probes: int  # past either of these, exact search is quicker than going on
    max_rows: int

    def of(self, probes: Any, rows: Any, shortlist: Any, candidates: Any) -> Any:
        """For numbers or arrays."""
        probing = probes * self.probe + rows * self.row
        return self.fixed + probing + shortlist * self.kept + candidates * self.candidate


@dataclass(frozen=True)
class Router(ABC):
    """Immutable: learning returns a new router."""

    least_rows = 256  # to learn from; a smaller index searches exactly
    most_features = MAX_FEATURES
    keeps_sparse = False  # otherwise CSR rows are filled in
    normalizes = False  # under cosine its codes are those of dense rows at length 1, at any length
    may_refuse_rows = True  # some, although their values are within the limit
    shows_codes = True  # users can search by them, so they are learned even for a recall of 1
    follows_size = True  # its settings suit a row count, so even after `fit` it learns again
    follows_recall = False  # and they suit a recall, so `tune` has it learn again

    @property
    @abstractmethod
    def fitted(self) -> bool: ...

    @property
    @abstractmethod
    def n_features(self) -> int | None:
        """If it is fitted and knows."""

    @property
    def rescores(self) -> bool:
        """Otherwise results are ranked by code."""
        return True

    @property
    def can_move_origin(self) -> bool:
        """Whether rows and queries may be translated, without its learning again."""
        return False

    def unfitted(self) -> Self:
        """Without whatever it has learned that ties it to an origin."""
        return self

    def at_origin(self, origin: Array | None) -> Self:
        """For rows and queries that come with `origin` taken off."""
        return self

    def check_can_learn_alone(self) -> None:  # noqa: B027
        """Raise if the index cannot fit this router from its own rows."""

    def check_rows(self, rows: Matrix, name: str) -> None:  # noqa: B027
        """Raise for finite rows that this router cannot code."""

    def suits(self, table: Table) -> bool:
        """False if it was learned from rows so unlike these that searches lose their speed."""
        return True

    def sample_size(self, n_rows: int) -> int:
        """How many of an index's rows to learn from."""
        return 100_000

    def calibration_sizes(self, k: int) -> tuple[int, set[int]]:
        """On how many of an index's rows to measure recall, and at which k, given the tuned one."""
        return CALIBRATION_QUERIES, {*CALIBRATION_KS, k}

    @abstractmethod
    def learn(self, rows: Matrix, y: Any, n_rows: int, recall: float, k: int) -> Self:
        """A router fitted on `rows`, for an index of `n_rows`."""

    @abstractmethod
    def layout(self, dim: int, n_rows: int) -> Layout: ...

    @abstractmethod
    def codes(self, rows: Matrix) -> Array:
        """The bytes that the layout arranges, a row of them for each float32 row."""

    def codes_of(self, rows: Matrix, read: Callable[[slice], Matrix]) -> Array:
        """The codes of many rows, which `read` gives as float32 a block at a time."""
        n_rows, codes = rows.shape[0], None
        for block in with_progress(row_blocks(rows), n_rows, "encoding"):
            some = self.codes(read(block))
            if len(some) == n_rows:
                return some
            codes = np.empty((n_rows, some.shape[1]), np.uint8) if codes is None else codes
            codes[block] = some
        assert codes is not None
        return codes

    @abstractmethod
    def stages(self, layout: Layout) -> Stages: ...

    @abstractmethod
    def search(
        self, scope: Scope, queries: Matrix, goal: float, stages: CoreStages, max_rows: int
    ) -> Found:
        """The results of queries that the records mark as unfinished mean nothing."""

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        """The best k of exactly the first `candidates` rows in this router's order."""
        raise NotImplementedError

    def exact(self, scope: Scope, queries: Matrix, goal: float) -> Found:
        """The results that recall is measured against."""
        if isinstance(queries, Csr):
            return postings.search(scope.table, scope.snapshot, queries, goal, scope.n_threads)
        return _core.search_exact(scope.snapshot, queries, goal, scope.n_threads)

    @abstractmethod
    def costs(self, layout: Layout, sizes: Sizes) -> Costs: ...

    def describe(self, layout: Layout, k: int, work: Work) -> dict[str, Any]:
        """The settings that `tune` reports, and the mean work of the queries in `work`."""
        return {"candidates": round(work.candidates.mean())}

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    @abstractmethod
    def from_state(cls, saved: dict[str, Any]) -> "Router": ...


def exact_nanoseconds(n_rows: float, row_values: int) -> float:
    return n_rows * (1 + 0.03 * row_values)


def rescoring_nanoseconds(n_candidates: float, row_values: int) -> float:
    return n_candidates * (25 + 0.1 * row_values)


def bucket_costs(
    exact: float, probe: float, row: float, kept: float, candidate: float, sizes: Sizes
) -> Costs:
    """The core counts only the eligible rows of a bucket, but it passes over the others too."""
    row *= sizes.n_rows / sizes.n_eligible
    max_probes, max_rows = int(exact / probe) + 1, int(exact / row) + 1
    return Costs(exact, 3000, probe, row, kept, candidate, max_probes, max_rows)

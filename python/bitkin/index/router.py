"""The learned part of an approximate index, which decides the rows worth rescoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin.index import postings
from bitkin.index.calibration import KS, N_QUERIES, Effort, Plan, Probe
from bitkin.index.results import Found
from bitkin.matrices import MAX_FEATURES, Array, Csr, Matrix, row_blocks
from bitkin.progress import with_progress
from bitkin.storage.layout import Layout
from bitkin.storage.table import Table

FILTER_EFFORT = 3  # allowed rows may all be far from the query, where codes rank them less well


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


@dataclass(frozen=True)
class Router(ABC):
    """Immutable: learning returns a new router."""

    effort_length = 2
    least_rows = 256  # to learn from; a smaller index searches exactly
    most_features = MAX_FEATURES
    keeps_sparse = False  # otherwise CSR rows are filled in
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

    def probing(self, k: int) -> tuple[int, set[int]]:
        """On how many of an index's rows to measure recall, and at which k, given the tuned one."""
        return N_QUERIES, {*KS, k}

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
    def search(self, scope: Scope, queries: Matrix, goal: float, effort: Effort) -> Found: ...

    def search_first(self, scope: Scope, queries: Matrix, k: int, candidates: int) -> Found:
        """The best k of exactly the first `candidates` rows in this router's order."""
        raise NotImplementedError

    def exact(self, scope: Scope, queries: Matrix, goal: float) -> Found:
        """The results that recall is measured against."""
        if isinstance(queries, Csr):
            return postings.search(scope.table, scope.snapshot, queries, goal, scope.n_threads)
        return _core.search_exact(scope.snapshot, queries, goal, scope.n_threads)

    @abstractmethod
    def calibrate(self, scope: Scope, probe: Probe, recall: float) -> dict[int, Effort]:
        """The cheapest effort that reaches the recall, for each of the probe's k that has one."""

    def filtered_effort(self, plan: Plan, k: int, n_rows: int, n_eligible: int) -> Effort | None:
        effort = plan.effort(k, n_rows)
        return effort and tuple([FILTER_EFFORT * value for value in effort])

    @abstractmethod
    def pays(self, effort: Effort | None, sizes: Sizes) -> bool:
        """Whether this effort, or with None the least, is likely quicker than exact search."""

    @abstractmethod
    def describe(self, effort: Effort, k: int, layout: Layout) -> dict[str, Any]:
        """The settings that `tune` reports."""

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    @abstractmethod
    def from_state(cls, saved: dict[str, Any]) -> "Router": ...


# These decide results, so they are fixed rather than timed, and the same for every batch size.
def exact_nanoseconds(n_rows: float, row_values: int) -> float:
    return n_rows * (1 + 0.03 * row_values)


def rescoring_nanoseconds(n_candidates: float, row_values: int) -> float:
    return n_candidates * (25 + 0.1 * row_values)

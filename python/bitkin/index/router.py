"""The learned part of an approximate index, which decides the rows worth rescoring."""

from abc import ABC, abstractmethod
from typing import Any, Self

from bitkin import _core
from bitkin.index.calibration import Effort, Probe
from bitkin.matrices import Array, Matrix
from bitkin.storage.layout import Layout


class Router(ABC):
    """Immutable: learning returns a new router."""

    setting_names: tuple[str, ...]  # of the values in an Effort
    fitted: bool
    n_features: int | None = None  # if it was learned
    rescores: bool = True  # otherwise results are ranked by code
    least_rows: int = 256  # to learn from; a smaller index searches exactly

    def check_can_learn_alone(self) -> None:  # noqa: B027
        """Raise if the index cannot fit this router from its own rows."""

    @abstractmethod
    def sample_size(self, n_rows: int) -> int:
        """How many of an index's rows to learn from."""

    @abstractmethod
    def learn(self, rows: Matrix, y: Any, n_rows: int, recall: float) -> Self:
        """A router fitted on `rows`, for an index of `n_rows`."""

    @abstractmethod
    def layout(self, dim: int, n_rows: int) -> Layout: ...

    @abstractmethod
    def codes(self, rows: Matrix) -> Array:
        """The bytes that the layout arranges, a row of them for each float32 row."""

    @abstractmethod
    def search(
        self, snapshot: _core.Snapshot, queries: Matrix, goal: float, effort: Effort, n_threads: int
    ) -> tuple[Array, ...]: ...

    def search_first(
        self, snapshot: _core.Snapshot, queries: Matrix, k: int, candidates: int, n_threads: int
    ) -> tuple[Array, ...]:
        """The best k of exactly the first `candidates` rows in this router's order."""
        raise NotImplementedError

    def exact(
        self, snapshot: _core.Snapshot, queries: Matrix, goal: float, n_threads: int
    ) -> tuple[Array, ...]:
        """The results that recall is measured against."""
        return _core.search_exact(snapshot, queries, goal, n_threads)

    @abstractmethod
    def calibrate(self, snapshot: _core.Snapshot, probe: Probe, recall: float) -> dict[int, Effort]:
        """The cheapest effort that reaches the recall, for each of the probe's k that has one."""

    @abstractmethod
    def nanoseconds(self, effort: Effort, n_rows: int, n_eligible: int, row_values: int) -> float:
        """A rough time for one query, to choose between this and exact search."""

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_state(cls, saved: dict[str, Any]) -> Self: ...


# These decide results, so they are fixed rather than timed, and the same for every batch size.
def exact_nanoseconds(n_rows: int, row_values: int) -> float:
    return n_rows * (1 + 0.03 * row_values)


def rescoring_nanoseconds(n_candidates: int, row_values: int) -> float:
    return n_candidates * (25 + 0.1 * row_values)

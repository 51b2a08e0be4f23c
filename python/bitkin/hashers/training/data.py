"""What a learner is given to learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitkin._utils.matrices import (
    Array,
    Matrix,
    MatrixLike,
    as_matrix,
    check_features,
    check_values,
    take_rows,
    to_float32,
    to_library,
)

SAMPLE_VALUES = 1 << 27  # A learner copies at most this many values (512 MiB) of wide dense rows.


@dataclass(frozen=True)
class TrainingSet:
    """Checked rows, left where the user keeps them: a learner reads only those that it asks for."""

    matrix: Matrix
    y: Any
    graph: Any
    rng: np.random.Generator
    queries: Matrix | None = None  # a sample of them, for a learner whose `fit` takes one

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.matrix.shape[1])

    def affordable(self, max_rows: int) -> int:
        """`max_rows` rows, or fewer if they are dense and very wide."""
        is_dense = isinstance(self.matrix, np.ndarray)
        return min(max_rows, max(SAMPLE_VALUES // self.n_features, 1000)) if is_dense else max_rows

    def choose(self, max_rows: int) -> Array:
        """The numbers of up to `max_rows` random rows, in order."""
        if self.n_rows <= max_rows:
            return np.arange(self.n_rows)
        return np.sort(self.rng.choice(self.n_rows, max_rows, replace=False))

    def rows(self, numbers: Array) -> Any:
        """A float32 copy of some rows, as an array or a SciPy CSR matrix."""
        return to_library(to_float32(take_rows(self.matrix, numbers)))

    def sample(self, max_rows: int) -> Any:
        return self.rows(self.choose(max_rows))


def as_batch(hasher: Any, X: MatrixLike, name: str) -> Matrix:
    """Checked rows of a stream, as wide as any that came before."""
    matrix = as_matrix(X, name)
    if matrix.shape[0] == 0:
        raise ValueError(f"{name} has 0 rows (shape={matrix.shape}); a batch needs at least one")
    if hasattr(hasher, "n_features_in_"):
        check_features(matrix, hasher.n_features_in_, type(hasher).__name__, name)
    check_values(matrix, name)
    return matrix

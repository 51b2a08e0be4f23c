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

SAMPLE_VALUES = 1 << 27  # the most that a learner copies out of wide dense rows


@dataclass(frozen=True)
class TrainingSet:
    """Checked rows, left where the user keeps them: a learner reads only those that it asks for."""

    matrix: Matrix
    y: Any
    graph: Any
    rng: np.random.Generator

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.matrix.shape[1])

    def affordable(self, most: int) -> int:
        """`most` rows, or fewer if they are dense and very wide."""
        is_dense = isinstance(self.matrix, np.ndarray)
        return min(most, max(SAMPLE_VALUES // self.n_features, 1000)) if is_dense else most

    def choose(self, most: int) -> Array:
        """The numbers of up to `most` random rows, in order."""
        if self.n_rows <= most:
            return np.arange(self.n_rows)
        return np.sort(self.rng.choice(self.n_rows, most, replace=False))

    def rows(self, numbers: Array) -> Any:
        """A float32 copy of some rows, as an array or a SciPy CSR matrix."""
        return to_library(to_float32(take_rows(self.matrix, numbers)))

    def sample(self, most: int) -> Any:
        return self.rows(self.choose(most))


def as_batch(hasher: Any, X: MatrixLike, name: str) -> Matrix:
    """Checked rows of a stream, as wide as any that came before."""
    matrix = as_matrix(X, name)
    if matrix.shape[0] == 0:
        raise ValueError(f"{name} has 0 rows (shape={matrix.shape}); a batch needs at least one")
    if hasattr(hasher, "n_features_in_"):
        check_features(matrix, hasher.n_features_in_, type(hasher).__name__, name)
    check_values(matrix, name)
    return matrix

"""What a learner is given to learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitkin.matrices import Array, Matrix, take_rows, to_float32, to_library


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

"""A uniform sample of a stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.matrices import Array
from bitkin.hashers.training.labels import Labels, join_labels
from bitkin.hashers.training.linalg import to_dense

type RowTest = Callable[[Any], Array]  # It returns a boolean for each row.
type Examples = Callable[[], Any] | None  # It reads some rows, if they are needed.


def stack_rows(first: Any, second: Any) -> Any:
    """Rows of either layout, in that of the first."""
    if sparse.issparse(first):
        return sparse.vstack([first, sparse.csr_matrix(second)], "csr")
    return np.concatenate([first, to_dense(second)])


@dataclass(frozen=True)
class Reservoir:
    """Up to `capacity` of the `n_seen` rows so far, each equally likely, with any labels."""

    capacity: int
    n_seen: int = 0
    rows: Any = None
    labels: Labels = None

    def __len__(self) -> int:
        return 0 if self.rows is None else int(self.rows.shape[0])

    def forgetting(self, is_removed: RowTest) -> Reservoir:
        """The sample without the removed rows. The next arrivals take their places."""
        if not len(self) or len(kept := np.flatnonzero(~is_removed(self.rows))) == len(self):
            return self
        labels = None if self.labels is None else self.labels[kept]
        return replace(self, rows=self.rows[kept], labels=labels)

    def labels_with(self, labels: Labels) -> Labels:
        """The labels of the sample, followed by those of a batch."""
        if not self.n_seen:
            return labels
        if (labels is None) != (self.labels is None):
            before = "no labels" if self.labels is None else "labels"
            raise ValueError(f"Earlier batches came with {before}; pass y with every batch or none")
        return None if labels is None else join_labels(self.labels, labels)

    def rows_with(self, X: Any) -> Any:
        return stack_rows(self.rows, X) if self.n_seen else X

    def added(self, X: Any, labels: Labels, rng: np.random.Generator) -> tuple[Reservoir, Array]:
        """The sample after a batch, and its rows' places in the old sample plus the batch."""
        all_labels = self.labels_with(labels)
        n_seen = self.n_seen + X.shape[0]
        counts, free = np.arange(self.n_seen, n_seen), len(self) + np.arange(X.shape[0])
        slots = np.where(free < self.capacity, free, rng.integers(counts + 1))
        arrivals = np.flatnonzero(slots < self.capacity)
        kept = np.arange(min(self.capacity, len(self) + X.shape[0]))
        np.maximum.at(kept, slots[arrivals], len(self) + arrivals)  # The later arrival stays.
        if not len(arrivals):
            rows = self.rows
        elif len(self) == self.capacity and not (sparse.issparse(self.rows) or sparse.issparse(X)):
            rows, changed = self.rows.copy(), kept >= len(self)
            rows[changed] = X[kept[changed] - len(self)]
        else:
            rows = self.rows_with(X)[kept]
        kept_labels = None if labels is None else all_labels[kept]
        return Reservoir(self.capacity, n_seen, rows, kept_labels), kept

"""Recognising copies of removed rows, so that a model can forget them.

A learner's sample, a kernel's anchors and the queries kept by `tune` may all be stored rows. A copy
can differ from the stored row by the store's rounding, so rows are compared by short sketches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bitkin.blas import reserve_scipy_blas
from bitkin.matrices import Array, Csr, MatrixLike, as_matrix, to_float32
from bitkin.storage.table import Table
from bitkin.storage.vectors import read_rows, unit_rows

SKETCH_WIDTH = 16
FOLDED_FEATURES = 8191  # wider rows wrap around, so that a sparse row's width costs nothing
BLOCK_ROWS = 1024
# How far a store may move a row's sketch, as a share of its length.
ROUNDING = {"float32": 1e-5, "float16": 2e-3, "int8": 5e-2}


@dataclass(frozen=True)
class Removed:
    """Called with rows, it says which of them are copies of the removed ones.

    Without sketches there is nothing to compare with, so every row counts as one.
    """

    sketches: Array | None = None
    unit: bool = False  # the rows were stored at length 1
    rounding: float = 0.0
    shared: bool = False  # several indexes must forget them alike, whatever rows each has left

    @classmethod
    def of(
        cls, table: Table, ids: Array, store: str | None, origin: Array | None = None
    ) -> "Removed":
        """The table's rows with these ids."""
        if not len(ids):
            return NOTHING
        if store is None:
            return EVERYTHING
        reserve_scipy_blas()
        blocks = np.split(ids, range(BLOCK_ROWS, len(ids), BLOCK_ROWS))
        unit = table.layout.metric == "cosine"
        sketches = [_sketches(read_rows(table.take(block), table.layout), unit) for block in blocks]
        return cls(np.concatenate(sketches) + _origin_sketch(origin), unit, ROUNDING[store])

    @classmethod
    def union(cls, parts: Sequence["Removed"]) -> "Removed":
        """Of the rows that were removed from indexes of the same settings."""
        sketches = [part.sketches for part in parts if part.sketches is not None]
        if len(sketches) < len(parts):
            return EVERYTHING
        unit, rounding = max((part.unit, part.rounding) for part in parts)
        return cls(np.concatenate(sketches), unit, rounding, shared=True)

    def __call__(self, rows: MatrixLike, origin: Array | None = None) -> Array:
        """`origin` has been taken off the rows."""
        from scipy.spatial import KDTree

        if self.sketches is None:
            return np.ones(rows.shape[0], bool)
        sketches = _sketches(rows, self.unit)
        reach = self.rounding * np.linalg.norm(sketches, axis=1)
        tree = KDTree(self.sketches - _origin_sketch(origin), balanced_tree=False)
        nearest = tree.query(sketches, distance_upper_bound=2 * reach.max(initial=1e-100))[0]
        return np.asarray(nearest <= reach)


EVERYTHING, NOTHING = Removed(), Removed(np.empty((0, SKETCH_WIDTH), np.float32))


@cache
def _directions() -> Array:
    return np.random.default_rng(0).standard_normal((FOLDED_FEATURES, SKETCH_WIDTH), np.float32)


def _origin_sketch(origin: Array | None) -> Array:
    origin = np.zeros(1) if origin is None else origin
    return np.asarray(origin @ _directions().take(range(len(origin)), 0, mode="wrap"))


def _sketches(X: MatrixLike, unit: bool) -> Array:
    rows = to_float32(as_matrix(X))
    rows = unit_rows(rows) if unit else rows
    if isinstance(rows, Csr):
        shape = rows.shape[0], FOLDED_FEATURES
        folded = rows._replace(columns=rows.columns % FOLDED_FEATURES, shape=shape)
        return np.asarray(folded.to_scipy() @ _directions(), float)
    return np.asarray(rows @ _directions().take(range(rows.shape[1]), 0, mode="wrap"), float)

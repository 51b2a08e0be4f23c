"""Taking the copies of removed rows out of a model, so that no file holds them.

A learner's sample, a kernel's anchors and the queries kept by `tune` may all be stored rows. A copy
can differ from the stored row by the store's rounding, so rows are compared by short sketches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from bitkin._utils.blas import reserve_scipy_blas
from bitkin._utils.matrices import (
    Array,
    Csr,
    MatrixLike,
    as_matrix,
    take_rows,
    to_float32,
    unit_rows,
)
from bitkin.search.hashing.fitted_hasher import blaming_saved_hasher
from bitkin.search.hashing.scan import ScanRouter
from bitkin.storage.dataset import Dataset, State
from bitkin.tuning.maintenance import calibrated, reencoded, sample, stored_rows
from bitkin.tuning.model import CODES, Model, ModelState

EXAMPLE_ROWS = 4096  # a kernel hasher picks new anchors among this many live rows
SKETCH_WIDTH = 16
FOLDED_FEATURES = 8191  # wider rows wrap around, so that a sparse row's width costs nothing
BLOCK_ROWS = 1024
# How far a store may move a row's sketch, as a share of its length.
ROUNDING = {"float32": 1e-5, "float16": 2e-3, "int8": 5e-2, CODES: 1e-6}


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
    def of(cls, state: ModelState, ids: Array) -> Removed:
        """The state's rows with these ids."""
        data, model = state
        if not len(ids) or model.store is None:
            return EVERYTHING if len(ids) else NOTHING
        reserve_scipy_blas()
        blocks, unit = (
            np.split(ids, range(BLOCK_ROWS, len(ids), BLOCK_ROWS)),
            data.layout.metric.unit_rows,
        )
        sketches = [_sketches(stored_rows(data, block), unit) for block in blocks]
        shift = _origin_sketch(model.router.origin)
        return cls(np.concatenate(sketches) + shift, unit, ROUNDING[model.store])

    @classmethod
    def union(cls, parts: Sequence[Removed]) -> Removed:
        """Of the rows that were removed from indexes of the same settings."""
        sketches = [part.sketches for part in parts if part.sketches is not None]
        if len(sketches) < len(parts):
            return EVERYTHING
        unit, rounding = max((part.unit, part.rounding) for part in parts)
        return cls(np.concatenate(sketches), unit, rounding, shared=True)

    def __call__(self, rows: Any, origin: Array | None = None) -> Array:
        """`origin` has been taken off the rows."""
        from scipy.spatial import KDTree

        if self.sketches is None:
            return np.ones(rows.shape[0], bool)
        sketches = _sketches(rows, self.unit)
        margins = self.rounding * np.linalg.norm(sketches, axis=1)
        tree = KDTree(self.sketches - _origin_sketch(origin), balanced_tree=False)
        nearest = tree.query(sketches, distance_upper_bound=2 * margins.max(initial=1e-100))[0]
        return np.asarray(nearest <= margins)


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


def may_copy_rows(model: Model) -> bool:
    router = model.router
    in_hasher = isinstance(router, ScanRouter) and (router.hasher.may_copy_rows or router.live)
    return bool(in_hasher) or model.tuned_queries is not None


def may_hold_old_rows(model: Model) -> bool:
    """A hasher that release 0.1 saved may still hold rows that were removed before then."""
    return isinstance(model.router, ScanRouter) and not model.router.hasher.forgets


def after_removal(before: ModelState, data: Dataset, ids: Array) -> ModelState:
    """The state with `data`, which lacks the rows that had these ids in `before`."""
    state = State(data, before.model)
    if len(ids) and may_copy_rows(before.model):
        state = forget(state, Removed.of(before, ids))
    if not may_hold_old_rows(before.model):
        return state
    # A gap in the ids is the only sign of such rows. The hasher then keeps only the live ones.
    if before.data.n_rows == before.data.next_id or not may_copy_rows(state.model):
        return forget_in_hasher(state, NOTHING)
    if state.model.store is None:
        return forget_in_hasher(state, EVERYTHING)
    is_live = Removed.of(state, data.ids())
    return forget_in_hasher(state, lambda rows: ~is_live(rows))


def forget(state: ModelState, removed: Removed) -> ModelState:
    data, model = state
    if (queries := model.tuned_queries) is not None:
        kept = np.flatnonzero(~removed(queries, model.router.origin))
        model = model._replace(tuned_queries=take_rows(queries, kept) if len(kept) else None)
    return forget_in_hasher(State(data, model), removed, removed.shared)


def forget_in_hasher(
    state: ModelState, is_removed: Callable[[Any], Array], shared: bool = False
) -> ModelState:
    """New anchors keep the codes' meaning, so old codes serve where rows cannot be re-encoded."""
    data, model = state
    if not isinstance(router := model.router, ScanRouter):
        return state
    # Under cosine the store drops the rows' lengths, which a hasher that came fitted may read.
    has_rows = model.store is not None and router.unit_rows == data.layout.metric.unit_rows
    examples = None
    if has_rows and data.n_rows and not shared:
        examples = cache(lambda: model.as_given(sample(data, EXAMPLE_ROWS)[1]))
    with blaming_saved_hasher():
        hasher, has_new_codes = router.hasher.forgetting(is_removed, examples)
        live = router.live_model()
        router = replace(router, hasher=hasher, live=live and live.forgetting(is_removed, examples))
    model = model._replace(router=router)
    if not has_new_codes:
        return State(data, model)
    return calibrated(reencoded(data, model, router).data if has_rows else data, model)

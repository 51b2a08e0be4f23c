"""The user's rows and queries, in the form that an index's first rows settled."""

from dataclasses import replace

import numpy as np

from bitkin._utils.matrices import Csr, Matrix, to_float32
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.offsets import SAMPLE_ROWS, choose_centre, choose_origin, relative_to
from bitkin.tuning.model import CODES, Model, ModelState


def like_store(model: Model, rows: Matrix) -> Matrix:
    """Dense or sparse, as the stored rows are."""
    if model.sparse is None or model.sparse == isinstance(rows, Csr):
        return rows
    if isinstance(rows, Csr):
        return rows.to_dense()
    from scipy.sparse import csr_matrix

    return Csr.from_scipy(csr_matrix(to_float32(rows)))


def from_origin(model: Model, rows: Matrix) -> Matrix:
    if (origin := model.router.origin) is None:
        return rows
    return relative_to(origin, rows.to_dense() if isinstance(rows, Csr) else rows)


def for_core(model: Model, queries: Matrix) -> Matrix:
    if model.store == CODES:
        return queries
    return to_float32(from_origin(model, like_store(model, queries)))


def with_origin(model: Model, rows: Matrix) -> Model:
    """An index that has never had rows takes its origin from the first that it sees."""
    if not model.router.traits.shift_invariant:
        return model
    origin = None if isinstance(rows, Csr) or model.store is None else choose_origin(rows)
    return model._replace(router=replace(model.router, origin=origin))


def shaped_by(data: Dataset, model: Model, rows: Matrix) -> ModelState:
    """An index's first rows settle its width, whether it is sparse, and its offsets."""
    (n_rows, dim), traits = rows.shape, model.router.traits
    if traits.restores_origin or not traits.is_trained:
        model = with_origin(model, rows)
    sparse = isinstance(rows, Csr) and traits.keeps_sparse if model.store else None
    model, layout = model._replace(sparse=sparse, row_values=dim), model.router.layout(dim, n_rows)
    if not isinstance(rows, Csr):
        some = np.asarray(from_origin(model, rows[:: n_rows // SAMPLE_ROWS + 1]))
        layout = replace(layout, centre=choose_centre(some, model.store, layout.metric.unit_rows))
    return State(Dataset(layout, next_id=data.next_id), model)

"""The user's rows and queries, in the form that an index's first rows settled."""

from dataclasses import replace

import numpy as np

from bitkin.index.model import Indexed, Model
from bitkin.matrices import Csr, Matrix, to_float32
from bitkin.storage.offsets import SAMPLE_ROWS, choose_centre, choose_origin, relative_to
from bitkin.storage.table import Table


def like_store(model: Model, rows: Matrix) -> Matrix:
    if model.sparse is None or model.sparse == isinstance(rows, Csr):
        return rows
    if isinstance(rows, Csr):
        return rows.to_dense()
    from scipy.sparse import csr_matrix

    return Csr.from_scipy(csr_matrix(to_float32(rows)))


def from_origin(model: Model, rows: Matrix) -> Matrix:
    if model.origin is None:
        return rows
    return relative_to(model.origin, rows.to_dense() if isinstance(rows, Csr) else rows)


def for_core(model: Model, queries: Matrix) -> Matrix:
    return to_float32(from_origin(model, like_store(model, queries)))


def with_origin(model: Model, rows: Matrix) -> Model:
    """An index that has never had rows takes its origin from the first that it sees."""
    if not model.router.can_move_origin:
        return model
    origin = None if isinstance(rows, Csr) or model.store is None else choose_origin(rows)
    return model._replace(origin=origin, router=model.router.at_origin(origin))


def shaped_by(table: Table, model: Model, rows: Matrix) -> Indexed:
    """An index's first rows settle its width, whether it is sparse, and its offsets."""
    n_rows, dim = rows.shape
    sparse = isinstance(rows, Csr) and model.router.keeps_sparse if model.store else None
    model = with_origin(model, rows)._replace(sparse=sparse, row_values=dim)
    layout = model.router.layout(dim, n_rows)
    if not isinstance(rows, Csr):
        some = np.asarray(from_origin(model, rows[:: n_rows // SAMPLE_ROWS + 1]))
        layout = replace(layout, centre=choose_centre(some, model.store, layout.metric == "cosine"))
    return Table(layout, next_id=table.next_id), model

"""Flat Faiss indexes, with or without an id map. Codes keep their bytes, so queries do too."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from bitkin._utils.extras import require
from bitkin.file.atomic import PathLike
from bitkin.index.binary import BinaryIndex
from bitkin.index.vector import VectorIndex
from bitkin.io.rows import Options, Rows

if TYPE_CHECKING:
    import faiss

type FaissBinaryIndex = faiss.IndexBinary
type FaissIndex = faiss.Index | faiss.IndexBinary


def _faiss() -> Any:
    return require("faiss", "faiss", "moving an index to or from Faiss")


def read_faiss(path: str, options: Options) -> Rows:
    faiss = _faiss()
    with open(path, "rb") as file:
        binary = file.read(2) == b"IB"
    try:
        return _rows_of((faiss.read_index_binary if binary else faiss.read_index)(path))
    except RuntimeError as error:
        cause = str(error).strip().rpartition(" failed: ")[2]
        raise ValueError(f"it is damaged, cut short, or not a Faiss index: {cause}") from None


def _rows_of(index: Any) -> Rows:
    faiss, flat, ids = _faiss(), index, None
    binary = isinstance(index, faiss.IndexBinary)
    if hasattr(index, "id_map"):
        ids = faiss.vector_to_array(index.id_map)
        flat = (faiss.downcast_IndexBinary if binary else faiss.downcast_index)(index.index)
    if isinstance(flat, faiss.IndexBinaryFlat):
        return Rows(flat.reconstruct_n(0, flat.ntotal), ids=ids, n_bits=flat.d, metric="hamming")
    metrics = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "ip"}
    if not isinstance(flat, faiss.IndexFlat) or flat.metric_type not in metrics:
        raise ValueError(
            f"{type(flat).__name__} is not a flat Hamming, L2 or inner-product index; "
            "add its original rows to a new index"
        )
    return Rows(flat.reconstruct_n(0, flat.ntotal), ids=ids, metric=metrics[flat.metric_type])


def from_faiss(source: FaissIndex | PathLike) -> BinaryIndex | VectorIndex:
    """Copy the rows and ids of a flat Faiss index into a new exact index.

    It needs the extra `faiss`.

    Parameters
    ----------
    source : faiss.Index, faiss.IndexBinary, str or path-like
        An IndexBinaryFlat, IndexFlatL2 or IndexFlatIP, alone or in an id map, or its file.

    Returns
    -------
    BinaryIndex or VectorIndex
        A `VectorIndex` has `recall=1`. Its "l2" distances are not squared, and its "ip" distances
        are negated.

    Raises
    ------
    ValueError
        For any other kind of Faiss index. Add its original rows to a new index instead.

    Examples
    --------
    >>> import bitkin, faiss, numpy as np
    >>> flat = faiss.IndexFlatL2(2)
    >>> flat.add(np.array([[0, 0], [3, 4]], np.float32))
    >>> bitkin.from_faiss(flat).search([0, 0], k=2).distances.tolist()
    [0.0, 5.0]
    """
    if isinstance(source, str | os.PathLike):
        from bitkin.io.reading import read

        rows = read(source, "faiss")
    else:
        rows = _rows_of(source)
    index = BinaryIndex(rows.n_bits) if rows.n_bits else VectorIndex(rows.metric or "l2", recall=1)
    index.add(rows.data, rows.ids)
    return index


def to_faiss(index: BinaryIndex) -> FaissBinaryIndex:
    """Copy the codes and ids of a `BinaryIndex` into a flat Faiss index.

    It needs the extra `faiss`. Names are left out, because Faiss has no place for them.

    Parameters
    ----------
    index : BinaryIndex
        Its metric must be "hamming", and it must not have the id -1.

    Returns
    -------
    faiss.IndexBinary
        An IndexBinaryFlat, inside an IndexBinaryIDMap2 unless the ids are 0, 1, 2 and so on.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add([0, 255], ids=[7, 9])
    >>> distances, ids = bitkin.to_faiss(index).search(bitkin.as_codes([254]), 2)
    >>> distances.tolist(), ids.tolist()
    ([[1, 7]], [[9, 7]])
    """
    faiss = _faiss()
    if not isinstance(index, BinaryIndex) or index.metric != "hamming":
        raise ValueError(f"Faiss's binary indexes search by Hamming distance, unlike {index!r}")
    ids = index.ids
    codes = index.rows(ids)
    flat = faiss.IndexBinaryFlat(8 * codes.shape[1])
    if np.array_equal(ids, np.arange(len(ids))):
        flat.add(codes)
        return flat
    if -1 in index:
        raise ValueError("the index has the id -1, which in Faiss's results means no row")
    mapped = faiss.IndexBinaryIDMap2(flat)
    mapped.add_with_ids(codes, ids)
    return mapped

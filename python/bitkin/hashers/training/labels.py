"""Users' labels in one of two forms: a class for each row, or a sparse 0/1 label matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.matrices import MatrixLike

type Labels = Any  # It is a 1-D array of numbers or text, or a boolean CSR matrix.
# Users give a class for each row, or a dense or sparse 0/1 matrix with a column for each label.
type LabelsLike = MatrixLike


def as_labels(y: Any, n_rows: int, name: str = "y") -> Labels:
    if not sparse.issparse(y):
        try:
            y = np.asarray(y)
        except ValueError:
            y = np.empty(())  # Ragged labels are refused below.
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
    if y.ndim not in (1, 2):
        raise ValueError(
            f"{name} must be a class for each row, or a 0/1 matrix with a column for each label; "
            "sklearn.preprocessing.MultiLabelBinarizer makes one from lists of labels"
        )
    if y.shape[0] != n_rows:
        raise ValueError(f"{name} has {y.shape[0]} rows, but there are {n_rows} rows to label")
    return _classes(y, name) if y.ndim == 1 else _label_matrix(y, name)


def _classes(y: Any, name: str) -> Labels:
    if y.dtype == object:
        is_text = np.array([isinstance(label, str) for label in y])
        if is_text.any() and not is_text.all():
            row = is_text.argmin()
            raise ValueError(f"{name} has {y[row]!r} in row {row}, among labels that are text")
        y = np.array(y.tolist())
    if y.dtype.kind in "ST":
        y = np.array(y.tolist(), str)
    if y.dtype.kind not in "biufU" or y.ndim != 1:
        raise TypeError(f"{name} must hold a number or a text for every row, not {y.dtype}")
    if y.dtype.kind == "f":
        bad = np.flatnonzero(~np.isfinite(y) | (y != np.round(y)))
        if len(bad):
            raise ValueError(
                f"{name} has {y[bad[0]]} in row {bad[0]}, which is not a class label; "
                "drop unlabelled rows, and bin a continuous target"
            )
    return y


def _label_matrix(y: Any, name: str) -> Labels:
    matrix = sparse.csr_matrix(y if sparse.issparse(y) else y.astype(np.float32))
    bad = np.flatnonzero((matrix.data != 0) & (matrix.data != 1))
    if len(bad):
        row = np.searchsorted(matrix.indptr, bad[0], "right") - 1
        raise ValueError(
            f"{name} has {matrix.data[bad[0]]:g} in row {row}; a label matrix holds only 0 and 1"
        )
    return matrix != 0


def _describe(labels: Labels) -> str:
    if labels.ndim == 2:
        return f"a matrix of {labels.shape[1]} labels"
    return "text classes" if labels.dtype.kind == "U" else "numeric classes"


def join_labels(first: Labels, second: Labels) -> Labels:
    if _describe(first) != _describe(second):
        raise ValueError(f"Labels must keep one form: {_describe(first)}, then {_describe(second)}")
    if first.ndim == 2:
        return sparse.vstack([first, second], "csr")
    return np.concatenate([first, second])


def label_matrix(labels: Labels) -> Any:
    """Either form as a float32 CSR matrix with a column for each label."""
    if labels.ndim == 2:
        return labels.astype(np.float32)
    classes, columns = np.unique(labels, return_inverse=True)
    ones, starts = np.ones(len(labels), np.float32), np.arange(len(labels) + 1)
    return sparse.csr_matrix((ones, columns, starts), (len(labels), len(classes)))

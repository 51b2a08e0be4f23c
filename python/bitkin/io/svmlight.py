"""svmlight and LIBSVM: a label, then index:value pairs."""

import io
from itertools import chain

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from bitkin._utils.matrices import Array
from bitkin.io.rows import Options, Rows
from bitkin.io.text import Text

MAX_LABEL_CELLS = 1 << 30


def read_svmlight(path: str, options: Options) -> Rows:
    if options.labels not in (None, 0, "0", "label"):
        raise ValueError(f"it has no column {options.labels!r}; its labels are column 0")
    text = Text(path, options.encoding)
    contents = text.buffer[text.start :].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    file = io.BytesIO(contents)
    try:
        matrix, labels = load_svmlight_file(file, multilabel=True, zero_based=True)
    except (ValueError, OverflowError, IndexError) as error:
        line = contents.count(b"\n", 0, file.tell() - 1) + 1
        raise ValueError(f"line {line} is not a label and index:value pairs: {error}") from None
    if not labels:
        raise ValueError("it has no rows")
    if len(bad := np.flatnonzero(~np.isfinite(matrix.data))):
        row = np.searchsorted(matrix.indptr, bad[0], "right") - 1
        raise ValueError(f"row {row} has a value that is not finite")
    has_zero = bool(matrix.indices.min(initial=1) == 0)
    zero_based = has_zero if options.zero_based is None else options.zero_based
    if has_zero and not zero_based:
        raise ValueError("it has a feature numbered 0, but its features were to count from 1")
    indices = matrix.indices - (not zero_based)
    shape = len(labels), int(indices.max(initial=0)) + 1
    matrix = sparse.csr_matrix((matrix.data, indices, matrix.indptr), shape)
    return Rows(matrix, labels=_labels(labels), conventions={"zero_based": zero_based})


def _labels(of_rows: list[tuple[float, ...]]) -> Array | None:
    labels, counts = np.array(list(chain(*of_rows))), np.array(list(map(len, of_rows)))
    if (counts == 1).all():
        return labels
    if not len(labels) or not ((labels >= 0) & (labels == labels.round())).all():
        return None
    if len(counts) * labels.max() > MAX_LABEL_CELLS:
        return None
    matrix = np.zeros((len(counts), int(labels.max()) + 1), np.uint8)
    matrix[np.arange(len(counts)).repeat(counts), labels.astype(np.int64)] = 1
    return matrix

"""Vectors as other libraries hold them."""

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import bitkin
from bitkin._utils.matrices import as_batch

X = (np.random.default_rng(0).integers(-99, 100, (40, 16)) / 4).astype(np.float32)
LISTS = pa.array(X.tolist(), pa.list_(pa.float32()))
FORMS = {
    "pandas arrays": pd.Series(list(X), index=range(40, 0, -1)),
    "pandas lists": pd.Series(X.tolist()),
    "pandas on Arrow": pd.Series(pd.arrays.ArrowExtensionArray(LISTS)),
    "pandas frame": pd.DataFrame({"embedding": list(X)}),
    "Arrow lists": LISTS,
    "Arrow chunks": pa.chunked_array([LISTS[:7], LISTS[7:]]),
    "Arrow fixed lists": pa.FixedSizeListArray.from_arrays(X.ravel(), 16),
    "Arrow tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "Arrow table": pa.table({"embedding": LISTS}),
    "Polars lists": pl.Series(X.tolist()),
    "Polars arrays": pl.Series(X),
    "Polars frame of lists": pl.DataFrame({"embedding": X.tolist()}),
    "Polars frame of arrays": pl.DataFrame({"embedding": X}),
    "bfloat16": X.astype(ml_dtypes.bfloat16),
    "bfloat16 rows": pd.Series(list(X.astype(ml_dtypes.bfloat16))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    rows, lone = as_batch(FORMS[form], 16)
    np.testing.assert_array_equal(rows, X)
    assert not lone
    index, signs = bitkin.VectorIndex(), bitkin.BinaryIndex(16)
    np.testing.assert_array_equal(index.rows(index.add(FORMS[form])), X)
    signs.add(X > 0)
    np.testing.assert_array_equal(signs.search(FORMS[form]).ids, signs.search(X).ids)
    assert len(index.add([])) == len(index.search([]).ids) == len(bitkin.VectorIndex().add([])) == 0
    assert index.search(FORMS[form], 1).ids.ravel().tolist() == list(range(40))


def test_a_bfloat16_tensor():
    torch = pytest.importorskip("torch")
    np.testing.assert_array_equal(as_batch(torch.tensor(X).bfloat16(), 16)[0], X)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pa.array, pl.Series])
def test_a_lone_row_and_an_empty_batch(kind):
    rows, lone = as_batch(kind(X[3].tolist()), 16)
    assert (rows.tolist(), lone) == (X[3:4].tolist(), True)
    rows, lone = as_batch(kind([]), 16)
    assert (rows.shape, lone) == ((0, 16), False)


def test_sparse_rows_stay_sparse():
    rows, lone = as_batch(sparse.csr_matrix(X), 16)
    assert (rows.to_dense().tolist(), lone) == (X.tolist(), False)


@pytest.mark.parametrize("kind", [pd.Series, pa.array, pl.Series])
@pytest.mark.parametrize("bad", [None, [1.0]])
def test_a_missing_or_short_vector_is_named(kind, bad):
    with pytest.raises(ValueError, match=r"row 2 has [01] values where the other rows have 16"):
        bitkin.VectorIndex().add(kind([*X[:2].tolist(), bad, *X.tolist()]))

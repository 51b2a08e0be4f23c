"""What every hasher promises."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import bitkin
from bitkin import hashers
from bitkin.hashers.state import hasher_state, restore_hasher

CLASSES = [getattr(hashers, name) for name in hashers.__all__ if name != "Hasher"]
each_class = pytest.mark.parametrize("cls", CLASSES)


def labelled_rows(n_rows=300, n_features=20):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=n_rows)
    X = 2 * rng.standard_normal((4, n_features))[y] + rng.standard_normal((n_rows, n_features))
    return X.astype(np.float32), y


def test_every_hasher_is_exported():
    assert all(getattr(bitkin, name) is getattr(hashers, name) for name in hashers.__all__)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([cls(8) for cls in CLASSES])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_class
@pytest.mark.parametrize("n_bits", [1, 12, 70])
def test_codes_are_the_signs_of_the_projection(cls, n_bits):
    X, y = labelled_rows()
    hasher = cls(n_bits).fit(X, y)
    values = hasher.project(X)
    assert values.shape == (len(X), n_bits)
    np.testing.assert_array_equal(hasher.transform(X), np.packbits(values > 0, axis=1))
    np.testing.assert_array_equal(hasher.project(X[7:8]), values[7:8])


@each_class
def test_sparse_rows_project_like_dense_ones(cls):
    X, y = labelled_rows()
    X[X < 1] = 0
    hasher = cls(16).fit(sparse.csr_array(X), y)
    values = hasher.project(X)
    np.testing.assert_allclose(
        hasher.project(sparse.coo_matrix(X)), values, atol=1e-3 * np.abs(values).max()
    )


@each_class
def test_one_seed_gives_one_hasher_which_survives_saving(cls):
    X, y = labelled_rows()
    hasher = cls(16).fit(X, y)
    copies = cls(16).fit(X, y), pickle.loads(pickle.dumps(hasher))
    for other in (*copies, restore_hasher(hasher_state(hasher))):
        np.testing.assert_array_equal(other.transform(X), hasher.transform(X))


@each_class
@pytest.mark.parametrize("shape", ["one feature", "identical rows", "few rows"])
def test_degenerate_rows_get_finite_values(cls, shape):
    X, y = labelled_rows()
    X = {"one feature": X[:, :1], "identical rows": X * 0 + 3, "few rows": X[:5]}[shape]
    assert np.isfinite(cls(16).fit(X, y[: len(X)]).project(X)).all()


@each_class
def test_bad_input_is_named(cls):
    X, y = labelled_rows()
    with pytest.raises(NotFittedError):
        cls(8).transform(X)
    with pytest.raises(ValueError, match="n_bits must be from 1"):
        cls(0).fit(X, y)
    hasher = cls(8).fit(X, y)
    with pytest.raises(ValueError, match=r"19 features.*20"):
        hasher.transform(X[:, 1:])
    X[211, 3] = np.nan
    for call in (hasher.transform, lambda rows: cls(8).fit(rows, y)):
        with pytest.raises(ValueError, match="NaN in row 211"):
            call(X)

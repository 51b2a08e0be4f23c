"""A user's own hasher that learned from labels ranks by its codes."""

import numpy as np
import pytest
from scipy import sparse

import bitkin
from bitkin.codes.encoder import Encoder, affine
from hashers.examples import hidden_classes

PLANES = np.eye(8, 2, dtype=np.float32)  # the two columns that hold the classes


class Plain:
    n_bits = 2

    def fit(self, X, y=None, graph=None):
        self.planes_ = PLANES
        return self

    partial_fit = fit

    def project(self, X):
        return X @ self.planes_


class Derived(bitkin.Hasher):
    def _fit(self, data):
        return Encoder([affine(PLANES)])


class Overriding(Plain, bitkin.Hasher):
    pass


class Declining(Plain):
    ranks_by_code = False


class Renamed(bitkin.ITQ):
    pass


def ranks_by_code(index):
    X, y = hidden_classes(600)
    index.add(X[50:])
    found = index.search(X[:50], 10)
    by_l2 = np.allclose(found.distances, np.linalg.norm(X[50:][found.ids] - X[:50, None], axis=2))
    assert by_l2 or (y[50:][found.ids] == y[:50, None]).all()
    return not by_l2


@pytest.mark.parametrize("kind", [Plain, Derived, Overriding])
def test_labels_or_a_graph_make_it_rank_by_code(kind):
    X, y = hidden_classes(600)
    assert ranks_by_code(bitkin.HashIndex(kind()).fit(X, y))
    assert ranks_by_code(bitkin.HashIndex(kind()).fit(X, graph=sparse.eye(600, k=1)))
    assert not ranks_by_code(bitkin.HashIndex(kind()).fit(X, y).fit(X))
    assert not ranks_by_code(bitkin.HashIndex(kind(), rescore=True).fit(X, y))


def test_labels_count_when_it_came_fitted_or_learns_from_a_stream():
    X, y = hidden_classes(600)
    assert ranks_by_code(bitkin.HashIndex(Derived().fit(X, y)))
    assert ranks_by_code(bitkin.HashIndex(Plain()).partial_fit(X, y))


@pytest.mark.parametrize("kind", [Declining, Renamed])
def test_a_hasher_that_ignores_labels_is_rescored(kind):
    assert not ranks_by_code(bitkin.HashIndex(kind()).fit(*hidden_classes(600)))

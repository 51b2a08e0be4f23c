"""The interface that every hasher shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from bitkin import _core
from bitkin._utils.blas import reserve_scipy_blas
from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import (
    Array,
    Matrix,
    MatrixLike,
    as_matrix,
    check_features,
    check_values,
)
from bitkin.codes.encoder import Encoder
from bitkin.hashers.training.data import TrainingSet


# scikit-learn's DataFrame wrapper is left off: it would cost more than encoding one row.
class Hasher(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc,call-arg]
    """A scikit-learn transformer from rows to packed binary codes.

    A subclass stores its arguments in `__init__` and implements `_fit`, which returns an `Encoder`
    for the core to apply. One whose map the core lacks returns None and overrides `project`.
    """

    encoder_: Encoder | None
    query_encoder_: Encoder | None = None  # set by a learner of two encoders
    n_features_in_: int

    def __init__(self, n_bits: int = 64, *, random_state: Any = 0) -> None:
        self.n_bits = n_bits
        self.random_state = random_state

    def _fit(self, data: TrainingSet) -> Encoder | None:
        raise NotImplementedError(f"{type(self).__name__} must implement _fit")

    @property
    def needs_labels(self) -> bool:
        """Whether `fit` fails without `y` or `graph`, so that an index cannot fit it alone."""
        return False

    @property
    def ranks_by_code(self) -> bool:
        """Whether it learned a similarity of its own, which rescoring would undo."""
        return bool(getattr(self, "supervised_", False))

    @property
    def reads_labels(self) -> bool:
        """Whether `fit` learns from `y` and `graph`. A user's own way of fitting is taken to."""
        methods = type(self).fit, type(self)._fit
        return not all(method.__module__.startswith("bitkin.") for method in methods)

    def fit(self, X: MatrixLike, y: Any = None, *, graph: Any = None) -> Self:
        """Learn the codes of dense or sparse rows.

        Supervised hashers read `y` (class labels, or a 0/1 label matrix) or `graph` (a sparse
        matrix whose entry (i, j) says that j is similar to i). The others ignore both.
        """
        self._check_arguments()
        matrix = as_matrix(X)
        if matrix.shape[0] == 0:
            raise ValueError(f"X has 0 rows (shape={matrix.shape}); fit needs at least one")
        check_values(matrix)
        rng = np.random.default_rng(self.random_state)
        with self._all_or_nothing():
            if self.reads_labels:
                self.supervised_ = y is not None or graph is not None
            self.encoder_ = self._fit(TrainingSet(matrix, y, graph, rng))
            self.n_features_in_ = matrix.shape[1]
        return self

    def _check_arguments(self) -> None:
        check_count("n_bits", self.n_bits, max_value=_core.MAX_BITS)
        check_choice("published", getattr(self, "published", False), (True, False))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A failure leaves the hasher as it was, provided that no array is changed in place."""
        reserve_scipy_blas()  # so that running out of memory is a failure like any other
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def project(self, X: MatrixLike) -> Array:
        """The (rows, n_bits) float32 values whose signs are the code."""
        matrix = self._checked(X)
        if self.encoder_ is None:
            raise NotImplementedError(f"{type(self).__name__} has no encoder; override project")
        return self.encoder_.project(matrix)

    def project_queries(self, X: MatrixLike) -> Array:
        """Like `project`, for queries. It differs only for a hasher with two encoders."""
        if self.query_encoder_ is None:
            return self.project(X)
        return self.query_encoder_.project(self._checked(X))

    def transform_queries(self, X: MatrixLike) -> Array:
        """The codes of queries: `np.packbits(project_queries(X) > 0, axis=1)`."""
        return np.packbits(self.project_queries(X) > 0, axis=1)

    def transform(self, X: MatrixLike) -> Array:
        """The codes: `np.packbits(project(X) > 0, axis=1)`."""
        encoder = self.native_encoder()
        if encoder is None:
            return np.packbits(self.project(X) > 0, axis=1)
        return encoder.encode(self._checked(X))

    def native_encoder(self) -> Encoder | None:
        """The encoder that stands in for `project`, unless a subclass projects in its own way."""
        return getattr(self, "encoder_", None) if type(self).project is Hasher.project else None

    def native_query_encoder(self) -> Encoder | None:
        """Likewise for `project_queries`."""
        inherited = type(self).project_queries is Hasher.project_queries
        return (self.query_encoder_ or self.native_encoder()) if inherited else None

    def _checked(self, X: MatrixLike) -> Matrix:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        matrix = as_matrix(X)
        check_features(matrix, self.n_features_in_, type(self).__name__)
        return matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = self.needs_labels
        tags.transformer_tags.preserves_dtype = []
        return tags


def learned_own_similarity(hasher: Any, taught: bool) -> bool:
    """For any hasher. `taught` says that it is known to have been given labels or a graph."""
    declared = getattr(hasher, "ranks_by_code", None)
    inherited = getattr(type(hasher), "ranks_by_code", None) is vars(Hasher)["ranks_by_code"]
    if declared is not None and not inherited:
        return bool(declared)
    taught = taught or getattr(hasher, "needs_labels", False) or hasattr(hasher, "classes_")
    return bool(declared or (taught and getattr(hasher, "reads_labels", True)))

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
from bitkin.hashers.training.labels import LabelsLike

type Seed = int | np.random.Generator | None


# scikit-learn's DataFrame wrapper is left off: it would cost more than encoding one row.
class Hasher(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc,call-arg]
    """The base class of the hashers: scikit-learn transformers from rows to packed binary codes.

    A subclass stores its arguments in `__init__` and implements `_fit`, which takes a `TrainingSet`
    and returns an `Encoder` for the core to apply. One whose map the core lacks returns None and
    overrides `project`. docs/own-hasher.md has both kinds.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.
    query_encoder_ : Encoder or None
        The map for queries, if that differs from the map for rows.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> from bitkin.codes.encoder import Encoder, affine
    >>> class RandomHyperplanes(bitkin.Hasher):
    ...     def _fit(self, data):
    ...         return Encoder([affine(data.rng.standard_normal((data.n_features, self.n_bits)))])
    >>> RandomHyperplanes(16).fit_transform(np.eye(5)).shape
    (5, 2)
    """

    encoder_: Encoder | None
    query_encoder_: Encoder | None = None  # Only a learner of two encoders sets it.
    n_features_in_: int

    def __init__(self, n_bits: int = 64, *, random_state: Seed = 0) -> None:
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
        """Whether `fit` learns from `y` and `graph`. A user's own `fit` is assumed to."""
        methods = type(self).fit, type(self)._fit
        return not all(method.__module__.startswith("bitkin.") for method in methods)

    def fit(
        self, X: MatrixLike, y: LabelsLike | None = None, *, graph: MatrixLike | None = None
    ) -> Self:
        """Learn the codes of dense or sparse rows.

        Unsupervised hashers ignore `y` and `graph`. Given neither, most others learn the rows' own
        nearest neighbours. A fit that fails leaves the hasher as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            It needs no scaling. A memmap is not copied whole.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            A class for each row, or a dense or sparse 0/1 matrix. Rows that share a label are
            similar.
        graph : sparse matrix of shape (n_rows, n_rows), optional
            In place of `y`: a positive entry (i, j) says that row j is similar to row i.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> bitkin.KSH(8).fit(X, X[:, 0] > 0.5).supervised_
        True
        """
        return self._fit_to(X, y, graph)

    def _fit_to(self, X: MatrixLike, y: Any, graph: Any, queries: Matrix | None = None) -> Self:
        self._check_arguments()
        matrix = as_matrix(X)
        if matrix.shape[0] == 0:
            raise ValueError(f"X has 0 rows (shape={matrix.shape}); fit needs at least one")
        check_values(matrix)
        rng = np.random.default_rng(self.random_state)
        with self._all_or_nothing():
            if self.reads_labels:
                self.supervised_ = y is not None or graph is not None
            self.encoder_ = self._fit(TrainingSet(matrix, y, graph, rng, queries))
            self.n_features_in_ = matrix.shape[1]
        return self

    def _check_arguments(self) -> None:
        check_count("n_bits", self.n_bits, max_value=_core.MAX_BITS)
        check_choice("published", getattr(self, "published", False), (True, False))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A failure leaves the hasher as it was, provided that no array is changed in place."""
        reserve_scipy_blas()  # This makes running out of memory a failure like any other.
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def project(self, X: MatrixLike) -> Array:
        """The real values whose signs are the code.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of float32, shape (n_rows, n_bits)
            A bit is 1 where its value is above 0.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.ITQ(12).fit(X)
        >>> hasher.project(X).shape
        (100, 12)
        """
        matrix = self._checked(X)
        if self.encoder_ is None:
            raise NotImplementedError(f"{type(self).__name__} has no encoder; override project")
        return self.encoder_.project(matrix)

    def project_queries(self, X: MatrixLike) -> Array:
        """Like `project`, for queries. It differs only for a hasher with two encoders.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of float32, shape (n_queries, n_bits)

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.ITQ(12).fit(X)
        >>> np.array_equal(hasher.project_queries(X), hasher.project(X))
        True
        """
        if self.query_encoder_ is None:
            return self.project(X)
        return self.query_encoder_.project(self._checked(X))

    def transform_queries(self, X: MatrixLike) -> Array:
        """The packed codes of queries: the signs of `project_queries`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of uint8, shape (n_queries, ceil(n_bits / 8))

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.ITQ(12).fit(X)
        >>> hasher.transform_queries(X[:3]).shape
        (3, 2)
        """
        return np.packbits(self.project_queries(X) > 0, axis=1)

    def transform(self, X: MatrixLike) -> Array:
        """The packed codes of rows: the signs of `project`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of uint8, shape (n_rows, ceil(n_bits / 8))
            The first bit is the highest of the first byte, and any padding is zero.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.ITQ(12).fit(X)
        >>> np.array_equal(hasher.transform(X), np.packbits(hasher.project(X) > 0, axis=1))
        True
        """
        encoder = self.native_encoder()
        if encoder is None:
            return np.packbits(self.project(X) > 0, axis=1)
        return encoder.encode(self._checked(X))

    def native_encoder(self) -> Encoder | None:
        """The encoder that an index may apply in the core, in place of calling `project`.

        Returns
        -------
        Encoder or None
            None if the hasher is not fitted, or projects in Python.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.ITQ(12).fit(X)
        >>> [layer.kind for layer in hasher.native_encoder().layers]
        ['affine']
        """
        return getattr(self, "encoder_", None) if type(self).project is Hasher.project else None

    def native_query_encoder(self) -> Encoder | None:
        """The encoder that an index may apply in the core, in place of `project_queries`.

        Returns
        -------
        Encoder or None
            None if the hasher is not fitted, or projects queries in Python.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.ITQ(12).fit(X)
        >>> hasher.native_query_encoder() is hasher.native_encoder()
        True
        """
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
    """Whether an index should rank by the codes of a hasher, which may be of any class.

    `taught` says that it is known to have been given labels or a graph.
    """
    declared = getattr(hasher, "ranks_by_code", None)
    inherited = getattr(type(hasher), "ranks_by_code", None) is vars(Hasher)["ranks_by_code"]
    if declared is not None and not inherited:
        return bool(declared)
    taught = taught or getattr(hasher, "needs_labels", False) or hasattr(hasher, "classes_")
    return bool(declared or (taught and getattr(hasher, "reads_labels", True)))

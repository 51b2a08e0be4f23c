"""Codes that index learned lookup tables."""

from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import (
    Array,
    MatrixLike,
    as_matrix,
    check_features,
    check_values,
    to_library,
)
from bitkin._utils.metrics import VECTOR_METRICS
from bitkin.codes.additive import WHY_NOT_BITS, AdditiveCodes
from bitkin.codes.encoder import Encoder, activation, affine
from bitkin.hashers.base import Hasher, Seed
from bitkin.hashers.training.answers import relation_of
from bitkin.hashers.training.codebooks import N_CODEWORDS, squared_error, train_codebooks
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.graph import natural_metric
from bitkin.hashers.training.inputs import fit_inputs
from bitkin.hashers.training.labels import LabelsLike
from bitkin.hashers.training.linalg import squared_lengths
from bitkin.hashers.training.network import Network, usual_steps
from bitkin.hashers.training.tables import Tables, trained

# These were set by hand, on rows held out of the training sets of docs/learners.md.
MIN_AXES, AXES_PER_BIT, MAX_AXES = 256, 4, 512
QUERIES_PER_UNIT, MAX_HIDDEN, MAX_DEFAULT_STEPS = 100, 256, 1500
# Longer codes have more weights than the rows can pin down, so get fewer steps.
LONG_CODE_BITS = 64
UNIT_TOLERANCE = 1e-3


class AdditiveHash(Hasher):
    """The most accurate short codes: each byte names an entry of a table made from the query.

    A row is encoded as a sum of codewords, one from each codebook [1]_, chosen so that the sum's
    length follows from them one by one [2]_. A query goes through a small network, and becomes a
    table of 256 costs for each byte. The network and the tables are trained to rank each query's
    answers before the rows that now rank best. The codes are not for Hamming distance.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length: a multiple of 8, up to 256.
    metric : {"l2", "cosine", "ip"}, optional
        Which rows count as neighbours. By default, that of the `HashIndex` that fits it; or else
        "l2" for dense rows and "cosine" for sparse ones.
    n_neighbors : int, default=10
        With no `y` or `graph`, a query's answers are its nearest this many rows.
    n_iter : int, optional
        The training steps. By default 20 sqrt(n_rows), up to 1,500, and fewer past 64 bits. With 0,
        the tables give the distance to the sum of the codewords.
    max_samples : int, default=200000
        The maximum number of rows that it learns from.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_, query_encoder_ : Encoder
        The maps from a row to its code's bits, and from a query to its tables.
    n_features_in_ : int
        The width of the rows that it was fitted on.
    supervised_ : bool
        Whether it was told what is similar, so that `HashIndex` ranks by code.
    metrics_ : list of str
        The metrics whose neighbours it learned. It is empty if it was told what is similar.

    See Also
    --------
    NeighborHash : Codes for Hamming distance.

    References
    ----------
    .. [1] A. Babenko and V. Lempitsky, "Additive quantization for extreme vector compression",
       CVPR, 2014.
    .. [2] T. Zhang, C. Du and J. Wang, "Composite quantization for approximate nearest neighbor
       search", ICML, 2014.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data
    >>> index = bitkin.HashIndex(bitkin.AdditiveHash(32, n_iter=20), store=None).fit(X)
    >>> _ = index.add(X)
    >>> 7 in index.search(X[7], k=10).ids
    True
    """

    has_tables = True

    def __init__(
        self,
        n_bits: int = 64,
        *,
        metric: str | None = None,
        n_neighbors: int = 10,
        n_iter: int | None = None,
        max_samples: int = 200_000,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.n_iter = n_iter
        self.max_samples = max_samples

    @property
    def reads_labels(self) -> bool:
        return True

    def _check_arguments(self) -> None:
        if check_count("n_bits", self.n_bits, 8, 8 * _core.MAX_ADDITIVE_BYTES) % 8:
            raise ValueError(f"n_bits must be a multiple of 8, for whole bytes, not {self.n_bits}")
        check_choice("metric", self.metric, (None, *VECTOR_METRICS))
        check_count("n_neighbors", self.n_neighbors)
        if self.n_iter is not None:
            check_count("n_iter", self.n_iter, 0)
        check_count("max_samples", self.max_samples, 2)

    def fit(
        self,
        X: MatrixLike,
        y: LabelsLike | None = None,
        *,
        graph: MatrixLike | None = None,
        queries: MatrixLike | None = None,
    ) -> Self:
        """Learn the codebooks, and tables that rank each query's answers first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            Rows that share a label are each other's answers.
        graph : sparse matrix of shape (n_rows, n_rows) or (n_queries, n_rows), optional
            A positive entry (i, j) says that row j answers row i, or with `queries`, query i.
        queries : array-like or sparse matrix of shape (n_queries, n_features), optional
            A sample of real queries. Without `graph`, their answers are their nearest rows, and it
            learns the rows' own neighbours too.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> rows, queries = np.random.default_rng(0).random((2, 500, 8))
        >>> bitkin.AdditiveHash(16, n_iter=20).fit(rows, queries=queries).metrics_
        ['l2']
        """
        matrix = None if queries is None else as_matrix(queries, "queries")
        if matrix is not None:
            check_features(matrix, as_matrix(X).shape[1], "X", "queries")
            check_values(matrix, "queries")
            if y is not None or not matrix.shape[0]:
                raise ValueError(
                    "queries needs at least one row, and its answers go in graph, not y"
                )
        return self._fit_to(X, y, graph, matrix)

    def _fit(self, data: TrainingSet) -> Encoder:
        metric = self.metric or natural_metric(to_library(data.matrix))
        (X, answers), rng = relation_of(data, metric, self.n_neighbors, self.max_samples), data.rng
        row_inputs, query_inputs = _inputs(X, metric, int(self.n_bits), rng)
        features = row_inputs.project(as_matrix(X))
        books, codes = train_codebooks(features, int(self.n_bits) // 8, metric != "ip", rng)

        n_queries, same = answers.queries.shape[0], np.eye(features.shape[1], dtype=np.float32)
        network = Network.starting_from(same, min(n_queries // QUERIES_PER_UNIT, MAX_HIDDEN), rng)
        weights, bias = books.tables()
        tables = Tables(network, weights, bias * (metric != "ip"))
        max_steps = round(MAX_DEFAULT_STEPS * min(1, LONG_CODE_BITS / self.n_bits) ** 2)
        n_steps = usual_steps(X.shape[0], max_steps) if self.n_iter is None else self.n_iter
        if n_queries and n_steps:
            answers = answers._replace(queries=query_inputs.project(as_matrix(answers.queries)))
            error = squared_error(features, books.sums(codes))
            tables = trained(tables, codes, answers, error, n_steps, rng)

        # Among rows of length 1, the three metrics agree.
        are_unit = (np.abs(squared_lengths(data.sample(1000)) - 1) < UNIT_TOLERANCE).all()
        others = [name for name in VECTOR_METRICS if are_unit and name != metric]
        self.metrics_ = [] if self.supervised_ else [metric, *others]
        last = affine(tables.weights, bias=tables.bias)
        self.query_encoder_ = Encoder([*query_inputs.layers, *tables.network.layers(), last])
        return Encoder([*row_inputs.layers, books.layer()])

    def transform(self, X: MatrixLike) -> Array:
        """The codes of rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of uint8, shape (n_rows, n_bits / 8)
            Byte j names an entry of table j. The array is marked, so that `BinaryIndex` and the
            Hamming measures refuse it.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((500, 8))
        >>> bitkin.AdditiveHash(16, n_iter=20).fit(X).transform(X).shape
        (500, 2)
        """
        matrix = self._checked(X)
        assert self.encoder_ is not None
        return self.encoder_.encode(matrix).view(AdditiveCodes)

    def tables(self, X: MatrixLike) -> Array:
        """The lookup tables of queries. A code's distance is the sum of its bytes' entries.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of float32, shape (n_queries, n_bits / 8, 256)
            Each table's lowest entry is 0, so distances compare only for one query.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((500, 8))
        >>> hasher = bitkin.AdditiveHash(16, n_iter=20).fit(X)
        >>> distances = hasher.tables(X[:1])[0, [0, 1], hasher.transform(X)].sum(axis=1)
        >>> 0 in distances.argsort()[:5]
        True
        """
        matrix = self._checked(X)
        assert self.query_encoder_ is not None
        costs = self.query_encoder_.project(matrix)
        costs = costs.reshape(len(costs), costs.shape[1] // N_CODEWORDS, N_CODEWORDS)
        return np.asarray(costs - costs.min(axis=2, keepdims=True))

    def _refuse(self, X: MatrixLike) -> NoReturn:
        """Refused, since the codes' bits mean nothing alone. Use `transform` and `tables`.

        Parameters
        ----------
        X : array-like

        Examples
        --------
        >>> import bitkin
        >>> bitkin.AdditiveHash().project([[1.0]])
        Traceback (most recent call last):
        TypeError: each byte of an AdditiveHash code names an entry of a lookup table, ...
        """
        raise TypeError(f"{WHY_NOT_BITS}; for rows use transform, and for queries tables")

    project = project_queries = transform_queries = _refuse

    def native_encoder(self) -> Encoder | None:
        return getattr(self, "encoder_", None)

    def native_query_encoder(self) -> Encoder | None:
        return self.query_encoder_


def _inputs(X: Any, metric: str, n_bits: int, rng: np.random.Generator) -> tuple[Encoder, Encoder]:
    """The maps from rows and from queries to principal components."""
    n_axes = min(max(MIN_AXES, AXES_PER_BIT * n_bits), MAX_AXES)
    unit = [activation("unit", X.shape[1])] * (metric == "cosine" and not sparse.issparse(X))
    inputs = fit_inputs(X, rng, min_axes=n_axes, keeps_lengths=metric != "cosine")
    if metric != "ip":
        return (both := Encoder([*unit, *inputs.layers])), both
    # A product depends on all of the query, and its ranking not on the query's length.
    weights, width = inputs.layers[0].arguments["weights"], inputs.n_bits
    scaled = affine(np.eye(width) * width**0.5)
    return inputs, Encoder([affine(weights), activation("unit", width), scaled])

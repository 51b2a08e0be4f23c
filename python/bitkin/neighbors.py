"""Neighbour graphs for scikit-learn's estimators."""

from typing import Any, Literal, Self, overload

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count, check_positive, check_recall
from bitkin._utils.matrices import Array, MatrixLike
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.factory import graph_index_for
from bitkin.index.lsh import LSHIndex

POWERS = {"euclidean": 2, "l2": 2, "sqeuclidean": 2, "manhattan": 1, "l1": 1, "cityblock": 1}
BINARY = {"hamming": "hamming", "jaccard": "tanimoto"}
METRICS = ["minkowski", *POWERS, "cosine", *BINARY]
# Up to this width a KD-tree is exact and takes less time in all; see docs/benchmarks.md, Trees.
TREE_FEATURES = 4


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A drop-in for scikit-learn's `KNeighborsTransformer` that searches to a given recall.

    Put it in front of any estimator that takes `metric="precomputed"`. Rows of up to four values
    go to SciPy's KD-tree, which is exact. Otherwise distances have float32's precision.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph that `transform` returns holds distances or ones.
    n_neighbors : int, default=5
        The neighbours of each row. A fitted row counts as its own neighbour, so in "distance" mode
        `transform` finds one more, as scikit-learn does.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        "auto" aims at `recall`. The other values all search exactly.
    leaf_size : int, default=30
        The leaf size of the KD-tree, where one is used.
    metric : str, default="minkowski"
        "minkowski", "euclidean" ("l2"), "sqeuclidean", "manhattan" ("l1", "cityblock") or
        "cosine"; or, for zeros and ones, "hamming" or "jaccard", which are searched exactly.
    p : float in (0, 2], default=2
        The power of "minkowski".
    metric_params : dict, optional
        It may hold only "p", which then overrides `p`.
    n_jobs : int, optional
        The most threads that a search uses. None or a negative number means one for each CPU.
    recall : float, default=0.95
        The share of the true neighbours that searches find, on average.
    random_state : int, RandomState or None, default=0
        Seeds the index's training.

    Attributes
    ----------
    index_ : VectorIndex, HashIndex, LSHIndex, BinaryIndex or scipy.spatial.KDTree
        The index of the fitted rows.
    effective_metric_ : str
        The same as `metric`.
    n_samples_fit_ : int
        The number of fitted rows.
    n_features_in_ : int
        The number of values in a row.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = load_digits(return_X_y=True)
    >>> classifier = KNeighborsClassifier(metric="precomputed")
    >>> model = make_pipeline(bitkin.NeighborsTransformer(), classifier).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Index the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows among which neighbours are found.
        y : object, optional
            Ignored, and there for pipelines.

        Returns
        -------
        NeighborsTransformer
            This transformer.

        Examples
        --------
        >>> import bitkin
        >>> bitkin.NeighborsTransformer().fit([[0.0], [1.0], [3.0]]).n_samples_fit_
        3
        """
        check_choice("mode", self.mode, ("distance", "connectivity"))
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        check_choice("metric", self.metric, METRICS)
        check_count("n_neighbors", self.n_neighbors)
        if others := set(self.metric_params or ()) - {"p"}:
            raise ValueError(f"metric_params takes only p, not {others.pop()!r}")
        self._p = POWERS.get(self.metric)
        if self.metric == "minkowski":
            self._p = check_positive("p", (self.metric_params or {}).get("p", self.p))  # type: ignore[assignment]
        X = self._validated(X, reset=True)
        self.n_samples_fit_ = self._n_features_out = X.shape[0]
        self.effective_metric_ = self.metric
        self._origin = None
        if self._p and self._p >= 1 and X.shape[1] <= TREE_FEATURES:
            self.index_: Any = KDTree(
                _dense(X), check_count("leaf_size", self.leaf_size), copy_data=True
            )
            return self
        if self._p and X.dtype == np.float64 and not sparse.issparse(X):
            self._origin = X.min(axis=0)  # far from zero, float32 would lose the differences
        self.index_ = self._new_index(X)
        self.index_.add(self._for_index(X))
        return self

    def _new_index(self, X: Any) -> Index[Any]:
        recall = check_recall(self.recall) if self.algorithm == "auto" else 1
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = int(check_random_state(seed).randint(2**31))
        if self.metric in BINARY:
            marks_empty = self.metric == "jaccard" and _are_empty(X != 0).any()
            return BinaryIndex(X.shape[1] + int(marks_empty), BINARY[self.metric])
        if self._p in (None, 2):
            return graph_index_for(
                X, "l2" if self._p else "cosine", recall, int(self.n_neighbors) + 1, seed
            )
        return LSHIndex(self._p or 2, recall=recall, random_state=seed)

    def _validated(self, X: MatrixLike, reset: bool) -> Any:
        return validate_data(self, X, reset=reset, accept_sparse="csr")

    def _for_index(self, X: Any) -> Any:
        if self.metric in BINARY:
            bits = X != 0
            if self.metric == "hamming" and (bits != X).sum():
                raise ValueError("metric='hamming' takes only zeros and ones")
            if self.index_.n_bits == X.shape[1]:
                return bits
            # scikit-learn puts two empty rows at distance 0, so an extra bit marks empty rows.
            stack = sparse.hstack if sparse.issparse(bits) else np.hstack
            return stack([bits, _are_empty(bits)])
        if self._origin is None:
            return X
        return np.subtract(_dense(X), self._origin, out=np.empty(X.shape, np.float32))

    def _search(self, X: Any, k: int) -> tuple[Array, Array]:
        if k > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}"
            )
        n_threads = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        if isinstance(self.index_, KDTree):
            ks = range(1, k + 1)
            workers = n_threads or _core.available_cpus()
            distances, ids = self.index_.query(_dense(X), ks, p=self._p, workers=workers)
        else:
            distances, ids = self.index_.search(X, k, n_threads=n_threads)
        distances = np.maximum(distances, 0, dtype=np.float64)
        if self.metric == "hamming":
            distances /= self.n_features_in_
        return np.square(distances) if self.metric == "sqeuclidean" else distances, ids

    @overload
    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
    ) -> tuple[Array, Array]: ...

    @overload
    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        *,
        return_distance: Literal[False],
    ) -> Array: ...

    @overload
    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Array, Array] | Array: ...

    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Array, Array] | Array:
        """Find each query's nearest fitted rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the fitted rows, and then a row is not its own neighbour.
        n_neighbors : int, optional
            By default, the constructor's.
        return_distance : bool, default=True
            With False, only `indices` is returned.

        Returns
        -------
        distances : ndarray of float64, shape (n_queries, n_neighbors)
            Nearest first.
        indices : ndarray of int64, shape (n_queries, n_neighbors)
            The neighbours' positions among the fitted rows.

        Examples
        --------
        >>> import bitkin
        >>> neighbors = bitkin.NeighborsTransformer(n_neighbors=2).fit([[0.0], [1.0], [3.0]])
        >>> distances, indices = neighbors.kneighbors([[2.5]])
        >>> distances.tolist(), indices.tolist()
        ([[0.5, 1.5]], [[2, 1]])
        """
        check_is_fitted(self)
        k = check_count("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        if X is not None:
            distances, ids = self._search(self._for_index(self._validated(X, reset=False)), k)
        else:
            own = np.arange(self.n_samples_fit_)
            rows = self.index_.data if isinstance(self.index_, KDTree) else self.index_.rows(own)
            distances, ids = self._search(rows, k + 1)
            dropped = ids == own[:, None]
            # A row with many duplicates may not find itself. Its last neighbour is dropped instead.
            dropped[:, -1] = ~dropped[:, :-1].any(axis=1)
            distances, ids = distances[~dropped].reshape(-1, k), ids[~dropped].reshape(-1, k)
        return (distances, ids) if return_distance else ids

    def kneighbors_graph(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> sparse.csr_matrix:
        """Make the graph from each query to its nearest fitted rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the fitted rows, and then a row is not its own neighbour.
        n_neighbors : int, optional
            By default, the constructor's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the edges hold ones or distances.

        Returns
        -------
        csr_matrix of shape (n_queries, n_samples_fit)
            Each row's entries are sorted by distance.

        Examples
        --------
        >>> import bitkin
        >>> neighbors = bitkin.NeighborsTransformer(n_neighbors=1).fit([[0.0], [1.0], [3.0]])
        >>> neighbors.kneighbors_graph().toarray().tolist()
        [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
        """
        check_choice("mode", mode, ("distance", "connectivity"))
        distances, ids = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(ids.size)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        return sparse.csr_matrix((values, ids.ravel(), starts), (len(ids), self.n_samples_fit_))

    def transform(self, X: MatrixLike) -> sparse.csr_matrix:
        """Make the graph that an estimator with `metric="precomputed"` takes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            The rows whose neighbours are wanted.

        Returns
        -------
        csr_matrix of shape (n_queries, n_samples_fit)
            Each row's entries are sorted by distance. In "distance" mode a row has
            n_neighbors + 1 of them, and distances of zero are stored.

        Examples
        --------
        >>> import bitkin
        >>> neighbors = bitkin.NeighborsTransformer(n_neighbors=1).fit([[0.0], [1.0], [3.0]])
        >>> neighbors.transform([[2.5]]).toarray().tolist()
        [[0.0, 1.5, 0.5]]
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _are_empty(bits: Any) -> Array:
    return np.asarray(bits.sum(axis=1) == 0).reshape(-1, 1)


def _dense(X: Any) -> Any:
    return X.toarray() if sparse.issparse(X) else X

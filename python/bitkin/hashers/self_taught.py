"""Self-taught hashing: codes for the training rows first, then classifiers that predict them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bitkin._utils.checks import check_choice, check_count, check_positive
from bitkin._utils.linalg import column_means, principal_axes, random_directions
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder, Layer
from bitkin.hashers.base import Seed
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.eigenmap import commute_map, damp_hubs, eigenmap
from bitkin.hashers.training.features import FeatureMap
from bitkin.hashers.training.graph import natural_metric, neighbor_graph
from bitkin.hashers.training.kernel_hasher import KernelHasher
from bitkin.hashers.training.kernels import Kernel
from bitkin.hashers.training.linalg import (
    centred_scores,
    itq_rotation,
    median_cuts,
    normalize_rows,
    squared_lengths,
    used_columns,
    with_mixes,
)
from bitkin.hashers.training.similarity import as_graph
from bitkin.hashers.training.supervision import (
    given_similarity,
    sample_with_partners,
    warn_if_directed,
)
from bitkin.hashers.training.svm import fit_svms

# These were set by hand, on rows held out of the training sets of docs/learners.md.
EIGENVECTORS = 64
TOPIC_SHARE = 0.01  # In the topic graph, each row's neighbours are this share of all rows.
TOPIC_NEIGHBORS = 100  # No row has more neighbours there than this.
ITQ_ROUNDS = 30


class SvmInput(NamedTuple):
    """What the classifiers read, and how weights and biases over that become an encoder."""

    rows: Any
    has_bias: bool
    layers: Callable[[Array, Array], list[Layer]]


class SelfTaughtHash(KernelHasher):
    """Self-taught hashing: codes from a neighbour graph, then classifiers that predict them.

    An eigenmap of the graph gives the training rows codes, and an SVM for each bit learns those
    [1]_. It suits documents. `y` makes it supervised, and `graph` replaces the rows' own graph; it
    warns if that is directed. `HashIndex` always ranks by its codes.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    kernel : str, callable or None, optional
        "rbf", "chi2", "intersection", "polynomial" or "linear". A callable takes two matrices, and
        returns the value of every pair of their rows. None puts the hyperplanes over the rows
        themselves.
    n_neighbors : int, default=25
        The edges from each row in the graph.
    weights : {"cosine", "heat"}, optional
        The edges' weights. By default, cosine for sparse rows and the heat kernel for dense.
    C : float, optional
        The SVMs' penalty for errors. By default it is 0.1, or 1 with `y`, a kernel or `published`.
    n_anchors : int, default=1000
        The number of anchors that each row is compared with, up to 10,000.
    gamma : float, optional
        The kernel's coefficient. By default it follows the scale of the data.
    max_samples : int, default=30000
        The maximum number of rows that it learns from.
    published : bool, default=False
        Whether to cut the plain eigenmap at its medians, as in the paper. By default, it is
        weighted by commute time and rotated by ITQ; with `y`, the label rows are rotated.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.
    supervised_ : bool
        Whether it was told what is similar, so that `HashIndex` ranks by code.
    kernel_map_ : KernelMap or None
        The fitted kernel, with its `anchors` and `gamma`.
    training_codes_ : ndarray of uint8, shape (n_rows, ceil(n_bits / 8))
        The codes that the SVMs were taught. Rows outside the sample have the SVMs' codes.

    References
    ----------
    .. [1] D. Zhang, J. Wang, D. Cai and J. Lu, "Self-taught hashing for fast similarity search",
       SIGIR, 2010.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.SelfTaughtHash(16).fit(X[:500])
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    training_codes_: Array

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Kernel | None = None,
        n_neighbors: int = 25,
        weights: str | None = None,
        C: float | None = None,
        n_anchors: int = 1000,
        gamma: float | None = None,
        max_samples: int = 30_000,
        published: bool = False,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.kernel = kernel
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.C = C
        self.n_anchors = n_anchors
        self.gamma = gamma
        self.max_samples = max_samples
        self.published = published

    @property
    def ranks_by_code(self) -> bool:
        return True

    @property
    def reads_labels(self) -> bool:
        return True

    def _fit(self, data: TrainingSet) -> Encoder:
        check_count("n_neighbors", self.n_neighbors)
        check_choice("weights", self.weights, (None, "cosine", "heat"))
        max_rows = check_count("max_samples", self.max_samples, 2)
        given = given_similarity(data)
        if given is not None:
            warn_if_directed(self, given)
        # Codes from an unsupervised graph are noisy targets, which a smaller C fits less closely.
        usual_C = 1.0 if self.published or self.kernel is not None or data.y is not None else 0.1
        C = usual_C if self.C is None else check_positive("C", self.C)
        chosen = (
            data.choose(max_rows) if given is None else sample_with_partners(given, max_rows, data)
        )
        X = data.rows(chosen)
        metric = {None: natural_metric(X), "cosine": "cosine", "heat": "l2"}[self.weights]
        svm_input = self._svm_input(data, X, metric)

        labelled = given.subset(chosen) if given is not None and data.graph is None else None
        if labelled is not None and not self.published:
            bits = _label_bits(labelled.has, self.n_bits, data.rng)
        elif data.graph is not None:
            graph = as_graph(data.graph, (data.n_rows, data.n_rows))[chosen][:, chosen]
            bits = self._graph_bits(graph, None, data.rng)
        else:
            graph = neighbor_graph(X, self.n_neighbors, metric, within=labelled)
            bits = self._graph_bits(graph, X if metric == "cosine" else None, data.rng)

        self.encoder_ = Encoder(
            svm_input.layers(*fit_svms(svm_input.rows, bits, C, svm_input.has_bias))
        )
        self.n_features_in_ = data.n_features
        codes = np.packbits(bits, axis=1)
        self.training_codes_ = codes if len(chosen) == data.n_rows else self.transform(data.matrix)
        self.training_codes_[chosen] = codes
        return self.encoder_

    def _graph_bits(self, graph: Any, documents: Any, rng: np.random.Generator) -> Array:
        if self.published:
            _, vectors = eigenmap(graph.maximum(graph.T), self.n_bits, 1e-8, rng)
            vectors = with_mixes(vectors, self.n_bits, rng)
            return np.asarray(vectors > median_cuts(vectors))
        graph = damp_hubs(graph)
        embedding = commute_map(graph, EIGENVECTORS, rng)
        if documents is not None:
            refined = graph + damp_hubs(_topic_graph(normalize_rows(documents), embedding))
            embedding = commute_map(refined, EIGENVECTORS, rng)
        return _rotated_signs(embedding, self.n_bits, rng)

    def _svm_input(self, data: TrainingSet, X: Any, metric: str) -> SvmInput:
        """Rows of length about one, so that C means the same at any scale."""
        if self.kernel is not None:
            sample = self._map_sample(data)
            feature_map = FeatureMap.fit(
                sample, self._fit_kernel_map(sample, data.rng), True, data.rng
            )
        else:
            self.kernel_map_ = None
            origin = np.zeros(data.n_features, np.float32)
            centred = metric == "l2" and not sparse.issparse(X)
            feature_map = FeatureMap(None, column_means(X) if centred else origin, None)
            if metric == "cosine":  # With no bias, a row's length does not move its bits.
                return SvmInput(normalize_rows(X), False, feature_map.layers)
        rows = X if self.kernel is None and sparse.issparse(X) else feature_map.transform(X)
        scale = np.float32(1 / (np.sqrt(squared_lengths(rows).mean()) or 1))
        return SvmInput(rows * scale, True, lambda w, bias: feature_map.layers(w * scale, bias))


def _topic_graph(documents: Any, embedding: Array) -> Any:
    """Joins documents on one topic, though they may share no term.

    Each term sums the embeddings of its documents, and each document those of its terms.
    """
    documents, _ = used_columns(documents)
    topics = documents @ (documents.T @ (embedding - column_means(embedding)))
    k = min(max(round(TOPIC_SHARE * len(topics)), 1), TOPIC_NEIGHBORS)
    return neighbor_graph(topics - column_means(topics), k, "cosine")


def _label_bits(labels: Any, n_bits: int, rng: np.random.Generator) -> Array:
    """Codes from random mixes of the labels. Principal components would merge the rare ones."""
    directions = random_directions(labels.shape[1], min(labels.shape[1], n_bits), rng)
    return _rotated_signs(normalize_rows(labels @ directions), n_bits, rng)


def _rotated_signs(embedding: Any, n_bits: int, rng: np.random.Generator) -> Array:
    mean = column_means(embedding)
    scores = centred_scores(embedding, mean, principal_axes(embedding, mean, n_bits, rng))
    return np.asarray(scores @ itq_rotation(scores, n_bits, ITQ_ROUNDS, rng) > 0)

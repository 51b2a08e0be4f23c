"""Self-taught hashing: codes for the training rows first, then classifiers that predict them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bitkin._utils.checks import check_choice, check_count, check_positive
from bitkin._utils.linalg import (
    centred_scores,
    column_means,
    itq_rotation,
    median_cuts,
    principal_axes,
    random_directions,
    squared_lengths,
    unit_rows,
    used_columns,
    with_mixes,
)
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder, Layer
from bitkin.hashers.eigenmap import commute_map, damp_hubs, eigenmap
from bitkin.hashers.features import FeatureMap, KernelHasher
from bitkin.hashers.graph import natural_metric, neighbor_graph
from bitkin.hashers.supervision import given_similarity, sample_with_partners, warn_if_directed
from bitkin.hashers.svm import fit_svms
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.similarity import as_graph

EIGENVECTORS = 64
TOPIC_SHARE = 0.01  # of the rows: each one's neighbours in the second graph
TOPIC_NEIGHBORS = 100  # and at most this many
ITQ_ROUNDS = 30


class SvmInput(NamedTuple):
    """What the classifiers read, and how weights and biases over that become an encoder."""

    rows: Any
    has_bias: bool
    layers: Callable[[Array, Array], list[Layer]]


class SelfTaughtHash(KernelHasher):
    """Self-taught hashing (Zhang et al., 2010), with its kernelised and supervised extensions.

    Stage one turns the graph of each row's `n_neighbors` into `training_codes_`. Its `weights` are
    "cosine" or "heat"; by default, cosine for sparse rows. `y` makes it supervised, and `graph`
    replaces the rows' own graph; it warns if that is directed. Stage two trains an SVM for each
    bit, on the rows or on a `kernel`. Past `max_samples` rows, both stages learn from a sample.

    `published` thresholds the plain eigenmap at its medians. The default is a rotated commute map
    of a graph refined by the first map's topics, or with `y` rotated label rows.
    """

    training_codes_: Array

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Any = None,
        n_neighbors: int = 25,
        weights: str | None = None,
        C: float | None = None,
        n_anchors: int = 1000,
        gamma: float | None = None,
        max_samples: int = 30_000,
        published: bool = False,
        random_state: Any = 0,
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
        most = check_count("max_samples", self.max_samples, 2)
        given = given_similarity(data)
        if given is not None:
            warn_if_directed(self, given)
        # Codes from an unsupervised graph are noisy targets, which a smaller C fits less closely.
        usual_C = 1.0 if self.published or self.kernel is not None or data.y is not None else 0.1
        C = usual_C if self.C is None else check_positive("C", self.C)
        chosen = data.choose(most) if given is None else sample_with_partners(given, most, data)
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
            refined = graph + damp_hubs(_topic_graph(unit_rows(documents), embedding))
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
            if metric == "cosine":  # with no bias, a row's length does not move its bits
                return SvmInput(unit_rows(X), False, feature_map.layers)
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
    """With more labels than bits, principal components would merge the rare ones; so go random."""
    directions = random_directions(labels.shape[1], min(labels.shape[1], n_bits), rng)
    return _rotated_signs(unit_rows(labels @ directions), n_bits, rng)


def _rotated_signs(embedding: Any, n_bits: int, rng: np.random.Generator) -> Array:
    mean = column_means(embedding)
    scores = centred_scores(embedding, mean, principal_axes(embedding, mean, n_bits, rng))
    return np.asarray(scores @ itq_rotation(scores, n_bits, ITQ_ROUNDS, rng) > 0)

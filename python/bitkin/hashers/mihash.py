"""Hashing by mutual information."""

from functools import partial

import numpy as np

from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import Array, Matrix, MatrixLike
from bitkin.codes.encoder import Encoder, activation
from bitkin.hashers.base import Seed
from bitkin.hashers.training.batches import RARE, PlantedBatches
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.information import Bins, information_loss, information_slopes, monotone
from bitkin.hashers.training.inputs import starting_hyperplanes
from bitkin.hashers.training.kernels import Kernel
from bitkin.hashers.training.monitor import History
from bitkin.hashers.training.network import (
    LAST_STEEPNESS,
    MAX_HIDDEN,
    Network,
    Term,
    Training,
    usual_steps,
)
from bitkin.hashers.training.online import OnlineHasher
from bitkin.hashers.training.similarity import Similarity

# These follow the authors' code. A relaxed bit is tanh(STEEPNESS * projection).
STEEPNESS = 5.0
N_BINS = 16
REFERENCE_ROWS = 200  # Each arriving row is compared with this many others.
BATCH_ROWS = 256

# These were set by hand.
BATCH_STEPS = 3000
PAIR_MEMORY = 1000  # After this many pairs, the histograms of earlier pairs have faded by 1 / e.


class MIHash(OnlineHasher):
    """Hashing by mutual information, from a stream [1]_ or in batches [2]_.

    It raises the information that the Hamming distance from a row holds about similarity to that
    row. It can learn a directed `graph`.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    mode : {"auto", "online", "batch"}, default="auto"
        How `fit` learns. "online" compares each row in turn with 200 others, and "batch" compares
        every row of a batch with the rest. "auto" is "batch", except for labels with no hidden
        layer and for the published form.
    kernel : str, callable or None, default="auto"
        "rbf", "chi2", "intersection", "polynomial" or "linear". A callable takes two matrices, and
        returns the value of every pair of their rows. None puts the hyperplanes over the rows
        themselves. "auto" is "rbf", or None for the published form.
    n_anchors : int, default=300
        The number of anchors that each row is compared with, up to 10,000.
    gamma : float, optional
        The kernel's coefficient. By default it follows the scale of the data.
    step : float, optional
        The learning rate. By default it is 0.01 * n_bits online and 0.01 in batches, or 1 and 0.1
        if published.
    batch_size : int, optional
        The rows in a step. By default 32 online (1 if published), and 256 or 512 in batches.
    n_iter : int, optional
        The steps of batch mode. By default they grow with the rows, up to 3,000.
    n_neighbors : int, default=10
        In batch mode with no `y` or `graph`, each row's nearest this many count as similar.
    hidden : int, default=0
        The width of a hidden layer, which needs batch mode and cannot learn from a stream.
    reservoir_size : int, default=1000
        The size of the uniform sample of the stream that supplies partners. These rows and their
        labels are saved with the hasher.
    published : bool, default=False
        Whether to use the papers' linear features, random batches and plain gradient steps. The
        default works on whitened features, puts a similar row beside each, moves both ends of a
        pair, never pushes similar rows apart, and averages its weights.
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
    weights_, average_ : ndarray of shape (n_mapped_features, n_bits)
        The latest hyperplanes, and their running average.
    reservoir_ : Reservoir
        The sample of the stream, with its `rows` and `labels`.
    n_seen_ : int
        The number of rows so far.
    history_ : dict of ndarray
        The "step", the "loss" and the fields of `evaluation.Collapse`, at up to about 20 points of
        the training. Only the default form's batch mode has it.

    See Also
    --------
    bitkin.hashers.live.LiveModel : Says when a newer model is worth re-encoding for.

    References
    ----------
    .. [1] F. Cakir, K. He, S. A. Bargal and S. Sclaroff, "MIHash: online hashing with mutual
       information", ICCV, 2017.
    .. [2] F. Cakir, K. He, S. A. Bargal and S. Sclaroff, "Hashing with mutual information", IEEE
       TPAMI, 2019.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.MIHash(16, n_anchors=50)
    >>> for first in range(0, 600, 200):
    ...     _ = hasher.partial_fit(X[first : first + 200], y[first : first + 200])
    >>> hasher.n_seen_, hasher.transform(X).shape
    (600, (1797, 2))
    """

    pair_histograms_: Array
    history_: History

    _linear_as_published = True

    def __init__(
        self,
        n_bits: int = 64,
        *,
        mode: str = "auto",
        kernel: Kernel | None = "auto",
        n_anchors: int = 300,
        gamma: float | None = None,
        step: float | None = None,
        batch_size: int | None = None,
        n_iter: int | None = None,
        n_neighbors: int = 10,
        hidden: int = 0,
        reservoir_size: int = 1000,
        published: bool = False,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.mode = mode
        self.kernel = kernel
        self.n_anchors = n_anchors
        self.gamma = gamma
        self.step = step
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.n_neighbors = n_neighbors
        self.hidden = hidden
        self.reservoir_size = reservoir_size
        self.published = published

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_choice("mode", self.mode, ("auto", "online", "batch"))
        if self.n_iter is not None:
            check_count("n_iter", self.n_iter)
        check_count("n_neighbors", self.n_neighbors)
        check_count("hidden", self.hidden, 0, MAX_HIDDEN)
        if self.hidden and (self.mode == "online" or self.published):
            raise ValueError("A hidden layer needs mode='batch' and published=False")

    def _arrived(self, X: MatrixLike, name: str) -> Matrix:
        if self.hidden:
            raise ValueError("A hidden layer cannot learn from a stream; call fit, or set hidden=0")
        return super()._arrived(X, name)

    def _begin(self, rng: np.random.Generator) -> None:
        super()._begin(rng)
        self.pair_histograms_ = np.zeros((1, 2, N_BINS + 1))

    def _learn_rows(
        self, features: Array, similarity: Similarity, arrivals: Array, rng: np.random.Generator
    ) -> None:
        # The gradient of each bit shrinks as bits are added, so the default step grows.
        step = self._step(1.0 if self.published else 0.01 * self.n_bits)
        planted = self._planted(similarity, arrivals, rng)
        for batch in self._batches(len(arrivals)):
            others = rng.choice(len(features), min(REFERENCE_ROWS, len(features)), replace=False)
            others = np.concatenate([others, planted[batch][planted[batch] >= 0]])
            given = features, similarity, arrivals[batch], others
            self._advance(self.weights_ + step * self._gradient(*given, not self.published))

    def _fit(self, data: TrainingSet) -> Encoder:
        streams = self.published or (data.y is not None and not self.hidden)
        if self.mode == "online" or (self.mode == "auto" and streams):
            return super()._fit(data)
        if self.published:
            self._descend(*self._begin_fit(data), data.rng)
            return self._end_fit(data)
        network = self._train(*self._begin_fit(data, self.n_neighbors), data.rng)
        self.weights_ = self.average_ = network.direct * (LAST_STEEPNESS / STEEPNESS)
        linear = self._end_fit(data)
        if not self.hidden:
            return linear
        width = self.feature_map_.width
        features = [*self.feature_map_.layers(np.eye(width)), activation("unit", width)]
        return Encoder([*features, *network.layers()])

    def _train(self, features: Array, similarity: Similarity, rng: np.random.Generator) -> Network:
        scale = features.shape[1] ** 0.5  # This turns unit rows into values of unit size.
        features *= scale
        # Rare similarity needs larger batches and finer bins.
        boost = 2 if similarity.density < RARE else 1
        n_anchors = min((self.batch_size or boost * BATCH_ROWS) // 2 + 1, len(features))
        batches = PlantedBatches(similarity, n_anchors, n_far=1 + n_anchors // 8)
        n_steps = self.n_iter or usual_steps(len(features), BATCH_STEPS)
        term = Term(partial(information_loss, n_bins=boost * N_BINS), slice(None), slice(None))
        training = Training("MIHash", [term], n_steps, self._step(0.01))
        # Whitened features keep the order of their axes. From a random start, a graph's edges
        # would start out as long as any other pair, where information has no slope.
        leading = starting_hyperplanes(features[:, : self.n_bits], self.n_bits, rng)
        hyperplanes = np.pad(leading, ((0, features.shape[1] - len(leading)), (0, 0)))
        start = Network.starting_from(hyperplanes, self.hidden, rng)
        network, self.history_ = training.run(start, features, batches, rng)
        self.n_steps_ = n_steps
        return network._replace(direct=network.direct * scale, inner=network.inner * scale)

    def _descend(self, features: Array, similarity: Similarity, rng: np.random.Generator) -> None:
        """The paper's batch method: weight decay, and a rate that halves at each fifth."""
        size, n_steps = (
            min(self.batch_size or BATCH_ROWS, len(features)),
            self.n_iter or BATCH_STEPS,
        )
        for count in range(n_steps):
            rows = rng.choice(len(features), size, replace=False)
            gradient = self._gradient(features, similarity, rows, rows, True) / len(rows)
            rate = self._step(0.1) / 2 ** (5 * count // n_steps)
            self._advance(self.weights_ + rate * (gradient - 5e-4 * self.weights_))

    def _step_pairs(self, left: Array, right: Array, similar: Array) -> Array:
        """Pairs share no anchor, so one fading pair of histograms covers them all."""
        u, v = self._relaxed(left), self._relaxed(right)
        bins = Bins.of((u * v).sum(axis=1)[None], similar[None], self.n_bits, N_BINS)
        fading = np.exp(-len(similar) / PAIR_MEMORY)
        self.pair_histograms_ = fading * self.pair_histograms_ + bins.histograms()
        slopes = bins.slopes(self.pair_histograms_) * float(self.pair_histograms_.sum())
        slopes = self._monotone(slopes, similar).T
        gradient = _back(left, u, slopes * v) + _back(right, v, slopes * u)
        return np.asarray(self.weights_ + self._step(0.002 * self.n_bits) * gradient)

    def _planted(self, similarity: Similarity, rows: Array, rng: np.random.Generator) -> Array:
        """A similar row for each, or -1. Where similarity is rare, random rows would hold none."""
        return np.full(len(rows), -1) if self.published else similarity.similar_partners(rows, rng)

    def _monotone(self, slopes: Array, similar: Array) -> Array:
        return slopes if self.published else monotone(slopes, similar)

    def _relaxed(self, features: Array) -> Array:
        return np.asarray(np.tanh(features @ self.weights_ * STEEPNESS))

    def _gradient(
        self,
        features: Array,
        similarity: Similarity,
        anchors: Array,
        others: Array,
        both_ends: bool,
    ) -> Array:
        """The gradient of the anchors' summed information. None is compared with itself."""
        left, right = features[anchors], features[others]
        u, v = self._relaxed(left), self._relaxed(right)
        similar, distinct = similarity.block(anchors, others), anchors[:, None] != others
        bins = Bins.of(u @ v.T, similar, self.n_bits, N_BINS, distinct)
        slopes = self._monotone(information_slopes(bins, normalized=not self.published), similar)
        gradient = _back(left, u, slopes @ v)
        return gradient + _back(right, v, slopes.T @ u) if both_ends else gradient


def _back(features: Array, relaxed: Array, slopes: Array) -> Array:
    """Turns a gradient in the relaxed codes into one in the weights."""
    return np.asarray(features.T @ (slopes * (1 - relaxed**2) * STEEPNESS))

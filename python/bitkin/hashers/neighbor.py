"""Codes trained to rank each row's neighbours first."""

from functools import partial

import numpy as np
from scipy import special

from bitkin._utils.checks import check_choice, check_count, check_positive
from bitkin._utils.matrices import Array, as_matrix
from bitkin.codes.encoder import Encoder
from bitkin.hashers.base import Seed
from bitkin.hashers.training.batches import RARE, Batch, PlantedBatches
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.inputs import fit_inputs, starting_hyperplanes
from bitkin.hashers.training.monitor import History
from bitkin.hashers.training.network import MAX_HIDDEN, Network, Term, Training, usual_steps
from bitkin.hashers.training.similarity import Similarity
from bitkin.hashers.training.supervision import LearnsSimilarity, whitening_for

# These were set by hand, on rows held out of the training sets of docs/learners.md.
MAX_DEFAULT_STEPS = 4500
ROWS_PER_UNIT, MAX_DEFAULT_HIDDEN = 8, 768  # These give the hidden layer's default width.
MIN_BATCH_ANCHORS, MAX_BATCH_ANCHORS = 128, 512
# Inner products are multiplied by a sharpness, over the root of n_bits. Classes get the lower one,
# which asks for wider margins.
SHARPNESS, CLASS_SHARPNESS = 3.1, 1.5
# The first bits key buckets of about this many rows, which real-valued queries probe. They get a
# second, milder loss, since there a neighbour need only come before most rows, and not all.
ROWS_PER_BUCKET = 10
KEY_SHARPNESS, KEY_CROWD, KEY_WEIGHT = 0.8, 5.0, 2.0
TOLERATED = 10  # This many dissimilar rows may come before each similar one at little loss.
JITTER = 0.2  # Each row of a batch moves by this share of the gap between two similar rows.

ONE_WAY = 0.9  # A graph more asymmetric than this gets two encoders. kNN graphs stay below it.
EXCLUDED = -1e6  # This score takes a pair out of the sum over dissimilar rows.
MIN_SCORE = -30.0  # Lower scores would give subnormal numbers, which some processors are slow on.


def rank_loss(
    queries: Array, rows: Array, batch: Batch, *, sharpness: float, crowd: float
) -> tuple[float, Array, Array]:
    """The mean over anchors and their similar rows of log(1 + crowd * share), and its gradients.

    `share` is the weighted sum of exp(score - the similar row's score) over the dissimilar rows:
    a smooth bound on the share of all rows that come before the similar one.
    """
    anchors, left, degrees = np.unique(batch.left, return_inverse=True, return_counts=True)
    scaled = queries[anchors] * sharpness
    scores = scaled @ rows.T
    own = scores[left, batch.right]
    scores[left, batch.right] = scores[np.arange(len(anchors)), anchors] = EXCLUDED
    tops = scores.max(axis=1)
    scores -= tops[:, None]
    np.exp(np.maximum(scores, MIN_SCORE, out=scores), out=scores)
    totals = scores @ batch.weights
    excess = (np.log(crowd * totals) + tops)[left] - own
    edge_weights = (1 / (degrees * len(anchors))).astype(own.dtype)[left]
    pulls = special.expit(excess) * edge_weights
    pushes = (np.bincount(left, pulls) / totals).astype(own.dtype) + np.float32(1e-20)
    # The gradient in the scores is pushes * scores * weights. The factors go on narrower matrices.
    scores[left, batch.right] = -pulls / (pushes[left] * batch.weights[batch.right])
    of_queries = np.zeros_like(queries)
    of_queries[anchors] = scores @ (rows * batch.weights[:, None]) * (sharpness * pushes[:, None])
    of_rows = scores.T @ (scaled * pushes[:, None]) * batch.weights[:, None]
    return float(np.logaddexp(0, excess) @ edge_weights), of_queries, of_rows


def _terms(similarity: Similarity, n_bits: int, first_query_bit: int, classes: bool) -> list[Term]:
    broad = classes and similarity.density >= RARE
    sharpness = (CLASS_SHARPNESS if broad else SHARPNESS) / n_bits**0.5
    crowd = max(1 / (TOLERATED * similarity.density), 1.0)
    ranks = partial(rank_loss, sharpness=sharpness, crowd=crowd)
    terms = [Term(ranks, slice(first_query_bit, None), slice(n_bits))]
    if not broad:
        key_bits = int(np.clip(round(np.log2(similarity.n_rows / ROWS_PER_BUCKET)), 1, n_bits))
        probes = partial(rank_loss, sharpness=KEY_SHARPNESS, crowd=KEY_CROWD)
        keys = slice(first_query_bit, first_query_bit + key_bits), slice(key_bits)
        terms.append(Term(probes, *keys, KEY_WEIGHT, real_queries=True, every=2))
    return terms


class NeighborHash(LearnsSimilarity):
    """A small network, trained so that Hamming distance puts each row's neighbours first.

    It learns `y`, a directed `graph`, or else the graph of the rows' nearest neighbours. It starts
    from ITQ, and minimises a smooth bound on the logarithm of each neighbour's rank. The method is
    bitkin's own, and needs no PyTorch; for separate query codes, see [1]_.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    n_neighbors : int, default=10
        With no `y` or `graph`, each row's nearest this many count as similar to it.
    n_encoders : {"auto", 1, 2}, default="auto"
        With 2, queries get codes of their own from `project_queries`, so that "a finds b" need not
        mean "b finds a". "auto" takes 2 for a graph whose edges are over 90% one-way.
    hidden : int, optional
        The hidden layer's width; 0 is linear. By default, an eighth of the rows, from 64 to 768.
    n_iter : int, optional
        The training steps. By default 20 sqrt(n_rows), up to 4,500.
    step : float, default=0.007
        Adam's highest learning rate.
    max_samples : int, default=200000
        The maximum number of rows that it learns from.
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
    history_ : dict of ndarray
        The "step", the "loss" and the fields of `evaluation.Collapse`, at up to about 20 points of
        the training.
    query_encoder_ : Encoder or None
        The map for queries, if there are two encoders.

    See Also
    --------
    ITQ : Fits in under a second.

    References
    ----------
    .. [1] B. Neyshabur, N. Srebro, R. Salakhutdinov, Y. Makarychev and P. Yadollahpour, "The power
       of asymmetry in binary hashing", NIPS, 2013.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.NeighborHash(16, n_iter=50).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    history_: History

    def __init__(
        self,
        n_bits: int = 64,
        *,
        n_neighbors: int = 10,
        n_encoders: int | str = "auto",
        hidden: int | None = None,
        n_iter: int | None = None,
        step: float = 0.007,
        max_samples: int = 200_000,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_neighbors = n_neighbors
        self.n_encoders = n_encoders
        self.hidden = hidden
        self.n_iter = n_iter
        self.step = step
        self.max_samples = max_samples

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_count("n_neighbors", self.n_neighbors)
        check_choice("n_encoders", self.n_encoders, ("auto", 1, 2))
        if self.hidden is not None:
            check_count("hidden", self.hidden, 0, MAX_HIDDEN)
        if self.n_iter is not None:
            check_count("n_iter", self.n_iter)
        check_positive("step", self.step)
        check_count("max_samples", self.max_samples, 2)

    def _fit(self, data: TrainingSet) -> Encoder:
        X, similarity = self._similar_rows(data, self.max_samples, self.n_neighbors)
        n_rows, n_bits, rng = X.shape[0], int(self.n_bits), data.rng
        inputs = fit_inputs(X, rng, whitening_for(data))
        features = inputs.project(as_matrix(X))
        one_way = data.graph is not None and similarity.asymmetry > ONE_WAY
        two = self.n_encoders == 2 or (self.n_encoders == "auto" and one_way)

        hyperplanes = np.tile(starting_hyperplanes(features, n_bits, rng), 1 + two)
        usual_hidden = int(np.clip(n_rows // ROWS_PER_UNIT, 64, MAX_DEFAULT_HIDDEN))
        n_hidden = usual_hidden if self.hidden is None else self.hidden
        # The rarer similarity is, the more rows it takes for some negatives to be near.
        n_anchors = int(np.clip(0.25 / similarity.density, MIN_BATCH_ANCHORS, MAX_BATCH_ANCHORS))
        batches = PlantedBatches(similarity, min(n_anchors, n_rows), n_far=1 + n_anchors // 8)
        terms = _terms(similarity, n_bits, n_bits * two, classes=data.y is not None)
        n_steps = self.n_iter or usual_steps(n_rows, MAX_DEFAULT_STEPS)
        training = Training("NeighborHash", terms, n_steps, float(self.step), JITTER)
        network, self.history_ = training.run(
            Network.starting_from(hyperplanes, n_hidden, rng), features, batches, rng
        )

        def encoder(outputs: slice) -> Encoder:
            return Encoder([*inputs.layers, *network.outputs(outputs).layers()])

        self.query_encoder_ = encoder(slice(n_bits, None)) if two else None
        return encoder(slice(n_bits))

"""Hashers built from boosted decision stumps."""

from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.checks import check_count
from bitkin._utils.linalg import column_means, principal_axes
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder, Layer, affine, stumps
from bitkin.hashers.base import Seed
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.linalg import centred_scores, to_dense, with_mixes
from bitkin.hashers.training.similarity import Similarity
from bitkin.hashers.training.supervision import LearnsSimilarity

# These were set by hand.
SAMPLE_ROWS = 20_000
RAW_COLUMNS = 512  # The published forms cut this many columns: those with the most variance.
COMPONENTS, PROJECTIONS = 32, 256  # The defaults cut principal components and mixes of them.
N_CUTS = 15  # Each column has this many candidate thresholds, at its quantiles.
MAX_EDGE = 0.999  # AdaBoost's edge is capped, since a flawless stump's weight would be infinite.
GROUP_ROWS = 100  # ForgivingHash learns from up to this many rows of each similar group.


class Candidates:
    """The stumps to choose from: thresholds on the data's own columns, or on projections."""

    def __init__(self, X: Any, raw: bool, rng: np.random.Generator) -> None:
        mean = column_means(X)
        self._before: list[Layer] = []
        if raw:
            squares = X.power(2) if sparse.issparse(X) else np.square(X - mean)
            spread = column_means(squares) - (mean**2 if sparse.issparse(X) else 0)
            self._columns = np.argsort(-spread, kind="stable")[:RAW_COLUMNS]
            values = to_dense(X[:, self._columns])
        else:
            axes = principal_axes(X, mean, COMPONENTS, rng)
            mixes = with_mixes(np.eye(axes.shape[1], dtype=np.float32), PROJECTIONS, rng)
            self._before, self._columns = (
                [affine(axes, mean), affine(mixes)],
                np.arange(PROJECTIONS),
            )
            values = centred_scores(X, mean, axes) @ mixes
        self._n_inputs = X.shape[1] if raw else len(self._columns)
        self._cuts = _quantile_cuts(values)
        self.levels = np.zeros(values.shape, np.uint8)  # It counts the cuts below each value.
        for cut in self._cuts:
            self.levels += values > cut

    def counter(self, levels: Array) -> Any:
        """A matrix that sums weights, one for each row of `levels`, by column and level."""
        n_rows, n_columns = levels.shape
        places = levels + (N_CUTS + 1) * np.arange(n_columns, dtype=np.int32)
        entries = (
            np.ones(places.size, np.float32),
            places.ravel(),
            n_columns * np.arange(n_rows + 1),
        )
        return sparse.csc_matrix(entries, ((N_CUTS + 1) * n_columns, n_rows))

    def layers(self, chosen: Array, votes: Array | float = 1.0) -> list[Layer]:
        """The layers that give the votes of some stumps, each a (column, cut) pair."""
        column, cut = chosen.T
        chosen_stumps = stumps(
            self._n_inputs, self._columns[column], self._cuts[cut, column], votes
        )
        return [*self._before, chosen_stumps]


def _quantile_cuts(values: Array) -> Array:
    """Halfway from each quantile to the next larger value, so that no row lies on a cut."""
    ordered = np.sort(values.T, axis=1)
    quantiles = ordered[:, len(values) * np.arange(1, N_CUTS + 1) // (N_CUTS + 1)]
    above = [
        column[np.minimum(np.searchsorted(column, at, "right"), len(column) - 1)]
        for column, at in zip(ordered, quantiles, strict=True)
    ]
    return np.asarray((quantiles + np.array(above)).T / 2)


def _at_or_below(counter: Any, weights: Array) -> Array:
    """For each (column, cut), the weight of the rows on its lower side."""
    return np.asarray((counter @ weights).reshape(-1, N_CUTS + 1).cumsum(axis=1)[:, :-1])


def _reweigh(weights: Array, correct: Array, edge: float) -> tuple[float, Array]:
    """AdaBoost's step: the weight of a stump with this edge, and the examples' new weights."""
    alpha = float(np.arctanh(np.clip(edge, -MAX_EDGE, MAX_EDGE)))
    weights = weights * np.exp(np.where(correct, -alpha, alpha), dtype=np.float32)
    return alpha, weights / weights.sum()


class BoostedSSC(LearnsSimilarity):
    """Boosted similarity-sensitive coding: each bit is a decision stump, chosen by AdaBoost.

    The stump is the one that best predicts, by putting a pair on one side or on two, whether the
    pair is similar [1]_. `project` gives plus or minus the bit's AdaBoost weight, so that
    quantization distance is the weighted Hamming distance.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    published : bool, default=False
        Whether the stumps cut the data's own columns, as in the paper, in place of principal
        components and mixes of them. Similar and dissimilar pairs are then not rebalanced in each
        round.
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

    References
    ----------
    .. [1] G. Shakhnarovich, "Learning task-specific similarity", PhD thesis, MIT, 2005.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.BoostedSSC(16).fit(X[:200], y[:200])
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(
        self, n_bits: int = 64, *, published: bool = False, random_state: Seed = 0
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        X, similarity = self._similar_rows(data, SAMPLE_ROWS)
        candidates = Candidates(X, self.published, data.rng)
        anchors = np.resize(np.arange(X.shape[0]), min(SAMPLE_ROWS, 20 * X.shape[0]))
        left, right, similar = similarity.pairs(anchors, data.rng)
        ends = candidates.levels[left], candidates.levels[right]
        low, high = np.minimum(*ends), np.maximum(*ends)
        # A cut splits a pair if its lower end is at or below the cut, and its upper end is not.
        splits = candidates.counter(low) - candidates.counter(high)
        signs = np.where(similar, np.float32(1), np.float32(-1))
        weights = np.full(len(signs), 1 / max(len(signs), 1), np.float32)
        chosen, alphas = np.empty((self.n_bits, 2), int), np.empty(self.n_bits)
        for bit in range(self.n_bits):
            signed = weights * signs
            # Unless the two kinds of pair are rebalanced, a stump that splits nothing soon wins.
            if not self.published:
                signed /= (
                    2 * np.bincount(similar, weights, 2).astype(np.float32)[similar.astype(int)]
                )
            edges = signed.sum() - 2 * _at_or_below(splits, signed)
            # A stump is not chosen again while half of the candidates are unused.
            edges[tuple(chosen[:bit][-edges.size // 2 :].T)] = -np.inf
            chosen[bit] = column, cut = np.unravel_index(edges.argmax(), edges.shape)
            together = (low[:, column] > cut) | (high[:, column] <= cut)
            alphas[bit], weights = _reweigh(weights, together == similar, edges.max())
        return Encoder(candidates.layers(chosen, np.maximum(alphas, 1e-6)))


class ForgivingHash(LearnsSimilarity):
    """Forgiving hashing: each bit is a vote of boosted decision stumps.

    For each hash table, it takes a few groups of similar rows, gives each a target code of its own,
    and learns the bits of those codes [1]_.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    table_bits : int, default=4
        The bits of one hash table, up to 10. A table tells ``2**table_bits`` groups apart.
    n_stumps : int, default=32
        The stumps that vote on each bit.
    published : bool, default=False
        Whether the stumps cut the data's own columns, as in the paper, in place of principal
        components and mixes of them.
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

    References
    ----------
    .. [1] S. Baluja and M. Covell, "Learning to hash: forgiving hash functions and applications",
       Data Mining and Knowledge Discovery, 2008.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.ForgivingHash(16).fit(X[:500], y[:500])
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        table_bits: int = 4,
        n_stumps: int = 32,
        published: bool = False,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.table_bits = table_bits
        self.n_stumps = n_stumps
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        table_bits = check_count("table_bits", self.table_bits, max_value=10)
        n_stumps = check_count("n_stumps", self.n_stumps)
        X, similarity = self._similar_rows(data, SAMPLE_ROWS)
        candidates = Candidates(X, self.published, data.rng)
        votes = []
        for first in range(0, self.n_bits, table_bits):
            n_bits = min(table_bits, self.n_bits - first)
            groups = _draw_groups(similarity, 2**n_bits, data.rng)
            levels = candidates.levels[np.concatenate(groups)]
            counter = candidates.counter(levels)
            targets = _target_codes(len(groups), n_bits, data.rng)
            for target in np.repeat(targets, [len(group) for group in groups], axis=0).T:
                votes.append(_boost(levels, counter, target, n_stumps))
        chosen, alphas = (np.concatenate(part) for part in zip(*votes, strict=True))
        distinct, stump = np.unique(chosen, axis=0, return_inverse=True)
        weights = np.zeros((len(distinct), self.n_bits))
        np.add.at(weights, (stump.ravel(), np.arange(len(alphas)) // n_stumps), alphas)
        return Encoder([*candidates.layers(distinct), affine(weights)])


def _draw_groups(similarity: Similarity, max_groups: int, rng: np.random.Generator) -> list[Array]:
    """Disjoint groups, each a random row and some of those that are similar to it."""
    groups: list[Array] = []
    free = np.ones(similarity.n_rows, bool)
    related = np.diff(similarity.wants.indptr) > 0
    while len(groups) < max_groups and free.any():
        seed = rng.choice(np.flatnonzero(free & related if (free & related).any() else free))
        members = np.union1d(similarity.similar_to(int(seed)), seed)
        groups.append(rng.permutation(members[free[members]])[:GROUP_ROWS])
        free[members] = False
    return groups


def _target_codes(n_groups: int, n_bits: int, rng: np.random.Generator) -> Array:
    """Distinct codes in complementary pairs, so that every bit halves the groups."""
    halves = rng.permutation(2 ** (n_bits - 1))[: (n_groups + 1) // 2]
    codes = np.column_stack([halves, ~halves]).ravel()[:n_groups]
    return np.asarray(codes[:, None] >> np.arange(n_bits) & 1, bool)


def _boost(levels: Array, counter: Any, target: Array, n_stumps: int) -> tuple[Array, Array]:
    """AdaBoost for one bit: the (column, cut) of each stump, and its signed weight."""
    signs = np.where(target, np.float32(1), np.float32(-1))
    weights = np.full(len(signs), 1 / len(signs), np.float32)
    chosen, alphas = np.empty((n_stumps, 2), int), np.empty(n_stumps)
    for stump in range(n_stumps):
        signed = weights * signs
        edges = signed.sum() - 2 * _at_or_below(counter, signed)
        chosen[stump] = column, cut = np.unravel_index(np.abs(edges).argmax(), edges.shape)
        correct = (levels[:, column] > cut) == target
        alphas[stump], weights = _reweigh(weights, correct, edges[column, cut])
    return chosen, alphas

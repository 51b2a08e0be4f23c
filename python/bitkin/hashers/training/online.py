"""What the online learners share: the stream, its reservoir, and features that follow it."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from bitkin._utils.checks import check_count, check_positive
from bitkin._utils.matrices import Array, Matrix, MatrixLike, take_rows, to_float32, to_library
from bitkin.codes.encoder import Encoder
from bitkin.hashers.training.data import TrainingSet, as_batch
from bitkin.hashers.training.features import FeatureMap
from bitkin.hashers.training.kernel_hasher import KernelHasher
from bitkin.hashers.training.kernels import KernelMap
from bitkin.hashers.training.labels import Labels, LabelsLike, as_labels
from bitkin.hashers.training.linalg import normalize_rows
from bitkin.hashers.training.reservoir import Examples, Reservoir, RowTest, stack_rows
from bitkin.hashers.training.similarity import Similarity
from bitkin.hashers.training.supervision import LearnsSimilarity, own_neighbors

# These were set by hand.
FIT_ROWS = 100_000  # `fit` streams at most this many rows.
FIT_ARRIVALS, FIT_PASSES = 20_000, 20  # It repeats fewer rows, up to this many rows or passes.
CHUNK_ROWS = 500  # A larger batch arrives in parts, so that the reservoir keeps up.
MIN_ROWS_TO_CARRY = 128  # Hyperplanes are dropped with features that were made from fewer rows.
RECENCY = 4  # The average weighs step t by about t^(RECENCY - 1).
STEP_ROWS = 32  # This is the default batch_size.
CHECK_GROWTH = 1.25  # The stream is checked for drift each time that it grows by this factor.
DRIFT = 0.12  # It has drifted if the mean feature row is over this share of a typical row's length.
REHEARSALS = 4  # New features are trained by this many passes over the reservoir.


def unit_columns(weights: Array) -> Array:
    return np.asarray(normalize_rows(weights.T).T)


class OnlineHasher(KernelHasher, LearnsSimilarity):
    """A hasher that learns from a stream of rows or of pairs, in bounded memory.

    A subclass moves `weights_`, which are hyperplanes over unit feature rows, in `_step_pairs`.
    Attributes are replaced and never changed in place, so a shallow copy is a snapshot.
    """

    batch_size: int | None
    reservoir_size: int
    step: float | None

    feature_map_: FeatureMap
    weights_: Array
    average_: Array  # The running average of the weights, in which later steps count more.
    n_steps_: int
    n_seen_: int
    n_mapped_: int  # The value of n_seen_ when the features were last made.
    reservoir_: Reservoir
    seed_: int
    # It holds the reservoir's rows, a feature map, and the features of those rows under that map.
    _cache: tuple[Any, Any, Any] = None, None, None

    def _step_pairs(self, left: Array, right: Array, similar: Array) -> Array:
        """The weights after one step on these pairs of feature rows."""
        raise NotImplementedError

    def _learn_rows(
        self, features: Array, similarity: Similarity, arrivals: Array, rng: np.random.Generator
    ) -> None:
        """Learn from some of the feature rows in turn, with all of them as possible partners."""
        left, right, similar = similarity.pairs(arrivals, rng, balanced=not self.published)
        for batch in self._batches(len(left)):
            given = features[left[batch]], features[right[batch]], similar[batch]
            self._advance(self._step_pairs(*given))

    def _fit(self, data: TrainingSet) -> Encoder:
        features, similarity = self._begin_fit(data)
        for _ in range(np.clip(FIT_ARRIVALS // len(features), 1, FIT_PASSES)):
            self._learn_rows(features, similarity, data.rng.permutation(len(features)), data.rng)
        return self._end_fit(data)

    def _begin_fit(
        self, data: TrainingSet, n_neighbors: int | None = None
    ) -> tuple[Array, Similarity]:
        X, similarity = self._similar_rows(data, FIT_ROWS, n_neighbors)
        self._begin(data.rng)
        self._make_features(self._map_sample(data), data.rng)
        return self.feature_map_.unit_transform(X), similarity

    def _end_fit(self, data: TrainingSet) -> Encoder:
        """Leaves the learner ready for a stream to follow."""
        self.n_seen_ = self.n_mapped_ = data.n_rows
        kept = data.choose(self.reservoir_size)
        labels = None if data.y is None else as_labels(data.y, data.n_rows)[kept]
        self.reservoir_ = Reservoir(self.reservoir_size, data.n_rows, data.rows(kept), labels)
        return self._encoder()

    def partial_fit(self, X: MatrixLike, y: LabelsLike | None = None) -> Self:
        """Learn from more rows, however few.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            A class for each row, or a dense or sparse 0/1 matrix. Rows that share a label are
            similar. Once a batch has had labels, all must. Without them, each row's nearest
            neighbours are similar to it.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> y = X[:, 0] > 0.5
        >>> bitkin.MIHash(8).partial_fit(X[:60], y[:60]).partial_fit(X[60:], y[60:]).n_seen_
        100
        """
        matrix = self._arrived(X, "X")
        labels = None if y is None else as_labels(y, matrix.shape[0])
        with self._all_or_nothing():
            for chunk, rows in float_chunks(matrix):
                self._learn_chunk(rows, None if labels is None else labels[chunk])
            self._finish(matrix, supervised=y is not None)
        return self

    def partial_fit_pairs(self, A: MatrixLike, B: MatrixLike, similar: ArrayLike) -> Self:
        """Learn from pairs of rows that are marked as similar or not.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (n_pairs, n_features)
        B : array-like or sparse matrix of shape (n_pairs, n_features)
        similar : bool or array-like of shape (n_pairs,)
            True or 1 where ``B[i]`` is similar to ``A[i]``, and false, 0 or -1 where it is not.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> A, B = X[:50], X[50:]
        >>> hasher = bitkin.MIHash(8).partial_fit_pairs(A, B, abs(A - B)[:, 0] < 0.3)
        >>> hasher.transform(X).shape
        (100, 1)
        """
        left, right = self._arrived(A, "A"), self._arrived(B, "B")
        if left.shape != right.shape:
            raise ValueError(f"A and B must have one shape, not {left.shape} and {right.shape}")
        flags = _as_flags(similar, left.shape[0])
        with self._all_or_nothing():
            for (chunk, a), (_, b) in zip(float_chunks(left), float_chunks(right), strict=True):
                self._learn_pairs(a, b, flags[chunk])
            self._finish(left, supervised=True)
        return self

    def forgetting(self, is_removed: RowTest, examples: Examples = None) -> Self:
        if not hasattr(self, "reservoir_"):
            return self
        hasher = super().forgetting(is_removed, examples)
        reservoir, centre = self.reservoir_.forgetting(is_removed), self.feature_map_.centre
        # A stream may start with one row, which is then the mean.
        mean_is_row = self.kernel_map_ is None and self.n_mapped_ == 1 and centre.any()
        mean_is_row = mean_is_row and is_removed(centre[None])[0]
        if hasher is self and reservoir is self.reservoir_ and not mean_is_row:
            return self
        hasher = copy.copy(hasher)
        hasher.reservoir_ = reservoir
        hasher._cache = None, None, None
        if mean_is_row:
            hasher.feature_map_ = replace(self.feature_map_, centre=np.zeros_like(centre))
            hasher.encoder_ = hasher._encoder()
        return hasher

    def _move_anchors(self, old: KernelMap, examples: Any) -> FeatureMap:
        moved, basis = super()._move_anchors(old, examples), self.feature_map_.basis
        self.feature_map_ = moved
        if basis is not None:
            assert moved.basis is not None
            self.feature_map_ = replace(moved, basis=moved.basis @ basis)
        return moved

    def _learn_chunk(self, X: Any, labels: Labels) -> None:
        rng = self._receive(X)
        # Unlabelled rows cannot be the partners of labelled ones.
        if labels is not None and self.reservoir_.labels is None:
            self._set_reservoir(Reservoir(self.reservoir_size), self._reservoir_features()[:0])
        n_kept = len(self.reservoir_)
        all_labels = self.reservoir_.labels_with(labels)
        rehearse = self.n_mapped_ == self.n_seen_ and not self.published
        if labels is None:
            similarity = own_neighbors(self.reservoir_.rows_with(X), 0 if rehearse else n_kept)
        else:
            similarity = Similarity.from_labels(all_labels)
        features = np.concatenate([self._reservoir_features(), self.feature_map_.unit_transform(X)])
        arrivals = np.arange(n_kept, len(features))
        if rehearse:
            # Bits that a narrow stream made equal would stay equal, so shake them apart first.
            self._restart(unit_columns(self.average_) + self._random_hyperplanes(rng))
            arrivals = np.tile(np.arange(len(features)), REHEARSALS)
        elif n_kept and labels is not None and not self.published:
            # Replaying some earlier rows keeps a stream in class order from undoing its past.
            arrivals = np.append(arrivals, rng.integers(n_kept, size=(len(arrivals) + 1) // 2))
        self._learn_rows(features, similarity, rng.permutation(arrivals), rng)
        reservoir, kept = self.reservoir_.added(X, labels, rng)
        self._set_reservoir(reservoir, features[kept])

    def _learn_pairs(self, A: Any, B: Any, similar: Array) -> None:
        X = stack_rows(A, B)
        rng = self._receive(X)
        features = self.feature_map_.unit_transform(X)
        left, right = np.split(features, 2)
        for batch in self._batches(len(similar)):
            self._advance(self._step_pairs(left[batch], right[batch], similar[batch]))
        if self.reservoir_.labels is None:
            features = np.concatenate([self._reservoir_features(), features])
            reservoir, kept = self.reservoir_.added(X, None, rng)
            self._set_reservoir(reservoir, features[kept])

    def _arrived(self, X: MatrixLike, name: str) -> Matrix:
        self._check_arguments()
        matrix = as_batch(self, X, name)
        if hasattr(self, "n_features_in_") and self.n_bits != self.weights_.shape[1]:
            raise ValueError("n_bits has changed since learning began; call fit to start anew")
        self._check_kernel(matrix)
        return matrix

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_count("reservoir_size", self.reservoir_size, 2)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.step is not None:
            check_positive("step", self.step)

    def _step(self, usual: float) -> float:
        return float(usual if self.step is None else self.step)

    def _begin(self, rng: np.random.Generator) -> None:
        self.seed_ = int(rng.integers(2**63))
        self.n_seen_ = self.n_mapped_ = 0
        self.reservoir_ = Reservoir(self.reservoir_size)

    def _receive(self, X: Any) -> np.random.Generator:
        """Count some rows in, and remake the features if the stream has outgrown them."""
        if not hasattr(self, "seed_"):
            self._begin(np.random.default_rng(self.random_state))
        before, self.n_seen_ = self.n_seen_, self.n_seen_ + X.shape[0]
        rng = np.random.default_rng([self.seed_, self.n_seen_])
        if self.n_mapped_ < self.reservoir_.capacity:
            outgrown = self.n_seen_ >= 2 * self.n_mapped_
        else:
            stages = np.log([before, self.n_seen_]) // np.log(CHECK_GROWTH)
            outgrown = stages[0] < stages[1] and self._has_drifted()
        if outgrown:
            self._make_features(self.reservoir_.rows_with(X), rng)
            self.n_mapped_ = self.n_seen_
        return rng

    def _has_drifted(self) -> bool:
        """Whether the reservoir is off the centre of the features by more than chance allows."""
        if len(self.reservoir_) < self.reservoir_.capacity:
            return False
        features = self.feature_map_.transform(self.reservoir_.rows).astype(float)
        shift, spread = np.square(features.mean(axis=0)).sum(), features.var(axis=0).sum()
        return bool(shift > (DRIFT**2 + 4 / len(features)) * spread)

    def _make_features(self, X: Any, rng: np.random.Generator) -> None:
        """New features for the rows X, with hyperplanes that cut them as the old ones did."""
        old = self.feature_map_.unit_transform(X) if self.n_mapped_ >= MIN_ROWS_TO_CARRY else None
        self.feature_map_ = self._fit_features(X, rng)
        if old is None:
            return self._restart(self._random_hyperplanes(rng))
        new = self.feature_map_.unit_transform(X).astype(float)
        ridge = 1e-3 * len(new) / new.shape[1] * np.eye(new.shape[1])
        carry = linalg.solve(new.T @ new + ridge, new.T @ old, assume_a="pos").astype(np.float32)
        self.weights_, self.average_ = carry @ self.weights_, carry @ self.average_

    def _random_hyperplanes(self, rng: np.random.Generator) -> Array:
        return unit_columns(rng.standard_normal((self.feature_map_.width, self.n_bits), np.float32))

    def _restart(self, hyperplanes: Array) -> None:
        self.weights_ = self.average_ = unit_columns(hyperplanes)
        self.n_steps_ = 0

    def _reservoir_features(self) -> Array:
        """The reservoir's features. They are not saved, since a loaded hasher can remake them."""
        rows, feature_map, features = self._cache
        if rows is not self.reservoir_.rows or feature_map is not self.feature_map_:
            features = np.empty((0, self.feature_map_.width), np.float32)
            if len(self.reservoir_):
                features = self.feature_map_.unit_transform(self.reservoir_.rows)
            self._set_reservoir(self.reservoir_, features)
        return np.asarray(features)

    def _set_reservoir(self, reservoir: Reservoir, features: Array) -> None:
        self.reservoir_ = reservoir
        self._cache = reservoir.rows, self.feature_map_, features

    def _batches(self, n: int) -> list[slice]:
        size = self.batch_size or (1 if self.published else STEP_ROWS)
        return [slice(first, first + size) for first in range(0, n, size)]

    def _advance(self, weights: Array) -> None:
        self.n_steps_ += 1
        self.weights_ = weights
        share = RECENCY / (self.n_steps_ + RECENCY - 1)
        self.average_ = self.average_ + (weights - self.average_) * share

    def _finish(self, X: Matrix, supervised: bool) -> None:
        self.supervised_ = supervised or self.ranks_by_code
        self.n_features_in_ = X.shape[1]
        self.encoder_ = self._encoder()

    def _encoder(self) -> Encoder:
        return Encoder(self.feature_map_.layers(self.weights_ if self.published else self.average_))


def float_chunks(X: Matrix) -> Iterator[tuple[slice, Any]]:
    """Float32 copies of parts of X. A reservoir may keep them while the caller refills X."""
    for first in range(0, X.shape[0], CHUNK_ROWS):
        chunk = slice(first, first + CHUNK_ROWS)
        yield chunk, to_library(to_float32(take_rows(X, chunk))).copy()


def _as_flags(similar: Any, n_pairs: int) -> Array:
    flags = np.asarray(similar)
    if flags.shape not in ((), (n_pairs,)):
        raise ValueError(
            f"similar must have a value for each of {n_pairs} pairs, not {flags.shape}"
        )
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (-1, 0, 1)).all():
        raise ValueError("similar must be true or 1 for a similar pair, and false, 0 or -1 if not")
    return np.broadcast_to(flags > 0, n_pairs)

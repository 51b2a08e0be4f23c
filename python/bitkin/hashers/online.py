"""What the online learners share: the stream, its reservoir, and features that follow it."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from bitkin._utils.checks import check_count, check_positive
from bitkin._utils.linalg import unit_rows
from bitkin._utils.matrices import Array, Matrix, MatrixLike, take_rows, to_float32, to_library
from bitkin.codes.encoder import Encoder
from bitkin.hashers.features import FeatureMap, KernelHasher
from bitkin.hashers.kernels import KernelMap
from bitkin.hashers.reservoir import Examples, Reservoir, RowTest, stack_rows
from bitkin.hashers.supervision import LearnsSimilarity, own_neighbors
from bitkin.hashers.training.data import TrainingSet, as_batch
from bitkin.hashers.training.labels import Labels, as_labels
from bitkin.hashers.training.similarity import Similarity

FIT_ROWS = 100_000  # the most that `fit` streams
FIT_ARRIVALS = 20_000  # with fewer rows than this, `fit` passes over them again
FIT_PASSES = 20
CHUNK_ROWS = 500  # a larger batch arrives in parts, so that the reservoir keeps up
LEAST_TO_CARRY = 128  # hyperplanes learned on features of fewer rows are not worth keeping
RECENCY = 4  # the average weighs step t by about t^(RECENCY - 1)
STEP_ROWS = 32
CHECK_GROWTH = 1.25  # the stream is checked for drift each time that it grows by this factor
DRIFT = 0.12  # the length of the mean feature row, as a share of a typical row's
REHEARSALS = 4


def unit_columns(weights: Array) -> Array:
    return np.asarray(unit_rows(weights.T).T)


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
    average_: Array  # of the weights, with more say for later steps
    n_steps_: int
    n_seen_: int
    n_mapped_: int  # n_seen_ when the features were last made
    reservoir_: Reservoir
    seed_: int
    _cache: tuple[Any, Any, Any] = None, None, None  # reservoir rows, feature map, features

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

    def partial_fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Learn from more rows, however few. Without `y`, similar rows are near neighbours."""
        matrix = self._arrived(X, "X")
        labels = None if y is None else as_labels(y, matrix.shape[0])
        with self._all_or_nothing():
            for chunk, rows in float_chunks(matrix):
                self._learn_chunk(rows, None if labels is None else labels[chunk])
            self._finish(matrix, supervised=y is not None)
        return self

    def partial_fit_pairs(self, A: MatrixLike, B: MatrixLike, similar: Any) -> Self:
        """Learn that B[i] is similar to A[i] where similar[i] is true or 1, and otherwise not."""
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
        """As for any kernel hasher, and the rows also leave the reservoir."""
        if not hasattr(self, "reservoir_"):
            return self
        hasher = super().forgetting(is_removed, examples)
        reservoir, centre = self.reservoir_.forgetting(is_removed), self.feature_map_.centre
        # A stream may start with one row, which is then the mean.
        lone_row = self.kernel_map_ is None and self.n_mapped_ == 1 and centre.any()
        lone_row = lone_row and is_removed(centre[None])[0]
        if hasher is self and reservoir is self.reservoir_ and not lone_row:
            return self
        hasher = copy.copy(hasher)
        hasher.reservoir_ = reservoir
        hasher._cache = None, None, None
        if lone_row:
            hasher.feature_map_ = replace(self.feature_map_, centre=np.zeros_like(centre))
            hasher.encoder_ = hasher._encoder()
        return hasher

    def _move_anchors(self, old: KernelMap, examples: Any) -> FeatureMap:
        moved, basis = super()._move_anchors(old, examples), self.feature_map_.basis
        self.feature_map_ = moved if basis is None else replace(moved, basis=moved.basis @ basis)
        return moved

    def _learn_chunk(self, X: Any, labels: Labels) -> None:
        rng = self._receive(X)
        if labels is not None and self.reservoir_.labels is None:  # these cannot be partners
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
            self._restart(unit_columns(self.average_) + self._random_planes(rng))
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
        offset, spread = np.square(features.mean(axis=0)).sum(), features.var(axis=0).sum()
        return bool(offset > (DRIFT**2 + 4 / len(features)) * spread)

    def _make_features(self, X: Any, rng: np.random.Generator) -> None:
        """New features for the rows X, with hyperplanes that cut them as the old ones did."""
        old = self.feature_map_.unit_transform(X) if self.n_mapped_ >= LEAST_TO_CARRY else None
        self.feature_map_ = self._fit_features(X, rng)
        if old is None:
            return self._restart(self._random_planes(rng))
        new = self.feature_map_.unit_transform(X).astype(float)
        ridge = 1e-3 * len(new) / new.shape[1] * np.eye(new.shape[1])
        carry = linalg.solve(new.T @ new + ridge, new.T @ old, assume_a="pos").astype(np.float32)
        self.weights_, self.average_ = carry @ self.weights_, carry @ self.average_

    def _random_planes(self, rng: np.random.Generator) -> Array:
        return unit_columns(rng.standard_normal((self.feature_map_.width, self.n_bits), np.float32))

    def _restart(self, planes: Array) -> None:
        self.weights_ = self.average_ = unit_columns(planes)
        self.n_steps_ = 0

    def _reservoir_features(self) -> Array:
        """Cached outside the fitted attributes, since a loaded hasher can work them out again."""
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
    """Copies, since a reservoir may keep them while the caller refills its array."""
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

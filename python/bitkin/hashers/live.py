"""A learner that runs ahead of an index, and says when re-encoding the index is worth it."""

import copy
from typing import Any, Self

import numpy as np

from bitkin._utils.checks import check_choice, check_number
from bitkin._utils.matrices import Array, MatrixLike, as_matrix, check_values
from bitkin._utils.user_code import UserObject
from bitkin.evaluation.hamming import HammingRanking
from bitkin.hashers.features import KernelHasher
from bitkin.hashers.online import OnlineHasher, float_chunks
from bitkin.hashers.reservoir import Examples, Reservoir, RowTest
from bitkin.hashers.state import hasher_state, pack, restore_hasher, unpack
from bitkin.hashers.supervision import own_neighbors
from bitkin.hashers.training.labels import as_labels
from bitkin.hashers.training.similarity import Similarity

THRESHOLD = 0.005
GROWTH = 1 / 3
LEAST_GROWTH = 500
URGENCY = 20
CHECK_ROWS = 100
RESERVOIR_ROWS = 1000
ANCHOR_ROWS = 500


class LiveModel:
    """The trigger check of Cakir et al. (2017), around a private copy of any online learner.

    Every 100 rows it compares the learner with the model last published, on a uniform sample of the
    stream: how much of the uncertainty about similarity does Hamming distance remove? The learner
    is published if its share is higher by more than `threshold`.

    A young learner improves at every check. So until the stream has grown by a third and by 500
    rows since the last model, the gain must be 20 times as large, unless `eager`. The paper's rule
    is eager, with a threshold of 0.
    """

    def __init__(self, hasher: Any, threshold: float = THRESHOLD, *, eager: bool = False) -> None:
        if isinstance(hasher, type) or not callable(getattr(hasher, "partial_fit", None)):
            raise TypeError(
                f"{type(hasher).__name__} has no partial_fit, so it cannot learn from a stream; "
                "use MIHash, OnlineKernelHash or AdaptiveHash"
            )
        self.threshold = check_number("threshold", threshold)
        self.eager = bool(check_choice("eager", eager, (True, False)))
        self._learner = copy.deepcopy(hasher)
        fitted = any(key.endswith("_") and key[0] != "_" for key in vars(hasher))
        self._published = _snapshot(self._learner) if fitted else None
        self._reservoir = Reservoir(RESERVOIR_ROWS)
        self._counts = [0, 0, 0]  # rows in the stream now, at the last check and at the last model

    def observe(self, X: MatrixLike, y: Any = None) -> Any:
        """Learn from a batch. Returns a copy of the learner if it is now published, else None."""
        matrix = as_matrix(X)
        check_values(matrix)
        labels = None if y is None else as_labels(y, matrix.shape[0])
        learner = _snapshot(self._learner)
        learner.partial_fit(X) if y is None else learner.partial_fit(X, y)

        reservoir = self._reservoir
        if y is not None and reservoir.labels is None:  # labels replace the rows' own neighbours
            reservoir = Reservoir(RESERVOIR_ROWS)
        for chunk, rows in float_chunks(matrix):
            rng = np.random.default_rng(reservoir.n_seen)
            reservoir, _ = reservoir.added(rows, None if labels is None else labels[chunk], rng)

        n_seen, n_checked, n_published = self._counts
        n_seen += matrix.shape[0]
        publish = self._published is None
        if not publish and n_seen - n_checked >= min(CHECK_ROWS, n_checked):
            wait = 0 if self.eager else max(GROWTH * n_published, LEAST_GROWTH)
            needed = self.threshold * (URGENCY if n_seen < n_published + wait else 1)
            publish, n_checked = _gain(learner, self._published, reservoir) > needed, n_seen
        result = copy.deepcopy(learner) if publish else None
        self._learner, self._reservoir = learner, reservoir
        self._counts = [n_seen] * 3 if publish else [n_seen, n_checked, n_published]
        self._published = learner if publish else self._published
        return result

    def forgetting(self, is_removed: RowTest, examples: Examples = None) -> Self:
        """A copy that holds none of the rows for which `is_removed(rows)` is true."""
        model = copy.copy(self)
        model._learner, model._published = (
            hasher.forgetting(is_removed, examples) if isinstance(hasher, KernelHasher) else hasher
            for hasher in (self._learner, self._published)
        )
        model._reservoir = self._reservoir.forgetting(is_removed)
        return model

    def state(self) -> dict[str, Any]:
        """Plain data. A file can ask for only one hasher of the user's own class at load, so such
        a learner goes on from the published model, which is the one that the index holds."""
        learner = hasher_state(self._learner)
        published = None if self._published is None else hasher_state(self._published)
        return {
            "threshold": self.threshold,
            "eager": self.eager,
            "learner": published if isinstance(published, UserObject) else learner,
            "published": published,
            "reservoir": pack("reservoir", self._reservoir),
            "counts": self._counts,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(restore_hasher(state["learner"]), state["threshold"], eager=state["eager"])
        model._published = state["published"] and copy.deepcopy(restore_hasher(state["published"]))
        model._reservoir, model._counts = unpack(state["reservoir"]), list(state["counts"])
        return model


def _snapshot(learner: Any) -> Any:
    ours = isinstance(learner, OnlineHasher) and type(learner).__module__.startswith("bitkin.")
    return copy.copy(learner) if ours else copy.deepcopy(learner)


def _gain(learner: Any, published: Any, reservoir: Reservoir) -> float:
    rows = np.arange(len(reservoir))
    anchors = rows[-ANCHOR_ROWS:]
    if reservoir.labels is None:
        similarity = own_neighbors(reservoir.rows, first=anchors[0])
    else:
        similarity = Similarity.from_labels(reservoir.labels)
    kinds = np.where(anchors[:, None] == rows, 2, similarity.block(anchors, rows))
    if not (kinds == 1).any():
        return 0.0
    new, old = (
        _information(model.project(reservoir.rows), kinds) for model in (learner, published)
    )
    return new - old


def _information(values: Any, kinds: Array) -> float:
    """`kinds` marks each pair of a last row and any row as 0 dissimilar, 1 similar or 2 itself."""
    signs = np.where(np.asarray(values) > 0, np.float32(1), np.float32(-1))
    n_anchors, n_bits = len(kinds), signs.shape[1]
    distances = ((n_bits - signs[-n_anchors:] @ signs.T) / 2).astype(np.intp)
    places = (kinds * n_anchors + np.arange(n_anchors)[:, None]) * (n_bits + 1) + distances
    counts = np.bincount(places.ravel(), minlength=3 * n_anchors * (n_bits + 1))
    dissimilar, similar, _ = counts.reshape(3, n_anchors, n_bits + 1)
    return HammingRanking(dissimilar + similar, similar).mutual_information(normalized=True)

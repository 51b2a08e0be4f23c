"""A learner that runs ahead of an index, and says when re-encoding the index is worth it."""

import copy
from typing import Any, Self

import numpy as np

from bitkin._utils.checks import check_choice, check_number
from bitkin._utils.matrices import Array, MatrixLike, as_matrix, check_values
from bitkin._utils.user_code import UserObject
from bitkin.hashers.base import Hasher
from bitkin.hashers.state import hasher_state, pack, restore_hasher, unpack
from bitkin.hashers.training.kernel_hasher import KernelHasher
from bitkin.hashers.training.labels import LabelsLike, as_labels
from bitkin.hashers.training.measures import mutual_information
from bitkin.hashers.training.online import OnlineHasher, float_chunks
from bitkin.hashers.training.reservoir import Examples, Reservoir, RowTest
from bitkin.hashers.training.similarity import Similarity
from bitkin.hashers.training.supervision import own_neighbors

CHECK_ROWS = 100  # The interval between checks is that of the MIHash authors' code.

# These were set by hand.
THRESHOLD = 0.005
# Until the stream has grown by this share and this many rows, the threshold is multiplied.
GROWTH, MIN_GROWTH, EARLY_FACTOR = 1 / 3, 500, 20
RESERVOIR_ROWS = 1000
ANCHOR_ROWS = 500  # This many rows of the reservoir serve as queries in a check.


class LiveModel:
    """Trains a copy of an online learner, and says when it is worth re-encoding an index for.

    This is the trigger check of [1]_, which `HashIndex.partial_fit` uses. Every 100 rows it
    compares the learner with the model last deployed, on a uniform sample of the stream: what share
    of the uncertainty about similarity does Hamming distance remove?

    Parameters
    ----------
    hasher : Hasher
        Any hasher with `partial_fit`. It is copied. If it is fitted, it counts as deployed.
    threshold : float, default=0.005
        The learner is deployed if its share is higher by more than this.
    eager : bool, default=False
        A young learner improves at every check. So unless this is true, the gain must be 20 times
        as large until the stream has grown by a third and by 500 rows since the last model. The
        paper's rule is eager, with a threshold of 0.

    References
    ----------
    .. [1] F. Cakir, K. He, S. A. Bargal and S. Sclaroff, "MIHash: online hashing with mutual
       information", ICCV, 2017.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> from bitkin.hashers.live import LiveModel
    >>> live = LiveModel(bitkin.MIHash(16, n_anchors=50))
    >>> for first in range(0, 600, 100):
    ...     if better := live.observe(X[first : first + 100], y[first : first + 100]):
    ...         codes = better.transform(X)
    >>> codes.shape
    (1797, 2)
    """

    def __init__(
        self, hasher: Hasher, threshold: float = THRESHOLD, *, eager: bool = False
    ) -> None:
        if isinstance(hasher, type) or not callable(getattr(hasher, "partial_fit", None)):
            raise TypeError(
                f"{type(hasher).__name__} has no partial_fit, so it cannot learn from a stream; "
                "use MIHash, OnlineKernelHash or AdaptiveHash"
            )
        self.threshold = check_number("threshold", threshold)
        self.eager = bool(check_choice("eager", eager, (True, False)))
        self._learner: Any = copy.deepcopy(hasher)
        fitted = any(key.endswith("_") and key[0] != "_" for key in vars(hasher))
        self._deployed = _snapshot(self._learner) if fitted else None
        self._reservoir = Reservoir(RESERVOIR_ROWS)
        # The stream's length now, at the last check, and when the last model was deployed.
        self._counts = [0, 0, 0]

    def __setstate__(self, saved: dict[str, Any]) -> None:
        # Pickles from release 0.1 have another name for the deployed model.
        for name, value in saved.items():
            setattr(self, "_deployed" if name == "_published" else name, value)

    def observe(self, X: MatrixLike, y: LabelsLike | None = None) -> Hasher | None:
        """Learn from a batch, and return the learner if it should now be deployed.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            A class for each row, or a dense or sparse 0/1 matrix. Rows that share a label are
            similar.

        Returns
        -------
        Hasher or None
            A copy of the learner, or None if the last model is still good enough.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> from bitkin.hashers.live import LiveModel
        >>> live = LiveModel(bitkin.MIHash(8))
        >>> live.observe(X)
        MIHash(n_bits=8)
        >>> live.observe(X[:1]) is None
        True
        """
        matrix = as_matrix(X)
        check_values(matrix)
        labels = None if y is None else as_labels(y, matrix.shape[0])
        learner = _snapshot(self._learner)
        learner.partial_fit(X) if y is None else learner.partial_fit(X, y)

        reservoir = self._reservoir
        if y is not None and reservoir.labels is None:  # Unlabelled rows are of no more use.
            reservoir = Reservoir(RESERVOIR_ROWS)
        for chunk, rows in float_chunks(matrix):
            rng = np.random.default_rng(reservoir.n_seen)
            reservoir, _ = reservoir.added(rows, None if labels is None else labels[chunk], rng)

        n_seen, n_checked, n_deployed = self._counts
        n_seen += matrix.shape[0]
        deploy = self._deployed is None
        if not deploy and n_seen - n_checked >= min(CHECK_ROWS, n_checked):
            wait = 0 if self.eager else max(GROWTH * n_deployed, MIN_GROWTH)
            needed = self.threshold * (EARLY_FACTOR if n_seen < n_deployed + wait else 1)
            deploy, n_checked = _gain(learner, self._deployed, reservoir) > needed, n_seen
        result = copy.deepcopy(learner) if deploy else None
        self._learner, self._reservoir = learner, reservoir
        self._counts = [n_seen] * 3 if deploy else [n_seen, n_checked, n_deployed]
        self._deployed = learner if deploy else self._deployed
        return result

    def forgetting(self, is_removed: RowTest, examples: Examples = None) -> Self:
        """A copy that holds none of some rows, in its reservoirs or among its anchors.

        Parameters
        ----------
        is_removed : callable
            Takes dense or sparse rows, and returns a boolean for each.
        examples : callable, optional
            Returns some rows that remain, which help to place new anchors.

        Returns
        -------
        LiveModel

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> from bitkin.hashers.live import LiveModel
        >>> live = LiveModel(bitkin.MIHash(8))
        >>> _ = live.observe(X)
        >>> live = live.forgetting(lambda rows: rows[:, 0] > 0.9)
        """
        model = copy.copy(self)
        model._learner, model._deployed = (
            hasher.forgetting(is_removed, examples) if isinstance(hasher, KernelHasher) else hasher
            for hasher in (self._learner, self._deployed)
        )
        model._reservoir = self._reservoir.forgetting(is_removed)
        return model

    def state(self) -> dict[str, Any]:
        """The model as the plain data that an index file holds.

        `bitkin.load` can be handed only one hasher of the user's own class. So such a learner goes
        on from the deployed model, which is the one that the index holds.

        Returns
        -------
        dict
            Scalars, arrays, lists and dicts, for `from_state`.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> from bitkin.hashers.live import LiveModel
        >>> live = LiveModel(bitkin.MIHash(8))
        >>> live.state()["threshold"]
        0.005
        """
        learner = hasher_state(self._learner)
        deployed = None if self._deployed is None else hasher_state(self._deployed)
        return {
            "threshold": self.threshold,
            "eager": self.eager,
            "learner": deployed if isinstance(deployed, UserObject) else learner,
            "published": deployed,
            "reservoir": pack("reservoir", self._reservoir),
            "counts": self._counts,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a model from plain data.

        Parameters
        ----------
        state : dict
            What `state` returned.

        Returns
        -------
        LiveModel

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> from bitkin.hashers.live import LiveModel
        >>> live = LiveModel(bitkin.MIHash(8))
        >>> LiveModel.from_state(live.state()).threshold
        0.005
        """
        model = cls(restore_hasher(state["learner"]), state["threshold"], eager=state["eager"])
        model._deployed = state["published"] and copy.deepcopy(restore_hasher(state["published"]))
        model._reservoir, model._counts = unpack(state["reservoir"]), list(state["counts"])
        return model


def _snapshot(learner: Any) -> Any:
    """A copy that later learning cannot change. Our learners change no array in place."""
    ours = isinstance(learner, OnlineHasher) and type(learner).__module__.startswith("bitkin.")
    return copy.copy(learner) if ours else copy.deepcopy(learner)


def _gain(learner: Any, deployed: Any, reservoir: Reservoir) -> float:
    """How much more normalised mutual information the learner's codes have on the reservoir."""
    rows = np.arange(len(reservoir))
    anchors = rows[-ANCHOR_ROWS:]
    if reservoir.labels is None:
        similarity = own_neighbors(reservoir.rows, first=int(anchors[0]))
    else:
        similarity = Similarity.from_labels(reservoir.labels)
    kinds = np.where(anchors[:, None] == rows, 2, similarity.block(anchors, rows))
    if not (kinds == 1).any():
        return 0.0
    new, old = (_information(model.project(reservoir.rows), kinds) for model in (learner, deployed))
    return new - old


def _information(values: Any, kinds: Array) -> float:
    """`kinds` marks each pair of a last row and any row as 0 dissimilar, 1 similar or 2 itself."""
    signs = np.where(np.asarray(values) > 0, np.float32(1), np.float32(-1))
    n_anchors, n_bits = len(kinds), signs.shape[1]
    distances = ((n_bits - signs[-n_anchors:] @ signs.T) / 2).astype(np.intp)
    places = (kinds * n_anchors + np.arange(n_anchors)[:, None]) * (n_bits + 1) + distances
    counts = np.bincount(places.ravel(), minlength=3 * n_anchors * (n_bits + 1))
    dissimilar, similar, _ = counts.reshape(3, n_anchors, n_bits + 1)
    return mutual_information(similar, dissimilar, normalized=True)

"""Online learners that correct the worst bits of each pair that is too near or too far."""

import numpy as np

from bitkin._utils.checks import check_number
from bitkin._utils.matrices import Array
from bitkin.hashers.base import Seed
from bitkin.hashers.training.kernels import Kernel
from bitkin.hashers.training.online import OnlineHasher, unit_columns

# These are AdaptiveHash's departures from its paper, and were set by hand.
STEEPNESS = 50  # Projections of unit rows are small, and the paper's sigmoid is linear over them.
MAX_PENALTY = 0.3  # A larger step toward orthogonality overshoots.
PENALTY_SHARE = 0.01  # The paper's whole penalty forces bits off the few directions that matter.


class HingeHasher(OnlineHasher):
    """Similar pairs should differ in a share `near` of the bits or less, others `far` or more."""

    _usual_margins: tuple[float, float]
    _published_margins: tuple[float, float]

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Kernel | None = "auto",
        n_anchors: int = 300,
        gamma: float | None = None,
        near: float | None = None,
        far: float | None = None,
        step: float | None = None,
        batch_size: int | None = None,
        reservoir_size: int = 1000,
        published: bool = False,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.kernel = kernel
        self.n_anchors = n_anchors
        self.gamma = gamma
        self.near = near
        self.far = far
        self.step = step
        self.batch_size = batch_size
        self.reservoir_size = reservoir_size
        self.published = published

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name, share in ("near", self.near), ("far", self.far):
            if share is not None and not 0 <= check_number(name, share) <= 1:
                raise ValueError(f"{name} is a share of the bits, from 0 to 1, not {share}")

    def _hinge(self, u: Array, v: Array, similar: Array, priority: Array) -> tuple[Array, Array]:
        """By how many bits each pair misses its margin, and as many of its offending bits."""
        near, far = self._published_margins if self.published else self._usual_margins
        near, far = near if self.near is None else self.near, far if self.far is None else self.far
        differ = (u > 0) != (v > 0)
        distances = differ.sum(axis=1)
        excess = np.where(similar, distances - near * self.n_bits, far * self.n_bits - distances)
        excess = np.maximum(excess.round(9), 0)  # In floats, 1 - 0.9 is not quite a tenth.
        offending = differ == similar[:, None]
        ranks = np.where(offending, -priority, np.inf).argsort(axis=1).argsort(axis=1)
        return excess.astype(np.float32), ranks < excess[:, None]


class OnlineKernelHash(HingeHasher):
    """Online kernel hashing: passive-aggressive updates from a stream of pairs [1]_.

    For a pair that misses its margin, the offending bits that are cheapest to flip become targets,
    and the weights move toward them.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    kernel : str, callable or None, default="auto"
        "rbf", "chi2", "intersection", "polynomial" or "linear". A callable takes two matrices, and
        returns the value of every pair of their rows. None puts the hyperplanes over the rows
        themselves. "auto" is "rbf".
    n_anchors : int, default=300
        The number of anchors that each row is compared with, up to 10,000.
    gamma : float, optional
        The kernel's coefficient. By default it follows the scale of the data.
    near : float, optional
        A similar pair should differ in at most this share of the bits. By default it is 0.125, or
        0.8 if published.
    far : float, optional
        Other pairs should differ in at least this share. By default it is 0.5, or 0.2 if published.
    step : float, optional
        The largest update for one pair. By default it is 0.1.
    batch_size : int, optional
        The pairs in a step. By default 32, or 1 if published.
    reservoir_size : int, default=1000
        The size of the uniform sample of the stream that supplies partners. These rows and their
        labels are saved with the hasher.
    published : bool, default=False
        Whether to follow the paper. The default instead learns from balanced pairs on whitened
        features, and averages its weights.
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

    See Also
    --------
    MIHash : The online learner with the best codes.

    References
    ----------
    .. [1] L. Huang, Q. Yang and W. Zheng, "Online hashing", IJCAI, 2013.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.OnlineKernelHash(16, n_anchors=50)
    >>> for first in range(0, 600, 200):
    ...     _ = hasher.partial_fit(X[first : first + 200], y[first : first + 200])
    >>> hasher.n_seen_, hasher.transform(X).shape
    (600, (1797, 2))
    """

    _usual_margins = 0.125, 0.5
    _published_margins = 0.8, 0.2

    def _step_pairs(self, left: Array, right: Array, similar: Array) -> Array:
        u, v = left @ self.weights_, right @ self.weights_
        costs = np.minimum(np.abs(u), np.abs(v))
        excess, flipped = self._hinge(u, v, similar, -costs)
        # Each bit flips on the row that is nearer to its hyperplane; a code moves by 2.
        on_left = np.abs(u) <= np.abs(v)
        moves = np.where(np.where(on_left, u, v) > 0, np.float32(-2), np.float32(2)) * flipped
        left_moves, right_moves = moves * on_left, moves * ~on_left
        loss = np.sqrt(excess) + 2 * (costs * flipped).sum(axis=1)
        size = np.maximum(np.square(moves).sum(axis=1), 1)  # The feature rows have length one.
        rates = np.minimum(loss / size, self._step(0.1))[:, None]
        return np.asarray(
            self.weights_ + left.T @ (rates * left_moves) + right.T @ (rates * right_moves)
        )


def squared_loss_slopes(u: Array, v: Array, similar: Array) -> tuple[Array, Array]:
    """The gradients in u and v of (f(u) . f(v) -+ n_bits)^2, where f(z) = tanh(z / 2)."""
    fu, fv = np.tanh(u / 2), np.tanh(v / 2)
    targets = np.where(similar, u.shape[1], -u.shape[1]).astype(u.dtype)
    errors = ((fu * fv).sum(axis=1) - targets)[:, None]
    return errors * (1 - fu**2) * fv, errors * (1 - fv**2) * fu


class AdaptiveHash(HingeHasher):
    """Adaptive hashing: gradient steps on the worst bits of a stream of pairs [1]_.

    A pair that misses its margin by r bits takes a step on a squared loss, in only the ceil(r)
    offending bits that are most wrong. A penalty keeps the hyperplanes near orthogonal.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    kernel : str, callable or None, default="auto"
        "rbf", "chi2", "intersection", "polynomial" or "linear". A callable takes two matrices, and
        returns the value of every pair of their rows. None puts the hyperplanes over the rows
        themselves. "auto" is "rbf", or None for the published form.
    n_anchors : int, default=300
        The number of anchors that each row is compared with, up to 10,000.
    gamma : float, optional
        The kernel's coefficient. By default it follows the scale of the data.
    near : float, optional
        A similar pair should differ in at most this share of the bits. By default it is 0, or 0.1
        if published.
    far : float, optional
        Other pairs should differ in at least this share. By default it is 0.25, or 0.9 if
        published.
    step : float, optional
        The learning rate. By default it is 0.1 / n_bits, or 1 if published.
    batch_size : int, optional
        The pairs in a step. By default 32, or 1 if published.
    reservoir_size : int, default=1000
        The size of the uniform sample of the stream that supplies partners. These rows and their
        labels are saved with the hasher.
    published : bool, default=False
        Whether to follow the paper. The default instead learns from balanced pairs on whitened
        features, and averages its weights.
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

    See Also
    --------
    MIHash : The online learner with the best codes.

    References
    ----------
    .. [1] F. Cakir and S. Sclaroff, "Adaptive hashing for fast similarity search", ICCV, 2015.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.AdaptiveHash(16, n_anchors=50)
    >>> for first in range(0, 600, 200):
    ...     _ = hasher.partial_fit(X[first : first + 200], y[first : first + 200])
    >>> hasher.n_seen_, hasher.transform(X).shape
    (600, (1797, 2))
    """

    _usual_margins = 0.0, 0.25
    _published_margins = 0.1, 0.9
    _linear_as_published = True

    def _step_pairs(self, left: Array, right: Array, similar: Array) -> Array:
        weights = self.weights_
        u, v = left @ weights, right @ weights
        excess, worst = self._hinge(u, v, similar, np.maximum(np.abs(u), np.abs(v)))
        n_missed = int(np.count_nonzero(excess))
        if not n_missed:
            return weights
        steepness = 1 if self.published else STEEPNESS
        u_slopes, v_slopes = squared_loss_slopes(u * steepness, v * steepness, similar)
        gradient = left.T @ (u_slopes * worst) + right.T @ (v_slopes * worst)
        # The gradient grows with the number of bits, so the default step falls with it.
        step = self._step(1.0 if self.published else 0.1 / self.n_bits)
        penalty = min(0.01 * n_missed, MAX_PENALTY) * (1 if self.published else PENALTY_SHARE)
        crowding = np.linalg.multi_dot([weights, weights.T, weights]) - weights
        return unit_columns(weights - step * gradient - penalty * crowding)

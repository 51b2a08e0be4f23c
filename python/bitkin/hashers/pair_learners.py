"""Online learners that correct the worst bits of each pair that is too near or too far."""

from typing import Any

import numpy as np

from bitkin._utils.checks import check_number
from bitkin._utils.matrices import Array
from bitkin.hashers.online import OnlineHasher, unit_columns

STEEPNESS = 50  # projections of unit rows are small, and the paper's sigmoid is linear over them
MOST_PENALTY = 0.3  # a larger step toward orthogonality overshoots
PENALTY_SHARE = 0.01  # of the paper's, which forces bits off the few directions that matter


class HingeHasher(OnlineHasher):
    """Similar pairs should differ in a share `near` of the bits or less, others `far` or more."""

    _usual_margins: tuple[float, float]
    _published_margins: tuple[float, float]

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Any = "auto",
        n_anchors: int = 300,
        gamma: float | None = None,
        near: float | None = None,
        far: float | None = None,
        step: float | None = None,
        batch_size: int | None = None,
        reservoir_size: int = 1000,
        published: bool = False,
        random_state: Any = 0,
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
        excess = np.maximum(excess.round(9), 0)  # 1 - 0.9 is not quite a tenth
        offending = differ == similar[:, None]
        ranks = np.where(offending, -priority, np.inf).argsort(axis=1).argsort(axis=1)
        return excess.astype(np.float32), ranks < excess[:, None]


class OnlineKernelHash(HingeHasher):
    """Online kernel hashing (Huang et al., 2013).

    For a pair that misses its margin, the offending bits that are cheapest to flip become targets,
    and a passive-aggressive update of at most `step` moves toward them.

    The default learns from balanced pairs on whitened features, `batch_size` pairs to a step, and
    averages its weights. `published` does none of that, and has the paper's lax margins.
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
        size = np.maximum(np.square(moves).sum(axis=1), 1)  # the feature rows have length one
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
    """Adaptive hashing (Cakir and Sclaroff, 2015).

    A pair that misses its margin by r bits takes a gradient step on a squared loss, in only the
    ceil(r) offending bits that are most wrong. A penalty keeps the hyperplanes near orthogonal.

    The default learns from balanced pairs on whitened features, `batch_size` pairs to a step, and
    averages its weights. `published` does none of that, and has the paper's margins and step.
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
        penalty = min(0.01 * n_missed, MOST_PENALTY) * (1 if self.published else PENALTY_SHARE)
        crowding = np.linalg.multi_dot([weights, weights.T, weights]) - weights
        return unit_columns(weights - step * gradient - penalty * crowding)

"""A network of one hidden layer and its training, in NumPy, for the learners that need no torch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Layer, activation, affine
from bitkin.hashers.training.batches import Batch, PlantedBatches
from bitkin.hashers.training.monitor import History, Monitor, monitored_rows

MAX_HIDDEN = 16_384

# These were set by hand.
LAST_STEEPNESS = 3.0  # A relaxed bit is tanh(steepness * z). Steepness grows from 1 to this.
WARM_UP_STEPS = 30
DECAY = 0.3  # Each step shrinks the weights by this multiple of the learning rate.
MIN_VARIANCE = 1e-6  # This is added to an output's mean square, so that scaling it is safe.

# An objective takes a batch's relaxed query and row codes, and returns its loss and two gradients.
type Objective = Callable[[Array, Array, Batch], tuple[float, Array, Array]]


def usual_steps(n_rows: int, max_steps: int) -> int:
    return min(max_steps, round(20 * n_rows**0.5), n_rows)


def falling_rate(step: int, n_steps: int) -> float:
    return min(1, step / WARM_UP_STEPS) * (1 - step / (n_steps + 1))


class Network(NamedTuple):
    """x -> x @ direct + relu(x @ inner + bias) @ outer. The hidden layer may have no units."""

    direct: Array
    inner: Array
    bias: Array
    outer: Array

    @classmethod
    def starting_from(cls, hyperplanes: Array, n_hidden: int, rng: np.random.Generator) -> Network:
        n_inputs, n_outputs = hyperplanes.shape
        inner = rng.standard_normal((n_inputs, n_hidden), np.float32) * n_inputs**-0.5
        silent = np.zeros((n_hidden, n_outputs), np.float32)
        return cls(hyperplanes.copy(), inner, np.zeros(n_hidden, np.float32), silent)

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The hidden values and the outputs."""
        hidden = x @ self.inner
        hidden += self.bias
        np.maximum(hidden, 0, out=hidden)
        return hidden, x @ self.direct + hidden @ self.outer

    def backward(self, x: Array, hidden: Array, slopes: Array) -> Network:
        """Turns a gradient in the outputs into one in the weights."""
        inside = slopes @ self.outer.T
        inside *= hidden > 0
        return Network(
            x.T @ slopes, x.T @ inside, np.ones_like(x[:, 0]) @ inside, hidden.T @ slopes
        )

    def outputs(self, chosen: slice, scales: Array | float = 1.0) -> Network:
        direct, outer = self.direct[:, chosen] * scales, self.outer[:, chosen] * scales
        return self._replace(direct=direct, outer=outer)

    def layers(self) -> list[Layer]:
        if not len(self.bias):
            return [affine(self.direct)]
        # As v = relu(v) - relu(-v), the direct path crosses the hidden layer, by its narrower end.
        n_inputs, n_outputs = self.direct.shape
        same = np.eye(min(n_inputs, n_outputs))
        before, after = (self.direct, same) if n_outputs < n_inputs else (same, self.direct)
        inner, outer = np.hstack([self.inner, before, -before]), [self.outer, after, -after]
        first = affine(inner, bias=np.pad(self.bias, (0, 2 * len(same))))
        return [first, activation("relu", inner.shape[1]), affine(np.vstack(outer))]


class Adam:
    """It changes the weights in place."""

    def __init__(self, weights: Sequence[Array]) -> None:
        self._weights, self._n_steps = weights, 0
        self._moments = [np.zeros((2, *own.shape), np.float32) for own in weights]

    def step(self, gradient: Sequence[Array], rates: Sequence[float], decay: float = 0.0) -> None:
        self._n_steps += 1
        warmth = (1 - 0.99**self._n_steps) ** 0.5
        for weights, slopes, (first, second), rate in zip(
            self._weights, gradient, self._moments, rates, strict=True
        ):
            first += 0.1 * (slopes - first)
            second += 0.01 * (slopes * slopes - second)
            if decay:
                weights *= 1 - decay * rate
            weights -= rate * warmth * first / (np.sqrt(second) + 1e-9)


class Term(NamedTuple):
    """One part of a loss: an objective on some bits, of outputs that code queries and rows."""

    objective: Objective
    queries: slice
    rows: slice
    weight: float = 1.0
    real_queries: bool = False  # Queries keep their real values, as in quantization distance.
    every: int = 1  # The term counts in one step of this many.


def _sizes(values: Array) -> Array:
    return np.asarray(np.sqrt(np.square(values).mean(axis=0) + MIN_VARIANCE))


def loss_and_gradient(
    network: Network, x: Array, batch: Batch, terms: list[Term], steepness: float
) -> tuple[float, Network]:
    """Outputs are scaled to unit size. Left free, they grow until no gradient passes the tanh."""
    hidden, values = network.forward(x)
    sizes = _sizes(values)
    values /= sizes
    relaxed = np.tanh(steepness * values)
    total, (slopes, of_relaxed) = 0.0, np.zeros((2, *values.shape), values.dtype)
    for objective, queries, rows, weight, real, _ in terms:
        asked, of_asked = (values, slopes) if real else (relaxed, of_relaxed)
        loss, of_queries, of_rows = objective(asked[:, queries], relaxed[:, rows], batch)
        total += weight * loss
        of_asked[:, queries] += weight * of_queries
        of_relaxed[:, rows] += weight * of_rows
    slopes += of_relaxed * (1 - relaxed**2) * steepness
    slopes -= values * (slopes * values).mean(axis=0)
    return total, network.backward(x, hidden, slopes / sizes)


class Training(NamedTuple):
    """Adam at a falling rate, on codes that harden as it goes."""

    label: str
    terms: list[Term]
    n_steps: int
    rate: float
    jitter: float = 0.0  # Each row moves by this share of the gap between two similar rows.

    def run(
        self, network: Network, features: Array, batches: PlantedBatches, rng: np.random.Generator
    ) -> tuple[Network, History]:
        """Changes `network`, and returns it with outputs of unit size."""
        adam, monitored = Adam(network), monitored_rows(features)
        coded = self.terms[0].rows
        monitor = Monitor(self.label, self.n_steps, lambda: network.forward(monitored)[1][:, coded])
        for step in monitor:
            batch, done = batches.draw(rng), step / self.n_steps
            if not len(batch.left):
                monitor.loss = 0.0
                continue
            x = features[batch.rows]
            if self.jitter:
                edges = rng.integers(len(batch.left), size=len(x))
                x += self.jitter * (x[batch.left[edges]] - x[batch.right[edges]])
            terms = [term for term in self.terms if step % term.every == 0]
            given = network, x, batch, terms, LAST_STEEPNESS**done
            monitor.loss, gradient = loss_and_gradient(*given)
            adam.step(
                gradient, [self.rate * falling_rate(step, self.n_steps)] * len(network), DECAY
            )
        return network.outputs(
            slice(None), 1 / _sizes(network.forward(monitored)[1])
        ), monitor.history

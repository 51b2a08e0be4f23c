"""Learning that a similar row should be nearer than a dissimilar one, by a margin."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bitkin._utils.checks import check_choice, check_count, check_number
from bitkin._utils.matrices import Array, MatrixLike, as_matrix, take_rows, to_float32, to_library
from bitkin.codes.encoder import Encoder
from bitkin.hashers.batches import PlantedBatches
from bitkin.hashers.deep.base import FIT_ROWS, TorchHasher
from bitkin.hashers.inputs import fit_inputs
from bitkin.hashers.network import MAX_HIDDEN
from bitkin.hashers.reservoir import stack_rows
from bitkin.hashers.supervision import whitening_for
from bitkin.hashers.training.data import TrainingSet, as_batch

if TYPE_CHECKING:
    from bitkin.hashers.deep.nn.models import TripletModel

MARGIN, STREAM_MARGIN = 0.1, 0.25  # shares of the bits; given triplets are easier than mined ones
STREAM_RATE = 0.3  # of `step`, since a stream's rate never falls
START_TRIPLETS = 2000


class TripletLearner(TorchHasher):
    """A subclass says what the model is. It is kept as `weights_`, so that learning can go on."""

    mining: str
    margin: float | None
    n_neighbors: int

    inputs_: Encoder
    weights_: dict[str, Array]
    n_triplets_: int

    def _model(self) -> "TripletModel":
        raise NotImplementedError

    def _fit_inputs(
        self, X: Any, rng: np.random.Generator, whitening: float, more_to_come: bool
    ) -> Encoder:
        return fit_inputs(X, rng, whitening, more_to_come)

    def _export(self, model: "TripletModel") -> Encoder | None:
        return Encoder([*self.inputs_.layers, *model.layers()])

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_choice("mining", self.mining, ("all", "semi-hard", "hard"))
        check_count("n_neighbors", self.n_neighbors)
        if self.margin is not None and not 0 < check_number("margin", self.margin) <= 1:
            raise ValueError(f"margin is a share of the bits, above 0 and up to 1: {self.margin}")

    def _margin(self, usual: float) -> float:
        return float(self.margin or usual)

    def _fit(self, data: TrainingSet) -> Encoder | None:
        from bitkin.hashers.deep.nn.mining import mined_loss

        with self._trainer(rng := data.rng) as trainer:
            X, similarity = self._similar_rows(data, FIT_ROWS, self.n_neighbors)
            self.inputs_ = self._fit_inputs(X, rng, whitening_for(data), False)
            features = self.inputs_.project(as_matrix(X))
            model = self._model()
            model.start(features, rng)
            n_anchors = min(max(self.batch_size // 3, 1), len(features))
            batches = PlantedBatches(similarity, n_anchors, n_near=1, n_far=1)
            margin = self._margin(MARGIN)

            def loss(done: float) -> Any:
                batch = batches.draw(rng)
                codes = model.relaxed(trainer.tensor(features[batch.rows]), done)
                return mined_loss(codes, batch, margin, self.mining) + model.penalty()

            n_steps = self._n_steps(len(features))
            self.history_ = trainer.run(model, loss, n_steps, self.step, features)
        self.weights_, self.n_triplets_, self._moments = model.arrays(), 0, None
        return self._export(model)

    def partial_fit_triplets(self, A: MatrixLike, P: MatrixLike, N: MatrixLike) -> Self:
        """Learn that P[i] should be nearer to A[i] than N[i] is. One pass, in order.

        Unless `fit` came first, the first call settles the centre, scale and axes of the inputs.
        """
        from bitkin.hashers.deep.nn.mining import given_loss

        self._check_arguments()
        parts = [as_batch(self, X, name) for X, name in ((A, "A"), (P, "P"), (N, "N"))]
        if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
            raise ValueError(
                f"A, P and N must have one shape, not {' and '.join(map(str, shapes))}"
            )
        (n_triplets, n_features), size = parts[0].shape, max(self.batch_size // 3, 1)

        def rows(chunk: slice) -> Any:
            a, p, n = (to_library(to_float32(take_rows(part, chunk))) for part in parts)
            return stack_rows(stack_rows(a, p), n)

        def chunks() -> Iterator[Array]:
            for first in range(0, n_triplets, size):
                yield self.inputs_.project(as_matrix(rows(slice(first, first + size))))

        rng = np.random.default_rng(getattr(self, "n_triplets_", self.random_state))
        with self._all_or_nothing(), self._trainer(rng) as trainer:
            sample, is_new = rows(slice(0, START_TRIPLETS)), not hasattr(self, "weights_")
            if is_new:
                self.inputs_, self.n_triplets_ = self._fit_inputs(sample, rng, 0.0, True), 0
            features, model, stream = (
                self.inputs_.project(as_matrix(sample)),
                self._model(),
                chunks(),
            )
            model.start(features, rng) if is_new else model.restore(self.weights_)

            def loss(_: float) -> Any:
                codes = model.relaxed(trainer.tensor(next(stream)), 0.0)
                return given_loss(codes, self._margin(STREAM_MARGIN)) + model.penalty()

            # Adam's moments are not a fitted attribute: a loaded hasher gathers them afresh.
            trainer.moments, rate = getattr(self, "_moments", None), STREAM_RATE * self.step
            n_steps = -(-n_triplets // size)
            self.history_ = trainer.run(model, loss, n_steps, rate, features, steady=True)
            self.weights_, self._moments = model.arrays(), trainer.moments
            self.n_triplets_ += n_triplets
            self.supervised_, self.n_features_in_ = True, n_features
            self.encoder_ = self._export(model)
        return self


class TripletHash(TripletLearner):
    """A network of one `hidden` layer under a triplet loss (Schroff et al., 2015).

    Triplets are mined in each batch. For every similar pair, "semi-hard" `mining` takes the nearest
    dissimilar row that is farther than the similar one, and "hard" takes the nearest of all.
    `margin` is a share of the bits. With no `y` or `graph`, it learns each row's `n_neighbors`.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        hidden: int = 512,
        mining: str = "semi-hard",
        margin: float | None = None,
        n_neighbors: int = 10,
        n_iter: int | None = None,
        batch_size: int = 256,
        step: float = 0.003,
        device: Any = "cpu",
        random_state: Any = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.hidden = hidden
        self.mining = mining
        self.margin = margin
        self.n_neighbors = n_neighbors
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.step = step
        self.device = device

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_count("hidden", self.hidden, 0, MAX_HIDDEN)

    def _model(self) -> "TripletModel":
        from bitkin.hashers.deep.nn.models import Perceptron

        return Perceptron(self.inputs_.n_bits, int(self.hidden), int(self.n_bits))

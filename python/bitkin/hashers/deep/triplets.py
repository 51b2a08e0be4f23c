"""Learning that a similar row should be nearer than a dissimilar one, by a margin."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bitkin._utils.checks import check_choice, check_count, check_number
from bitkin._utils.matrices import Array, MatrixLike, as_matrix, take_rows, to_float32, to_library
from bitkin.codes.encoder import Encoder
from bitkin.hashers.base import Seed
from bitkin.hashers.deep.base import FIT_ROWS, Device, TorchHasher
from bitkin.hashers.training.batches import PlantedBatches
from bitkin.hashers.training.data import TrainingSet, as_batch
from bitkin.hashers.training.inputs import fit_inputs
from bitkin.hashers.training.network import MAX_HIDDEN
from bitkin.hashers.training.reservoir import stack_rows
from bitkin.hashers.training.supervision import whitening_for

if TYPE_CHECKING:
    from bitkin.hashers.deep.nn.models import TripletModel

# These were set by hand, on rows held out of the training sets of docs/learners.md.
# A margin is a share of the bits. Given triplets are easier than mined ones, so theirs is wider.
MARGIN, STREAM_MARGIN = 0.1, 0.25
STREAM_RATE = 0.3  # A stream learns at this share of `step`, since its rate never falls.
START_TRIPLETS = 2000  # A stream's inputs and first weights are fitted on up to this many.


class TripletLearner(TorchHasher):
    """A subclass says what the model is. It is kept as `weights_`, so that learning can go on."""

    mining: str
    margin: float | None
    n_neighbors: int

    inputs_: Encoder
    weights_: dict[str, Array]
    n_triplets_: int

    def _model(self) -> TripletModel:
        raise NotImplementedError

    def _fit_inputs(
        self, X: Any, rng: np.random.Generator, whitening: float, more_to_come: bool
    ) -> Encoder:
        return fit_inputs(X, rng, whitening, more_to_come)

    def _export(self, model: TripletModel) -> Encoder | None:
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
        """Learn from triplets, in one pass and in order.

        Unless `fit` came first, the first call settles how the inputs are centred and scaled.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (n_triplets, n_features)
            The anchors.
        P : array-like or sparse matrix of shape (n_triplets, n_features)
            ``P[i]`` should be nearer to ``A[i]`` than ``N[i]`` is.
        N : array-like or sparse matrix of shape (n_triplets, n_features)
            The dissimilar rows.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> hasher = bitkin.TripletHash(8, hidden=16).partial_fit_triplets(X, X + 0.01, X[::-1])
        >>> hasher.n_triplets_
        100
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
    """A network of one hidden layer under a triplet loss [1]_.

    `fit` mines the triplets within each batch, and `partial_fit_triplets` takes your own. Training
    needs PyTorch (the extra `deep`).

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    hidden : int, default=512
        The hidden layer's width; 0 is linear.
    mining : {"semi-hard", "hard", "all"}, default="semi-hard"
        For each similar pair of a batch, "semi-hard" takes the nearest dissimilar row beyond the
        similar one, "hard" the nearest of all, and "all" each that breaks the margin.
    margin : float, optional
        How much nearer the similar row should be, as a share of the bits. By default it is 0.1, or
        0.25 in `partial_fit_triplets`.
    n_neighbors : int, default=10
        With no `y` or `graph`, each row's nearest this many count as similar to it.
    n_iter : int, optional
        The training steps. By default 20 sqrt(n_rows), up to 3,000.
    batch_size : int, default=256
        About how many rows are in a step.
    step : float, default=0.003
        Adam's highest learning rate.
    device : str or torch.device, default="cpu"
        Where to train, such as "cuda".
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
    weights_ : dict of ndarray
        The model's parameters, from which `partial_fit_triplets` goes on.
    n_triplets_ : int
        The number of triplets given to `partial_fit_triplets` since `fit`.

    See Also
    --------
    NeighborHash : A like network under a ranking loss, without PyTorch.

    References
    ----------
    .. [1] F. Schroff, D. Kalenichenko and J. Philbin, "FaceNet: a unified embedding for face
       recognition and clustering", CVPR, 2015.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.TripletHash(16, hidden=32, n_iter=10).fit(X, y)
    >>> hasher.transform(X).shape
    (1797, 2)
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
        device: Device = "cpu",
        random_state: Seed = 0,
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

    def _model(self) -> TripletModel:
        from bitkin.hashers.deep.nn.models import Perceptron

        return Perceptron(self.inputs_.n_bits, int(self.hidden), int(self.n_bits))

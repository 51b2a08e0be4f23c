"""Features and bits learned together from images."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bitkin._utils.checks import check_count
from bitkin._utils.linalg import to_dense
from bitkin._utils.matrices import Array, Matrix, MatrixLike, row_blocks, take_rows
from bitkin.codes.encoder import Encoder, columns
from bitkin.hashers.deep.triplets import TripletLearner

if TYPE_CHECKING:
    from bitkin.hashers.deep.nn.models import TripletModel

LEAST_SIDE = 8  # of a square that flat rows are taken for
MOST_PIXELS = 1 << 20
COLOURS = 1, 3, 4
SCALE_ROWS = 256


class DivideEncodeHash(TripletLearner):
    """Simultaneous feature learning and hash coding (Lai et al., 2015), under a triplet loss.

    A network's features are cut into `n_bits` slices, and each bit reads only its own. X is a stack
    of images, or flat rows of `image_shape`: (height, width), with channels first or last. Without
    that, rows are square images if their width allows, and otherwise get no convolutions.

    `module` replaces the small default CNN. It is copied, gets unscaled tensors of shape
    (n, channels, height, width), and returns at least `n_bits` features a row. The rest is as in
    `TripletHash`.
    """

    image_shape_: list[int] | None
    _own_model: "TripletModel | None" = None

    _most_steps = 1500

    def __init__(
        self,
        n_bits: int = 64,
        *,
        module: Any = None,
        image_shape: tuple[int, ...] | None = None,
        mining: str = "semi-hard",
        margin: float | None = None,
        n_neighbors: int = 10,
        n_iter: int | None = None,
        batch_size: int = 128,
        step: float = 0.001,
        device: Any = "cpu",
        random_state: Any = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.module = module
        self.image_shape = image_shape
        self.mining = mining
        self.margin = margin
        self.n_neighbors = n_neighbors
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.step = step
        self.device = device

    def fit(self, X: MatrixLike, y: Any = None, *, graph: Any = None) -> Self:
        """Learn from a stack of images or from flat rows; `y` and `graph` say what is similar."""
        with self._all_or_nothing():
            self.image_shape_ = _stack_shape(X)
            return super().fit(_flat(X), y, graph=graph)

    def partial_fit_triplets(self, A: MatrixLike, P: MatrixLike, N: MatrixLike) -> Self:
        """Learn that P[i] should be nearer to A[i] than N[i] is. One pass, in order."""
        with self._all_or_nothing():
            if not hasattr(self, "weights_"):
                self.image_shape_ = _stack_shape(A)
            return super().partial_fit_triplets(*map(self._flat_as_fitted, (A, P, N)))

    def _checked(self, X: MatrixLike) -> Matrix:
        return super()._checked(self._flat_as_fitted(X))

    def _flat_as_fitted(self, X: MatrixLike) -> MatrixLike:
        given, fitted = _stack_shape(X), getattr(self, "image_shape_", None)
        if given and fitted and [n for n in given if n != 1] != [n for n in fitted if n != 1]:
            raise ValueError(f"These images have shape {given}, but the fitted ones had {fitted}")
        return _flat(X)

    def _fit_inputs(
        self, X: Any, rng: np.random.Generator, whitening: float, more_to_come: bool
    ) -> Encoder:
        n_rows, n_features = X.shape
        self.image_shape_ = self.image_shape_ or _flat_shape(self.image_shape, n_features)
        if self.module is not None:
            order = (
                self._pixels().transpose(2, 0, 1) if self.image_shape_ else np.arange(n_features)
            )
            return Encoder([columns(n_features, order.ravel())])
        if self.image_shape_ is None:
            return super()._fit_inputs(X, rng, whitening, more_to_come)
        if math.prod(self._pixels().shape[:2]) > MOST_PIXELS:
            raise ValueError(f"The default CNN takes up to {MOST_PIXELS} pixels; shrink the images")
        sample = to_dense(X[rng.permutation(n_rows)[:SCALE_ROWS]]).astype(np.float64)
        scale = 1 / sample.std() if sample.std() > 1e-30 else 1.0
        return Encoder([columns(n_features, self._pixels().ravel(), sample.mean(), scale)])

    def _pixels(self) -> Array:
        """The column that holds each value of a (height, width, channels) image."""
        assert self.image_shape_ is not None
        places = np.arange(math.prod(self.image_shape_)).reshape(self.image_shape_)
        if places.ndim == 2:
            return places[:, :, None]
        channels_last = places.shape[2] in COLOURS and places.shape[0] not in COLOURS
        return places if channels_last else places.transpose(1, 2, 0)

    def _model(self) -> "TripletModel":
        from bitkin.hashers.deep.nn.images import OwnFeatures, SmallNetwork

        n_inputs, n_bits = self.inputs_.n_bits, int(self.n_bits)
        if self.module is None:
            return SmallNetwork(self._pixels().shape if self.image_shape_ else (n_inputs,), n_bits)
        shape = self._pixels().transpose(2, 0, 1).shape if self.image_shape_ else (n_inputs,)
        return OwnFeatures(self.module, shape, n_bits)

    def _export(self, model: "TripletModel") -> Encoder | None:
        self._own_model = None
        return super()._export(model) if self.module is None else None

    def project(self, X: MatrixLike) -> Array:
        """The (rows, n_bits) float32 values whose signs are the code."""
        matrix = self._checked(X)
        if self.encoder_ is not None:
            return self.encoder_.project(matrix)
        from bitkin.hashers.deep.nn.loop import Trainer

        try:
            trainer = Trainer(type(self).__name__, self.device)
        except ValueError:  # an index must still open on a machine without that device
            trainer = Trainer(type(self).__name__, "cpu")
        model = self._own_model
        if model is None:
            with trainer.seeded(0):
                model = self._own_model = self._model().restore(self.weights_).to(trainer.device)
        blocks = (take_rows(matrix, block) for block in row_blocks(matrix, dense=True))
        values = [trainer.project(model, self.inputs_.project(rows)) for rows in blocks]
        return np.concatenate([np.empty((0, self.n_bits), np.float32), *values])

    def native_encoder(self) -> Encoder | None:
        inherited = type(self).project is DivideEncodeHash.project
        return getattr(self, "encoder_", None) if inherited else None


def _stack_shape(X: MatrixLike) -> list[int] | None:
    is_stack = np.ndim(X[0]) > 1 if isinstance(X, list) and X else getattr(X, "ndim", 2) > 2
    if not is_stack:
        return None
    if np.ndim(X[:1]) > 4:
        raise ValueError(f"An image has 2 or 3 dimensions, not shape {np.shape(X[:1])[1:]}")
    return list(np.shape(X[:1])[1:])


def _flat(X: MatrixLike) -> MatrixLike:
    shape = _stack_shape(X)
    return X if shape is None else np.asarray(X).reshape(len(X), math.prod(shape))


def _flat_shape(given: Any, n_features: int) -> list[int] | None:
    if given is None:
        for channels in (1, 3):
            side = math.isqrt(n_features // channels)
            if side >= LEAST_SIDE and channels * side**2 == n_features:
                return [channels, side, side]
        return None
    shape = [check_count("image_shape", n) for n in np.atleast_1d(given)]
    if len(shape) not in (2, 3) or math.prod(shape) != n_features:
        raise ValueError(
            f"image_shape must be 2 or 3 sizes whose product is X's {n_features} features, "
            f"not {given}"
        )
    return shape

"""Features and bits learned together from images."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array, Matrix, MatrixLike, row_blocks, take_rows
from bitkin.codes.encoder import Encoder, columns
from bitkin.hashers.base import Seed
from bitkin.hashers.deep.base import Device
from bitkin.hashers.deep.triplets import TripletLearner
from bitkin.hashers.training.labels import LabelsLike
from bitkin.hashers.training.linalg import to_dense

if TYPE_CHECKING:
    from torch import nn

    from bitkin.hashers.deep.nn.models import TripletModel

# An alias is evaluated late, so reading the signature needs no PyTorch.
type Module = nn.Module
type Model = TripletModel

MIN_SIDE = 8  # Flat rows are taken for square images if the side would be at least this.
MAX_PIXELS = 1 << 20
COLOURS = 1, 3, 4  # An image's first or last axis is taken for its channels if it has such a size.
SCALE_ROWS = 256  # The pixels' mean and deviation are estimated from this many images.


class DivideEncodeHash(TripletLearner):
    """A CNN that learns features and bits together from images, under a triplet loss [1]_.

    The network's features are cut into `n_bits` slices, and each bit reads only its own. X is a
    stack of images, or flat rows. Training needs PyTorch (the extra `deep`).

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    module : torch.nn.Module, optional
        Replaces the small default CNN. It is copied, gets unscaled tensors of shape (n, channels,
        height, width), and returns at least `n_bits` features a row. `encoder_` is then None, and
        encoding needs PyTorch too.
    image_shape : tuple of int, optional
        For flat rows: (height, width), with any channels first or last. By default, rows are square
        images if their width allows, and otherwise get no convolutions.
    mining : {"semi-hard", "hard", "all"}, default="semi-hard"
        For each similar pair of a batch, "semi-hard" takes the nearest dissimilar row beyond the
        similar one, "hard" the nearest of all, and "all" each that breaks the margin.
    margin : float, optional
        How much nearer the similar row should be, as a share of the bits. By default it is 0.1, or
        0.25 in `partial_fit_triplets`.
    n_neighbors : int, default=10
        With no `y` or `graph`, each row's nearest this many count as similar to it.
    n_iter : int, optional
        The training steps. By default 20 sqrt(n_rows), up to 1,500.
    batch_size : int, default=128
        About how many rows are in a step.
    step : float, default=0.001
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
    image_shape_ : list of int or None
        The images' shape, or None if the rows are not images.

    References
    ----------
    .. [1] H. Lai, Y. Pan, Y. Liu and S. Yan, "Simultaneous feature learning and hash coding with
       deep neural networks", CVPR, 2015.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> hasher = bitkin.DivideEncodeHash(16, n_iter=5).fit(digits.images, digits.target)
    >>> hasher.transform(digits.images).shape
    (1797, 2)
    """

    image_shape_: list[int] | None
    _own_model: Model | None = None

    _max_default_steps = 1500

    def __init__(
        self,
        n_bits: int = 64,
        *,
        module: Module | None = None,
        image_shape: tuple[int, ...] | None = None,
        mining: str = "semi-hard",
        margin: float | None = None,
        n_neighbors: int = 10,
        n_iter: int | None = None,
        batch_size: int = 128,
        step: float = 0.001,
        device: Device = "cpu",
        random_state: Seed = 0,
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

    def fit(
        self, X: MatrixLike, y: LabelsLike | None = None, *, graph: MatrixLike | None = None
    ) -> Self:
        """Learn the codes of a stack of images, or of flat rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, *image_shape) or (n_rows, n_features)
            An image is (height, width), with any channels first or last. Flat rows may be sparse.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), optional
            A class for each row, or a dense or sparse 0/1 matrix. Rows that share a label are
            similar.
        graph : sparse matrix of shape (n_rows, n_rows), optional
            In place of `y`: a positive entry (i, j) says that row j is similar to row i.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> bitkin.DivideEncodeHash(8, n_iter=5).fit(digits.images, digits.target).image_shape_
        [8, 8]
        """
        with self._all_or_nothing():
            self.image_shape_ = _stack_shape(X)
            return super().fit(_flat(X), y, graph=graph)

    def partial_fit_triplets(self, A: MatrixLike, P: MatrixLike, N: MatrixLike) -> Self:
        """Learn from triplets, in one pass and in order.

        Unless `fit` came first, the first call settles how the inputs are centred and scaled.

        Parameters
        ----------
        A : array-like of shape (n_triplets, *image_shape) or (n_triplets, n_features)
            The anchors.
        P : array-like of shape (n_triplets, *image_shape) or (n_triplets, n_features)
            ``P[i]`` should be nearer to ``A[i]`` than ``N[i]`` is.
        N : array-like of shape (n_triplets, *image_shape) or (n_triplets, n_features)
            The dissimilar rows.

        Returns
        -------
        self

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> A, N = np.random.default_rng(0).random((2, 20, 8, 8))
        >>> bitkin.DivideEncodeHash(8).partial_fit_triplets(A, A + 0.01, N).n_triplets_
        20
        """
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
        if math.prod(self._pixels().shape[:2]) > MAX_PIXELS:
            raise ValueError(f"The default CNN takes up to {MAX_PIXELS} pixels; shrink the images")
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

    def _model(self) -> TripletModel:
        from bitkin.hashers.deep.nn.images import OwnFeatures, SmallNetwork

        n_inputs, n_bits = self.inputs_.n_bits, int(self.n_bits)
        if self.module is None:
            return SmallNetwork(self._pixels().shape if self.image_shape_ else (n_inputs,), n_bits)
        shape = self._pixels().transpose(2, 0, 1).shape if self.image_shape_ else (n_inputs,)
        return OwnFeatures(self.module, shape, n_bits)

    def _export(self, model: TripletModel) -> Encoder | None:
        self._own_model = None
        return super()._export(model) if self.module is None else None

    def project(self, X: MatrixLike) -> Array:
        matrix = self._checked(X)
        if self.encoder_ is not None:
            return self.encoder_.project(matrix)
        from bitkin.hashers.deep.nn.loop import Trainer

        try:
            trainer = Trainer(type(self).__name__, self.device)
        except ValueError:  # An index must still open on a machine without that device.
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


def _stack_shape(X: Any) -> list[int] | None:
    is_stack = np.ndim(X[0]) > 1 if isinstance(X, list) and X else getattr(X, "ndim", 2) > 2
    if not is_stack:
        return None
    if np.ndim(X[:1]) > 4:
        raise ValueError(f"An image has 2 or 3 dimensions, not shape {np.shape(X[:1])[1:]}")
    return list(np.shape(X[:1])[1:])


def _flat(X: Any) -> MatrixLike:
    shape = _stack_shape(X)
    return X if shape is None else np.asarray(X).reshape(len(X), math.prod(shape))


def _flat_shape(given: Any, n_features: int) -> list[int] | None:
    if given is None:
        for channels in (1, 3):
            side = math.isqrt(n_features // channels)
            if side >= MIN_SIDE and channels * side**2 == n_features:
                return [channels, side, side]
        return None
    shape = [check_count("image_shape", n) for n in np.atleast_1d(given)]
    if len(shape) not in (2, 3) or math.prod(shape) != n_features:
        raise ValueError(
            f"image_shape must be 2 or 3 sizes whose product is X's {n_features} features, "
            f"not {given}"
        )
    return shape

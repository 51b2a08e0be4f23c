"""Semantic hashing with restricted Boltzmann machines."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import Array, as_matrix
from bitkin.codes.encoder import Encoder, activation, columns
from bitkin.hashers.base import Seed
from bitkin.hashers.deep.base import FIT_ROWS, Device, TorchHasher, check_widths
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.inputs import fit_inputs
from bitkin.hashers.training.linalg import median_cuts
from bitkin.hashers.training.monitor import monitored_rows

MAX_WORDS = 65_536


class RBMHash(TorchHasher):
    """Semantic hashing with restricted Boltzmann machines [1]_. It ignores labels.

    A stack of machines is trained a layer at a time by contrastive divergence. It is then unrolled
    into an autoencoder and tuned, with noise that drives the code toward 0 and 1. Training needs
    PyTorch (the extra `deep`).

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    hidden : tuple of int, default=(500, 500)
        The widths of the layers before the bits.
    visible : {"auto", "counts", "gaussian"}, default="auto"
        Whether the first layer reads word counts or principal components. "auto" takes counts for
        sparse rows with no negative value.
    n_words : int, default=2000
        For "counts": how many of the most widespread columns it reads.
    n_iter : int, optional
        The autoencoder's steps; each machine first takes half as many. By default 20 sqrt(n_rows),
        up to 600.
    batch_size : int, default=100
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
    history_ : dict of ndarray
        The "step", the "loss" and the fields of `evaluation.Collapse`, at up to about 20 points of
        the training.

    References
    ----------
    .. [1] R. Salakhutdinov and G. Hinton, "Semantic hashing", International Journal of Approximate
       Reasoning, 2009.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.RBMHash(16, hidden=(32,), n_iter=10).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    _max_default_steps = 600

    def __init__(
        self,
        n_bits: int = 64,
        *,
        hidden: tuple[int, ...] = (500, 500),
        visible: str = "auto",
        n_words: int = 2000,
        n_iter: int | None = None,
        batch_size: int = 100,
        step: float = 0.003,
        device: Device = "cpu",
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.hidden = hidden
        self.visible = visible
        self.n_words = n_words
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.step = step
        self.device = device

    @property
    def reads_labels(self) -> bool:
        return False

    def _fit(self, data: TrainingSet) -> Encoder:
        from bitkin.hashers.deep.nn.boltzmann import Boltzmann

        widths, rng = [*check_widths(self.hidden), int(self.n_bits)], data.rng
        check_choice("visible", self.visible, ("auto", "counts", "gaussian"))
        check_count("n_words", self.n_words, max_value=MAX_WORDS)
        with self._trainer(rng) as trainer:
            X = data.sample(data.affordable(FIT_ROWS))
            counts = self._reads_counts(X)
            inputs = self._words(X) if counts else fit_inputs(X, rng)
            n_rows, n_steps = X.shape[0], self._n_steps(X.shape[0])

            def features(size: int) -> Array:
                return inputs.project(as_matrix(X[rng.integers(n_rows, size=min(size, n_rows))]))

            def loss(of: Any, _: float) -> Any:
                return of(trainer.tensor(features(self.batch_size)))

            monitored = monitored_rows(features(4 * self.batch_size + 2000))
            model = Boltzmann([inputs.n_bits, *widths], counts)
            model.start(monitored, rng)
            for depth in range(len(widths)):
                divergence = partial(loss, partial(model.divergence, depth))
                trainer.run(model, divergence, n_steps // 2 + 1, self.step)
            model.unroll()
            reconstruction = partial(loss, model.reconstruction_loss)
            self.history_ = trainer.run(model, reconstruction, n_steps, self.step, monitored)
            model.shift(median_cuts(trainer.project(model, monitored)))
        return Encoder([*inputs.layers, *model.layers()])

    def _reads_counts(self, X: Any) -> bool:
        if self.visible == "counts" and X.min() < 0:
            raise ValueError("X has a negative value, which is no count; use visible='gaussian'")
        is_text = sparse.issparse(X) and X.min() >= 0
        return bool(self.visible == "counts" or (self.visible == "auto" and is_text))

    def _words(self, X: Any) -> Encoder:
        used, spread = np.unique(X.nonzero()[1], return_counts=True)
        words = (
            np.sort(used[np.argsort(-spread, kind="stable")[: self.n_words]]) if len(used) else [0]
        )
        return Encoder([columns(X.shape[1], words), activation("unit", len(words))])

"""Deep hashing, with and without supervision."""

from typing import Any

from bitkin._utils.matrices import as_matrix
from bitkin.codes.encoder import Encoder
from bitkin.hashers.base import Seed
from bitkin.hashers.deep.base import FIT_ROWS, Device, TorchHasher, check_widths
from bitkin.hashers.training.batches import PlantedBatches
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.inputs import fit_inputs
from bitkin.hashers.training.supervision import whitening_for


class DeepHash(TorchHasher):
    """Deep hashing: tanh layers whose outputs lose little to their signs [1]_.

    The loss also asks for balanced, varied and independent bits. With `y` or `graph`, it pulls
    similar pairs together and pushes others apart; without, it uses no pairs. The layers start as
    PCA, rotated by ITQ. Training needs PyTorch (the extra `deep`).

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    hidden : tuple of int, optional
        The hidden layers' widths. By default, `n_bits` plus 96 and plus 48.
    n_iter : int, optional
        The training steps. By default 20 sqrt(n_rows), up to 2,000.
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

    References
    ----------
    .. [1] V. E. Liong, J. Lu, G. Wang, P. Moulin and J. Zhou, "Deep hashing for compact binary
       codes learning", CVPR, 2015.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.DeepHash(16, n_iter=10).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    _max_default_steps = 2000

    def __init__(
        self,
        n_bits: int = 64,
        *,
        hidden: tuple[int, ...] | None = None,
        n_iter: int | None = None,
        batch_size: int = 256,
        step: float = 0.003,
        device: Device = "cpu",
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.hidden = hidden
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.step = step
        self.device = device

    def _fit(self, data: TrainingSet) -> Encoder:
        from bitkin.hashers.deep.nn.stack import TanhStack

        n_bits, rng, batches = int(self.n_bits), data.rng, None
        usual = [min(n_bits, 1024) + more for more in (96, 48)]
        widths = usual if self.hidden is None else check_widths(self.hidden)
        with self._trainer(rng) as trainer:
            if data.y is None and data.graph is None:
                X = data.sample(data.affordable(FIT_ROWS))
            else:
                X, similarity = self._similar_rows(data, FIT_ROWS)
                batches = PlantedBatches(similarity, self.batch_size // 2, n_far=1)
            inputs = fit_inputs(X, rng, whitening_for(data))
            features = inputs.project(as_matrix(X))
            model = TanhStack([inputs.n_bits, *widths, n_bits])
            model.start(features, rng)

            def loss(_: float) -> Any:
                batch = batches.draw(rng) if batches else None
                rows = batch.rows if batch else rng.integers(len(features), size=self.batch_size)
                return model.loss(trainer.tensor(features[rows]), batch)

            n_steps = self._n_steps(len(features))
            self.history_ = trainer.run(model, loss, n_steps, self.step, features)
        return Encoder([*inputs.layers, *model.layers()])

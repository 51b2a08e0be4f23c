"""Deep hashing, with and without supervision."""

from typing import Any

from bitkin._utils.matrices import as_matrix
from bitkin.codes.encoder import Encoder
from bitkin.hashers.batches import PlantedBatches
from bitkin.hashers.deep.base import FIT_ROWS, TorchHasher, check_widths
from bitkin.hashers.inputs import fit_inputs
from bitkin.hashers.supervision import whitening_for
from bitkin.hashers.training.data import TrainingSet


class DeepHash(TorchHasher):
    """Deep hashing (Liong et al., 2015): tanh layers whose outputs lose little to their signs.

    The loss also asks for balanced, varied and independent bits. With `y` or `graph`, it pulls
    similar pairs together and pushes others apart; without, it uses no pairs. `hidden` lists the
    layers' widths, by default `n_bits` plus 96 and plus 48. They start as PCA, rotated by ITQ.
    """

    _most_steps = 2000

    def __init__(
        self,
        n_bits: int = 64,
        *,
        hidden: tuple[int, ...] | None = None,
        n_iter: int | None = None,
        batch_size: int = 256,
        step: float = 0.003,
        device: Any = "cpu",
        random_state: Any = 0,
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

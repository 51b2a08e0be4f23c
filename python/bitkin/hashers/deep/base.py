"""What the learners on PyTorch share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from bitkin._utils.checks import check_count, check_positive
from bitkin.hashers.training.monitor import History
from bitkin.hashers.training.network import MAX_HIDDEN, usual_steps
from bitkin.hashers.training.supervision import LearnsSimilarity

if TYPE_CHECKING:
    import torch

    from bitkin.hashers.deep.nn.loop import Trainer

type Device = str | torch.device

FIT_ROWS = 100_000  # A network learns from at most this many rows; set by hand.


class TorchHasher(LearnsSimilarity):
    """Trains for `n_iter` steps of about `batch_size` rows on `device`, and exports plain matrices.

    `step` is the highest learning rate.
    """

    n_iter: int | None
    batch_size: int
    step: float
    device: Device

    history_: History

    _max_default_steps = 3000

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.n_iter is not None:
            check_count("n_iter", self.n_iter)
        check_count("batch_size", self.batch_size, 2, 8192)
        check_positive("step", self.step)

    def _n_steps(self, n_rows: int) -> int:
        return int(self.n_iter or usual_steps(n_rows, self._max_default_steps))

    @contextmanager
    def _trainer(self, rng: np.random.Generator) -> Iterator[Trainer]:
        from bitkin.hashers.deep.nn.loop import Trainer

        trainer = Trainer(type(self).__name__, self.device)
        with trainer.seeded(int(rng.integers(2**63))):
            yield trainer


def check_widths(hidden: Any) -> list[int]:
    """The widths of some hidden layers; a number is one layer."""
    widths = hidden if isinstance(hidden, list | tuple) else [hidden]
    return [check_count("hidden", width, max_value=MAX_HIDDEN) for width in widths]

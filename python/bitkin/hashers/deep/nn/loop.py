"""The one training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from bitkin._utils.matrices import Array
from bitkin.hashers.deep.nn.models import Model, to_array
from bitkin.hashers.training.monitor import History, Monitor, monitored_rows
from bitkin.hashers.training.network import falling_rate

BLOCK_VALUES = 1 << 17  # This many input values are projected at a time.


class Trainer:
    """Rows stay in main memory, and go to the device a batch at a time."""

    def __init__(self, label: str, device: Any) -> None:
        self.label = label
        self.moments: dict[int, dict[str, Array]] | None = None  # Adam's carry between steady runs.
        try:
            self.device = torch.empty(0, device=device).device
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"torch cannot use device={device!r}: {reason}") from None

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """The caller's random state and gradient mode come back afterwards."""
        others = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(others, device_type=self.device.type), torch.enable_grad():
            torch.manual_seed(seed) if others else torch.default_generator.manual_seed(seed)
            yield

    def tensor(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    @torch.no_grad()
    def project(self, model: Model, features: Array) -> Array:
        model.eval()
        blocks = torch.split(torch.as_tensor(features), max(BLOCK_VALUES // features.shape[1], 1))
        return np.concatenate([to_array(model(block.to(self.device))) for block in blocks])

    def run(
        self,
        model: Model,
        loss: Callable[[float], torch.Tensor],
        n_steps: int,
        rate: float,
        watched: Array | None = None,
        steady: bool = False,
    ) -> History:
        """Adam on `loss(share of the steps done)`. The rate falls to nothing, unless `steady`."""
        model.to(self.device)
        optimizer = torch.optim.AdamW(
            model.parameters(), betas=(0.9, 0.99), weight_decay=model.decay, fused=True
        )
        if self.moments:
            state = _converted(self.moments, torch.tensor)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        monitored = None if watched is None else monitored_rows(watched)
        project = None if monitored is None else lambda: self.project(model, monitored)
        monitor = Monitor(self.label, n_steps, project)
        for step in monitor:
            optimizer.param_groups[0]["lr"] = rate * (1 if steady else falling_rate(step, n_steps))
            if step == 1 or not model.training:
                model.train()
            optimizer.zero_grad()
            value = loss(step / n_steps)
            torch.autograd.backward(value)
            optimizer.step()
            monitor.loss = value.detach()  # Reading the value here would wait for the device.
        if steady:
            self.moments = _converted(optimizer.state_dict()["state"], to_array)
        return monitor.history


def _converted(state: dict[int, Any], convert: Callable[[Any], Any]) -> dict[int, Any]:
    return {key: {name: convert(v) for name, v in each.items()} for key, each in state.items()}

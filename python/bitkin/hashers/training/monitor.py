"""Watching a training run: its progress, its loss, and whether its codes are collapsing."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array
from bitkin._utils.progress import DELAY_SECONDS
from bitkin.hashers.training.measures import Collapse, collapse

# These were set by hand.
CHECKS = 20  # A run is checked about this many times.
MIN_GAP = 50  # Checks are at least this many steps apart.
MONITORED_ROWS, MONITORED_VALUES = 2000, 1 << 19  # A check projects at most this much.
MONITORED_BITS = 1024  # It reads only this many bits, since it compares every two of them.

type History = dict[str, Array]


def monitored_rows(features: Array) -> Array:
    max_rows = np.clip(MONITORED_VALUES // features.shape[1], 100, MONITORED_ROWS)
    return np.ascontiguousarray(features[:: -(-len(features) // max_rows)])


class Monitor:
    """Counts out the steps. The loop sets `loss`, and `project` gives some fixed rows' values."""

    def __init__(self, label: str, n_steps: int, project: Callable[[], Array] | None) -> None:
        self.label, self.n_steps, self.project = label, n_steps, project
        self.loss: Any = np.nan
        self._records: list[tuple[float, ...]] = []

    def __iter__(self) -> Iterator[int]:
        steps: Any = range(1, self.n_steps + 1)
        if shown := sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            steps = tqdm(steps, self.label, unit="step", delay=DELAY_SECONDS, leave=False)
        gap, losses = max(MIN_GAP, self.n_steps // CHECKS), []
        for step in steps:
            yield step
            losses.append(self.loss)
            if self.project and (step == 1 or step % gap == 0 or step == self.n_steps):
                loss, losses = float(sum(losses) / len(losses)), []
                state = self._check(step, loss, self.project()[:, :MONITORED_BITS])
                if shown:
                    lost = state.constant_bits + state.repeated_bits
                    steps.set_postfix_str(f"loss {loss:.3g}, {lost} bits wasted", refresh=False)

    def _check(self, step: int, loss: float, values: Array) -> Collapse:
        if not (np.isfinite(loss) and np.isfinite(values).all()):
            raise ValueError(f"{self.label} diverged by step {step}; pass a smaller step")
        state = collapse(np.packbits(values > 0, axis=1), values.shape[1])
        self._records.append((step, loss, *state))
        return state

    @property
    def history(self) -> History:
        names, columns = ("step", "loss", *Collapse._fields), zip(*self._records, strict=True)
        return {name: np.array(column) for name, column in zip(names, columns, strict=False)}

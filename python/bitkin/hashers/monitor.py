"""Watching a training run: its progress, its loss, and whether its codes are collapsing."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from bitkin._utils.matrices import Array
from bitkin._utils.progress import DELAY_SECONDS
from bitkin.evaluation.codes import Collapse, diagnose_collapse

CHECKS = 20
LEAST_GAP = 50  # steps between two checks
PROBE_ROWS = 2000
PROBE_VALUES = 1 << 19
PROBE_BITS = 1024  # repeats are found by comparing every two bits

History: TypeAlias = dict[str, Array]


def probe_rows(features: Array) -> Array:
    most = np.clip(PROBE_VALUES // features.shape[1], 100, PROBE_ROWS)
    return np.ascontiguousarray(features[:: -(-len(features) // most)])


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
        gap, losses = max(LEAST_GAP, self.n_steps // CHECKS), []
        for step in steps:
            yield step
            losses.append(self.loss)
            if self.project and (step == 1 or step % gap == 0 or step == self.n_steps):
                loss, losses = float(sum(losses) / len(losses)), []
                state = self._check(step, loss, self.project()[:, :PROBE_BITS])
                if shown:
                    lost = state.constant_bits + state.repeated_bits
                    steps.set_postfix_str(f"loss {loss:.3g}, {lost} bits wasted", refresh=False)

    def _check(self, step: int, loss: float, values: Array) -> Collapse:
        if not (np.isfinite(loss) and np.isfinite(values).all()):
            raise ValueError(f"{self.label} diverged by step {step}; pass a smaller step")
        state = diagnose_collapse(values > 0, values.shape[1])
        self._records.append((step, loss, *state))
        return state

    @property
    def history(self) -> History:
        names, columns = ("step", "loss", *Collapse._fields), zip(*self._records, strict=True)
        return {name: np.array(column) for name, column in zip(names, columns, strict=False)}

"""One pass of each online learner at 32 bits, and what the trigger check saves and costs"""

from functools import partial
from typing import Any

import bitkin
from bench import labelled
from bench.harness import Bench
from bitkin.hashers.live import LiveModel

BATCH_ROWS = 100


def batches(data: labelled.Labelled) -> list[tuple[Any, Any]]:
    parts = (slice(i, i + BATCH_ROWS) for i in range(0, data.train.shape[0], BATCH_ROWS))
    return [(data.train[part], data.train_labels[part]) for part in parts]


def one_pass(cls: Any, stream: list[tuple[Any, Any]]) -> Any:
    hasher = cls(32)
    for batch in stream:
        hasher.partial_fit(*batch)
    return hasher


def run(bench: Bench) -> None:
    classes = bitkin.MIHash, bitkin.OnlineKernelHash, bitkin.AdaptiveHash
    for data in map(labelled.load, bench.data("fashion")):
        stream = batches(data)
        batch_fit = {"KSH.fit": partial(bitkin.KSH(32).fit, data.train, data.train_labels)}
        for cls in classes:
            bench.race(f"{cls.__name__}, {data.name}", partial(one_pass, cls, stream), batch_fit)
        for cls in classes:
            if bench.wants(label := f"trigger, {cls.__name__}, {data.name}"):
                live = LiveModel(cls(32))
                models = [model for batch in stream if (model := live.observe(*batch))]
                bench.row(
                    {
                        "case": label,
                        "re-encodings": f"{len(models)} of {len(stream)}",
                        "score, re-encoding always": f"{data.score(one_pass(cls, stream)):.3f}",
                        "score, triggered": f"{data.score(models[-1]):.3f}",
                    }
                )

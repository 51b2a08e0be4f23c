"""The quality of every learner's codes, with the seconds to fit"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from scipy import sparse

import bitkin
from bench import labelled
from bench.harness import Bench

BITS = (16, 32, 64, 128)
PUBLISHED = {"published": True}

# A class, its arguments, and whether it is given the labels.
LEARNERS: list[tuple[str, dict[str, Any], bool]] = [
    *((name, {}, False) for name in ("SimHash", "PCAHash", "ITQ", "LSIHash", "LaplacianCoHash")),
    *(
        (name, arguments, False)
        for name in ("KLSH", "SpectralHash", "SelfTaughtHash")
        for arguments in ({}, PUBLISHED)
    ),
    ("SelfTaughtHash", {"kernel": "rbf"}, False),
    ("SelfTaughtHash", {"kernel": "rbf"}, True),
    *(
        (name, arguments, True)
        for name in (
            "SelfTaughtHash",
            "BoostedSSC",
            "ForgivingHash",
            "KSH",
            "OnlineKernelHash",
            "AdaptiveHash",
            "MIHash",
        )
        for arguments in ({}, PUBLISHED)
    ),
    ("MIHash", {"mode": "batch"}, True),
    ("MIHash", {"mode": "batch", **PUBLISHED}, True),
    ("MIHash", {"hidden": 512}, True),
    *((name, {}, False) for name in ("NeighborHash", "DeepHash", "RBMHash")),
    *(
        (name, {}, True)
        for name in ("NeighborHash", "TripletHash", "DeepHash", "SphereHash", "DivideEncodeHash")
    ),
]


def cell(make: Callable[..., Any], data: labelled.Labelled, supervised: bool) -> str:
    start = time.perf_counter()
    hasher = make().fit(data.train, data.train_labels if supervised else None)
    seconds = time.perf_counter() - start
    return f"{data.score(hasher):.3f} ({seconds:.1f})"


def run(bench: Bench) -> None:
    for data in map(labelled.load, bench.data("20newsgroups", "reuters", "fashion")):
        for threads in bench.each_thread_count():
            for name, arguments, supervised in LEARNERS:
                given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
                label = f"`{name}({given})`" + (" + labels" if supervised else "")
                needs_images = name == "DivideEncodeHash" and sparse.issparse(data.train)
                if bench.wants(label) and not needs_images:
                    make = partial(getattr(bitkin, name), **arguments)
                    cells = {f"{n} bits": cell(partial(make, n), data, supervised) for n in BITS}
                    bench.row({f"{data.name}, {threads} thread(s)": label, **cells})

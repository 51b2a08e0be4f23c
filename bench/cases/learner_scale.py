"""Each hasher's fit and transform at 32 bits and three sizes, on data that it was not tuned on"""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

import bitkin
from bench import datasets
from bench.cases.learners import LEARNERS
from bench.harness import Bench, Call, best_seconds, duration, measured
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Layer
from bitkin.evaluation import hamming_ranking

SIZES = (1000, 100_000, 1_000_000)
BLOCK_ROWS = 1024  # NumPy is fastest on what stays in cache
ACTIVATIONS: dict[str, Any] = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "sigmoid": lambda x: special.expit(x, out=x),
    "unit": lambda x: x / np.sqrt(np.einsum("ij,ij->i", x, x) + 1e-30)[:, None],
}


def squared_distances(x: Array, columns: Array) -> Any:
    squares = x @ (-2 * columns)
    squares += np.square(columns).sum(axis=0)
    squares += np.einsum("ij,ij->i", x, x)[:, None]
    return np.maximum(squares, 0, out=squares)


def numpy_layer(x: Array, layer: Layer) -> Any:
    match layer:
        case "affine", {"weights": weights, "centre": centre, "bias": bias}:
            x = x @ weights
            return np.add(x, bias - centre @ weights, out=x)
        case "kernel", {"name": "rbf", "gamma": gamma, "anchors": anchors}:
            return np.exp(-gamma * squared_distances(x, anchors.T))
        case "spheres", {"centres": centres, "radii": radii}:
            return np.sqrt(squared_distances(x, centres)) - radii
        case "stumps", {"features": features, "thresholds": thresholds, "votes": votes}:
            return (x.take(features, axis=1) > thresholds) * (2 * votes) - votes
        case "activation", {"name": name}:
            return ACTIVATIONS[name](x)
        case "cosine", _:
            return np.cos(x)
    raise NotImplementedError(layer.kind)


def numpy_codes(layers: list[Layer], X: Array) -> Array:
    blocks = []
    for first in range(0, len(X), BLOCK_ROWS):
        x = X[first : first + BLOCK_ROWS]
        for layer in layers:
            x = numpy_layer(x, layer)
        blocks.append(np.packbits(x > 0, axis=1))
    return np.concatenate(blocks)


def run(bench: Bench) -> None:
    data = datasets.small_patches(SIZES[-1])
    coarse = bitkin.ITQ(4).fit(data.base)  # its 16 buckets stand in for classes
    labels, query_labels = (coarse.transform(rows)[:, 0] for rows in (data.base, data.queries))
    for _ in bench.each_thread_count():
        for name, arguments, supervised in LEARNERS:
            label = f"`{name}`" + " + labels" * supervised
            if arguments or not bench.wants(label):
                continue
            hasher, fits, transforms = getattr(bitkin, name)(32), {}, {}
            hasher.fit(data.base[:50])  # imports what it needs
            for n_rows in SIZES:
                X, y = data.base[:n_rows], labels[:n_rows] if supervised else None
                _, seconds, peak = measured(partial(hasher.fit, X, y))
                calls: dict[str, Call] = {"bitkin": partial(hasher.transform, X)}
                calls["NumPy"] = partial(numpy_codes, hasher.encoder_.layers, X)
                own, peer = best_seconds(calls, rounds=2 if n_rows < SIZES[-1] else 1).values()
                fits[f"fit {n_rows:,}"] = duration(seconds)
                transforms[f"transform {n_rows:,}"] = f"{peer / own:.1f}x"
            costs = {"peak": f"{peak / 1e6:.0f} MB", "a row": duration(own / SIZES[-1])}
            bench.row({f"{bench.threads} thread(s)": label, **fits, **costs, **transforms})
        if bench.wants("hamming_ranking"):
            hasher = bitkin.ITQ(32).fit(data.base)
            codes = hasher.transform(data.queries), hasher.transform(data.base)
            _, seconds, peak = measured(partial(hamming_ranking, *codes, query_labels, labels))
            bench.row({"hamming_ranking": duration(seconds), "peak": f"{peak / 1e6:.0f} MB"})

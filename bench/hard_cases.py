"""Uses of an index in which one setting for all queries loses the recall."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import bitkin
from bench import datasets
from bitkin._utils.matrices import Array

N_QUERIES = 2000
Rng = np.random.Generator


class Case(NamedTuple):
    batches: list[Array]  # added one after another
    queries: Array
    metric: str = "l2"
    deny: Array | None = None  # for each query

    @property
    def rows(self) -> Array:
        return np.concatenate(self.batches) if len(self.batches) > 1 else self.batches[0]


def normal(rng: Rng, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def plain(name: str, rng: Rng) -> Case:
    data = datasets.load(name, N_QUERIES)
    return Case([data.base], data.queries, data.metric)


def with_copies(name: str, n_copies: int, noise: float, rng: Rng) -> Case:
    """`noise` is a share of the rows' own spread."""
    case = plain(name, rng)
    rows = case.rows[: min(len(case.rows), 108_000) // n_copies].repeat(n_copies, axis=0)
    return case._replace(batches=[rows + noise * rows.std() * normal(rng, *rows.shape)])


def overlapping(name: str, width: int, rng: Rng) -> Case:
    """Each row sums `width` neighbouring rows, as overlapping chunks share their sentences."""
    case = plain(name, rng)
    windows = np.lib.stride_tricks.sliding_window_view(case.rows[:100_000], width, axis=0)
    queries = case.queries + np.roll(case.queries, 1, axis=0)
    return Case([windows.sum(axis=2) / width**0.5], queries)


def already_seen(name: str, n_seen: int, rng: Rng) -> Case:
    case, exact = plain(name, rng), bitkin.VectorIndex(recall=1)
    exact.add(case.rows)
    return case._replace(deny=exact.search(case.queries, n_seen).ids)


def class_last(name: str, label: int, rng: Rng) -> Case:
    with np.load(datasets.path_of(name)) as arrays:
        rows, late = arrays["base"], arrays["base_labels"] == label
        return Case([rows[~late], rows[late]], arrays["queries"][arrays["query_labels"] == label])


def mixture(rng: Rng, n_rows: int, n_clusters: int) -> Array:
    """Gaussian clusters of 64 values, whose spread falls from one value to the next."""
    rows = normal(rng, n_clusters, 64)[rng.integers(n_clusters, size=n_rows)]
    return np.asarray((rows + normal(rng, n_rows, 64)) / np.linspace(1, 17, 64, dtype="f4") ** 0.5)


def clusters(rng: Rng) -> Case:
    queries, rows = np.split(mixture(rng, 60_000 + N_QUERIES, 200), [N_QUERIES])
    return Case([rows], queries)


def new_kind(rng: Rng) -> Case:
    queries, new = np.split(mixture(rng, 19_000 + N_QUERIES, 20) + 2, [N_QUERIES])
    return Case([mixture(rng, 80_000, 200), new], queries)


def dense_cluster(rng: Rng) -> Case:
    rows = mixture(rng, 80_000, 200)
    queries, dense = np.split(rows[0] + mixture(rng, 2200 + N_QUERIES, 1) / 20, [N_QUERIES])
    return Case([np.concatenate([rows, dense])], queries)


def small_tenant(rng: Rng) -> Case:
    """It differs from the other rows only in a value that was always zero."""
    case = plain("wordnet", rng)
    rows, queries = (np.pad(some, ((0, 0), (0, 1))) for some in (case.rows, case.queries))
    rows[-3000:, -1] = queries[:, -1] = 1
    return Case([rows[:-3000], rows[-3000:]], queries)


def longer_rows(rng: Rng) -> Case:
    case = plain("wordnet", rng)
    return Case([case.rows[:-1000], 3 * case.rows[-1000:]], case.queries, "ip")


def half_hidden(rng: Rng) -> Case:
    """The queries are photograph patches whose lower half is blank."""
    case = plain("patches", rng)
    return case._replace(queries=case.queries * (np.arange(192) < 96))


def other_set(rng: Rng) -> Case:
    """Words search for the hidden states of another model, cut to their width."""
    states = plain("states", rng).rows[:100_000, :384]
    return Case([states - states.mean(axis=0)], plain("headwords", rng).queries, "cosine")


SETS = ("sift", "wordnet", "fashion", "states", "headwords", "attention", "vocabulary", "factors")
CASES: dict[str, Callable[[Rng], Case]] = {name: partial(plain, name) for name in SETS} | {
    "twice": partial(with_copies, "wordnet", 2, 0),
    "near-copies": partial(with_copies, "wordnet", 12, 0.24),
    "chunks": partial(overlapping, "wordnet", 4),
    "seen": partial(already_seen, "wordnet", 200),
    "class-last": partial(class_last, "fashion", 1),
    "clusters": clusters,
    "new-kind": new_kind,
    "dense-cluster": dense_cluster,
    "longer-rows": longer_rows,
    "small-tenant": small_tenant,
    # No setting was chosen on these, and the predictors were not fitted on them.
    "patches": partial(plain, "patches"),
    "half-hidden": half_hidden,
    "many-copies": partial(with_copies, "patches", 150, 0.01),
    "other-model": other_set,
}

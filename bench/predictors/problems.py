"""Random search problems: real or synthetic rows, reshaped in the ways that make recall hard."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from bench import datasets
from bitkin._utils.matrices import Array

REAL_SETS = (
    "sift",
    "wordnet",
    "fashion",
    "states",
    "headwords",
    "attention",
    "vocabulary",
    "factors",
)
BENCHMARK_QUERIES = 5000  # these first queries of each set are left for measuring
N_QUERIES = 2000
Rng = np.random.Generator


class Problem(NamedTuple):
    label: str
    rows: Array
    queries: Array
    metric: str
    n_learned: int  # the model learns from the first so many rows

    @property
    def unlike(self) -> bool:
        """Whether the queries are unlike most of the rows."""
        words = "headwords", "attention", "vocabulary", "factors", "topic", "dense", "reweighted"
        return any(word in self.label for word in words)


@cache
def real(name: str) -> Problem:
    data = datasets.load(name, BENCHMARK_QUERIES + N_QUERIES)
    return Problem(name, data.base, data.queries[BENCHMARK_QUERIES:], data.metric, len(data.base))


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def normal(rng: Rng, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def synthetic(rng: Rng, n_rows: int) -> Problem:
    """A mixture of Gaussians on a subspace, with noise."""
    dim, n = int(log_uniform(rng, 8, 256)), n_rows + N_QUERIES
    rank, n_clusters = int(log_uniform(rng, 4, dim)), int(log_uniform(rng, 1, 3000))
    clusters = (n_clusters * rng.random(n) ** rng.choice([1, 2])).astype(int)
    widths = np.exp(rng.choice([0, 0.5]) * normal(rng, n_clusters, 1))
    means = log_uniform(rng, 0.4, 3) * normal(rng, n_clusters, rank)
    points = means[clusters] + widths[clusters] * normal(rng, n, rank)
    points /= (1 + np.arange(rank) / 4) ** rng.uniform(0, 0.8)
    rows = points @ np.linalg.qr(normal(rng, dim, rank))[0].T
    rows += rows.std() * (rng.uniform(0, 0.4) * normal(rng, n, dim) + rng.choice([0, 0.3, 1]))
    metric = str(rng.choice(["l2", "l2", "cosine", "ip", "ip"]))
    return Problem("synthetic", rows[N_QUERIES:], rows[:N_QUERIES], metric, n_rows)


def _with_rows(problem: Problem, rows: Array) -> Problem:
    return problem._replace(rows=rows, n_learned=len(rows))


def copied(rng: Rng, problem: Problem) -> Problem:
    rows, mean = problem.rows, log_uniform(rng, 2, 60)
    n_distinct = int(len(rows) / mean) + 200
    counts = rng.geometric(1 / mean, n_distinct) if rng.random() < 0.4 else round(mean)
    copies = np.repeat(rows[:n_distinct], counts, axis=0)
    noise = rng.choice([0, 0, 0.02, 0.1, 0.25]) * rows.std(axis=0)
    return _with_rows(problem, copies + noise * normal(rng, *copies.shape))


def windowed(rng: Rng, problem: Problem) -> Problem:
    def windows(rows: Array, width: int) -> Array:
        mean = problem.rows.mean(axis=0)
        total = sum(rows[i : len(rows) - width + i] - mean for i in range(width))
        return np.asarray(mean + total / width**0.5)

    width = int(rng.integers(2, 9))
    queries = windows(problem.queries, int(rng.integers(1, width + 1)))
    return _with_rows(problem, windows(problem.rows, width))._replace(queries=queries)


def lengthened(rng: Rng, problem: Problem) -> Problem:
    lengths = np.exp(rng.uniform(0.1, 0.9) * normal(rng, len(problem.rows), 1))
    return problem._replace(rows=problem.rows * lengths, metric=str(rng.choice(["ip", "ip", "l2"])))


def with_dense_cluster(rng: Rng, problem: Problem) -> Problem:
    rows, size = problem.rows.copy(), int(log_uniform(rng, 200, len(problem.rows) / 8))
    place, shrink = rows[0], log_uniform(rng, 0.003, 0.3)
    rows[-size:] = place + shrink * (rows[-size:] - place)
    n_learned = len(rows) - size * int(rng.integers(2))
    queries = place + shrink * (problem.queries - place)
    return problem._replace(rows=rows, queries=queries, n_learned=n_learned)


def with_later_topic(rng: Rng, problem: Problem) -> Problem:
    rows, size = problem.rows.copy(), int(log_uniform(rng, 200, len(problem.rows) / 5))
    dim, spread = rows.shape[1], rows.std(axis=0).mean()
    order = rng.permutation(dim) if rng.random() < 0.5 else np.arange(dim)
    shift, scale = log_uniform(rng, 0.2, 2) * spread * normal(rng, dim), rng.choice([1, 1, 2])
    rows[-size:] = scale * rows[-size:, order] + shift
    queries = problem.queries[:, order] * scale + shift
    return problem._replace(rows=rows, queries=queries, n_learned=len(rows) - size)


def with_distant_topic(rng: Rng, problem: Problem) -> Problem:
    """So far from the others that codes, even if learned on both, barely tell its rows apart."""
    problem = with_later_topic(rng, problem)
    rows, first = problem.rows, problem.n_learned
    shift = log_uniform(rng, 1.5, 6) * rows[:first].std(axis=0).mean() * normal(rng, rows.shape[1])
    rows[first:] += shift
    n_learned = len(rows) if rng.random() < 0.7 else first
    return problem._replace(queries=problem.queries + shift, n_learned=n_learned)


def with_other_metric(rng: Rng, problem: Problem) -> Problem:
    centre = problem.rows.mean(axis=0) * rng.integers(2)
    metric = str(rng.choice(["l2", "cosine", "ip", "ip"]))
    return problem._replace(
        rows=problem.rows - centre, queries=problem.queries - centre, metric=metric
    )


def reweighted(rng: Rng, problem: Problem) -> Problem:
    """Queries stress what the rows do not, as those of an attention head do."""
    weights = np.exp(rng.uniform(0.3, 1.2) * normal(rng, problem.rows.shape[1]))
    return problem._replace(
        rows=problem.rows * weights, queries=problem.queries / weights, metric="ip"
    )


def unchanged(rng: Rng, problem: Problem) -> Problem:
    return problem


CHANGES: list[Callable[[Rng, Problem], Problem]] = [
    *[unchanged] * 4,
    *[copied] * 3,
    *[with_other_metric] * 2,
    windowed,
    lengthened,
    with_dense_cluster,
    with_later_topic,
    reweighted,
]


def draw(rng: Rng, max_rows: int, max_features: int, distant: bool) -> Problem:
    n_rows = int(log_uniform(rng, 6000, max_rows))
    if rng.random() < 0.35:
        problem = synthetic(rng, n_rows)
    else:
        problem = real(str(rng.choice(REAL_SETS)))
        problem = _with_rows(problem, problem.rows[rng.permutation(len(problem.rows))[:n_rows]])
    if (dim := problem.rows.shape[1]) > max_features or rng.random() < 0.15:
        axes = np.linalg.qr(normal(rng, dim, min(dim, int(log_uniform(rng, 24, 160)))))[0]
        problem = problem._replace(rows=problem.rows @ axes, queries=problem.queries @ axes)
    change = with_distant_topic if distant else CHANGES[rng.integers(len(CHANGES))]
    problem = change(rng, problem)
    return problem._replace(
        label=f"{problem.label} {change.__name__}",
        rows=np.ascontiguousarray(problem.rows, np.float32),
        queries=np.ascontiguousarray(problem.queries, np.float32),
    )


def unlike_queries(rng: Rng, problem: Problem, n: int) -> tuple[str, Array]:
    """Queries that are further from the rows than the problem's own."""
    some = problem.queries[rng.integers(len(problem.queries), size=(4, n))]
    mean, spread, dim = some.mean(axis=(0, 1)), problem.rows[:2000].std(), some.shape[2]
    first_dropped = rng.integers(dim // 3, dim)
    kinds = {
        "noisy": some[0] + log_uniform(rng, 0.2, 1.5) * spread * normal(rng, n, dim),
        "masked": some[0] * (np.arange(dim) < first_dropped),
        "blended": mean + (some - mean)[: rng.integers(2, 5)].sum(axis=0) * rng.uniform(0.3, 0.8),
        "shifted": some[0] + log_uniform(rng, 0.2, 1.5) * spread * normal(rng, dim),
    }
    kind = str(rng.choice(list(kinds)))
    return kind, np.ascontiguousarray(kinds[kind], np.float32)


def allowed_ids(rng: Rng, problem: Problem) -> tuple[str, Array]:
    rows, share = problem.rows, log_uniform(rng, 0.02, 0.7)
    share = max(share, 2000 / len(rows))
    if rng.random() < 0.5:
        return "random filter", np.flatnonzero(rng.random(len(rows)) < share)
    sides = rows @ (rows[rng.integers(len(rows))] - rows.mean(axis=0))
    return "regional filter", np.flatnonzero(sides >= np.quantile(sides, 1 - share))

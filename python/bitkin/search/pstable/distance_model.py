"""The statistical model of Dong et al. (2008), which predicts and chooses p-stable settings."""

from typing import NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.search import costs
from bitkin.search.pstable.collisions import Settings, hit_rate
from bitkin.search.results import Goal, Neighbors
from bitkin.storage.dataset import Dataset
from bitkin.storage.layout import Layout

N_QUERIES, N_NEIGHBOURS, N_SUBSETS, N_PAIRS = 500, 100, 6, 50_000
N_QUANTILES = 128
POOR_FIT = 0.05  # the Kolmogorov-Smirnov distance past which the sample replaces its gamma fit
DEFAULT_TABLES = 16  # more tables search faster, but each takes 12 bytes a row
MAX_HASHES = 32

type Given = tuple[int | None, int | None, float | None]  # the user's settings, or None


class Sample:
    """Two or more rows, of which some are set aside as queries against the rest."""

    def __init__(self, layout: Layout, rows: Array, rng: np.random.Generator) -> None:
        rows, n_queries = rng.permutation(rows), min(N_QUERIES, max(1, len(rows) // 4))
        self.p, self.queries, self.base = layout.p, rows[:n_queries], rows[n_queries:]
        batch = {"ids": np.arange(len(self.base)), "vectors": self.base}
        self._snapshot = Dataset(layout).appended(batch).snapshot

    def search(self, size: int, k: int, n_queries: int = N_QUERIES) -> Neighbors:
        """Among the first `size` rows."""
        snapshot = self._snapshot.restrict(np.arange(size))
        return Neighbors(*_core.search_exact(snapshot, self.queries[:n_queries], Goal(k), 0))

    def neighbour_gaps(self) -> Array:
        gaps = self.base[self.search(len(self.base), 4).ids] - self.queries[:, None]
        return np.asarray(gaps.reshape(-1, self.base.shape[1]))


def gamma_quantiles(mean: Array, geometric_mean: Array, n: int = N_QUANTILES) -> Array:
    """Evenly spaced quantiles of the gamma distributions with these two means."""
    from scipy import special

    gap = np.maximum(np.log(mean / geometric_mean), 1e-7)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(4):  # Newton's method on ln k - digamma(k) = gap
        error = np.log(shape) - special.digamma(shape) - gap
        shape = shape - error / (1 / shape - special.polygamma(1, shape))
    levels = (np.arange(n) + 0.5) / n
    return np.asarray(special.gammaincinv(shape[..., None], levels) * (mean / shape)[..., None])


def _means(squares: Array) -> Array:
    """The arithmetic and geometric means of each column's values above zero."""
    counts = np.maximum(1, (squares > 0).sum(axis=0))
    logs = np.log(np.where(squares > 0, squares, 1)).sum(axis=0) / counts
    return np.stack([np.maximum(squares.sum(axis=0) / counts, 1e-300), np.exp(logs)])


def _fits_gamma(squares: Array) -> bool:
    if not squares.all():
        return False
    fitted = gamma_quantiles(*_means(squares[:, None]))[0]
    shares = np.searchsorted(np.sort(squares), fitted) / len(squares)
    return bool(np.abs(shares - (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES).max() < POOR_FIT)


def _sampled_quantiles(squares: Array) -> Array:
    return np.asarray(np.quantile(squares, (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES, axis=0).T)


class DistanceModel(NamedTuple):
    """Quantiles of the distance between any two rows, and from a query to each k-th neighbour."""

    p: float
    pairs: Array
    neighbours: Array

    @classmethod
    def from_power_laws(
        cls, p: float, pairs: Array, laws: Array, n_rows: int, k: int, n: int = N_QUANTILES
    ) -> Self:
        """`laws` gives the log of each mean of squared distances in terms of 1, ln N and ln k."""
        ranks = np.log(np.arange(1, k + 1))
        means = np.exp(laws[:, :1] + laws[:, 1:2] * np.log(n_rows) + laws[:, 2:] * ranks)
        return cls(p, pairs, np.sqrt(gamma_quantiles(means[0], means[1], n)))

    @classmethod
    def fit(cls, sample: Sample, n_rows: int) -> DistanceModel:
        """For an index of `n_rows`."""
        base, n_queries, p = sample.base, len(sample.queries), sample.p

        def squares(size: int, k: int) -> Array:
            return np.square(sample.search(size, k).distances, dtype=np.float64)

        every = squares(N_PAIRS // n_queries, N_PAIRS).ravel()
        pairs = _sampled_quantiles(every)
        if _fits_gamma(every):
            pairs = gamma_quantiles(*_means(every[:, None]))[0]

        k = max(1, min(N_NEIGHBOURS, len(base) // 16))
        sizes = np.geomspace(max(k, len(base) // 8), len(base), N_SUBSETS).astype(int)
        near = [squares(size, k) for size in sizes]
        terms = [(1, np.log(size), np.log(rank + 1)) for size in sizes for rank in range(k)]
        log_means = np.log(np.hstack([_means(values) for values in near]))
        laws = np.linalg.lstsq(np.array(terms), log_means.T)[0].T
        if _fits_gamma(near[-1][:, min(10, k) - 1]):
            return cls.from_power_laws(p, np.sqrt(pairs), laws, n_rows, k)
        shrink = (n_rows / len(base)) ** min(0, laws[1, 1])
        return cls(p, np.sqrt(pairs), np.sqrt(shrink * _sampled_quantiles(near[-1])))

    def recall(self, settings: Settings, n_probes: int, k: int) -> float:
        """With `n_probes` in each table."""
        return hit_rate(self.p, self.neighbours[:k], settings, n_probes)

    def share_scanned(self, settings: Settings, n_probes: int) -> float:
        return hit_rate(self.p, self.pairs, settings, n_probes)

    def choose(
        self, given: Given, recall: float, k: int, n_rows: int, dim: int, row_cost: float
    ) -> Settings:
        """The cheapest settings predicted to give the recall, or else those that come nearest."""
        n_tables, recall = given[0] or DEFAULT_TABLES, min(recall, 0.995)
        scale = float(np.median(self.pairs)) or float(self.pairs.max()) or 1.0

        def min_width(n_hashes: int, n_probes: int) -> float:
            low, high = 1e-4 * scale, 1e3 * scale
            while high > 1.005 * low:
                middle = (low * high) ** 0.5
                is_enough = self.recall(Settings(n_tables, n_hashes, middle), n_probes, k) >= recall
                low, high = (low, middle) if is_enough else (middle, high)
            return high

        options = []
        for n_hashes in [given[1]] if given[1] else [1, *range(2, MAX_HASHES + 1, 2)]:
            for n_probes in (1, 4, 16, 64):
                settings = Settings(n_tables, n_hashes, given[2] or min_width(n_hashes, n_probes))
                rows = n_rows * self.share_scanned(settings, n_probes)
                cost = costs.pstable_query(n_tables, n_hashes, n_probes, rows, dim, row_cost)
                shortfall = max(0, recall - self.recall(settings, n_probes, k))
                options.append((shortfall, cost, settings))
        return min(options)[2]

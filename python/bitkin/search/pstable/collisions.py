"""p-stable hashing (Datar et al., 2004): its distributions, and the chance of finding a row."""

from functools import cache
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array

RATIOS = np.geomspace(1e-3, 1e4, 700)  # chances are tabled at these ratios of width to distance
N_DRAWS = 8


class Settings(NamedTuple):
    n_tables: int
    n_hashes: int
    width: float


def draw(p: float, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Values such that a.x is distributed as one of them times the l_p norm of x."""
    if p == 2:
        return rng.standard_normal(shape)
    angle, wait = rng.uniform(-np.pi / 2, np.pi / 2, shape), rng.exponential(size=shape)
    with np.errstate(over="ignore", divide="ignore"):  # Chambers, Mallows and Stuck
        spread = (np.cos((1 - p) * angle) / wait) ** ((1 - p) / p) / np.cos(angle) ** (1 / p)
    return np.asarray(np.clip(np.sin(p * angle) * spread, -1e30, 1e30))


@cache
def _magnitudes(p: float) -> tuple[Array, Array]:
    """Sorted magnitudes of a sample, and their running sums: other p have no closed forms."""
    values = np.sort(np.abs(draw(p, (1 << 19,), np.random.default_rng(0))))
    return values, np.concatenate([[0], values.cumsum()])


def share_below(p: float, x: Array) -> Array:
    """P(0 < a < x)."""
    if p == 2:
        from scipy.special import ndtr

        return np.asarray(ndtr(x) - 0.5)
    if p == 1:
        return np.asarray(np.arctan(x) / np.pi)
    values, _ = _magnitudes(p)
    return np.asarray(np.searchsorted(values, x) / (2 * len(values)))


def collision_rate(p: float, u: Array) -> Array:
    """The chance that one hash is equal for two rows, where u is the width over their distance."""
    if p == 2:
        shortfall = np.sqrt(2 / np.pi) * -np.expm1(-u * u / 2)
    elif p == 1:
        shortfall = np.log1p(u * u) / np.pi
    else:
        values, sums = _magnitudes(p)
        shortfall = sums[np.searchsorted(values, u)] / len(values)
    return np.asarray(2 * share_below(p, u) - shortfall / u)


def typical_draw(
    p: float, gaps: Array, n_tables: int, n_hashes: int, rng: np.random.Generator
) -> Array:
    """Functions for a unit width, given some differences between neighbours in widths.

    With heavy tails, a few huge values make one draw collide far more or less than the formula
    says. Of several draws, this is the one that agrees with it best on those neighbours.
    """
    lengths = np.maximum(1e-30, (np.abs(gaps.astype(np.float64)) ** p).sum(axis=1) ** (1 / p))
    expected = np.sqrt(collision_rate(p, 1 / lengths) ** n_hashes).mean()

    def error(weights: Array) -> float:
        stays = np.maximum(0, 1 - np.abs(gaps @ weights)).reshape(len(gaps), n_tables, n_hashes)
        return float(abs(np.sqrt(stays.prod(axis=2).mean(axis=1)).mean() - expected))

    shape = gaps.shape[1], n_tables * n_hashes
    return min((draw(p, shape, rng) for _ in range(N_DRAWS)), key=error)


def _stay_rates(p: float, within: Array) -> Array:
    """The chance that a hash is unchanged, from the chances of not passing each of its walls."""
    return np.asarray(within + within[::-1])


@cache
def table_hit_rates(p: float, n_hashes: int, n_probes: int) -> Array:
    """At each of RATIOS, the chance that a table's first probes hold a row (Dong et al., 2008).

    The query stands at its expected place: its gaps to the nearest bucket walls are evenly spread.
    The paper has a hash that is not stepped collide at the average rate, which errs by up to 0.1
    in simulation. Here its own gaps decide, which is within 0.01.
    """
    order = np.arange(1, n_hashes + 1)
    near = order / (2 * (n_hashes + 1))
    gaps = np.concatenate([near, 1 - near[::-1]])
    coordinates = np.concatenate([order, order[::-1]]) - 1
    costs = gaps**p
    if p == 2:  # the mean square of a gap includes its variance
        costs += (near * (order + 1) / (2 * (n_hashes + 2)) - near**2)[coordinates]
    sets = np.array(_core.cheapest_sets(costs.tolist(), coordinates.tolist(), n_probes), np.uint64)
    taken = (sets[:, None] >> np.arange(2 * n_hashes, dtype=np.uint64)) & np.uint64(1)

    within = share_below(p, np.outer(gaps, RATIOS))
    moves = share_below(p, np.outer(1 + gaps, RATIOS)) - within
    stays = _stay_rates(p, within)
    log_stays, log_moves = (np.log(np.maximum(rate, 1e-300)) for rate in (stays, moves))
    each = np.exp(log_stays[:n_hashes].sum(axis=0) + taken.astype(float) @ (log_moves - log_stays))
    return np.asarray(np.minimum(1, each.sum(axis=0)))


def hit_rate(p: float, distances: Array, settings: Settings, n_probes: int) -> float:
    """The mean chance of meeting a row at these distances, with `n_probes` in each table."""
    n_tables, n_hashes, width = settings
    log_ratios = np.log(width) - np.log(np.maximum(distances, 1e-300))
    rates = 1 - (1 - table_hit_rates(p, n_hashes, n_probes)) ** n_tables
    return float(np.interp(log_ratios, np.log(RATIOS), rates, right=1).mean())

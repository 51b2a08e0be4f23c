"""Learning VectorIndex's axes, cells and bits. Sizes follow from the rows' measured spread."""

import math
from typing import Any, NamedTuple

import numpy as np

from bitkin import _core
from bitkin.encoder import Encoder, affine
from bitkin.matrices import Array

MOST_AXES, MOST_CLUSTERED_AXES, MOST_CELLS, MOST_BITS = 512, 192, 8192, 768
AXIS_UNIT, BIT_UNIT = 16, 32  # what the kernels work in
# The share of a Gaussian's variance that is lost at 0 to 4 bits.
LOSS = np.array([1, 0.363, 0.119, 0.0374, 0.0115])
# An axis's error counts by the query's variance there too, though less than in full.
IMPORTANCE = 1.25


class Care(NamedTuple):
    """How much work learning takes."""

    pca_rows: int
    rows_per_cell: int
    n_rounds: int


THOROUGH, HASTY = Care(20_000, 64, 12), Care(5000, 16, 5)


def cell_count(n_rows: int) -> int:
    """More cells mean fewer rows to scan, but every query scores every centre."""
    return max(1, min(MOST_CELLS, n_rows // 64, round(3 * math.sqrt(n_rows))))


def suits_eight_bits(points: Array, centres: Array) -> bool:
    """Whether rounding points to 7 bits moves them far less than they lie from their centres."""
    points = points[:: len(points) // 500 + 1].copy()
    gaps = np.square(points - centres[_core.nearest_centres(centres, False, points)]).mean(axis=1)
    return bool(np.median(np.sqrt(gaps) / (np.abs(points).max(axis=1) + 1e-30)) > 0.04)


def cluster(
    points: Array, n_cells: int, n_rounds: int, rng: "np.random.Generator"
) -> tuple[Array, Array]:
    """k-means: the centres, and each point's cell."""
    n_points = len(points)
    centres = points[rng.choice(n_points, n_cells, replace=False)]
    coarse = suits_eight_bits(points, centres)
    for turn in range(n_rounds):
        cells = _core.nearest_centres(centres, coarse, points)
        sizes = np.bincount(cells, minlength=n_cells)
        sums = _core.cell_sums(points, cells, n_cells)
        means = sums / np.maximum(1, sizes[:, None])
        centres = np.where(sizes[:, None] > 0, means, centres).astype(np.float32)
        if turn < n_rounds - 2:  # starved cells start again inside crowded ones
            starved, weights = (
                np.flatnonzero(sizes < n_points / n_cells / 8),
                np.square(sizes[cells], dtype=float),
            )
            seeds = rng.choice(n_points, len(starved), p=weights / weights.sum())
            centres[starved] = centres[cells[seeds]] + 0.2 * (points[seeds] - centres[cells[seeds]])
    return centres, cells


def axes_holding(variances: Array, share: float) -> int:
    return int(np.searchsorted(variances.cumsum(), share * variances.sum())) + 1


def allot_bits(variances: Array, n_bits: int) -> Array:
    """Each axis's depth: every bit goes where it removes the most error."""
    gains = (variances / variances.max())[:, None] ** IMPORTANCE * -np.diff(LOSS)
    chosen = np.argsort(-gains, axis=None, kind="stable")[:n_bits]
    return np.bincount(chosen // gains.shape[1], minlength=len(variances))


def choose_depths(variances: Array, n_rows: int, dim: int) -> Array:
    """Bits are added while the rescoring that they spare outweighs the scanning that they cost."""
    scanned, options = 15 * math.sqrt(n_rows), []
    weights = (variances / variances.max()) ** 1.5
    for n_bits in range(BIT_UNIT, MOST_BITS + 1, BIT_UNIT):
        depths = allot_bits(variances, n_bits)
        error = (weights @ LOSS[depths]) / weights.sum()
        # Rough nanoseconds at k=10 and a recall of 0.95.
        candidates = 13 + 220 * error**1.6 * max(0.7, n_rows / 1e5) ** 0.6
        cost = n_bits * (4 + 0.0018 * scanned + 0.008 * dim) + candidates * (130 + 0.2 * dim)
        options.append((cost, n_bits))
    return allot_bits(variances, min(options)[1])


def deal_bits(depths: Array, spreads: Array) -> Array:
    """(axis, place) pairs, dealt so that every run of 32 has a like share of the heavy ones."""
    pairs = [(axis, place) for axis, depth in enumerate(depths) for place in range(depth)]
    pairs.sort(key=lambda bit: -(spreads[bit[0]] ** 2) * 2.0 ** (bit[1] - depths[bit[0]]))
    pairs += [(0, _core.CellCoder.UNUSED)] * (-len(pairs) % BIT_UNIT)
    return (
        np.array(pairs, np.uint32).reshape(BIT_UNIT, -1, 2).transpose(1, 0, 2).reshape(-1, 2).copy()
    )


def learn_cells(rows: Array, n_rows: int, care: Care, rng: "np.random.Generator") -> dict[str, Any]:
    """The arguments of a CellCoder, from sample rows, for an index of `n_rows`."""
    from bitkin.linalg import column_means, mean_squares, principal_axes, random_directions

    dim = rows.shape[1]
    few = rows[:: len(rows) // care.pca_rows + 1]
    mean = column_means(few)
    axes = principal_axes(few, mean, MOST_AXES, rng)
    # Directions in which the sample is flat may matter to later rows, and cost little if few.
    if axes.shape[1] < min(dim, AXIS_UNIT):
        extra = rng.standard_normal((dim, min(dim, AXIS_UNIT) - axes.shape[1]))
        axes = np.linalg.qr(np.hstack([axes, extra]))[0].astype(np.float32)
    total = mean_squares(Encoder([affine(axes, mean)]).project(few))

    n_clustered = min(
        len(total), MOST_CLUSTERED_AXES, -(-axes_holding(total, 0.95) // AXIS_UNIT) * AXIS_UNIT
    )
    points = Encoder([affine(axes[:, :n_clustered], mean)]).project(rows)
    centres, cells = cluster(
        points, min(cell_count(n_rows), max(1, len(rows) // 8)), care.n_rounds, rng
    )
    variances = total.copy()
    variances[:n_clustered] = mean_squares(points[::4] - centres[cells[::4]])
    between = np.maximum(0, total - variances)
    variances = np.maximum(variances, max(1e-36, 1e-9 * total.max()))

    depths = choose_depths(variances, n_rows, dim)
    needed = max(axes_holding(between, 0.98), int(np.flatnonzero(depths)[-1]) + 1)
    n_axes = min(len(total), max(1, round(needed / AXIS_UNIT)) * AXIS_UNIT)
    outside = mean_squares(few, mean).sum() - total[:n_axes].sum()
    variances = variances[:n_axes]
    depths = allot_bits(variances, int(depths.sum()))

    # Mixing the axes of one depth makes each of them Gaussian, and gives them all one spread.
    rotation, spreads = np.zeros((n_axes, n_axes), np.float32), np.empty(n_axes, np.float32)
    for depth in np.unique(depths):
        group = np.flatnonzero(depths == depth)
        rotation[np.ix_(group, group)] = random_directions(len(group), len(group), rng)
        spreads[group] = np.sqrt(variances[group].mean())
    n_shared = min(n_axes, n_clustered)
    centres = np.ascontiguousarray(centres[:, :n_shared] @ rotation[:n_shared])
    axes = np.ascontiguousarray(axes[:, :n_axes] @ rotation)
    return {
        "axes": axes,
        "mean": mean,
        "centres": centres,
        "coarse": suits_eight_bits((few[:2000] - mean) @ axes, centres),
        "spreads": spreads,
        "outside": max(0.0, float(outside)),
        "bits": deal_bits(depths, spreads),
    }

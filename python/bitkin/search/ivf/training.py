"""Training an inverted file: principal axes, centroids, and the residual's bits on each axis."""

import math
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.kmeans import kmeans, suits_int8
from bitkin._utils.matrices import Array, by_blocks
from bitkin.codes.encoder import Encoder, affine
from bitkin.search import costs

MAX_AXES, MAX_CLUSTERED_AXES, MAX_LISTS, MAX_BITS = 512, 192, 8192, 768
AXIS_UNIT, BIT_UNIT = 16, 32  # the kernels take multiples of these
# The share of a Gaussian's variance that the best uniform quantizer loses at 0 to 4 bits.
LOSS = np.array([1, 0.363, 0.119, 0.0374, 0.0115])
# An axis's error is weighted by this power of its variance: 1 would ignore that queries vary more
# along it too, and 2 would count that in full. It was set by hand on the data sets in `bench`.
# Queries of another kind are often longest where the rows are flat, so they need a lower power.
IMPORTANCE, UNLIKE_IMPORTANCE = 1.25, 0.6
# Under "ip", rows whose lengths vary by more than this share are taken to have queries of another
# kind, which need longer codes. Twice the axes and bits are then allowed.
UNEVEN_LENGTHS = 0.05
# A single query waits for the axes to come from memory. From this many values on, they are rounded
# to 8 bits, which the core then stores in bytes. That moves a distance by well under 1%, but under
# "ip" its error would grow with the query's whole length.
MIN_BYTE_AXES_SIZE = 1 << 16
OUTLYING_AXES = 32  # of 1, 16 and 32, this best predicted the candidates on `bench`'s sets


class Codebook(NamedTuple):
    """The arguments of the core's IvfCodec."""

    axes: Array  # (n_features, n_axes)
    mean: Array
    centroids: Array  # (n_lists, n_axes)
    int8: bool  # the centroids are scored in 8 bits
    spreads: Array  # the residuals' standard deviation on each axis
    outside: float  # a typical row's squared length off the axes
    bits: Array  # for each bit of a code, its axis and its place in that axis's number


class Budget(NamedTuple):
    """How much work training takes."""

    pca_rows: int
    rows_per_list: int
    n_rounds: int


FULL, FAST = Budget(20_000, 64, 12), Budget(5000, 16, 5)


def list_count(n_rows: int) -> int:
    """More lists mean fewer rows to scan, but every query scores every centroid."""
    return max(1, min(MAX_LISTS, n_rows // 64, round(3 * math.sqrt(n_rows))))


def axes_holding(variances: Array, share: float) -> int:
    return int(np.searchsorted(variances.cumsum(), share * variances.sum())) + 1


def allot_bits(variances: Array, n_bits: int, unlike_queries: bool) -> Array:
    """Each axis's depth: every bit goes where it removes the most error."""
    power = UNLIKE_IMPORTANCE if unlike_queries else IMPORTANCE
    gains = (variances / variances.max())[:, None] ** power * -np.diff(LOSS)
    chosen = np.argsort(-gains, axis=None, kind="stable")[:n_bits]
    return np.bincount(chosen // gains.shape[1], minlength=len(variances))


def choose_depths(variances: Array, n_rows: int, dim: int, unlike_queries: bool) -> Array:
    """The bits for each axis, at the code length whose modelled query time is the lowest."""
    # A few axes of huge variance, as a language model's states have, would hide the others' error.
    # At most a twelfth count as such, or narrow rows would spend their bits on noise.
    cap = np.sort(variances)[-min(OUTLYING_AXES, len(variances) // 12 + 1)]
    weights = np.minimum(variances / cap, 1) ** 1.5

    def nanoseconds(n_bits: int) -> float:
        error = weights @ LOSS[allot_bits(variances, n_bits, unlike_queries)] / weights.sum()
        return costs.ivf_code_length(n_bits, error, n_rows, dim, unlike_queries)

    lengths = range(BIT_UNIT, MAX_BITS * (1 + unlike_queries) + 1, BIT_UNIT)
    return allot_bits(variances, min(lengths, key=nanoseconds), unlike_queries)


def deal_bits(depths: Array, spreads: Array) -> Array:
    """(axis, place) pairs, in an order that spreads the weightiest evenly over the runs of 32."""
    pairs = [(axis, place) for axis, depth in enumerate(depths) for place in range(depth)]
    pairs.sort(key=lambda bit: -(spreads[bit[0]] ** 2) * 2.0 ** (bit[1] - depths[bit[0]]))
    pairs += [(0, _core.IvfCodec.UNUSED)] * (-len(pairs) % BIT_UNIT)
    runs = np.array(pairs, np.uint32).reshape(BIT_UNIT, -1, 2).transpose(1, 0, 2)
    return runs.reshape(-1, 2).copy()


def _projected(rows: Array, axes: Array, mean: Array) -> Array:
    project = Encoder([affine(axes, mean)]).project
    return by_blocks((len(rows), axes.shape[1]), np.float32, lambda at: project(rows[at]))


def train_codebook(
    rows: Array, n_rows: int, by_product: bool, budget: Budget, rng: np.random.Generator
) -> Codebook:
    """From sample rows, for an index of `n_rows`."""
    from bitkin._utils.linalg import column_means, mean_squares, principal_axes, random_directions

    dim = rows.shape[1]
    few = rows[:: len(rows) // budget.pca_rows + 1]
    mean = column_means(few)
    lengths = np.sqrt(np.einsum("ij,ij->i", few, few, dtype=float))
    unlike_queries = by_product and bool(lengths.std() > UNEVEN_LENGTHS * lengths.mean())
    axes = principal_axes(few, mean, MAX_AXES * (1 + unlike_queries), rng)
    # Directions in which the sample is flat may matter to later rows, and cost little if few.
    if axes.shape[1] < min(dim, AXIS_UNIT):
        extra = rng.standard_normal((dim, min(dim, AXIS_UNIT) - axes.shape[1]))
        axes = np.linalg.qr(np.hstack([axes, extra]))[0].astype(np.float32)
    total = mean_squares(_projected(few, axes, mean))

    n_clustered = -(-axes_holding(total, 0.95) // AXIS_UNIT) * AXIS_UNIT
    n_clustered = min(n_clustered, len(total), MAX_CLUSTERED_AXES)
    points = _projected(rows, axes[:, :n_clustered], mean)
    n_lists = min(list_count(n_rows), max(1, len(rows) // 8))
    centroids, lists = kmeans(points, n_lists, budget.n_rounds, rng)
    variances = total.copy()
    some, own = points[::4], lists[::4]
    residuals = by_blocks(some.shape, np.float32, lambda at: some[at] - centroids[own[at]])
    variances[:n_clustered] = mean_squares(residuals)
    between = np.maximum(0, total - variances)
    variances = np.maximum(variances, max(1e-36, 1e-9 * total.max()))

    depths = choose_depths(variances, n_rows, dim, unlike_queries)
    needed = max(axes_holding(between, 0.98), int(np.flatnonzero(depths)[-1]) + 1)
    n_axes = min(len(total), max(1, round(needed / AXIS_UNIT)) * AXIS_UNIT)
    outside = mean_squares(few, mean).sum() - total[:n_axes].sum()
    variances = variances[:n_axes]
    depths = allot_bits(variances, int(depths.sum()), unlike_queries)

    # Mixing the axes of one depth makes each of them Gaussian, and gives them all one spread.
    rotation, spreads = np.zeros((n_axes, n_axes), np.float32), np.empty(n_axes, np.float32)
    for depth in np.unique(depths):
        group = np.flatnonzero(depths == depth)
        rotation[np.ix_(group, group)] = random_directions(len(group), len(group), rng)
        spreads[group] = np.sqrt(variances[group].mean())
    n_shared = min(n_axes, n_clustered)
    centroids = np.ascontiguousarray(centroids[:, :n_shared] @ rotation[:n_shared])
    axes = np.ascontiguousarray(axes[:, :n_axes] @ rotation)
    int8, bits = suits_int8((few[:2000] - mean) @ axes, centroids), deal_bits(depths, spreads)
    if int8 and not by_product and axes.size >= MIN_BYTE_AXES_SIZE:
        steps = np.abs(axes).max(axis=0) / 127
        axes = np.rint(axes / steps) * steps
    return Codebook(axes, mean, centroids, int8, spreads, max(0.0, float(outside)), bits)

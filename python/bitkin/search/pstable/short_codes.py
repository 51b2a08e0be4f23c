"""Choosing the short codes' settings. The core's `hash_tables/short_codes.h` has the method."""

from typing import TypedDict

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.search.pstable.distance_model import Sample

# The constants were set by hand, from searches of `sift`, `states` and synthetic clusters.
# A narrower row is about as quick to read as its code. A wider one's code may not fit a layout.
MIN_FEATURES, MAX_FEATURES = 33, 5000
N_QUERIES, N_ROWS = 64, 4096
N_HITS = 120  # a search for 10 neighbours needs the true distances of about this many
STEPS = np.geomspace(1 / 4, 4, 13)  # in units of a nibble's gap between near rows
NIBBLE_SHARE = 2  # a feature gets a nibble for each time that it has this many equal shares
MAX_PASSED = 0.4  # codes that leave more of all rows in doubt save too little


class ShortCodeSettings(TypedDict):
    """Saved files use these keys."""

    repeats: Array  # each feature's nibbles
    step: float


def choose_short_code(sample: Sample, n_rows: int) -> ShortCodeSettings | None:
    """The settings that rule out the most rows, or None if codes would not help these rows."""
    (size, dim), p = sample.base.shape, sample.p
    if dim > MAX_FEATURES or (dim < MIN_FEATURES and p in (1, 2)):
        return None
    queries, rows = sample.queries[:N_QUERIES], sample.base[:N_ROWS]
    k = max(1, min(N_HITS * size // max(n_rows, size), size // 16))
    distances, ids = sample.search(size, k, len(queries))
    if not (bounds := distances[:, -1]).any():
        return None
    gaps = np.abs(sample.base[ids[:, -8:]] - queries[:, None], dtype=np.float64)[bounds > 0]
    shares = ((gaps / bounds[bounds > 0, None, None]) ** p).mean(axis=(0, 1))
    repeats = np.maximum(1, shares / (NIBBLE_SHARE * shares.mean())).astype(np.uint32)

    def passed(step: float) -> float:
        short = _core.ShortCodes(repeats, step, p)
        codes, pairs = short.encode(rows), zip(short.encode(queries), bounds, strict=True)
        return float(np.mean([short.estimate(q, codes) <= short.limit(b, 1) for q, b in pairs]))

    gap = float(np.median(bounds[bounds > 0])) / float(repeats.sum()) ** (1 / p)
    share, step = min((passed(step), step) for step in (gap * STEPS).tolist())
    return {"repeats": repeats, "step": step} if share <= MAX_PASSED else None

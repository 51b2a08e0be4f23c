"""Offsets that all rows share, which are taken off so that they cost the stores no precision.

The origin is for rows that float32 itself cannot hold: the index works relative to it throughout.
The centre is for the float16 and int8 stores, and concerns only what they keep.
"""

import numpy as np

from bitkin._utils.matrices import Array
from bitkin._utils.memory import pageable

SAMPLE_ROWS = 1024
FAR = 2.0**8  # at this many times their spread from zero, float32 rows lose a third of their digits
MIN_GAIN = {"float16": 4, "int8": 2}  # a centre must multiply the precision by this much
MIN_ROWS = 8  # with fewer, a column's mean says little unless it stands out
OUTLIER_DEVIATIONS = 10  # a column stands out at this many median absolute deviations


def _sample(rows: Array) -> Array:
    return rows[:: len(rows) // SAMPLE_ROWS + 1].astype(np.float64)


def choose_origin(rows: Array) -> Array | None:
    """For a distance that a translation does not change."""
    if np.can_cast(rows.dtype, np.float32) or len(rows) == 0:
        return None
    sample = _sample(rows)
    mean = sample.mean(axis=0)
    spread = np.sqrt(np.square(sample - mean).mean()) if np.ptp(sample, axis=0).any() else 1
    far = np.abs(mean) > FAR * spread
    return np.where(far, sample[0], 0) if far.any() else None


def relative_to(origin: Array, rows: Array) -> Array:
    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        return np.asarray(np.subtract(rows, origin, out=pageable(rows.shape, np.float32)))


def choose_centre(rows: Array, store: str | None, unit: bool) -> Array | None:
    """With `unit`, for the rows at length 1."""
    if store not in MIN_GAIN or len(rows) == 0:
        return None
    sample = _sample(rows)
    if (sample == np.rint(sample)).all() and np.ptp(sample) <= 255 and np.abs(sample).max() <= 2048:
        return None  # both stores keep such rows exactly
    if unit:
        sample /= np.maximum(np.linalg.norm(sample, axis=1, keepdims=True), 1e-300)
    centre = np.median(sample, axis=0)
    if len(sample) < MIN_ROWS:
        middle = np.median(centre)
        deviation = np.median(np.abs(centre - middle))
        if deviation == 0:
            return None
        centre = np.where(np.abs(centre - middle) > OUTLIER_DEVIATIONS * deviation, centre, middle)

    def error(values: Array) -> float:
        """What the rounding is proportional to."""
        sizes = np.ptp(values, axis=1) if store == "int8" else np.linalg.norm(values, axis=1)
        return float(np.median(sizes))

    gains = error(sample) > MIN_GAIN[store] * error(sample - centre)
    return centre.astype(np.float32) if gains else None

"""How an index of sets reads texts, and how its recall sets the use of sketches."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count, check_recall
from bitkin._utils.matrices import Array

UNITS = ("word", "char")
MAX_NGRAM = 256
N_BINS = _core.SKETCH_BYTES
CHANCE = 1 / 256  # that two different members leave the same byte in a bin
# The shares of the allowed misses that bands and the count of equal bytes may cause, for a pair at
# the very radius. The rest is a margin, so that a sample of such pairs shows the recall too.
BAND_SHARE, COUNT_SHARE = 0.5, 0.1
NO_BANDS = 1, 0


@dataclass(frozen=True)
class SetSettings:
    ngram: int
    unit: str
    recall: float

    def __post_init__(self) -> None:
        check_count("ngram", self.ngram, max_value=MAX_NGRAM)
        check_choice("unit", self.unit, UNITS)
        check_recall(self.recall)


def banding(similarity: float, recall: float) -> tuple[int, int]:
    """The widest bands, and their number, of which sets this similar share at least one.

    A band of w bytes is shared with a probability of p ** w, where p is that of one byte.
    """
    if recall == 1 or similarity <= 0:
        return NO_BANDS
    p = min(similarity + (1 - similarity) * CHANCE, 1 - 1e-9)
    # A band of one byte would leave nearly as much to read as a scan.
    for width in range(_core.BandTables.MAX_WIDTH, 1, -1):
        n_bands = math.ceil(math.log(BAND_SHARE * (1 - recall)) / math.log1p(-(p**width)))
        if n_bands * width <= N_BINS:
            return width, n_bands
    return NO_BANDS


@lru_cache(16)
def max_similarities(recall: float) -> Array:
    """For each count of equal bytes, the highest similarity at which so few are still plausible.

    The count is at most as spread out as a binomial one, so this is Clopper and Pearson's bound.
    """
    similarities, counts = np.linspace(0, 1, 513), np.arange(N_BINS + 1)
    p = (similarities + (1 - similarities) * CHANCE)[:, None]
    ways = np.array([math.comb(N_BINS, count) for count in range(N_BINS + 1)], float)
    with np.errstate(under="ignore"):
        at_most = (ways * p**counts * (1 - p) ** (N_BINS - counts)).cumsum(axis=1)
    n_plausible = (at_most >= COUNT_SHARE * (1 - recall)).sum(axis=0)
    return np.asarray(similarities[np.minimum(n_plausible, len(similarities) - 1)])

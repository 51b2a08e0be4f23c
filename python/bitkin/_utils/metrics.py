"""Every distance that an index can search by, and what other code needs to know of each."""

from typing import NamedTuple

from bitkin import _core


class Metric(NamedTuple):
    name: str
    native: _core.Metric
    unit_rows: bool = False  # rows are stored at length 1
    is_product: bool = False  # a negated inner product, which can be below zero
    is_squared: bool = False  # it grows as the square of the gap between two rows
    shift_invariant: bool = False  # moving every row by one vector changes no distance
    weights: tuple[float, float] | None = None  # Tversky's, if it compares the ones of two codes


L2 = Metric("l2", _core.Metric.L2, shift_invariant=True)
COSINE = Metric("cosine", _core.Metric.COSINE, unit_rows=True, is_squared=True)
IP = Metric("ip", _core.Metric.INNER_PRODUCT, is_product=True, is_squared=True)
LP = Metric("lp", _core.Metric.LP, shift_invariant=True)
HAMMING = Metric("hamming", _core.Metric.HAMMING, is_squared=True)
TANIMOTO = Metric("tanimoto", _core.Metric.TANIMOTO, weights=(1, 1))
DICE = Metric("dice", _core.Metric.TANIMOTO, weights=(0.5, 0.5))
JACCARD = Metric("jaccard", _core.Metric.JACCARD)  # of sets, or of the columns that rows fill

METRICS = {m.name: m for m in (L2, COSINE, IP, LP, HAMMING, TANIMOTO, DICE, JACCARD)}
# The names that users pass. LSHIndex takes `p` in place of a name.
VECTOR_METRICS = L2.name, COSINE.name, IP.name
CODE_METRICS = HAMMING.name, TANIMOTO.name, DICE.name

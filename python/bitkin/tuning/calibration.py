"""The operating points that calibration measured, and the search parameters that follow from them.

The powers in this file were set by hand from searches of the unstarred cases in `bench`.
"""

import bisect
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from bitkin import _core
from bitkin._utils.checks import MAX_ROWS
from bitkin.search.costs import Costs
from bitkin.search.stopping import SearchParams

MAX_DISTANCE = 1e18  # its square must fit float32
MIN_PROBES = 3  # fewer give no evidence of how the hits thin out
ROUGH_RECALL = 0.7  # up to this target, the first check may come one probe earlier
PILOT_SHORTLIST = 500  # at k=1; long enough that few of the pilot's queries are searched again
# For each neighbour. A check at k candidates fails by far, and so sets the next far too late.
PILOT_CANDIDATES = 1.3
# Work grows about as these powers of the tolerance's inverse, and of k or a filter's selectivity.
TOLERANCE_POWER, SELECTIVITY_POWER = 0.6, 0.5


def miss_odds(recall: float) -> float:
    return (1 - recall) / recall


class OperatingPoint(NamedTuple):
    """The settings for one k. Candidates are counted per neighbour, to carry over to other k."""

    tolerance: float
    # Filtered searches use a stricter one, since a query cannot tell that its nearest are hidden.
    filtered_tolerance: float
    min_probes: float
    min_candidates: float
    shortlist: float
    # The median query's work, which also says whether exact search is quicker.
    probes: float
    rows: float
    candidates: float
    # Nearly all calibrated queries had their k-th neighbour between these distances.
    min_distance: float = 1 / MAX_DISTANCE
    max_distance: float = MAX_DISTANCE

    @classmethod
    def pilot(cls, tolerance: float, k: int, recall: float) -> Self:
        """For a first trial, of queries whose work is not yet known."""
        min_probes, shortlist = MIN_PROBES - (recall <= ROUGH_RECALL), PILOT_SHORTLIST / k**0.6
        firsts = min_probes, PILOT_CANDIDATES
        return cls(tolerance, tolerance, *firsts, shortlist, MAX_ROWS, MAX_ROWS, MAX_ROWS)

    def with_tolerance(self, tolerance: float) -> Self:
        factor = tolerance / self.tolerance
        work = factor**-TOLERANCE_POWER
        counts = ("min_candidates", "shortlist", "probes", "rows", "candidates")
        return self._replace(
            tolerance=tolerance,
            filtered_tolerance=self.filtered_tolerance * factor,
            min_probes=max(self.min_probes * work, min(self.min_probes, MIN_PROBES)),
            **{name: getattr(self, name) * work for name in counts},
        )

    def params(self, k: int, n_eligible: int) -> SearchParams:
        min_candidates = max(k + 2, round(k * self.min_candidates))
        shortlist = max(round(k * self.shortlist), min_candidates, 2 * k + 20)
        return SearchParams(
            min(k, n_eligible),
            self.tolerance,
            min(max(1, round(self.min_probes)), MAX_ROWS),
            min(min_candidates, n_eligible),
            min(shortlist, n_eligible),
            math.ceil(min(self.probes, MAX_ROWS)),
            math.ceil(min(k * self.candidates, MAX_ROWS)),
            (self.min_distance, self.max_distance),
        )

    def nanoseconds(self, k: int, costs: Costs, selectivity: float = 1) -> float:
        wider = selectivity**SELECTIVITY_POWER
        probing = wider * self.probes, wider * self.rows
        return float(costs.total(*probing, k * self.shortlist, k * self.candidates))


class SearchPlan(NamedTuple):
    """How to search for one k and recall, among some number of eligible rows."""

    costs: Costs
    params: SearchParams | None  # None is exact search
    prepared: _core.PreparedSearch | None


@dataclass(frozen=True, eq=False)
class Calibration:
    """The operating points that gave `recall` at each of `ks`. With none, every search is exact."""

    recall: float = 0.5
    ks: tuple[int, ...] = ()
    points: tuple[OperatingPoint, ...] = ()
    exact_from: int = MAX_ROWS  # the lowest k at which exact search was found to be quicker
    measured_recalls: dict[int, float] = field(default_factory=dict)  # at each k; not saved
    # Working out a plan takes about as long as a single query, so the last few are kept.
    recent: dict[tuple[int, float, int, int], SearchPlan] = field(default_factory=dict)

    def point(self, k: int, recall: float) -> OperatingPoint:
        at, unmeasured = bisect.bisect_left(self.ks, k), 0.0
        if at == len(self.ks):
            last, wider = self.points[-1], (k / self.ks[-1]) ** SELECTIVITY_POWER
            point = last._replace(probes=last.probes * wider, rows=last.rows * wider)
            unmeasured = min(1, 2 * math.log10(k / self.ks[-1]))
        elif self.ks[at] == k or at == 0:
            point = self.points[at]
        else:
            share = math.log(k / self.ks[at - 1]) / math.log(self.ks[at] / self.ks[at - 1])
            pairs = zip(self.points[at - 1], self.points[at], strict=True)
            point = OperatingPoint(*(low * (high / low) ** share for low, high in pairs))
            unmeasured = min(share, 1 - share)
            # A tolerance that falls with k may fall all at once, where k outgrows a cluster.
            fall = min(1, self.points[at].tolerance / self.points[at - 1].tolerance)
            point = point.with_tolerance(point.tolerance * fall**unmeasured)
        # The measured tolerance can be looser than the target because easy queries miss nothing.
        # Less of that slack is used at a lower target, and at a k far from those measured.
        slack = max(1.0, point.tolerance / miss_odds(self.recall))
        factor = miss_odds(recall) / miss_odds(self.recall)
        lost = max(min(slack, max(1.0, factor) ** 0.4), slack**unmeasured)
        return point.with_tolerance(point.tolerance * factor / lost)

    def params(
        self, costs: Costs, k: int, recall: float, n_rows: int, n_eligible: int
    ) -> SearchParams | None:
        """None where exact search is the quicker way to the recall."""
        if recall == 1 or not self.ks or k >= min(n_eligible, self.exact_from):
            return None
        point = self.point(k, recall)
        if n_eligible < n_rows:
            max_distance = self.point(k * n_rows // n_eligible, recall).max_distance
            point = point.with_tolerance(point.filtered_tolerance)
            point = point._replace(max_distance=max_distance)
        if point.nanoseconds(k, costs, n_rows / n_eligible) > costs.exact:
            return None
        min_probes, probes = (n * costs.filter_factor for n in (point.min_probes, point.probes))
        return point._replace(min_probes=min_probes, probes=probes).params(k, n_eligible)

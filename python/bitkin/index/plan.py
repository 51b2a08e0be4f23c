"""The settings that calibration found, and those for any other k, recall and filter."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bitkin.arguments import check_count, check_positive
from bitkin.index.router import Costs
from bitkin.index.stopping import Effort, predictors_checksum
from bitkin.storage.table import MAX_ROWS

MAX_RECENT = 64
MAX_DISTANCE = 1e18  # its square must fit float32
MIN_PROBES = 3  # fewer give no evidence of how the hits thin out
# Work grows about as these powers of the tolerance's inverse, and of k or a filter's selectivity.
TOLERANCE_POWER, SELECTIVITY_POWER = 0.6, 0.5


def miss_odds(recall: float) -> float:
    return (1 - recall) / recall


class Setting(NamedTuple):
    """For one k. Candidates are counted for each neighbour, so that they carry over to other k."""

    tolerance: float
    # A filter can hide a query's nearest rows, which its evidence does not show.
    filtered_tolerance: float
    min_probes: float
    min_candidates: float
    shortlist: float
    # The median query's work, which also says whether exact search is quicker.
    probes: float
    rows: float
    candidates: float
    # Nearly all calibrated queries had their k-th neighbour between these distances.
    nearest: float = 1 / MAX_DISTANCE
    furthest: float = MAX_DISTANCE

    def with_tolerance(self, tolerance: float) -> "Setting":
        factor = tolerance / self.tolerance
        work = factor**-TOLERANCE_POWER
        counts = ("min_candidates", "shortlist", "probes", "rows", "candidates")
        return self._replace(
            tolerance=tolerance,
            filtered_tolerance=self.filtered_tolerance * factor,
            min_probes=max(self.min_probes * work, min(self.min_probes, MIN_PROBES)),
            **{name: getattr(self, name) * work for name in counts},
        )

    def effort(self, k: int, n_eligible: int) -> Effort:
        min_candidates = max(k + 2, round(k * self.min_candidates))
        shortlist = max(round(k * self.shortlist), min_candidates, 2 * k + 20)
        return Effort(
            min(k, n_eligible),
            self.tolerance,
            min(max(1, round(self.min_probes)), MAX_ROWS),
            min(min_candidates, n_eligible),
            min(shortlist, n_eligible),
            math.ceil(min(self.probes, MAX_ROWS)),
            math.ceil(min(k * self.candidates, MAX_ROWS)),
            (self.nearest, self.furthest),
        )

    def nanoseconds(self, k: int, costs: Costs, selectivity: float = 1) -> float:
        wider = selectivity**SELECTIVITY_POWER
        probing = wider * self.probes, wider * self.rows
        return float(costs.of(*probing, k * self.shortlist, k * self.candidates))


@dataclass(frozen=True, eq=False)
class Plan:
    """The settings that reached `recall` at each of `ks`. With none, every search is exact."""

    recall: float = 0.5
    ks: tuple[int, ...] = ()
    settings: tuple[Setting, ...] = ()
    exact_from: int = MAX_ROWS  # the least k at which exact search was found to be quicker
    # Working out an effort takes a fifth of a lone query's time, so the last few are kept.
    recent: dict[Any, tuple[Costs, Effort | None]] = field(default_factory=dict)

    def setting(self, k: int, recall: float) -> Setting:
        at, doubt = bisect.bisect_left(self.ks, k), 0.0
        if at == len(self.ks):
            last, wider = self.settings[-1], (k / self.ks[-1]) ** SELECTIVITY_POWER
            setting = last._replace(probes=last.probes * wider, rows=last.rows * wider)
            doubt = min(1, 2 * math.log10(k / self.ks[-1]))
        elif self.ks[at] == k or at == 0:
            setting = self.settings[at]
        else:
            share = math.log(k / self.ks[at - 1]) / math.log(self.ks[at] / self.ks[at - 1])
            pairs = zip(self.settings[at - 1], self.settings[at], strict=True)
            setting = Setting(*(low * (high / low) ** share for low, high in pairs))
            doubt = min(share, 1 - share)
        # Easy queries leave misses for the others to spend, but the less so at a lower target, and
        # at a k that was not measured, whose neighbours may reach into other clusters.
        slack = max(1.0, setting.tolerance / miss_odds(self.recall))
        factor = miss_odds(recall) / miss_odds(self.recall)
        lost = max(min(slack, max(1.0, factor) ** 0.4), slack**doubt)
        return setting.with_tolerance(setting.tolerance * factor / lost)

    def effort(
        self, costs: Costs, k: int, recall: float, n_rows: int, n_eligible: int
    ) -> Effort | None:
        """None where exact search is the quicker way to the recall."""
        if recall == 1 or not self.ks or k >= min(n_eligible, self.exact_from):
            return None
        setting = self.setting(k, recall)
        if n_eligible < n_rows:
            furthest = self.setting(k * n_rows // n_eligible, recall).furthest
            setting = setting.with_tolerance(setting.filtered_tolerance)._replace(furthest=furthest)
        if setting.nanoseconds(k, costs, n_rows / n_eligible) > costs.exact:
            return None
        return setting.effort(k, n_eligible)

    def remember(self, key: Any, found: tuple[Costs, Effort | None]) -> tuple[Costs, Effort | None]:
        if len(self.recent) >= MAX_RECENT:
            self.recent.clear()
        self.recent[key] = found
        return found

    def state(self) -> dict[str, Any]:
        return {
            "predictors": predictors_checksum(),
            "recall": self.recall,
            "exact_from": self.exact_from,
            "ks": list(self.ks),
            "settings": [setting._asdict() for setting in self.settings],
        }

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "Plan":
        ks = [check_count("a calibrated k", k, most=MAX_ROWS) for k in saved["ks"]]
        settings = [Setting(**setting) for setting in saved["settings"]]
        in_range = all(1e-30 < check_positive("a setting", v) < 1e30 for s in settings for v in s)
        in_order = ks == sorted(set(ks)) and len(ks) == len(settings)
        if not (in_range and in_order and 1e-20 < saved["recall"] < 1):
            raise ValueError("the plan is impossible")
        return cls(
            saved["recall"],
            tuple(ks),
            tuple(settings),
            check_count("exact_from", saved["exact_from"]),
        )

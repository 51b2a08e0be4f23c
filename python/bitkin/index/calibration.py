"""Finding the tolerance at which an index's searches reach a recall.

The predictors know nothing of this index's data, and are off by some factor for it. Calibration
measures that factor, by running the real search on queries whose answers are known.
"""

import math
from typing import NamedTuple

import numpy as np

from bitkin.index.plan import MIN_PROBES, Plan, Setting, miss_odds
from bitkin.index.query_sample import Stratum, recalls
from bitkin.index.searching import Searcher
from bitkin.index.stopping import Work
from bitkin.matrices import Array

STANDARD_ERRORS = 1.5  # the margin that keeps recall on target for queries not yet seen
# Stored rows can be easier than real queries, so they may loosen the tolerance only this far past
# the target's own odds. The user's queries may loosen it as far as they like.
HELD_OUT_LIMIT, GIVEN_LIMIT = 1.6, 1000
MAX_TRIALS = 7
CLOSE_ENOUGH = 0.85  # of the misses that the target allows
PILOT_QUERIES = 100
# Quantiles of the pilot's work: where to make the first checks, and how many candidates to keep.
FIRST_CHECK, SHORTLIST = 0.2, 0.85
# A trial is cut to about this many neighbours and this much modelled time, but not below so many
# queries. Recall varies less between queries at a large k.
TRIAL_NEIGHBOURS, TRIAL_NANOSECONDS, MIN_QUERIES = 30_000, 2e8, (300, 60)


class Trial(NamedTuple):
    assured_recall: float  # of the worst stratum: its mean, less the margin for sampling error
    work: Work
    nanoseconds: Array


def run_trial(
    searcher: Searcher, strata: list[Stratum], k: int, setting: Setting, n_queries: float
) -> Trial:
    """On about `n_queries` of the queries."""
    step = max(1, round(sum(len(g.distances) for groups in strata for g in groups) / n_queries))
    worst, records, nanoseconds = 1.0, [Work.blank(0).records], [np.empty(0)]
    for stratum in strata:
        shares = []
        for group in (group.known_to(k, step) for group in stratum):
            if len(group.distances):
                effort = setting.effort(k, len(group.scope.snapshot))
                found, work = searcher._replace(scope=group.scope).search(group.queries, k, effort)
                shares.append(recalls(found[0], group.distances))
                records.append(work.records)
                nanoseconds.append(searcher.nanoseconds(work, effort))
        if shares:
            worst = min(worst, _assured(np.concatenate(shares)))
    return Trial(worst, Work(np.concatenate(records)), np.concatenate(nanoseconds))


def _assured(shares: Array) -> float:
    return float(shares.mean() - STANDARD_ERRORS * shares.std() / math.sqrt(len(shares)))


def calibrate(
    searcher: Searcher, strata: list[Stratum], ks: list[int], recall: float, limit: float
) -> tuple[Plan, dict[int, float]]:
    """The plan, and the recall assured at each of its k. `limit` caps the loosening."""
    settings: dict[int, Setting] = {}
    assured: dict[int, float] = {}
    pilot = Setting(miss_odds(recall) * min(limit, HELD_OUT_LIMIT), MIN_PROBES, 1, 200)
    for k in ks:
        trial = run_trial(searcher, strata, k, pilot, min(PILOT_QUERIES, _n_queries(k, 1)))
        if len(trial.nanoseconds) == 0:
            break
        setting = _with_work(_with_first_checks(pilot, k, trial.work), k, trial, searcher)
        if np.median(trial.nanoseconds) < searcher.costs.exact:
            setting, assured[k] = _loosest(searcher, strata, k, setting, recall, limit)
        settings[k] = setting
        if setting.nanoseconds(k, searcher.costs) > searcher.costs.exact:
            break  # a larger k would be searched exactly too
        pilot = Setting(setting.tolerance, MIN_PROBES, 1, max(4, setting.shortlist / 2))
    return Plan(recall, tuple(settings), tuple(settings.values())), assured


def _n_queries(k: int, nanoseconds: float) -> float:
    affordable = min(TRIAL_NEIGHBOURS / k, TRIAL_NANOSECONDS / nanoseconds)
    return max(affordable, MIN_QUERIES[k > 30])


def _loosest(
    searcher: Searcher, strata: list[Stratum], k: int, setting: Setting, recall: float, limit: float
) -> tuple[Setting, float]:
    """Misses are about proportional to the tolerance, which gives each next trial."""
    n_queries = _n_queries(k, setting.nanoseconds(k, searcher.costs))
    max_tolerance, failing = limit * miss_odds(recall), math.inf
    best = None
    for n_trials in range(1, MAX_TRIALS + 1):
        trial = run_trial(searcher, strata, k, setting, n_queries)
        used = (1 - trial.assured_recall) / (1 - recall)
        if used <= 1:
            best = _with_work(setting, k, trial, searcher), trial.assured_recall
            if used >= CLOSE_ENOUGH or setting.tolerance >= 0.99 * max_tolerance:
                break
        else:
            failing = setting.tolerance
        # While every trial fails, each aims further below the target.
        aim = 0.95 if best else 0.95 * 0.8 ** (n_trials - 1)
        tolerance = min(max_tolerance, setting.tolerance * np.clip(aim / (used + 1e-9), 0.25, 4))
        if best and not best[0].tolerance < tolerance < failing:
            tolerance = math.sqrt(best[0].tolerance * min(failing, max_tolerance))
        if best and tolerance < 1.05 * best[0].tolerance:
            break
        setting = setting.loosened(float(tolerance) / setting.tolerance)
    return best or (_too_costly(setting, searcher), 1.0)


def _with_first_checks(setting: Setting, k: int, work: Work) -> Setting:
    routed = Work(work.records[work.exact == 0])
    if len(routed.records) == 0:
        return setting
    low, high = np.quantile(routed.candidates, [FIRST_CHECK, SHORTLIST]).tolist()
    return setting._replace(
        min_probes=max(1.0, float(np.quantile(routed.probes, FIRST_CHECK))),
        min_candidates=max(1.0, low / k),
        shortlist=max(1.0, 1.2 * high / k),
    )


def _with_work(setting: Setting, k: int, trial: Trial, searcher: Searcher) -> Setting:
    if trial.work.exact.mean() > 0.5:
        return _too_costly(setting, searcher)
    probes, rows, candidates = (
        max(1.0, float(np.median(counts[trial.work.exact == 0])))
        for counts in (trial.work.probes, trial.work.rows, trial.work.candidates / k)
    )
    return setting._replace(probes=probes, rows=rows, candidates=candidates)


def _too_costly(setting: Setting, searcher: Searcher) -> Setting:
    """A setting whose work is such that searches prefer to be exact."""
    costs = searcher.costs
    return setting._replace(rows=4.0 * costs.max_rows, candidates=4 * costs.exact / costs.candidate)

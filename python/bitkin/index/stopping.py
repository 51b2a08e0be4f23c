"""When a query's search stops: the learned predictors of missed neighbours, and their rules.

A search has up to two stages. It probes cells or buckets, and it rescores a shortlist. The core
checks each stage now and then, and ends it once the predicted odds of a miss are within tolerance.
"""

import math
import zlib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from bitkin import _core
from bitkin.matrices import Array
from bitkin.storage.table import MAX_ROWS

# Fitted by `python -m bench.predictors`; docs/recall.md has the method.
WEIGHTS_FILE = Path(__file__).with_name("predictors.npy")


class Kind(NamedTuple):
    spare_hits: int  # its evidence is the best 2k hits and these; costly stages can afford more
    growth: float  # of its units between checks; less where misses fall more steeply with them
    retry_caution: int = 1  # each retry divides its tolerance and multiplies its first check
    share: float = 1  # of the tolerance, if a shortlist follows, which then has the rest


STAGE_KINDS = {
    # Estimates that overran a shortlist also give poor evidence of which cells matter.
    "cells": Kind(20, 0.9, retry_caution=2, share=0.78),
    "cell_shortlist": Kind(20, 0.35),
    "hash_shortlist": Kind(100, 0.4),
    "buckets": Kind(100, 0.4),
    "buckets_by_code": Kind(100, 0.4, share=0.45),
    "stable_buckets": Kind(100, 0.4),
}
# A query that reaches a stage's limit this far above its tolerance must be searched again. A
# shortlist with only a small share of the tolerance may overrun it up to this share.
GIVE_UP, GIVE_UP_SHARE = 1.4, 0.65
MAX_CAUTIOUS_RETRIES = 3

Rules: TypeAlias = tuple[_core.StopRule | None, _core.StopRule | None]


class Stage(NamedTuple):
    kind: str
    traits: tuple[float, float, float]  # of the index; the predictor has them as inputs too
    distance_unit: float = 0  # that the k-th distance is compared with, if the index has one

    def n_hits(self, k: int) -> int:
        return 2 * k + STAGE_KINDS[self.kind].spare_hits


class Stages(NamedTuple):
    probing: Stage | None
    rescoring: Stage | None


class Effort(NamedTuple):
    """One search's settings. The tolerance decides the recall."""

    k: int
    tolerance: float  # the predicted odds of a miss at which a query is done
    min_probes: int
    min_candidates: int
    shortlist: int  # the candidates to keep; a query that needs more is searched again
    usual_probes: int  # past these, the tolerance tightens
    usual_candidates: int
    usual_distances: tuple[float, float]  # of the k-th neighbour; likewise outside this range
    n_retries: int = 0


class Work(NamedTuple):
    """What each query took, in its last attempt."""

    records: Array  # as the core fills them: (queries, stages, fields)

    @classmethod
    def blank(cls, n_queries: int, with_evidence: bool = False) -> "Work":
        n_fields = _core.RECORD_FIELDS + with_evidence * _core.EVIDENCE_FEATURES
        return cls(np.zeros((n_queries, 2, n_fields), np.float32))

    @property
    def exact(self) -> Array:
        """1 where the query had to be searched exactly."""
        return self.records[:, 0, 0]

    @property
    def retries(self) -> Array:
        """How many shortlists were too short."""
        return self.records[:, 1, 0]

    @property
    def probes(self) -> Array:
        return self.records[:, 0, 1]

    @property
    def rows(self) -> Array:
        """In the probed cells or buckets."""
        return self.records[:, 0, 2]

    @property
    def candidates(self) -> Array:
        """Rescored from the shortlist."""
        return self.records[:, 1, 1]

    @property
    def evidence(self) -> Array:
        return self.records[:, :, _core.RECORD_FIELDS :]


@cache
def _weights() -> Array:
    """For each kind of stage, rows of: feature weights, trait weights, biases, output weights and
    the output's bias."""
    return np.asarray(np.load(WEIGHTS_FILE))


@cache
def predictors_checksum() -> int:
    """A calibration holds only for the predictors that it was made with."""
    return zlib.crc32(_weights().tobytes())


@lru_cache(64)
def predictor(stage: Stage) -> _core.MissPredictor:
    rows = _weights()[list(STAGE_KINDS).index(stage.kind)]
    features, traits = rows[: _core.EVIDENCE_FEATURES], rows[_core.EVIDENCE_FEATURES : -3]
    biases = rows[-3] + (np.array(stage.traits, np.float32)[:, None] * traits).sum(axis=0)
    return _core.MissPredictor(features, biases, rows[-2], rows[-1, 0], stage.distance_unit)


@lru_cache(256)
def stop_rules(stages: Stages, effort: Effort, max_probes: int) -> Rules:
    def rule(
        stage: Stage, share: float, give_up: float, first: int, usual: int, most: int
    ) -> _core.StopRule:
        tolerance = math.log(effort.tolerance * share)
        return _core.StopRule(
            predictor(stage),
            k=effort.k,
            n_hits=stage.n_hits(effort.k),
            min_units=min(first, most),
            usual_units=usual,
            usual_nearest=effort.usual_distances[0],
            usual_furthest=effort.usual_distances[1],
            max_units=most,
            tolerance=tolerance,
            give_up=tolerance + math.log(give_up),
            growth=STAGE_KINDS[stage.kind].growth,
        )

    probing, rescoring = stages
    probes = effort.min_probes, effort.usual_probes, min(max_probes, MAX_ROWS)
    candidates = effort.min_candidates, effort.usual_candidates, effort.shortlist
    if probing and rescoring:
        kind = STAGE_KINDS[probing.kind]
        share, caution = (
            kind.share,
            kind.retry_caution ** min(effort.n_retries, MAX_CAUTIOUS_RETRIES),
        )
        return (
            rule(probing, share / caution, GIVE_UP, caution * probes[0], *probes[1:]),
            rule(rescoring, 1 - share, max(GIVE_UP, GIVE_UP_SHARE / (1 - share)), *candidates),
        )
    return probing and rule(probing, 1, GIVE_UP, *probes), rescoring and rule(
        rescoring, 1, GIVE_UP, *candidates
    )


def fixed_rule(k: int, n_units: int) -> _core.StopRule:
    """Examines exactly so many units."""
    return _core.StopRule(None, k, k, n_units, n_units)

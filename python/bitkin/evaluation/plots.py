"""Pictures of Hamming rankings and of comparisons. They need Matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bitkin._utils.extras import require
from bitkin.evaluation.comparison import Trial
from bitkin.evaluation.hamming import HammingRanking


def _axes(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot", "plotting").subplots()[1]


def plot_precision_recall(
    rankings: HammingRanking | Mapping[str, HammingRanking], ax: Any = None
) -> Any:
    """Precision against recall as the radius grows, for one ranking or several by name."""
    ax = _axes(ax)
    named = {"": rankings} if isinstance(rankings, HammingRanking) else rankings
    for name, ranking in named.items():
        precision, recall = ranking.precision_recall_curve()
        reached = ranking.rows.sum(axis=0).cumsum() > 0
        ax.plot(recall[reached], precision[reached], marker=".", label=name)
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    if any(named):
        ax.legend()
    return ax


def plot_distances(ranking: HammingRanking, ax: Any = None) -> Any:
    """The distances to neighbours beside those to other rows. Good codes keep the two apart."""
    ax = _axes(ax)
    names = "neighbours", "other rows"
    for name, shares in zip(names, ranking.distance_distributions(), strict=True):
        ax.stairs(shares, np.arange(len(shares) + 1) - 0.5, fill=True, alpha=0.5, label=name)
    ax.set(xlabel="Hamming distance", ylabel="share of pairs")
    ax.legend()
    return ax


def plot_comparison(trials: Sequence[Trial], ax: Any = None) -> Any:
    """Speed against recall, a line for each index."""
    ax = _axes(ax)
    for name in dict.fromkeys(trial.index_name for trial in trials):
        points = [(t.recall, t.queries_per_second) for t in trials if t.index_name == name]
        ax.plot(*zip(*points, strict=True), marker="o", label=name)
    ax.set(xlabel="recall", ylabel="queries a second", yscale="log")
    ax.legend()
    return ax

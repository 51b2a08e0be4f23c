"""Pictures of Hamming rankings and of comparisons. They need Matplotlib."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bitkin._utils.extras import require
from bitkin.evaluation.comparison import Trial
from bitkin.evaluation.hamming import HammingRanking

if TYPE_CHECKING:
    from matplotlib import axes as matplotlib_axes

type Axes = matplotlib_axes.Axes  # an alias is evaluated late, so signatures need no Matplotlib


def _axes(ax: Axes | None) -> Axes:
    axes: Axes = ax or require("matplotlib.pyplot", "plot", "plotting").subplots()[1]
    return axes


def plot_precision_recall(
    rankings: HammingRanking | Mapping[str, HammingRanking], ax: Axes | None = None
) -> Axes:
    """Plot precision against recall as the Hamming radius grows.

    Parameters
    ----------
    rankings : HammingRanking or mapping of str to HammingRanking
        One ranking, or several by name.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
    >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
    >>> from matplotlib.figure import Figure
    >>> ax = evaluation.plot_precision_recall({"mine": ranking}, Figure().subplots())
    >>> ax.figure.savefig("curve.png")
    """
    ax = _axes(ax)
    named = {"": rankings} if isinstance(rankings, HammingRanking) else rankings
    for name, ranking in named.items():
        precision, recall = ranking.precision_recall_curve()
        has_rows = ranking.rows.sum(axis=0).cumsum() > 0
        ax.plot(recall[has_rows], precision[has_rows], marker=".", label=name)
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    if any(named):
        ax.legend()
    return ax


def plot_distances(ranking: HammingRanking, ax: Axes | None = None) -> Axes:
    """Plot the distances to relevant rows beside those to others. Good codes keep them apart.

    Parameters
    ----------
    ranking : HammingRanking
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
    >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
    >>> from matplotlib.figure import Figure
    >>> evaluation.plot_distances(ranking, Figure().subplots()).get_xlabel()
    'Hamming distance'
    """
    ax = _axes(ax)
    names = "neighbours", "other rows"
    for name, shares in zip(names, ranking.distance_distributions(), strict=True):
        ax.stairs(shares, np.arange(len(shares) + 1) - 0.5, fill=True, alpha=0.5, label=name)
    ax.set(xlabel="Hamming distance", ylabel="share of pairs")
    ax.legend()
    return ax


def plot_comparison(trials: Sequence[Trial], ax: Axes | None = None) -> Axes:
    """Plot speed against recall, with a line for each index.

    Parameters
    ----------
    trials : sequence of Trial
        What `compare` yielded, as a list.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> from bitkin import evaluation
    >>> X = np.random.default_rng(0).random((1000, 8))
    >>> indexes = {"ITQ": bitkin.HashIndex(bitkin.ITQ(16))}
    >>> trials = list(evaluation.compare(indexes, X[20:], X[:20], recalls=[0.9]))
    >>> from matplotlib.figure import Figure
    >>> len(evaluation.plot_comparison(trials, Figure().subplots()).lines)
    2
    """
    ax = _axes(ax)
    for name in dict.fromkeys(trial.index_name for trial in trials):
        points = [(t.recall, t.queries_per_second) for t in trials if t.index_name == name]
        ax.plot(*zip(*points, strict=True), marker="o", label=name)
    ax.set(xlabel="recall", ylabel="queries a second", yscale="log")
    ax.legend()
    return ax

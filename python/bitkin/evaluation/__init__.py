"""Measures of search results, of Hamming rankings, of the codes themselves and of graphs."""

from typing import TYPE_CHECKING

from bitkin.lazy import lazy_names

if TYPE_CHECKING:
    from bitkin.evaluation.codes import Collapse as Collapse
    from bitkin.evaluation.codes import bit_balance as bit_balance
    from bitkin.evaluation.codes import bit_correlation as bit_correlation
    from bitkin.evaluation.codes import bucket_entropy as bucket_entropy
    from bitkin.evaluation.codes import diagnose_collapse as diagnose_collapse
    from bitkin.evaluation.comparison import Trial as Trial
    from bitkin.evaluation.comparison import compare as compare
    from bitkin.evaluation.graphs import graph_asymmetry as graph_asymmetry
    from bitkin.evaluation.hamming import HammingRanking as HammingRanking
    from bitkin.evaluation.hamming import RadiusScores as RadiusScores
    from bitkin.evaluation.hamming import hamming_ranking as hamming_ranking
    from bitkin.evaluation.hamming import mean_average_precision as mean_average_precision
    from bitkin.evaluation.plots import plot_comparison as plot_comparison
    from bitkin.evaluation.plots import plot_distances as plot_distances
    from bitkin.evaluation.plots import plot_precision_recall as plot_precision_recall
    from bitkin.evaluation.results import precision_at_k as precision_at_k
    from bitkin.evaluation.results import recall_at_k as recall_at_k

_MODULES = {
    "Collapse": "codes",
    "bit_balance": "codes",
    "bit_correlation": "codes",
    "bucket_entropy": "codes",
    "diagnose_collapse": "codes",
    "Trial": "comparison",
    "compare": "comparison",
    "graph_asymmetry": "graphs",
    "HammingRanking": "hamming",
    "RadiusScores": "hamming",
    "hamming_ranking": "hamming",
    "mean_average_precision": "hamming",
    "plot_comparison": "plots",
    "plot_distances": "plots",
    "plot_precision_recall": "plots",
    "precision_at_k": "results",
    "recall_at_k": "results",
}

if not TYPE_CHECKING:  # a type checker takes the names above
    __all__ = list(_MODULES)
__getattr__, __dir__ = lazy_names(globals(), _MODULES)

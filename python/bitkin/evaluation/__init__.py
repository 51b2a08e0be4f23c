"""Measures of search results, of Hamming rankings and of the codes themselves."""

from bitkin.evaluation.codes import bit_balance, bit_correlation, bucket_entropy
from bitkin.evaluation.hamming import (
    HammingRanking,
    RadiusScores,
    hamming_ranking,
    mean_average_precision,
)
from bitkin.evaluation.plots import plot_distances, plot_precision_recall
from bitkin.evaluation.results import precision_at_k, recall_at_k

__all__ = [
    "HammingRanking",
    "RadiusScores",
    "bit_balance",
    "bit_correlation",
    "bucket_entropy",
    "hamming_ranking",
    "mean_average_precision",
    "plot_distances",
    "plot_precision_recall",
    "precision_at_k",
    "recall_at_k",
]

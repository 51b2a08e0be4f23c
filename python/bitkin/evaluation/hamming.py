"""Scores of a ranking by Hamming distance. All follow from two counts at each distance."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import Array, MatrixLike
from bitkin.evaluation.codes import are_unpacked, as_rows
from bitkin.hashers.training import measures
from bitkin.hashers.training.labels import LabelsLike, as_labels, join_labels, label_matrix
from bitkin.hashers.training.similarity import Similarity, as_graph

BLOCK_ROWS = 1 << 16  # A query is compared with this many rows at a time, which stay in cache.


class RadiusScores(NamedTuple):
    """The scores of a lookup within a Hamming radius.

    Parameters
    ----------
    precision : float
        The share of the rows found that are relevant, as a mean over the queries.
    recall : float
        The share of the relevant rows that are found, as a mean over the queries.
    f1 : float
        The harmonic mean of those two.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
    >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
    >>> ranking.within_radius(1)
    RadiusScores(precision=0.5, recall=0.5, f1=0.5)
    """

    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class HammingRanking:
    """Counts of rows at each Hamming distance from each query, and the scores that follow.

    `hamming_ranking` makes one. Rows at one distance have no order, so each score is its
    expectation over all their orders [1]_. Scores are means over the queries that have a relevant
    row.

    Parameters
    ----------
    rows : ndarray of int, shape (n_queries, n_distances)
        How many rows lie at each distance, from 0 up.
    relevant : ndarray of int, shape (n_queries, n_distances)
        How many of those are relevant.

    References
    ----------
    .. [1] F. McSherry and M. Najork, "Computing information retrieval performance measures
       efficiently in the presence of tied scores", ECIR, 2008.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
    >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
    >>> ranking.relevant[:, :3]
    array([[1, 0, 1]])
    """

    rows: Array
    relevant: Array

    def precision_at_k(self, k: int) -> float:
        """The share of the first k rows that are relevant.

        Parameters
        ----------
        k : int
            If there are fewer rows, all are taken.

        Returns
        -------
        float

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> ranking.precision_at_k(2)
        0.5
        """
        taken = self._taken(k)
        return float(((taken * self._density).sum(axis=1) / taken.sum(axis=1)).mean())

    def recall_at_k(self, k: int) -> float:
        """The share of the relevant rows that are among the first k.

        Parameters
        ----------
        k : int
            Where to cut the ranking.

        Returns
        -------
        float

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> ranking.recall_at_k(3)
        1.0
        """
        found = (self._taken(k) * self._density).sum(axis=1)
        return float((found / self.relevant.sum(axis=1)).mean())

    def mean_average_precision(
        self, k: int | None = None, *, convention: str = "standard"
    ) -> float:
        """The mean precision at each relevant row (mAP).

        Parameters
        ----------
        k : int, optional
            Where to cut the ranking. By default it is whole.
        convention : {"standard", "hashnet"}, default="standard"
            What divides a query's sum: min(k, its relevant rows), or as in HashNet [1]_ only its
            relevant rows among the first k. A query with none there scores 0.

        Returns
        -------
        float

        References
        ----------
        .. [1] Z. Cao, M. Long, J. Wang and P. S. Yu, "HashNet: deep learning to hash by
           continuation", ICCV, 2017.

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> round(ranking.mean_average_precision(2), 3)
        0.5
        >>> round(ranking.mean_average_precision(2, convention="hashnet"), 3)
        1.0
        """
        check_choice("convention", convention, ("standard", "hashnet"))
        taken = self.rows if k is None else self._taken(k)
        before = self.rows.cumsum(axis=1) - self.rows
        found_before = self.relevant.cumsum(axis=1) - self.relevant
        sums = _precision_sums(self.rows, self.relevant, taken, before, found_before)
        if convention == "standard":
            max_hits = np.minimum(self.relevant.sum(axis=1), taken.sum(axis=1))
            return float((sums.sum(axis=1) / max_hits).mean())
        scores = []
        for query, last in enumerate((taken > 0).cumsum(axis=1).argmax(axis=1)):
            # The divisor depends on how many relevant rows of the last tie make the cut.
            at = query, last
            hits, chances = _draws(self.rows[at], self.relevant[at], taken[at])
            in_tie = _precision_sums(taken[at], hits, taken[at], before[at], found_before[at])
            divisors = np.maximum(found_before[at] + hits, 1)
            scores.append(chances @ ((sums[query, :last].sum() + in_tie) / divisors))
        return float(np.mean(scores))

    def precision_recall_curve(self) -> tuple[Array, Array]:
        """Precision and recall within each radius from 0 up.

        Returns
        -------
        precision : ndarray of shape (n_distances,)
            A mean over the queries that find any row. Until one does, it is level.
        recall : ndarray of shape (n_distances,)

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> precision, recall = ranking.precision_recall_curve()
        >>> recall[:3]
        array([0.5, 0.5, 1. ])
        """
        precisions, recalls = self._within_each_radius()
        n_finding = np.count_nonzero(self.rows.cumsum(axis=1), axis=0)
        radii = np.maximum(np.arange(len(n_finding)), (n_finding > 0).argmax())
        return precisions.sum(axis=0)[radii] / n_finding[radii], recalls.mean(axis=0)

    def within_radius(self, radius: int) -> RadiusScores:
        """The scores of a lookup. A query that finds no row has precision 0.

        Parameters
        ----------
        radius : int
            The largest distance that is found.

        Returns
        -------
        RadiusScores

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> ranking.within_radius(0).precision
        1.0
        """
        at = min(check_count("radius", radius, min_value=0), self.rows.shape[1] - 1)
        precision, recall = (float(each[:, at].mean()) for each in self._within_each_radius())
        return RadiusScores(precision, recall, 2 * precision * recall / (precision + recall or 1))

    def _within_each_radius(self) -> tuple[Array, Array]:
        found = self.relevant.cumsum(axis=1)
        return found / np.maximum(self.rows.cumsum(axis=1), 1), found / found[:, -1:]

    def mutual_information(self, normalized: bool = False) -> float:
        """What a row's distance tells of its relevance.

        Parameters
        ----------
        normalized : bool, default=False
            Whether to give a share of the entropy of relevance, in place of nats.

        Returns
        -------
        float

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> round(ranking.mutual_information(normalized=True), 3)
        1.0
        """
        return measures.mutual_information(self.relevant, self.rows - self.relevant, normalized)

    def distance_distributions(self) -> tuple[Array, Array]:
        """How the distances of relevant pairs, and of all others, are spread.

        Returns
        -------
        relevant : ndarray of shape (n_distances,)
            The share of the relevant pairs at each distance.
        others : ndarray of shape (n_distances,)
            The share of the other pairs at each distance.

        Examples
        --------
        >>> from bitkin import evaluation
        >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
        >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
        >>> ranking.distance_distributions()[0][:3]
        array([0.5, 0. , 0.5])
        """
        relevant, others = self.relevant.sum(axis=0), (self.rows - self.relevant).sum(axis=0)
        return relevant / relevant.sum(), others / max(others.sum(), 1)

    @property
    def _density(self) -> Array:
        return np.asarray(self.relevant / np.maximum(self.rows, 1))

    def _taken(self, k: int) -> Array:
        before = self.rows.cumsum(axis=1) - self.rows
        return np.asarray(np.clip(check_count("k", k) - before, 0, self.rows))


def _precision_sums(rows: Any, relevant: Any, taken: Any, before: Any, found_before: Any) -> Array:
    """The expected sum of the precisions at the relevant rows among those taken from a tie."""
    # Given that the t-th row of a tie is relevant, each row ahead of it is so at this rate.
    rate = (relevant - 1) / np.maximum(rows - 1, 1)
    harmonic = special.digamma(before + taken + 1) - special.digamma(before + 1)
    precisions = rate * taken + (found_before + 1 - rate * (before + 1)) * harmonic
    return np.asarray(relevant / np.maximum(rows, 1) * precisions)


def _draws(n_rows: int, n_relevant: int, n_taken: int) -> tuple[Array, Array]:
    """How many relevant rows a random draw may hold, and the chance of each number."""
    from scipy.stats import hypergeom  # It is slow to import, and only one convention needs it.

    hits = np.arange(max(0, n_taken + n_relevant - n_rows), min(n_taken, n_relevant) + 1)
    return hits, np.exp(hypergeom.logpmf(hits, n_rows, n_relevant, n_taken))


def hamming_ranking(
    query_codes: ArrayLike,
    codes: ArrayLike,
    query_labels: LabelsLike | None = None,
    labels: LabelsLike | None = None,
    *,
    neighbors: MatrixLike | None = None,
) -> HammingRanking:
    """Rank codes by Hamming distance for every query, for scoring.

    Memory grows with queries plus rows, and never with their product.

    Parameters
    ----------
    query_codes : array-like of shape (n_queries, n_bytes) or (n_queries, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    codes : array-like of shape (n_rows, n_bytes) or (n_rows, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    query_labels : array-like of shape (n_queries,) or (n_queries, n_labels), optional
        A class for each query, or a 0/1 label matrix.
    labels : array-like of shape (n_rows,) or (n_rows, n_labels), optional
        The same for the rows. A row is relevant if it shares a label with the query.
    neighbors : array-like of int or sparse matrix, optional
        In place of labels, the relevant rows: their numbers, of shape (n_queries, k), or a sparse
        matrix of shape (n_queries, n_rows).

    Returns
    -------
    HammingRanking
        It leaves out the queries that have no relevant row.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
    >>> ranking = evaluation.hamming_ranking([[0, 0]], codes, ["a"], labels)
    >>> ranking.precision_at_k(1)
    1.0
    >>> evaluation.hamming_ranking([[0, 0]], codes, neighbors=[[1]]).recall_at_k(1)
    0.0
    """
    queries, rows = _packed_alike(as_rows(query_codes, "query_codes"), as_rows(codes))
    truth = _relevance(len(queries), len(rows), query_labels, labels, neighbors)
    n_distances = 8 * rows.shape[1] + 1
    query_words, words = _words(queries), _words(rows)
    distances = np.empty(len(rows), np.uint8 if n_distances <= 256 else np.uint32)
    counts = []
    for query in range(len(queries)):
        relevant = truth.similar_to(query)
        if len(relevant):
            _write_distances(query_words[:, query], words, distances)
            counts.append([_count(part, n_distances) for part in (distances, distances[relevant])])
    if not counts:
        raise ValueError("No query has a relevant row; check that the labels are of one kind")
    return HammingRanking(*np.array(counts).swapaxes(0, 1))


def mean_average_precision(
    query_codes: ArrayLike,
    codes: ArrayLike,
    query_labels: LabelsLike,
    labels: LabelsLike,
    k: int | None = None,
    *,
    convention: str = "standard",
) -> float:
    """Tie-aware label mAP in one call. For several scores, rank once with `hamming_ranking`.

    Parameters
    ----------
    query_codes : array-like of shape (n_queries, n_bytes) or (n_queries, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    codes : array-like of shape (n_rows, n_bytes) or (n_rows, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    query_labels : array-like of shape (n_queries,) or (n_queries, n_labels)
        A class for each query, or a 0/1 label matrix.
    labels : array-like of shape (n_rows,) or (n_rows, n_labels)
        The same for the rows. A row is relevant if it shares a label with the query.
    k : int, optional
        Where to cut the ranking. By default it is whole.
    convention : {"standard", "hashnet"}, default="standard"
        What divides a query's sum: min(k, its relevant rows), or as in HashNet [1]_ only its
        relevant rows among the first k. A query with none there scores 0.

    Returns
    -------
    float

    References
    ----------
    .. [1] Z. Cao, M. Long, J. Wang and P. S. Yu, "HashNet: deep learning to hash by continuation",
       ICCV, 2017.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes, labels = [[0, 0], [0, 1], [1, 1]], ["a", "b", "a"]
    >>> round(evaluation.mean_average_precision([[0, 0]], codes, ["a"], labels), 3)
    0.833
    """
    ranking = hamming_ranking(query_codes, codes, query_labels, labels)
    return ranking.mean_average_precision(k, convention=convention)


def _packed_alike(queries: Array, rows: Array) -> tuple[Array, Array]:
    """A few bytes may pass for either form, so codes of one width are judged together."""
    unpacked = are_unpacked(queries), are_unpacked(rows)
    if queries.shape[1] == rows.shape[1]:
        both = any(unpacked) and max(queries.max(), rows.max()) <= 1
        unpacked = queries.dtype != np.uint8 or both, rows.dtype != np.uint8 or both
    elif all(unpacked):
        raise ValueError(f"query_codes have {queries.shape[1]} bits, but codes {rows.shape[1]}")
    queries = np.packbits(queries > 0, axis=1) if unpacked[0] else queries
    rows = np.packbits(rows > 0, axis=1) if unpacked[1] else rows
    if queries.shape[1] != rows.shape[1]:
        raise ValueError(f"query_codes have {queries.shape[1]} bytes, but codes {rows.shape[1]}")
    return queries, rows


def _relevance(
    n_queries: int, n_rows: int, query_labels: Any, labels: Any, neighbors: Any
) -> Similarity:
    by_labels = neighbors is None
    if (query_labels is not None) != by_labels or (labels is not None) != by_labels:
        raise ValueError("Say what is relevant with query_labels and labels, or with neighbors")
    if by_labels:
        of_queries = as_labels(query_labels, n_queries, "query_labels")
        matrix = label_matrix(join_labels(of_queries, as_labels(labels, n_rows, "labels")))
        return Similarity(matrix[:n_queries], matrix[n_queries:])
    if not sparse.issparse(neighbors):
        numbers = np.asarray(neighbors)
        if numbers.dtype.kind not in "iu" or numbers.ndim != 2 or len(numbers) != n_queries:
            raise ValueError(
                f"neighbors must be integers of shape ({n_queries}, k) or a sparse matrix, "
                f"not {numbers.dtype} of shape {numbers.shape}"
            )
        if ((numbers < 0) | (numbers >= n_rows)).any():
            raise ValueError(f"neighbors must be row numbers from 0 to {n_rows - 1}")
        entries = (
            np.ones(numbers.size),
            numbers.ravel(),
            np.arange(n_queries + 1) * numbers.shape[1],
        )
        neighbors = sparse.csr_matrix(entries, (n_queries, n_rows))
    return Similarity.from_graph(as_graph(neighbors, (n_queries, n_rows), "neighbors"))


def _words(codes: Array) -> Array:
    """The codes as machine words, with word j of every code side by side."""
    size = 4 if codes.shape[1] <= 4 else 8
    padded = np.zeros((len(codes), -(-codes.shape[1] // size) * size), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return np.ascontiguousarray(padded.view(f"u{size}").T)


def _write_distances(query: Array, words: Array, out: Array) -> None:
    out[:] = 0
    for first in range(0, len(out), BLOCK_ROWS):
        block = slice(first, first + BLOCK_ROWS)
        for word, others in zip(query, words, strict=True):
            out[block] += np.bitwise_count(others[block] ^ word)


def _count(distances: Array, n_distances: int) -> Array:
    if distances.dtype != np.uint8 or len(distances) < BLOCK_ROWS:
        return np.bincount(distances, minlength=n_distances)
    # Counting the bytes two at a time halves the work, and spreads it over more counters.
    even = len(distances) & ~1
    twos = np.bincount(distances[:even].view(np.uint16), minlength=256 * n_distances)
    pairs = twos.reshape(n_distances, 256)[:, :n_distances]
    return np.asarray(pairs.sum(axis=0) + pairs.sum(axis=1) + _count(distances[even:], n_distances))

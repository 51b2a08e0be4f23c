"""Codebooks of 256 codewords each, one of which from every book sums to about a given row."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from bitkin import _core
from bitkin._utils.kmeans import kmeans
from bitkin._utils.matrices import Array, to_library
from bitkin.codes.additive import one_hot
from bitkin.codes.encoder import Encoder, Layer, beam_search
from bitkin.hashers.training.graph import nearest_rows
from bitkin.hashers.training.tables import Miner

N_CODEWORDS = _core.CODEWORDS
# These were set by hand, on rows held out of the training sets of docs/learners.md.
SHORT_BYTES, BEAM_WIDTH, SHORT_BEAM_WIDTH = 4, 16, 32
ROUGH_BYTES, MAX_ROUGH_REFITS = 160, 20  # The rough refits are ROUGH_BYTES / n_bytes.
KMEANS_ROWS, KMEANS_AXES, KMEANS_ROUNDS = 50_000, 48, 8
# Codes and codewords hold each other in place. So a rough refit goes past the least-squares
# solution, and on by a share of that solution's last move until the errors once rise.
STRIDE, MOMENTUM = 1.5, 0.7
ERROR_ROWS = 20_000  # Errors are watched on this many.
DEMOTION = 0.5  # A row is put further away by this share of its own squared error.
RIDGE = 0.5  # Each codeword is drawn toward its last value, with the weight of this many rows.
EXCESS_WEIGHT = 8.0  # over the squared gap between neighbours, for a finished code
# The share of the error that later bytes add, to undo an excess of their own spread. Tight clusters
# need the most. Each is tried on so many rows.
CORRECTION_COSTS, TRIAL_ROWS = (0.01, 0.04, 0.16, 0.64), 2000


def squared_error(rows: Array, sums: Array) -> float:
    return max(1e-6, float(np.square(rows[::8] - sums[::8]).sum(axis=1).mean()))


class Codebooks(NamedTuple):
    """The arguments of the core's beam search, which says what a code's excess is."""

    codewords: Array
    offsets: Array
    penalties: Array
    usual_errors: Array
    demotion: float = 0.0
    levels: Array = np.empty(0)

    def layer(self, is_rough: bool = False) -> Layer:
        width = SHORT_BEAM_WIDTH if len(self.penalties) <= SHORT_BYTES else BEAM_WIDTH
        return beam_search(*self, width // 2 if is_rough else width)

    def encode(self, rows: Array, is_rough: bool = False) -> Array:
        return Encoder([self.layer(is_rough)]).encode(rows)

    def sums(self, codes: Array) -> Array:
        return np.asarray(to_library(one_hot(codes[:, : len(self.penalties)])) @ self.codewords)

    def tables(self) -> tuple[Array, Array]:
        """Weights and a bias for half a point's squared distance to a code, less a constant."""
        silent = np.zeros((len(self.levels), self.codewords.shape[1]), np.float32)
        squares = np.append(np.square(self.codewords).sum(axis=1) + self.offsets, self.levels)
        return np.vstack([-self.codewords, silent]).T.copy(), (squares / 2).astype(np.float32)

    def misses(self, rows: Array, codes: Array, usual_error: float) -> tuple[Array, Array]:
        """Each row's squared error, and by how much its excess is above its aim."""
        sums = self.sums(codes)
        errors = np.square(rows - sums).sum(axis=1)
        excess = np.square(sums).sum(axis=1) - 2 * (to_library(one_hot(codes)) @ self.tables()[1])
        return errors, excess + DEMOTION * (errors - usual_error)


def _residual_codewords(rows: Array, n_bytes: int, rng: np.random.Generator) -> Array:
    """Each book clusters what the earlier ones left. k-means starts on its main axes."""
    residuals, books = rows[rng.permutation(len(rows))[:KMEANS_ROWS]], []
    for _ in range(n_bytes):
        axes = np.linalg.eigh(residuals.T @ residuals)[1][:, -KMEANS_AXES:]
        n_used = min(N_CODEWORDS, len(residuals))
        numbers = kmeans(residuals @ axes, n_used, KMEANS_ROUNDS, rng)[1]
        for _ in range(3):
            sizes = np.maximum(1, np.bincount(numbers, minlength=N_CODEWORDS)).astype(np.float32)
            book = _core.cluster_sums(residuals, numbers, N_CODEWORDS) / sizes[:, None]
            numbers = _core.nearest_centroids(book, False, residuals)
        residuals -= book[numbers]
        books.append(book)
    return np.concatenate(books)


def _least_squares(codewords: Array, codes: Array, rows: Array) -> Array:
    members = to_library(one_hot(codes[:, : len(codewords) // N_CODEWORDS]))
    normal = (members.T @ members).toarray()
    normal.flat[:: len(normal) + 1] += RIDGE
    slopes = members.T @ (rows - members @ codewords)
    factor = linalg.cho_factor(normal, overwrite_a=True, check_finite=False)
    return np.asarray(codewords + linalg.cho_solve(factor, slopes, check_finite=False), np.float32)


def _mean_log_error(rows: Array, books: Codebooks, codes: Array) -> float:
    """A crowd of close rows can lose its precision while the plain mean still falls."""
    some = slice(None, None, len(rows) // ERROR_ROWS + 1)
    errors = np.square(rows[some] - books.sums(codes[some])).sum(axis=1)
    return float(np.log(errors + 1e-6).mean())


def _books_of(codewords: Array, codes: Array, rows: Array, gap: float | None) -> Codebooks:
    """With a byte for the excess if `codes` have one, and otherwise with penalties on it."""
    n_books = len(codewords) // N_CODEWORDS
    has_levels, codes = codes.shape[1] > n_books, codes[:, :n_books]
    books = codewords.reshape(codes.shape[1], N_CODEWORDS, -1)
    offsets, spreads, sums = np.zeros(books.shape[:2]), np.zeros(len(books)), np.zeros_like(rows)
    errors = [squared_error(rows, sums)]
    for byte, numbers in enumerate(codes.T):
        cross = 2 * np.einsum("ij,ij->i", sums, own := books[byte, numbers])
        sizes = np.bincount(numbers, minlength=N_CODEWORDS)
        offsets[byte] = np.bincount(numbers, cross, N_CODEWORDS) / np.maximum(sizes, 1)
        spreads[byte] = np.mean(np.square(cross - offsets[byte, numbers]))
        sums += own
        errors.append(squared_error(rows, sums))
    new = Codebooks(codewords, offsets.ravel(), np.zeros(len(books)), np.array(errors[:-1]))
    if gap is None:
        return new
    error, new = errors[-1], new._replace(demotion=DEMOTION * errors[-1])
    if has_levels:
        # Quantiles serve the crowded values, and even steps the rare ones.
        misses = new.misses(rows, codes, error)[1]
        shares = np.linspace(0, 1, 3 * N_CODEWORDS // 4 + 2)
        even = np.linspace(misses.min(), misses.max(), N_CODEWORDS // 4)
        levels = np.sort(np.append(np.quantile(misses, shares[1:-1]), even))
        return new._replace(usual_errors=np.array(errors), levels=levels)

    some, later = rows[:: len(rows) // TRIAL_ROWS + 1], spreads[::-1].cumsum()[::-1] - spreads

    def loss(trial: Codebooks) -> float:
        own_errors, misses = trial.misses(some, trial.encode(some), error)
        return float(np.mean(own_errors + trial.penalties[-1] * misses**2))

    schedules = (1 / (gap / EXCESS_WEIGHT + later / (cost * error)) for cost in CORRECTION_COSTS)
    return min((new._replace(penalties=penalties) for penalties in schedules), key=loss)


def train_codebooks(
    rows: Array, n_bytes: int, keeps_lengths: bool, rng: np.random.Generator
) -> tuple[Codebooks, Array]:
    """For values of unit size. It gives the rows' codes too.

    Distances need a code's length, which either a penalty or a byte of its own keeps. The byte
    costs more, unless some neighbours are far nearer each other than the origin, so both are tried.
    """
    codewords = _residual_codewords(rows, n_bytes, rng)
    queries = rows[:: len(rows) // TRIAL_ROWS + 1].copy()
    nearest = nearest_rows(queries, rows, min(11, len(rows)), "l2")
    gap = max(1e-3, squared_error(queries, rows[nearest[:, nearest.shape[1] // 2]]))

    def refitted(books: Codebooks, codes: Array, n_rough: int) -> tuple[Codebooks, Array]:
        """The last two refits settle, and the very last encodes with the whole beam."""
        last, last_error, momentum = None, np.inf, MOMENTUM
        for n_left in range(n_rough + 1, -1, -1):
            new = solution = _least_squares(books.codewords, codes, rows)
            if n_left > 1:
                error = _mean_log_error(rows, books._replace(codewords=solution), codes)
                momentum, last_error = momentum * (error < last_error), error
                new = books.codewords + STRIDE * (solution - books.codewords)
                new += 0 if last is None else momentum * (solution - last)
            books, last = _books_of(new, codes, rows, gap if keeps_lengths else None), solution
            codes = books.encode(rows, is_rough=n_left > 0)
        return books, codes

    def recall(trial: tuple[Codebooks, Array]) -> float:
        return Miner(trial[1]).n_found(*trial[0].tables(), queries, nearest)

    def plain(n_books: int) -> Codebooks:
        own = codewords[: n_books * N_CODEWORDS]
        return Codebooks(own, np.zeros(len(own)), np.zeros(n_books), np.ones(n_books))

    first_codes = plain(n_bytes).encode(rows, is_rough=True)
    lengths = [n_bytes, n_bytes - 1] if keeps_lengths and n_bytes > 1 else [n_bytes]
    best = max((refitted(plain(n_books), first_codes, 0) for n_books in lengths), key=recall)
    return refitted(*best, min(ROUGH_BYTES // n_bytes, MAX_ROUGH_REFITS))

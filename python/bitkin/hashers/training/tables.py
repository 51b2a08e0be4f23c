"""Training a query's lookup tables to rank its answers' codes first."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin._utils.metrics import L2
from bitkin.codes.additive import table_entries
from bitkin.hashers.training.monitor import Monitor
from bitkin.hashers.training.network import Adam, Network, falling_rate
from bitkin.storage.dataset import Dataset
from bitkin.storage.layout import Layout

# These were set by hand, on rows held out of the training sets of docs/learners.md.
BATCH_QUERIES, N_MINED = 256, 200
SHARPNESS = 3.3  # of the scores, over the range of the mined rows' costs
TOLERATED = 10.0  # This many wrong rows may come before an answer at little loss.
MAX_HELD_OUT, HELD_OUT_SHARE = 1000, 0.05  # of the queries
TABLE_RATE = 0.014  # in units of a code's error on one axis, over the root of its bytes
# The network has little to add to the rows' own distances, and all of another relation to learn.
NETWORK_RATE, SUPERVISED_NETWORK_RATE = 0.0004, 0.004


class Answers(NamedTuple):
    """Queries, and for each the numbers of some rows that it should find, padded with -1."""

    queries: Array
    rows: Array
    own_rows: Array  # the row that each query is, or -1
    are_nearest: bool = True
    # If `rows` has only a sample of them, this says which (query, row) pairs are answers.
    holds: Callable[[Array, Array], Array] | None = None


class Tables(NamedTuple):
    """query -> network(query) @ weights + bias, whose entries are the codewords' costs"""

    network: Network
    weights: Array
    bias: Array


def rank_slopes(
    answers: Array, is_answer: Array, others: Array, is_wrong: Array
) -> tuple[float, Array, Array]:
    """From scores, the mean of log(1 + an answer's soft rank / TOLERATED), and its gradients."""
    top = others.max(axis=1, keepdims=True)
    shares = np.exp(np.maximum(others - top, -30)) * is_wrong
    totals = shares.sum(axis=1, keepdims=True) + 1e-20
    excess = np.log(totals / TOLERATED) + top - answers
    weights = is_answer / (np.maximum(1, is_answer.sum(axis=1, keepdims=True)) * len(answers))
    pulls = special.expit(excess) * weights
    loss = float((np.logaddexp(0, excess) * weights).sum())
    return loss, -pulls, shares * (pulls.sum(axis=1, keepdims=True) / totals)


class Miner:
    """Finds the rows that the tables now rank first, by the index's own scan."""

    def __init__(self, codes: Array) -> None:
        layout = Layout(L2, 0, 8 * codes.shape[1], "blocks")
        self._data = Dataset(layout).appended({"ids": np.arange(len(codes)), "codes": codes})

    def best(self, weights: Array, bias: Array, points: Array, k: int) -> Array:
        table_map, snapshot = _core.TableMap(weights, bias), self._data.snapshot
        return _core.search_tables(
            snapshot, table_map, points, points, (k, np.inf), None, 0, 0, None, 0
        )[1]

    def n_found(self, weights: Array, bias: Array, points: Array, answers: Array) -> int:
        """The answers among the first 20 rows, plus those among the first 100."""
        is_answer = (self.best(weights, bias, points, 100)[:, :, None] == answers[:, None]).any(2)
        return int(is_answer.sum() + is_answer[:, :20].sum())


def _train(
    tables: Tables,
    codes: Array,
    answers: Answers,
    error: float,
    n_steps: int,
    rng: np.random.Generator,
) -> None:
    """Changes `tables`. `error` is the codes' mean squared error, for values of unit size."""
    network, weights, bias = tables
    miner, columns = Miner(codes), table_entries(codes)
    n_batch, width = min(BATCH_QUERIES, len(answers.queries)), weights.shape[0]
    starts = (len(bias) * np.arange(n_batch, dtype=np.int32))[:, None, None]
    rate, scale = TABLE_RATE * (error / codes.shape[1]) ** 0.5, (error / width) ** 0.5
    inner = NETWORK_RATE if answers.are_nearest else SUPERVISED_NETWORK_RATE
    outer = inner * scale if answers.are_nearest else inner
    rates = [rate / width**0.5, rate, outer / 4, inner, inner, outer]
    adam, monitor = Adam([weights, bias, *network]), Monitor("AdditiveHash", n_steps, None)
    for step in monitor:
        chosen = rng.integers(len(answers.queries), size=n_batch)
        x, wanted = answers.queries[chosen], answers.rows[chosen]
        hidden, points = network.forward(x)
        mined = miner.best(weights, bias, points, N_MINED)
        is_wrong = (mined[:, :, None] != wanted[:, None]).all(axis=2)
        is_wrong &= mined != answers.own_rows[chosen, None]
        if answers.holds:
            is_wrong &= ~answers.holds(chosen.repeat(mined.shape[1]), mined.ravel()).reshape(
                mined.shape
            )

        places = columns.take(np.hstack([wanted, mined]), axis=0) + starts
        costs = np.einsum("ijk->ij", (points @ weights + bias).take(places))
        n_wanted = wanted.shape[1]
        spreads = costs[:, -1] - costs[:, n_wanted + mined.shape[1] // 20]
        scales = SHARPNESS / (spreads + 0.1 * np.median(spreads) + 1e-6)[:, None]
        scores = -scales * costs
        monitor.loss, *slopes = rank_slopes(
            scores[:, :n_wanted], wanted >= 0, scores[:, n_wanted:], is_wrong
        )

        of_costs = (-scales * np.hstack(slopes)).repeat(codes.shape[1])
        sums = np.bincount(places.ravel(), of_costs, n_batch * len(bias))
        of_tables = sums.astype(np.float32).reshape(n_batch, -1)
        of_network = network.backward(x, hidden, of_tables @ weights.T)
        share = falling_rate(step, n_steps)
        adam.step(
            [points.T @ of_tables, of_tables.sum(axis=0), *of_network], [share * r for r in rates]
        )


def trained(
    start: Tables,
    codes: Array,
    answers: Answers,
    error: float,
    n_steps: int,
    rng: np.random.Generator,
) -> Tables:
    """Tables for the rows' own distances start out good, and stay unless training beats them."""
    tables, order = copy.deepcopy(start), rng.permutation(len(answers.queries))
    n_held_out = min(MAX_HELD_OUT, int(HELD_OUT_SHARE * len(order))) * answers.are_nearest
    if not n_held_out:
        _train(tables, codes, answers, error, n_steps, rng)
        return tables
    held_out, used = order[:n_held_out], order[n_held_out:]
    _train(
        tables,
        codes,
        Answers(answers.queries[used], answers.rows[used], answers.own_rows[used]),
        error,
        n_steps,
        rng,
    )

    def recall(own: Tables) -> int:
        points = own.network.forward(answers.queries[held_out])[1]
        return Miner(codes).n_found(own.weights, own.bias, points, answers.rows[held_out])

    return max(tables, start, key=recall)

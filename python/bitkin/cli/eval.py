"""Compare indexes and hashers on your own file: recall, speed and size, against exact search.

Some rows are held out as queries. For a hasher, true_in_first_100 is the share of the true
neighbours among the first 100 rows by Hamming rank, and label_map scores that ranking by the
file's labels. Hashers that can learn from labels are trained on those of the stored rows.
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

import bitkin
from bitkin._utils.checks import check_count
from bitkin._utils.extras import require
from bitkin._utils.metrics import CODE_METRICS, JACCARD, TANIMOTO
from bitkin.cli import indexes
from bitkin.cli.inputs import add_reading_arguments, blaming, codes_of, read_rows
from bitkin.cli.output import add_output_arguments, check_not_an_input, check_output, write
from bitkin.evaluation.comparison import RECALLS, Trial, compare
from bitkin.evaluation.plots import plot_comparison
from bitkin.file.atomic import check_writable, replacing
from bitkin.index.base import Index
from bitkin.io.rows import Rows

EXAMPLE = "  bitkin eval embeddings.npy --metric cosine --hashers ITQ:64 PCAHash:64 --plot eval.png"
N_QUERIES = 1000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    indexes.add_metric_argument(parser)
    parser.add_argument(
        "--hashers",
        nargs="*",
        default=["SimHash:128", "ITQ:128"],
        metavar="NAME:BITS",
        help="default: SimHash:128 ITQ:128",
    )
    parser.add_argument("--lsh", action="store_true", help="also try LSHIndex, under l2")
    parser.add_argument("-k", type=int, default=10, help="neighbours a query (default: 10)")
    parser.add_argument("--recalls", nargs="+", type=float, default=RECALLS, metavar="RECALL")
    parser.add_argument(
        "--rows", type=int, default=200_000, help="use a sample of this many (default: 200000)"
    )
    parser.add_argument(
        "--plot", metavar="FILE", help="draw speed against recall: .png, .svg or .pdf"
    )
    add_output_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    from tqdm import tqdm

    check_output(arguments, [arguments.file])
    if arguments.plot:
        figure = require("matplotlib.figure", "plot", "--plot").Figure(layout="constrained")
        if Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{arguments.plot} must end in .png, .svg or .pdf")
        check_not_an_input(arguments.plot, [arguments.file])
        check_writable(arguments.plot)
    rows = read_rows(arguments.file, arguments)
    with blaming(arguments.file):
        metric = indexes.metric_of(rows, arguments.metric)
        metric = TANIMOTO.name if metric == JACCARD.name else metric  # sets are compared as codes
        if metric == "l1":
            raise ValueError("eval compares indexes under l2, cosine or ip")
        candidates = _candidates(rows, metric, arguments)
        data = codes_of(rows, arguments.bits)[0] if metric in CODE_METRICS else rows.data
        stored, held_out = _split(len(rows), check_count("--rows", arguments.rows))
        labels = [None if rows.labels is None else rows.labels[at] for at in (stored, held_out)]
        print(f"{len(stored):,} rows, {len(held_out):,} queries, {metric}", file=sys.stderr)
        running = compare(
            candidates,
            data[stored],
            data[held_out],
            k=arguments.k,
            recalls=arguments.recalls,
            labels=labels[0],
            query_labels=labels[1],
        )
        trials = list(tqdm(running, "measuring", unit="trial", disable=None, leave=False))
    if arguments.plot:
        plot_comparison(trials, figure.subplots())
        with replacing(arguments.plot) as file:
            figure.savefig(file, format=Path(arguments.plot).suffix[1:].lower())
    write([_columns(trials)], arguments)


def _candidates(rows: Rows, metric: str, arguments: Namespace) -> dict[str, Index[Any]]:
    default = indexes.new_index(rows, metric, arguments.bits)
    candidates = (
        {}
        if isinstance(default, bitkin.HashIndex) and arguments.hashers
        else {default.kind: default}
    )
    if metric not in CODE_METRICS:
        for text in arguments.hashers:
            candidates[text] = bitkin.HashIndex(indexes.new_hasher(text), metric, rescore=True)
    if arguments.lsh:
        if metric != "l2":
            raise ValueError(f"--lsh needs --metric l2, not {metric}")
        candidates["LSHIndex"] = bitkin.LSHIndex()
    return candidates


def _split(n_rows: int, max_rows: int) -> tuple[Any, Any]:
    if n_rows < 20:
        raise ValueError(f"it has {n_rows} rows, and eval needs at least 20")
    n_queries = min(N_QUERIES, n_rows // 10)
    chosen = np.random.default_rng(0).choice(
        n_rows, min(n_rows, max_rows + n_queries), replace=False
    )
    return np.sort(chosen[n_queries:]), np.sort(chosen[:n_queries])


def _columns(trials: list[Trial]) -> dict[str, Any]:
    names, *columns = zip(*trials, strict=True)
    table: dict[str, Any] = {"index": list(names)}
    for heading, column in zip(Trial._fields[1:], columns, strict=True):
        if any(value is not None for value in column):
            table[heading] = np.array([np.nan if v is None else float(f"{v:.4g}") for v in column])
    return table

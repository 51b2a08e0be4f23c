"""What `build`, `add`, `search` and `info` do for a collection."""

import json
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bitkin._utils.matrices import Array, as_matrix, check_features, check_values
from bitkin._utils.memory import pageable
from bitkin._utils.metrics import VECTOR_METRICS
from bitkin._utils.progress import with_progress
from bitkin.cli.inputs import blaming, check_nothing_to_read, holds_codes, read_rows
from bitkin.cli.output import Batch, write
from bitkin.collection.collection import Collection
from bitkin.collection.queries import dense_rows
from bitkin.collection.values import TEXT
from bitkin.file.atomic import creating
from bitkin.io.other_columns import OtherColumns, misspelled
from bitkin.io.roles import Field, find
from bitkin.io.rows import Rows

KEY_HEADINGS = "key", "id", "_id", "uuid", "name"
BATCH_HITS = 1 << 14


def add_text_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        metavar="COLUMN",
        help="for a collection, the column to search by words (default: one headed text)",
    )


def refuse_options(arguments: Namespace, options: str, reason: str) -> None:
    for option in options.split():
        if (value := getattr(arguments, option)) is not None and value is not False:
            raise ValueError(f"--{option.replace('_', '-')} {reason}")


class Records(NamedTuple):
    keys: list[str]
    vectors: Array
    fields: list[dict[str, Any]]
    texts: list[Any]
    metric: str | None


def _vectors(rows: Rows) -> Array:
    if holds_codes(rows):
        raise ValueError("it holds hashes, and a collection holds vectors")
    check_values(as_matrix(rows.data), "it")
    vectors = dense_rows(rows.data, 0, "it")[0]
    # Columns such as x0, x1, ... go in order of their numbers, so that all files agree.
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", name) for name in rows.conventions.get("columns", [])]
    numbered = [part for part in parts if part]
    if len(numbered) == len(parts) and len({(part[1], part[3]) for part in numbered}) == 1:
        numbers = [int(part[2]) for part in numbered]
        return vectors if numbers == sorted(numbers) else vectors[:, np.argsort(numbers)]
    return vectors


def _heading(others: OtherColumns, given: str) -> str:
    return find([Field(at, name, "text") for at, name in enumerate(others.values)], given).heading


def _key_heading(others: OtherColumns, arguments: Namespace) -> str | None:
    if arguments.names_file or arguments.names is False or arguments.renumber:
        return None
    if isinstance(arguments.names, str):
        return next((h for h in others.values if h.lower() == arguments.names.lower()), None)
    return next((h for name in KEY_HEADINGS for h in others.values if h.lower() == name), None)


def _keys(column: list[Any], heading: str) -> list[str]:
    if (row := next((at for at, key in enumerate(column) if key is None), None)) is not None:
        raise ValueError(f"row {row} has no key in column {heading!r}")
    if len(set(map(str, column))) < len(column):
        raise ValueError(
            f"column {heading!r} has repeats, so it cannot be the keys; name another with --names, "
            "or pass --renumber"
        )
    return [key.hex() if isinstance(key, bytes) else str(key) for key in column]


def _read(path: str, arguments: Namespace, kinds: dict[str, list[str]]) -> Records:
    rows = read_rows(path, arguments, other_columns=True)
    with blaming(path):
        others = rows.other_columns or OtherColumns({})
        key = _key_heading(others, arguments)
        if key is not None:
            keys = _keys(others.as_text(key), key)
        elif (arguments.names or arguments.names_file or not others.values) and rows.read_names:
            keys = rows.names or []
        else:
            keys = [f"{Path(path).name}:{row}" for row in range(len(rows))]
        text = next((heading for heading in others.values if heading.lower() == "text"), None)
        text = _heading(others, arguments.text) if arguments.text else text
        # Postcodes stay text in a later file, even if none of its own starts with a zero.
        columns = {
            heading: others.as_text(heading)
            if TEXT in kinds.get(heading, ())
            else others.typed(heading)
            for heading in others.values
            if heading not in (key, text)
        }
        for heading, column in columns.items():
            if others.decimal and heading not in kinds and (cell := misspelled(column)):
                print(
                    f"{path}: column {heading!r} is kept as text, and compares as text, since "
                    f"{cell!r} is not a plain number or a date like 2024-01-31",
                    file=sys.stderr,
                )
        if rows.labels is not None and not others.values:
            columns["label"] = rows.labels.tolist()
        fields = [
            {name: column[row] for name, column in columns.items() if column[row] is not None}
            for row in range(len(rows))
        ]
        texts = [None] * len(rows) if text is None else others.as_text(text)
        return Records(keys, _vectors(rows), fields, texts, rows.metric)


def _read_all(arguments: Namespace, kinds: dict[str, list[str]]) -> Records:
    if arguments.renumber and (arguments.names or arguments.names_file):
        raise ValueError("--renumber makes the keys, so it cannot go with --names or --names-file")
    parts = [_read(path, arguments, kinds) for path in arguments.files]
    if len(parts) == 1:
        return parts[0]
    vectors = [part.vectors for part in parts]
    for path, own in zip(arguments.files, vectors, strict=True):
        check_features(own, vectors[0].shape[1], arguments.files[0], path)
    shape = sum(map(len, vectors)), vectors[0].shape[1]
    return Records(
        [key for part in parts for key in part.keys],
        np.concatenate(vectors, out=pageable(shape, np.result_type(*vectors), vectors)),
        [record for part in parts for record in part.fields],
        [text for part in parts for text in part.texts],
        parts[0].metric,
    )


def _summary(collection: Collection, path: str) -> str:
    return f"{path}: Collection(metric={collection.metric!r}) of {len(collection):,} records"


def build(arguments: Namespace) -> None:
    refuse_options(arguments, "hasher force", "does not apply to a collection")
    if os.path.lexists(arguments.output):
        raise ValueError(f"{arguments.output} exists; use bitkin add, or delete it first")
    with creating(arguments.output) as folder:
        records = _read_all(arguments, {})
        if (metric := arguments.metric or records.metric) not in (None, *VECTOR_METRICS):
            raise ValueError(f"a collection's --metric is l2, cosine or ip, not {metric}")
        with Collection(folder, metric, recall=arguments.recall, store=arguments.store) as new:
            new.add(*records[:4])
            summary = _summary(new, arguments.output)
    print(summary, file=sys.stderr)


def add(arguments: Namespace) -> None:
    with Collection(arguments.index) as collection:
        records = _read_all(arguments, collection.field_kinds)
        (collection.upsert if arguments.replace else collection.add)(*records[:4])
        print(_summary(collection, arguments.index), file=sys.stderr)


def _parsed_filter(text: str | None) -> Any:
    try:
        where = {} if text is None else json.loads(text)
    except ValueError as error:
        raise ValueError(f"--where takes JSON, such as '{{\"year\": 2020}}': {error}") from None
    if not isinstance(where, dict):
        raise ValueError("--where takes one JSON object, such as '{\"year\": 2020}'")
    return where


def search(arguments: Namespace) -> None:
    refuse_options(arguments, "id radius", "does not apply to a collection")
    if arguments.queries and arguments.name:
        raise ValueError("give either a file of queries, or --name")
    where, names, vectors = _parsed_filter(arguments.where), None, None
    with Collection(arguments.index) as collection:
        if arguments.queries:
            rows = read_rows(arguments.queries, arguments)
            with blaming(arguments.queries):
                vectors, names = _vectors(rows), rows.names
        elif names := arguments.name:
            check_nothing_to_read(arguments)
            if None in (stored := collection.get(names)):
                raise KeyError(f"no record has the key {names[stored.index(None)]!r}")
            vectors = np.stack([record.vector for record in stored])
        elif arguments.text is None:
            raise ValueError("give a file of queries, --name or --text")
        write(_results(collection, vectors, names, where, arguments), arguments)


def _results(
    collection: Collection, vectors: Array | None, names: Any, where: Any, arguments: Namespace
) -> Iterator[Batch]:
    n_queries, step = 1 if vectors is None else len(vectors), 1 + BATCH_HITS // max(arguments.k, 1)
    blocks = (slice(at, min(at + step, n_queries)) for at in range(0, max(n_queries, 1), step))
    options = {
        "group_by": arguments.group_by,
        "recall": arguments.recall,
        "n_threads": arguments.threads,
    }
    for block in with_progress(blocks, n_queries, "searching", min_rows=2):
        some, text = (
            (None, [arguments.text]) if vectors is None else (vectors[block], arguments.text)
        )
        found = collection.search(some, arguments.k, where, text, **options)
        hits, counts = [hit for own in found for hit in own], list(map(len, found))
        batch: Batch = {"query": np.arange(block.start, block.stop).repeat(counts)}
        if names is not None:
            batch["query_name"] = np.array(names[block], object).repeat(counts).tolist()
        yield batch | {
            "rank": np.array([rank for count in counts for rank in range(1, count + 1)], int),
            "key": [hit.key for hit in hits],
            "distance": np.array([hit.distance for hit in hits], np.float32),
            "fields": [_as_json(hit.fields) for hit in hits],
            "text": [hit.text for hit in hits],
        }


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, float) and not np.isfinite(value):
        return None
    if isinstance(value, str | int | float | None):
        return value
    return value.hex() if isinstance(value, bytes) else getattr(value, "isoformat", value.__str__)()


def facts(path: str) -> dict[str, Any]:
    with Collection(path) as collection:
        return {
            "kind": "Collection",
            "rows": len(collection),
            **{
                name: getattr(collection, name)
                for name in ("metric", "n_features", "recall", "store")
            },
            "fields": collection.field_kinds,
            "bytes": sum(file.stat().st_size for file in collection.path.iterdir()),
        }

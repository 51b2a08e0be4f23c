"""Which columns are read as what, in every format of table."""

import datetime
import decimal
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import bitkin

X = (np.random.default_rng(0).integers(-999, 999, (6, 12)) / 8 + 1 / 16).astype(np.float32)
LISTS = X.tolist()
TEXT = ["red kettle", "blue bicycle", "garden gate", "old violin", "river stone", "paper lantern"]
PAGE = [1, 1, 2, 2, 3, 3]
SCORE = [0.5, 0.25, 0.75, 0.5, 0.125, 1.5]
HEX = [f"{n * 0x9E3779B97F4A7C15 % 2**64:016x}" for n in range(1, 7)]
SAVE = {
    "csv": lambda path, columns: pd.DataFrame(columns).to_csv(path, index=False),
    "tsv": lambda path, columns: pd.DataFrame(columns).to_csv(path, sep="\t"),
    "jsonl": lambda path, columns: pd.DataFrame(columns).to_json(
        path, orient="records", lines=True
    ),
    "parquet": lambda path, columns: parquet.write_table(pa.table(columns), path),
    "arrow": lambda path, columns: feather.write_feather(pa.table(columns), path),
}
TYPED = ["parquet", "arrow"]


@pytest.fixture(params=SAVE)
def read(tmp_path, request):
    def read(columns, /, **options):
        SAVE[request.param](path := tmp_path / f"x.{request.param}", columns)
        return bitkin.read(path, **options)

    return read


def series(stem):
    return {f"{stem}{j}": X[:, j] for j in range(12)}


SPELLINGS = {
    "list": lambda x: x.tolist(),
    "nested": lambda x: [x.tolist()],
    "NumPy scalars": lambda x: str(list(x)),
    "NumPy's str": str,
    "NumPy's repr": repr,
    "tensor": lambda x: f"tensor({[x.tolist()]}, device='cuda:0')",
    "tuple": lambda x: str(tuple(x.tolist())),
    "Postgres": lambda x: "{" + ",".join(map(str, x)) + "}",
    **{f"bare {mark!r}": lambda x, m=mark: m.join(map(str, x)) for mark in [*",;| ", ", "]},
    "decimal commas": lambda x: "|".join(map(str, x)).replace(".", ","),
}


@pytest.mark.parametrize("heading", ["embedding", "adaEmbedding_v2", "values"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_vector_in_a_cell(read, heading, spelling):
    rows = read({"text": TEXT, "page": PAGE, heading: list(map(SPELLINGS[spelling], X))})
    np.testing.assert_array_equal(rows.data, X)
    assert rows.names == TEXT


@pytest.mark.parametrize(
    "columns",
    [
        {"n_tokens": [7, 9, 7, 8, 11, 6], "tokens": PAGE, "embeddings": LISTS},
        {"bbox": [[1, 2, 3, 4]] * 6, "content_hash": HEX, "vector": LISTS},
        {"embedding_model": ["ada"] * 6, "embedding_error": [None] * 6, "embedding": LISTS},
        {"label": [[1, 2]] * 6, "input_ids": [[5, 6]] * 6, "v": LISTS},
        {"lat": SCORE, "lon": SCORE, "v": [*map(str, LISTS[:3]), *(str(list(x)) for x in X[3:])]},
        {"length": PAGE, "share": SCORE, **series("emb_")},
        {"length": PAGE, "share": SCORE, **series("d")},
        {"score1": SCORE, "score2": SCORE, "hash": HEX, **series("embedding.")},
        {"id": HEX, **dict(zip("abcdefghijkl", X.T, strict=True))},
    ],
    ids=lambda columns: "-".join([*columns][:3]),
)
def test_headings_and_types_find_the_vectors(read, columns):
    rows = read({"text": TEXT, **columns})
    np.testing.assert_array_equal(rows.data, X)
    assert rows.names == (HEX if "id" in columns else TEXT)


@pytest.mark.parametrize(
    "cells",
    [
        [None] * 6,
        [np.nan] * 6,
        ["zczMPc3MTD4="] * 6,
        ["<Tensor at 0x7f>"] * 6,
        ["[0.1 0.2 ... 0.8 0.9]"] * 6,
        ["[0.1, 0.2, 0."] * 6,
        [[x, x] for x in LISTS],
        [{"indices": [1], "values": [0.5]}] * 6,
        [*LISTS[:5], None],
        [*LISTS[:5], [0.5]],
        [[None, *x] for x in LISTS],
    ],
    ids=lambda cells: str(cells[-1])[:16],
)
@pytest.mark.parametrize("heading", ["vector", "embedding_ada"])
def test_vectors_that_cannot_be_parsed_are_never_skipped(read, heading, cells):
    with pytest.raises(ValueError, match=heading):
        read({"text": TEXT, "page": PAGE, "md5": HEX, heading: cells})


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ({"page": PAGE}, "'page'"),
        ({"score": SCORE}, "'score'"),
        ({"page": PAGE, "n_tokens": PAGE}, "'page', 'n_tokens'"),
        ({"page": PAGE, "lat": SCORE, "lon": SCORE}, "'page'.*columns=lat:lon"),
        ({"title_vector": LISTS, "body_vector": LISTS}, "title_vector or columns=body_vector"),
        ({"phash": HEX, "bbox": [[1, 2, 3, 4]] * 6}, "phash or columns=bbox"),
        ({"phone": ["1 555 1234"] * 6, "lat": SCORE, "lon": SCORE}, "phone or columns=lat:lon"),
        ({"pc1": SCORE, "pc2": SCORE, "w": SCORE, "h": SCORE}, "pc1:pc2 or columns=w:h"),
        (series("a") | series("b"), "a0:a11 or columns=b0:b11"),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, columns, named):
    with pytest.raises(ValueError, match=named) as error:
        read({"text": TEXT, **columns})
    choice = re.search(r"columns=(\S+)", str(error.value))[1]
    assert read({"text": TEXT, **columns}, columns=choice).names == TEXT


@pytest.mark.parametrize("n_bits", [None, 64])
def test_strings_of_zeros_and_ones(read, n_bits):
    rows = read({"path": TEXT, "hash": [f"{int(text, 16):064b}" for text in HEX]}, n_bits=n_bits)
    assert ([code.tobytes().hex() for code in rows.data], rows.n_bits) == (HEX, 64)


@pytest.mark.parametrize("read", TYPED, indirect=True)
def test_unused_columns_of_any_type(read):
    odd = {
        "meta": [{"page": page} for page in PAGE],
        "image": [b"\xff\xd8"] * 6,
        "title": [["a", "b"]] * 6,
        "category": [{"a": 1}] * 6,
        "when": [datetime.datetime(2026, 1, 1)] * 6,
        "price": [decimal.Decimal("1.5")] * 6,
        "half": pa.array(np.ones(6, np.float16)),
        "map": pa.array([[("a", 1)]] * 6, pa.map_(pa.string(), pa.int8())),
        "nothing": pa.nulls(6),
    }
    rows = read({**odd, "text": pa.array(TEXT).dictionary_encode(), "v": LISTS})
    assert (rows.data.tolist(), rows.names, rows.labels) == (LISTS, TEXT, None)
    with pytest.raises(ValueError, match="'meta' holds struct"):
        read({**odd, "v": LISTS}, names="meta")


@pytest.mark.parametrize("read", TYPED, indirect=True)
@pytest.mark.parametrize(
    "column",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pa.FixedSizeListArray.from_arrays(np.float16(X).ravel(), 12),
        pa.array(LISTS, pa.large_list(pa.float64())),
    ],
    ids=["tensor", "float16", "large"],
)
def test_arrow_types_of_vectors(read, column):
    ids = pa.array([bytes([255, n] * 8) for n in range(6)], pa.binary(16))
    rows = read({"id": ids, "embedding": column})
    assert (rows.data.tolist(), rows.names[1]) == (LISTS, "ff01" * 8)
    assert read({key: np.float16(x) for key, x in series("x").items()}).data.tolist() == LISTS


@pytest.mark.parametrize("read", TYPED, indirect=True)
@pytest.mark.parametrize("heading", ["embedding", "blob"])
def test_bytes_may_be_numbers_or_codes(read, heading):
    columns = {"text": TEXT, heading: [x.tobytes() for x in X]}
    with pytest.raises(ValueError, match=f"'{heading}' holds bytes.*dtype=float32.*n_bits"):
        read(columns)
    assert read(columns, dtype="float32").data.tolist() == LISTS
    assert read(columns, n_bits=384).data.tobytes() == X.tobytes()
    with pytest.raises(ValueError, match="row 1, column 'hash' has 1 bytes"):
        read({"hash": [b"ab", b"c", b"def"]})


@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream", "write_parquet", "write_json"])
def test_what_polars_writes(tmp_path, write):
    getattr(pl.DataFrame({"text": TEXT, "embedding": X}), write)(tmp_path / "rows")
    rows = bitkin.read(tmp_path / "rows")
    assert (rows.data.tolist(), rows.names) == (LISTS, TEXT)


def test_a_folder_of_parts(tmp_path):
    table = pa.table({"text": TEXT, "embedding": LISTS})
    (tmp_path / "day=2").mkdir()
    parts = {"0": table[:0], "2": table[:3], "10": table[3:5], "day=2/0": table[5:], "_tmp": table}
    for name, part in parts.items():
        parquet.write_table(part, tmp_path / f"{name}.parquet")
    (tmp_path / "_SUCCESS").touch()
    rows = bitkin.read(tmp_path)
    assert (rows.data.tolist(), rows.names) == (LISTS, TEXT)
    parquet.write_table(table.select(["text"]), tmp_path / "3.parquet")
    with pytest.raises(ValueError, match=r"3.parquet and 2.parquet differ in column 'embedding'"):
        bitkin.read(tmp_path)


RECORDS = [{"text": text, "embedding": x} for text, x in zip(TEXT, LISTS, strict=True)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("document", "names"),
    [
        (LISTS, None),
        (RECORDS, TEXT),
        ([{"a": 0.5, "b": 1.5, "_source": record} for record in RECORDS], None),
        ({"object": "list", "data": RECORDS, "usage": {"tokens": 9}}, TEXT),
        ({"documents": TEXT, "embeddings": LISTS, "included": ["embeddings"], "uris": None}, TEXT),
        (dict(zip(TEXT, LISTS, strict=True)), TEXT),
        (dict(zip("abcdef", RECORDS, strict=True)), list("abcdef")),
        (pd.DataFrame(RECORDS).to_dict(), TEXT),
    ],
)
def test_json_documents(tmp_path, document, names, indent):
    (tmp_path / "rows").write_text(json.dumps(document, indent=indent))
    rows = bitkin.read(tmp_path / "rows")
    assert (rows.data.tolist(), rows.names) == (LISTS, names)


def test_json_of_one_row_or_of_several_lists(tmp_path):
    for document in LISTS[0], RECORDS[0], {"id": 1, "values": LISTS[0], "meta": {"a": 1}}:
        (path := tmp_path / "x.json").write_text(json.dumps(document))
        assert bitkin.read(path).data.tolist() == LISTS[:1]
    path.write_text(json.dumps({"train": RECORDS, "test": RECORDS[:2]}))
    with pytest.raises(ValueError, match="train, test; choose one with key="):
        bitkin.read(path)
    assert bitkin.read(path, key="test").data.tolist() == LISTS[:2]


@pytest.mark.parametrize("n_copies", [1, 30])
def test_json_lines(tmp_path, monkeypatch, n_copies):
    def read(values):
        (tmp_path / "x.txt").write_text("".join(json.dumps(value) + "\n" for value in values))
        return bitkin.read(tmp_path / "x.txt")

    assert read(LISTS * n_copies).data.tolist() == LISTS * n_copies
    records = [{"meta": [1, "a", {}][n % 3], **r} for n, r in enumerate(RECORDS * n_copies)]
    assert read([*records, RECORDS[0] | {"text": 7}]).names == [*TEXT * n_copies, "7"]
    with pytest.raises(ValueError, match=f"row {6 * n_copies}, column 'embedding' has no"):
        read([*records, {"text": "a"}])
    if n_copies > 1:  # Arrow parses these alone
        monkeypatch.delattr("bitkin.io.records._values")
    rows = read(records)
    assert (rows.data.tolist(), rows.names) == (LISTS * n_copies, TEXT * n_copies)

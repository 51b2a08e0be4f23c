"""Seeded fuzzers for the loader and the readers. The tests run a few rounds of each.

`python tests/faults/fuzzing.py loader|readers FIRST_SEED N_SEEDS` runs more, as under a sanitizer.
Any exception that escapes is a fault, and its seed repeats it.
"""

import copy
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import bitkin
import truth
from bitkin.file import archive

SCALARS = [None, True, -1, 0, 1, 7, 33, 2**31, 2**40, 2**64, -(2**63), 0.5, 1e300, "", "l2", "x"]
SCALARS += [float("nan"), "planes", "cells", "os.system", [], {}, [1], {"$foreign": "hasher"}]
TOKENS = [b",", b";", b"\t", b" ", b"\n", b"\r", b'"', b"#", b":", b"[", b"]", b"-", b".", b"0x"]
TOKENS += [
    b"0",
    b"e999",
    b"nan",
    b"9" * 30,
    b"\xff" * 4,
    b"\0" * 4,
    b"id",
    b"hash",
    "\u0663".encode(),
]
OWN_READERS = ["x.npy", "x.fvecs", "x.bvecs", "x.fbin", "x.csv", "glove.txt", "words.txt"]
OWN_READERS += [
    "words.bin",
    "x.svm",
    "hex.txt",
    "x.fps",
    "x.npz",
    "sparse.npz",
    "x.json",
    "x.jsonl",
]
TABLES = [
    b"A title\n\npath;hash;size\na b;8f373714acfcf4d0;5\nc;0x1f373714acfcf4d1;6\n",
    b'id,label,embedding\n1,cat,"[0.5, 1.5]"\n2,dog,"[2.5, 3]"\n',
    b'text,page,vector\na,1,"[np.float32(0.5), np.float32(1)]"\nb,2,"array([[2.5, 3]])"\n',
    b'{"ids": ["a", "b"], "embeddings": [[0.5, 1], [2, 3]], "meta": {"n": [{"a": 1}]}}',
    b'{"id": 7, "label": "a", "hash": "ff00"}\n' * 120,
    b"x0\tx1\tdoc_id\n0,5\t1,25\t7\n2,5\t3\t8\n",
    b"-8131190293486963504\n15541114473477329\n",
    b"1,2 qid:3 1:0.5 7:1 # note\n 2:1\n",
]


@cache
def saved_indexes():
    """Rows, and the saved state of an index of them: every kind, as released and as trained."""
    tests, found = Path(__file__).parents[1], []
    paths = [*sorted(tests.glob("format_1/*.bitkin")), tests / "format_3" / "code_lists.bitkin"]
    paths += [tests / "format_3" / f"{name}.bitkin" for name in ("text", "additive")]
    with_short_codes = bitkin.LSHIndex(n_tables=2)
    with_short_codes.add(truth.clustered_rows(np.random.default_rng(0), 500, 40, 1, rank=8))
    assert with_short_codes.state.model.router.short_code
    for index in [*map(bitkin.load, paths), with_short_codes]:
        rows = index.rows(index.ids[:40])
        index.add(rows, names=["a name"] * len(index.ids[:40]))
        found.append((rows, index.__getstate__()))
    return found


def places(node):
    """Every (container, key) in a tree."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def as_tree(value):
    if isinstance(value, dict):
        return {key: as_tree(item) for key, item in value.items()}
    return [as_tree(item) for item in value] if isinstance(value, list | tuple) else value


def mutated_array(array, rng):
    array, choice = np.array(array), rng.integers(8)
    if choice < 4 and array.size and array.dtype.kind in "iuf":
        raw = array.reshape(-1)
        extremes = [np.nan, np.inf, -3e38, 0] if array.dtype.kind == "f" else [-1, 0, 2**31 - 1, 5]
        at = rng.integers(raw.size, size=1) if choice < 3 else slice(None)
        with np.errstate(all="ignore"):
            raw[at] = np.array(rng.choice(extremes)).astype(array.dtype)
        return array
    array = np.atleast_1d(array)
    with np.errstate(all="ignore"):
        others = (
            array[:-1],
            array[..., :0],
            array.T,
            array.astype(rng.choice(["u1", "f8", "i8", ">f4"])),
        )
    return others[choice % 4]


def fuzz_loader(seed, folder):
    """With valid checksums, a file is refused (True) or gives an index that cannot crash."""
    rng = np.random.default_rng(seed)
    rows, state = saved_indexes()[seed % len(saved_indexes())]
    state = as_tree(state)
    for _ in range(rng.integers(1, 3)):
        options = list(places(state))
        node, key = options[rng.integers(len(options))]
        if isinstance(node[key], np.ndarray) and rng.random() < 0.9:
            node[key] = mutated_array(node[key], rng)
        elif type(node[key]) is int and rng.random() < 0.4:
            node[key] += int(rng.choice([-1, 1, 8, node[key]]))
        elif rng.random() < 0.15:
            del node[key]
        else:
            node[key] = copy.copy(SCALARS[rng.integers(len(SCALARS))])
    archive.write(path := folder / "fuzzed.bitkin", state)
    try:
        index = bitkin.load(path, mmap=bool(rng.integers(2)))
    except bitkin.CorruptIndexError, archive.CannotLoad:
        return True
    ids = index.ids
    assert len(set(ids.tolist())) == len(ids) == len(index)
    for use in (
        lambda: index.search(rows[:9], 5),
        lambda: index.search(rows[:1], 200, allow=ids[::2]),
        lambda: index.range_search(rows[:2], 0.5),
        lambda: (index.names(ids), index.rows(ids)),
        lambda: (index.add(rows), index.remove(ids[:20]), index.search(rows[:2]), index.save(path)),
    ):
        # Learned values can be nonsense and still possible, such as NaN in a matrix.
        with suppress(ValueError), np.errstate(all="ignore"):
            use()
    return False


@cache
def clean_files():
    from file_examples import WRITERS, example_rows

    with tempfile.TemporaryDirectory() as folder:
        for name in OWN_READERS:
            WRITERS[name](Path(folder) / name, example_rows(5))
        files = [(name, (Path(folder) / name).read_bytes()) for name in OWN_READERS]
    return files + [("table.txt", table) for table in TABLES]


def check_read(name, contents, folder):
    """A file is read, or refused with ValueError. True if refused."""
    (path := folder / name).unlink(missing_ok=True)
    path.write_bytes(contents)
    try:
        rows = bitkin.read(path)
        assert rows.names is None or len(rows.names) == len(rows)
    except ValueError as error:
        assert name in str(error), error  # noqa: PT017
        return True
    return False


def fuzz_readers(seed, folder):
    rng = np.random.default_rng(seed)
    name, clean = clean_files()[seed % len(clean_files())]
    contents = bytearray(clean)
    for _ in range(rng.integers(1, 5)):
        at, length, choice = rng.integers(len(contents) + 1), rng.geometric(0.2), rng.integers(5)
        if choice == 0:
            contents[at : at + 1] = rng.bytes(1)
        elif choice == 1:
            del contents[at : at + length ** rng.integers(1, 4)]
        elif choice == 2:
            contents[at:at] = contents[at - length : at] * rng.integers(1, 40)
        else:
            contents[at : at + (choice == 3)] = TOKENS[rng.integers(len(TOKENS))]
    return check_read(name, bytes(contents), folder)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    fuzz, first, count = globals()[f"fuzz_{sys.argv[1]}"], *map(int, sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(first, first + count):
            print(seed, end="\r", flush=True)  # a crash leaves its seed in view
            fuzz(seed, Path(scratch))
    print(f"{count} seeds passed")

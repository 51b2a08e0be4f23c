"""The commands, against the Python API and brute force."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import dump_svmlight_file

import bitkin
import truth
from bitkin.cli.main import COMMANDS, FLAGS, main
from bitkin.cli.output import spreadsheet_cell
from file_examples import WRITERS, example_rows

BITKIN = [sys.executable, "-m", "bitkin"]
HASHES = "path,hash\na.jpg,ff00ff00ff00ff00\nb.jpg,0f0f0f0f0f0f0f0f\n=c.jpg,ff00ff00ff00ff03\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Returns the printed table, or with `fails`, the error."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        status = main(line.split())
        out, error = capfd.readouterr()
        assert status == fails, error
        if not fails:
            return (
                out if "--to" in line or "info" in line else list(csv.DictReader(io.StringIO(out)))
            )
        assert (out, error.count("\n")) == ("", 1)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return error

    return run


def column(rows, heading, kind=int):
    return [kind(row[heading]) for row in rows]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_builds_adds_and_searches(run, tmp_path, name):
    X = example_rows()
    WRITERS[name](tmp_path / name, X)
    metric = {"hex.txt": "hamming", "x.faiss": "hamming", "x.fps": "tanimoto"}.get(name, "l2")
    run(f"build {name} -o x.bitkin" + " --metric l2" * (metric == "l2"))
    run(f"add x.bitkin {name}")
    rows = run(f"search x.bitkin {name} -k 3")
    if metric != "l2":
        X = np.unpackbits(np.uint8(X), axis=1)
    true = cdist(X, X, {"l2": "euclidean", "hamming": "cityblock", "tanimoto": "jaccard"}[metric])
    expected = np.sort(np.hstack([true, true]), axis=1)[:, :3]
    np.testing.assert_allclose(column(rows, "distance", float), expected.ravel(), atol=1e-4)
    assert column(rows, "id")[:2] == [0, 60]
    assert column(rows, "rank")[:4] == [1, 2, 3, 1]
    assert rows[3].get("name", "row1") == rows[3].get("query_name", "row1") == "row1"


def test_each_output_format_holds_the_same_results(run, tmp_path):
    (tmp_path / "h.csv").write_text(HASHES)
    run("build h.csv -o h.bitkin")
    for suffix in ("csv", "jsonl", "parquet"):
        run(f"search h.bitkin --name a.jpg --radius 2 -o out.{suffix}")
    expected = {
        "query": 0,
        "query_name": "a.jpg",
        "rank": 2,
        "id": 2,
        "name": "=c.jpg",
        "distance": 2,
    }
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1]) == expected
    assert pd.read_parquet("out.parquet").to_dict("records")[1] == expected
    assert pd.read_csv("out.csv").to_dict("records")[1] == expected | {"name": "'=c.jpg"}
    table = run("search h.bitkin --id 0 --radius 2 --to table").splitlines()
    assert [line.split() for line in table[::2]] == [
        list(expected),
        list(map(str, expected.values())),
    ]
    assert bitkin.load("h.bitkin").names([2]) == ["=c.jpg"]


@pytest.mark.parametrize(
    "name",
    [
        "=1+1",
        "+1",
        "-a",
        "@SUM(A1)",
        " =1",
        "\tx",
        "007",
        "1e5",
        "12345678901234567",
        "1/2",
        "3.10",
        "50-00-0",
        "MARCH1",
        "2026-01-01T10:00",
        "TRUE",
        "#N/A",
        "'quoted",
        "(5)",
        "10%",
    ],
)
def test_names_that_a_spreadsheet_would_change_stay_text(name):
    assert spreadsheet_cell(name) == "'" + name


@pytest.mark.parametrize(
    "name", ["cat", "a,b", 'say "x"', "a;=1", "two\nlines", "CHEBI:776", "1.jpg", "42", "हु", "may"]
)
def test_other_names_are_written_as_they_are(run, tmp_path, name):
    index = bitkin.BinaryIndex(64)
    index.add([7], names=[name])
    index.save("x.bitkin")
    assert column(run("search x.bitkin --id 0"), "name", str) == [name]
    assert (f'"{name}"' in run("search x.bitkin --id 0 --to csv")) == bool({*name} & {*",;\n"})


def test_dedup(run, tmp_path):
    (tmp_path / "h.csv").write_text(HASHES + "d.jpg,ff00ff00ff00ff0f\n")
    run("build h.csv -o h.bitkin")
    for source in ("h.csv", "h.bitkin"):
        rows = run(f"dedup {source} --radius 2")
        assert rows == [{"id": "2", "name": "'=c.jpg", "kept_id": "0", "kept_name": "a.jpg"}]
    assert column(run("dedup h.csv --radius 2 --method components"), "id") == [2, 3]
    assert column(run("dedup h.csv --radius 2 --method pairs"), "left_id") == [0, 2]
    assert run("dedup h.csv --radius 0 --to csv") == "id,name,kept_id,kept_name\n"


def test_ids_come_from_the_file_and_are_never_silently_replaced(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,x,y\n70,0.5,0.5\n30,9.5,9.5\n")
    (tmp_path / "b.csv").write_text("id,y,x\n30,0.5,1.5\n")
    run("build a.csv -o x.bitkin")
    assert "--replace" in run("add x.bitkin b.csv", fails=True)
    run("add x.bitkin b.csv --replace")
    assert bitkin.load("x.bitkin").rows(30).tolist() == [1.5, 0.5]  # matched by heading
    run("add x.bitkin b.csv --renumber")
    assert bitkin.load("x.bitkin").ids.tolist() == [30, 70, 71]


def test_later_svmlight_files_count_features_as_the_first_did(run, tmp_path):
    dump_svmlight_file(np.eye(4), np.zeros(4), "a.svm", zero_based=True)
    (tmp_path / "q.svm").write_text("0 1:1\n")
    run("build a.svm -o x.bitkin")
    assert column(run("search x.bitkin q.svm -k 1"), "id") == [1]


def test_fps_and_plain_hex_do_not_mix(run, tmp_path):
    for name in ("x.fps", "hex.txt"):
        WRITERS[name](tmp_path / name, example_rows())
    run("build x.fps -o x.bitkin")
    assert "order their bits" in run("search x.bitkin hex.txt", fails=True)


def test_fingerprints_of_two_types_do_not_mix(run, tmp_path):
    for name, kind in ("a", "RDKit-Morgan/1 radius=2"), ("b", "RDKit-Fingerprint/2"):
        (tmp_path / f"{name}.fps").write_text(f"#FPS1\n#type={kind}\n00ff\ta\n")
    run("build a.fps -o x.bitkin")
    assert column(run("search x.bitkin a.fps"), "id") == [0]
    for line in "search x.bitkin b.fps", "add x.bitkin b.fps", "dedup a.fps b.fps --radius 0":
        assert re.search("Fingerprint/2.*Morgan/1 radius=2", run(line, fails=True))


@pytest.mark.parametrize("n_bits", [25, 42, 49])
def test_hex_of_any_length_with_or_without_bits(run, rng, tmp_path, n_bits):
    values = rng.integers(0, 2**n_bits, 9).tolist()
    digits = [f"{value:0{-(-n_bits // 4)}x}\n" for value in values]
    (tmp_path / "h.csv").write_text("hash\n" + "".join(digits))
    true = np.sort([[(a ^ b).bit_count() for b in values] for a in values]).ravel().tolist()
    for built, searched in ("", ""), (f"--bits {n_bits}", ""), (f"--bits {n_bits}",) * 2:
        run(f"build h.csv -o x.bitkin --force {built}")
        assert column(run(f"search x.bitkin h.csv {searched}"), "distance") == true


@pytest.mark.parametrize("dtype", ["i8", "u8", "i1", "u1", "f4", "?"])
def test_zeros_and_ones_are_bits(run, rng, dtype):
    np.save("x.npy", (bits := rng.random((5, 1024)) < 0.03).astype(dtype))
    run("build x.npy -o x.bitkin --metric tanimoto")
    np.testing.assert_array_equal(bitkin.load("x.bitkin").rows(range(5)), np.packbits(bits, axis=1))
    assert column(run("search x.bitkin x.npy -k 1"), "id") == list(range(5))


def test_benchmark_sets_and_unknown_metrics(run):
    with h5py.File("x.h5", "w") as file:
        file.attrs.update(distance="jaccard", dimension=50)
        file["train"], file["size_train"] = [1, 5, 9, 1, 5, 7, 20, 30, 40], [3, 3, 3]
    run("build x.h5 -o x.bitkin")
    assert column(run("search x.bitkin x.h5"), "distance", float)[:3] == [0, 0.5, 1]
    assert column(run("dedup x.h5 --radius 0.5"), "id") == [1]
    with h5py.File("x.h5", "w") as file:
        file["train"], file.attrs["distance"] = np.eye(3), "chamfer"
    assert "'chamfer'" in run("build x.h5 -o y.bitkin", fails=True)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("n.txt", "\ufeffname \r\nb, c\t\r\n  \r\n", ""),
        ("n.txt", "title\nname\n\nb, c", ""),
        ("n.csv", "name\nb, c\n", ""),
        ("n.tsv", "who\tgroup\nname\t1\nb, c\t2\n", ""),
        ("n.csv", ',title\n0,name\n  \n1,"b, c"\n', ""),
        ("n.csv", "title;who\nx;name\ny;b, c\n", "--names who"),
    ],
)
def test_files_of_names(run, tmp_path, name, text, options):
    np.save("x.npy", np.eye(2))
    np.save("y.npy", np.eye(6))
    (tmp_path / name).write_text(text, newline="")
    run(f"build x.npy -o x.bitkin --names-file {name} {options}")
    assert bitkin.load("x.bitkin").names([0, 1]) == ["name", "b, c"]
    assert "there are 6 rows" in run(f"build y.npy -o y.bitkin --names-file {name}", fails=True)


def test_signs_of_embeddings_take_float_queries(run, rng, tmp_path):
    np.save("x.npy", X := rng.standard_normal((200, 20)))
    np.save("q.npy", X[7] + 0.3)
    (tmp_path / "names.txt").write_text("".join(f"doc {n}\r\n" for n in range(200)))
    run("build x.npy -o x.bitkin --codes signs --names-file names.txt")
    best = np.argsort(-np.sign(X) @ (X[7] + 0.3), kind="stable")[:5]
    assert column(run("search x.bitkin q.npy -k 5"), "name", str) == [f"doc {n}" for n in best]


def test_hashers_and_labels(run, rng):
    y = np.arange(400) % 4
    X = sparse.csr_matrix(np.eye(4)[y].repeat(5, axis=1) + (rng.random((400, 20)) < 0.1))
    dump_svmlight_file(X, y, "x.svm")
    run("build x.svm -o x.bitkin --hasher ksh:8")
    assert (y[column(run("search x.bitkin --id 1"), "id")] == 1).all()
    facts = json.loads(run("info x.bitkin --json"))
    assert (facts["kind"], facts["rows"], facts["hasher"]) == ("HashIndex", 400, "KSH(n_bits=8)")


def test_eval_writes_a_table_and_a_plot(run, rng, tmp_path):
    y = rng.integers(0, 5, 3000)
    np.savez("x.npz", X=3 * np.eye(16)[y] + rng.standard_normal((3000, 16)), labels=y)
    rows = run("eval x.npz --hashers ITQ:16 SimHash:4 --recalls 0.9 --lsh --plot x.png")
    assert column(rows, "index", str) == ["exact", "VectorIndex", "ITQ:16", "SimHash:4", "LSHIndex"]
    assert min(column(rows, "recall", float)) > 0.85
    for score in ("true_in_first_100", "label_map"):
        assert float(rows[2][score]) > float(rows[3][score]) > 0
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build missing.csv -o y.bitkin", "missing.csv: No such file"),
        ("build h.csv -o h.bitkin", "exists"),
        ("build h.csv -o h.csv --force", "also an input"),
        ("build h.csv -o no/y.bitkin", "no/y.bitkin: No such file"),
        ("build h.csv -o y.bitkin --metric l2", "holds hashes"),
        ("build h.csv ragged.csv -o h.bitkin --force", "ragged.csv: line 5"),
        ("build bytes.npy -o y.bitkin", "--metric"),
        ("build nan.npy -o y.bitkin", "nan.npy: X has NaN in row 1"),
        ("build nan.npy -o y.bitkin --metric hamming", "--codes"),
        ("build nan.npy -o y.bitkin --hasher Nothing", "ITQ"),
        ("build ids.csv -o y.bitkin", "--names 0"),
        ("build h.csv -o y.bitkin --store int8", "--store is for vectors"),
        ("build h.csv -o y.bitkin --codes signs", "--codes does not apply"),
        ("build bytes.npy -o y.bitkin --codes bytes --metric l2", "--metric l2 does not apply"),
        ("build bytes.npy -o y.bitkin --columns 1:", "does not apply to the format npy"),
        ("build nan.npy -o y.bitkin --bits 64", "not codes of 64 bits"),
        ("build h.csv h.csv -o y.bitkin --names-file ids.csv", "one file"),
        ("search h.bitkin --id 0 --bits 64", "--bits is for a data file"),
        ("info h.bitkin --names path", "--names is for a data file"),
        ("add h.bitkin h.csv bytes.npy", "bytes.npy: codes have 4 bytes"),
        ("add h.csv h.csv", "not a bitkin index"),
        ("search h.bitkin", "queries"),
        ("search h.bitkin --name z.jpg", "no row is named 'z.jpg'"),
        ("search h.bitkin --id 9", "id 9"),
        ("search h.bitkin h.csv -k 0 -o out.csv", "k must be"),
        ("search h.bitkin h.csv -o h.csv", "also an input"),
        ("search h.bitkin h.csv -o out.txt", ".jsonl"),
        ("search h.bitkin nan.npy", "NaN in row 1"),
        ("dedup h.csv --radius 1 --to csv -o h.bitkin", "is an index"),
        ("dedup nan.npy --radius 1", "row"),
        ("eval h.csv", "at least 20"),
        ("info cut.bitkin", "damaged"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(run, tmp_path, line, message):
    (tmp_path / "h.csv").write_text(HASHES)
    (tmp_path / "ragged.csv").write_text(HASHES + "d.jpg\n")
    (tmp_path / "ids.csv").write_text("5,0.5,0.25\n6,1.5,2.5\n")
    np.save("bytes.npy", np.ones((2, 4), np.uint8))
    np.save("nan.npy", [[0.5] * 64, [np.nan] * 64])
    run("build h.csv -o h.bitkin")
    (tmp_path / "cut.bitkin").write_bytes((tmp_path / "h.bitkin").read_bytes()[:-30])
    assert message in run(line, fails=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_a_slip_is_one_line(command, capsys):
    for option, status in ("--help", 0), ("--recal", 2):
        with pytest.raises(SystemExit, match=str(status)):
            main([command, option])
    out, error = capsys.readouterr()
    assert f"example:\n  bitkin {command}" in out
    assert error.count("\n") == 1


def test_concurrent_adds_lose_nothing(run, tmp_path):
    np.save("codes.npy", np.arange(50_000, dtype=np.uint64))
    run("build codes.npy -o x.bitkin")
    adds = [subprocess.Popen([*BITKIN, "add", "x.bitkin", "codes.npy"]) for _ in range(4)]
    assert [add.wait() for add in adds] == [0] * 4
    assert len(bitkin.load("x.bitkin")) == 250_000


def test_pipes_and_terminals(run):
    np.save("codes.npy", np.arange(50_000, dtype=np.uint64))
    run("build codes.npy -o x.bitkin")
    search = " ".join([*BITKIN, "search", "x.bitkin"])
    line = f"echo 0x0000000000000007 | {search} - -k 1; {search} codes.npy | head -1"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    header = "query,rank,id,distance\n"
    assert (done.stdout, done.stderr) == (f"{header}0,1,7,0\n{header}", "")

    screen, terminal = os.openpty()
    subprocess.run(f"{search} --id 7 -k 1", shell=True, stdout=terminal, check=True)
    assert os.read(screen, 999).decode().split() == [*header.strip().split(","), *"0170"]
    os.close(screen), os.close(terminal)


def shell(line):
    done = subprocess.run(line.replace("BITKIN", " ".join(BITKIN)), shell=True, capture_output=True)
    return done.returncode, done.stdout, done.stderr.decode()


def test_closed_streams(run, tmp_path):
    (tmp_path / "h.csv").write_text(HASHES)
    assert shell("BITKIN build h.csv -o x.bitkin >&-")[0] == 0
    message = "bitkin: standard output is closed, so the results cannot be written\n"
    for line in "search x.bitkin h.csv", "info x.bitkin":
        assert shell(f"BITKIN {line} >&-") == (1, b"", message)
    assert shell("BITKIN dedup h.csv --radius 0 2>&-")[:2] == (0, b"id,name,kept_id,kept_name\n")


def test_output_to_a_stream(run, tmp_path):
    np.save("x.npy", np.uint64([7]))
    search, table = "BITKIN search x.bitkin x.npy -o", b"query,rank,id,distance\n0,1,0,0\n"
    assert shell("BITKIN build x.npy -o /dev/stdout | cat > x.bitkin")[0] == 0
    assert shell(f"{search} /dev/stdout") == shell(f"{search} /dev/fd/3 3>&1") == (0, table, "")
    assert shell(f"echo old > log; {search} /dev/stdout >> log; cat log")[1] == b"old\n" + table
    written = shell(f"{search} /dev/stdout --to parquet")[1]
    assert pd.read_parquet(io.BytesIO(written)).to_numpy().tolist() == [[0, 1, 0, 0]]


def test_a_search_imports_no_large_library(run, run_python):
    np.save("x.npy", example_rows())
    run("build x.npy -o x.bitkin")
    script = """
        import sys
        from bitkin.cli.main import main
        main("search x.bitkin x.npy -o out.csv".split())
        print({"scipy", "sklearn", "pyarrow", "pandas", "numpy.random"} & set(sys.modules))"""
    assert run_python(script) == "set()"


def test_tune_saves_a_recall_and_measure_saves_nothing(run, rng, tmp_path, capfd):
    X, Q = np.split(truth.clustered_rows(rng, 10_300, 32), [10_000])
    np.save("rows.npy", X), np.save("queries.npy", Q)
    run("build rows.npy -o index")
    exact = truth.distances(Q, X, "l2")

    def printed_recall(line):
        assert main(line.split()) == 0
        return float(re.match(r"recall@5 +(\S+)", capfd.readouterr().out)[1])

    assert printed_recall("tune index queries.npy --recall 0.99 -k 5") >= 0.99
    saved, index = (tmp_path / "index").read_bytes(), bitkin.load("index")
    assert index.recall == 0.99
    measured = printed_recall("tune index queries.npy --measure -k 5")
    assert measured == pytest.approx(truth.recall(exact, index.search(Q, 5).ids), abs=1e-3)
    assert (tmp_path / "index").read_bytes() == saved
    found = column(run("search index queries.npy -k 5 --recall 1"), "id")
    assert found == truth.nearest(exact, 5)[1].ravel().tolist()

    assert "needs a file of queries" in run("tune index --measure", fails=True)
    assert "at most 1" in run("tune index --recall 95", fails=True)
    (tmp_path / "hashes.csv").write_text(HASHES)
    run("build hashes.csv -o hashes")
    assert "always exact" in run("tune hashes", fails=True)
    assert "always exact" in run("search hashes --id 0 --recall 0.9", fails=True)


def test_codes_are_indexed_and_tuned_to_a_recall(run, rng, capfd):
    X = truth.clustered_rows(rng, 25_200, 128)
    codes, Q = np.split(np.packbits(X.mean(axis=0) < X, axis=1), [25_000])
    np.save("codes.npy", codes)
    Path("queries.txt").write_text("".join(f"{q.tobytes().hex()}\n" for q in Q))
    run("build codes.npy -o index --metric hamming --recall 0.9")
    assert bitkin.load("index").recall == 0.9
    assert main(["tune", "index", "queries.txt", "--recall", "0.99"]) == 0
    assert "rows scanned" in capfd.readouterr().out
    exact = truth.distances(Q, codes, "hamming")
    found = np.reshape(column(run("search index queries.txt"), "id"), (200, 10))
    assert truth.recall(exact, found) >= 0.99
    found = column(run("search index queries.txt --recall 1"), "id")
    assert found == truth.nearest(exact, 10)[1].ravel().tolist()
    assert "'hamming'" in run("build codes.npy -o other --metric tanimoto --recall 0.9", fails=True)


# A file's name and bytes, a command that it makes fail, and the option that the error must name.
RESPELLED = [
    ("x.csv", b"0,1,2\n0.5,1.5,2.5\n3.5,4.5,5.5\n", "info x.csv", "--header or --no-header"),
    ("x.csv", b"1,0.5,1.5\n2,2.5,3.5\n3,4.5,5.5\n", "info x.csv", "--names 0"),
    ("x.csv", b"0.5,1.5,1\n2.5,3.5,0\n4.5,5.5,1\n", "info x.csv", "--labels 2"),
    ("x.csv", b"a,b\nred,green\nblue,pink\n", "info x.csv", "--columns COLUMN"),
    ("x.json", b'{"a": [[0.5, 1]], "b": [[1.5, 2], [3, 4]]}', "info x.json", "--key NAME"),
    ("x.csv", b"name,x,y\ncaf\xe9,0.5,1.5\n", "info x.csv", "--encoding NAME"),
    ("x.csv", b"name,x,y\ncaf\xe9,0.5,1.5\n", "info x.csv", "--format NAME"),
    ("x.csv", b"x;y\n1.234;2.345\n3.456;4.567\n", "info x.csv", "--decimal ."),
    ("x.csv", b"x,y\n0.5,1.5\n", "info x.csv --dtype float32", "--dtype is for"),
    ("x.csv", b"x,y\n0.5,70000.5\n", "build x.csv -o y.bitkin --store float16", "--store '"),
    ("x.csv", b"hash\nff00ff00ff00ff00\nf00ff00ff00ff0a\n", "info x.csv", "pass --bits"),
    ("x.csv", b"id,x,y\n0,0.5,1.5\n", "add x.bitkin x.csv", "pass --replace"),
]


def respelled_error(run, name, contents, line):
    index = bitkin.VectorIndex()
    index.add([[0.0, 1.0]])
    index.save("x.bitkin")
    Path(name).write_bytes(contents)
    return run(line, fails=True)


@pytest.mark.parametrize(("name", "contents", "line", "option"), RESPELLED)
def test_an_error_names_the_option_and_not_the_argument(run, name, contents, line, option):
    assert option in respelled_error(run, name, contents, line)


def test_those_errors_use_every_respelling(run, monkeypatch):
    monkeypatch.setattr("bitkin.cli.main.FLAGS", {})
    errors = "".join(respelled_error(run, *case[:3]) for case in RESPELLED)
    assert not [pattern for pattern in FLAGS if not re.search(pattern, errors)]

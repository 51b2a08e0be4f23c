"""Kills, a full disk, damage, threads and forks lose no write and show no half of one."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bitkin
import truth
from bitkin.collection import checkpoints, records, view

# Each writer's n-th write replaces all records of one of its batches. The reader checks whole ones.
WRITERS = """if True:
    import bitkin, os, random, signal, sys, time, traceback
    import numpy as np
    from bitkin.collection import view
    view.MAX_LOG_COST = 40_000
    SIZE, N_BATCHES = 25, 60

    def write(docs, writer, n):
        keys = [f"{writer} {n % N_BATCHES} {row}" for row in range(SIZE)]
        X = np.random.default_rng([writer, n]).random((SIZE, 8), np.float32)
        docs.upsert(keys, X, [{"writer": writer, "n": n}] * SIZE, [f"w{writer}n{n}"] * SIZE)
        return keys, X

    def last(docs, writer):
        hits = docs.search(np.zeros(8), 10**6, {"writer": writer})
        numbers = sorted(hit.fields["n"] for hit in hits)
        n = numbers[-1]
        assert numbers == sorted([*range(max(0, n + 1 - N_BATCHES), n + 1)] * SIZE)
        assert len(docs.search(text=f"w{writer}n{n}", k=99)) in (0, SIZE)
        key = f"{writer} {n % N_BATCHES} 0"
        record = docs.get(key)
        expected = np.random.default_rng([writer, record.fields["n"]]).random(8, np.float32)
        assert (record.vector == expected).all()
        return n

    def start(job):
        if (child := os.fork()) == 0:
            try:
                job()
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        return child
"""


def test_200_kills_of_two_writers_beside_a_reader(run_python):
    script = """
    docs = bitkin.Collection("docs.db", "l2")
    for writer in 0, 1:
        write(docs, writer, 0)
    acknowledged = np.memmap("acknowledged", np.int64, "w+", shape=2)

    def writing(writer, first):
        for n in range(first, 10**9):
            write(docs, writer, n)
            acknowledged[writer] = n

    def reading():
        while True:
            for writer in 0, 1:
                assert int(acknowledged[writer]) <= last(docs, writer)

    reader, n_in_checkpoints = start(reading), 0
    children = [start(lambda: writing(writer, 1)) for writer in (0, 1)]
    random.seed(0)
    for kill in range(600):
        # On a busy machine the writers need more turns, and longer ones, to replace every batch.
        if kill >= 200 and acknowledged.min() > N_BATCHES and n_in_checkpoints > 3:
            break
        time.sleep(random.uniform(0, 0.04 if kill < 200 else 1))
        writer, deadline = random.randrange(2), time.monotonic() + 0.5 * (kill % 4 == 0)
        is_checkpointing = lambda: any(name.endswith(".tmp") for name in os.listdir("docs.db"))
        while time.monotonic() < deadline and not is_checkpointing():
            pass
        os.kill(children[writer], signal.SIGKILL)
        assert os.waitpid(children[writer], 0)[1] == signal.SIGKILL
        n_in_checkpoints += is_checkpointing()
        with bitkin.Collection("docs.db") as fresh:
            n = last(fresh, writer)
        assert n - acknowledged[writer] in (0, 1)
        acknowledged[writer] = n
        children[writer] = start(lambda: writing(writer, n + 1))
    for child in reader, *children:
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
    docs.purge()
    print(n_in_checkpoints > 3, acknowledged.min() > N_BATCHES, len(os.listdir("docs.db")) < 15)
    """
    assert run_python(WRITERS + script) == "True True True"


FILLING = """
    docs, n, errors = bitkin.Collection("docs.db", "l2"), 0, set()
    write(docs, 0, 0)
    random.seed(0)
    for _ in range(120):
        leave_room(random.choice([0, 3000, 30_000, 100_000, 200_000]))
        try:
            for _ in range(3):
                write(docs, 0, n + 1)
                n += 1
        except OSError as error:
            errors.add(error.errno)
        assert last(docs, 0) == n
        leave_room(None)
        if random.random() < 0.5:
            docs.close()
            docs = bitkin.Collection("docs.db")
        assert last(docs, 0) == n
    print(n > 30, sorted(errors))
"""


def test_a_real_full_disk_loses_nothing(tmp_path):
    """On a small file system that only this test's own process can see."""
    filler = """
    def leave_room(n_bytes):
        with open("filler", "wb") as file:
            if n_bytes is not None:
                free = os.statvfs(".").f_bavail * os.statvfs(".").f_frsize
                os.posix_fallocate(file.fileno(), 0, max(1, free - n_bytes))
    """
    mount = f"mount -t tmpfs -o size=16m none {tmp_path} && cd {tmp_path} && echo mounted"
    line = f'unshare -rm sh -c \'{mount} && "$0" -c "$1"\' "$0" "$1"'
    arguments = ["sh", "-c", line, sys.executable, WRITERS + filler + FILLING]
    done = subprocess.run(arguments, capture_output=True, text=True)
    if not done.stdout.startswith("mounted"):
        pytest.skip("this system allows no private mount")
    assert done.stdout == "mounted\nTrue [28]\n", done.stderr


def test_a_limit_on_file_size_loses_nothing(run_python):
    limit = """
    import resource
    def leave_room(n_bytes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1 if n_bytes is None else 4 * n_bytes, -1))
    """
    assert run_python(WRITERS + limit + FILLING).startswith("True [5")


@pytest.mark.parametrize(("module", "step"), [(records, "insert"), (checkpoints, "read")])
def test_an_interrupted_write_leaves_nothing(docs, docs_path, rng, monkeypatch, module, step):
    def interrupted(*arguments, plain=getattr(module, step)):  # noqa: B008
        plain(*arguments)
        raise KeyboardInterrupt

    docs.upsert(["0"], [[1, 2]], texts=["owl"])
    files = set(os.listdir(docs_path))
    with monkeypatch.context() as patch:
        patch.setattr(module, step, interrupted)
        with pytest.raises(KeyboardInterrupt):
            docs.upsert(map(str, range(3000)), rng.random((3000, 2)), {"new": range(3000)})
    assert (set(os.listdir(docs_path)), docs.field_kinds) == (files, {})
    docs.upsert(["1"], [[9, 9]])
    assert docs.search([1, 2], 1, text="owl") == [("0", 0, {}, "owl")]


def test_threads_read_and_write_at_once(docs, docs_path, monkeypatch):
    monkeypatch.setattr(view, "MAX_LOG_COST", 10_000)
    docs.upsert("start", [0, 0], {"thread": -1})

    def work(thread):
        with bitkin.Collection(docs_path) as own:
            for n in range(60):
                handle = own if thread == 0 else docs
                keys = [f"{thread} {row}" for row in range(20)]
                handle.upsert(keys, np.full((20, 2), n), [{"thread": thread, "n": n}] * 20)
                for other in range(4):
                    hits = handle.search([0, 0], 99, {"thread": other})
                    assert len(hits) in (0, 20)
                    assert len({hit.fields["n"] for hit in hits}) <= 1
                    assert other != thread or hits[0].fields["n"] == n

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(docs) == 81


def test_processes_may_create_it_at_once_and_outlive_the_parents_handle(run_python):
    script = """
    def work(writer, docs=None):
        docs = docs or bitkin.Collection(f"docs-{turn}.db")
        for n in range(5):
            write(docs, writer, n)
        os._exit(0)

    for turn in range(10):
        children = [start(lambda: work(writer)) for writer in range(3)]
        with bitkin.Collection(f"docs-{turn}.db") as docs:
            write(docs, 3, 0)
            children.append(start(lambda: work(3, docs)))
        assert not any(os.waitpid(child, 0)[1] for child in children)
        print(len(bitkin.Collection(f"docs-{turn}.db")))
    """
    assert run_python(WRITERS + script).split() == ["500"] * 10


def test_a_reader_whose_files_have_just_been_replaced_starts_again(docs, docs_path, monkeypatch):
    docs.upsert(["a", "b"], np.eye(2))
    plain = checkpoints.read

    def late(*arguments):
        monkeypatch.undo()
        docs.remove("a")
        with docs._folder.transaction(writes=True) as (connection, old):
            docs._folder.commit(connection, old.after([view.Change()]), view.Change(), purges=True)
        return plain(*arguments)

    monkeypatch.setattr(checkpoints, "read", late)
    with bitkin.Collection(docs_path) as other:
        assert other.keys() == ["b"]


def test_damage_gives_an_error_or_the_right_answer(docs, docs_path, tmp_path, rng):
    X = truth.clustered_rows(rng, 60, 8)
    for part in np.split(np.arange(60), [50]):
        docs.upsert(part.astype(str), X[part], {"n": part}, [f"text {n}" for n in part])

    def answers(docs):
        return docs.search(X[0], 99), docs.search(X[0], 99, {"n": {"$gt": 20}}), docs.keys()

    expected, copy, n_refused = answers(docs), tmp_path / "copy", 0
    docs.close()
    for turn in range(400):
        shutil.copytree(docs_path, copy)
        file = sorted(copy.iterdir())[turn % 3]
        contents = np.fromfile(file, np.uint8)
        contents[rng.choice(np.flatnonzero(contents))] ^= np.uint8(rng.integers(1, 256))
        contents[: len(contents) if turn > 30 else turn * turn * 5].tofile(file)
        if turn < 3:
            file.unlink()
        try:
            with bitkin.Collection(copy) as damaged:
                assert answers(damaged) == expected
        except ValueError, PermissionError:
            n_refused += 1
            assert len(list(copy.glob("*.bitkin"))) == 2 - (turn < 2)
        shutil.rmtree(copy)
    assert n_refused > 200

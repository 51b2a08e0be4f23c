"""Signals, fork, imports and instruction sets."""

import sys

import numpy as np
import pytest

import bitkin
import truth
from bitkin import _core

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LARGE_INDEX = """
        import bitkin, numpy as np, os, signal, sys, threading, time
        codes = np.random.default_rng(0).integers(0, 256, (300_000, 64), np.uint8)
        index = bitkin.BinaryIndex(512)
        index.add(codes)
"""


@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_stops_a_long_search_while_other_threads_run(run_python, n_threads):
    # Left alone, this search would outlast the runner's time limit many times over.
    script = f"""
        for _ in range(20):
            index.add(codes)
        queries = np.tile(~codes, (5, 1))  # near no row, so tables cannot help
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.search(queries, 1, n_threads={n_threads})
        except KeyboardInterrupt:
            print(index.search(codes[7], 1).ids[0])
    """
    assert run_python(LARGE_INDEX + script) == "7"


def test_a_forked_child_searches_and_adds(run_python):
    script = """
        index.search(codes[:100])
        index._lock.acquire()  # as if another thread were writing
        if os.fork() == 0:
            index.add(codes[:100])
            print(index.search(codes[:100], 2).ids[99], flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert run_python(LARGE_INDEX + script) == "[    99 300099]"


def test_the_interpreter_exits_during_a_daemon_search(run_python):
    script = """
        def search():
            while True:
                index.search(codes[:20])
        threading.Thread(target=search, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run_python(LARGE_INDEX + script) == "done"


@linux_only
@pytest.mark.parametrize(
    ("n_rows", "pinned", "n_started"), [(1000, False, 0), (10**6, True, 0), (10**6, False, 1)]
)
def test_threads_start_only_where_they_help(run_python, n_rows, pinned, n_started):
    script = f"""
        import bitkin, numpy as np, os
        cpus = sorted(os.sched_getaffinity(0))[:2]
        os.sched_setaffinity(0, cpus[:1])
        index = bitkin.BinaryIndex(256)
        index.add(np.zeros(({n_rows}, 32), np.uint8))
        os.sched_setaffinity(0, cpus[:1] if {pinned} else cpus)
        before = len(os.listdir("/proc/self/task"))
        index.search(np.ones(32, np.uint8))
        print(len(os.listdir("/proc/self/task")) - before, len(cpus))
    """
    started, n_cpus = map(int, run_python(script).split())
    assert started == min(n_started, n_cpus - 1)


@linux_only
def test_running_out_of_memory_is_an_error_that_loses_nothing(run_python):
    script = """
        import resource
        more = np.broadcast_to(codes[:1], (8_000_000, 64)).copy()
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), -1))
        for call in (lambda: index.add(more), lambda: index.range_search(codes[:300], 512)):
            try:
                call()
            except MemoryError:
                print(len(index), index.search(codes[7], 1).ids[0], end=" ")
    """
    assert run_python(LARGE_INDEX + script) == "300000 7 300000 7"


def test_searching_a_loaded_index_imports_no_learning_library(rng, run_python, tmp_path):
    index = bitkin.HashIndex(bitkin.ITQ(32))
    index.add(truth.clustered_rows(rng, 500, 16))
    index.save(tmp_path / "index")
    script = """
        import bitkin, sys
        bitkin.load("index", mmap=True).search([0.5] * 16, candidates=50)
        print([name for name in ("sklearn", "scipy", "torch") if name in sys.modules])
    """
    assert run_python(script) == "[]"


@pytest.mark.parametrize("simd", _core.supported_simd())
def test_every_instruction_set_gives_the_same_answers(rng, run_python, tmp_path, simd):
    X, codes = truth.clustered_rows(rng, 3000, 45), truth.clustered_codes(rng, 3000, 486)
    hashed, binary = bitkin.HashIndex(bitkin.ITQ(200), store="float16"), bitkin.BinaryIndex(486)
    for name, index, rows in (("hashed", hashed, X), ("binary", binary, codes)):
        index.add(rows)
        index.save(tmp_path / name)
        np.save(tmp_path / name, rows[:30])
    script = """
        import bitkin, numpy as np
        hashed = bitkin.load("hashed").search(np.load("hashed.npy"), candidates=40)
        np.savez("found", *hashed, *bitkin.load("binary").search(np.load("binary.npy")))
        print(bitkin.simd())
    """
    assert run_python(script, BITKIN_SIMD=simd) == simd
    with np.load(tmp_path / "found.npz") as saved:
        found = list(saved.values())
    truth.assert_same(found[:2], hashed.search(X[:30], candidates=40))
    truth.assert_same(found[2:], binary.search(codes[:30]))


def test_an_unknown_instruction_set_is_refused(run_python):
    assert "BITKIN_SIMD=mmx cannot run" in run_python(
        "import bitkin", check=False, BITKIN_SIMD="mmx"
    )


def test_learning_cells_imports_no_learning_libraries(run_python):
    script = """
        import bitkin, sys, numpy as np
        index = bitkin.VectorIndex()
        index.add(np.random.default_rng(0).standard_normal((3000, 8)))
        print(index.is_trained, [name for name in ("sklearn", "scipy") if name in sys.modules])
    """
    assert run_python(script) == "True []"

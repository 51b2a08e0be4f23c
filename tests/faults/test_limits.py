"""Past a limit comes a quick refusal that names it, here under caps on memory and CPU time."""

import sys

import pytest

REFUSALS = r"""
    BinaryIndex(65_537)                                      | from 1 to 65536
    as_codes(["ff"], n_bits=10**12)                          | from 1 to 65536
    SimHash(10**9).fit(np.eye(3))                            | 65536
    SimHash(4096).fit(sparse.csr_matrix((2, 2**31 - 1)))     | memory
    VectorIndex().add(huge(10**6, 8193))                     | at most 8192
    LSHIndex().add(huge(10**6, 65_537))                      | at most 65536
    HashIndex(SimHash(8)).add(sparse.csr_matrix((2, 2**31))) | limit is 2147483647
    BinaryIndex(8).add(huge(2**32, 1, np.uint8))             | at most 4,294,967,295 rows
    VectorIndex().add(huge(2**32, 1))                        | at most 4,294,967,295 rows
    HashIndex(SimHash(8), lookup="buckets", n_tables=10**6)  | from 1 to 64
    LSHIndex(n_tables=10**6)                                 | from 1 to 1024
    VectorIndex().add([[1e16]])                              | limit of 1e
    full.search(np.zeros((10**6, 1), np.uint8), 10**18)      | smaller k
    full.pairs(0)                                            | iter_pairs
    read(file("a.fbin", b"\xff" * 16))                       | promises 4,294,967,295 rows
    read(file("a.fvecs", b"\xff" * 16))                      | 4,294,967,295 values
    read(file("a.bin", b"9" * 18 + b" 1\na \0\0\0\0"))       | promises 999,999
    read(file("a.bin", b"1 999999999\na \0"))                | 1 to 65536
    read(file("a.npy", npy_header((10**12, 10**6))))         | cut short
    read(file("a.csv", b"1," * 70_000 + b"1\n"))             | 65,536 columns
    read(file("a.csv", b"1" * 20_000_000))                   | 16 MiB
    read(file("a.txt", b"ab" * 9000 + b"\n"))                | 65,536 bits
    read(file("a.svm", b"1 99999999999:1\n"))                | line 1
    load(large_manifest())                                   | too large
"""
SCRIPT = """
    import io, os, resource, zipfile
    import numpy as np
    from scipy import sparse
    from bitkin import *
    import bitkin.io.tables, bitkin.io.svmlight

    def huge(n_rows, dim, dtype=np.float32):
        return np.broadcast_to(dtype(0), (n_rows, dim))

    def file(name, contents):
        with open(name, "wb") as out:
            out.write(contents)
        return name

    def npy_header(shape):
        fields = {{"descr": "<f4", "fortran_order": False, "shape": shape}}
        np.lib.format.write_array_header_1_0(out := io.BytesIO(), fields)
        return out.getvalue()

    def large_manifest():
        with zipfile.ZipFile("a", "w") as members:
            members.writestr("manifest.json", " " * 2**25)
        return "a"

    full = BinaryIndex(8)
    full.add(np.zeros((10**6, 1), np.uint8))
    read(file("a.svm", b"1 1:1")), read(file("a.csv", b"0.5,1.5"))  # starts the readers' threads
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(os.times()[:2])) + 20, -1))
    for line in {lines!r}:
        call, message = map(str.strip, line.split("|"))
        try:
            print(call, "gave", eval(call))
        except (ValueError, MemoryError) as error:
            print("ok" if message in str(error) else f"{{call}} raised {{error!r}}")
    print(len(full.search(0, 10**18).ids))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_limit_is_named_at_once(run_python):
    lines = REFUSALS.strip().splitlines()
    assert run_python(SCRIPT.format(lines=lines)).splitlines() == ["ok"] * len(lines) + ["1000000"]

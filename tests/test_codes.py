import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import truth
from bitkin import BinaryIndex, as_codes

HASHES = [
    0x00FF_0000_0000_0100,
    0xF000_0000_0000_0001,
    0x0000_0000_0000_0000,
    0x0123_4567_89AB_CDEF,
]
CODES = np.array([list(value.to_bytes(8, "big")) for value in HASHES], np.uint8)
SIGNED = np.array(HASHES, np.uint64).view(np.int64)
HEX = [f"{value:016x}" for value in HASHES]
BITS = np.unpackbits(CODES, axis=1)


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (CODES, None),
        (HEX, None),
        ([f" 0X{text.upper()}\r\n" for text in HEX], None),
        (np.array(HEX), None),
        (pd.Series(HEX), None),
        (pd.DataFrame({"hash": HEX}), None),
        (np.array(HEX, "S"), "hex"),
        (HASHES, None),
        ([HASHES[0], int(SIGNED[1]), *HASHES[2:]], None),
        (SIGNED, None),
        (np.array(HASHES, ">u8"), None),
        (pd.Series(SIGNED), None),
        ([row.tobytes() for row in CODES], None),
        (CODES.view("S8").ravel(), None),
        (BITS.astype(bool), None),
        (BITS.astype(bool).tolist(), None),
        (BITS.astype(np.float32), "bits"),
        (["".join(map(str, row)) for row in BITS], "bits"),
        (sparse.csr_array(BITS), None),
        ((CODES.astype(int) - 128).astype(np.int8), "binary"),
        (CODES.view(np.int8), "bytes"),
        (CODES, "ubinary"),
    ],
)
def test_every_form_gives_the_same_codes(data, encoding):
    for n_bits in (None, 64):
        np.testing.assert_array_equal(as_codes(data, encoding, n_bits=n_bits), CODES, strict=True)


@pytest.mark.parametrize("n_bits", [4, 12, 36, 63, 64, 166, 256])
def test_lost_leading_zeros_are_restored(rng, n_bits):
    codes = truth.random_codes(rng, 60, n_bits)
    codes[:20, 0] &= 0x0F
    codes[20] = 0xFF
    codes[20, -1] = 0xFF << -n_bits % 8 & 0xFF
    values = [int.from_bytes(row.tobytes(), "big") >> -n_bits % 8 for row in codes]
    forms = [values, [row.tobytes().hex().lstrip("0") or "0" for row in codes]]
    if n_bits % 4 == 0:
        forms.append([f"{value:x}" for value in values])
    for form in forms:
        np.testing.assert_array_equal(as_codes(form, n_bits=n_bits), codes)


def test_words_join_into_longer_codes():
    np.testing.assert_array_equal(as_codes(SIGNED.reshape(2, 2)), CODES.reshape(2, 16))


def test_a_lone_code_is_a_lone_query():
    index = BinaryIndex(64)
    index.add(HEX)
    for query in (HEX[3], HASHES[3], SIGNED[3], CODES[3], CODES[3].tobytes(), BITS[3] > 0):
        assert index.search(query, 1).ids.tolist() == [3]
    assert index.search(SIGNED, 1).ids.tolist() == [[0], [1], [2], [3]]


@pytest.mark.parametrize(
    ("data", "n_bits", "error", "message"),
    [
        (["ffff", "fff"], None, ValueError, "row 1 has 3 hex digits.*pass n_bits"),
        (["fff"], None, ValueError, "row 0 has 3 hex digits"),
        (["ff", "fff"], 8, ValueError, "row 1 has 3 hex digits, too many"),
        (["ff", "f g"], None, ValueError, "row 1 is not hex"),
        (["ff", ""], 8, ValueError, "row 1 is not hex"),
        (["ff", None], None, TypeError, "row 1 is None"),
        ([b"ab", b"a"], None, ValueError, "row 1 has 1 bytes"),
        ([1, 2**64], None, ValueError, "row 1 is 18446744073709551616"),
        (np.array([1, 4096]), 12, ValueError, "row 1 is 4096"),
        (np.array([[0, 0], [0, 8]], np.uint8), 12, ValueError, "row 1 has padding bits"),
        (CODES, 128, ValueError, "8 bytes.*128 bits take 16"),
        (BITS, 64, ValueError, "unpacked bits"),
        (BITS.astype(bool), 63, ValueError, "64 bits, not 63"),
        (CODES.view(np.int8), None, ValueError, "int8 codes are ambiguous"),
        (SIGNED.astype(float), None, TypeError, "float64 values are not codes"),
        ([[1, 300]], 16, ValueError, "row 0 has 300"),
        (np.zeros((2, 2, 2), np.uint8), None, ValueError, "1-D or 2-D"),
        (None, None, TypeError, "cannot read codes"),
    ],
)
def test_unclear_codes_are_refused(data, n_bits, error, message):
    with pytest.raises(error, match=message):
        as_codes(data, n_bits=n_bits)

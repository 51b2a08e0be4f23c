import imagehash
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from rdkit import DataStructs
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
        (["".join(map(str, row)) for row in BITS], None),
        *((BITS.astype(dtype), None) for dtype in ("i1", "i4", "u2", "i8")),
        (BITS.tolist(), None),
        (pd.Series(list(CODES)), None),
        (pa.array(CODES.tolist(), pa.list_(pa.uint8())), None),
        (pa.chunked_array([HEX[:1], HEX[1:]]), None),
        (pl.Series([row.tobytes() for row in CODES]), None),
        ([imagehash.hex_to_hash(text) for text in HEX], None),
        (pd.Series([imagehash.hex_to_hash(text) for text in HEX]), None),
        ([DataStructs.CreateFromBitString("".join(map(str, row))) for row in BITS], None),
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
    forms.append([f"{value:x}" for value in values])
    for form in forms:
        np.testing.assert_array_equal(as_codes(form, n_bits=n_bits), codes)


def test_words_join_into_longer_codes():
    np.testing.assert_array_equal(as_codes(SIGNED.reshape(2, 2)), CODES.reshape(2, 16))


def test_flat_words_are_one_code_or_an_error():
    for words in SIGNED, SIGNED.view(np.uint64), list(SIGNED), HASHES:
        np.testing.assert_array_equal(as_codes(words, n_bits=256), CODES.reshape(1, 32))
        for n_bits in 128, 192, 512:
            with pytest.raises(ValueError, match=f"4 64-bit integers are not a code of {n_bits}"):
                as_codes(words, n_bits=n_bits)
    with pytest.raises(ValueError, match="a hash of 64 bits, not 256"):
        as_codes(HEX, n_bits=256)


@pytest.mark.parametrize("shape", [(2, 2), (5, 5), (6, 6), (14, 3), (7, 7), (9, 9), (16, 16)])
def test_image_hashes_and_their_hex_at_any_length(rng, shape):
    hashes = [imagehash.ImageHash(rng.random(shape) < 0.5) for _ in range(30)]
    true = np.sort([[a - b for b in hashes] for a in hashes])
    for stored in hashes, list(map(str, hashes)):
        index = BinaryIndex(hashes[0].hash.size)
        index.add(stored)
        for query, distances in zip(hashes, true, strict=True):
            for form in query, str(query):
                np.testing.assert_array_equal(index.search(form, 30).distances, distances)


def test_hex_that_may_be_a_number_or_padded_bytes():
    assert as_codes(["3ffd"], n_bits=14).tolist() == [[0xFF, 0xF4]]
    assert as_codes(["fff4"], n_bits=14).tolist() == [[0xFF, 0xF4]]
    assert as_codes(["fff"]).tolist() == [[0xFF, 0xF0]]
    for text, message in ("3ffc", r"int\(text, 16\)"), ("fffd", "does not fit 14 bits"):
        with pytest.raises(ValueError, match=message):
            as_codes([text], n_bits=14)


def test_a_lone_fingerprint_is_one_code(rng):
    bits = rng.random((5, 2048)) < 0.03
    texts = ["".join(map(str, row)) for row in bits.astype(int)]
    fingerprints = list(map(DataStructs.CreateFromBitString, texts))
    index = BinaryIndex(2048, "tanimoto")
    for fingerprint in fingerprints:
        index.add(fingerprint)
    true = 1 - np.sort(DataStructs.BulkTanimotoSimilarity(fingerprints[2], fingerprints))[::-1]
    arrays = [bits[2].astype(dtype) for dtype in ("u1", "i1", "u4", "i8", "u8")]
    for query in fingerprints[2], list(fingerprints[2]), texts[2], *arrays:
        assert index.range_search(query, 0.3).ids.tolist() == [2]
        np.testing.assert_allclose(index.search(query, 5).distances, true, atol=1e-6)
        assert index.search(query, 5).ids.shape == (5,)


def test_small_values_are_not_taken_for_bits():
    assert as_codes([0, 1, 1]).shape == as_codes(["0000000000000001"] * 3).shape == (3, 8)
    assert as_codes(np.ones(64, np.uint64), n_bits=64).shape == (64, 8)
    assert as_codes(np.ones((2, 32), np.uint8)).shape == (2, 32)
    assert as_codes("0" * 64).shape == as_codes("1" * 64, "hex").shape == (1, 32)


def test_an_empty_batch_is_no_codes():
    index = BinaryIndex(64)
    index.add(HEX)
    for empty in [], np.array([]), np.array([], "u1"), pd.Series([]), pa.array([], pa.string()):
        assert len(index.add(empty)) == len(index.search(empty, 2).ids) == 0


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
        (["f" * 15], None, ValueError, "row 0 has 15 hex digits where 16"),
        (["ff", "fff"], 8, ValueError, "row 1 has 3 hex digits, too many"),
        (["ff", "f g"], None, ValueError, "row 1 is not hex"),
        (["ff", ""], 8, ValueError, "row 1 is not hex"),
        (["ff", None], None, TypeError, "row 1 is None"),
        ([b"ab", b"a"], None, ValueError, "row 1 has 1 bytes"),
        ([1, 2**64], None, ValueError, "row 1 is 18446744073709551616"),
        (np.array([1, 4096]), 12, ValueError, "row 1 is 4096"),
        (np.array([[0, 0], [0, 8]], np.uint8), 12, ValueError, "row 1 has padding bits"),
        (CODES, 128, ValueError, "8 bytes.*128 bits take 16"),
        (BITS * 2, 64, ValueError, "64 bytes"),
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

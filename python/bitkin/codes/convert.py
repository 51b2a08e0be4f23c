"""Binary codes as users hold them, brought to one form: uint8 rows in np.packbits order."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.matrices import Array, MatrixLike, as_array, is_sparse
from bitkin.codes import hexadecimal
from bitkin.codes.additive import check_are_bits

ENCODINGS = (None, "bytes", "ubinary", "binary", "bits", "hex")
# One code, or an array, list or column of codes.
type CodesLike = MatrixLike | bytearray | memoryview


def as_codes(
    data: CodesLike, encoding: str | None = None, *, n_bits: int | None = None
) -> NDArray[np.uint8]:
    """Convert hashes or fingerprints to a 2-D uint8 array in `np.packbits` order.

    Parameters
    ----------
    data : array-like or sparse matrix of n_codes codes, or one code
        uint8 rows, bytes objects, hex strings, ImageHash objects, RDKit bit vectors, zeros and
        ones, or 64-bit integers (big-endian like their hex, signed or not; a 1-D array of them is
        one code each).
    encoding : {"bytes", "ubinary", "binary", "bits", "hex"}, optional
        Settles what the type cannot: "bytes" or "ubinary" for integers that are packed bytes,
        "binary" for sentence-transformers' int8 (each byte XOR 0x80), "bits" for zeros and ones,
        and "hex" for strings or bytes objects that hold hex digits.
    n_bits : int, optional
        Checks the length, and restores leading zeros that hex strings or integers lost.

    Returns
    -------
    ndarray of uint8, shape (n_codes, ceil(n_bits / 8))
        The first bit is the highest of the first byte, and padding bits are zero.

    Examples
    --------
    >>> import bitkin
    >>> bitkin.as_codes(["ff01", "0f80"]).tolist()
    [[255, 1], [15, 128]]
    >>> bitkin.as_codes([[1, 0, 1]], "bits").tolist()
    [[160]]
    """
    check_choice("encoding", encoding, ENCODINGS)
    if n_bits is not None:
        n_bits = check_count("n_bits", n_bits, max_value=_core.MAX_BITS)
    codes = convert_codes(data, encoding, n_bits)
    return codes[None] if codes.ndim == 1 else codes


def convert_codes(data: Any, encoding: str | None, n_bits: int | None) -> Array:
    """Like `as_codes`, but a single code stays 1-D."""
    check_are_bits(data)
    packed = type(data) is np.ndarray and data.dtype == np.uint8 and data.shape[-1:] != (n_bits,)
    if not packed or encoding is not None or data.size == 0:
        if isinstance(data, str | Integral) or _is_bytes(data) or _is_bit_vector(data):
            return convert_codes([data], encoding, n_bits)[0]  # type: ignore[no-any-return]
        data = _to_bytes(data, encoding, n_bits)
    if data.ndim not in (1, 2):
        raise ValueError(f"codes must be 1-D or 2-D, not of shape {data.shape}")
    if n_bits is not None and (n_bits % 8 or data.shape[-1] * 8 != n_bits):
        _check_length(data, n_bits)
    return np.ascontiguousarray(data)


def are_bits(data: Any) -> bool:
    """Whether an array or a sparse matrix holds only zeros and ones."""
    values = data.data if is_sparse(data) else data
    return all(((part == 0) | (part == 1)).all() for part in (values[:16], values))


def _check_length(codes: Array, n_bits: int) -> None:
    width = codes.shape[-1]
    if width != -(-n_bits // 8):
        raise ValueError(
            f"codes have {width} bytes ({8 * width} bits), but {n_bits} bits take {-(-n_bits // 8)}"
        )
    stray = codes[..., -1] & (0xFF >> n_bits % 8)
    if stray.any():
        raise ValueError(
            f"row {np.flatnonzero(stray)[0]} has padding bits set beyond its {n_bits} bits. Codes "
            "are in np.packbits order, first bit highest; if yours pack the low bit first, "
            f"use n_bits={8 * width}"
        )


def _to_bytes(data: Any, encoding: str | None, n_bits: int | None) -> Array:
    if is_sparse(data):
        data, encoding = data.toarray(), encoding or "bits"
    if isinstance(data, list | tuple) and (not data or _is_item(data[0])):
        return _from_items(data, encoding, n_bits)  # NumPy would round integers and trim bytes
    try:
        array = as_array(data)
    except ValueError as error:
        raise ValueError(f"codes must all have one length: {error}") from None
    if array.shape in ((0,), (0, 0)):
        return _from_items([], encoding, n_bits)
    if array.dtype.kind in "OUT" or (array.dtype.kind == "S" and encoding == "hex"):
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1:
            raise TypeError(f"cannot read codes from {type(data).__name__} of shape {array.shape}")
        return _from_items(array.tolist(), encoding, n_bits)
    return _from_array(array, encoding, n_bits)


def _is_bytes(item: object) -> bool:
    return isinstance(item, bytes | bytearray | memoryview)


def _is_bit_vector(item: object) -> bool:
    """Whether it is RDKit's or ImageHash's, without importing either."""
    return hasattr(item, "ToBitString") or type(item).__name__ == "ImageHash"


def _is_item(item: Any) -> bool:
    return _is_bytes(item) or _is_bit_vector(item) or np.ndim(item) == 0


def _bits_of(item: Any, row: int) -> Array:
    if not _is_bit_vector(item):
        raise TypeError(f"row {row} is {item!r}, but row 0 is a hash or a fingerprint")
    if not hasattr(item, "ToBitString"):
        return np.ravel(item.hash)
    check_count("a fingerprint's length", len(item), max_value=_core.MAX_BITS)
    return np.frombuffer(item.ToBitString().encode(), np.uint8) - ord("0")


def _from_items(items: Sequence[Any], encoding: str | None, n_bits: int | None) -> Array:
    if not items:
        return np.empty((0, -(-(n_bits or 0) // 8)), np.uint8)
    if isinstance(items[0], np.ndarray):
        return _to_bytes(list(items), encoding, n_bits)
    if _is_bit_vector(items[0]):
        return _to_bytes([_bits_of(item, row) for row, item in enumerate(items)], "bits", n_bits)
    kinds: list[Any] = [str, bytes | bytearray | memoryview, bool | np.bool_, Integral]
    kind = next((kind for kind in kinds if isinstance(items[0], kind)), None)
    if kind is None:
        return _from_array(np.asarray(items), encoding, n_bits)
    if not all(issubclass(found, kind) for found in set(map(type, items))):
        row = next(row for row, item in enumerate(items) if not isinstance(item, kind))
        raise TypeError(f"row {row} is {items[row]!r}, but row 0 is {type(items[0]).__name__}")
    if kind is str:
        if encoding == "bits":
            digits = _join([item.strip().encode() for item in items])
            return _from_array(digits - ord("0"), encoding, n_bits)
        texts = [hexadecimal.Texts.of(items)]
        bits = None if encoding else hexadecimal.decode_bits(texts, n_bits)
        return (bits or hexadecimal.decode(texts, n_bits))[0]
    if _is_bytes(items[0]):
        if encoding == "hex":
            return _from_items([bytes(item).decode("latin-1") for item in items], "hex", n_bits)
        return _join([bytes(item) for item in items])
    if kind is not Integral or encoding or set(map(type, items)) in ({np.uint8}, {np.int8}):
        return _from_array(np.asarray(items), encoding, n_bits)
    values = list(map(int, items))
    if min(values) >= 0 and max(values) < 256:
        if _spell_bits(small := np.array(values), n_bits):
            return _from_array(small, "bits", n_bits)
        if n_bits and n_bits > 64 and len(values) == -(-n_bits // 8):
            return small.astype(np.uint8)  # one code, as a list of its bytes
    # A Python integer has no width, so only its size shows it to be a 64-bit word.
    are_words = isinstance(items[0], np.integer) or 32 < max(map(int.bit_length, values)) <= 64
    if are_words and n_bits and n_bits >= 128:
        return _from_words(_from_integers(values, 64), n_bits)
    return _from_integers(values, n_bits or 64)


def _join(rows: Sequence[bytes]) -> Array:
    if len(set(map(len, rows))) > 1:
        row = next(row for row, code in enumerate(rows) if len(code) != len(rows[0]))
        raise ValueError(f"row {row} has {len(rows[row])} bytes, but row 0 has {len(rows[0])}")
    return np.frombuffer(bytearray().join(rows), np.uint8).reshape(len(rows), len(rows[0]))


def _from_words(words: Array, n_bits: int) -> Array:
    """One long code, from a flat run of 64-bit words."""
    if 64 * len(words) != n_bits:
        raise ValueError(
            f"{len(words):,} 64-bit integers are not a code of {n_bits} bits. If each code is "
            "several of them, reshape them to a row for each code"
        )
    return words.reshape(-1)


def _from_integers(values: Sequence[int], n_bits: int) -> Array:
    low = -(1 << 63) if n_bits == 64 else 0  # SQL stores 64-bit hashes signed
    if min(values) < low or max(values) >> n_bits > 0:
        row = next(row for row, value in enumerate(values) if not low <= value < 1 << n_bits)
        raise ValueError(f"row {row} is {values[row]}, which does not fit n_bits={n_bits}")
    width, mask = -(-n_bits // 8), (1 << n_bits) - 1
    return _join([((value & mask) << -n_bits % 8).to_bytes(width, "big") for value in values])


def _from_array(array: Array, encoding: str | None, n_bits: int | None) -> Array:
    kind = array.dtype.kind
    if array.ndim == 0:
        raise TypeError(f"cannot read codes from {array!r}")
    if kind in "SV" and array.dtype.names is None and array.ndim == 1:
        return np.ascontiguousarray(array).view(np.uint8).reshape(len(array), array.itemsize)
    if encoding is None:
        encoding = _infer_encoding(array, n_bits)
    if encoding == "bits":
        _check_range(array, 0, 1, encoding)
        if n_bits is not None and array.shape[-1] != n_bits:
            raise ValueError(f"codes have {array.shape[-1]} bits, not {n_bits}")
        return np.packbits(array.astype(bool), axis=-1)
    if kind not in "iu" or encoding == "hex":
        raise TypeError(f"encoding={encoding!r} does not apply to {array.dtype}")
    if encoding == "binary":
        _check_range(array, -128, 127, encoding)
        return array.astype(np.uint8) ^ np.uint8(0x80)
    if encoding != "words":
        if array.itemsize > 1:
            _check_range(array, 0, 255, encoding)
        return array.astype(np.uint8, copy=False)
    if array.ndim == 1 and n_bits is not None and n_bits < 64:
        return _from_integers(array.tolist(), n_bits)
    words = (array[:, None] if array.ndim == 1 else array).astype(">u8", order="C").view(np.uint8)
    return _from_words(words, n_bits) if array.ndim == 1 and n_bits and n_bits > 64 else words


def _spell_bits(array: Array, n_bits: int | None) -> bool:
    """Whether integers are zeros and ones, rather than bytes or words of small value."""
    if n_bits is not None:
        fits = array.shape[-1] == n_bits > 1 and not (n_bits == 64 and array.dtype == np.uint64)
    else:
        several = array.shape[-1] > (hexadecimal.WORD_DIGITS if array.ndim == 1 else 1)
        fits = several and array.dtype not in (np.uint8, np.uint64) and bool(array.any())
    return fits and are_bits(array)


def _infer_encoding(array: Array, n_bits: int | None) -> str:
    if array.dtype == bool or (array.dtype.kind in "iu" and _spell_bits(array, n_bits)):
        return "bits"
    if array.dtype == np.uint8:
        return "bytes"
    if array.dtype == np.int8:
        raise ValueError(
            "int8 codes are ambiguous: use as_codes(data, 'binary') for sentence-transformers' "
            "binary embeddings, or as_codes(data, 'bytes') for plain signed bytes"
        )
    if array.dtype.kind not in "iu":
        raise TypeError(
            f"{array.dtype} values are not codes. Hash vectors with a hasher's transform, or "
            "take their signs with as_codes(X > 0); keep integer hashes in an integer type"
        )
    if array.ndim == 2 and n_bits is not None:
        if array.shape[1] == -(-n_bits // 8):
            return "bytes"
        if array.shape[1] == n_bits:
            return "bits"
    if array.itemsize != 8:
        raise ValueError(
            f"{array.dtype} codes are ambiguous: pass encoding='bytes' or 'bits' to as_codes, "
            "or make whole hashes uint64"
        )
    return "words"


def _check_range(array: Array, low: int, high: int, encoding: str) -> None:
    if array.dtype == bool:
        return
    valid = (array == 0) | (array == 1) if high == 1 else (array >= low) & (array <= high)
    if not valid.all():
        at = np.argwhere(~np.atleast_2d(valid))[0]
        raise ValueError(
            f"row {at[0]} has {np.atleast_2d(array)[tuple(at)]}, but {encoding!r} codes hold "
            f"integers from {low} to {high}"
        )

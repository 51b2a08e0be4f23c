"""Strings of hex digits, or of zeros and ones, to codes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array

WORD_DIGITS = 16  # the hex digits of a 64-bit hash


class Texts(NamedTuple):
    """Strings end to end, as Arrow holds them."""

    characters: Array
    starts: Array

    @classmethod
    def of(cls, strings: Sequence[str]) -> Texts:
        strings = list(map(str.strip, strings))
        starts = np.zeros(len(strings) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=starts[1:])
        return cls(np.frombuffer("".join(strings).encode("ascii", "replace"), np.uint8), starts)

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    def text(self, row: int) -> str:
        whole = self.characters[self.starts[row] : self.starts[row + 1]]
        return whole[:200].tobytes().decode(errors="replace")


def decode_bits(parts: Sequence[Texts], n_bits: int | None) -> tuple[Array, int] | None:
    """Codes and their bits, if the strings spell bits as zeros and ones.

    Without `n_bits`, strings that may be a 64-bit hash in hex do not, and nor do zeros alone.
    """
    parts = [part for part in parts if part.n_rows]
    length = int(parts[0].starts[1] - parts[0].starts[0])
    if length != n_bits if n_bits else not WORD_DIGITS < length <= _core.MAX_BITS:
        return None
    packed = []
    for characters, starts in parts:
        digits = characters[starts[0] : starts[-1]] - ord("0")
        if (np.diff(starts) != length).any() or digits.max() > 1:
            return None
        packed.append(np.packbits(digits.reshape(-1, length), axis=1))
    codes = np.concatenate(packed)
    return (codes, length) if n_bits or codes.any() else None


def decode(
    parts: Sequence[Texts], n_bits: int | None, place: Callable[[int], str] = "row {}".format
) -> tuple[Array, int]:
    """The codes of at least one hex string, and their bits. `place` names a row in errors."""
    parts = [part for part in parts if part.n_rows]
    ends = np.cumsum([part.n_rows for part in parts]).tolist()

    def decoded(width: int) -> tuple[Array, Array]:
        codes = np.empty((ends[-1], width), np.uint8)
        lengths = [
            _core.decode_hex(*part, codes[end - part.n_rows : end])
            for part, end in zip(parts, ends, strict=True)
        ]
        return codes, np.concatenate(lengths)

    if n_bits is None:
        first = parts[0]._replace(starts=parts[0].starts[:2])
        width = -(-int(_core.decode_hex(*first, np.empty((1, 0), np.uint8))[0]) // 2)
        if 8 * width > _core.MAX_BITS:
            raise ValueError(f"{place(0)} is over the limit of {_core.MAX_BITS:,} bits")
        # A long first string among short ones is refused below, and must not cost memory first.
        fits = ends[-1] * width <= sum(len(part.characters) for part in parts)
        codes, lengths = decoded(width if fits else 0)
    else:
        codes, lengths = decoded(width := -(-n_bits // 8))
    shortest, longest = int(lengths.min()), int(lengths.max())
    if shortest == 0:
        row = int(lengths.argmin())
        number = int(np.searchsorted(ends, row, "right"))
        text = parts[number].text(row - ends[number] + parts[number].n_rows)
        raise ValueError(f"{place(row)} is not hex: {text!r}")
    if n_bits is None and (shortest < longest or (longest + 1) % WORD_DIGITS == 0):
        common = longest if len(lengths) < 3 else int(np.median(lengths).round())
        row = int((lengths != common).argmax())
        expected = common + (shortest == longest)
        raise ValueError(
            f"{place(row)} has {lengths[row]} hex digits where {expected} were expected; if "
            "leading zeros were lost, pass n_bits"
        )
    n_bits = n_bits or 4 * longest
    if longest > 2 * width:
        row = int((lengths > 2 * width).argmax())
        raise ValueError(f"{place(row)} has {lengths[row]} hex digits, too many for {n_bits} bits")
    if shortest == longest and longest % WORD_DIGITS == 0 and n_bits >= 4 * longest + 64:
        raise ValueError(f"{place(0)} is a hash of {4 * longest} bits, not {n_bits}")
    return _left_aligned(codes, n_bits, longest, place), n_bits


def _left_aligned(codes: Array, n_bits: int, n_digits: int, place: Callable[[int], str]) -> Array:
    """Hex may spell a number, with its padding bits first, or packed bytes, with them last."""
    if not (n_padding := -n_bits % 8) or not codes.any():
        return codes
    too_large, unpadded = codes[:, 0] >> 8 - n_padding, codes[:, -1] << 8 - n_padding
    if too_large.any() and unpadded.any():
        row = np.flatnonzero(too_large)[0]
        raise ValueError(f"{place(int(row))} does not fit {n_bits} bits")
    if too_large.any() or (n_digits > -(-n_bits // 4) and not unpadded.any()):
        return codes
    if n_padding < 4 and not unpadded.any():
        raise ValueError(
            f"{place(0)} may spell a {n_bits}-bit number or padded bytes. Give int(text, 16) or "
            f"bytes.fromhex(text), or index it as {n_bits + n_padding} bits"
        )
    shifted = codes << n_padding
    shifted[:, :-1] |= codes[:, 1:] >> 8 - n_padding
    return shifted

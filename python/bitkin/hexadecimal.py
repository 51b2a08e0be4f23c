"""Hex strings to codes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin.matrices import Array


class Texts(NamedTuple):
    """Strings end to end, as Arrow holds them."""

    characters: Array
    starts: Array

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Texts":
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


def decode(
    parts: Sequence[Texts], n_bits: int | None, place: Callable[[int], str] = "row {}".format
) -> tuple[Array, Array]:
    """The codes of at least one string, and the digits in each. `place` names a row in errors."""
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
    if n_bits is None and (shortest < longest or longest % 2):
        common = longest if len(lengths) < 3 else int(np.median(lengths).round())
        row = int((lengths != common).argmax())
        raise ValueError(
            f"{place(row)} has {lengths[row]} hex digits where {common + common % 2} were "
            "expected; if leading zeros were lost, pass n_bits"
        )
    if longest > 2 * width:
        row = int((lengths > 2 * width).argmax())
        raise ValueError(f"{place(row)} has {lengths[row]} hex digits, too many for {n_bits} bits")
    if n_bits is not None and n_bits % 8 == 4 and longest < 2 * width:
        # A code that ends halfway through a byte is usually written without its padding digit.
        carried = codes[:, 1:] >> 4
        codes <<= 4
        codes[:, :-1] |= carried
    return codes, lengths

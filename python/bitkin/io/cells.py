"""What a cell's text, or a column's heading, looks like."""

import re
from collections.abc import Callable, Sequence

MINUS_SIGN = "\u2212"
_DIGITS = r"(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:e[-+]?\d++)?"


def _matcher(pattern: str) -> Callable[[str], bool]:
    fullmatch = re.compile(pattern, re.IGNORECASE | re.ASCII | re.DOTALL).fullmatch
    return lambda text: fullmatch(text.replace(MINUS_SIGN, "-")) is not None


is_number = _matcher(rf"[-+]?(?:{_DIGITS}|nan|inf)")
is_integer = _matcher(r"[-+]?\d++")
is_hex = _matcher(r"(?:0x)?[\da-f]++")
is_long_hex = _matcher(r"0x[\da-f]++|[\da-f]{8,}+")
is_list = _matcher(r"(?!\([^ ,]*+\))[\[({]\s*+[-+]?\.?\d[-+.,\de\s]*+[\])}]")  # (5) is a debit
is_datum = _matcher(rf"[-+]?{_DIGITS}|0x[\da-f]++|[\da-f]{{8,}}+|[\[({{]\s*+[-+]?\.?\d.*+")
is_fraction = _matcher(r"[-+]?\d*+[.,]\d++(?:e[-+]?\d++)?")
is_missing = _matcher(r"\W*+|n/?a|nan|null|none|missing|#.*")
# A hash with a slip in it, which must not pass for a heading or a title.
is_near_hash = _matcher(r"(?=(?:\D*+\d){3})\W?(?:0x)?[\da-f]*+.{0,2}[\da-f]*+(?<=.{12})")

heads_names = _matcher(
    r"(?:.*[_ ])?(?:(?:file|doc)?(?:name|path)|word|token|term|file|url|title|image|smiles)s?"
)
heads_ids = _matcher(r"(?:.*[-_ .]|doc|u|uu|gu|c|p|q|row|item|user)?ids?|(?-i:.*[a-z]I[dD])")
heads_row_numbers = _matcher(r"|#|i?dx|index|row|key|n[or]\.?|number|unnamed.*|__index_level_.*")
heads_labels = _matcher(r"label|class|target|category")
heads_hashes = _matcher(r".*(?:hash|hex|fingerprint|pdq).*|codes?|fp|bits")
heads_vectors = _matcher(r".*(?:emb|vec|feature).*")


def is_datum_or_short_hex(cell: str) -> bool:
    return is_datum(cell) or (len(cell) > 1 and is_hex(cell))


def most(test: Callable[[str], bool], cells: Sequence[str]) -> bool:
    """Whether at least half of the cells that are not blank pass."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and 2 * sum(map(test, filled)) >= len(filled)


def value_of(cell: str) -> float:
    return float(cell.replace(",", ".").replace(MINUS_SIGN, "-"))

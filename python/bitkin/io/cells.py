"""What a cell's text, or a column's heading, looks like."""

import re
from collections.abc import Callable, Sequence

MINUS_SIGN = "\u2212"
CALL = r"[a-z_][\w.]*\("  # as in np.float32(0.5) or tensor([0.5])
_NUMBER = r"[-+]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:e[-+]?\d++)?"
_OPENING = rf"(?:{CALL})?[\[({{][\[\s]*+(?:{CALL})?[-+]?\.?\d"
_VECTOR = r"(?:emb|embedding|vec|vector)s?"


def _matcher(pattern: str) -> Callable[[str], bool]:
    fullmatch = re.compile(pattern, re.IGNORECASE | re.ASCII | re.DOTALL).fullmatch
    return lambda text: fullmatch(text.replace(MINUS_SIGN, "-")) is not None


def _heading_matcher(pattern: str) -> Callable[[str], bool]:
    """Matches a heading's words, whatever separates them: doc_id, doc-id and docId are "doc id"."""
    matches = _matcher(pattern)
    return lambda text: matches(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", text).strip())


is_number = _matcher(rf"{_NUMBER}|[-+]?(?:nan|inf)")
is_integer = _matcher(r"[-+]?\d++")
is_fraction = _matcher(r"[-+]?\d*+[.,]\d++(?:e[-+]?\d++)?")
is_hex = _matcher(r"(?:0x|-)?[\da-f]++")
is_long_hex = _matcher(r"0x[\da-f]++|-?[\da-f]{8,}+")
is_datum = _matcher(rf"{_NUMBER}|0x[\da-f]++|[\da-f]{{8,}}+|{_OPENING}.*+")
is_missing = _matcher(r"\W*+|#?n/?a|nan|null|none|missing|#[\w/]++[!?]")
# This matches a mistyped hash, which must not be taken for a heading or a title.
is_near_hash = _matcher(r"(?=(?:\D*+\d){3})\W?(?:0x)?[\da-f]*+.{0,2}[\da-f]*+(?<=.{12})")
# Not all that starts with a bracket is a list: (5) is a debit, and "[1] Smith" a citation.
_is_bracketed = _matcher(rf"(?!(?:{CALL}|\()[^ ,]*\)\Z){_OPENING}(?:.*[\])}}]|[-+.,\de\s]*+)")
is_bare_list = _matcher(
    r"(?:[-+.\de]++([, ]) *+[-+.\de]++\1|[-+.,\de]++([;|]) *+[-+.,\de]++\2) *+[-+.\d][-+.\de,;| ]*+"
)

heads_vectors = _heading_matcher(rf"(?:.* )?{_VECTOR}")
mentions_vectors = _heading_matcher(rf"(?:.* )?(?:{_VECTOR}|feat|features?)(?:[ \d].*)?")
heads_hashes = _heading_matcher(r".*(?:hash|hashes|hex|fingerprints?|pdq)")
mentions_hashes = _heading_matcher(
    r".*(?:hash|hashes|hex|fingerprints?|pdq)(?:[ \d].*)?|codes?|fp|bits"
)
heads_a_name = _heading_matcher(r"(?:.* |file|doc)?(?:name|path|title)")
heads_names = _heading_matcher(
    r"(?:.* )?(?:(?:file|doc)?(?:name|path)|word|token|term|file|url|title|image|smiles)s?"
)
heads_text = _heading_matcher(r"text|content|sentence|document|chunk|caption")
heads_ids = _heading_matcher(r"(?:.* |doc|u|uu|gu|c|p|q|row|item|user)?ids?")
heads_row_numbers = _heading_matcher(r"|i?dx|index(?: level \d+)?|row|key|n[or]|number|unnamed.*")
heads_labels = _heading_matcher(r"labels?|class|target|category")


def is_list(cell: str) -> bool:
    return _is_bracketed(cell) or is_bare_list(cell)


def is_datum_or_list(cell: str) -> bool:
    return is_datum(cell) or is_bare_list(cell)


def is_datum_or_short_hex(cell: str) -> bool:
    return is_datum(cell) or (len(cell) > 1 and is_hex(cell))


def is_whole(number: str) -> bool:
    return float(number.replace(",", ".").replace(MINUS_SIGN, "-")).is_integer()


def majority(test: Callable[[str], bool], cells: Sequence[str]) -> bool:
    """Whether at least half of the cells that are not blank pass."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and 2 * sum(map(test, filled)) >= len(filled)

"""The columns of a table beside its vectors, which become a collection's keys, texts and fields."""

import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

_TRUTHS = {"true": True, "false": False}
_WHOLE = r"-?(?:0|[1-9][0-9]{0,17})"  # 007 and longer numbers are names
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
# Dates such as 31/01/2024 or 31 Jan 2024, and numbers such as 1,234.5 or $5, which vary by country.
_LOCAL = re.compile(r"\d{1,4}([-/. ])\w{1,9}\1\d{1,4}\b.*|[$€£]?-?\d[\d\s.,']*[$€£%]?")


def misspelled(column: list[Any]) -> str | None:
    """An example, if all of a column's texts look like dates or numbers that it cannot read."""
    texts = [value for value in column if isinstance(value, str)]
    odd = (text for text in texts if not re.fullmatch(r"-?\d+(?:\.\d+)?", text))
    return next(odd, None) if all(map(_LOCAL.fullmatch, texts)) else None


class OtherColumns(NamedTuple):
    values: dict[str, list[Any]]  # by heading
    decimal: str | None = None  # the decimal mark, if the values are the cells of a text table

    def typed(self, heading: str) -> list[Any]:
        """Cells become numbers, booleans or dates if all in their column can. A blank is None."""
        if (mark := self.decimal) is None:
            return self.values[heading]
        number = rf"{_WHOLE}(?:[{mark}][0-9]+)?(?:e[-+]?[0-9]{{1,2}})?"

        def as_number(cell: str) -> float:
            return int(cell) if re.fullmatch(_WHOLE, cell) else float(cell.replace(mark, "."))

        readings: list[tuple[str, Callable[[str], Any]]] = [
            (number, as_number),
            ("true|false", lambda cell: _TRUTHS[cell.lower()]),
            (_DAY, date.fromisoformat),
            (rf"{_DAY}(?:[T ][0-9:.+Z-]+)?", datetime.fromisoformat),
        ]
        cells = self.as_text(heading)
        for pattern, convert in readings:
            if all(map(re.compile(pattern, re.IGNORECASE).fullmatch, filter(None, cells))):
                try:
                    return [cell and convert(cell) for cell in cells]
                except ValueError:  # such as a thirteenth month
                    break
        return cells

    def as_text(self, heading: str) -> list[Any]:
        values = self.values[heading]
        return values if self.decimal is None else [cell or None for cell in values]

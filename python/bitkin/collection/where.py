"""A `where` filter, checked and turned into a tree that can be hashed."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any, NamedTuple

from bitkin.collection.values import (
    DATE,
    LIST,
    ORDERED_KINDS,
    TEXT,
    Comparable,
    Kinds,
    comparable,
    compared_kind,
)

type Where = Mapping[str, Any]

CONNECTIVES = "$and", "$or", "$not"
RANGES = "$gt", "$gte", "$lt", "$lte"
OPERATORS = "$eq", "$ne", *RANGES, "$in", "$nin", "$contains", "$exists", "$not"


class Condition(NamedTuple):
    """A connective of conditions, or a field's "$in" or "$contains" values or "$range" bounds."""

    operator: str
    operands: tuple[Any, ...]
    field: str = ""

    def negated(self) -> Condition:
        return Condition("$not", (self,))

    def fields(self) -> set[str]:
        if self.operator not in CONNECTIVES:
            return {self.field}
        return set().union(*map(Condition.fields, self.operands))


EVERYTHING = Condition("$and", ())


def all_of(conditions: list[Condition]) -> Condition:
    return conditions[0] if len(conditions) == 1 else Condition("$and", tuple(conditions))


def parse(where: Where, kinds: Kinds | None) -> Condition:
    """`kinds` is None for an empty collection, of which any field may be asked."""
    if not isinstance(where, Mapping):
        raise TypeError(f'a filter is a dict such as {{"year": {{"$gte": 2020}}}}, not {where!r}')
    conditions = []
    for name, operand in where.items():
        if name == "$not":
            conditions.append(parse(operand, kinds).negated())
        elif name in CONNECTIVES:
            parts = [parse(part, kinds) for part in _several(name, operand)]
            conditions.append(Condition(name, tuple(parts)))
        else:
            conditions.append(_Field(name, kinds_of(name, kinds)).parse(operand))
    return all_of(conditions)


def kinds_of(name: str, kinds: Kinds | None) -> frozenset[str]:
    if kinds is not None and (known := kinds.get(name)) is not None:
        return known
    if not isinstance(name, str):
        raise TypeError(f"a field's name is text, not {name!r}")
    if name.startswith("$"):
        raise ValueError(
            f"unknown operator {name!r}; beside fields, a filter takes {', '.join(CONNECTIVES)}"
        )
    if kinds is None:
        return frozenset()
    listed = ", ".join(map(repr, get_close_matches(name, kinds, 8, cutoff=0))) or "none"
    raise ValueError(f"no record has ever had the field {name!r}; the nearest fields are {listed}")


def _several(operator: str, operand: Any) -> Iterable[Any]:
    if isinstance(operand, str | bytes | Mapping) or not isinstance(operand, Iterable):
        raise TypeError(f"{operator} takes a list, not {operand!r}")
    return operand


class _Field(NamedTuple):
    name: str
    kinds: frozenset[str]

    def parse(self, operand: Any) -> Condition:
        if not isinstance(operand, Mapping):
            return self._condition("$eq", operand)
        if not operand:
            raise ValueError(f"the filter on {self.name!r} has no operator")
        bounds, conditions = [], []
        for operator, value in operand.items():
            if operator in RANGES:
                bounds.append((operator, self._needed(operator, self._compared(value))))
            else:
                conditions.append(self._condition(operator, value))
        return all_of(conditions + [Condition("$range", tuple(bounds), self.name)] * bool(bounds))

    def _needed(self, operator: str, value: Comparable) -> Comparable:
        if value is None:
            raise ValueError(f"{operator} on {self.name!r} needs a value, not None or NaN")
        return value

    def _condition(self, operator: str, operand: Any) -> Condition:
        if operator in ("$eq", "$ne", "$in", "$nin"):
            given = [operand] if operator in ("$eq", "$ne") else _several(operator, operand)
            condition = Condition("$in", tuple(map(self._compared, given)), self.name)
            return condition if operator in ("$eq", "$in") else condition.negated()
        if operator == "$contains":
            if self.kinds and LIST not in self.kinds:
                raise TypeError(f"$contains is for lists, but {self._described()}")
            return Condition(operator, (self._needed(operator, self._value(operand)),), self.name)
        if operator == "$exists":
            if not isinstance(operand, bool):
                raise TypeError(f"$exists takes True or False, not {operand!r}")
            return self._condition("$ne" if operand else "$eq", None)
        if operator == "$not":
            return self.parse(operand).negated()
        raise ValueError(
            f"unknown operator {operator!r} on {self.name!r}; use one of {', '.join(OPERATORS)}"
        )

    def _described(self) -> str:
        return f"the field {self.name!r} holds {' and '.join(sorted(self.kinds))}"

    def _value(self, operand: Any) -> Comparable:
        value = comparable(operand)
        if value is not None and compared_kind(value) not in ORDERED_KINDS:
            raise TypeError(
                f"{self.name!r} cannot be compared with {operand!r}; filters compare text, "
                "numbers, booleans and dates. For any of several, use $in"
            )
        return value

    def _compared(self, operand: Any) -> Comparable:
        """A value of a kind that the field has never had is a slip, such as "2020" for 2020."""
        value = self._value(operand)
        if value is None or not self.kinds or (kind := compared_kind(value)) in self.kinds:
            return value
        hint = "; for an item of a list, use $contains" * (LIST in self.kinds)
        if kind == TEXT and DATE in self.kinds:
            try:
                return comparable(datetime.fromisoformat(operand))
            except ValueError:
                hint = "; write a date as in 2024-01-31"
        raise TypeError(f"{self._described()}, which {operand!r} cannot match{hint}")

"""Checks of scalar arguments, with errors that name the value and the remedy."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TypeVar

T = TypeVar("T")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if value < least or (most is not None and value > most):
        span = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {span}, not {value}")
    return value


def check_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def check_positive(name: str, value: object) -> float:
    number = check_number(name, value)
    if not 0 < number < 1e38:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return number


def check_radius(radius: float) -> float:
    if radius < 0:
        raise ValueError(f"radius must be at least 0, not {radius}")
    return radius


def check_choice(name: str, value: T, choices: Sequence[object]) -> T:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value

"""Checks of scalar arguments, with errors that name the value and the remedy."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

MAX_ROWS = 2**32 - 1  # the core numbers rows in 32 bits


def check_count(name: str, value: object, min_value: int = 1, max_value: int | None = None) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if value < min_value or (max_value is not None and value > max_value):
        span = f"at least {min_value}" if max_value is None else f"from {min_value} to {max_value}"
        raise ValueError(f"{name} must be {span}, not {value}")
    return value


def check_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, Real)):  # Real alone is slow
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


def check_recall(recall: object) -> float:
    if not 0 < (value := check_number("recall", recall)) <= 1:
        raise ValueError(f"recall must be above 0 and at most 1, not {recall}")
    return value


def check_threads(n_threads: int | None) -> int:
    """As the core takes it: 0 for every CPU."""
    return 0 if n_threads is None else check_count("n_threads", n_threads, max_value=MAX_ROWS)


def check_seed(random_state: int | None) -> None:
    if random_state is not None:
        check_count("random_state", random_state, min_value=0)


def check_choice[T](name: str, value: T, choices: Sequence[object]) -> T:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value

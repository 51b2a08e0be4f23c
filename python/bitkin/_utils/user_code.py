"""The mark for a user's own code inside saved state."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class UserObject:
    """An object that an index file cannot hold. `bitkin.load(path, <name>=...)` hands it back."""

    name: str
    value: Any


def user_objects_in(state: Any) -> dict[str, Any]:
    """What loading this state needs handed back."""
    if isinstance(state, UserObject):
        return {state.name: state.value}
    items = (
        state.values() if isinstance(state, dict) else state if type(state) in (list, tuple) else ()
    )
    return {name: value for item in items for name, value in user_objects_in(item).items()}

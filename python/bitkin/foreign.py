"""The mark for a user's own code inside saved state."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Foreign:
    """An object that an index file cannot hold. `bitkin.load(path, <name>=...)` hands it back."""

    name: str
    value: Any

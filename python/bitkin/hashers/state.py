"""A hasher as plain data (scalars, arrays, lists and dicts), so that files hold no pickle."""

from typing import Any

import numpy as np

from bitkin import hashers
from bitkin.encoder import Encoder
from bitkin.foreign import Foreign


def hasher_state(hasher: Any) -> dict[str, Any] | Foreign:
    """Our own hashers are their parameters and fitted attributes. Any other class is foreign."""
    name = type(hasher).__name__
    if name not in hashers.__all__ or getattr(hashers, name) is not type(hasher):
        return Foreign("hasher", hasher)
    parameters = hasher.get_params(deep=False)
    fitted = {key: value for key, value in vars(hasher).items() if key.endswith("_")}
    return {
        "class": name,
        "parameters": {key: _pack(key, value) for key, value in parameters.items()},
        "fitted": {key: _pack(key, value) for key, value in fitted.items()},
    }


def restore_hasher(state: dict[str, Any] | Foreign) -> Any:
    if isinstance(state, Foreign):
        return state.value
    if state["class"] not in hashers.__all__:
        raise ValueError(f"{state['class']!r} is not a bitkin hasher")
    parameters = {key: _unpack(value) for key, value in state["parameters"].items()}
    hasher = getattr(hashers, state["class"])(**parameters)
    vars(hasher).update(
        {key: _unpack(value) for key, value in state["fitted"].items() if key.endswith("_")}
    )
    return hasher


def _pack(name: str, value: Any) -> Any:
    if isinstance(value, Encoder):
        return {"encoder": value.layers}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # a generator's position is not kept; a later fit draws afresh
    return Foreign(name, value) if callable(value) else value


def _unpack(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"encoder"}:
        return Encoder(value["encoder"])
    return value.value if isinstance(value, Foreign) else value

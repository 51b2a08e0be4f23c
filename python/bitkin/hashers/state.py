"""A hasher as plain data (scalars, arrays, lists and dicts), so that files hold no pickle."""

from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from bitkin import hashers
from bitkin._utils.user_code import UserObject
from bitkin.codes.encoder import Encoder
from bitkin.hashers.features import FeatureMap
from bitkin.hashers.kernels import KernelMap
from bitkin.hashers.reservoir import Reservoir

# Saved files name these classes and their fields.
PARTS: dict[str, Any] = {part.__name__: part for part in (FeatureMap, KernelMap, Reservoir)}


def hasher_state(hasher: Any) -> dict[str, Any] | UserObject:
    """Our own hashers are their parameters and fitted attributes. Any other class is foreign."""
    name = type(hasher).__name__
    if name not in dir(hashers) or getattr(hashers, name) is not type(hasher):
        return UserObject("hasher", hasher)
    parameters = hasher.get_params(deep=False)
    fitted = {key: value for key, value in vars(hasher).items() if key.endswith("_")}
    return {
        "class": name,
        "parameters": {key: pack(key, value) for key, value in parameters.items()},
        "fitted": {key: pack(key, value) for key, value in fitted.items()},
    }


def restore_hasher(state: dict[str, Any] | UserObject) -> Any:
    if isinstance(state, UserObject):
        return state.value
    parameters = {  # JSON turned tuples into lists
        key: tuple(value) if isinstance(value, list) else unpack(value)
        for key, value in state["parameters"].items()
    }
    hasher = getattr(hashers, state["class"])(**parameters)
    vars(hasher).update(
        {key: unpack(value) for key, value in state["fitted"].items() if key.endswith("_")}
    )
    return hasher


def pack(name: str, value: Any) -> Any:
    if isinstance(value, Encoder):
        return {"encoder": [list(layer) for layer in value.layers]}
    if type(value) in PARTS.values():
        packed = {
            field.name: pack(field.name, getattr(value, field.name)) for field in fields(value)
        }
        return {"part": type(value).__name__, "fields": packed}
    if sparse.issparse(value):
        return {"csr": [value.data, value.indices, value.indptr, [int(n) for n in value.shape]]}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # a generator's position is not kept; a later fit draws afresh
    return UserObject(name, value) if callable(value) else value


def unpack(value: Any) -> Any:
    match value:
        case {"encoder": layers}:
            return Encoder(layers)
        case {"part": name, "fields": packed}:
            return PARTS[name](**{key: unpack(item) for key, item in packed.items()})
        case {"csr": [values, columns, starts, shape]}:
            matrix = sparse.csr_matrix((values, columns, starts), tuple(shape), copy=True)
            matrix.check_format()
            return matrix
    return value.value if isinstance(value, UserObject) else value

"""A hasher as plain data (scalars, arrays, lists and dicts), so that files hold no pickle."""

from typing import Any

import numpy as np
from scipy import sparse

from bitkin import hashers
from bitkin._utils.user_code import UserObject
from bitkin.codes.encoder import Encoder
from bitkin.hashers.training.features import FeatureMap
from bitkin.hashers.training.kernels import KernelMap
from bitkin.hashers.training.reservoir import Reservoir

# A file names these parts and their fields, and each hasher's class, parameters and fitted
# attributes. A pickle names them too, so renaming any of them needs a migration for both.
PARTS: dict[str, tuple[type, tuple[str, ...]]] = {
    "FeatureMap": (FeatureMap, ("kernel_map", "centre", "basis")),
    "KernelMap": (KernelMap, ("kernel", "gamma", "degree", "coef0", "anchors", "blended")),
    "Reservoir": (Reservoir, ("capacity", "n_seen", "rows", "labels")),
}


def hasher_state(hasher: Any) -> dict[str, Any] | UserObject:
    """Our own hashers are their parameters and fitted attributes. Any other is a UserObject."""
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
    parameters = {  # JSON turned tuples into lists.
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
    for part, (cls, fields) in PARTS.items():
        if type(value) is cls:
            return {"part": part, "fields": {key: pack(key, getattr(value, key)) for key in fields}}
    if sparse.issparse(value):
        return {"csr": [value.data, value.indices, value.indptr, [int(n) for n in value.shape]]}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # A generator's position is not kept, so a later fit draws afresh.
    if type(value).__module__ == "torch" and name == "device":
        return str(value)
    return UserObject(name, value) if callable(value) else value


def unpack(value: Any) -> Any:
    match value:
        case {"encoder": layers}:
            return Encoder(layers)
        case {"part": name, "fields": packed}:
            return PARTS[name][0](**{key: unpack(item) for key, item in packed.items()})
        case {"csr": [values, columns, starts, shape]}:
            matrix = sparse.csr_matrix((values, columns, starts), tuple(shape), copy=True)
            matrix.check_format()
            return matrix
    return value.value if isinstance(value, UserObject) else value

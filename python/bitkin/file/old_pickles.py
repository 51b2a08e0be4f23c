"""Pickles name a class by its module, so the classes that have moved keep their old addresses."""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

# For each old module, where its classes are now.
MOVED = {
    "encoder": {"Encoder": "codes.encoder:Encoder", "Layer": "codes.encoder:Layer"},
    "foreign": {"Foreign": "_utils.user_code:UserObject"},
    "hashers.features": {"FeatureMap": "hashers.training.features:FeatureMap"},
    "hashers.kernels": {"KernelMap": "hashers.training.kernels:KernelMap"},
    "hashers.reservoir": {"Reservoir": "hashers.training.reservoir:Reservoir"},
    "matrices": {"Csr": "_utils.matrices:Csr"},
    "index.joins": {"Groups": "search.results:Groups", "Pairs": "search.results:Pairs"},
    "index.lsh_model": {
        "DistanceModel": "file.old_pickles:Fields",
        "Settings": "file.old_pickles:Fields",
    },
    "index.report": {"TuneReport": "tuning.report:TuneReport"},
    "index.results": {
        "Neighbors": "search.results:Neighbors",
        "RangeResult": "search.results:RangeResult",
    },
}


class Fields(tuple[Any, ...]):
    """A pickled named tuple as a plain sequence, which is how a file holds it."""

    def __new__(cls, *fields: Any) -> Any:
        return list(fields)


def _find(classes: dict[str, str], name: str) -> Any:
    if name not in classes:
        raise AttributeError(name)
    return pkgutil.resolve_name(f"bitkin.{classes[name]}")


def register() -> None:
    for name, classes in MOVED.items():
        module = sys.modules[f"bitkin.{name}"] = ModuleType(f"bitkin.{name}")
        vars(module)["__getattr__"] = partial(_find, classes)

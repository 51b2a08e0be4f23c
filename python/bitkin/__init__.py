"""Similarity search built on hashing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bitkin._core import simd
from bitkin.codes import as_codes
from bitkin.index.binary import BinaryIndex
from bitkin.index.hashed import HashIndex
from bitkin.index.loading import load
from bitkin.index.lsh import LSHIndex
from bitkin.index.vector import VectorIndex
from bitkin.storage.archive import CorruptIndexError

if TYPE_CHECKING:
    from bitkin import distributed as distributed
    from bitkin import evaluation as evaluation
    from bitkin.hashers import *  # noqa: F403
    from bitkin.io.faiss import from_faiss, to_faiss
    from bitkin.io.reading import read
    from bitkin.matching import match
    from bitkin.neighbors import NeighborsTransformer

# Hashers load on first use: they import scikit-learn, which searching does not need.
_HASHERS = [
    "ITQ",
    "KLSH",
    "KSH",
    "AdaptiveHash",
    "BoostedSSC",
    "ForgivingHash",
    "Hasher",
    "LSIHash",
    "LaplacianCoHash",
    "MIHash",
    "OnlineKernelHash",
    "PCAHash",
    "SelfTaughtHash",
    "SimHash",
    "SpectralHash",
]

_MODULES = dict.fromkeys(_HASHERS, "hashers") | {
    "NeighborsTransformer": "neighbors",
    "from_faiss": "io.faiss",
    "match": "matching",
    "read": "io.reading",
    "to_faiss": "io.faiss",
}

__all__ = [
    "BinaryIndex",
    "CorruptIndexError",
    "HashIndex",
    "LSHIndex",
    "NeighborsTransformer",
    "VectorIndex",
    "as_codes",
    "from_faiss",
    "load",
    "match",
    "read",
    "simd",
    "to_faiss",
]
__all__ += _HASHERS


def __getattr__(name: str) -> Any:
    if name in ("distributed", "evaluation"):
        return import_module(f"bitkin.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'bitkin' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bitkin.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

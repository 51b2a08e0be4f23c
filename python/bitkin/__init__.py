"""Similarity search built on hashing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bitkin._core import simd
from bitkin.codes import as_codes

if TYPE_CHECKING:
    from bitkin import distributed as distributed
    from bitkin import evaluation as evaluation
    from bitkin.hashers import *  # noqa: F403
    from bitkin.index.binary import BinaryIndex as BinaryIndex
    from bitkin.index.hashed import HashIndex as HashIndex
    from bitkin.index.loading import load as load
    from bitkin.index.lsh import LSHIndex as LSHIndex
    from bitkin.index.vector import VectorIndex as VectorIndex
    from bitkin.io.faiss import from_faiss as from_faiss
    from bitkin.io.faiss import to_faiss as to_faiss
    from bitkin.io.reading import read as read
    from bitkin.matching import match as match
    from bitkin.neighbors import NeighborsTransformer as NeighborsTransformer
    from bitkin.storage.archive import CorruptIndexError as CorruptIndexError

# Names load on first use. Above all, hashers import scikit-learn, which searching does not need.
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
    "BinaryIndex": "index.binary",
    "CorruptIndexError": "storage.archive",
    "HashIndex": "index.hashed",
    "LSHIndex": "index.lsh",
    "NeighborsTransformer": "neighbors",
    "VectorIndex": "index.vector",
    "from_faiss": "io.faiss",
    "load": "index.loading",
    "match": "matching",
    "read": "io.reading",
    "to_faiss": "io.faiss",
}

__all__ = ["as_codes", "simd"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    if name in ("distributed", "evaluation"):
        return import_module(f"bitkin.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'bitkin' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bitkin.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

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
    from bitkin import evaluation as evaluation
    from bitkin.hashers import *  # noqa: F403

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

__all__ = [
    "BinaryIndex",
    "CorruptIndexError",
    "HashIndex",
    "LSHIndex",
    "VectorIndex",
    "as_codes",
    "load",
    "simd",
]
__all__ += _HASHERS


def __getattr__(name: str) -> Any:
    if name == "evaluation":
        return import_module("bitkin.evaluation")
    if name not in _HASHERS:
        raise AttributeError(f"module 'bitkin' has no attribute {name!r}")
    globals()[name] = getattr(import_module("bitkin.hashers"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

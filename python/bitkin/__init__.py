"""Similarity search built on hashing."""

from typing import TYPE_CHECKING

from bitkin import hashers
from bitkin._core import simd
from bitkin.codes import as_codes
from bitkin.lazy import lazy_names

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

_MODULES = dict.fromkeys(hashers.MODULES, "hashers") | {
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
__getattr__, __dir__ = lazy_names(
    globals(), _MODULES | {"distributed": "distributed", "evaluation": "evaluation"}
)

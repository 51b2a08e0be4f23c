"""The hashers for Hamming distance that this environment can train."""

from importlib.util import find_spec

from bitkin import hashers

DEEP = [name for name in hashers.__all__ if ".deep." in getattr(hashers, name).__module__]
TRAINABLE = [
    name
    for name in hashers.__all__
    if name not in ("Hasher", "AdditiveHash") and (name not in DEEP or find_spec("torch"))
]


def brief(name):
    """Arguments for tests that are not about how well it learns."""
    return {"n_iter": 25} if name in (*DEEP, "NeighborHash") else {}

"""The learners. Importing them imports scikit-learn."""

from bitkin.hashers.base import Hasher
from bitkin.hashers.linear import ITQ, PCAHash, SimHash

__all__ = ["ITQ", "Hasher", "PCAHash", "SimHash"]

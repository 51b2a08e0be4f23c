"""The learners. Importing them imports scikit-learn."""

from bitkin.hashers.base import Hasher
from bitkin.hashers.boosting import BoostedSSC, ForgivingHash
from bitkin.hashers.klsh import KLSH
from bitkin.hashers.ksh import KSH
from bitkin.hashers.linear import ITQ, PCAHash, SimHash
from bitkin.hashers.mihash import MIHash
from bitkin.hashers.pair_learners import AdaptiveHash, OnlineKernelHash
from bitkin.hashers.self_taught import SelfTaughtHash
from bitkin.hashers.spectral import LaplacianCoHash, LSIHash, SpectralHash

__all__ = [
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

"""Hashers: scikit-learn transformers from rows to binary codes."""

from typing import TYPE_CHECKING

from bitkin.lazy import lazy_names

if TYPE_CHECKING:
    from bitkin.hashers.base import Hasher as Hasher
    from bitkin.hashers.boosting import BoostedSSC as BoostedSSC
    from bitkin.hashers.boosting import ForgivingHash as ForgivingHash
    from bitkin.hashers.deep.deep_hash import DeepHash as DeepHash
    from bitkin.hashers.deep.divide_encode import DivideEncodeHash as DivideEncodeHash
    from bitkin.hashers.deep.rbm import RBMHash as RBMHash
    from bitkin.hashers.deep.sphere import SphereHash as SphereHash
    from bitkin.hashers.deep.triplets import TripletHash as TripletHash
    from bitkin.hashers.klsh import KLSH as KLSH
    from bitkin.hashers.ksh import KSH as KSH
    from bitkin.hashers.linear import ITQ as ITQ
    from bitkin.hashers.linear import PCAHash as PCAHash
    from bitkin.hashers.linear import SimHash as SimHash
    from bitkin.hashers.mihash import MIHash as MIHash
    from bitkin.hashers.neighbor import NeighborHash as NeighborHash
    from bitkin.hashers.pair_learners import AdaptiveHash as AdaptiveHash
    from bitkin.hashers.pair_learners import OnlineKernelHash as OnlineKernelHash
    from bitkin.hashers.self_taught import SelfTaughtHash as SelfTaughtHash
    from bitkin.hashers.spectral import LaplacianCoHash as LaplacianCoHash
    from bitkin.hashers.spectral import LSIHash as LSIHash
    from bitkin.hashers.spectral import SpectralHash as SpectralHash

# Saved files name these classes.
MODULES = {
    "ITQ": "linear",
    "KLSH": "klsh",
    "KSH": "ksh",
    "AdaptiveHash": "pair_learners",
    "BoostedSSC": "boosting",
    "DeepHash": "deep.deep_hash",
    "DivideEncodeHash": "deep.divide_encode",
    "ForgivingHash": "boosting",
    "Hasher": "base",
    "LSIHash": "spectral",
    "LaplacianCoHash": "spectral",
    "MIHash": "mihash",
    "NeighborHash": "neighbor",
    "OnlineKernelHash": "pair_learners",
    "PCAHash": "linear",
    "RBMHash": "deep.rbm",
    "SelfTaughtHash": "self_taught",
    "SimHash": "linear",
    "SpectralHash": "spectral",
    "SphereHash": "deep.sphere",
    "TripletHash": "deep.triplets",
}

if not TYPE_CHECKING:  # a type checker takes the names above
    __all__ = list(MODULES)
__getattr__, __dir__ = lazy_names(globals(), MODULES)

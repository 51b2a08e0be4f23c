"""Similarity search built on hashing."""

import lazy_loader

from bitkin import _core  # noqa: F401  (a BITKIN_SIMD that cannot run fails the import)
from bitkin.file import old_pickles

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that searching does not import scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("distributed", "evaluation", "hashers")]
old_pickles.register()

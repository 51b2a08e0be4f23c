"""One-bit MinHash, for rows that are read as sets."""

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array, MatrixLike, as_sets
from bitkin.hashers.base import Hasher
from bitkin.hashers.training.data import TrainingSet


class MinHash(Hasher):
    """Hash the set of each row's filled columns, so that codes follow Jaccard similarity.

    Each bit is the lowest of one minimum hash [1]_, and two rows of similarity J agree in it with a
    probability of (1 + J) / 2. It learns nothing from the rows.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the hash function.

    Attributes
    ----------
    seed_ : int
        Chooses the hash function.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    See Also
    --------
    TextIndex : Shingles texts, and searches and joins sets without a hasher.

    References
    ----------
    .. [1] P. Li and A. C. König, "b-bit minwise hashing", WWW, 2010.

    Examples
    --------
    >>> import bitkin
    >>> baskets = [[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1]]
    >>> index = bitkin.HashIndex(bitkin.MinHash(256), metric="jaccard")
    >>> _ = index.add(baskets)
    >>> index.search([0, 1, 1, 0, 0], k=2).ids.tolist()
    [0, 1]
    """

    def _fit(self, data: TrainingSet) -> None:
        self.seed_ = int(data.rng.integers(2**63))

    def project(self, X: MatrixLike) -> Array:
        sets = as_sets(self._checked(X))
        members = sets.columns.astype(np.uint64)
        bins = _core.sketch_sets(sets.starts, members, int(self.n_bits), self.seed_, 0)
        return np.asarray((bins & 1).astype(np.float32) * 2 - 1)

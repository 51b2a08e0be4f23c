"""Random hyperplanes in the feature space of a kernel."""

import numpy as np
from scipy import linalg

from bitkin._utils.checks import check_choice
from bitkin._utils.linalg import column_means, fix_signs, random_directions
from bitkin._utils.matrices import Array, as_matrix
from bitkin.codes.encoder import Encoder, affine
from bitkin.hashers.base import Seed
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.kernel_hasher import KernelHasher
from bitkin.hashers.training.kernels import Kernel
from bitkin.hashers.training.linalg import median_cuts

# An eigenvalue below this share of the largest is taken for the rounding of float32 kernel values.
NOISE = 1e-6
MARKED_ANCHORS = 30  # The published form builds each hyperplane from up to this many anchors.


class KLSH(KernelHasher):
    """Kernelized LSH: random hyperplanes in the feature space of a kernel [1]_.

    Two rows differ in a bit with probability about angle / pi, where the angle is in that space.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    kernel : str or callable, default="rbf"
        "rbf", "chi2", "intersection", "polynomial" or "linear". A callable takes two matrices, and
        returns the value of every pair of their rows.
    n_anchors : int, default=300
        The number of anchors that each row is compared with, up to 10,000.
    anchors : {"kmeans", "uniform"}, optional
        Whether the anchors are k-means centroids or random rows. By default they are centroids,
        except for a callable kernel and the published form.
    bias : {"mean", "median"}, default="mean"
        Where each bit is cut.
    gamma : float, optional
        The kernel's coefficient. By default it follows the scale of the data.
    degree : int, default=3
        The polynomial kernel's degree.
    coef0 : float, default=1.0
        The polynomial kernel's constant term.
    published : bool, default=False
        Whether to build each hyperplane from a random subset of the anchors, as in the paper. By
        default the hyperplanes are orthogonal in feature space.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.
    kernel_map_ : KernelMap or None
        The fitted kernel, with its `anchors` and `gamma`.

    See Also
    --------
    KSH : Learns the hyperplanes from labels.

    References
    ----------
    .. [1] B. Kulis and K. Grauman, "Kernelized locality-sensitive hashing for scalable image
       search", ICCV, 2009.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.KLSH(16, kernel="chi2", n_anchors=50).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Kernel = "rbf",
        n_anchors: int = 300,
        anchors: str | None = None,
        bias: str = "mean",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        published: bool = False,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.kernel = kernel
        self.n_anchors = n_anchors
        self.anchors = anchors
        self.bias = bias
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        check_choice("anchors", self.anchors, (None, "kmeans", "uniform"))
        check_choice("bias", self.bias, ("mean", "median"))
        X = self._map_sample(data)
        kernel_map = self._fit_kernel_map(X, data.rng, self.anchors)
        if kernel_map is None:
            raise ValueError("KLSH needs a kernel; SimHash is its linear form")
        gram = kernel_map.values(as_matrix(kernel_map.anchors))
        weights = self._hyperplanes(gram.astype(np.float64), data.rng)
        values = kernel_map.values(as_matrix(X))
        centre = column_means(values)
        cuts = median_cuts((values - centre) @ weights) if self.bias == "median" else 0.0
        return Encoder([*kernel_map.layers, affine(weights, centre, -cuts)])

    def _hyperplanes(self, gram: Array, rng: np.random.Generator) -> Array:
        """Weights on the anchors that stand for random directions in their centred span."""
        n_anchors = len(gram)
        centred = gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()
        spreads, axes = linalg.eigh(centred, driver="evd")
        kept = spreads > NOISE * max(spreads[-1], np.abs(gram).max())
        if not kept.any():
            return np.ones((n_anchors, self.n_bits))
        spreads, axes = spreads[kept], fix_signs(axes[:, kept])
        if self.published:
            n_marked = min(max(n_anchors // 4, 1), MARKED_ANCHORS)
            marks = rng.random((n_anchors, self.n_bits)).argsort(axis=0) < n_marked
            directions = axes.T @ marks
        else:
            directions = random_directions(len(spreads), self.n_bits, rng)
        return np.asarray(axes / np.sqrt(spreads) @ directions)

"""Unsupervised hashers whose bits are hyperplanes through the data's mean."""

from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.linalg import column_means, principal_axes, random_directions
from bitkin.codes.encoder import Encoder, affine
from bitkin.hashers.base import Hasher, Seed
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.linalg import centred_scores, itq_rotation, with_mixes

SAMPLE_ROWS = 32_768  # Linear and spectral hashers learn from this many rows; set by hand.


class SimHash(Hasher):
    """Random hyperplanes: two rows differ in a bit with probability angle / pi.

    This is the classic LSH for cosine similarity [1]_, as in Faiss's `IndexLSH`. Each run of
    `n_features` hyperplanes is orthogonal.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    center : bool, default=True
        Whether the hyperplanes pass through the data's mean, where angles are then measured.
        Otherwise, data that lies to one side of the origin gets nearly constant bits.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    See Also
    --------
    ITQ : Learns the hyperplanes, and needs fewer bits.

    References
    ----------
    .. [1] M. Charikar, "Similarity estimation techniques from rounding algorithms", STOC, 2002.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.SimHash(16).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(self, n_bits: int = 64, *, center: bool = True, random_state: Seed = 0) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.center = center

    def _fit(self, data: TrainingSet) -> Encoder:
        check_choice("center", self.center, (True, False))
        directions = random_directions(data.n_features, self.n_bits, data.rng)
        centre = column_means(data.sample(SAMPLE_ROWS)) if self.center else 0.0
        return Encoder([affine(directions, centre)])


class PCAHash(Hasher):
    """The signs of the principal components.

    The first bits hold the most variance, which suits bucket lookup. Bits past the data's rank are
    random mixes of the components. It is the baseline that [1]_ improves on.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    See Also
    --------
    ITQ : Spreads the variance over the bits, which suits a scan.

    References
    ----------
    .. [1] Y. Gong and S. Lazebnik, "Iterative quantization: a procrustean approach to learning
       binary codes", CVPR, 2011.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.PCAHash(16).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def _fit(self, data: TrainingSet) -> Encoder:
        X = data.sample(SAMPLE_ROWS)
        mean = column_means(X)
        axes = principal_axes(X, mean, self.n_bits, data.rng)
        return Encoder([affine(with_mixes(axes, self.n_bits, data.rng), mean)])


class ITQ(Hasher):
    """Iterative quantization: principal components, rotated so that taking signs loses least.

    It follows [1]_, as does Faiss's `ITQTransform`, and learns from up to 32,768 rows.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    n_iter : int, default=50
        The rounds that improve the rotation. With 0 it stays random.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    See Also
    --------
    NeighborHash : Keeps neighbours better, and takes far longer to fit.

    References
    ----------
    .. [1] Y. Gong and S. Lazebnik, "Iterative quantization: a procrustean approach to learning
       binary codes", CVPR, 2011.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.ITQ(16).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(self, n_bits: int = 64, *, n_iter: int = 50, random_state: Seed = 0) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_iter = n_iter

    def _fit(self, data: TrainingSet) -> Encoder:
        n_iter = check_count("n_iter", self.n_iter, min_value=0)
        X = data.sample(SAMPLE_ROWS)
        mean = column_means(X)
        axes = principal_axes(X, mean, self.n_bits, data.rng)
        rotation = itq_rotation(centred_scores(X, mean, axes), self.n_bits, n_iter, data.rng)
        return Encoder([affine(axes @ rotation, mean)])

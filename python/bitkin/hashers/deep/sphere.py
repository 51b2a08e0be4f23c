"""Bits that say which side of a learned sphere a row lies on."""

from typing import TYPE_CHECKING

from bitkin._utils.checks import check_number
from bitkin.hashers.base import Seed
from bitkin.hashers.deep.base import Device
from bitkin.hashers.deep.triplets import TripletLearner

if TYPE_CHECKING:
    from bitkin.hashers.deep.nn.models import TripletModel

# The source's margin is in squared distance between relaxed codes, which is four times Hamming's.
PUBLISHED_MARGIN = 0.5


class SphereHash(TripletLearner):
    """Learned spheres under a triplet loss [1]_: bit i is ``|x - centre[i]| > radius[i]``.

    The method is reconstructed from the code of a thesis [2]_, whose text may differ. Training
    needs PyTorch (the extra `deep`).

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    repulsion : float, default=1.0
        The strength with which near centres push each other apart. 0 turns that off.
    separation : float, default=0.25
        Centres repel when they are nearer than this share of the typical distance between rows.
    mining : {"semi-hard", "hard", "all"}, default="semi-hard"
        For each similar pair of a batch, "semi-hard" takes the nearest dissimilar row beyond the
        similar one, "hard" the nearest of all, and "all" each that breaks the margin.
    margin : float, optional
        How much nearer the similar row should be, as a share of the bits. By default it is 0.1, or
        0.25 in `partial_fit_triplets`.
    n_neighbors : int, default=10
        With no `y` or `graph`, each row's nearest this many count as similar to it.
    n_iter : int, optional
        The training steps. By default 20 sqrt(n_rows), up to 3,000.
    batch_size : int, default=256
        About how many rows are in a step.
    step : float, default=0.03
        Adam's highest learning rate.
    device : str or torch.device, default="cpu"
        Where to train, such as "cuda".
    published : bool, default=False
        Whether to start from a tight sphere round each k-means cluster, with a narrow margin, as
        that code does. The default starts from large spheres that halve the rows along ITQ's
        directions.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.
    supervised_ : bool
        Whether it was told what is similar, so that `HashIndex` ranks by code.
    history_ : dict of ndarray
        The "step", the "loss" and the fields of `evaluation.Collapse`, at up to about 20 points of
        the training.
    weights_ : dict of ndarray
        The model's parameters, from which `partial_fit_triplets` goes on.
    n_triplets_ : int
        The number of triplets given to `partial_fit_triplets` since `fit`.

    References
    ----------
    .. [1] F. Schroff, D. Kalenichenko and J. Philbin, "FaceNet: a unified embedding for face
       recognition and clustering", CVPR, 2015.
    .. [2] The repository rohaldb/thesis on GitHub.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.SphereHash(16, n_iter=10).fit(X, y)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        repulsion: float = 1.0,
        separation: float = 0.25,
        mining: str = "semi-hard",
        margin: float | None = None,
        n_neighbors: int = 10,
        n_iter: int | None = None,
        batch_size: int = 256,
        step: float = 0.03,
        device: Device = "cpu",
        published: bool = False,
        random_state: Seed = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.repulsion = repulsion
        self.separation = separation
        self.mining = mining
        self.margin = margin
        self.n_neighbors = n_neighbors
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.step = step
        self.device = device
        self.published = published

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name, value in ("repulsion", self.repulsion), ("separation", self.separation):
            if not 0 <= check_number(name, value) < 1e9:
                raise ValueError(f"{name} must be from 0 to 1e9, not {value}")

    def _margin(self, usual: float) -> float:
        published = PUBLISHED_MARGIN / (4 * int(self.n_bits))
        return super()._margin(published if self.published else usual)

    def _model(self) -> TripletModel:
        from bitkin.hashers.deep.nn.models import Spheres

        pushing = float(self.repulsion), float(self.separation)
        return Spheres(self.inputs_.n_bits, int(self.n_bits), *pushing, self.published)

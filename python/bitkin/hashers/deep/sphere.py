"""Bits that say which side of a learned sphere a row lies on."""

from typing import TYPE_CHECKING, Any

from bitkin._utils.checks import check_number
from bitkin.hashers.deep.triplets import TripletLearner

if TYPE_CHECKING:
    from bitkin.hashers.deep.nn.models import TripletModel

PUBLISHED_MARGIN = 0.5  # of squared distance between relaxed codes, which is four times Hamming's


class SphereHash(TripletLearner):
    """Learned centres and radii under a triplet loss: bit i is |x - centre i| > radius i.

    Centres that are closer than `separation`, a share of the typical distance between rows, push
    each other apart with strength `repulsion`; 0 turns that off. The other arguments are those of
    `TripletHash`. The default starts from large spheres that halve the rows along ITQ's directions.
    `published` starts from a tight sphere round each k-means cluster, and has a narrow margin.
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
        device: Any = "cpu",
        published: bool = False,
        random_state: Any = 0,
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

    def _model(self) -> "TripletModel":
        from bitkin.hashers.deep.nn.models import Spheres

        pushing = float(self.repulsion), float(self.separation)
        return Spheres(self.inputs_.n_bits, int(self.n_bits), *pushing, self.published)

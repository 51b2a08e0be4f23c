"""What the training loop asks of a model, and the dense models that learn from triplets."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Layer, activation, affine, spheres
from bitkin.hashers.training.anchors import choose_anchors
from bitkin.hashers.training.inputs import starting_hyperplanes
from bitkin.hashers.training.linalg import normalize_rows
from bitkin.hashers.training.monitor import monitored_rows
from bitkin.hashers.training.network import Network

CLUSTER_SHARE = 0.95  # At the published start, a sphere holds this share of its cluster.


def to_array(values: Tensor) -> Array:
    return np.array(values.detach().cpu().numpy())


def exported(linear: nn.Linear, scale: float = 1.0) -> Layer:
    return affine(to_array(linear.weight).T * scale, bias=to_array(linear.bias))


def exported_stack(linears: list[nn.Linear], between: str, scale: float) -> list[Layer]:
    """Layers over rows that are multiplied by `scale`, with no activation after the last."""
    layers = [exported(linears[0], scale)]
    for linear in linears[1:]:
        layers += [activation(between, linear.in_features), exported(linear)]
    return layers


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32))


class Model(nn.Module):
    """Maps features to the values whose signs are the code."""

    decay = 0.0

    def start(self, features: Array, rng: np.random.Generator) -> None:
        """Set the first weights from some of the data."""

    def layers(self) -> list[Layer]:
        """The same map, for the core."""
        raise NotImplementedError

    def arrays(self) -> dict[str, Array]:
        return {name: to_array(values) for name, values in self.state_dict().items()}

    def restore(self, arrays: dict[str, Array]) -> Self:
        try:
            self.load_state_dict({name: torch.tensor(values) for name, values in arrays.items()})
        except RuntimeError as error:
            raise ValueError(
                "The network's shape has changed since learning began; call fit to start anew"
            ) from error
        return self


class TripletModel(Model):
    def relaxed(self, x: Tensor, done: float) -> Tensor:
        """Codes between -1 and 1, when a share `done` of the steps have been taken."""
        return torch.tanh(self(x))

    def penalty(self) -> Tensor | float:
        return 0.0


class Perceptron(TripletModel):
    """A `Network`, with torch to find its gradients."""

    decay = 0.1

    def __init__(self, n_inputs: int, n_hidden: int, n_bits: int) -> None:
        super().__init__()
        self.direct, self.inner = zeros(n_inputs, n_bits), zeros(n_inputs, n_hidden)
        self.bias, self.outer = zeros(n_hidden), zeros(n_hidden, n_bits)

    def start(self, features: Array, rng: np.random.Generator) -> None:
        hyperplanes = starting_hyperplanes(features, self.direct.shape[1], rng)
        self.restore(Network.starting_from(hyperplanes, len(self.bias), rng)._asdict())

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.direct + torch.addmm(self.bias, x, self.inner).relu() @ self.outer

    def layers(self) -> list[Layer]:
        return Network(**self.arrays()).layers()


class Spheres(TripletModel):
    """Features have values of unit size, so two rows are typically sqrt(2 * n_inputs) apart."""

    def __init__(
        self, n_inputs: int, n_bits: int, repulsion: float, separation: float, published: bool
    ) -> None:
        super().__init__()
        self.centres, self.radii = zeros(n_bits, n_inputs), zeros(n_bits)
        self.typical, self.published = (2 * n_inputs) ** 0.5, published
        self.repulsion, self.separation = repulsion, separation

    def start(self, features: Array, rng: np.random.Generator) -> None:
        n_bits, sample = len(self.radii), monitored_rows(features)
        if self.published:
            centres = choose_anchors(sample, n_bits, "kmeans", rng)
            centres = np.resize(centres, self.centres.shape)  # There may be fewer rows than bits.
            centres += 0.01 * rng.standard_normal(centres.shape, np.float32)
        else:
            centres = -self.typical * normalize_rows(starting_hyperplanes(features, n_bits, rng).T)
        distances = to_array(_distances(torch.tensor(sample), torch.tensor(centres)))
        radii = np.median(distances, axis=0)
        if self.published:
            for cluster in np.unique(nearest := distances.argmin(axis=1)):
                radii[cluster] = np.quantile(distances[nearest == cluster, cluster], CLUSTER_SHARE)
        self.restore({"centres": centres, "radii": radii})

    def forward(self, x: Tensor) -> Tensor:
        return _distances(x, self.centres) - self.radii

    def penalty(self) -> Tensor | float:
        """Each centre's overlaps with the others, as shares of the typical distance."""
        apart = _distances(self.centres, self.centres) / self.typical
        overlaps: Tensor = (self.separation - apart).relu().triu(1)
        return overlaps.sum() * (2 * self.repulsion / len(apart))

    def layers(self) -> list[Layer]:
        return [spheres(to_array(self.centres), to_array(self.radii))]


def _distances(rows: Tensor, centres: Tensor) -> Tensor:
    """The floor keeps the gradient finite where two coincide."""
    squares = rows.square().sum(dim=1)[:, None] + centres.square().sum(dim=1) - 2 * rows @ centres.T
    return squares.clamp(min=1e-8).sqrt()

"""The network and the loss of deep hashing."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Layer
from bitkin.hashers.deep.nn.mining import code_distances, pair_masks
from bitkin.hashers.deep.nn.models import Model, exported_stack
from bitkin.hashers.training.batches import Batch
from bitkin.hashers.training.inputs import starting_hyperplanes

# These were set by hand, on rows held out of the training sets of docs/learners.md.
GAIN = 0.3  # The inputs are scaled by this, which keeps tanh nearly linear at the start.
# The rest weigh the terms of the loss.
VARIANCE = 0.5
INDEPENDENCE = 1.0, 15.0  # The second is for training on pairs, which pull toward one repeated bit.
ORTHOGONALITY = 0.1
SUPERVISION = 8.0


class TanhStack(Model):
    decay = 0.01

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.linears = [nn.Linear(*sizes) for sizes in pairwise(widths)]
        self.registered = nn.ModuleList(self.linears)

    @torch.no_grad()
    def start(self, features: Array, rng: np.random.Generator) -> None:
        """The features are principal components, so an identity keeps the leading ones."""
        *hidden, last = self.linears
        for linear in self.linears:
            nn.init.eye_(linear.weight)
            nn.init.zeros_(linear.bias)
        for linear in hidden:  # Units past the inputs' width would otherwise stay at zero.
            nn.init.normal_(linear.weight[linear.in_features :], std=linear.in_features**-0.5)
        inside = self._inside(torch.tensor(features[:20_000])).numpy()
        last.weight.copy_(torch.tensor(starting_hyperplanes(inside, last.out_features, rng).T))

    def _inside(self, x: Tensor) -> Tensor:
        x = GAIN * x
        for linear in self.linears[:-1]:
            x = torch.tanh(linear(x))
        return x

    def forward(self, x: Tensor) -> Tensor:
        values: Tensor = self.linears[-1](self._inside(x))
        return values

    def loss(self, x: Tensor, batch: Batch | None) -> Tensor:
        """Each term is a mean, so that their balance holds at any size."""
        codes = torch.tanh(self(x))
        centred = codes - codes.mean(dim=0)
        covariance = centred.T @ centred / len(codes)
        loss = (codes - codes.sign()).square().mean() / 2 - VARIANCE * covariance.diagonal().mean()
        loss = loss + INDEPENDENCE[batch is not None] * 2 * covariance.triu(1).square().mean()
        for linear in self.linears[:-1]:
            loss = loss + ORTHOGONALITY * _orthogonality_error(linear.weight)
        if batch is None:
            return loss
        distances = code_distances(codes)
        near, far = (
            (distances * mask).sum() / mask.sum().clamp(min=1)
            for mask in pair_masks(batch, x.device)
        )
        return loss + SUPERVISION * (near - far)

    def layers(self) -> list[Layer]:
        return exported_stack(self.linears, "tanh", GAIN)


def _orthogonality_error(weights: Tensor) -> Tensor:
    """|W W' - I|^2 for each unit, taken along the matrix's shorter side."""
    gram = weights @ weights.T if len(weights) <= weights.shape[1] else weights.T @ weights
    return (gram - torch.eye(len(gram), device=gram.device)).square().sum() / len(gram)

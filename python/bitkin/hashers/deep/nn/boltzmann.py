"""A stack of restricted Boltzmann machines, and the autoencoder that it unrolls into."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Layer
from bitkin.hashers.deep.nn.models import Model, exported_stack

COUNT_SCALE = 10.0  # This turns a unit row into counts, if it has a hundred words once each.
CODE_NOISE = 2.0  # The deviation of the noise on the code in fine-tuning was set by hand.


class Boltzmann(Model):
    """Machine i has its weights and hidden biases in `ups[i]`, and visible biases in `downs[i]`.

    Its visible units are binary, but for the first machine's: Poisson counts that are constrained
    to the row's total, or Gaussian.
    """

    decay = 0.01

    def __init__(self, widths: list[int], counts: bool) -> None:
        super().__init__()
        self.counts, self.scale = counts, COUNT_SCALE if counts else 1.0
        self.ups = [nn.Linear(below, above) for below, above in pairwise(widths)]
        self.downs = [nn.Linear(above, below) for below, above in pairwise(widths)]
        self.registered = nn.ModuleList(self.ups + self.downs)

    @torch.no_grad()
    def start(self, features: Array, rng: np.random.Generator) -> None:
        for linear in self.ups + self.downs:
            nn.init.normal_(linear.weight, std=0.01)
            nn.init.zeros_(linear.bias)
        if self.counts:
            self.downs[0].bias.copy_(torch.tensor(np.log(features.mean(axis=0) + 1e-4)))

    def _visible(self, depth: int, x: Tensor) -> Tensor:
        x = x * self.scale
        for linear in self.ups[:depth]:
            x = torch.sigmoid(linear(x))
        return x

    def forward(self, x: Tensor) -> Tensor:
        values: Tensor = self.ups[-1](self._visible(len(self.ups) - 1, x))
        return values

    def divergence(self, depth: int, x: Tensor) -> Tensor:
        """The free energy of the data less that of its reconstruction, whose gradient is CD-1."""
        up, biases = self.ups[depth], self.downs[depth].bias
        with torch.no_grad():
            data = self._visible(depth, x)
        drive = up(data)
        with torch.no_grad():
            dream = torch.bernoulli(drive.sigmoid()) @ up.weight + biases
            if depth:
                dream = dream.sigmoid()
            elif self.counts:
                dream = dream.softmax(dim=1) * data.sum(dim=1, keepdim=True)
        hidden = functional.softplus(up(dream)) - functional.softplus(drive)
        return ((dream - data) @ biases + hidden.sum(dim=1)).mean()

    @torch.no_grad()
    def unroll(self) -> None:
        for up, down in zip(self.ups, self.downs, strict=True):
            down.weight.copy_(up.weight.T)

    def reconstruction_loss(self, x: Tensor) -> Tensor:
        values = self(x)
        values = values + CODE_NOISE * torch.randn_like(values)
        for linear in reversed(self.downs):
            values = linear(values.sigmoid())
        if self.counts:
            return functional.cross_entropy(values, functional.normalize(x, p=1))
        return functional.mse_loss(values, x)

    @torch.no_grad()
    def shift(self, cuts: Array) -> None:
        self.ups[-1].bias.sub_(torch.as_tensor(cuts, device=self.ups[-1].bias.device))

    def layers(self) -> list[Layer]:
        return exported_stack(self.ups, "sigmoid", self.scale)

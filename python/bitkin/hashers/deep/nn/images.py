"""The divide-and-encode head, over a small CNN or over the user's module."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bitkin import _core
from bitkin.codes.encoder import Layer, activation, affine, convolution
from bitkin.hashers.deep.nn.models import TripletModel, exported, to_array

# These were set by hand.
FILTERS = 16, 48, 64  # Each block has this many filters. The last serves any further blocks.
LAST_SIDE = 7  # Blocks halve an image until its sides are no longer than this.
DENSE_UNITS = 256
SLICE = 16  # Each bit reads this many features.
LAST_THRESHOLD = 0.6  # Relaxed bits beyond a threshold snap to their signs. It falls to this.


class Sliced(TripletModel):
    """Each bit is a linear function of its own slice of some features."""

    decay = 0.05

    def __init__(self, n_features: int, n_bits: int) -> None:
        super().__init__()
        self.owners: Tensor
        self.register_buffer("owners", torch.arange(n_features) * n_bits // n_features)
        self.votes = nn.Parameter(torch.randn(n_features) * (n_bits / n_features) ** 0.5)
        self.offsets = nn.Parameter(torch.zeros(n_bits))

    def features(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.offsets.repeat(len(x), 1).index_add(
            1, self.owners, self.features(x) * self.votes
        )

    def relaxed(self, x: Tensor, done: float) -> Tensor:
        codes = torch.tanh(self(x))
        return torch.where(codes.abs() > LAST_THRESHOLD**done, codes.sign(), codes)


class Block(nn.Module):
    """Its normalisation has no learned scale, which could turn the maximum into a minimum."""

    def __init__(self, channels: int, n_filters: int) -> None:
        super().__init__()
        self.filters = nn.Conv2d(channels, n_filters, 3, padding=1, bias=False)
        self.normal = nn.BatchNorm2d(n_filters, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.normal(torch.max_pool2d(self.filters(images), 2, ceil_mode=True)))

    def layer(self, height: int, width: int) -> Layer:
        state = self.normal.state_dict()
        scales = (to_array(state["running_var"]) + self.normal.eps) ** -0.5
        filters = to_array(self.filters.weight).transpose(2, 3, 1, 0) * scales
        return convolution(height, width, filters, -to_array(state["running_mean"]) * scales)


class SmallNetwork(Sliced):
    """Convolution blocks if `shape` is (height, width, channels), and then two dense layers."""

    def __init__(self, shape: tuple[int, ...], n_bits: int) -> None:
        super().__init__(n_bits * min(SLICE, _core.MAX_BITS // n_bits), n_bits)
        self.shapes, blocks = [shape], []
        while len(shape) == 3 and max(shape[:2]) > LAST_SIDE:
            n_filters = FILTERS[min(len(self.shapes), len(FILTERS)) - 1]
            blocks.append(Block(shape[2], n_filters))
            shape = (shape[0] + 1) // 2, (shape[1] + 1) // 2, n_filters
            self.shapes.append(shape)
        self.blocks = nn.Sequential(*blocks)
        self.first = nn.Linear(math.prod(shape), DENSE_UNITS)
        self.second = nn.Linear(DENSE_UNITS, len(self.votes))

    def features(self, x: Tensor) -> Tensor:
        if len(self.blocks):
            images = x.view(-1, *self.shapes[0]).permute(0, 3, 1, 2)
            x = self.blocks(images).permute(0, 2, 3, 1).flatten(1)
        return torch.relu(self.second(self.first(x).relu()))

    def layers(self) -> list[Layer]:
        blocks: list[Any] = list(self.blocks)
        width = len(self.votes)
        votes = np.zeros((width, len(self.offsets)), np.float32)
        votes[np.arange(width), to_array(self.owners)] = to_array(self.votes)
        return [
            *(block.layer(*shape[:2]) for block, shape in zip(blocks, self.shapes, strict=False)),
            *(exported(self.first), activation("relu", DENSE_UNITS)),
            *(exported(self.second), activation("relu", width)),
            affine(votes, bias=to_array(self.offsets)),
        ]


class OwnFeatures(Sliced):
    """A copy of the user's module, which is given rows in `shape`."""

    def __init__(self, module: Any, shape: tuple[int, ...], n_bits: int) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not {module!r}")
        module = copy.deepcopy(module).cpu().eval()
        try:
            with torch.no_grad():
                width = module(torch.zeros(2, *shape)).reshape(2, -1).shape[1]
        except (AttributeError, RuntimeError) as error:
            raise ValueError(
                f"module must turn float32 tensors of shape {('n', *shape)} into one tensor of "
                f"features: {error}"
            ) from error
        if width < n_bits:
            raise ValueError(f"module gives {width} features, too few to slice into {n_bits} bits")
        super().__init__(width, n_bits)
        self.module, self.shape = module, shape

    def features(self, x: Tensor) -> Tensor:
        features: Tensor = self.module(x.view(-1, *self.shape))
        return features.reshape(len(x), -1)

"""Choosing triplets within a batch."""

import torch
from torch import Tensor
from torch.nn import functional

from bitkin.hashers.training.batches import Batch

MASKED_DISTANCE = 9.0  # It exceeds any distance plus margin, so a masked pair adds no loss.


def code_distances(codes: Tensor) -> Tensor:
    """The distance of every two relaxed codes. For true bits, it is the share that differ."""
    squares = codes.square().sum(dim=1)
    return (squares[:, None] + squares - 2 * codes @ codes.T) / (4 * codes.shape[1])


def pair_masks(batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
    """Which pairs are similar, and which dissimilar. A row is neither to itself."""
    similar = torch.as_tensor(batch.similar(), device=device)
    return similar, ~(similar | torch.eye(len(similar), dtype=torch.bool, device=device))


def mined_loss(codes: Tensor, batch: Batch, margin: float, mining: str) -> Tensor:
    """The triplet loss of each edge in the batch, against some of its anchor's negatives.

    "hard" takes the nearest. "semi-hard" takes the nearest of those beyond the similar row, or
    failing that the farthest. "all" takes every one that breaks the margin.
    """
    distances, (_, dissimilar) = code_distances(codes), pair_masks(batch, codes.device)
    left, right = (torch.as_tensor(ends, device=codes.device).long() for ends in batch[1:3])
    own, n_negatives = distances[left, right], dissimilar.sum(dim=1)[left]
    ordered = distances.masked_fill(~dissimilar, MASKED_DISTANCE).sort(dim=1).values

    @torch.no_grad()
    def n_within(limits: Tensor) -> Tensor:
        # Each anchor's edges are put side by side, so that one call searches every row.
        turns = torch.arange(len(left), device=codes.device) - torch.searchsorted(left, left)
        padded = limits.new_zeros(len(codes), batch.max_edges())
        padded[left, turns] = limits
        return torch.searchsorted(ordered, padded, right=True)[left, turns]

    if mining == "all":
        counts, sums = n_within(own + margin), functional.pad(ordered, (1, 0)).cumsum(dim=1)
        return (counts * (own + margin) - sums[left, counts]).sum() / counts.sum().clamp(min=1)
    places = 0 if mining == "hard" else torch.minimum(n_within(own), n_negatives - 1)
    return (own + margin - ordered[left, places]).relu().sum() / max(len(left), 1)


def given_loss(codes: Tensor, margin: float) -> Tensor:
    """The loss of triplets whose three ends are the three thirds of `codes`."""
    anchors, similar, dissimilar = codes.chunk(3)
    gaps = (anchors - similar).square() - (anchors - dissimilar).square()
    return (gaps.mean(dim=1) / 4 + margin).relu().mean()

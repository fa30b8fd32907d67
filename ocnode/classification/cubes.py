"""A scan as overlapping cubes, whose most suspicious one speaks for it (section 4.4.2)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ocnode.classification.classifier import Classifier
from ocnode.numerics import Solver


class Scan(NamedTuple):
    """Hounsfield units (x, y, z), and the first voxels (k, 3) of the cubes that lie in them.

    Cubes are reversed along the `mirrored` axes as they are cut, so that no volume is copied.
    """

    voxels: Tensor
    corners: Tensor
    mirrored: tuple[int, ...] = ()

    def cubes(self, size: int, chosen: slice | Tensor = slice(None)) -> Tensor:
        """Copies of the chosen cubes, (k, 1, size, size, size)."""
        corners = self.corners[chosen].tolist()
        cubes = [self.voxels[x : x + size, y : y + size, z : z + size] for x, y, z in corners]
        return torch.stack(cubes).flip([1 + axis for axis in self.mirrored])[:, None]


def cube_logits(model: Classifier, scan: Scan, solver: Solver | None = None) -> Tensor:
    """The logits of all cubes, (k, 2), without gradients. Only a few cubes exist at a time."""
    size, block = model.shape[-1], model.block_size
    blocks = (scan.cubes(size, slice(at, at + block)) for at in range(0, len(scan.corners), block))
    return torch.cat([model.logits(cubes, solver) for cubes in blocks])


def leading_places(logits: Tensor, count: int) -> Tensor:
    """The places of the cubes that are most likely positive. Too few are repeated."""
    order = logits.diff()[:, 0].argsort(descending=True, stable=True)
    return order.cpu()[torch.arange(count) % len(order)]


def leading_cubes(
    model: Classifier, scans: list[Scan], count: int, solver: Solver | None = None
) -> Tensor:
    """Each scan's worst cubes, (n, count, *shape). The first has the gradient of the maximum."""
    places = (leading_places(cube_logits(model, scan, solver), count) for scan in scans)
    return torch.stack([x.cubes(model.shape[-1], at) for x, at in zip(scans, places, strict=True)])


def soft_maximum(logits: Tensor) -> Tensor:
    """Logits (n, 2) whose odds are the mean of those of each scan's cubes, (n, count, 2)."""
    margin = logits.diff().logsumexp(1) - math.log(logits.shape[1])
    return torch.nn.functional.pad(margin, (1, 0))

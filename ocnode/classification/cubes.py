"""A scan as overlapping cubes, whose most suspicious one speaks for it (section 4.4.2)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ocnode.classification.classifier import Classifier
from ocnode.numerics import Solver


class Scan(NamedTuple):
    """Hounsfield units (x, y, z), and the first voxels (k, 3) of the cubes that lie in them."""

    voxels: Tensor
    corners: Tensor

    def cubes(self, size: int, chosen: slice = slice(None)) -> Tensor:
        """Copies of the chosen cubes, (k, 1, size, size, size)."""
        corners = self.corners[chosen].tolist()
        cubes = [self.voxels[x : x + size, y : y + size, z : z + size] for x, y, z in corners]
        return torch.stack(cubes)[:, None]


def cube_logits(model: Classifier, scan: Scan, solver: Solver | None = None) -> Tensor:
    """The logits of all cubes, (k, 2), without gradients. Only a few cubes exist at a time."""
    size, block = model.shape[-1], model.block_size
    blocks = (scan.cubes(size, slice(at, at + block)) for at in range(0, len(scan.corners), block))
    return torch.cat([model.logits(cubes, solver) for cubes in blocks])


def winner(logits: Tensor) -> int:
    """The cube that is most likely positive."""
    return int(logits.diff().argmax())


def winning_cubes(model: Classifier, scans: list[Scan], solver: Solver | None = None) -> Tensor:
    """Each scan's winner, (n, *shape). A maximum's gradient is that of its largest term."""
    return leading_cubes(model, scans, 1, solver)[:, 0]


def leading_cubes(
    model: Classifier, scans: list[Scan], count: int, solver: Solver | None = None
) -> Tensor:
    """Each scan's most suspicious cubes, (n, count, *shape). A scan of fewer repeats them."""

    def leaders(scan: Scan) -> Tensor:
        order = cube_logits(model, scan, solver).diff()[:, 0].argsort(descending=True, stable=True)
        places = order[torch.arange(count) % len(order)].tolist()
        return torch.cat([scan.cubes(model.shape[-1], slice(at, at + 1)) for at in places])

    return torch.stack([leaders(scan) for scan in scans])


def soft_maximum(logits: Tensor) -> Tensor:
    """Logits (n, 2) whose odds are the mean of those of each scan's cubes, (n, count, 2)."""
    margin = logits.diff().logsumexp(1) - math.log(logits.shape[1])
    return torch.nn.functional.pad(margin, (1, 0))

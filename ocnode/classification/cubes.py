"""A scan as overlapping cubes, whose most suspicious one speaks for it (section 4.4.2)."""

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
    places = [winner(cube_logits(model, scan, solver)) for scan in scans]
    pairs = zip(scans, places, strict=True)
    return torch.cat([scan.cubes(model.shape[-1], slice(at, at + 1)) for scan, at in pairs])

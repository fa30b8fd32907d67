"""From a volume as it was stored to what a model takes: one orientation, one spacing."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocnode.classification.classifier import AIR
from ocnode.datamodules.ct.lungs import mask_points
from ocnode.datamodules.ct.volumes import MAX_VOXELS, Volume
from ocnode.errors import OcnodeError

LOWEST, HIGHEST = -1024, 3071  # scanners pad the field of view with values below
LARGEST_CROP, LONGEST_SIDE = 150.0, 3000.0  # millimetres


def allow_monai() -> None:
    """MONAI 1.6 decorates two unused classes with a function that torch 2.16 has removed."""
    vars(torch.jit).setdefault("interface", lambda cls: cls)


class Prepared(NamedTuple):
    """A volume along R, A and S, with cubic voxels.

    Attributes:
        voxels: Hounsfield units, as int16.
        affine: From (i, j, k, 1) to RAS millimetres.
        points: Voxels (k, 3) that the cubes must cover.
        stored_shape, stored_affine: The grid that the volume was stored on.
        is_cut: Whether the lungs run past the volume's upper or lower end.
    """

    voxels: Tensor
    affine: Tensor
    points: Tensor
    stored_shape: Tensor
    stored_affine: Tensor
    is_cut: bool


@dataclass(frozen=True)
class Preparation:
    """Resamples to `spacing`, and keeps the central cube of `size`, the lungs, or everything."""

    spacing: float
    size: int
    region: Literal["centre", "lungs", "all"]

    def __post_init__(self) -> None:
        if not 0.1 <= self.spacing <= 20 or not 2 <= self.size <= 256:
            raise OcnodeError("data.spacing must be from 0.1 to 20 mm, data.size from 2 to 256.")

    def __call__(self, volume: Volume, place: Path) -> Prepared:
        allow_monai()
        from monai.data import MetaTensor
        from monai.transforms import Orientation, ResizeWithPadOrCrop, Spacing, SpatialPad

        self._check(volume, place)
        # Counted from air, whatever is padded with zeros is air.
        voxels = torch.from_numpy(volume.voxels)[None].clamp(LOWEST, HIGHEST).sub_(AIR)
        image: Any = MetaTensor(voxels, affine=torch.from_numpy(volume.affine))
        del voxels
        # Turning first makes the grid the same whichever corner the file begins at.
        image = Orientation("RAS", labels=(("L", "R"), ("P", "A"), ("I", "S")))(image)
        image = Spacing(self.spacing, diagonal=True, padding_mode="zeros", dtype=np.float32)(image)
        fit = ResizeWithPadOrCrop if self.region == "centre" else SpatialPad
        image = fit([self.size] * 3)(image)
        voxels = image.as_tensor()[0].add(AIR).round_().short().contiguous()

        points, is_cut = torch.empty(0, 3, dtype=torch.int16), False
        if self.region != "centre":
            points, is_cut = mask_points(voxels, self.spacing, self.region == "lungs", place)
        stored = torch.tensor(volume.voxels.shape), torch.from_numpy(volume.affine)
        return Prepared(voxels, image.affine.double(), points, *stored, is_cut)

    def _check(self, volume: Volume, place: Path) -> None:
        low, high, axes = volume.voxels.min(), volume.voxels.max(), volume.affine[:3, :3]
        if not np.isfinite([low, high]).all():
            raise OcnodeError(f"{place} has voxels that are not finite.")
        if low > -20:
            raise OcnodeError(
                f"{place} has values from {low:.4g} to {high:.4g}, so it is not chest CT in "
                "Hounsfield units, where air is -1000."
            )
        if not np.isfinite(volume.affine).all() or abs(np.linalg.det(axes)) < 1e-6:
            raise OcnodeError(f"{place} has an impossible spacing or orientation.")
        corners = np.array(list(product(*((0, n) for n in volume.voxels.shape))))
        extent = np.ptp(corners @ axes.T, axis=0)
        measures = f"{place} measures {' × '.join(f'{x:.0f}' for x in extent)} mm"
        padded = np.maximum(extent / self.spacing, self.size)
        if np.prod(padded) > MAX_VOXELS / 4 or extent.max() > LONGEST_SIDE:
            raise OcnodeError(f"{measures}, too much at data.spacing={self.spacing}.")
        if self.region == "centre" and extent.max() > max(
            LARGEST_CROP, 2 * self.size * self.spacing
        ):
            raise OcnodeError(
                f"{measures}, so it is not a crop around a nodule. Whole scans need a model "
                "from --preset nlst."
            )

"""Where a scan's lungs are, and the cubes that cover them."""

from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ocnode.errors import OcnodeError

GRAIN = 4.0  # millimetres between the points of a mask
TISSUE = -400  # Hounsfield units above this are not aerated
MARGIN = 8.0  # millimetres, for nodules on the pleura
LEAST_MILLILITRES = 50


def mask_points(voxels: Tensor, spacing: float, in_lungs: bool, place: Path) -> Tensor:
    """A grid of voxels (k, 3) in an RAS volume: all of it, or the part in or near the lungs."""
    step = min(max(round(GRAIN / spacing), 1), *voxels.shape)
    coarse = torch.nn.functional.avg_pool3d(voxels[None].float(), step, ceil_mode=True)[0].numpy()
    mask = lung_mask(coarse, step * spacing) if in_lungs else np.ones(coarse.shape, bool)
    if not mask.any():
        raise OcnodeError(
            f"No lungs were found in {place}. If it is not a whole chest, give data.lungs=false."
        )
    return torch.from_numpy(np.argwhere(mask) * step + step // 2).short()


def lung_mask(voxels: np.ndarray, spacing: float) -> np.ndarray:
    """Air with the body before and behind it, with what it encloses and a margin."""
    tissue = voxels > TISSUE
    # Opening cuts the table loose, so that the air above it is not taken for lung.
    parts, _ = ndimage.label(ndimage.binary_opening(tissue, np.ones((2, 2, 1), bool)))
    body = parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
    behind = np.logical_or.accumulate(body, axis=1)
    before = np.logical_or.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    parts, _ = ndimage.label(~tissue & behind & before)
    sizes = np.bincount(parts.ravel()) * spacing**3 / 1000
    sizes[0] = 0
    lungs = (sizes >= LEAST_MILLILITRES)[parts]
    if not lungs.any():
        return lungs
    near = ndimage.distance_transform_edt(~lungs, sampling=spacing) <= max(MARGIN, spacing)
    return np.stack([ndimage.binary_fill_holes(plane) for plane in near.transpose(2, 0, 1)], 2)


def cube_corners(
    points: Tensor, shape: torch.Size, size: int, stride: int, offset: Tensor | int = 0
) -> Tensor:
    """The first voxels (k, 3) of the cubes, on a grid, that are nearest to some point."""
    cells = ((points - (size - 1) / 2 - offset) / stride).round().long()
    corners = (cells * stride + offset).clamp(min=0).minimum(torch.tensor(shape) - size)
    places = np.unique(np.ravel_multi_index(tuple(corners.T.numpy()), shape))
    return torch.from_numpy(np.stack(np.unravel_index(places, shape), axis=1))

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
WIDEST_END = 1500.0  # square millimetres of air where lungs end; a windpipe has about 300


def mask_points(voxels: Tensor, spacing: float, in_lungs: bool, place: Path) -> tuple[Tensor, bool]:
    """A grid of voxels (k, 3) in an RAS volume: all of it, or the part in or near the lungs.

    Also whether those lungs are cut off, as where a series lacks its first or last slices.
    """
    step = min(max(round(GRAIN / spacing), 1), *voxels.shape)
    coarse = torch.nn.functional.avg_pool3d(voxels[None].float(), step, ceil_mode=True)[0].numpy()
    mask, is_cut = np.ones(coarse.shape, bool), False
    if in_lungs:
        if not (air := _inner_air(coarse, step * spacing)).any():
            raise OcnodeError(
                f"No lungs were found in {place}. If it is no whole chest, give data.lungs=false."
            )
        mask = _with_margin(air > 0, step * spacing)
        is_cut = _is_cut(air[..., coarse.max((0, 1)) > TISSUE], step * spacing)  # less the padding
    return torch.from_numpy(np.argwhere(mask) * step + step // 2).short(), is_cut


def _inner_air(voxels: np.ndarray, spacing: float) -> np.ndarray:
    """The millilitres of the large pocket of air within the body that each voxel is in, or 0."""
    tissue = voxels > TISSUE
    # Opening cuts the table loose, so that the air above it is not taken for lung.
    parts, _ = ndimage.label(ndimage.binary_opening(tissue, np.ones((2, 2, 1), bool)))
    body = parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
    behind = np.logical_or.accumulate(body, axis=1)
    before = np.logical_or.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    parts, _ = ndimage.label(~tissue & behind & before)
    sizes = np.bincount(parts.ravel()) * spacing**3 / 1000
    sizes[0] = 0
    return np.where(sizes >= LEAST_MILLILITRES, sizes, 0)[parts]


def _is_cut(air: np.ndarray, spacing: float) -> bool:
    """Whether there is much lung in the two outermost planes; resampling may blur the very last."""
    areas = (air >= air.max() / 4).sum((0, 1)) * spacing**2  # smaller pockets are the stomach's
    return bool(max(*areas[:2], *areas[-2:]) > WIDEST_END)


def _with_margin(lungs: np.ndarray, spacing: float) -> np.ndarray:
    """Also with what they enclose."""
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

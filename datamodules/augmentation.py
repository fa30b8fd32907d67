"""Random changes of pose, for images and for cubes."""

from dataclasses import dataclass, field
from math import inf, radians

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ocnode.errors import OcnodeError


@dataclass
class Augmentation:
    """Changes to training samples, each drawn evenly up to its limit.

    Args:
        shift: In whole pixels, along each axis.
        rotate: In degrees, in the plane of the first two axes. For CT that is the axial plane.
        zoom: As a share of the size.
        mirror: The axes that may be reversed, from 0. For pictures, [1] swaps left and right.
    """

    shift: int = 0
    rotate: float = 0.0
    zoom: float = 0.0
    mirror: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (self.shift >= 0 and 0 <= self.rotate < inf and 0 <= self.zoom < 1):
            raise OcnodeError("The keys of data.augment must be at least 0, and zoom below 1.")

    def check(self, axes: int) -> None:
        if not set(self.mirror) <= set(range(axes)):
            raise OcnodeError(f"data.augment.mirror takes axes from 0 to {axes - 1}.")

    @staticmethod
    def noise(n: int, axes: int, generator: torch.Generator) -> Tensor:
        """All the randomness of a batch, (n, 2 + 2 axes), from −1 to 1."""
        return 2 * torch.rand(n, 2 + 2 * axes, generator=generator) - 1

    def shifts(self, noise: Tensor) -> Tensor:
        """Whole pixels along each axis."""
        return (noise[..., 2::2] * (self.shift + 0.5)).round().clamp(-self.shift, self.shift)

    def signs(self, noise: Tensor) -> Tensor:
        """−1 for each axis that is reversed, and otherwise 1."""
        draws = noise[..., 3::2]
        is_free = torch.tensor([axis in self.mirror for axis in range(draws.shape[-1])])
        return torch.where(is_free & (draws < 0), -1.0, 1.0)

    def __call__(self, images: Tensor, noise: Tensor, background: float) -> Tensor:
        """Changed images, (n, channels, *size)."""
        if self == Augmentation() or not len(images):
            return images
        size = torch.tensor(images.shape[2:])
        angle, zoom = radians(self.rotate) * noise[:, 0], 1 + self.zoom * noise[:, 1:2]
        linear = torch.eye(len(size)).repeat(len(images), 1, 1)
        entries = [angle.cos(), -angle.sin(), angle.sin(), angle.cos()]
        linear[:, :2, :2] = torch.stack(entries, 1).view(-1, 2, 2)
        linear = linear * (self.signs(noise) * zoom)[:, None]

        # grid_sample lists the axes backwards, and measures each from −1 to 1. Summing over the
        # axes is many times faster than `affine_grid`.
        linear, axes = linear * size / size[:, None], len(size)
        grid = (2 * self.shifts(noise) / size).view(-1, axes, *[1] * axes)
        for axis, count in enumerate(images.shape[2:]):
            places = (2 * torch.arange(count) + 1) / count - 1
            places = places.view(-1, *[1] * (axes - 1 - axis))
            grid = grid + linear[:, :, axis].view(-1, axes, *[1] * axes) * places
        grid = grid.flip(1).movedim(1, -1)
        return grid_sample(images - background, grid, align_corners=False) + background

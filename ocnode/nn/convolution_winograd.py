"""Convolving a volume with half the multiplications, by Winograd's F(4, 3) along its first axis.

Four outputs of a three-tap filter g are Aᵀ[(Gg) ⊙ (Bᵀd)] of six inputs d: six products, not twelve.
Here each product is a 2-D convolution over the other axes, for which CPUs have their best kernels.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

TILE = 4
POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)  # with infinity; these lose under a digit to rounding


def convolve_volume(z: Tensor, kernel: Tensor) -> Tensor:
    """`conv3d(z, kernel, padding=1)` for z of (n, channels, x, y, z), with channels last."""
    n, channels, depth, *plane = z.shape
    spread, taps, gather = (torch.tensor(rows, dtype=z.dtype) for rows in _transforms(depth))
    tiles = spread.expand(n, -1, -1) @ z.movedim(1, -1).reshape(n, depth, -1)
    kernels = torch.tensordot(taps, kernel, ([1], [2]))
    products = [
        torch.conv2d(part.reshape(-1, *plane, channels).movedim(-1, 1), weights, padding=1)
        for part, weights in zip(tiles.chunk(len(kernels), dim=1), kernels, strict=True)
    ]
    rows = [
        product.movedim(1, -1).reshape(n, tiles.shape[1] // len(kernels), -1)
        for product in products
    ]
    volume = gather.expand(n, -1, -1) @ torch.cat(rows, dim=1)
    return volume.view(n, depth, *plane, -1).movedim(-1, 1)


@torch.compiler.assume_constant_result
@cache
def _transforms(depth: int) -> tuple[list, list, list]:
    """Bᵀ, G and Aᵀ for all tiles of an axis: (6 tiles, depth), (6, 3) and (depth, 6 tiles)."""

    def values(terms: int) -> np.ndarray:
        """From a polynomial's coefficients to its values at the points."""
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    tiles, span = -(-depth // TILE), TILE + 2
    spread = np.zeros((span, tiles, TILE * tiles + 2))
    gather = np.zeros((TILE * tiles, span, tiles))
    for tile in range(tiles):
        spread[:, tile, TILE * tile : TILE * tile + span] = np.linalg.inv(values(span)).T
        gather[TILE * tile : TILE * (tile + 1), :, tile] = values(TILE).T
    # Leaving out the columns of the padding pads with zeros.
    inner = spread[..., 1 : depth + 1].reshape(-1, depth)
    return inner.tolist(), values(3).tolist(), gather[:depth].reshape(depth, -1).tolist()

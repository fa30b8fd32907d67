"""Distances from points and straight segments to points and axis-aligned boxes.

Coordinates lie along the last axis but one, (..., q, c), so that vector lanes run along c.
"""

from itertools import combinations

import torch
from torch import Tensor

TINY = 1e-30  # keeps the square root of 0 differentiable


def length(vectors: Tensor) -> Tensor:
    """(..., q, c) → (..., c)."""
    return ((vectors * vectors).sum(-2) + TINY).sqrt()


def away_from_box(points: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The vector from the nearest point of each box, which is 0 inside it."""
    return points - points.clamp(lower, upper)


def segment_to_origin(start: Tensor, end: Tensor) -> Tensor:
    """The least distance along each segment."""
    move = end - start
    with torch.no_grad():  # the distance is stationary in the fraction
        fraction = -(start * move).sum(-2, keepdim=True) / ((move * move).sum(-2, True) + TINY)
    return length(start + fraction.clamp(0, 1) * move)


def segment_to_box(start: Tensor, end: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The least distance along each segment or, below 0, how far it must shift to leave the box."""
    move = end - start
    nearest = start + _nearest_fraction(start.detach(), move.detach(), lower, upper) * move
    separation = _widest_separation(start, end, lower, upper)
    return torch.where(separation > 0, length(away_from_box(nearest, lower, upper)), separation)


def _nearest_fraction(start: Tensor, move: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The squared distance is convex, and its slope is linear between crossings of face planes."""
    rate = torch.where(move == 0, TINY, move)
    ends = torch.zeros_like(start[..., :1, :])
    knots = torch.cat([ends, (lower - start) / rate, (upper - start) / rate, ends + 1], -2)
    knots = knots.clamp(0, 1).movedim(-2, 0).unsqueeze(-2)
    slopes = (away_from_box(start + knots * move, lower, upper) * move).sum(-2, keepdim=True)
    falling = slopes <= 0
    left, right = torch.where(falling, knots, 0).amax(0), torch.where(falling, 1, knots).amin(0)
    below = torch.where(falling, slopes, slopes.amin(0)).amax(0)
    above = torch.where(falling, slopes.amax(0), slopes).amin(0)
    return left.lerp(right, (below / (below - above - TINY)).clamp(0, 1))


def _widest_separation(start: Tensor, end: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The separating-axis test: along the coordinates, and across the segment in each plane."""
    below, above = lower - torch.maximum(start, end), torch.minimum(start, end) - upper
    widest = torch.maximum(below, above).amax(-2)
    move, near, far = (x.unbind(-2) for x in (end - start, lower - start, upper - start))
    for i, j in combinations(range(len(move)), 2):
        size = (move[i] * move[i] + move[j] * move[j] + TINY).sqrt()
        first = move[j] * near[i], move[j] * far[i]
        second = -move[i] * near[j], -move[i] * far[j]
        least = torch.minimum(*first) + torch.minimum(*second)
        most = torch.maximum(*first) + torch.maximum(*second)
        across = torch.maximum(least, -most) / size
        widest = torch.where(size > 2 * TINY**0.5, torch.maximum(widest, across), widest)
    return widest

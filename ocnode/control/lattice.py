"""Functions that are known at the nodes of a regular grid over a box."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


class Lattice:
    """`nodes` equally spaced points along each of 1 to 3 axes, from `lower` to `upper`, (d)."""

    def __init__(self, lower: Tensor, upper: Tensor, nodes: int) -> None:
        self.lower, self.upper, self.nodes = lower, upper, nodes
        self.shape, self.spacing = (nodes,) * len(lower), (upper - lower) / (nodes - 1)
        places = torch.cartesian_prod(*[torch.arange(nodes)] * len(lower)).view(-1, len(lower))
        self.points = lower + places * self.spacing  # (N, d)
        strides = nodes ** torch.arange(len(lower)).flip(0)
        moves = [(places + side).clamp(0, nodes - 1) - places for side in (-1, 1)]
        shifts = torch.cat([move * strides for move in moves], 1)
        self.neighbours = torch.arange(len(places))[:, None] + shifts  # (N, 2d); past an edge, self

    def contains(self, z: Tensor) -> Tensor:
        rounding = 1e-9 * self.spacing
        return ((self.lower - rounding <= z) & (z <= self.upper + rounding)).all(1)

    def place(self, z: Tensor) -> Tensor:
        """z, (n, d), counted in cells: (d, n)."""
        return (z.T.contiguous() - self.lower[:, None]) / self.spacing[:, None]

    def linear(self, tables: Tensor, place: Tensor) -> Tensor:
        """Interpolate (c, N) multilinearly at (d, n), or at the box's nearest point: (c, n)."""
        where = (place.nan_to_num() * (2 / (self.nodes - 1)) - 1).flip(0).T
        tables = tables.view(1, -1, *self.shape)
        if len(self.shape) == 1:
            tables, where = tables[:, :, None], where.expand(-1, 2)
        where = where.reshape(*[1] * where.shape[1], *where.shape)
        return grid_sample(tables, where, padding_mode="border", align_corners=True)[0].flatten(1)


class Interpolant:
    """Multilinear interpolation of `values`, (N), less its error ½ Σⱼ fⱼ(1 − fⱼ) Δⱼ²V.

    fⱼ is the place within the cell. That is exact for quadratics. Each second difference is held
    to twice its neighbours', so that a kink makes no ripples. Past the box, the function goes on
    rising as it does at the edge, but never falls: a search would chase that fall without bound.
    """

    def __init__(self, lattice: Lattice, values: Tensor) -> None:
        self.lattice, table = lattice, values.view(lattice.shape)
        bends = [_limited_bend(table, axis) for axis in range(table.ndim)]
        self.tables = torch.stack([table, *bends]).flatten(1)
        self.slopes = torch.stack(torch.gradient(table, edge_order=2)).flatten(1)

    def __call__(self, z: Tensor) -> Tensor:
        """(n, d) → (n)."""
        place = self.lattice.place(z)
        inside = place.clamp(0, self.lattice.nodes - 1)
        found, share = self.lattice.linear(self.tables, inside), inside.frac()
        value = found[0] - (share * (1 - share) * found[1:]).sum(0) / 2
        if len(rows := (place != inside).any(0).nonzero()[:, 0]):
            edge, beyond = inside[:, rows], place[:, rows] - inside[:, rows]
            slope = self.lattice.linear(self.slopes, edge) + found[1:, rows].relu() * beyond / 2
            value[rows] += (slope * beyond).relu().sum(0)
        return value

    def gradient(self, z: Tensor) -> Tensor:
        """(n, d) → (n, d), from central differences."""
        return self.lattice.linear(self.slopes, self.lattice.place(z)).T / self.lattice.spacing


def _limited_bend(table: Tensor, axis: int) -> Tensor:
    nodes = table.shape[axis]
    padded = table.diff(2, axis).index_select(axis, torch.arange(-2, nodes).clamp(0, nodes - 3))
    left, own, right = (padded.narrow(axis, first, nodes) for first in range(3))
    return own.clamp(2 * left.maximum(right).clamp(max=0), 2 * left.minimum(right).clamp(min=0))

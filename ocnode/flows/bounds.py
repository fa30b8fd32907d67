"""Columns that are declared to lie in an interval."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

Limits = Mapping[str, Sequence[float | None]]
"""For each bounded column, its lowest and highest possible value. None leaves a side open."""

MARGIN = 1e-6  # of a column's range: a value on a bound then has a finite image


def interval(limits: Sequence[float | None]) -> tuple[float, float]:
    """A column's limits, with an infinity on an open side."""
    low, high = limits
    return -math.inf if low is None else low, math.inf if high is None else high


class Bounds(nn.Module):
    """y = log(x − a) − log(b − x), without the term of an open side, or y = x if both are open.

    a and b lie just outside the declared limits, and outside the cells of a lattice on them.
    """

    declared: Tensor
    margin: Tensor

    def __init__(self, columns: Sequence[str], limits: Limits) -> None:
        super().__init__()
        self.limits = dict(limits)
        ends = [interval(limits.get(name, (None, None))) for name in columns]
        declared = torch.tensor(ends, dtype=torch.float64).T
        self.register_buffer("declared", declared, persistent=False)
        self.register_buffer("margin", torch.zeros_like(declared[0]), persistent=bool(limits))

    def fit(self, span: Tensor, step: Tensor) -> None:
        self.margin.copy_(step / 2 + MARGIN * span)

    def outside(self, x: Tensor) -> Tensor:
        """Which entries, (n, d), have no density."""
        return (x <= self.declared[0] - self.margin) | (x >= self.declared[1] + self.margin)

    def forward(self, x: Tensor) -> Tensor:
        if not self.limits:
            return x
        above, below = self._gaps(x)
        return torch.where(self.declared.isinf().all(0), x, above.log() - below.log())

    def inverse(self, y: Tensor) -> Tensor:
        if not self.limits:
            return y
        a, b = self.declared[0] - self.margin, self.declared[1] + self.margin
        from_below = torch.where(b.isinf(), a + y.exp(), a + (b - a) * y.sigmoid())
        return torch.where(a.isinf(), torch.where(b.isinf(), y, b - (-y).exp()), from_below)

    def clamp(self, x: Tensor) -> Tensor:
        """Move what lies in a margin onto its limit."""
        return x.clamp(*self.declared)

    def log_determinant(self, x: Tensor) -> Tensor:
        """log |det ∂y/∂x|, (n, d) → (n)."""
        if not self.limits:
            return x.new_zeros(len(x))
        above, below = self._gaps(x)
        width = torch.where(self.declared.isfinite().all(0), above + below, 1)
        return (width / (above * below)).log().sum(1)

    def _gaps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """x − a and b − x, or 1 on an open side."""
        (a, b), margin = self.declared, self.margin
        return (x - a + margin).where(a.isfinite(), 1), (b - x + margin).where(b.isfinite(), 1)

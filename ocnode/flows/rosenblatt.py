"""Rosenblatt's map between a mixture and the standard normal: yᵢ = Φ⁻¹(F(xᵢ | x₁ … xᵢ₋₁)).

Under a mixture of t distributions, each such conditional is a mixture of 1-D ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special
from scipy.optimize import elementwise
from torch import Tensor

from ocnode.flows.mixture import Components, Mixture, trailing

NEGLIGIBLE = 1e-12


def to_normal(mixture: Mixture, state: Tensor) -> Tensor:
    """y for states (c, z): (n, k + d) → (n, d)."""

    def block(parts: Components, x: Tensor, axes: range) -> Tensor:
        scores = [_Conditional(parts, x[:, :axis]).score(x[:, axis].numpy()) for axis in axes]
        return torch.from_numpy(np.stack(scores, 1))

    return _in_blocks(block, mixture, state)


def from_normal(mixture: Mixture, state: Tensor) -> Tensor:
    """z for states (c, y): (n, k + d) → (n, d)."""

    def block(parts: Components, x: Tensor, axes: range) -> Tensor:
        for axis in axes:
            x[:, axis] = torch.from_numpy(
                _Conditional(parts, x[:, :axis]).solve(x[:, axis].numpy())
            )
        return x[:, axes.start :]

    return _in_blocks(block, mixture, state)


def _in_blocks(block: Callable[..., Tensor], mixture: Mixture, state: Tensor) -> Tensor:
    parts = mixture.components.to("cpu", torch.float64)
    x = trailing(state, size := parts.mean.shape[1]).detach().to(parts.mean, copy=True)
    axes = range(size - mixture.dimension, size)
    return torch.cat([block(parts, rows, axes) for rows in parts.blocks(x, 1)]).to(state)


class _Conditional:
    """The next coordinate's law for each row of the `earlier` ones, by arrays of (n, K)."""

    def __init__(self, parts: Components, earlier: Tensor) -> None:
        axis, marginal = earlier.shape[1], parts.leading(earlier.shape[1])
        squares, column = marginal.squares(earlier), parts.whitening[:, :, axis]
        offsets = (parts.mean * column).sum(1) - earlier @ column[:, :axis].T
        stretch = ((parts.freedom + squares) / (parts.freedom + axis)).sqrt()
        self.weights = marginal.log_terms(squares).softmax(1).numpy()
        self.centres, self.widths = ((x / column[:, axis]).numpy() for x in (offsets, stretch))
        self.freedom = (parts.freedom + axis).numpy()

    def score(self, x: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Φ⁻¹(F(x)), from the smaller tail, which rounding spares."""
        t, weights = (x[:, None] - self.centres[rows]) / self.widths[rows], self.weights[rows]
        tails = special.stdtr(
            self.freedom, -abs(t), out=np.zeros_like(t), where=weights > NEGLIGIBLE
        )
        below = (weights * np.where(t < 0, tails, 1 - tails)).sum(1)
        above = (weights * np.where(t < 0, 1 - tails, tails)).sum(1)
        return np.sign(above - below) * special.ndtri(np.minimum(below, above).clip(min=1e-300))

    def solve(self, y: np.ndarray) -> np.ndarray:
        """The x of that score."""
        if len(self.freedom) == 1:
            lower = special.stdtrit(self.freedom, special.ndtr(-abs(y)).clip(min=1e-300))
            return self.centres[:, 0] + self.widths[:, 0] * np.copysign(lower, y)

        def miss(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            rows = rows.astype(int)
            return self.score(x, rows) - y[rows]

        rows, middle = (np.arange(len(y)),), (self.weights * self.centres).sum(1)
        bracket = elementwise.bracket_root(miss, middle - 1, middle + 1, args=rows).bracket
        return elementwise.find_root(miss, bracket, args=rows, tolerances={"fatol": 1e-10}).x

"""Columns that were recorded in whole steps."""

import numpy as np
import torch
from torch import Tensor, nn

MAX_SITES = 1e6
"""Beyond this many steps across its range, a column of fractions counts as continuous."""

TOLERANCE = 0.02
"""How far from its site, in steps, float32 or printing may have moved a value."""


class Lattice(nn.Module):
    """For each column a step, 0 where it is continuous, and the lowest and highest recorded value.

    A density can pile up without bound on the sites of a lattice. Spreading each value evenly over
    its cell removes that, and the density at a site is then about its probability over the step.
    """

    step: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, dimension: int) -> None:
        super().__init__()
        for name in ("step", "lowest", "highest"):
            self.register_buffer(name, torch.zeros(dimension, dtype=torch.float64))

    def fit(self, rows: Tensor, find_steps: bool = True) -> None:
        steps = [recording_step(column) if find_steps else 0 for column in rows.T.cpu().numpy()]
        self.step.copy_(self.step.new_tensor(steps))
        self.lowest.copy_(rows.amin(0))
        self.highest.copy_(rows.amax(0))

    def dequantise(self, x: Tensor, uniform: Tensor) -> Tensor:
        """Move the first d columns of x within their cells by `uniform`, (n, d) in [0, 1)."""
        return x + nn.functional.pad((uniform - 0.5) * self.step, (0, x.shape[1] - len(self.step)))

    def is_far(self, x: Tensor) -> Tensor:
        """Which rows lie beyond the recorded range by more than twice its length."""
        reach = 2 * (self.highest - self.lowest)
        return ~((x >= self.lowest - reach) & (x <= self.highest + reach)).all(1)

    def snap(self, x: Tensor) -> Tensor:
        """The nearest site within the recorded range."""
        inside = x.clamp(self.lowest, self.highest)
        site = self.lowest + ((inside - self.lowest) / self.step).round() * self.step
        # Rounding to 15 digits of the range gives the float that people type: 0.6, not 3 × 0.2.
        size = torch.maximum(self.lowest.abs(), self.highest.abs())
        scale = 10 ** (14 - size.log10().ceil()).clamp(min=0)
        return torch.where(self.step > 0, (site * scale).round() / scale + 0.0, x)


def recording_step(column: np.ndarray) -> float:
    """The largest step of which all differences between values are multiples, or 0 if none is."""
    levels = np.unique(column)
    if len(levels) < 2:
        return 0.0
    if np.abs(levels).max() < 2**53 and (levels == levels.round()).all():
        return float(np.gcd.reduce(np.diff(levels).astype(np.int64)))
    step = _even_step(levels) or _decimal_step(levels)
    # Beside a huge outlier, all other values look like roundings of one site.
    is_resolved = step and 2 * len(np.unique(((levels - levels[0]) / step).round())) >= len(levels)
    return step if is_resolved else 0.0


def _even_step(levels: np.ndarray) -> float:
    """The smallest gap, if it divides the others up to rounding: 0.2, or 1/255 as 0.0039."""
    gaps, span = np.diff(levels), levels[-1] - levels[0]
    gaps = gaps[gaps > span / MAX_SITES]  # 0.1 + 0.2 and 0.3 are one level
    if not len(gaps):
        return 0.0
    # A few levels lie near some lattice by chance, so they must lie on it more exactly.
    tolerance = TOLERANCE if len(gaps) > 4 else TOLERANCE / 100
    unit = gaps[gaps < 1.5 * gaps.min()].mean()
    step = span / (gaps / unit).round().sum()
    sites = (levels - levels[0]) / step
    return step if np.abs(sites - sites.round()).max() < tolerance else 0.0


def _decimal_step(levels: np.ndarray) -> float:
    """The common divisor of values that have few decimals, where no two need be neighbours."""
    coarsest = int(np.floor(-np.log10(levels[-1] - levels[0])))
    for decimals in range(coarsest, coarsest + 1 + round(np.log10(MAX_SITES))):
        units = levels * 10.0**decimals
        if np.abs(units - units.round()).max() < TOLERANCE:
            return np.gcd.reduce(np.diff(units.round()).astype(np.int64)) / 10.0**decimals
    return 0.0

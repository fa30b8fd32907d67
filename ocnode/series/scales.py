"""The units in which a series is solved."""

import torch
from torch import Tensor, nn

from ocnode.series.records import Records
from ocnode.series.survey import time_scale, typical_interval

HORIZONS = (128, 1024)  # observed rows


class Standard(nn.Module):
    """x ↦ (x − mean) / spread, for each of `size` columns, kept in float64."""

    mean: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(size, dtype=torch.float64))

    def fit(self, x: Tensor) -> None:
        """Fit the first columns to x, whose blanks are NaN. A constant is scaled by its size."""
        mean = x.nanmean(0)
        spread, size = (x - mean).square().nanmean(0).sqrt(), mean.abs()
        spread = torch.where(spread > 1e-12 * size, spread, torch.where(size > 0, size, 1))
        self.mean[: len(mean)], self.spread[: len(mean)] = mean, spread

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean[: x.shape[-1]]) / self.spread[: x.shape[-1]]

    def inverse(self, z: Tensor) -> Tensor:
        return z * self.spread[: z.shape[-1]] + self.mean[: z.shape[-1]]


class Scales(nn.Module):
    """Standardised states, inputs and covariates, and a clock on which rates are about 1.

    Arguments:
        observed, hidden, inputs, covariates: How many there are of each.
        log: Whether the logarithms of the observed states stand in for them.

    Attributes:
        interval: The typical time between rows, which one step of the coarsest grid covers.
        unit: The user's time in one unit of the solver's.
        horizon: The observed rows in a window that shows the dynamics.
        counts_from_zero: Whether the times look like those since an event, such as a dose.
    """

    interval: Tensor
    unit: Tensor
    horizon: Tensor
    counts_from_zero: Tensor

    def __init__(self, observed: int, hidden: int, inputs: int, covariates: int, log: bool) -> None:
        super().__init__()
        self.observed, self.log = observed, log
        self.states = Standard(observed + hidden)
        self.inputs, self.context = Standard(inputs), Standard(covariates)
        self.register_buffer("interval", torch.ones((), dtype=torch.float64))
        self.register_buffer("unit", torch.ones((), dtype=torch.float64))
        self.register_buffer("horizon", torch.tensor(HORIZONS[0]))
        self.register_buffer("counts_from_zero", torch.tensor(False))

    def fit(self, records: Records, standardise: bool = True) -> None:
        self.interval.fill_(typical_interval(records))
        first, last = records.times[records.offsets[:-1]], records.times[records.offsets[1:] - 1]
        self.counts_from_zero.copy_(((first >= 0) & (first < last / 2))[records.fresh].all())
        if not standardise:
            return
        self.states.fit(records.states.log() if self.log else records.states)
        self.inputs.fit(records.inputs)
        self.context.fit(records.context)
        unit, rows = time_scale(records, self.scaled(records.states))
        self.unit.fill_(unit)
        self.horizon.fill_(min(max(round(10 * rows), HORIZONS[0]), HORIZONS[1]))

    def scaled(self, states: Tensor) -> Tensor:
        """Observed states, (*, d), in the solver's units."""
        return self.states(states.log() if self.log else states)

    def unscaled(self, z: Tensor) -> Tensor:
        """The observed states, (*, d), or all of them, in the user's units."""
        x = self.states.inverse(z)
        if self.log:
            x = torch.cat([x[..., : self.observed].exp(), x[..., self.observed :]], -1)
        return x

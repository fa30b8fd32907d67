"""Differential equations learnt from measured time series."""

from ocnode.series.equations import Equations
from ocnode.series.objective import ShootingLoss
from ocnode.series.simulator import Simulator

__all__ = ["Equations", "ShootingLoss", "Simulator"]

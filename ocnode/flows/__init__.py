"""Density estimation with continuous normalising flows."""

from ocnode.flows.density import Density
from ocnode.flows.objective import OTFlowLoss

__all__ = ["Density", "OTFlowLoss"]

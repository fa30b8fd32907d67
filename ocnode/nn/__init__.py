"""Networks that give the rate of a state."""

from ocnode.nn.control_layers import ControlLayers
from ocnode.nn.convolution import DoubleSymmetric
from ocnode.nn.field import Field
from ocnode.nn.potential import Potential

__all__ = ["ControlLayers", "DoubleSymmetric", "Field", "Potential"]

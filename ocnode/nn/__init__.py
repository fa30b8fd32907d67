"""Networks that give the rate of a state."""

from ocnode.nn.concatsquash import ConcatSquash
from ocnode.nn.control_layers import ControlLayers
from ocnode.nn.convolution import DoubleSymmetric
from ocnode.nn.field import Field
from ocnode.nn.mlp import MLP
from ocnode.nn.potential import Potential

__all__ = ["MLP", "ConcatSquash", "ControlLayers", "DoubleSymmetric", "Field", "Potential"]

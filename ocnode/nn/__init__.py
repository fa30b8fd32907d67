"""Networks that give the rate of a state."""

from ocnode.nn.concatsquash import ConcatSquash
from ocnode.nn.control_layers import ControlLayers
from ocnode.nn.convolution import DoubleSymmetric
from ocnode.nn.field import Field
from ocnode.nn.mlp import MLP
from ocnode.nn.potential import Potential
from ocnode.nn.stable import Antisymmetric, Damped, Hamiltonian, Hyperbolic, PostActivation

__all__ = [
    "MLP",
    "Antisymmetric",
    "ConcatSquash",
    "ControlLayers",
    "Damped",
    "DoubleSymmetric",
    "Field",
    "Hamiltonian",
    "Hyperbolic",
    "PostActivation",
    "Potential",
]

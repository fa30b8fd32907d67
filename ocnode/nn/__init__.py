"""Networks that give the rate of a state."""

from ocnode.nn.field import Field
from ocnode.nn.potential import Potential

__all__ = ["Field", "Potential"]

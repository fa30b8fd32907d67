"""Dense networks as fields."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.nn.field import Field
from ocnode.numerics.types import Args, Costs


class MLP(Field):
    """v(t, z) = K_M tanh(... tanh(K₀z + k t + b₀) ...) + b_M.

    Arguments:
        dimension: d, that of z.
        width: That of the hidden layers.
        depth: The number of hidden layers.
        gain: Scales the last layer's initial weights. Near 0 the field starts at rest.
    """

    def __init__(self, dimension: int, width: int = 32, depth: int = 2, gain: float = 0.01) -> None:
        super().__init__()
        if min(dimension, width, depth) < 1:
            raise OcnodeError("The network's dimension, width and depth must be positive.")
        sizes = [dimension, *[width] * depth, dimension]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.clock = nn.Parameter(torch.zeros(width, 1))
        with torch.no_grad():
            for parameter in self.layers[-1].parameters():
                parameter.mul_(gain)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        return self.velocity(t, z, self.weights())[0]

    def weights(self, with_costs: bool = True) -> Args:
        return self.clock, [(K, b[:, None]) for K, b in (x.parameters() for x in self.layers)]

    def velocity(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        # With the batch last, a CPU's vector lanes are full however few the features are.
        clock, ((K, b), *layers) = weights
        x = K @ z.T + b + clock * t.reshape(1, -1)
        for K, b in layers:
            x = K @ x.tanh() + b
        return x.T, {}


class CubicMLP(MLP):
    """v(z) = K₂ tanh(K₁z³ + b₁) + b₂ (3.6), with Glorot's initial weights and zero biases."""

    def __init__(self, dimension: int, width: int = 50) -> None:
        super().__init__(dimension, width, depth=1)
        self.clock.requires_grad_(False)
        for K, b in (layer.parameters() for layer in self.layers):
            nn.init.xavier_uniform_(K)
            nn.init.zeros_(b)

    def velocity(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        return super().velocity(t, z**3, weights)

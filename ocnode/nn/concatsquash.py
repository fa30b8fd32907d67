"""FFJORD's field."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from ocnode.nn.activation import tanh
from ocnode.nn.field import Field, check_network
from ocnode.numerics.types import Args, Costs

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "softplus": nn.functional.softplus,
    "tanh": tanh,
}


class ConcatSquash(Field):
    """Layers κ(x, t) = (K₂x + b₂) ⊙ sigmoid(K₁t + b₁) + K₀t (5.17), with σ between them (5.18).

    Arguments:
        dimension: d, that of z.
        width: That of the hidden layers.
        depth: The number of hidden layers.
        activation: σ.
    """

    def __init__(
        self,
        dimension: int,
        width: int = 64,
        depth: int = 2,
        activation: Literal["softplus", "tanh"] = "softplus",
    ) -> None:
        super().__init__()
        check_network(dimension, width, depth)
        sizes = [dimension, *[width] * depth, dimension]
        self.layers = nn.ModuleList(
            nn.ModuleList([nn.Linear(m, n), nn.Linear(1, n), nn.Linear(1, n, bias=False)])
            for m, n in pairwise(sizes)
        )
        self.activation = ACTIVATIONS[activation]

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        return self.velocity(t, z, self.weights())[0]

    def weights(self, with_costs: bool = True) -> Args:
        return [tuple(layer.parameters()) for layer in self.layers]

    def velocity(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        for place, (K2, b2, K1, b1, K0) in enumerate(weights):
            gate = (t * K1.T + b1).sigmoid()
            product = (self.activation(z) if place else z) @ K2.T
            z = torch.addcmul(b2 * gate + t * K0.T, product, gate)
        return z, {}

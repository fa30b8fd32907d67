"""Dense networks as fields."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from ocnode.nn.field import Field, check_network
from ocnode.numerics.precision import full_precision
from ocnode.numerics.types import Costs


def _tanh_and_slope(y: Tensor) -> tuple[Tensor, Tensor]:
    value = y.tanh()
    return value, 1 - value * value


def _silu_and_slope(y: Tensor) -> tuple[Tensor, Tensor]:
    gate = y.sigmoid()
    value = y * gate
    return value, gate.addcmul(value, 1 - gate)


# σ alone, and σ with σ′ from one transcendental function
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Any]]] = {
    "tanh": (torch.tanh, _tanh_and_slope),
    "silu": (nn.functional.silu, _silu_and_slope),
}


class Weights(NamedTuple):
    clock: Tensor
    layers: Sequence[tuple[Tensor, Tensor]]
    skip: Sequence[Tensor]
    traces: list[Tensor]  # what only the divergence needs


class MLP(Field):
    """v(t, z) = K_M σ(... σ(K₀z + k t + b₀) ...) + b_M + Az.

    With one hidden layer or two, whose slopes are s₀ and s₁, the exact divergence costs one more
    product at most, whatever d:

        ∇·v − tr A  =  diag(K₀K₁)ᵀ s₀   or   s₁ᵀ (K₁ ⊙ (K₀K₂)ᵀ) s₀

    Arguments:
        dimension: d, that of z.
        width: That of the hidden layers. Unset, it grows with d: 64 for 2, 128 for 8, 256 for 43.
        depth: The number of hidden layers.
        gain: Scales the last layer's initial weights. Near 0 the field starts at rest.
        activation: σ.
        skip: Whether there is an A.
    """

    def __init__(
        self,
        dimension: int,
        width: int | None = 32,
        depth: int = 2,
        gain: float = 0.01,
        activation: Literal["tanh", "silu"] = "tanh",
        skip: bool = False,
    ) -> None:
        super().__init__()
        width = min(32 * round(1.5 * dimension**0.44), 1024) if width is None else width
        check_network(dimension, width, depth)
        sizes = [dimension, *[width] * depth, dimension]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.clock = nn.Parameter(torch.zeros(width, 1))
        self.skip = nn.Parameter(torch.zeros(dimension, dimension)) if skip else None
        self.activation = activation
        with torch.no_grad():
            for parameter in self.layers[-1].parameters():
                parameter.mul_(gain)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        return self.velocity(t, z, self.weights(with_costs=False))[0]

    def weights(self, with_costs: bool = True) -> Weights:
        layers = [(K, b[:, None]) for K, b in (layer.parameters() for layer in self.layers)]
        skip, traces = [] if self.skip is None else [self.skip], []
        if with_costs and len(layers) <= 3:
            first, last = layers[0][0][:, self.held :], layers[-1][0][self.held :]
            with full_precision(first):
                is_deep = len(layers) == 3
                traces = [layers[1][0] * (first @ last).T if is_deep else (first.T * last).sum(0)]
        return Weights(self.clock, layers, skip, traces)

    def velocity(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        return self._network(t, z, weights, ACTIVATIONS[self.activation][0]), {}

    def with_costs(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        if not weights.traces:
            return super().with_costs(t, z, weights)
        slopes = []

        def activation(y: Tensor) -> Tensor:
            value, slope = ACTIVATIONS[self.activation][1](y)
            slopes.append(slope)
            return value

        with full_precision(z):
            velocity = self.hold(self._network(t, z, weights, activation))
            divergence = weights.traces[0] @ slopes[0]
        if len(slopes) == 2:
            divergence = (slopes[1] * divergence).sum(0)
        for A in weights.skip:
            divergence = divergence + A.diagonal()[self.held :].sum()
        return velocity, {"divergence": divergence, "transport": velocity.square().sum(1) / 2}

    def block_rows(self, z: Tensor, with_costs: bool = False) -> int:
        if with_costs and len(self.layers) > 3:
            return super().block_rows(z, with_costs)
        return max(256, (2**17 if z.is_cpu else 2**26) // len(self.clock))

    def _network(
        self, t: Tensor, z: Tensor, weights: Weights, activation: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """v. Inside, layers are (features, n): a CPU's vector lanes then run along the batch."""
        (K, b), *layers = weights.layers
        y = K @ z.T + b.addcmul(weights.clock, t.reshape(1, -1))
        for K, b in layers:
            y = K @ activation(y) + b
        for A in weights.skip:
            y = y + A @ z.T
        return y.T


class CubicMLP(MLP):
    """v(z) = K₂ tanh(K₁z³ + b₁) + b₂ (3.6), with Glorot's initial weights and zero biases."""

    def __init__(self, dimension: int, width: int = 50) -> None:
        super().__init__(dimension, width, depth=1)
        self.clock.requires_grad_(False)
        for K, b in (layer.parameters() for layer in self.layers):
            nn.init.xavier_uniform_(K)
            nn.init.zeros_(b)

    def velocity(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        return super().velocity(t, z**3, weights)

    def with_costs(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        return Field.with_costs(self, t, z, weights)

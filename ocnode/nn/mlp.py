"""Dense networks as fields."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ocnode.nn.field import Field, check_network
from ocnode.numerics.precision import full_precision
from ocnode.numerics.types import Costs

Function = Callable[[Tensor], Tensor]

# σ and σ′
ACTIVATIONS: dict[str, tuple[Function, Function]] = {
    "tanh": (torch.tanh, lambda y: 1 - y.tanh().square()),
    "silu": (nn.functional.silu, lambda y: (gate := y.sigmoid()) * (1 + y * (1 - gate))),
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
        return self._outputs(t, z, weights)[-1].T, {}

    def with_costs(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        if not weights.traces:
            return super().with_costs(t, z, weights)
        with full_precision(z):
            *hidden, last = self._outputs(t, z, weights)
            slopes = [ACTIVATIONS[self.activation][1](y) for y in hidden]
            divergence = weights.traces[0] @ slopes[0]
        if len(slopes) == 2:
            divergence = (slopes[1] * divergence).sum(0)
        for A in weights.skip:
            divergence = divergence + A.diagonal()[self.held :].sum()
        velocity = self.hold(last.T)
        return velocity, {"divergence": divergence, "transport": velocity.square().sum(1) / 2}

    def block_rows(self, z: Tensor, with_costs: bool = False) -> int:
        if with_costs and len(self.layers) > 3:
            return super().block_rows(z, with_costs)
        return max(256, (2**18 if z.is_cpu else 2**26) // len(self.clock))

    def _outputs(self, t: Tensor, z: Tensor, weights: Weights) -> list[Tensor]:
        """Those of each layer, (features, n): a CPU's vector lanes then run along the batch."""
        (K, b), *layers = weights.layers
        outputs = [K @ z.T + b + weights.clock * t.reshape(1, -1)]
        for K, b in layers:
            outputs.append(K @ ACTIVATIONS[self.activation][0](outputs[-1]) + b)
        for A in weights.skip:
            outputs[-1] = outputs[-1] + A @ z.T
        return outputs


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

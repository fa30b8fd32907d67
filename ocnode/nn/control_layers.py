"""Weights that vary in time, on a grid of their own (section 4.3)."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError, notify
from ocnode.nn.field import Field
from ocnode.numerics.interpolation import blend, hats, interpolate
from ocnode.numerics.types import Costs

MAX_LAYERS = 1024

Weights = dict[str, Tensor]


class ControlLayers(Field):
    """Any field, with weights θ(t) that are linear between equally spaced nodes on [0, T].

        v(t, z) = f(t, z; θ(t)),    θ(t) = Σₖ max(0, 1 − |t/h − k|) θₖ,    h = T / (layers − 1)

    Outside [0, T] they are constant. The solver's steps, the state layers, add no parameters.
    Loading the state of fewer layers refines it.

    Arguments:
        dimension: Passed to `field`.
        field: Builds f, once for each layer.
        layers: The number of nodes. With one, the weights are constant.
        horizon: T.
    """

    def __init__(
        self, dimension: int, field: Callable[[int], Field], layers: int = 2, horizon: float = 1.0
    ) -> None:
        super().__init__()
        if not 1 <= layers <= MAX_LAYERS or not 0 < horizon < torch.inf:
            raise OcnodeError(
                f"There must be from 1 to {MAX_LAYERS} control layers and a positive horizon, "
                f"not {layers} and {horizon}."
            )
        self.layers = nn.ModuleList(field(dimension) for _ in range(layers))
        self.horizon = horizon
        self.register_load_state_dict_pre_hook(_refine_saved)

    def weights(self, with_costs: bool = True) -> Weights:
        """Each parameter at all nodes, (layers, ...)."""
        nodes = [dict(layer.named_parameters()) for layer in self.layers]
        return {name: torch.stack([node[name] for node in nodes]) for name in nodes[0]}

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        return self.velocity(t, z, self.weights())[0]

    def velocity(self, t: Tensor, z: Tensor, weights: Weights) -> tuple[Tensor, Costs]:
        def rate(t: Tensor, z: Tensor) -> Tensor:
            shares = hats(next(iter(weights.values())), t / self.horizon)
            now = {name: blend(nodes, shares) for name, nodes in weights.items()}
            return torch.func.functional_call(self.layers[0], now, (t.expand(len(z), 1), z))

        if t.numel() == 1:
            return rate(t.reshape(()), z), {}
        return torch.vmap(rate)(t.flatten(), z[:, None])[:, 0], {}

    def size(self, nodes: Tensor) -> Tensor:
        """½ ∫ ‖θ‖² dt (2.18) of one of `weights()`, by the trapezoidal rule."""
        squares = nodes.square().reshape(len(nodes), -1).sum(1) / 2
        if len(nodes) == 1:
            return self.horizon * squares[0]
        return torch.trapezoid(squares, dx=self.horizon / (len(nodes) - 1))

    def change(self, nodes: Tensor) -> Tensor:
        """½ ∫ ‖dθ/dt‖² dt of one of `weights()`."""
        return nodes.diff(dim=0).square().sum() * (len(nodes) - 1) / (2 * self.horizon)

    def refine(self, layers: int) -> None:
        """Move to a grid of more nodes. If it holds the old nodes, θ(t) stays as it is."""
        if not len(self.layers) <= layers <= MAX_LAYERS:
            raise OcnodeError(f"{len(self.layers)} control layers can't be refined to {layers}.")
        state = deepcopy(self.state_dict())
        self.layers.extend([deepcopy(self.layers[0]) for _ in range(layers - len(self.layers))])
        self.load_state_dict(state)


def _refine_saved(module: ControlLayers, state: Weights, prefix: str, *_: Any) -> None:
    prefix += "layers."
    keys = [key.removeprefix(prefix).split(".", 1) for key in state if key.startswith(prefix)]
    saved, wanted = len({node for node, _ in keys}), len(module.layers)
    if not 0 < saved < wanted:
        return
    if saved > 1 and (wanted - 1) % (saved - 1):
        notify(
            f"The grid of {wanted} control layers lacks some of the {saved} saved ones, so the "
            f"model changes. With {2 * saved - 1} it would not."
        )
    for name in {name for _, name in keys}:
        nodes = torch.stack([state[f"{prefix}{node}.{name}"] for node in range(saved)])
        shares = torch.linspace(0, 1, wanted, dtype=torch.float64, device=nodes.device)
        for node, share in enumerate(shares):
            state[f"{prefix}{node}.{name}"] = interpolate(nodes.double(), share).to(nodes.dtype)

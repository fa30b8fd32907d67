"""The base of every velocity field."""

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.numerics.precision import full_precision
from ocnode.numerics.types import Args, Costs

MAX_WEIGHTS = 2**28
MAX_DEPTH = 256


def check_network(dimension: int, width: int, depth: int) -> None:
    """Refuse a dense network that is empty, or too large to train."""
    if min(dimension, width, depth) < 1:
        raise OcnodeError("The network's dimension, width and depth must be positive.")
    if depth > MAX_DEPTH or depth * width**2 > MAX_WEIGHTS:
        raise OcnodeError(
            f"A width of {width} and a depth of {depth} are too large. The limits are "
            f"{MAX_DEPTH} for the depth, and {MAX_WEIGHTS:,} for depth × width²."
        )


class Field(nn.Module):
    """A velocity v(t, z) on ℝᵈ.

    A subclass takes the dimension d as its first argument and defines `forward(t, z)`, from (n, 1)
    and (n, d) to (n, d), treating each row alone. The other methods derive what solvers need from
    it. They take the weights as an argument, so that every gradient method sees them.

    Attributes:
        held: How many leading coordinates of z are a flow's context. From `drift` on, the methods
            below leave those at rest.
    """

    held = 0

    def weights(self, with_costs: bool = True) -> Args:
        """The tensors that `velocity`, and if asked `with_costs`, need. Built once per solve."""
        return dict(self.named_parameters())

    def velocity(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        """v, (n, d), with no running cost. The time is a scalar or (n, 1)."""
        return torch.func.functional_call(self, weights, (t.expand(len(z), 1), z)), {}

    def drift(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        """`velocity`, but 0 for the context."""
        return self.hold(self.velocity(t, z, weights)[0]), {}

    def with_penalties(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        """v, with the costs that need no trace, each (n): here `transport`, ½‖v‖² (5.19)."""
        velocity, _ = self.drift(t, z, weights)
        return velocity, {"transport": velocity.square().sum(1) / 2}

    def with_costs(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        """v, with those penalties and the exact `divergence` ∇·v, analytic where that is known."""
        velocity, costs = self.probed(t, z, (weights, self.axes(z)))
        return velocity, {name: cost for name, cost in costs.items() if name != "jacobian"}

    def probed(self, t: Tensor, z: Tensor, args: tuple[Args, Tensor]) -> tuple[Tensor, Costs]:
        """v, with the penalties and Hutchinson's estimates (5.15) from probes ε of (p, n, d).

            divergence = mean εᵀ ∇v ε,    jacobian = mean ‖εᵀ ∇v‖²

        Both are unbiased if ε has unit covariance, and exact for the probes of `axes`.
        """
        weights, probes = args
        with full_precision(z):
            velocity, pull_back, costs = torch.func.vjp(  # type: ignore[misc]
                lambda z: self.with_penalties(t, z, weights), z, has_aux=True
            )
            if len(probes) == 1:
                rows = self.hold(pull_back(probes[0])[0])[None]
            else:
                rows = self.hold(torch.vmap(pull_back)(probes)[0])
        estimates = {"divergence": rows * probes, "jacobian": rows.square()}
        return velocity, costs | {name: x.sum(-1).mean(0) for name, x in estimates.items()}

    def axes(self, z: Tensor) -> Tensor:
        """A probe along each axis that moves, (p, n, d), of length √p."""
        axes = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)[self.held :]
        return (axes * len(axes) ** 0.5)[:, None].expand(-1, len(z), -1)

    def hold(self, x: Tensor) -> Tensor:
        """x, (..., d), with 0 in place of the context."""
        return nn.functional.pad(x[..., self.held :], (self.held, 0)) if self.held else x

    def block_rows(self, z: Tensor, with_costs: bool = False) -> int:
        """How many rows of z to take at once, so that the largest array stays in a CPU's cache."""
        width = max(max(p.shape, default=1) for p in self.parameters())
        floats = 2**21 if z.is_cpu else 2**27
        rows = max(16, floats // (width * max(z.shape[1], 8)))
        return rows if with_costs else 4 * rows

"""The base of every velocity field."""

import torch
from torch import Tensor, nn

from ocnode.numerics.precision import full_precision
from ocnode.numerics.types import Args, Costs


class Field(nn.Module):
    """A velocity v(t, z) on ℝᵈ.

    A subclass takes the dimension d as its first argument and defines `forward(t, z)`, from (n, 1)
    and (n, d) to (n, d), treating each row alone. The other methods derive what solvers need from
    it. They take the weights as an argument, so that every gradient method sees them.
    """

    def weights(self, with_costs: bool = True) -> Args:
        """The tensors that `velocity`, and if asked `with_costs`, need. Built once per solve."""
        return dict(self.named_parameters())

    def velocity(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        """v, (n, d), with no running cost. The time is a scalar or (n, 1)."""
        return torch.func.functional_call(self, weights, (t.expand(len(z), 1), z)), {}

    def with_costs(self, t: Tensor, z: Tensor, weights: Args) -> tuple[Tensor, Costs]:
        """v, with the exact `divergence` ∇·v and the `transport` cost ½‖v‖² (5.19), each (n)."""
        axes = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
        with full_precision(z):
            velocity, pull_back = torch.func.vjp(lambda z: self.velocity(t, z, weights)[0], z)[:2]
            diagonal = torch.vmap(lambda axis: pull_back(axis.expand_as(z))[0] @ axis)(axes)
        return velocity, {"divergence": diagonal.sum(0), "transport": velocity.square().sum(1) / 2}

    def block_rows(self, z: Tensor, with_costs: bool = False) -> int:
        """How many rows of z to take at once, so that the largest array stays in a CPU's cache."""
        width = max(max(p.shape, default=1) for p in self.parameters())
        floats = 2**21 if z.is_cpu else 2**27
        rows = max(16, floats // (width * max(z.shape[1], 8)))
        return rows if with_costs else 4 * rows

"""A deep solve whose loss uses all that a solve returns."""

import torch

from ocnode.numerics import Euler, Solver, layers_across_ranks
from ocnode.numerics.interpolation import interpolate


def field(t, z, weights):
    rate = (z @ interpolate(weights, t / 2) + t).tanh()
    return rate, {"cost": (rate * z).square().sum(1)}


def solved(method, steps, scheme=None, dynamics=field):
    """The kept states, the costs, and the gradients in the first state and the weights."""
    generator = torch.Generator().manual_seed(0)
    z, weights = (torch.randn(3, *x, generator=generator).double() for x in ((4,), (4, 4)))
    solver, inputs = Solver(scheme or Euler(), steps, method), [z, weights / 2]
    z, weights = (x.requires_grad_() for x in inputs)
    found = solver.solve(dynamics, z, weights, solver.grid(z, 0, 2), {0, steps // 2, steps - 1})
    loss = torch.stack([*found.states, *found.rates]).sin().sum() + found.costs["cost"].sum()
    loss = loss + found.step_costs[1]["cost"].sum()
    return *found.states, found.costs, *torch.autograd.grad(loss, inputs)


def solve_on_a_rank(rank, meeting, cases):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    with layers_across_ranks():
        torch.save([solved(*case) for case in cases], f"{meeting}{rank}")
    torch.distributed.destroy_process_group()

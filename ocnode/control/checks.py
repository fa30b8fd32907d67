"""Checks that a user's problem is what training assumes."""

import torch
from torch import Tensor

from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError

ROWS = 7


@torch.no_grad()
def check_problem(problem: Problem) -> None:
    """Refuse wrong shapes, and an optimal control that a nearby control beats."""
    generator, name = torch.Generator().manual_seed(0), type(problem).__name__

    def noise(*shape: int) -> Tensor:
        return torch.randn(*shape, generator=generator).to(problem.start)

    def expect(method: str, result: object, *shape: int) -> None:
        if not isinstance(result, Tensor) or result.shape != shape:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise OcnodeError(
                f"{name}.{method} returned {found} for {ROWS} rows, not a tensor of {shape}."
            )
        if not result.isfinite().all():
            raise OcnodeError(f"{name}.{method} is not finite near the start.")

    z, d, a = problem.sample(ROWS, generator), len(problem.start), len(problem.control_names)
    t, p = torch.linspace(0, problem.horizon, ROWS)[:, None].to(z), noise(ROWS, d)
    u = problem.admissible(noise(ROWS, a))
    expect("dynamics", problem.dynamics(t, z, u), ROWS, d)
    expect("state_cost", problem.state_cost(t, z), ROWS)
    expect("running_cost", problem.running_cost(t, z, u), ROWS)
    expect("terminal_cost", problem.terminal_cost(z), ROWS)
    expect("optimal_control", best := problem.optimal_control(t, z, p), ROWS, a)

    def price(u: Tensor) -> tuple[Tensor, Tensor]:
        work, cost = p * problem.dynamics(t, z, u), problem.running_cost(t, z, u)
        return work.sum(1) + cost, work.abs().sum(1) + cost.abs()

    least, size = price(best)
    for scale in torch.logspace(-2, 1, 20).tolist():
        rival = problem.admissible(best + scale * (best.abs().mean() + 1e-3) * noise(ROWS, a))
        if (price(rival)[0] < least - 1e-4 * size).any():
            raise OcnodeError(
                f"{name}.optimal_control does not minimise p·F + L. It is derived only where the "
                "dynamics are affine in u and the control costs ½uᵀRu, with a diagonal R if there "
                "are bounds. Otherwise define optimal_control(t, z, p)."
            )

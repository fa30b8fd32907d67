"""Checks that a user's problem is what training assumes."""

import math
from typing import Any

import numpy as np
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

    try:
        signature(problem)
    except RuntimeError as error:
        raise OcnodeError(
            f"{name} fails in float64, in which it is planned: {error}. Make its tensors in "
            "__init__, as attributes."
        ) from error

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


def checked_states(problem: Problem, t: Any, z: Any) -> tuple[Tensor, Tensor]:
    """A user's time, or one for each row, and states, as tensors like the problem's own."""
    like = problem.start
    if hasattr(z, "columns") and set(problem.state_names) <= set(z.columns):
        z = z[problem.state_names]
    t, z = (x if isinstance(x, Tensor) else torch.tensor(np.asarray(x, float)) for x in (t, z))
    if z.ndim != 2 or z.shape[1] != len(like) or t.numel() not in (1, len(z)):
        raise OcnodeError(
            f"Expected states of the shape (n, {len(like)}) and one time or n, "
            f"but got {tuple(z.shape)} and {t.numel()}."
        )
    if not (z.isfinite().all() and (t >= 0).all()):
        raise OcnodeError("States must be finite, and times at least 0.")
    return t.to(like).reshape(-1, 1), z.to(like)


def solvable(problem: Problem, starts: Any, start_time: float = 0.0) -> tuple[Problem, Tensor]:
    """A checked copy of the problem, and its starts, in float64 on the CPU."""
    problem = problem.in_float64().cpu()
    check_problem(problem)
    return problem, checked_starts(problem, starts, start_time)


def checked_starts(problem: Problem, starts: Any, start_time: float) -> Tensor:
    starts = checked_states(problem, start_time, starts)[1].detach()
    if not len(starts) or start_time >= problem.horizon:
        raise OcnodeError(f"A solver needs a start, before the horizon of {problem.horizon:g}.")
    return starts


@torch.no_grad()
def signature(problem: Problem) -> Tensor:
    """A few numbers that change when a problem's constants, dynamics or costs are edited."""
    problem = problem.in_float64().cpu()

    def waves(*shape: int) -> Tensor:
        return torch.arange(1.0, math.prod(shape) + 1, dtype=torch.float64).sin().view(shape)

    z = problem.start + (problem.start_std + 0.1) * waves(ROWS, len(problem.start))
    t, u = problem.horizon * waves(ROWS, 1).abs(), waves(ROWS, len(problem.control_names))
    parts = [z, problem.dynamics(t, z, u), problem.running_cost(t, z, u), problem.closing_cost(z)]
    parts += [t, problem.target, problem.admissible(1e9 * u)]
    parts += [problem.space.clearance(z[:, None])] if problem.space else []
    return torch.stack([(part.nan_to_num() * (2 + waves(*part.shape))).sum() for part in parts])

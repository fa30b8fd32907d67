"""Training objectives for a controller."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocnode.control.agents import Agents
from ocnode.control.controller import Controller
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError
from ocnode.numerics import RK4, Adjoint, Euler, Midpoint, Recompute, Scheme, Solver
from ocnode.numerics.blocks import blockwise_mean
from ocnode.numerics.types import Args, Costs, Dynamics, Step

COSTATE_BOUND = 3.5  # times that of agents which all go at the speed of the longest trip


class ControlLoss(ABC):
    guided: ClassVar[bool]  # which model of the value function it trains

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value >= 0:
                raise OcnodeError(f"model.loss.{name} cannot be negative.")

    @abstractmethod
    def __call__(
        self,
        model: Controller,
        solver: Solver,
        starts: Tensor,
        progress: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> Costs:
        """The batch means of `loss` and its unweighted terms, at `progress` through training."""

    def kinks(self, problem: Problem) -> dict[str, str]:
        """The terms that are not smooth everywhere, each with the reason."""
        is_limited = problem.is_bounded or (isinstance(problem, Agents) and problem.max_speed)
        return {"every term": "the controls stop at their bounds"} if is_limited else {}


@dataclass
class HJBLoss(ControlLoss):
    """The thesis's objective, c_L + G + β₁c_HJt + β₂c_HJfin + β₃c_HJgrad (6.10).

    Args:
        hjb_weight: β₁, on ∫ |∂ₜΦ − H| dt.
        final_weight: β₂, on |Φ − G| at the horizon.
        gradient_weight: β₃, on ‖∇Φ − ∇G‖₁ at the horizon.
        first_phase: The share of training after which all three are 0.
        first_terminal_factor: On G, in that phase.
    """

    guided = False

    hjb_weight: float = 1.0
    final_weight: float = 1.0
    gradient_weight: float = 1.0
    first_phase: float = 1.0
    first_terminal_factor: float = 1.0

    def __call__(
        self,
        model: Controller,
        solver: Solver,
        starts: Tensor,
        progress: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> Costs:
        terms = partial(self.terms, model, solver, progress <= self.first_phase)
        stored = 5 * len(model.phi.potential.w) * solver.evaluations  # floats for each start
        rows = max(16, 2 ** (26 if starts.is_cpu else 31) // stored)
        return blockwise_mean(terms, model.phi.weights(), (starts,), rows)

    def kinks(self, problem: Problem) -> dict[str, str]:
        found = super().kinks(problem) | {"hjb, hjb_final, hjb_gradient": "absolute values"}
        if type(problem).contact_cost is not Problem.contact_cost:
            found["running, hjb"] = "the cost of contact jumps at its cut-off distance"
        return found

    def terms(
        self, model: Controller, solver: Solver, is_early: bool, weights: Args, z: Tensor
    ) -> Costs:
        """`loss` and its terms for each start."""
        problem, times = model.problem, solver.grid(z, 0, model.problem.horizon)
        (end,), costs, *_ = solver.solve(model.hjb_field, z, weights, times)
        factor = self.first_terminal_factor if is_early else 1.0
        terminal, pull_back = torch.func.vjp(problem.closing_cost, end)[:2]
        (slope,) = pull_back(torch.full_like(terminal, factor))
        costs["terminal"] = terminal
        costs["hjb_final"] = (model.phi(times[-1], end, weights) - factor * terminal).abs()
        costs["hjb_gradient"] = (model.phi.gradient(times[-1], end, weights) - slope).abs().sum(1)
        penalty = (
            self.hjb_weight * costs["hjb"]
            + self.final_weight * costs["hjb_final"]
            + self.gradient_weight * costs["hjb_gradient"]
        )
        return {"loss": costs["running"] + factor * terminal + is_early * penalty, **costs}


@dataclass
class GuidedLoss(ControlLoss):
    """(c_L + G + w₁ intrusion + w₂ value_error) over the cost of the plan.

    `intrusion` is a hinge on the clearance between steps, priced at an agent's mean cost per unit
    time for each radius of depth. `value_error` is the mean of |Φ − the cost still to come| along
    the path: the HJB equation, integrated. The grid moves at random, so that no step is special.
    Agents' co-states are clipped on their way back, since a path that runs along a ridge between
    two routes has a gradient without bound.

    Args:
        intrusion_weight: w₁ at the end of training. It starts at a tenth of that.
        value_weight: w₂.
        exact_gradient: Whether to leave the co-states unclipped, and to differentiate the path and
            its cost in `value_error`. `ocnode check` sets it.
    """

    guided = True

    intrusion_weight: float = 5.0
    value_weight: float = 0.002
    exact_gradient: bool = False

    def __call__(
        self,
        model: Controller,
        solver: Solver,
        starts: Tensor,
        progress: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> Costs:
        problem, scale, exact = model.problem, model.phi.get_buffer("cost"), self.exact_gradient
        solver, times = _discretisation(problem, solver, generator)
        times = times.to(starts, non_blocking=True)
        intrusion_weight = self.intrusion_weight * 10 ** min(2 * progress - 1, 0)

        def terms(weights: Args, z: Tensor) -> Costs:
            field = model.velocity if isinstance(problem, Agents) else model.costed_field
            states, _, _, costs = solver.solve(field, z, weights, times, range(solver.steps))
            if isinstance(problem, Agents) and states[-1].requires_grad and not exact:
                bound = COSTATE_BOUND * problem.speed * len(problem.radii) ** 0.5
                for state in states[1:]:
                    state.register_hook(partial(_clipped, bound / (scale * len(starts))))
            steps = torch.stack([cost["running"] for cost in costs]) if costs[0] else None
            path = torch.stack(states)
            found = solver.fused(_path_terms, z)(model, weights, times, path, steps, exact)
            loss = found["running"] + found["terminal"] + intrusion_weight * found["intrusion"]
            return {"loss": (loss + self.value_weight * found["value_error"]) / scale, **found}

        stored = problem.floats_per_state * solver.steps
        rows = max(8, 2 ** (22 if starts.is_cpu else 27) // stored)
        return blockwise_mean(terms, model.phi.weights(), (starts,), rows)

    def kinks(self, problem: Problem) -> dict[str, str]:
        hinge = {"intrusion": "a hinge on the least clearance"} if problem.space else {}
        return super().kinks(problem) | hinge | {"value_error": "an absolute value"}


def held_periods(problem: Problem, solver: Solver) -> int:
    """The agents' control periods, if simulating them all is as cheap as the solve; else 0."""
    if not isinstance(problem, Agents):
        return 0
    periods = math.ceil(problem.horizon / problem.control_period - 1e-6)
    return periods if periods <= solver.steps * min(solver.scheme.stages, RK4.stages) else 0


def _discretisation(
    problem: Problem, solver: Solver, generator: torch.Generator | None
) -> tuple[Solver, Tensor]:
    """The solver and the grid of one training step."""
    shifts = torch.rand(solver.steps + 1, generator=generator) - 0.5
    shifts[0] = shifts[-1] = 0
    grid = (torch.arange(solver.steps + 1) + 0.6 * shifts) / solver.steps
    if isinstance(problem, Agents):
        if periods := held_periods(problem, solver):
            # Held velocities make Euler exact, and leave no continuous equation for an adjoint.
            gradient = Recompute() if isinstance(solver.gradient, Adjoint) else solver.gradient
            solver = replace(solver, scheme=Euler(), steps=periods, gradient=gradient)
            return solver, solver.grid(grid, 0, problem.horizon)
        if type(solver.scheme) is Midpoint:
            gradient = solver.gradient
            if isinstance(gradient, Adjoint):  # the adjoint equation knows of no lag
                gradient = replace(gradient, scheme=gradient.scheme or solver.scheme)
            solver = replace(
                solver, scheme=_HeldMidpoint(problem.control_period), gradient=gradient
            )
        if problem.hills:  # an agent that starts on one is off it within a period or two
            grid = grid * (1 - 0.95 * (1 - grid) ** 4)
    else:  # the gains rise towards the horizon
        grid = 1 - (1 - grid) * (1 - 0.8 * grid)
    return solver, grid * problem.horizon


def _clipped(bound: Tensor, costates: Tensor) -> Tensor:
    return costates * (bound / costates.norm(dim=1, keepdim=True)).clamp(max=1)


def _path_terms(
    model: Controller, weights: Args, times: Tensor, path: Tensor, steps: Tensor | None, exact: bool
) -> Costs:
    problem, h, hold = model.problem, times.diff(), None
    if isinstance(problem, Agents):
        # The cost of flying the chords is one that a real path has, so it cannot be cheated.
        steps = problem.step_costs(RK4(), times, path, path.diff(dim=0) / h[:, None, None])
        hold = problem.control_period / h
    assert steps is not None
    terminal = problem.closing_cost(path[-1])
    intrusion = torch.zeros_like(terminal)
    if space := problem.space:
        depth = (-space.clearance(path, hold)).relu().sum(2)
        price: Any = model.phi.cost
        intrusion = (
            (h[:, None] * depth).sum(0) * price / (problem.horizon * space.agents * space.grain)
        )

    to_go = torch.cat([steps, terminal[None]]).flip(0).cumsum(0).flip(0)
    if not exact:  # Φ should follow the path, and not the path Φ
        path, to_go = path.detach(), to_go.detach()
    t = times[:, None, None].expand(-1, path.shape[1], 1)
    value = model.phi(t.flatten(0, 1), path.flatten(0, 1), weights).view_as(to_go)
    return {
        "running": steps.sum(0),
        "terminal": terminal,
        "intrusion": intrusion,
        "value_error": (value - to_go).abs().mean(0),
    }


@dataclass(frozen=True)
class _HeldMidpoint(Scheme):
    """The midpoint rule, lagging as a control does that is held for `period`."""

    order, stages = 1, 2
    period: float

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        lead = (end - start - self.period).relu() / 2
        first, _ = field(start, z, args)
        rate, _ = field(start + lead, z + lead * first, args)
        return Step(z + (end - start) * rate, {}, first)

"""The optimal controls from given starts, by Pontryagin's conditions."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ocnode.control.checks import solvable
from ocnode.control.hamiltonian import HamiltonianFlow, gradient
from ocnode.control.openloop import OpenLoop, Plan
from ocnode.control.problem import Problem
from ocnode.control.shooting import Shooting
from ocnode.errors import OcnodeError, notify

MAX_STATES = 50
MAX_STEPS = 2000
LEAST_TOLERANCE = 1e-9
DOUBLINGS = 6
FLOATS_AT_ONCE = 2**21
ATTEMPTS = ((12, 1e-3, 450), (40, 1e-6, 900))  # the plan's steps, tolerance and iterations
PLAN_SLACK = 1e-3  # of a plan's cost, for the error of its coarse steps

NO_ROOT = (
    "Newton's method found no solution (a fixed end may be out of reach, or the control singular "
    "on an arc; try OpenLoop)"
)
UNRESOLVED = "the solution still moves when the steps are halved (raise steps or tolerance)"
BEATEN = "the solution found costs more than a direct plan (try OpenLoop)"
BLOCKED = "the solution breaks a hard constraint (use OpenLoop, which keeps them)"


class Extremal(NamedTuple):
    """For each of n starts, a solution at k + 1 times. All numbers are NaN where there is none."""

    times: Tensor  # (k + 1)
    states: Tensor  # (n, k + 1, d)
    costates: Tensor  # (n, k + 1, d): ∇V, which is −p where H is maximised
    controls: Tensor  # (n, k + 1, a)
    running: Tensor  # (n)
    terminal: Tensor  # (n)
    error: Tensor  # (n), the relative change of path and cost when the steps were last halved
    faults: list[str]  # why a start has no solution, or ""

    @property
    def cost(self) -> Tensor:
        return self.running + self.terminal

    @property
    def converged(self) -> Tensor:
        return torch.tensor([not fault for fault in self.faults])


@dataclass(frozen=True)
class Pontryagin:
    """Solves z′ = F, p′ = −∇(pᵀF + L), u = argmin (pᵀF + L) by multiple shooting.

    Maxima and saddles satisfy these conditions too. So shooting begins at a rough direct plan, and
    its result counts only if it is no dearer than that plan.

    Args:
        steps: The equal intervals, at whose ends the solution is returned.
        guesses: Initial guesses of the direct plan, for each start.
        tolerance: The steps within an interval are halved until path and cost change by less.
        iterations: The most that Newton's method takes on one grid.
    """

    steps: int = 50
    guesses: int = 4
    tolerance: float = 1e-5
    iterations: int = 30

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS or min(self.guesses, self.iterations) < 1:
            raise OcnodeError(
                f"Pontryagin takes 1 to {MAX_STEPS:,} steps, and at least 1 guess and iteration."
            )
        if not LEAST_TOLERANCE <= self.tolerance < 1:
            raise OcnodeError(f"Pontryagin's tolerance must be from {LEAST_TOLERANCE:g} to 1.")

    @torch.no_grad()
    def solve(self, problem: Problem, starts: Any, start_time: float = 0.0) -> Extremal:
        """Solve from `starts`, (n, d), in float64 on the CPU. Failures are named in a notice."""
        if (d := len(problem.start)) > MAX_STATES:
            raise OcnodeError(f"Pontryagin takes up to {MAX_STATES} states, not {d}. Use OpenLoop.")
        problem, starts = solvable(problem, starts, start_time)
        times = torch.linspace(start_time, problem.horizon, self.steps + 1, dtype=starts.dtype)
        flow = HamiltonianFlow(problem, problem.stable_scheme(float(times[1] - times[0])))
        y = starts.new_zeros(len(starts), len(times), 2 * d)
        running, error = starts.new_zeros(2, len(starts))
        faults = [NO_ROOT] * len(starts)

        block = max(1, FLOATS_AT_ONCE // (self.steps * 2 * d * (2 * d + 1)))
        for steps, tolerance, iterations in ATTEMPTS:
            planner = OpenLoop(steps, self.guesses, tolerance=tolerance, iterations=iterations)
            left = [row for row, fault in enumerate(faults) if fault in (NO_ROOT, BEATEN)]
            for rows in (left[first : first + block] for first in range(0, len(left), block)):
                plan = planner.solve(problem, starts[rows], start_time)
                y[rows], running[rows], error[rows], found = self._shoot(flow, times, plan)
                for row, fault in zip(rows, found, strict=True):
                    faults[row] = fault
            problem.miss_weight *= 10  # so that the next plan ends nearer to a fixed end

        for fault, count in Counter(filter(None, faults)).items():
            notify(f"Pontryagin gives NaN for {count} of {len(starts)} starts: {fault}.")
        z, p = y.chunk(2, -1)
        parts = z, p, _controls(flow, times, y), running, problem.terminal_cost(z[:, -1]), error
        failed = torch.tensor([bool(fault) for fault in faults])
        z, p, u, running, terminal, error = (
            x.index_put((failed,), x.new_tensor(torch.nan)) for x in parts
        )
        return Extremal(times, z, p, u, running, terminal, error, faults)

    def _shoot(
        self, flow: HamiltonianFlow, times: Tensor, plan: Plan
    ) -> tuple[Tensor, Tensor, Tensor, list[str]]:
        """y, the running cost, the error and the fault, for each start of the plan."""
        problem, d = flow.problem, plan.states.shape[-1]
        y = _nodes(problem, plan, len(times))
        floor = 1e-6 * _scale(y)  # for a solution that is 0 throughout
        running, error, unit = torch.full_like(plan.cost, torch.nan).repeat(3, 1)
        rows = torch.arange(len(y))
        for power in range(DOUBLINGS + 1):
            shooting, scale = Shooting(flow, times, 2**power), _scale(y[rows]).maximum(floor[rows])
            root = shooting.solve(y[rows], scale, self.iterations)
            costs = shooting.arrivals(root)[1]
            unit[rows] = costs.abs().sum(1) + 1e-3 * (scale[..., :d] * scale[..., d:]).sum((1, 2))
            moved = ((root - y[rows]) / scale).abs().amax((1, 2))
            error[rows] = moved.maximum((costs.sum(1) - running[rows]).abs() / unit[rows])
            y[rows], running[rows] = root, costs.sum(1)
            if not len(rows := rows[moved.isfinite() & ~(error[rows] <= self.tolerance)]):
                break

        # A plan that misses a fixed end saves what the co-state says that the miss is worth.
        saved = (y[:, -1, d:] * problem.end_miss(plan.states[:, -1])).sum(1)
        slack = PLAN_SLACK * (plan.running.abs() + plan.terminal.abs()) + self.tolerance * unit
        excess = running + problem.terminal_cost(y[:, -1, :d]) - plan.cost - saved
        clearance = torch.zeros_like(running)
        if problem.space:
            clearance = problem.space.least_clearance(y[..., :d].transpose(0, 1))
        tests = {
            NO_ROOT: ~excess.isfinite(),
            BLOCKED: clearance < 0,
            UNRESOLVED: error > self.tolerance,
            BEATEN: excess > slack,
        }
        faults = [next((name for name in tests if tests[name][i]), "") for i in range(len(y))]
        return y, running, error, faults


def _nodes(problem: Problem, plan: Plan, count: int) -> Tensor:
    """The plan's states, and the gradients of its cost in them, at `count` times."""
    scheme = problem.stable_scheme(float(plan.times[1] - plan.times[0]))
    states = plan.states.clone().requires_grad_()
    with torch.enable_grad():
        costates = [gradient(problem.closing_cost(z := states[:, -1]), z)]
        for i in reversed(range(len(plan.times) - 1)):
            ends, z = plan.times[i : i + 2], states[:, i]
            step = scheme.step(problem.under, ends[0], ends[1], z, plan.controls[:, i])
            costates.append(gradient(step.costs["running"] + (costates[-1] * step.state).sum(1), z))
    y = torch.cat([plan.states, torch.stack(costates[::-1], 1)], -1)
    return interpolate(y.mT, count, mode="linear", align_corners=True).mT.contiguous()


def _scale(y: Tensor) -> Tensor:
    """The size of each state and co-state, (n, 1, 2d). One that stays near 0 borrows its kind's."""
    sizes = y.abs().amax(1, keepdim=True).unflatten(-1, (2, -1))
    largest = sizes.amax(-1, keepdim=True)
    return sizes.maximum(1e-3 * largest).where(largest > 0, 1).flatten(-2)


def _controls(flow: HamiltonianFlow, times: Tensor, y: Tensor) -> Tensor:
    """u at the nodes. The last is taken just before T, where a co-state of 0 often makes it tie."""
    t = times[:, None].repeat(len(y), 1, 1)
    end, last, early = t[:, -1], y[:, -1], 1e-6 * (times[1] - times[0])
    last = last - early * flow.under(end, last, flow.control(end, last))[0]
    y = torch.cat([y[:, :-1], last[:, None]], 1)
    return flow.control(t.flatten(0, 1), y.flatten(0, 1)).unflatten(0, y.shape[:2])

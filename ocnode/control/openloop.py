"""The optimal controls from given starts, by direct optimisation."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ocnode.control.checks import checked_starts
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError
from ocnode.numerics import Euler, Scheme
from ocnode.numerics.minimise import minimise

ROUNDS = 12
SLACK = 1e-3  # of a radius or a bound: constraints are tightened by it, and met to within it
FLOATS_AT_ONCE = 2**21
MAX_STEPS, MAX_GUESSES = 10_000, 1000


class Plan(NamedTuple):
    """For each of n starts, the best controls found. Each is held for one of k equal steps."""

    times: Tensor  # (k + 1)
    states: Tensor  # (n, k + 1, d)
    controls: Tensor  # (n, k, a)
    running: Tensor  # (n)
    terminal: Tensor  # (n)
    feasible: Tensor  # (n), whether it keeps every constraint, also between steps

    @property
    def cost(self) -> Tensor:
        return self.running + self.terminal


@dataclass(frozen=True)
class OpenLoop:
    """Minimises the cost by L-BFGS, with an augmented Lagrangian for the hard constraints.

    Args:
        steps: The controls are constant on this many equal steps.
        guesses: Initial guesses for each start, of which the best result is kept.
        euler: Whether states and costs follow the thesis's Euler form (6.13), and not RK4.
        tolerance: The relative gain below which the optimiser has converged.
        iterations: The most that one round of the optimiser takes.
    """

    steps: int = 50
    guesses: int = 8
    euler: bool = False
    tolerance: float = 1e-6
    iterations: int = 1000

    def __post_init__(self) -> None:
        if min(self.steps, self.guesses, self.iterations) < 1:
            raise OcnodeError("The open-loop steps, guesses and iterations must be at least 1.")
        if self.steps > MAX_STEPS or self.guesses > MAX_GUESSES:
            raise OcnodeError(
                f"OpenLoop takes up to {MAX_STEPS:,} steps and {MAX_GUESSES} guesses."
            )

    @torch.no_grad()
    def solve(
        self, problem: Problem, starts: Tensor, start_time: float = 0.0, period: float = 0.0
    ) -> Plan:
        """Plan from `starts`, (n, d), in float64.

        With a `period`, the plan also leaves the room that the safety filter would ask for.
        """
        problem = problem.in_float64()
        scheme = Euler() if self.euler else problem.stable_scheme(problem.horizon / self.steps)
        starts = checked_starts(problem, starts, start_time)
        times = torch.linspace(start_time, problem.horizon, self.steps + 1, dtype=starts.dtype)
        times, generator = times.to(starts.device), torch.Generator().manual_seed(0)
        rows = max(1, FLOATS_AT_ONCE // (self.steps * problem.floats_per_state))
        plans = [
            self._best(problem, scheme, times, block, period, generator, rows)
            for block in starts.split(max(1, rows // self.guesses))
        ]
        return Plan(times, *map(torch.cat, zip(*plans, strict=True)))

    def _best(
        self,
        problem: Problem,
        scheme: Scheme,
        times: Tensor,
        starts: Tensor,
        period: float,
        generator: torch.Generator,
        rows: int,
    ) -> list[Tensor]:
        """A `Plan` without its times, from so many `rows` of guesses at once."""
        z = starts.repeat_interleave(self.guesses, 0)
        # Even the first guess is a little uneven, since symmetry would hold it at a saddle.
        vigour = torch.linspace(0.05, 1, self.guesses).to(z).repeat(len(starts))
        controls = problem.guess(times, z, vigour, generator)
        parts = zip(z.split(rows), controls.split(rows, dim=1), strict=True)
        controls = torch.cat(
            [self._optimise(problem, scheme, times, *part, period) for part in parts], 1
        )

        controls = problem.admissible(controls)
        states, costs = problem.rollout(scheme, times, z, controls)
        running, terminal = costs.sum(0), problem.closing_cost(states[-1])
        depth = -problem.space.least_clearance(states) if problem.space else running * 0
        cost, depth = ((running + terminal).nan_to_num(torch.inf), depth.relu())
        cost, depth = cost.view(-1, self.guesses), depth.view(-1, self.guesses)
        best = cost.where(depth <= depth.nan_to_num(torch.inf).amin(1, True), torch.inf).argmin(1)
        best += self.guesses * torch.arange(len(starts), device=best.device)
        found = states.transpose(0, 1), controls.transpose(0, 1), running, terminal
        return [x[best] for x in (*found, depth.flatten() == 0)]

    def _optimise(
        self,
        problem: Problem,
        scheme: Scheme,
        times: Tensor,
        z: Tensor,
        guess: Tensor,
        period: float,
    ) -> Tensor:
        hold = period / times.diff() if period else None
        # Each kind of constraint has a length, and a cost for breaking it by that length.
        unit = problem.space.grain if problem.space else 1.0
        size = guess.square().mean().sqrt().clamp(min=1e-30)
        effort = problem.control_weight.diagonal().mean() * size**2 * (times[1] - times[0])

        def cost_and_excess(x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
            controls = x.view(len(x), self.steps, -1).transpose(0, 1)
            states, costs = problem.rollout(scheme, times, z[rows], controls)
            cost = costs.sum(0) + problem.closing_cost(states[-1])
            excess = problem.excess(controls) / size
            if space := problem.space:
                depth = SLACK - space.clearance(states, hold) / unit
                excess = torch.cat([excess, depth], -1) if excess.numel() else depth
                # Tunnelling through a thin wall must cost more than any way around it.
                deep = (depth[..., len(space.pairs) :] - 0.5).relu()
                cost = cost + 10 * effort * self.steps * (deep * deep).sum((0, 2))
            return cost, excess

        def augmented(x: Tensor, among: Tensor) -> Tensor:
            cost, excess = cost_and_excess(x, rows[among])
            pressure = (shifts[:, rows[among]] + excess).relu()
            return cost + ((pressure * pressure).sum(0) * stiffness).sum(-1) / 2

        x, rows = guess.transpose(0, 1).flatten(1).clone(), torch.arange(len(z), device=z.device)
        shifts = torch.zeros_like(cost_and_excess(x, rows)[1])  # multipliers over the stiffness
        stiffness = z.new_full(shifts.shape[-1:], problem.stiffness * unit**2)
        stiffness[: problem.excess(guess).shape[-1]] = 10 * effort
        for _ in range(ROUNDS):
            x[rows] = minimise(augmented, x[rows], self.iterations, self.tolerance)
            if not shifts.numel():
                break
            before = shifts[:, rows]
            after = (before + cost_and_excess(x[rows], rows)[1]).relu()
            shifts[:, rows], stiffness = after / 2, stiffness * 2
            if not len(rows := rows[(after - before).abs().amax((0, 2)) > SLACK]):
                break
        return x.view(len(x), self.steps, -1).transpose(0, 1)

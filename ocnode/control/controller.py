"""A feedback law for a control problem."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ocnode.control.agents import Agents
from ocnode.control.checks import check_problem, checked_states, signature
from ocnode.control.holding import Holding
from ocnode.control.problem import Problem
from ocnode.control.value import AgentsValue, RiccatiValue, Value
from ocnode.errors import OcnodeError, notify
from ocnode.nn import Potential
from ocnode.numerics import RK4, Solver
from ocnode.numerics.precision import full_precision
from ocnode.numerics.types import Costs

CACHED_FLOATS = 2**17


class Trajectory(NamedTuple):
    """n simulated paths at k times. The time of a shock appears twice: before it, and after."""

    times: Tensor  # (k)
    states: Tensor  # (n, k, d)
    controls: Tensor  # (n, k, a)
    running: Tensor  # (n), ∫ L dt
    terminal: Tensor  # (n), G at the last state
    clearance: Tensor  # (n), the least, also between the times; a hit is below 0

    @property
    def cost(self) -> Tensor:
        return self.running + self.terminal


class Controller(nn.Module):
    """u(t, z) = u*(t, z, ∇Φ(t, z)) (6.6), through the safety filter where the problem has one.

    Methods take tensors or arrays, (n, d), in the problem's units.

    Arguments:
        problem: What to control.
        field: Builds the potential from d.
        guided: Whether Φ corrects a plan, or is the potential alone as in the thesis.
        safe: Whether `control` and `simulate` use the filter.
        steps: RK4 steps in the horizon, for simulations without the filter.
    """

    def __init__(
        self,
        problem: Problem,
        field: Callable[[int], Potential] = Potential,
        guided: bool = True,
        safe: bool = True,
        steps: int = 100,
    ) -> None:
        super().__init__()
        check_problem(problem.frozen())
        if not isinstance(potential := field(len(problem.start)), Potential):
            raise OcnodeError(
                f"A controller is the gradient of a value function, so its field must be a "
                f"Potential, not {type(potential).__name__}."
            )
        self.problem = problem
        guided_value: Any = AgentsValue if isinstance(problem, Agents) else RiccatiValue
        self.phi: Value = guided_value(potential, problem) if guided else Value(potential)
        self.holding = Holding(problem) if problem.has_target else None
        self.safe, self.least_steps = safe and isinstance(problem, Agents), steps
        self.refinement = self.training_refinement = 1  # factors on steps, found by doubling
        self.signature = signature(problem)
        self.register_load_state_dict_post_hook(_follow_weights)

    @property
    def steps(self) -> int:
        return self.least_steps * self.refinement

    def get_extra_state(self) -> Tensor:
        return torch.cat(
            [torch.tensor([self.refinement, self.training_refinement]), self.signature]
        )

    def set_extra_state(self, state: Tensor) -> None:
        self.refinement, self.training_refinement = map(int, state[:2])
        saved = state[2:].to(self.signature)
        if saved.shape != self.signature.shape or not saved.allclose(self.signature, 1e-5, 0):
            notify(
                f"{type(self.problem).__name__} has been edited since these weights were trained."
            )

    def control(self, t: Any, z: Any) -> Tensor:
        """The control at time t, a number or one for each row: (n, d) → (n, a)."""
        with full_precision(self.problem.start):  # the filter's guarantee needs it
            return self._in_blocks(self, *checked_states(self.problem, t, z))

    def value(self, t: Any, z: Any) -> Tensor:
        """Φ, which estimates the cost still to come: (n, d) → (n)."""
        t, z = checked_states(self.problem, t, z)
        phi = partial(self.phi, weights=self.phi.weights())
        return self._in_blocks(phi, t.clamp(max=self.problem.horizon), z)

    def _in_blocks(self, function: Callable[..., Tensor], t: Tensor, z: Tensor) -> Tensor:
        blocks = z.split(rows := self._block_rows(z))
        times = t.split(rows) if len(t) > 1 else [t] * len(blocks)
        return torch.cat([*map(function, times, blocks, strict=True)])

    def _block_rows(self, z: Tensor) -> int:
        floats = CACHED_FLOATS if z.is_cpu else 2**8 * CACHED_FLOATS
        return max(16, floats // self.problem.floats_per_state)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        """`control` without its checks."""
        return self.law(t, z, self.phi.weights(), self.safe)

    def law(self, t: Tensor, z: Tensor, weights: Any, filtered: bool) -> Tensor:
        problem: Any = self.problem
        # The gain rises towards the horizon, beyond what a held control could bear.
        latest = problem.horizon - (problem.control_period if filtered else 0)
        u = self.feedback(t.clamp(max=latest), z, weights)
        if self.holding is not None:
            held = problem.admissible(self.holding(problem.target - z))
            u = torch.where(t > problem.horizon, held, u)
        return problem.filter(z, u) if filtered and problem.filter else u

    def feedback(self, t: Tensor, z: Tensor, weights: Any) -> Tensor:
        """The optimal control for ∇Φ, within the horizon and without the filter."""
        costate = self.phi.gradient(t, z, weights)
        return self.problem.optimal_control(t.expand(z.shape[0], 1), z, costate)

    def velocity(self, t: Tensor, z: Tensor, weights: Any) -> tuple[Tensor, Costs]:
        """The closed loop (6.12), as a field."""
        u = self.feedback(t, z, weights)
        return self.problem.dynamics(t.expand(len(z), 1), z, u), {}

    def costed_field(self, t: Tensor, z: Tensor, weights: Any) -> tuple[Tensor, Costs]:
        """The closed loop with its running cost."""
        return self.problem.under(t, z, self.feedback(t, z, weights))

    def hjb_field(self, t: Tensor, z: Tensor, weights: Any) -> tuple[Tensor, Costs]:
        """The closed loop of the potential alone, with L as trained and |∂ₜΦ − H| (6.11)."""
        problem, gradient = self.problem, self.phi.potential.gradient(t, z, weights)
        p = gradient[:, :-1]
        rate, costs = problem.under(t, z, problem.optimal_control(t.expand(len(z), 1), z, p))
        running = costs["running"] + problem.contact_cost(z, True)
        residual = gradient[:, -1] + (p * rate).sum(1) + running
        return rate, {"running": running, "hjb": residual.abs()}

    def simulate(
        self,
        z0: Any,
        start: float = 0.0,
        end: float | None = None,
        shocks: Mapping[float, Any] | None = None,
        filtered: bool | None = None,
    ) -> Trajectory:
        """Follow the feedback from z(start) = z0, (n, d), to the horizon or to `end`.

        With the filter, each control is held for the control period, as on a real system. Without
        it, the feedback is continuous, and the running cost includes the thesis's contact costs.

        Arguments:
            shocks: Times, each with a displacement of the state, (d) or (n, d).
            filtered: Overrides whether the filter is used.
        """
        z, shocks = checked_states(self.problem, start, z0)[1], shocks or {}
        end = self.problem.horizon if end is None else end
        filtered = self.safe if filtered is None else filtered
        if filtered and not isinstance(self.problem, Agents):
            raise OcnodeError("Only agents that steer their velocity have a safety filter.")
        if not all(start < time < math.inf and time <= end for time in (*shocks, end)):
            raise OcnodeError(f"The end and any shocks must come after {start}, and by {end}.")

        pieces: list[Trajectory] = []
        marks = [start, *sorted(shocks), end]
        for number, (begin, finish) in enumerate(pairwise(marks)):
            if number:
                jump = torch.atleast_2d(torch.as_tensor(shocks[begin]))
                z = pieces[-1].states[:, -1] + checked_states(self.problem, begin, jump)[1]
            with full_precision(z):
                pieces.append(self._piece(z, begin, finish, filtered))
        times, states, controls, running, _, clearance = zip(*pieces, strict=True)
        return Trajectory(
            torch.cat(times),
            torch.cat(states, 1),
            torch.cat(controls, 1),
            torch.stack(running).sum(0),
            pieces[-1].terminal,
            torch.stack(clearance).amin(0),
        )

    def _piece(self, z: Tensor, begin: float, end: float, filtered: bool) -> Trajectory:
        problem: Any = self.problem
        longest = problem.control_period if filtered else problem.horizon / self.steps
        solver = Solver(RK4(), max(1, math.ceil((end - begin) / longest - 1e-6)))
        times, weights, space = solver.grid(z, begin, end), self.phi.weights(), problem.space
        follow = self._held if filtered else self._continuous
        blocks = [follow(solver, times, block, weights) for block in z.split(self._block_rows(z))]
        states, controls, costs = (torch.cat(parts, 1) for parts in zip(*blocks, strict=True))
        terminal = problem.closing_cost(states[-1])
        clearance = space.least_clearance(states) if space else torch.full_like(terminal, torch.inf)
        paths = states.transpose(0, 1), controls.transpose(0, 1)
        return Trajectory(times, *paths, costs.sum(0), terminal, clearance)

    def _held(self, solver: Solver, times: Tensor, z: Tensor, weights: Any) -> tuple[Tensor, ...]:
        states, controls = [z], [self.law(times[0], z, weights, True)]
        for start, end in pairwise(times):
            states.append(states[-1] + (end - start) * controls[-1])
            controls.append(self.law(end, states[-1], weights, True))
        path, held = torch.stack(states), torch.stack(controls)
        return path, held, self.problem.step_costs(solver.scheme, times, path, held[:-1])

    def _continuous(
        self, solver: Solver, times: Tensor, z: Tensor, weights: Any
    ) -> tuple[Tensor, ...]:
        def field(t: Tensor, z: Tensor, weights: Any) -> tuple[Tensor, Costs]:
            rate, costs = self.problem.under(t, z, self.law(t, z, weights, False))
            return rate, {"running": costs["running"] + self.problem.contact_cost(z, False)}

        states, costs, *_ = solver.solve(field, z, weights, times, range(solver.steps))
        controls = [self.law(t, z, weights, False) for t, z in zip(times, states, strict=True)]
        return torch.stack(states), torch.stack(controls), costs["running"][None]


def _follow_weights(model: Controller, _: Any) -> None:
    """Constants are not saved, and so must be brought to the precision of loaded weights."""
    model.to(model.phi.potential.w.dtype)

"""Models of the value function Φ(t, z). Its gradient is the co-state p (2.15)."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ocnode.control.agents import Agents
from ocnode.control.linearisation import expansion
from ocnode.control.openloop import OpenLoop, Plan
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError, notify
from ocnode.nn import Potential

PLAN_STEPS = 40
PLAN_ITERATIONS = 150
KNOTS = 16
CONTRACTION = 8  # at first, agents close in on the plan this many times over in the horizon
STIFF_STEPS = 2  # the last of the plan, whose gains no training grid could follow


class Value(nn.Module):
    """The thesis's model: Φ is the potential (5.28) itself."""

    def __init__(self, potential: Potential) -> None:
        super().__init__()
        self.potential = potential

    def fit(self, problem: Any) -> None:
        """Take from the problem what is fixed before training."""

    def weights(self) -> Any:
        return self.potential.weights(with_costs=False)

    def forward(self, t: Tensor, z: Tensor, weights: Any) -> Tensor:
        """Φ, (n), at a scalar time or (n, 1)."""
        return self.potential.value(t, z, weights)

    def gradient(self, t: Tensor, z: Tensor, weights: Any) -> Tensor:
        """∇Φ in space, (n, d)."""
        return self.potential.gradient(t, z, weights)[:, :-1]


class GuidedValue(Value, ABC):
    """A correction to the optimal plan z̄(t) from the nominal start. With e = z − z̄(t),

        Φ = Φ₀ + c(t) + λ(t)ᵀe + f(t) [½ eᵀdiag(κ(t))e + S N(2t/T − 1, e/ℓ)]

    N is the potential, and c, λ and κ are trained tables over time. They start so that the
    feedback follows the plan. The length ℓ and the cost S make N free of units. A subclass gives
    the quadratic Φ₀ and the fading f.
    """

    path: Tensor
    slopes: Tensor
    levels: Tensor
    length: Tensor
    unit: Tensor
    cost: Tensor  # of the plan
    nodes: Tensor
    fade: Tensor
    spreading: Tensor

    def __init__(self, potential: Potential, problem: Problem, last_fade: float) -> None:
        super().__init__(potential)
        d, self.horizon, nodes = len(problem.start), problem.horizon, torch.arange(PLAN_STEPS + 1.0)
        self.shifts, self.gains, self.offsets = (
            nn.Parameter(torch.zeros(KNOTS + 1, width)) for width in (d, d, 1)
        )
        for name, width in {"path": d, "slopes": d, "levels": 1}.items():
            self.register_buffer(name, torch.zeros(len(nodes), width))
        for name, shape in {"length": (d,), "unit": (), "cost": ()}.items():
            self.register_buffer(name, torch.ones(shape))
        fade = torch.linspace(1, last_fade, len(nodes))[:, None]
        spreading = fade * _hats(nodes[:, None] * KNOTS / PLAN_STEPS, torch.arange(KNOTS + 1))
        for name, value in {"nodes": nodes, "fade": fade, "spreading": spreading}.items():
            self.register_buffer(name, value, persistent=False)

    @abstractmethod
    def _base(self, t: Tensor, hats: Tensor, z: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        """z less the centre of Φ₀, and ∇Φ₀."""

    def _plan(self, problem: Problem, period: float = 0.0) -> Plan:
        """Solve the nominal start, and keep its path and the cost still to come along it."""
        guesses = 8 if len(problem.radii) <= 16 else 2  # among many agents, luck averages out
        planner = OpenLoop(PLAN_STEPS, guesses, tolerance=1e-4, iterations=PLAN_ITERATIONS)
        plan = planner.solve(problem, problem.start[None], period=period)
        if not plan.cost.isfinite():
            raise OcnodeError("Every trial of the problem's dynamics ended in a non-finite cost.")
        if not plan.feasible:
            notify("No clear way to the targets was found. There may be none within the horizon.")
        times, path, controls = (x.to(self.path) for x in plan[:3])
        scheme = problem.stable_scheme(problem.horizon / PLAN_STEPS)
        costs = problem.step_costs(scheme, times, path.transpose(0, 1), controls.transpose(0, 1))
        costs = torch.cat([costs, problem.closing_cost(path[:, -1])[None]])
        self.path.copy_(path[0])
        self.levels.copy_(costs.flip(0).cumsum(0).flip(0))
        self.cost.copy_(self.levels.abs().max())
        return plan

    def weights(self) -> Any:
        """The potential's weights, the tables that ∇Φ needs side by side, and the one for c."""
        force = self.unit / self.length
        slopes = self.slopes + force * (self.spreading @ self.shifts)
        curvatures = force / self.length * (self.spreading @ self.gains)
        levels = self.levels + self.cost / 100 * (self.spreading @ self.offsets)
        tables = torch.cat([self.path, slopes, curvatures, self.fade * force], 1)
        return super().weights(), tables, levels

    def forward(self, t: Tensor, z: Tensor, weights: Any) -> Tensor:
        network, tables, levels = weights
        hats = self._hats(t)
        centre, slope, curvature, force = (hats @ tables).split(len(self.length), dim=1)
        error = z - centre
        learnt = self.potential.value(self._clock(t), error / self.length, network)
        offset, pull = self._base(t, hats, z, error)
        quadratic = (offset * pull / 2 + error * (slope + curvature * error / 2)).sum(1)
        return quadratic + (hats @ levels)[:, 0] + force[:, 0] * self.length[0] * learnt

    def gradient(self, t: Tensor, z: Tensor, weights: Any) -> Tensor:
        network, tables, _ = weights
        hats = self._hats(t)
        centre, slope, curvature, force = (hats @ tables).split(len(self.length), dim=1)
        error = z - centre
        learnt = self.potential.gradient(self._clock(t), error / self.length, network)[:, :-1]
        return self._base(t, hats, z, error)[1] + slope + curvature * error + force * learnt

    def _hats(self, t: Tensor) -> Tensor:
        return _hats(t.reshape(-1, 1) * (PLAN_STEPS / self.horizon), self.nodes)

    def _clock(self, t: Tensor) -> Tensor:
        return t * (2 / self.horizon) - 1


class AgentsValue(GuidedValue):
    """Φ₀ = ‖z − y‖² / 2(1/α + T − t) is the value without obstacles.

    All else fades to 0 at the horizon, so that the terminal conditions hold by construction.
    """

    target: Tensor

    def __init__(self, potential: Potential, problem: Agents) -> None:
        super().__init__(potential, problem, last_fade=0.0)
        self.arrival = problem.horizon + 1 / problem.terminal_weight
        self.register_buffer("target", problem.target.clone(), persistent=False)

    @torch.no_grad()
    def fit(self, problem: Agents) -> None:
        plan = self._plan(problem, problem.control_period)
        if (left := problem.distance(self.path[-1:]).item()) > max(
            *problem.radii, 0.05 * problem.speed * self.horizon
        ):
            remedy = "Is the way blocked?" + " If not, raise horizon or max_speed." * bool(
                problem.max_speed
            )
            notify(f"The best plan ends {left:.3g} short of a target. {remedy}")
        times, controls = plan.times.to(self.path)[:, None], plan.controls[0].to(self.path)
        offset, pull = self._base(times, times, self.path, self.path)
        ends = torch.cat([controls[:1], controls, controls[-1:]])
        self.slopes[:-1] = (problem.costates((ends[:-1] + ends[1:]) / 2, pull) - pull)[:-1]
        self.levels -= (offset * pull).sum(1, keepdim=True) / 2
        self.levels[-1] = 0

        reach = 10 if problem.hills else 2  # getting off a hill takes speed
        self.length.copy_(problem.start_std.clamp(min=min(problem.radii)))
        self.unit.copy_(reach * self.length[0] ** 2 / self.horizon)
        self.cost.clamp_(min=self.unit)
        # Paths that hug the plan pass obstacles on its side, a choice that no gradient could mend.
        self.gains.fill_(CONTRACTION / reach)

    def _base(self, t: Tensor, hats: Tensor, z: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        offset = z - self.target
        return offset, offset / (self.arrival - t)


class RiccatiValue(GuidedValue):
    """Φ₀ = ½ eᵀP(t)e, with P from the Riccati equation along the plan."""

    curvatures: Tensor

    def __init__(self, potential: Potential, problem: Problem) -> None:
        super().__init__(potential, problem, last_fade=1.0)
        self.register_buffer("curvatures", torch.zeros(PLAN_STEPS + 1, len(problem.start) ** 2))

    @torch.no_grad()
    def fit(self, problem: Problem) -> None:
        plan = self._plan(problem)
        slopes, curvatures = expansion(problem, plan.times, plan.states[0], plan.controls[0])
        curvatures[-STIFF_STEPS:] = curvatures[-STIFF_STEPS - 1]
        self.slopes.copy_(slopes)
        self.curvatures.copy_(curvatures.flatten(1))

        spread = (problem.start_std**2 + self.path.var(0) / 25).sqrt()
        self.length.copy_(spread.where(spread > 0, 1))
        # The cost of being off by that length in the state where it matters least, but matters.
        prices = (curvatures.diagonal(dim1=1, dim2=2).abs().median(0).values * self.length**2).to(
            spread
        )
        self.unit.copy_(
            prices[prices > 1e-3 * prices.max()].min() if prices.any() else torch.ones(())
        )
        self.cost.clamp_(min=self.unit)

    def _base(self, t: Tensor, hats: Tensor, z: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        P = (hats @ self.curvatures).unflatten(1, (-1, len(self.length)))
        return error, error @ P[0] if P.shape[0] == 1 else (error[:, None] @ P)[:, 0]


def _hats(position: Tensor, nodes: Tensor) -> Tensor:
    """The weights of linear interpolation between whole-numbered nodes."""
    return (1 - (position - nodes).abs()).relu()

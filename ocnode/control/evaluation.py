"""How good and how safe a controller is."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ocnode.control.agents import Agents
from ocnode.control.controller import Controller
from ocnode.control.dynamic_programming import DynamicProgramming
from ocnode.control.openloop import OpenLoop
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError, notify

ROWS_AT_ONCE = 1024
LEAST_TRUSTED_SHARE = 0.9  # a mean over fewer starts would favour the easy ones


class Outcomes(Metric):
    """Costs and hits over the starts that are clear. Those that overlap already are only counted.

    Arguments:
        filtered: Whether to simulate with the safety filter.
    """

    full_state_update = False
    rows: list[Tensor]
    overlapping: Tensor

    def __init__(self, model: Controller, filtered: bool) -> None:
        super().__init__()
        self.filtered = filtered
        self.add_state("overlapping", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("rows", [], dist_reduce_fx="cat")
        self.rows.append(model.problem.start.new_zeros(0, 4))  # a rank without starts gathers this

    @torch.no_grad()
    def update(self, model: Controller, starts: Tensor) -> None:
        clear = clear_starts(model.problem, starts)
        self.overlapping += len(starts) - len(clear)
        for block in clear.split(ROWS_AT_ONCE) if len(clear) else ():
            path = model.simulate(block, filtered=self.filtered)
            distance = model.problem.distance(path.states[:, -1])
            self.rows.append(
                torch.stack([path.running, path.terminal, distance, path.clearance], 1)
            )

    def compute(self) -> dict[str, Tensor]:
        running, terminal, distance, clearance = dim_zero_cat(self.rows).double().T
        if not len(running):
            raise OcnodeError("Every start overlaps another agent or an obstacle. Lower start_std.")
        hits = (~(clearance >= 0)).sum()
        return {
            "cost": (running + terminal).mean(),
            "running": running.mean(),
            "terminal": terminal.mean(),
            "distance": distance.mean(),
            "worst_distance": distance.max(),
            "overlapping_starts": self.overlapping,
            "clearance": clearance.min(),
            "hit_rate": hits / len(running),
            "hit_bound": upper_bound(int(hits), len(running)),
        }


def clear_starts(problem: Problem, starts: Tensor) -> Tensor:
    starts = starts.to(problem.start)
    if problem.space is None or not len(starts):
        return starts
    return starts[problem.space.least_clearance(starts.expand(2, -1, -1)) >= 0]


def upper_bound(hits: int, trials: int, confidence: float = 0.95) -> Tensor:
    """Clopper and Pearson's one-sided bound: the rate at which so few hits become unlikely."""
    low, high = torch.tensor([hits / trials, 1.0], dtype=torch.float64)
    counts = torch.arange(hits + 1.0, dtype=torch.float64)
    for _ in range(40):
        rate = (low + high) / 2
        chance = torch.distributions.Binomial(trials, rate).log_prob(counts).exp().sum()
        low, high = (rate, high) if chance > 1 - confidence else (low, rate)
    return high


@torch.no_grad()
def optimality(model: Controller, starts: Tensor, solver: OpenLoop) -> dict[str, Tensor]:
    """The open-loop optimum at x₀, and by what share the controller's mean cost is above it."""
    problem = model.problem
    starts = torch.cat([problem.start[None], starts.to(problem.start)])
    plan, ours = solver.solve(problem, starts), model.simulate(starts).cost.double()
    if unsolved := int((~plan.feasible).sum()):
        notify(
            f"The open-loop solver found no clear way from {unsolved} starts; the gap omits them."
        )
    optima, costs = (x[1:][plan.feasible[1:]] for x in (plan.cost, ours))
    return {
        "nominal_optimum": plan.cost[0].where(plan.feasible[0], torch.nan),
        "gap": (costs.mean() - optima.mean()) / optima.mean().abs(),
        "gap_starts": plan.feasible[1:].sum(),
    }


@torch.no_grad()
def grid_optimality(
    model: Controller, starts: Tensor, solver: DynamicProgramming
) -> dict[str, Tensor]:
    """The controller against the grid's value V, or nothing where V cannot judge it."""
    starts = starts[:ROWS_AT_ONCE]
    value = solver.solve(model.problem, starts)
    optima, errors, trusted = value.estimate(0.0, starts)
    if trusted.double().mean() < LEAST_TRUSTED_SHARE:
        notify("That is too many, so there is no grid_gap. The grid's keys are model.value_grid.*.")
        return {}
    starts, optima, errors = starts[trusted.to(starts.device)], optima[trusted], errors[trusted]
    costs, learnt = (
        x.double().cpu() for x in (model.simulate(starts).cost, model.value(0, starts))
    )
    if (optima - errors - costs).relu().mean() > value.tolerance:
        notify(
            "The controller costs less than the grid's optimum, so one of the two is not resolved, "
            "and there is no grid_gap. Raise model.value_grid.nodes or model.evaluation_steps."
        )
        return {}
    size = optima.abs().mean()
    return {
        "grid_optimum": optima.mean(),
        "grid_gap": (costs - optima).mean() / size,
        "grid_error": errors.mean() / size,
        "grid_value_error": (learnt - optima).abs().mean() / size,
        "grid_starts": trusted.sum(),
    }


def modes(problem: Problem) -> dict[str, bool]:
    """The ways in which a problem can be simulated, and whether each uses the filter."""
    return {"unfiltered": False} | ({"filtered": True} if isinstance(problem, Agents) else {})

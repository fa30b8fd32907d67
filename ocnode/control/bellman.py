"""One pass of Bellman's recursion, back from the horizon."""

from typing import NamedTuple

import torch
from torch import Tensor

from ocnode.control.lattice import Interpolant, Lattice
from ocnode.control.problem import Problem
from ocnode.numerics import Scheme

STRIDE = 8  # probes
ROWS_AT_ONCE = 2**14


class Tables(NamedTuple):
    """The value at k + 1 equally spaced times and N nodes.

    `exposure` is the weight, from 0 to 1, that it gives to places where the grid knows nothing:
    outside the box, across a hard constraint, or where the problem is not finite.
    """

    lattice: Lattice
    values: Tensor  # (k + 1, N)
    exposure: Tensor  # (k + 1, N)


def tabulate(problem: Problem, lattice: Lattice, steps: int, least_gain: float) -> Tables:
    """V(t, z) = min over held u of ∫ L dt + V(t + h, the state that u leads to), from V(T) = G.

    A node stops searching for u once it gains less than `least_gain` of what the step changes.
    """
    z, scheme = lattice.points, problem.stable_scheme(problem.horizon / steps)
    times = torch.linspace(0, problem.horizon, steps + 1, dtype=z.dtype)
    values, exposure = z.new_empty(2, steps + 1, len(z))
    values[-1], exposure[-1] = _filled(lattice, problem.closing_cost(z))
    u = problem.admissible(z.new_zeros(len(z), len(problem.control_names)))
    for i in reversed(range(steps)):
        search = _Search(problem, scheme, times[i : i + 2], Interpolant(lattice, values[i + 1]), u)
        search.run(1 / steps, least_gain)
        values[i], is_lost = _filled(lattice, search.prices)
        is_lost |= ~lattice.contains(search.arrivals)
        if problem.space:
            is_lost |= problem.space.least_clearance(torch.stack([z, search.arrivals])) < 0
        inherited = lattice.linear(exposure[i + 1], lattice.place(search.arrivals))[0]
        exposure[i], u = inherited.where(~is_lost, 1), search.controls
    return Tables(lattice, values, exposure)


def _filled(lattice: Lattice, values: Tensor) -> tuple[Tensor, Tensor]:
    """The values with the greatest in place of those that are not finite, and who is beside one."""
    if (is_known := values.isfinite()).all():
        return values, ~is_known
    greatest = values[is_known].max() if is_known.any() else values.new_zeros(())
    return values.where(is_known, greatest), ~(is_known & is_known[lattice.neighbours].all(1))


class _Search:
    """The best control so far at each node, its price, and where it leads, for one step.

    A list of all controls would grow exponentially with their number, and unbounded ones have
    none. So each node begins with its control of the later step, and takes any offer that is
    cheaper.
    """

    def __init__(
        self, problem: Problem, scheme: Scheme, times: Tensor, later: Interpolant, controls: Tensor
    ) -> None:
        self.problem, self.scheme, self.times, self.later = problem, scheme, times, later
        self.points, self.controls = later.lattice.points, controls
        self.prices = torch.full_like(self.points[:, 0], torch.inf)
        self.arrivals, self.running = self.points.clone(), torch.zeros_like(self.prices)

    def run(self, probe: float, least_gain: float) -> None:
        """Search until no node gains. Probes are that share of a typical control."""
        lattice, rows = self.later.lattice, torch.arange(len(self.points))
        self._offer(rows, self.controls.clone())
        typical = self.controls.abs().mean(0)
        sizes = probe * typical.where(typical > 0, self.problem.control_gain.diagonal().sqrt())
        for _ in range(lattice.nodes // 2):
            before, is_moving = self.prices.clone(), torch.zeros_like(self.prices, dtype=torch.bool)
            self._follow_costates(rows)
            for control, size in enumerate(sizes):
                self._fit_parabola(rows, control, size)
            is_moving[rows] = True
            self._copy_neighbours(
                (is_moving | is_moving[lattice.neighbours].any(1)).nonzero()[:, 0]
            )
            change = self.running.abs() + (self.prices - self.running - self.later.tables[0]).abs()
            least = least_gain * (change + change.nanmedian()) + 1e-12 * self.prices.abs()
            if not len(rows := (before - self.prices > least).nonzero()[:, 0]):
                break

    def _follow_costates(self, rows: Tensor) -> None:
        """The control that minimises the Hamiltonian, which is the best one as h → 0."""
        arrivals = self.arrivals[rows]
        t, z = self.times.mean().expand(len(rows), 1), (self.points[rows] + arrivals) / 2
        self._offer(rows, self.problem.optimal_control(t, z, self.later.gradient(arrivals)))

    def _fit_parabola(self, rows: Tensor, control: int, size: Tensor) -> None:
        """Where V curves sharply, that control overshoots, and a parabola finds the least price."""
        u, price = self.controls[rows], self.prices[rows]
        axis = torch.eye(u.shape[1], dtype=u.dtype)[control]
        probes = [self.problem.admissible(u + side * size * axis) for side in (-1, 1)]
        a, b = ((probe - u)[:, control] for probe in probes)
        rise_a, rise_b = (self._offer(rows, probe) - price for probe in probes)
        vertex = (a * a * rise_b - b * b * rise_a) / (2 * (a * rise_b - b * rise_a))
        downhill = STRIDE * torch.where(rise_a < rise_b, a, b)
        vertex = vertex.where(b * rise_a - a * rise_b > 0, downhill)  # where it has no minimum
        found = vertex.isfinite() & (vertex != 0)
        self._offer(rows[found], u[found] + vertex[found, None] * axis)

    def _copy_neighbours(self, rows: Tensor) -> None:
        """Across a ridge of V lies another route, which no local search would find."""
        theirs = self.controls[self.later.lattice.neighbours[rows]]
        jumps, side = (theirs - self.controls[rows, None]).abs().sum(2).max(1)
        if len(rows) == len(self.points):
            self.usual_jump = jumps.mean()
        stands_out = jumps > 2 * self.usual_jump
        self._offer(rows[stands_out], theirs[stands_out, side[stands_out]])

    def _offer(self, rows: Tensor, controls: Tensor) -> Tensor:
        """Keep the controls that are cheaper, and return the prices of all."""
        prices = self.prices.new_empty(len(rows))
        for first in range(0, len(rows), ROWS_AT_ONCE):
            block = slice(first, first + ROWS_AT_ONCE)
            at, u = rows[block], self.problem.admissible(controls[block])
            z = self.points.index_select(0, at)
            step = self.scheme.step(self.problem.under, self.times[0], self.times[1], z, u)
            running = step.costs["running"]
            price = (running + self.later(step.state)).nan_to_num(*[torch.inf] * 3)
            prices[block], better = price, (price < self.prices[at]).nonzero()[:, 0]
            kept, at = (self.prices, self.controls, self.arrivals, self.running), at[better]
            for table, news in zip(kept, (price, u, step.state, running), strict=True):
                table.index_copy_(0, at, news.index_select(0, better))
        return prices

"""The value function of a problem with few states, by dynamic programming on a grid."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ocnode.control.bellman import tabulate
from ocnode.control.checks import solvable
from ocnode.control.grid_value import GridValue
from ocnode.control.lattice import Lattice
from ocnode.control.openloop import OpenLoop
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError

MAX_DIMENSION = 3
MAX_UPDATES = 20_000_000  # each keeps 16 bytes
MAX_STEPS = 1000
DOUBLINGS = 4
FIRST_NODES = {1: 129, 2: 33, 3: 17}
MARGINS = {1: 0.4, 2: 0.4, 3: 0.6}  # on each side of the box, as a share of what the paths span
SCOUT = OpenLoop(steps=12, guesses=4, tolerance=1e-3, iterations=45)


@dataclass(frozen=True)
class DynamicProgramming:
    """Tabulates V(t, z) over a box, on grids that double until the starts' values have settled.

    Args:
        lower: The box's least corner. Unset, the box surrounds rough plans from the starts.
        upper: Its greatest corner.
        nodes: Along each axis of the first grid. Unset, 129, 33 or 17 by the number of states.
        steps: The first grid's steps in time.
        tolerance: The error that is trusted, as a share of the mean of |V| over the starts.
        max_updates: No grid has more nodes times steps than this.
    """

    lower: list[float] | None = None
    upper: list[float] | None = None
    nodes: int | None = None
    steps: int = 16
    tolerance: float = 5e-3
    max_updates: int = 2_000_000

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS or (self.nodes is not None and self.nodes < 5):
            raise OcnodeError(f"A grid takes at least 5 nodes, and 1 to {MAX_STEPS:,} steps.")
        if not 0 < self.tolerance < 1 or not 0 < self.max_updates <= MAX_UPDATES:
            raise OcnodeError(
                f"A grid's tolerance must be between 0 and 1, and its max_updates from 1 to "
                f"{MAX_UPDATES:,}."
            )
        if (self.lower is None) != (self.upper is None):
            raise OcnodeError("Give both corners of the grid's box, lower and upper, or neither.")

    @torch.no_grad()
    def solve(self, problem: Problem, starts: Any = None) -> GridValue:
        """V, accurate at t = 0 for `starts`, (n, d), or else a notice says where it is not.

        Without starts, it is made accurate for a sample of the problem's own.
        """
        sizes = self._sizes(len(problem.start))
        if starts is None:
            starts = problem.sample(256, torch.Generator().manual_seed(0))
        problem, starts = solvable(problem, starts)
        box, least_gain = self._box(problem, starts), self.tolerance / 5
        grids = (
            tabulate(problem, Lattice(*box, nodes), steps, least_gain) for nodes, steps in sizes
        )
        coarse = next(grids)
        for fine in grids:
            # Halved steps often switch a control at the same time, and so hide the error in it.
            shifted = tabulate(problem, coarse.lattice, len(coarse.values), least_gain)
            value = GridValue(problem, fine, (coarse, shifted), torch.inf)
            found = value.estimate(0.0, starts)
            size = found.value[found.error.isfinite()].abs().mean().nan_to_num()
            value, coarse = replace(value, tolerance=self.tolerance * float(size)), fine
            found = value.estimate(0.0, starts)
            # A finer grid blurs less of the edge into paths that only come near it.
            if (found.trusted | (value.exposure(0.0, starts) > 0.5)).all():
                break
        value.report(found)
        return value

    def _sizes(self, d: int) -> list[tuple[int, int]]:
        """The nodes and steps of each grid that is allowed."""
        if d > MAX_DIMENSION:
            raise OcnodeError(
                f"A grid takes up to {MAX_DIMENSION} states, not {d}. Use Pontryagin or OpenLoop."
            )
        cells = (self.nodes or FIRST_NODES[d]) - 1
        sizes = [(cells * 2**power + 1, self.steps * 2**power) for power in range(DOUBLINGS + 1)]
        if (least := sizes[1][0] ** d * sizes[1][1]) > self.max_updates:
            raise OcnodeError(
                f"Doubling the first grid, to estimate its error, takes {least:,} updates. Lower "
                f"its nodes or steps, or raise max_updates from {self.max_updates:,}."
            )
        return [(nodes, steps) for nodes, steps in sizes if nodes**d * steps <= self.max_updates]

    def _box(self, problem: Problem, starts: Tensor) -> tuple[Tensor, Tensor]:
        if self.lower is not None:
            lower, upper = (torch.as_tensor(x).to(starts) for x in (self.lower, self.upper))
            fits = lower.shape == upper.shape == problem.start.shape
            if not fits or not ((lower < upper) & (upper - lower).isfinite()).all():
                raise OcnodeError(
                    f"The grid's lower and upper must each be {len(problem.start)} finite numbers, "
                    "with lower below upper."
                )
            return lower, upper
        outermost = torch.cat([starts.argmin(0), starts.argmax(0)])
        paths = SCOUT.solve(problem, torch.cat([starts[outermost], starts[:16]])).states
        points = torch.cat([starts, paths.flatten(0, 1)])
        lower, upper = points[points.isfinite().all(1)].aminmax(dim=0)
        span = (upper - lower).where(upper > lower, lower.abs().clamp(min=1))
        margin = MARGINS[len(span)] * span
        return lower - margin, upper + margin

"""A value function on a grid, which knows where it can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocnode.control.bellman import Tables
from ocnode.control.checks import checked_states
from ocnode.control.lattice import Interpolant
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError, notify

MOST_EXPOSURE = 1e-3
BLOCK_ROWS = 2**15


class Estimate(NamedTuple):
    """The grid's value at n points, whether or not it is any good."""

    value: Tensor
    error: Tensor  # infinite where the value rests on places that the grid does not know
    trusted: Tensor  # whether the error is within the tolerance


@dataclass(frozen=True)
class GridValue:
    """V(t, z), at a time or one for each row and states (n, d), in float64 on the CPU.

    The error is the largest difference from the coarser grids, at z and a cell away along each
    axis, since at one point they can agree by chance.
    """

    problem: Problem
    fine: Tables
    coarser: tuple[Tables, ...]
    tolerance: float  # the greatest error that is trusted, in units of cost

    def __call__(self, t: Any, z: Any) -> Tensor:
        """V, (n), or NaN and a notice where it cannot be trusted."""
        found = self.estimate(t, z)
        self.report(found)
        return found.value.where(found.trusted, torch.nan)

    def control(self, t: Any, z: Any) -> Tensor:
        """The feedback u*(t, z, ∇V), (n, a), or NaN and a notice where V cannot be trusted."""
        t, z = self._checked(t, z)
        p = self._in_time(self.fine, t, z, lambda i, z: _level(self.fine, i).gradient(z))
        return self.problem.optimal_control(t, z, p).where(
            self(t, z).isfinite()[:, None], torch.nan
        )

    def estimate(self, t: Any, z: Any) -> Estimate:
        blocks = map(
            self._estimate, *(x.split(BLOCK_ROWS) for x in self._checked(t, z)), strict=True
        )
        return Estimate(*map(torch.cat, zip(*blocks, strict=True)))

    def _estimate(self, t: Tensor, z: Tensor) -> Estimate:
        cell = self.fine.lattice.spacing.diag()
        near = (z + torch.cat([0 * cell[:1], cell, -cell])[:, None]).flatten(0, 1)
        times = t.repeat(len(near) // len(z), 1)
        values = torch.stack([self._values(x, times, near) for x in (self.fine, *self.coarser)])
        error = (values[1:] - values[0]).abs().view(-1, len(z)).amax(0)
        error = error.where(self.exposure(t, z) <= MOST_EXPOSURE, torch.inf)
        return Estimate(values[0, : len(z)], error, error <= self.tolerance)

    def exposure(self, t: Any, z: Any) -> Tensor:
        """The weight in V of places that the grid does not know, from 0 to 1: (n)."""
        (t, z), (lattice, _, exposure) = self._checked(t, z), self.fine
        weight = self._in_time(
            self.fine, t, z, lambda i, z: lattice.linear(exposure[i], lattice.place(z)).T
        )
        return weight[:, 0].where(lattice.contains(z), 1)

    def report(self, found: Estimate) -> None:
        """Say why any of these values cannot be trusted."""
        lattice, count, is_exposed = self.fine.lattice, len(found.value), ~found.error.isfinite()
        if lost := int(is_exposed.sum()):
            box = " to ".join(
                f"[{', '.join(f'{x:.3g}' for x in corner)}]"
                for corner in (lattice.lower, lattice.upper)
            )
            notify(
                f"The grid has no value for {lost} of {count} states. Their paths come near the "
                f"edge of its box, {box}, a hard constraint, or a place where the problem is not "
                "finite. For the edge, give a wider `lower` and `upper`."
            )
        if len(errors := found.error[~found.trusted & ~is_exposed]):
            notify(
                f"The grid of {lattice.nodes} nodes a side and {len(self.fine.values) - 1} steps "
                f"is too coarse for {len(errors)} of {count} states: their error is up to "
                f"{errors.max():.2g}, against {self.tolerance:.2g}. Raise `nodes`, `steps` and "
                "`max_updates`, or `tolerance`."
            )

    def _values(self, tables: Tables, t: Tensor, z: Tensor) -> Tensor:
        return self._in_time(tables, t, z, lambda i, z: _level(tables, i)(z)[:, None])[:, 0]

    def _in_time(
        self, tables: Tables, t: Tensor, z: Tensor, at_level: Callable[[int, Tensor], Tensor]
    ) -> Tensor:
        """Interpolate a function of the level and of states, (m, d) → (m, c), linearly in time."""
        steps = len(tables.values) - 1
        place = t[:, 0] * (steps / self.problem.horizon)
        levels = place.long().clamp(max=steps - 1)
        parts = []
        for level in levels.unique().tolist():
            ends = [at_level(level + side, z[levels == level]) for side in (0, 1)]
            parts.append(ends[0].lerp(ends[1], place[levels == level, None] - level))
        return torch.cat(parts)[levels.argsort(stable=True).argsort()]

    def _checked(self, t: Any, z: Any) -> tuple[Tensor, Tensor]:
        t, z = checked_states(self.problem, t, z)
        # The allowance is for a horizon that was rounded to float32.
        if not len(z) or (t > self.problem.horizon * (1 + 1e-6)).any():
            raise OcnodeError(f"The grid needs a state, and times up to {self.problem.horizon:g}.")
        return t.expand(len(z), 1), z


def _level(tables: Tables, level: int) -> Interpolant:
    return Interpolant(tables.lattice, tables.values[level])

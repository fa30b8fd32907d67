"""Newton's method for the states and co-states at the nodes of a grid."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import LinAlgError, solve_banded
from torch import Tensor

from ocnode.control.hamiltonian import HamiltonianFlow, gradient

RESIDUAL = 1e-11  # each of these is relative to the scale of a state or co-state
NUDGE = 1e-7
ROUNDING = 1e-15
HALVINGS = 8


@dataclass(frozen=True)
class Shooting:
    """Multiple shooting. The unknowns y, (n, k + 1, 2d), are z and p at `times`, and must satisfy

        z₀ = the start,    flow(yᵢ) = yᵢ₊₁,    z_k = the fixed end, or else p_k = ∇G(z_k)

    The intervals of all starts are solved as one batch, each in `steps` steps. Unlike a single
    shot over the whole horizon, this bears the growth that co-states have in forward time.
    """

    flow: HamiltonianFlow
    times: Tensor
    steps: int

    def solve(self, y: Tensor, scale: Tensor, iterations: int) -> Tensor:
        """The root near y, whose z₀ is right already, or NaN. The scale is (n, 1, 2d)."""
        roots, rows = torch.full_like(y, torch.nan), torch.arange(len(y))
        residual = self._residual(y, scale)
        for iteration in range(iterations + 1):
            size = residual.abs().amax(1)
            roots[rows[size <= RESIDUAL]] = y[size <= RESIDUAL]
            rows, y, scale, residual = (x[size > RESIDUAL] for x in (rows, y, scale, residual))
            if not len(rows) or iteration == iterations:
                break
            y, residual = self._improved(y, scale, residual)
        return roots

    def arrivals(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Where each interval leads, (..., k, 2d), and its running cost, (..., k)."""
        shape = y[..., :-1, :].shape
        ends, costs = self.flow.carry(*self._intervals(y), self.steps)
        return ends.view(shape), costs.view(shape[:-1])

    def _intervals(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The start, the end and the first y of each interval, as rows."""
        y, times = y[..., :-1, :], self.times
        start, end = (t.expand(y.shape[:-1]).reshape(-1, 1) for t in (times[:-1], times[1:]))
        return start, end, y.flatten(0, -2)

    def _end_condition(self, y: Tensor, scale: Tensor) -> Tensor:
        """(..., 1, 2d) → (..., 1, d), in units of the scale."""
        problem, (z, p), units = self.flow.problem, y.chunk(2, -1), scale.chunk(2, -1)
        with torch.enable_grad():
            ends = z.flatten(0, -2).detach().requires_grad_()
            slope = gradient(problem.terminal_cost(ends), ends).view_as(p)
        miss = problem.end_miss(z) / units[0]
        return miss.where(problem.end_mask > 0, (p - slope) / units[1])

    def _residual(self, y: Tensor, scale: Tensor) -> Tensor:
        ending = self._end_condition(y[:, -1:], scale)[:, 0]
        gaps = ((self.arrivals(y)[0] - y[:, 1:]) / scale).flatten(1)
        return torch.cat([torch.zeros_like(ending), gaps, ending], 1)

    def _improved(self, y: Tensor, scale: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """One damped step, and the residual after it, which is NaN where no step helps.

        A step helps if the correction after it is shorter. Unlike the size of the residual, that
        test does not depend on how the equations are weighted.
        """
        nearby = replace(self, flow=self.flow.near(*self._intervals(y)))
        band = _band(
            _differences(lambda y: nearby.arrivals(y)[0] / scale, y, scale),
            _differences(lambda y: self._end_condition(y, scale), y[:, -1:], scale),
        )
        move, d = _solved(band, residual), y.shape[-1] // 2
        move[:, :d] = 0
        better, after = y.clone(), torch.full_like(residual, torch.nan)
        rows = move.isfinite().all(1).nonzero()[:, 0]
        for share in (0.5**power for power in range(HALVINGS)):
            if not len(rows):
                break
            trial = y[rows] - share * scale[rows] * move[rows].view(len(rows), -1, 2 * d)
            # Rounding must not tip a path off a surface on which the control switches.
            trial = trial.where(trial.abs() > ROUNDING * scale[rows], 0)
            left = self._residual(trial, scale[rows])
            helps = _solved(band[rows], left).norm(dim=1) < (1 - share / 4) * move[rows].norm(dim=1)
            better[rows[helps]], after[rows[helps]] = trial[helps], left[helps]
            rows = rows[~helps]
        return better, after


def _differences(function: Callable[[Tensor], Tensor], y: Tensor, scale: Tensor) -> Tensor:
    """Each node's Jacobian in y/scale, (n, k, outputs, 2d). Autograd would not move a switch."""
    nudges = NUDGE * torch.eye(y.shape[-1] + 1, y.shape[-1], dtype=y.dtype)
    values = function(y + nudges[:, None, None] * scale)
    return ((values[:-1] - values[-1]) / NUDGE).movedim(0, -1)


def _band(flows: Tensor, ending: Tensor) -> Tensor:
    """The Jacobian of the residual as LAPACK stores it: d diagonals above and 3d − 1 below."""
    n, k, width, _ = flows.shape
    d = width // 2
    band = flows.new_zeros(n, 4 * d, k + 1, width)
    band[:, d, 0, :d], band[:, 0, 1:] = 1, -1
    for column in range(width):
        top = 2 * d - column
        band[:, top : top + width, :-1, column] = flows[..., column].mT
        band[:, top : top + d, -1, column] = ending[:, 0, :, column]
    return band.flatten(2)


def _solved(band: Tensor, residual: Tensor) -> Tensor:
    """J⁻¹r for each start, or NaN where J is singular."""
    d, moves = band.shape[1] // 4, np.full(residual.shape, np.nan)
    for row, system in enumerate(zip(band.numpy(), residual.numpy(), strict=True)):
        with suppress(LinAlgError):
            moves[row] = solve_banded((3 * d - 1, d), *system, check_finite=False)
    return torch.from_numpy(moves)

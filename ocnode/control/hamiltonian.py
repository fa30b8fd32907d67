"""The flow of states and co-states under the optimal control, which may jump."""

from copy import copy
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from ocnode.control.problem import Problem
from ocnode.numerics import Scheme
from ocnode.numerics.interpolation import hermite
from ocnode.numerics.types import Costs

BISECTIONS = 44
LOOK_AHEAD = 1.1  # steps; the last stage of a step can reach a switch that lies just past its end
SPARE_SWITCHES = 3  # in one step, besides one for each control


class HamiltonianFlow:
    """z′ = F and p′ = −∇(pᵀF + L) at u = u*(t, z, p), for rows y = (z, p) with times (n, 1).

    A step is cut where the control jumps. Otherwise its result would be a staircase in y, on which
    Newton's method finds no slope.
    """

    def __init__(self, problem: Problem, scheme: Scheme) -> None:
        self.problem, self.scheme = problem, scheme
        self.may_jump = type(problem).optimal_control is not Problem.optimal_control
        self.widths = (problem.bounds[1] - problem.bounds[0]).nan_to_num(posinf=1)

    def control(self, t: Tensor, y: Tensor) -> Tensor:
        return self.problem.optimal_control(t, *y.chunk(2, 1))

    def under(self, t: Tensor, y: Tensor, u: Tensor) -> tuple[Tensor, Costs]:
        """The field, with its running cost, while the control is u."""
        z, p = y.chunk(2, 1)
        with torch.enable_grad():
            rate, costs = self.problem.under(t, z := z.detach().requires_grad_(), u)
            slope = gradient((p * rate).sum(1) + costs["running"], z)
        return torch.cat([rate.detach(), -slope], 1), {"running": costs["running"].detach()}

    def carry(self, start: Tensor, end: Tensor, y: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """y at `end`, and ∫ L dt. Both are NaN where the control chatters."""
        cost, switches = torch.zeros_like(y[:, 0]), len(self.widths) + SPARE_SWITCHES
        for t, stop in pairwise(start.lerp(end, i / steps) for i in range(steps + 1)):
            y, gathered = self._step(t, stop, y, self.control(t, y), switches)
            cost = cost + gathered
        return y, cost

    def near(self, start: Tensor, end: Tensor, y: Tensor) -> Self:
        """A flow for rows close to these. It looks for switches only if these have any."""
        nearby, before = copy(self), self._first_switch(start, end, y, self.control(start, y))[1]
        nearby.may_jump = not before.isnan().all()
        return nearby

    def _step(
        self, start: Tensor, end: Tensor, y: Tensor, first: Tensor, switches: int
    ) -> tuple[Tensor, Tensor]:
        if switches < 0:
            return y * torch.nan, y[:, 0] * torch.nan
        share, before, after = self._first_switch(start, end, y, first)

        def field(t: Tensor, y: Tensor, _: None) -> tuple[Tensor, Costs]:
            # A stage at either end of the piece may lie just across a switch.
            u = self.control(t, y)
            if self.may_jump:
                u = torch.where(self._gap(u, after) < self._gap(u, before), before, u)
            return self.under(t, y, torch.where(t == start, first, u))

        stop = start.lerp(end, share.clamp(max=1))
        step = self.scheme.step(field, start, stop, y, None)
        y, cost = step.state, step.costs["running"]
        if (cut := share[:, 0] < 1).any():
            y[cut], rest = self._step(stop[cut], end[cut], y[cut], after[cut], switches - 1)
            cost[cut] += rest
        return y, cost

    def _first_switch(
        self, start: Tensor, end: Tensor, y: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The share of the step at which the control jumps, and its values on both sides.

        Bisection follows the change of the control, of which only a jump outlasts halving. Rows
        without one get a share of 1 and NaN.
        """
        share = torch.ones_like(start)
        before, after = torch.full_like(first, torch.nan), torch.full_like(first, torch.nan)
        if not self.may_jump:
            return share, before, after
        held = self.scheme.step(self.under, start, end, y, first)
        states = torch.stack([y, held.state])
        rates = (end - start) * torch.stack([held.rate, self.under(end, held.state, first)[0]])

        def control_at(share: Tensor) -> Tensor:
            point = hermite(states[:, rows], rates[:, rows], share.T)[0][0]
            return self.control(start[rows].lerp(end[rows], share), point)

        rows, low, width = torch.arange(len(y)), torch.zeros_like(start), LOOK_AHEAD
        left, right = first, control_at(low + width)
        least = torch.maximum(self._gap(left, right) / 16, 1e-9 * self._gap(left, 0 * left))
        for _ in range(BISECTIONS):
            if not (jumps := (self._gap(left, right) > least)[:, 0]).all():
                rows, low, left, right, least = (x[jumps] for x in (rows, low, left, right, least))
            if not len(rows):
                break
            middle = control_at(low + (width := width / 2))
            # Of two jumps, the earlier one is wanted, even if it is somewhat smaller.
            is_early = 4 * self._gap(left, middle) >= self._gap(middle, right)
            low, left = low.where(is_early, low + width), left.where(is_early, middle)
            right = middle.where(is_early, right)
        share[rows], before[rows], after[rows] = low + width, left, right
        return share, before, after

    def _gap(self, u: Tensor, other: Tensor) -> Tensor:
        return ((u - other).abs() / self.widths).sum(1, keepdim=True)


def gradient(values: Tensor, z: Tensor) -> Tensor:
    """∇ of each row's value in its own z, which it need not depend on."""
    if not values.requires_grad:
        return torch.zeros_like(z)
    return torch.autograd.grad(values.sum(), z, materialize_grads=True)[0]

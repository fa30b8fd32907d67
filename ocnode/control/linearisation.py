"""The value function to second order around a plan, by differential dynamic programming."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.functional import jacobian

from ocnode.control.problem import Problem


def expansion(
    problem: Problem, times: Tensor, path: Tensor, controls: Tensor
) -> tuple[Tensor, Tensor]:
    """∇Φ, (k + 1, d), and ∇²Φ, (k + 1, d, d), along `path` under `controls`, (k, a).

    The first sweep leaves out the curvature of the dynamics, and so always steadies the plan. The
    second, with the co-states of the first, is exact, and counts if the plan is a true minimum.
    """
    problem, d = problem.in_float64(), path.shape[1]
    scheme = problem.stable_scheme(problem.horizon / len(controls))
    points = torch.cat([path[:-1], controls], 1)
    is_free = (controls - problem.bounds[:, None]).abs().amin(0) > 1e-2 * controls.abs().max()

    def step(points: Tensor) -> Tensor:
        ends = times[:-1, None], times[1:, None]
        state, costs, _ = scheme.step(problem.under, *ends, points[:, :d], points[:, d:])
        return torch.column_stack([state, costs["running"]])

    first = _jacobians(step, points)
    slope = jacobian(lambda z: problem.closing_cost(z).sum(), path[-1:])[0]
    ending = slope, _convex(_hessians(problem.closing_cost, path[-1:]))[0]
    second = _convex(_hessians(lambda x: step(x)[:, -1], points))
    steady = _sweep(first, second, is_free, *ending)
    if not steady[1].isfinite().all():  # controls that enter linearly switch, and have no gain
        return _sweep(first, second, torch.zeros_like(is_free), *ending)
    weights = torch.column_stack([steady[0][1:], torch.ones_like(times[1:])])
    second = _hessians(lambda x: (step(x) * weights).sum(1), points)
    exact = _sweep(first, second, is_free, *ending)
    return exact if exact[1].isfinite().all() else steady


def _sweep(
    first: Tensor, second: Tensor, is_free: Tensor, p: Tensor, P: Tensor
) -> tuple[Tensor, Tensor]:
    """Back through the steps. The result is NaN if a step's controls have no minimum."""
    d, slopes, curvatures = len(p), [p], [P]
    for rows, hessian, free in zip(first.flip(0), second.flip(0), is_free.flip(0), strict=True):
        kept = torch.cat([free.new_ones(d), free])  # a control at its bound gives no feedback
        J = rows[:-1, kept]
        q, Q = rows[-1, kept] + p @ J, hessian[kept][:, kept] + J.T @ P @ J
        factor, failed = torch.linalg.cholesky_ex(Q[d:, d:])
        gain = torch.cholesky_solve(Q[d:, :d], factor).where(failed == 0, torch.nan)
        p, P = q[:d] - q[d:] @ gain, Q[:d, :d] - Q[:d, d:] @ gain
        P = (P + P.T) / 2
        # Where hard constraints bent the plan, this makes the feedback keep its controls.
        slopes.append(q[:d] - q[d:] @ J[:, d:].pinverse())
        curvatures.append(P)
    return torch.stack(slopes[::-1]), torch.stack(curvatures[::-1])


def _convex(matrices: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    return vectors * values.relu()[..., None, :] @ vectors.mT


def _jacobians(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Of a function that treats each row alone: (k, m) → (k, outputs, m)."""
    return jacobian(lambda x: function(x).sum(0), x).movedim(0, 1)


def _hessians(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return _jacobians(lambda x: jacobian(lambda x: function(x).sum(), x, create_graph=True), x)

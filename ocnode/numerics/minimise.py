"""Many small minimisations at once."""

from collections.abc import Callable

import torch
from torch import Tensor

MEMORY = 20
PATIENCE = 15


def minimise(
    objective: Callable[[Tensor, Tensor], Tensor], x: Tensor, iterations: int, tolerance: float
) -> Tensor:
    """L-BFGS on each row of x, (n, m), with a history and a step length of its own.

    An iteration makes one evaluation, which each row accepts or backs away from. A row leaves the
    batch when it has gained less than `tolerance`, relatively, in `PATIENCE` iterations.

    Arguments:
        objective: Takes some rows of x and their indices, and returns a value for each.
    """

    def evaluate(x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            value = objective(x := x.detach().requires_grad_(), rows)
            return value.detach(), torch.autograd.grad(value.sum(), x)[0]

    result, rows = x.clone(), torch.arange(len(x), device=x.device)
    value, gradient = evaluate(x, rows)
    moves = x.new_zeros(len(x), MEMORY, x.shape[1])
    changes, mark, step = torch.zeros_like(moves), value, torch.ones_like(value)
    scale = (0.1 * value.abs() / gradient.square().sum(1)).nan_to_num(0, 0)

    for iteration in range(1, iterations + 1):
        move = -step[:, None] * _inverse_hessian_times(gradient, moves, changes, scale)
        new_value, new_gradient = evaluate(x + move, rows)
        slope, change = (gradient * move).sum(1), new_gradient - gradient
        accepted = (new_value <= value + 1e-4 * slope.clamp(max=0)) & change.isfinite().all(1)
        curvature = (move * change).sum(1)
        learnt = (accepted & (curvature > 1e-8 * move.norm(dim=1) * change.norm(dim=1))).nonzero()
        for history, news in ((moves, move), (changes, change)):
            history[learnt[:, 0]] = torch.cat([history[learnt[:, 0], 1:], news[learnt]], 1)
        scale[learnt] = (curvature / change.square().sum(1))[learnt]

        parabola = (slope / (2 * (value + slope - new_value))).nan_to_num(0).clamp(0.1, 0.5)
        # Without positive curvature the step was too short, and nothing was learnt to lengthen it.
        step = torch.where(accepted, torch.where(curvature > 0, 1, 2 * step), step * parabola)
        x = torch.where(accepted[:, None], x + move, x)
        gradient = torch.where(accepted[:, None], new_gradient, gradient)
        value = torch.where(accepted, new_value, value)

        if iteration % PATIENCE == 0:
            result[rows], going = x, mark - value > tolerance * value.abs()
            state = rows, x, value, gradient, moves, changes, step, scale
            rows, x, value, gradient, moves, changes, step, scale = (s[going] for s in state)
            mark = value
            if not len(rows):
                break
    result[rows] = x
    return result


def _inverse_hessian_times(vector: Tensor, moves: Tensor, changes: Tensor, scale: Tensor) -> Tensor:
    """The two loops of L-BFGS as two triangular solves (Byrd, Nocedal and Schnabel, 1994)."""
    products = (moves @ changes.mT).triu()
    curvatures = products.diagonal(dim1=1, dim2=2).clone()[..., None]
    products.diagonal(dim1=1, dim2=2).add_(curvatures[..., 0] == 0)  # empty places in the history
    first = torch.linalg.solve_triangular(products, moves @ vector[..., None], upper=True)
    middle = scale[:, None] * (vector - (first.mT @ changes)[:, 0])
    remainder = curvatures * first - changes @ middle[..., None]
    second = torch.linalg.solve_triangular(products.mT, remainder, upper=False)
    return middle + (second.mT @ moves)[:, 0]

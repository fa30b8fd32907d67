"""Backward Euler, for stiff equations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics.faults import locate
from ocnode.numerics.precision import full_precision
from ocnode.numerics.schemes import Controlled, evaluate, quadrature
from ocnode.numerics.types import Args, Dynamics, Step, Stepper, Wrapper

DIRECTIONS = 64  # that a linear solve keeps before it restarts
FORCING = 1e-3  # the share of the residual that a Newton step may leave
HALVINGS = 10

Map = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class BackwardEuler(Controlled):
    """z′ = z + h f(t + h, z′) (3.40), by Newton's method without forming the Jacobian J.

    The gradient is the root's, whatever iterations found it: a cotangent a reaches z and the
    weights as (I − hJᵀ)⁻¹a.

    Args:
        iterations: Newton steps, or restarts of the gradient's linear solve, before it gives up.
    """

    order: ClassVar[int] = 1
    stages: ClassVar[int] = 1
    iterates: ClassVar[bool] = True

    iterations: int = 50

    def __post_init__(self) -> None:
        if self.iterations < 1:
            raise OcnodeError(f"Backward Euler needs at least 1 iteration, not {self.iterations}.")

    def stepper(self, field: Dynamics, wrap: Wrapper) -> Stepper:
        call = partial(wrap(evaluate, 1), field)

        def step(start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
            h = end - start
            with full_precision(z):  # differences need every digit
                with torch.no_grad():
                    state = self._root(lambda y: y - z - h * call(end, y, args)[0], z, end)
                image = z + h * (last := call(end, state, args))[0]
                if image.requires_grad:
                    solve = partial(self._pull_back, lambda y: h * field(end, y, args)[0], end)
                    state = _Root.apply(image, state, solve)
                    last = call(end, state, args) if last[1] else last
                costs = quadrature([1.0], [last], h, z.dtype)[1]
                return Step(state, costs, call(start, z, args)[0])

        return step

    def _root(self, residual: Map, y: Tensor, t: Tensor) -> Tensor:
        epsilon, value = torch.finfo(y.dtype).eps, residual(y)

        def slope(direction: Tensor) -> Tensor:
            # No entry moves by more than its own last digits, however small it is.
            size = epsilon**0.5 / (direction.abs() / sizes).max()
            return (residual(y + size * direction) - value) / size

        for _ in range(self.iterations):
            if not value.isfinite().all():
                break
            sizes = _sizes(y)
            change, left = minimal_residual(slope, -value, FORCING * value.norm())
            is_small = change.abs() <= epsilon ** (2 / 3) * sizes
            if is_small.all() and left.norm() <= value.norm() / 2:
                return y + change
            for share in (0.5**power for power in range(HALVINGS)):
                if (found := residual(trial := y + share * change)).norm() < value.norm():
                    break
            y, value = trial, found
        raise _failure("Backward Euler's equation", value, t)

    def _pull_back(self, change: Map, t: Tensor, root: Tensor, cotangent: Tensor) -> Tensor:
        with torch.enable_grad(), full_precision(root):
            image = (y := root.detach().requires_grad_()) - change(y)

        def transposed(direction: Tensor) -> Tensor:
            return torch.autograd.grad(image, y, direction, retain_graph=True)[0]

        total, left = torch.zeros_like(cotangent), cotangent
        tolerance = torch.finfo(root.dtype).eps ** 0.8 * cotangent.norm()
        for _ in range(self.iterations):
            part, left = minimal_residual(transposed, left, tolerance)
            total = total + part
            if not left.norm() > tolerance:
                return total
        raise _failure("The linear equation of backward Euler's gradient", left, t)


def minimal_residual(apply: Map, b: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """x with the least ‖b − Ax‖ in a Krylov space, and that residual.

    `apply` is A, and is given directions of unit length. The images are kept orthonormal.
    """
    x, direction, found = torch.zeros_like(b), b, list[tuple[Tensor, Tensor]]()
    while (before := b.norm()) > tolerance and len(found) < min(DIRECTIONS, b.numel()):
        image = apply(direction := direction / direction.norm())
        for earlier, its_image in found:
            overlap = (its_image.conj() * image).sum()
            direction, image = direction - overlap * earlier, image - overlap * its_image
        if not (length := image.norm()) > 0:
            break
        found.append((direction := direction / length, image := image / length))
        reach = (image.conj() * b).sum()
        x, b = x + reach * direction, b - reach * image
        # A residual that has hardly changed would give the same direction again.
        direction = b if b.norm() < 0.9 * before else image
    return x, b


def _sizes(y: Tensor) -> Tensor:
    """Each entry's scale. One that is near 0 by chance has larger ones along every axis."""
    sizes = torch.atleast_2d(y.abs())
    along = reduce(torch.minimum, (sizes.amax(axis, keepdim=True) for axis in range(sizes.ndim)))
    return along.view(y.shape) + (torch.finfo(y.dtype).eps ** 0.25 * sizes.max() or 1.0)


def _failure(equation: str, residual: Tensor, t: Tensor) -> SolveError:
    remedy = "Either the solution blows up there, or it needs more steps, or float64."
    return SolveError(f"{equation} could not be solved", remedy, *locate(residual.abs(), t))


class _Root(torch.autograd.Function):
    """A fixed point, whose cotangent goes through `solve` to its image."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, root: Tensor, solve: Callable[..., Tensor]) -> Tensor:
        ctx.solve = solve
        ctx.save_for_backward(root := root.clone())
        return root

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return ctx.solve(*ctx.saved_tensors, cotangent), None, None

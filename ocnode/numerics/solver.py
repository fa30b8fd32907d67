"""A scheme, a grid and a gradient method, put together."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_any_only

from ocnode.errors import OcnodeError
from ocnode.numerics.compilation import Function, compiled
from ocnode.numerics.gradients import Backprop, GradientMethod, Stepping
from ocnode.numerics.schemes import RK4, Scheme
from ocnode.numerics.types import Args, Dynamics, Solution

MAX_STEPS = 1_000_000


@dataclass
class Tally:
    """Counts solves, and calls of the field in them, the backward pass included."""

    solves: int = 0
    calls: int = 0


@dataclass(frozen=True)
class Solver:
    """Solves dz/dt = f(t, z) for a state of any shape, and integrates f's running costs.

    A fixed scheme takes one step from node to node. It never waits for the device, so it leaves
    checking for non-finite values to its caller. An adaptive one takes as many steps as it needs,
    or raises `SolveError`. Copies made by `replace` share the tally.
    """

    scheme: Scheme = field(default_factory=RK4)
    steps: int = 8
    gradient: GradientMethod = field(default_factory=Backprop)
    compile: bool = False
    tally: Tally = field(default_factory=Tally, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.steps, int) or not 1 <= self.steps <= MAX_STEPS:
            raise OcnodeError(
                f"steps must be a whole number from 1 to {MAX_STEPS:,}, not {self.steps}."
            )
        self.gradient.check(self.scheme)

    @property
    def evaluations(self) -> int:
        """Calls of the field in one forward solve; for an adaptive scheme, the fewest."""
        return self.steps * self.scheme.stages

    def refined(self, factor: int) -> "Solver":
        """This solver with steps `factor` times shorter, by its grid and by its tolerances."""
        return replace(self, steps=factor * self.steps, scheme=self.scheme.refined(factor))

    def grid(self, like: Tensor, start: float = 0.0, end: float = 1.0) -> Tensor:
        """The nodes of `steps` equal steps, (steps + 1), with the type and device of `like`."""
        return torch.linspace(start, end, self.steps + 1, dtype=like.dtype, device=like.device)

    def fused(self, function: Function, like: Tensor) -> Function:
        """`function`, compiled for the device of `like` if this solver compiles."""
        return compiled(function, like.device.type) if self.compile else function

    def solve(
        self, field: Dynamics, z: Tensor, args: Args, times: Tensor, keep: Container[int] = ()
    ) -> Solution:
        """Step z from node to node of `times`, keeping the last state and the nodes in `keep`."""
        if self.compile and not z.requires_grad and _is_differentiated(args):
            # Otherwise the first step differs from the rest, and is compiled separately.
            z = z.detach().requires_grad_()
        self.tally.solves += 1

        def wrap(function: Callable[..., Any], calls: int) -> Callable[..., Any]:
            fused = self.fused(function, z)

            def counted(*inputs: Any) -> Any:
                self.tally.calls += calls
                return fused(*inputs)

            return counted

        return self.gradient.solve(Stepping(self.scheme, field, wrap), times, z, args, keep)


def _is_differentiated(args: Args) -> bool:
    return torch.is_grad_enabled() and tree_any_only(Tensor, lambda x: x.requires_grad, args)

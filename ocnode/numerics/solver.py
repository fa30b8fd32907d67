"""A scheme, a grid and a gradient method, put together."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_any_only

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics.compilation import compiled, compiles_natively
from ocnode.numerics.gradients import Backprop, GradientMethod, Recompute, Stepping
from ocnode.numerics.loop import Advance, Drive, march_natively
from ocnode.numerics.schemes import RK4, Scheme
from ocnode.numerics.types import Args, Dynamics, Solution

MAX_STEPS = 1_000_000
PIECE = 4096  # steps of a native loop whose small tensors exist at once
LANE_WIDTHS = (8, 32, 128, 512)  # the batch sizes that it compiles; training keeps its own above 32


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
    rewrite: bool = False  # as in `compiled`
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

    def refined(self, factor: int) -> Solver:
        """This solver with steps `factor` times shorter, by its grid and by its tolerances."""
        return replace(self, steps=factor * self.steps, scheme=self.scheme.refined(factor))

    def grid(self, like: Tensor, start: float = 0.0, end: float = 1.0) -> Tensor:
        """The nodes of `steps` equal steps, (steps + 1), with the type and device of `like`."""
        return torch.linspace(start, end, self.steps + 1, dtype=like.dtype, device=like.device)

    def fused[Function: Callable[..., Any]](self, function: Function, like: Tensor) -> Function:
        """`function`, compiled for the device of `like` if this solver compiles."""
        return compiled(function, like.device.type, self.rewrite) if self.compile else function

    def solve(
        self, field: Dynamics, z: Tensor, args: Args, times: Tensor, keep: Container[int] = ()
    ) -> Solution:
        """Step z from node to node of `times`, keeping the last state and the nodes in `keep`."""
        if self.compile and not z.requires_grad and _is_differentiated(args):
            # Otherwise the first step differs from the rest, and is compiled separately.
            z = z.detach().requires_grad_()
        self.tally.solves += 1

        def wrap(function: Callable[..., Any], calls: int) -> Callable[..., Any]:
            fused = self.fused(function, z) if self.gradient.compiles else function

            def counted(*inputs: Any) -> Any:
                self.tally.calls += calls
                return fused(*inputs)

            return counted

        return self.gradient.solve(Stepping(self.scheme, field, wrap), times, z, args, keep)

    def march(self, field: Dynamics, z: Tensor, args: Args, drive: Drive, jump: Advance) -> Tensor:
        """The state after each of k steps, (k, *, n), for a field whose arguments change with them.

        The drive is (starts, ends, *rest), each (k, *, n). A step solves
        `field(t, z, (args, rest))` from its start to its end, and then applies
        `jump(z, args, rest)`. The time of a `SolveError` counts from the first start.
        """
        if (scheme := self.scheme.with_samples_last()) != self.scheme:
            return replace(self, scheme=scheme).march(field, z, args, drive, jump)
        if self.is_native(z) and (path := self._march_lanes(field, z, args, drive, jump)):
            return torch.cat(path)
        states: list[Tensor] = []
        steps = torch.stack(drive[:2], 1).unbind(), *(part.unbind() for part in drive[2:])
        for times, *rest in zip(*steps, strict=True):
            try:
                z = self.solve(field, z, (args, tuple(rest)), times).states[-1]
            except SolveError as error:
                done = (drive[1] - drive[0])[: len(states), ..., error.sample or 0].double().sum()
                error.time += (done - times[0, ..., error.sample or 0]).item()
                raise
            states.append(z := jump(z, args, tuple(rest)))
        self.tally.solves -= len(states) - 1
        return torch.stack(states)

    def march_natively(
        self,
        field: Dynamics,
        z: Tensor,
        args: Args,
        drive: Drive,
        key: Hashable,
        jump: Advance | None = None,
    ) -> Tensor | None:
        """`march` as one compiled call, or None where that is not possible. See `loop`."""
        if not self.is_native(z):
            return None
        scheme = self.scheme

        def advance(z: Tensor, args: Args, entries: Drive) -> Tensor:
            z = scheme.step(field, entries[0], entries[1], z, (args, entries[2:])).state
            return z if jump is None else jump(z, args, entries[2:])

        path = march_natively(advance, z, args, drive, key)
        if path is not None:
            self.tally.solves += 1
            self.tally.calls += len(path) * scheme.stages * (1 + path.requires_grad)
        return path

    def _march_lanes(
        self, field: Dynamics, z: Tensor, args: Args, drive: Drive, jump: Advance
    ) -> list[Tensor]:
        """The pieces of a native `march`, or none."""
        # Whole vectors of lanes cost no more than parts of them, and need few compilations.
        n, pieces = z.shape[-1], []
        widths = LANE_WIDTHS[: 2 if _is_differentiated(args) else None]
        width = min((width for width in widths if width >= n), default=-(-n // 32) * 32)
        lanes = torch.arange(width).clamp(max=n - 1)
        z = z[..., lanes]
        for parts in zip(*(part.split(PIECE) for part in drive), strict=True):
            parts = parts if len(lanes) == n else tuple(part[..., lanes] for part in parts)
            if (path := self.march_natively(field, z, args, parts, hash(field), jump)) is None:
                return []
            z = path[-1]
            pieces.append(path[..., :n].contiguous())
        self.tally.solves -= len(pieces) - 1
        return pieces

    def is_native(self, z: Tensor) -> bool:
        """Whether `march` would try the native loop on this state."""
        is_exact = type(self.gradient) in (Backprop, Recompute)
        is_plain = not (self.scheme.iterates or self.scheme.lifts)
        return self.compile and is_exact and is_plain and compiles_natively(z)


def _is_differentiated(args: Args) -> bool:
    return torch.is_grad_enabled() and tree_any_only(Tensor, lambda x: x.requires_grad, args)

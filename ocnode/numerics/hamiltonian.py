"""The Hamiltonians of a solve's steps, as functions of the weights alone (section 3.3.1)."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ocnode.errors import OcnodeError
from ocnode.numerics.gradients import GradientMethod, Stepping
from ocnode.numerics.schemes import Scheme
from ocnode.numerics.types import Args, Solution, Step, Stepper


@dataclass
class _Record:
    """One solve. `cotangents` are kept by the tensor's id, as the backward pass finds them."""

    starts: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    cotangents: dict[int, Tensor] = field(default_factory=dict)
    solution: Any = None
    stacks: Any = None


class Hamiltonians(GradientMethod):
    """Records the states x and co-states p of a loss's solves, and then holds them fixed.

    While they are held, each solve returns what it did before. Its gradient is that of

        −Σₖ pₖ₊₁ · Φₖ(xₖ, θ) + ρ/2h (‖xₖ₊₁ − Φₖ(xₖ, θ)‖² + ‖pₖ − ∇ₓΦₖ(xₖ, θ)ᵀ pₖ₊₁‖²),

    the negative of the augmented Hamiltonian of Li et al. (2018), for all steps in one batch.
    Whatever makes a solve's first state counts as one more layer.

    Attributes:
        penalty: ρ.
        samples: Those of which the loss is the mean.
        is_held: Whether a solve is a repetition.
    """

    compiles: ClassVar[bool] = False

    def __init__(self, penalty: float) -> None:
        self.penalty, self.samples = penalty, 1
        self.release()

    def check(self, scheme: Scheme) -> None:
        if scheme.iterates:
            raise OcnodeError(
                f"The steps of {type(scheme).__name__} each iterate on their own, so successive "
                "approximations can't take them as one batch. Choose an explicit, fixed scheme."
            )

    def release(self, record: bool = False) -> None:
        """Forget the solves so far, and `record` the next ones or not."""
        self.records: list[_Record] = []
        self.is_recording, self.is_held = record, False

    def hold(self) -> None:
        """Repeat the recorded solves, from the first."""
        self.is_recording, self.is_held = False, True
        self._coming: Iterator[_Record] = iter(self.records)

    def solve(
        self, stepping: Stepping, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        if not torch.is_grad_enabled() or not (self.is_recording or self.is_held):
            return stepping.march(times, z, args, keep)
        if self.is_held:
            return self._repeat(next(self._coming), stepping, times, z, args)
        self.records.append(record := _Record())
        step = partial(_recorded, record, stepping.stepper())
        record.solution = stepping.march(times, z, args, keep, step)
        return record.solution

    def _repeat(
        self, record: _Record, stepping: Stepping, times: Tensor, z: Tensor, args: Args
    ) -> Solution:
        if record.stacks is None:
            parts = [
                (start, *step) for start, step in zip(record.starts, record.steps, strict=True)
            ]
            pulls = pytree.tree_map(lambda x: record.cotangents.get(id(x), 0 * x.detach()), parts)
            stack = partial(pytree.tree_map, lambda *x: torch.stack(x).detach())
            record.stacks = stack(*parts), stack(*pulls)
        (x, after, *_), (before, *pulls) = record.stacks
        z, args = stepping.scheme.lift(times, z, args)
        x = x.detach().requires_grad_(self.penalty > 0)
        steps = stepping.batch(times[:-1], times[1:], x, args)
        pairs = zip(pytree.tree_leaves(tuple(steps)), pytree.tree_leaves(pulls), strict=True)
        total = sum(((a * b).sum() for a, b in pairs), start=(z * before[0]).sum())
        if self.penalty:
            (found,) = torch.autograd.grad(total, x, create_graph=True)
            # The cotangents are those of a mean: the co-states over the number of samples.
            misses = (steps.state - after).square() + (self.samples * (found - before)).square()
            lengths = times.diff(dim=0).abs().reshape(len(x), -1).amax(1)
            squares = misses.reshape(len(x), -1).sum(1) / lengths
            squares = squares.sum() + (z - x[0].detach()).square().sum()
            total = total + self.penalty / (2 * self.samples) * squares
        solution = pytree.tree_map(Tensor.detach, record.solution)
        leaves, layout = pytree.tree_flatten(solution)
        return pytree.tree_unflatten(_Held.apply(total, *leaves), layout)


def _recorded(
    record: _Record, step: Stepper, start: Tensor, end: Tensor, z: Tensor, args: Args
) -> Step:
    # Copies have cotangents of their own, apart from any other use of the same tensor.
    z = z.clone().requires_grad_()
    taken = pytree.tree_map(Tensor.clone, step(start, end, z, args))
    for x in pytree.tree_leaves((z, taken)):
        if x.requires_grad:
            x.register_hook(partial(record.cotangents.__setitem__, id(x)))
    record.starts.append(z)
    record.steps.append(taken)
    return pytree.tree_map(
        Tensor.clone, taken
    )  # a caller's hooks, such as clipping, then act first


class _Held(torch.autograd.Function):
    """Constants, any use of which adds `total` to the loss."""

    @staticmethod
    def forward(ctx: Any, total: Tensor, *constants: Tensor) -> Any:
        ctx.one = torch.ones_like(total)
        return tuple(x.view_as(x) for x in constants)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return ctx.one, *(None for _ in cotangents)

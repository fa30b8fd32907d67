"""A whole loop of small steps as one native call, forwards and backwards.

A small step takes microseconds, and calling it from Python takes a hundred times as long. So the
loop itself is compiled. The backward pass is a second loop, which recomputes each step from its
stored state, and gives the gradient of backpropagation.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils import _pytree as pytree

from ocnode.errors import notify
from ocnode.numerics.compilation import NotCompiled, compiled_loop
from ocnode.numerics.types import Args

Drive = tuple[Tensor, ...]
"""What changes from step to step. Each tensor has one entry per step on its first axis."""

Advance = Callable[[Tensor, Args, Drive], Tensor]
"""A pure step, (z, args, that step's entries of the drive) → the next z."""

_refused: set[Hashable] = set()


def march_natively(
    advance: Advance, z: Tensor, args: Args, drive: Drive, key: Hashable, lanes: bool = False
) -> Tensor | None:
    """The state after each of k steps, (k, *), or None if they cannot be compiled as a whole.

    Arguments:
        key: Names the step's code, so that one which was refused is not tried again.
        lanes: Whether the last axis of z and of the drive is a batch whose size may change.
    """
    if key in _refused or len(drive[0]) < 2 or any(part.requires_grad for part in drive):
        return None
    if lanes and z.shape[-1] == 1:  # the compiler would take a size of 1 for a constant
        z, *parts = (x.expand(*x.shape[:-1], 2) for x in (z, *drive))
        states = march_natively(advance, z, args, tuple(parts), key, lanes)
        return None if states is None else states[..., :1]
    leaves, layout = pytree.tree_flatten(args)
    free = tuple(
        at for at, x in enumerate(leaves) if isinstance(x, Tensor) and x.is_floating_point()
    )
    step = _Step(advance, layout, [None if at in free else x for at, x in enumerate(leaves)], free)
    randomness = torch.get_rng_state()
    try:
        states = _Marched.apply(step, drive, lanes, z, *(leaves[at] for at in free))
        if not torch.equal(randomness, torch.get_rng_state()):
            raise NotCompiled("it draws random numbers")
    except NotCompiled as reason:
        notify(f"The field is compiled step by step, which is slower than as a whole: {reason}.")
        _refused.add(key)
        return None
    return states


class _Step(NamedTuple):
    """An `Advance` whose arguments are a flat list of the tensors that can be differentiated."""

    advance: Advance
    layout: pytree.TreeSpec
    leaves: list[Any]
    free: tuple[int, ...]

    def __call__(self, z: Tensor, tensors: list[Tensor], entries: Drive) -> Tensor:
        leaves = list(self.leaves)
        for at, tensor in zip(self.free, tensors, strict=True):
            leaves[at] = tensor
        return self.advance(z, pytree.tree_unflatten(leaves, self.layout), entries).contiguous()


def _forward(step: _Step, z: Tensor, tensors: list[Tensor], drive: Drive) -> Tensor:
    def body(z: Tensor, entries: Drive) -> tuple[Tensor, Tensor]:
        after = step(z, tensors, entries)
        return after, after.clone()

    return torch._higher_order_ops.scan(body, z, drive)[1]


def _backward(
    step: _Step, tensors: list[Tensor], wanted: tuple[int, ...], zero: Tensor, backwards: Drive
) -> tuple[Tensor, list[Tensor]]:
    """The discrete adjoint (3.3), from each step's state, cotangent and drive, last step first."""

    def body(carry: tuple[Tensor, list[Tensor]], entries: Drive) -> tuple[Any, Tensor]:
        (costate, sums), (z, cotangent, *rest) = carry, entries

        def varied(z: Tensor, values: list[Tensor]) -> Tensor:
            filled = list(tensors)
            for at, value in zip(wanted, values, strict=True):
                filled[at] = value
            return step(z, filled, tuple(rest))

        pull_back = torch.func.vjp(varied, z, [tensors[at] for at in wanted])[1]
        costate, parts = pull_back(costate + cotangent)
        sums = [total + part for total, part in zip(sums, parts, strict=True)]
        return (costate.contiguous(), sums), z.new_zeros(())

    sums = [torch.zeros_like(tensors[at]) for at in wanted]
    return torch._higher_order_ops.scan(body, (zero, sums), backwards)[0]


class _Marched(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, step: _Step, drive: Drive, lanes: bool, z: Tensor, *tensors: Tensor
    ) -> Tensor:
        ctx.step, ctx.drive, ctx.lanes = step, drive, lanes
        start, entries = _of_any_size(z, drive, lanes)
        states = compiled_loop(_forward)(step, start, _plain(tensors), entries)
        ctx.save_for_backward(states, z, *tensors)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangents: Tensor) -> Any:
        states, z, *tensors = ctx.saved_tensors
        wanted = tuple(at for at, needed in enumerate(ctx.needs_input_grad[4:]) if needed)
        starts = torch.cat([z[None], states[:-1]])
        backwards = tuple(part.flip(0) for part in (starts, cotangents, *ctx.drive))
        zero, backwards = _of_any_size(torch.zeros_like(z), backwards, ctx.lanes)
        costate, sums = compiled_loop(_backward)(ctx.step, _plain(tensors), wanted, zero, backwards)
        gradients = dict(zip(wanted, sums, strict=True))
        return None, None, None, costate, *map(gradients.get, range(len(tensors)))


def _plain(tensors: Any) -> list[Tensor]:
    return [tensor.detach().contiguous() for tensor in tensors]


def _of_any_size(z: Tensor, drive: Drive, lanes: bool) -> tuple[Tensor, Drive]:
    """Views for which one compilation serves every number of steps and lanes."""
    z, *parts = _plain((z, *drive))
    for part in parts:
        torch._dynamo.maybe_mark_dynamic(part, 0)
    for tensor in (z, *parts) if lanes else ():
        torch._dynamo.maybe_mark_dynamic(tensor, tensor.ndim - 1)
    return z, tuple(parts)

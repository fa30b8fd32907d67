"""A loop of small steps, each one native call forwards and one backwards.

A small step takes microseconds. The guards of `torch.compile` and the graph of autograd would take
many times as long, so both are paid once for the whole loop. The backward pass recomputes each
step from its stored state, and gives the gradient of backpropagation.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils import _pytree as pytree

from ocnode.errors import notify
from ocnode.numerics.compilation import native
from ocnode.numerics.types import Args

Drive = tuple[Tensor, ...]
"""What changes from step to step. Each tensor has one entry per step on its first axis."""

Advance = Callable[[Tensor, Args, Drive], Tensor]
"""A pure step, (z, args, that step's entries of the drive) → the next z."""

MAX_TRACES = 32  # of one step's code; beyond that, something in it changes with every call
SMALL_STATE = 512  # numbers; a larger state gains from threads

_traces: Counter[Hashable] = Counter()


class _Unfit(Exception):
    """A step cannot be compiled and recomputed on its own, for the reason in the message."""


def march_natively(
    advance: Advance, z: Tensor, args: Args, drive: Drive, key: Hashable
) -> Tensor | None:
    """The state after each of k steps, (k, *), or None for a step that cannot be run in this way.

    Arguments:
        key: Names the step's code, so that one which was refused is not tried again.
    """
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    if _traces[key] > MAX_TRACES or not len(drive[0]) or any(x.requires_grad for x in drive):
        return None
    # Stand-ins, so that one trace serves with and without gradients.
    originals: dict[int, Tensor] = {}

    def stand_in(x: Tensor) -> Tensor:
        originals[id(plain := x.detach().contiguous())] = x
        return plain

    drive = tuple(part.contiguous() for part in drive)
    varying = stand_in(z), *(part[0] for part in drive)
    fixed = pytree.tree_map_only(Tensor, stand_in, args)
    try:
        with torch.no_grad():
            step, inputs = _tracer()(advance, varying[0], fixed, varying[1:])
        if not step.places:
            _traces[key] += 1
            step.examine(inputs, varying)
    except (_Unfit, TorchDynamoException, FailOnRecompileLimitHit) as error:
        reason = str(getattr(error, "inner_exception", error)).strip().splitlines()[0].rstrip(".")
        notify(f"The field is compiled in a way that is slower for small states: {reason}.")
        _traces[key] = MAX_TRACES + 1
        return None
    tensors = (originals.get(id(inputs[at]), inputs[at]) for at in step.fixed)
    return _Marched.apply(step, drive, z, *tensors)


@cache
def _tracer() -> Callable[..., tuple[_Step, Sequence[Tensor]]]:
    """Runs no step, but returns its graph and every tensor that it reads, even captured ones."""

    def backend(graph: torch.fx.GraphModule, _: list[Tensor]) -> Callable[..., Any]:
        if len(graph.graph.output_node().args[0]) != 1:  # type: ignore[arg-type]
            raise _Unfit("it stores a tensor")
        step = _Step(graph)
        return lambda *inputs: ((step, inputs),)

    def call(advance: Advance, z: Tensor, args: Args, entries: Drive) -> Any:
        return advance(z, args, entries).contiguous()

    return torch.compile(  # type: ignore[call-overload] # torch's overloads lack recompile_limit
        call, backend=backend, fullgraph=True, dynamic=False, recompile_limit=8 * MAX_TRACES
    )


@dataclass
class _Step:
    """A traced step, as functions of z, the entries of the drive, and the fixed tensors."""

    graph: torch.fx.GraphModule
    places: list[int] = field(default_factory=list)  # of the graph's inputs among those
    fixed: list[int] = field(default_factory=list)  # the graph's inputs that every step shares
    kernels: dict[tuple[int, ...] | None, Callable[..., Any]] = field(default_factory=dict)

    def examine(self, inputs: Sequence[Tensor], varying: Sequence[Tensor]) -> None:
        copies, randomness = [x.detach().clone() for x in inputs], torch.get_rng_state()
        with torch.no_grad():
            self.graph(*copies)
        if any(copy._version for copy in copies):
            raise _Unfit("it writes to a tensor")
        if not torch.equal(randomness, torch.get_rng_state()):
            raise _Unfit("it draws random numbers")
        order = [id(x) for x in varying]
        self.fixed = [at for at, x in enumerate(inputs) if id(x) not in order]
        order += [id(inputs[at]) for at in self.fixed]
        self.places = [order.index(id(x)) for x in inputs]

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        return tuple(self.graph(*(inputs[at] for at in self.places)))

    def backward(self, wanted: tuple[int, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        """One step of the discrete adjoint (3.3), for the `wanted` inputs, of which z is the first.

        It takes the state's cotangent, the co-state, the gradients so far and the inputs of
        `forward`, and returns the new co-state and gradients.
        """
        (cotangent, costate, *sums), inputs = tensors[: len(wanted) + 1], tensors[len(wanted) + 1 :]

        def varied(*values: Tensor) -> Tensor:
            changed = dict(zip(wanted, values, strict=True))
            return self.forward(*(changed.get(at, x) for at, x in enumerate(inputs)))[0]

        pull_back = torch.func.vjp(varied, *(inputs[at] for at in wanted))[1]
        costate, *parts = pull_back(costate + cotangent)
        totals = (total + part for total, part in zip(sums, parts, strict=True))
        return tuple(x.contiguous() for x in (costate, *totals))

    def kernel(self, wanted: tuple[int, ...] | None, example: list[Tensor]) -> Callable[..., Any]:
        if wanted not in self.kernels:
            function = self.forward if wanted is None else lambda *x: self.backward(wanted, *x)
            self.kernels[wanted] = native(function, example)
        return self.kernels[wanted]


@contextmanager
def _threads_for(z: Tensor) -> Iterator[None]:
    """One thread for a small state: on a busy machine, each product would wait for the others."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if z.numel() <= SMALL_STATE else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class _Marched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, drive: Drive, z: Tensor, *tensors: Tensor) -> Tensor:
        z, *fixed = (x.detach().contiguous() for x in (z, *tensors))
        entries = list(zip(*(part.unbind() for part in drive), strict=True))
        with _threads_for(z):
            kernel, states = step.kernel(None, [z, *entries[0], *fixed]), [z]
            for entry in entries:
                states += kernel([states[-1], *entry, *fixed])
        ctx.step, ctx.entries, ctx.states = step, entries, states
        ctx.save_for_backward(*tensors)
        return torch.stack(states[1:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangents: Tensor) -> Any:
        fixed = [x.detach().contiguous() for x in ctx.saved_tensors]
        needed = [at for at, flag in enumerate(ctx.needs_input_grad[3:]) if flag]
        wanted = (0, *(1 + len(ctx.entries[0]) + at for at in needed))
        carry = [torch.zeros_like(x) for x in (ctx.states[0], *(fixed[at] for at in needed))]
        steps = list(zip(cotangents.contiguous(), ctx.states, ctx.entries, strict=False))
        cotangent, z, entry = steps[0]
        with _threads_for(z):
            kernel = ctx.step.kernel(wanted, [cotangent, *carry, z, *entry, *fixed])
            for cotangent, z, entry in reversed(steps):
                carry = kernel([cotangent, *carry, z, *entry, *fixed])
        gradients = dict(zip(needed, carry[1:], strict=True))
        return None, None, carry[0], *map(gradients.get, range(len(fixed)))

"""The loop over steps, and how it is differentiated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable
from functools import partial
from itertools import compress, pairwise
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import get_device_states, set_device_states

from ocnode.errors import OcnodeError
from ocnode.numerics.paired import Reversible
from ocnode.numerics.precision import current_precision
from ocnode.numerics.reversal import Tape
from ocnode.numerics.schemes import Scheme, added
from ocnode.numerics.types import Args, Dynamics, Solution, Step, Stepper, Wrapper


class Stepping(NamedTuple):
    """A field, the scheme that solves it, and what to do with each unit of their work."""

    scheme: Scheme
    field: Dynamics
    wrap: Wrapper

    def stepper(self) -> Stepper:
        return self.scheme.stepper(self.field, self.wrap)

    def march(
        self,
        times: Tensor,
        z: Tensor,
        args: Args,
        keep: Container[int],
        step: Stepper | None = None,
    ) -> Solution:
        """The plain loop from node to node, with the scheme's own stepper or with `step`."""
        step, (z, args) = step or self.stepper(), self.scheme.lift(times, z, args)
        states, rates, step_costs = [], [], []
        first, totals = z, dict[str, Tensor]()
        for node, (start, end) in enumerate(pairwise(times.unbind())):
            after, costs, rate = step(start, end, z, args)
            if node in keep:
                states.append(z)
                rates.append(rate)
                step_costs.append(costs)
            z, totals = after, added(totals, costs)
        self.scheme.verify(first, z, times[-1])
        return Solution(list(map(self.scheme.lower, [*states, z])), totals, rates, step_costs)

    def batch(self, starts: Tensor, ends: Tensor, states: Tensor, args: Args) -> Step:
        """Steps that do not wait for each other, along a leading axis of all but the arguments."""
        if len(states) > 1 and not self.scheme.iterates:
            try:
                return torch.vmap(self.stepper(), (0, 0, 0, None))(starts, ends, states, args)
            except RuntimeError as error:
                if "vmap" not in str(error):
                    raise
                raise OcnodeError(
                    "This method takes many steps as one batch, so the field can't draw random "
                    f"numbers, branch on values or change a tensor. Use Backprop. ({error})"
                ) from error
        steps = [self.stepper()(*own, args) for own in zip(starts, ends, states, strict=True)]
        return pytree.tree_map(lambda *parts: torch.stack(parts), *steps)


class GradientMethod(ABC):
    """Owns the loop over steps, and so decides what the backward pass stores."""

    compiles: ClassVar[bool] = True

    @abstractmethod
    def solve(
        self, stepping: Stepping, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        """Step z through `times`, keeping the last state and those at the nodes in `keep`."""

    def check(self, scheme: Scheme) -> None:  # noqa: B027
        """Refuse a scheme that this method cannot differentiate."""


class Backprop(GradientMethod):
    """Backpropagation through the steps (discretise-optimise). Stores every stage."""

    def solve(
        self, stepping: Stepping, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        return stepping.march(times, z, args, keep)


class Recompute(Backprop):
    """The gradient of `Backprop` from one stored state per step, for one more forward pass.

    A `Reversible` scheme's states are not stored either, for yet another pass.
    """

    def solve(
        self, stepping: Stepping, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        def wrap(function: Callable[..., Any], calls: int) -> Callable[..., Any]:
            return partial(_recomputed, stepping.wrap(function, calls))

        if not torch.is_grad_enabled():
            return stepping.march(times, z, args, keep)
        step, scheme = stepping._replace(wrap=wrap).stepper(), stepping.scheme
        if isinstance(scheme, Reversible):
            undo = stepping.wrap(type(scheme).undo, scheme.stages)
            step = Tape(step, partial(undo, scheme, stepping.field))
        return stepping.march(times, z, args, keep, step)


def separate(tree: Args) -> tuple[list[Tensor], Callable[[Iterable[Tensor]], Args]]:
    """The tensors in a nest, and a function that builds the same nest around others."""
    leaves, layout = pytree.tree_flatten(tree)
    places = [isinstance(leaf, Tensor) for leaf in leaves]
    others = [None if place else leaf for place, leaf in zip(places, leaves, strict=True)]

    def rebuild(tensors: Iterable[Tensor]) -> Args:
        fresh = iter(tensors)
        filled = [next(fresh) if place else x for place, x in zip(places, others, strict=True)]
        return pytree.tree_unflatten(filled, layout)

    return list(compress(leaves, places)), rebuild


def refuse_captured(outputs: Iterable[Tensor], method: str) -> None:
    """With the inputs detached, only a tensor that the field captured can start a graph."""
    if any(output.requires_grad for output in outputs):
        raise OcnodeError(
            "The field uses a tensor that requires a gradient but is not among its arguments, "
            f"so {method} would miss that gradient. Pass the tensor in `args` or use Backprop. "
            "Take derivatives inside a field with torch.func."
        )


def _recomputed(function: Callable[..., Any], *inputs: Args) -> Any:
    tensors, rebuild_inputs = separate(inputs)
    rebuilders = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        outputs, rebuild = separate(function(*rebuild_inputs(tensors)))
        rebuilders.append(rebuild)
        return outputs

    outputs = _Recomputed.apply(flat, *tensors)
    return rebuilders[0](outputs)


class _Recomputed(torch.autograd.Function):
    """Stands in for torch.utils.checkpoint, whose hooks forbid torch.func inside a field."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., list[Tensor]], *inputs: Tensor) -> Any:
        ctx.function, ctx.device = function, inputs[0].device.type
        ctx.precision = current_precision(inputs[0])
        ctx.randomness = torch.get_rng_state(), *get_device_states(*inputs)
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        with torch.enable_grad():
            outputs = function(*(x.detach() for x in inputs))
        refuse_captured(outputs, "Recompute")
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        inputs = [
            x.detach().requires_grad_(needed)
            for x, needed in zip(ctx.saved_tensors, ctx.needs_input_grad[1:], strict=True)
        ]
        cpu_state, devices, device_states = ctx.randomness
        with (
            torch.random.fork_rng(devices, device_type=ctx.device),
            ctx.precision,
            torch.enable_grad(),
        ):
            torch.set_rng_state(cpu_state)
            set_device_states(devices, device_states, device_type=ctx.device)
            outputs = ctx.function(*inputs)
        used = [
            (output, cotangent)
            for output, cotangent in zip(outputs, cotangents, strict=True)
            if cotangent is not None and output.requires_grad
        ]
        torch.autograd.backward([output for output, _ in used], [weight for _, weight in used])
        return None, *(x.grad for x in inputs)

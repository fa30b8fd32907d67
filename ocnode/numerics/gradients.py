"""The loop over steps, and how it is differentiated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import get_device_states, set_device_states

from ocnode.errors import OcnodeError
from ocnode.numerics.precision import current_precision
from ocnode.numerics.types import Args, Costs, Solution, Step, Stepper


class GradientMethod(ABC):
    """Owns the loop over steps, and so decides what the backward pass stores."""

    @abstractmethod
    def solve(
        self, step: Stepper, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        """Step z through `times`, keeping the last state and those at the nodes in `keep`."""


class Backprop(GradientMethod):
    """Backpropagation through the steps (discretise-optimise). Stores every stage."""

    def solve(
        self, step: Stepper, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        states, rates, step_costs = [], [], []
        totals: Costs = {}
        for node, (start, end) in enumerate(pairwise(times.unbind())):
            after, costs, rate = step(start, end, z, args)
            if node in keep:
                states.append(z)
                rates.append(rate)
                step_costs.append(costs)
            totals = {name: totals[name] + costs[name] for name in costs} if totals else costs
            z = after
        return Solution([*states, z], totals, rates, step_costs)


class Recompute(Backprop):
    """The gradient of `Backprop` from one stored state per step, for one more forward pass."""

    def solve(
        self, step: Stepper, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        if torch.is_grad_enabled():
            step = partial(_recomputed, step)
        return super().solve(step, times, z, args, keep)


def _recomputed(step: Stepper, *inputs: Args) -> Step:
    leaves, input_layout = pytree.tree_flatten(inputs)
    output_layouts = []

    def flat_step(*tensors: Tensor) -> list[Tensor]:
        fresh = iter(tensors)
        filled = [next(fresh) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        outputs, layout = pytree.tree_flatten(step(*pytree.tree_unflatten(filled, input_layout)))
        output_layouts.append(layout)
        return outputs

    outputs = _Recomputed.apply(flat_step, *(leaf for leaf in leaves if isinstance(leaf, Tensor)))
    return pytree.tree_unflatten(outputs, output_layouts[0])


class _Recomputed(torch.autograd.Function):
    """Stands in for torch.utils.checkpoint, whose hooks forbid torch.func inside a field."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., list[Tensor]], *inputs: Tensor) -> Any:
        ctx.function, ctx.device = function, inputs[0].device.type
        ctx.precision = current_precision(inputs[0])
        ctx.randomness = torch.get_rng_state(), *get_device_states(*inputs)
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        # With the inputs detached, only a tensor that the field captured can start a graph.
        with torch.enable_grad():
            outputs = function(*(x.detach() for x in inputs))
        if any(output.requires_grad for output in outputs):
            raise OcnodeError(
                "The field uses a tensor that requires a gradient but is not among its arguments, "
                "so Recompute would miss that gradient. Pass the tensor in `args` or use Backprop. "
                "Take derivatives inside a field with torch.func."
            )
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

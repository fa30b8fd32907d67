"""Gradients of a batch mean in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils import _pytree as pytree

from ocnode.numerics.types import Args, Costs


def blockwise_mean(
    terms: Callable[..., Costs], weights: Args, rows: tuple[Tensor, ...], block: int
) -> Costs:
    """The mean over rows of each of `terms(weights, *rows)`, taken at most `block` rows at a time.

    Each block's `loss` is differentiated as soon as it is known, so only one block's graph exists
    at once and nothing is computed twice. The gradient flows from `loss` to `weights` alone.
    """
    size, device = len(rows[0]), rows[0].device.type
    if size <= block or _needs_loss_scaling(device):
        return {name: term.mean() for name, term in terms(weights, *rows).items()}

    leaves, layout = pytree.tree_flatten(weights)
    detached = [leaf.detach().requires_grad_(leaf.requires_grad) for leaf in leaves]
    means: Costs = {}
    length = math.ceil(size / math.ceil(size / block))
    for done in range(0, size, length):
        # The last block reaches back over counted rows: one shape needs only one compilation.
        start = min(done, size - length)
        part = (x[start : start + length].clone() for x in rows)
        for name, term in terms(pytree.tree_unflatten(detached, layout), *part).items():
            share = term[done - start :].sum() / size
            if name == "loss" and share.requires_grad:
                share.backward()
            means[name] = means.get(name, 0) + share.detach()
    gradients = [leaf.grad for leaf in detached]
    return {**means, "loss": _KnownGradient.apply(means["loss"], gradients, *leaves)}


def _needs_loss_scaling(device: str) -> bool:
    """Gradients in float16 underflow unless the loss is scaled, which happens only afterwards."""
    return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.float16


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor | None], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return None, None, *(None if g is None else cotangent * g for g in ctx.gradients)

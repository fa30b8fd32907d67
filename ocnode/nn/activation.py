"""σ(y) = log(eʸ + e⁻ʸ) and its derivative tanh, from one exponential.

Small networks spend as long here as in their matrix products, and `torch.tanh` alone costs five
times `torch.exp2` on a CPU. The backward passes need no transcendental function at all.
"""

import math
from typing import Any

import torch
from torch import Tensor


def sigma_and_tanh(y: Tensor) -> tuple[Tensor, Tensor]:
    """σ(y) and σ′(y)."""
    if torch.compiler.is_exporting():  # a runtime for single states pays by the operator
        return torch.nn.functional.softplus(y + y) - y, y.tanh()
    return _SigmaAndTanh.apply(y)


def tanh(y: Tensor) -> Tensor:
    """σ′(y)."""
    return y.tanh() if torch.compiler.is_exporting() else _Tanh.apply(y)


def _denominator(y: Tensor) -> Tensor:
    """p = 1 + exp(−2y), for which tanh(y) = 2/p − 1 and σ(y) = y + log p."""
    precise = y.to(torch.promote_types(y.dtype, torch.float32))
    return (precise * (-2 / math.log(2))).exp2_().add_(1)


def _tanh_(denominator: Tensor) -> Tensor:
    return denominator.reciprocal_().mul_(2).sub_(1)


def _log_below_two(p: Tensor) -> Tensor:
    if not (torch.compiler.is_compiling() and p.dtype == torch.float32):
        return p.log()
    # Fused, 2 artanh((p − 1)/(p + 1)) takes a third of the time; seven terms reach rounding error.
    ratio = (p - 1) / (p + 1)
    series = torch.full_like(p, 2 / 13)
    for power in (11, 9, 7, 5, 3, 1):
        series = series * ratio * ratio + 2 / power
    return series * ratio


class _Tanh(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor) -> Tensor:
        return _tanh_(_denominator(y))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(cotangent, *ctx.saved_tensors)


class _SigmaAndTanh(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor) -> tuple[Tensor, Tensor]:
        size = y.abs()
        p = _denominator(size)
        return _log_below_two(p).add_(size), _tanh_(p).copysign(y)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(output[1])

    @staticmethod
    def backward(ctx: Any, of_sigma: Tensor, of_tanh: Tensor) -> Tensor:
        (slope,) = ctx.saved_tensors
        return torch.ops.aten.tanh_backward(of_tanh, slope).addcmul(of_sigma, slope)

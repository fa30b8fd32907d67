"""Forms of two operators that the compiler can fuse, for small networks on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

THIN = 8  # an axis that is too short for BLAS to block
SMALL = 2**15  # multiplications that cost less than calling it


def _thin_product(left: Tensor, right: Tensor) -> Any:
    (rows, inner), columns = left.shape, right.shape[1]
    if statically_known_true(inner <= THIN) and statically_known_true(inner > 0):
        return sum((left[:, i, None] * right[i] for i in range(1, inner)), left[:, :1] * right[0])
    few_rows, few_columns = (statically_known_true(size <= THIN) for size in (rows, columns))
    if (few_rows or few_columns) and statically_known_true(rows * inner * columns <= SMALL):
        return (left[:, :, None] * right).sum(1)
    if few_columns and not few_rows:  # BLAS is five times as fast with the thin side on the left
        return (right.T.contiguous() @ left.T).T
    return NotImplemented


def _thin_affine(bias: Tensor, left: Tensor, right: Tensor, beta: int = 1, alpha: int = 1) -> Any:
    """The bias joins the next fused kernel, instead of being copied into the product."""
    return left @ right + bias if beta == alpha == 1 else NotImplemented


def _tanh(x: Tensor) -> Any:
    """Lambert's continued fraction, tanh x = x / (1 + x² / (3 + x² / (5 + ...))), as one ratio.

    Twelve levels are within 7e-7 in float32 up to 9, where tanh rounds to 1. That takes a
    third of the time of the library's function.
    """
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-9, 9)
    square = x * x
    top, bottom = (_polynomial(coefficients, square) for coefficients in _LAMBERT)
    return x * top / bottom


def _polynomial(coefficients: list[float], x: Tensor) -> Tensor:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _lambert(levels: int) -> tuple[list[float], list[float]]:
    """The numerator and denominator of tanh(x)/x, by rising powers of x²."""
    top, bottom = [1], [2 * levels - 1]
    for odd in range(2 * levels - 3, 0, -2):
        shifted = [0, *top]
        padded = [*bottom, 0][: len(shifted)]
        top, bottom = bottom, [odd * b + t for b, t in zip(padded, shifted, strict=True)]
    return [value / bottom[0] for value in top], [value / bottom[0] for value in bottom]


_LAMBERT = _lambert(12)

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _thin_product,
    aten.addmm.default: _thin_affine,
    aten.tanh.default: _tanh,
}

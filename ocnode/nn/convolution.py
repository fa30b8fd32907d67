"""The double symmetric layer on images and volumes, and its normalisations."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.nn.field import Field

PerSample = Literal["layer", "instance", "pixel", "none"]
Normalisation = Literal["layer", "instance", "pixel", "none", "batch"]

EPSILON = 1e-4


class PixelNorm(nn.Module):
    """x / √(Σ_channels x² + ε) + β at each pixel, as in the thesis's released code."""

    def __init__(self, channels: int, axes: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        scale = (x.square().sum(1, keepdim=True) + EPSILON).rsqrt()
        return torch.addcmul(self.bias.view(-1, *[1] * self.axes), x, scale)


class LayerNorm(nn.GroupNorm):
    """Over the channels and pixels of each sample."""

    def forward(self, x: Tensor) -> Tensor:
        # Under vmap, torch's group norm fails on channels that are stored last.
        is_mapped = not torch.compiler.is_compiling() and torch.func.debug_unwrap(x) is not x
        return super().forward(x.contiguous() if is_mapped else x)


# Each is built from the numbers of channels and of spatial axes (4.10).
NORMALISATIONS: dict[str, Callable[[int, int], nn.Module]] = {
    "layer": lambda channels, _: LayerNorm(1, channels, EPSILON),
    "instance": lambda channels, axes: getattr(nn, f"InstanceNorm{axes}d")(
        channels, EPSILON, affine=True
    ),
    "batch": lambda channels, axes: getattr(nn, f"BatchNorm{axes}d")(channels, EPSILON),
    "pixel": PixelNorm,
    "none": lambda *_: nn.Identity(),
}


class DoubleSymmetric(Field):
    """v(z) = −Kᵀ σ(N(Kz)) (4.11) on z of (n, channels, *size), with σ the ReLU.

    K is a convolution three pixels wide. Without N, the Jacobian is negative semi-definite.

    Arguments:
        channels: Those of z.
        axes: 2 for images, 3 for volumes. With 0, z is (n, channels) and K a matrix.
        normalisation: N. It treats each sample alone, so that the field is pure.
        biases: Whether K and Kᵀ each add a bias.
    """

    def __init__(
        self, channels: int, axes: int = 0, normalisation: PerSample = "layer", biases: bool = False
    ) -> None:
        super().__init__()
        if normalisation not in NORMALISATIONS.keys() - {"batch"}:
            raise OcnodeError(f"A field needs a normalisation per sample, not {normalisation}.")
        if normalisation == "instance" and not axes:
            raise OcnodeError("Without spatial axes, instance normalisation would leave nothing.")
        self.kernel = new_kernel(channels, channels, axes)
        self.normalisation = NORMALISATIONS[normalisation](channels, axes)
        self.inner_bias, self.outer_bias = (
            nn.Parameter(torch.zeros(channels)) if biases else None for _ in range(2)
        )

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        features = self.normalisation(convolve(z, self.kernel, self.inner_bias)).relu()
        # The kernel takes the sign, being far smaller than the state.
        return convolve(features, -transposed(self.kernel), self.outer_bias)


def new_kernel(outputs: int, inputs: int, axes: int) -> nn.Parameter:
    if axes not in (0, 2, 3):
        raise OcnodeError(f"A field takes 0, 2 or 3 axes, not {axes}.")
    return nn.Parameter(glorot_(torch.empty(outputs, inputs, *[3] * axes)))


def transposed(kernel: Tensor) -> Tensor:
    """The kernel of the adjoint convolution."""
    return (
        kernel.T if kernel.ndim == 2 else kernel.transpose(0, 1).flip(list(range(2, kernel.ndim)))
    )


def convolve(z: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    if z.ndim != kernel.ndim:
        raise OcnodeError(f"model.field.axes is {kernel.ndim - 2}, and the data has {z.ndim - 2}.")
    if z.ndim == 2:
        return nn.functional.linear(z, kernel, bias)
    if z.ndim == 4:
        return torch.conv2d(z, kernel, bias, padding=1)
    # cuDNN chooses its own algorithm, and half precision has no digit to spare.
    if not z.is_cpu or z.itemsize < 4 or torch.is_autocast_enabled("cpu"):
        return torch.conv3d(z, kernel, bias, padding=1)
    from ocnode.nn.convolution_winograd import convolve_volume  # it loads the compiler

    volume = convolve_volume(z, kernel)
    return volume if bias is None else volume + bias.view(-1, 1, 1, 1)


def glorot_(weight: Tensor) -> Tensor:
    """Fill with Glorot's normal distribution, clipped at two standard deviations."""
    deviation = (2 / (weight[0].numel() + weight[:, 0].numel())) ** 0.5
    with torch.no_grad():
        return weight.normal_().clamp_(-2, 2).mul_(deviation)

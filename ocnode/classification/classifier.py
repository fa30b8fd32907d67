"""The classifier (4.1), for images and for cubes of CT."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.classification.calibration import Calibration
from ocnode.errors import NonFiniteError, OcnodeError
from ocnode.nn import ControlLayers, DoubleSymmetric, Field
from ocnode.nn.convolution import NORMALISATIONS, Normalisation, glorot_
from ocnode.numerics import RK4, Scheme, Solver

MAX_CHANNELS = 2048
AIR, DENSE = -1000, 600  # the window of Hounsfield units that a model sees


class Classifier(nn.Module):
    """f = S ∘ D₂ ∘ P_M ∘ f_M ∘ … ∘ P₁ ∘ f₁ ∘ D₁, where each fᵢ solves an ODE on [0, T].

    D₁ is a convolution. Pᵢ mixes the channels and halves the size; the last averages over all
    pixels. Both normalise and apply a ReLU. D₂ is linear, and S the calibrated softmax.

    Arguments:
        classes: Their names. Of two, the second is the positive one.
        shape: An input's channels and size, in 2-D or 3-D.
        spacing: For CT, a voxel's edge in millimetres. Inputs are then in Hounsfield units.
        field: Builds a control layer from the numbers of channels and of axes.
        widths: The channels of each fᵢ.
        control_layers: The nodes of each fᵢ's weights.
        horizon: T.
        stride: By how much D₁ shrinks each axis.
        normalisation: That of D₁ and Pᵢ.
        scheme: `RK4()` by default.
        steps: The steps of each fᵢ.
        windows: For CT, ranges of Hounsfield units. Each becomes a channel that runs from 0 to 1.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        classes: Sequence[str],
        shape: Sequence[int],
        spacing: float | None = None,
        field: Callable[[int, int], Field] = DoubleSymmetric,
        widths: Sequence[int] = (16, 32, 64),
        control_layers: int = 2,
        horizon: float = 1.0,
        stride: int = 1,
        normalisation: Normalisation = "layer",
        scheme: Scheme | None = None,
        steps: int = 4,
        windows: Sequence[tuple[float, float]] = (),
    ) -> None:
        super().__init__()
        channels, *size = shape
        if not widths or min(*widths, stride) < 1 or max(widths) > MAX_CHANNELS:
            raise OcnodeError(
                "model.widths and model.stride must be positive, as in [16,32] and 2, and no "
                f"width above {MAX_CHANNELS}."
            )
        if min(size) < stride * 2 ** len(widths):
            raise OcnodeError(
                f"A size of {min(size)} is too small to be pooled by {len(widths)} blocks after a "
                f"stride of {stride}. Raise data.size, or lower model.stride or model.widths."
            )
        if windows and (spacing is None or any(low >= high for low, high in windows)):
            raise OcnodeError("model.windows are for CT, each from low to high: [[-1000,-400]].")
        self.windows = [tuple(window) for window in windows]
        self.classes, self.shape, self.spacing = list(classes), tuple(shape), spacing
        self.scheme, self.steps, self.horizon = scheme or RK4(), steps, horizon
        self.normalisation, axes = normalisation, len(size)

        layer = partial(_layer, axes, normalisation)
        inputs = len(windows) or channels
        self.opening = layer(inputs, widths[0], kernel_size=stride + 2, stride=stride, padding=1)
        self.blocks = nn.ModuleList(
            ControlLayers(width, lambda c: field(c, axes), control_layers, horizon)
            for width in widths
        )
        self.mixers = nn.ModuleList(
            layer(*pair, kernel_size=1)
            for pair in zip(widths, [*widths[1:], widths[-1]], strict=True)
        )
        self.pool = getattr(nn, f"AvgPool{axes}d")(2, ceil_mode=True)
        self.readout = nn.Linear(widths[-1], len(classes))
        glorot_(self.readout.weight)
        self.calibration = Calibration(len(classes))
        self.register_buffer("mean", torch.zeros(channels, *[1] * axes))
        self.register_buffer("deviation", torch.ones(channels, *[1] * axes))

    @property
    def threshold(self) -> float:
        """Of two classes, the probability from which a sample is flagged as positive."""
        return float(self.calibration.threshold)

    @property
    def odes(self) -> list[ControlLayers]:
        return cast(list[ControlLayers], list(self.blocks))

    def fit_scaling(self, images: Tensor) -> None:
        """Standardise each channel as in these training images."""
        deviation, mean = torch.std_mean(self._windowed(images).transpose(0, 1).flatten(1), dim=1)
        self.mean.copy_(mean.view_as(self.mean))
        self.deviation.copy_(deviation.where(deviation > 0, 1).view_as(self.mean))

    def refine(self, control_layers: int | None = None, steps: int | None = None) -> Classifier:
        """Take more control layers or steps, in place. Make any optimiser anew afterwards."""
        for block in self.odes:
            block.refine(control_layers or len(block.layers))
        self.steps = steps or self.steps
        return self

    def scaled(self, images: Tensor) -> Tensor:
        images = images.to(self.mean.dtype)
        if not self.windows:
            return (self._windowed(images) - self.mean) / self.deviation
        ramps = [(images[:, 0].clamp(low, high) - low) / (high - low) for low, high in self.windows]
        return torch.stack(ramps, -1).movedim(-1, 1)

    def forward(self, images: Tensor, solver: Solver | None = None) -> Tensor:
        """Uncalibrated logits, (n, classes), of floats (n, *shape): in [0, 1], or Hounsfield."""
        solver = solver or Solver(self.scheme, self.steps)
        layout = torch.channels_last if images.ndim == 4 else torch.channels_last_3d
        z = self.opening(self.scaled(images).to(memory_format=layout))
        for place, (block, mixer) in enumerate(zip(self.odes, self.mixers, strict=True)):
            # Under autocast, the state is still summed in the precision of the weights.
            z = (self.pool(z) if place else z).to(self.mean.dtype, memory_format=layout)
            z = mixer(_flow(block, z, solver))
        return self.readout(z.mean(list(range(2, z.ndim))))

    @property
    def block_size(self) -> int:
        """How many samples to score at once, in bounded memory."""
        first = self.opening.convolution
        floats = first.out_channels * prod(self.shape[1:]) // prod(first.stride)
        return max(1, _floats(self.mean) // floats)

    @torch.no_grad()
    def logits(self, images: Tensor, solver: Solver | None = None) -> Tensor:
        """`forward` without gradients, in bounded memory."""
        blocks = images.split(self.block_size)
        logits = torch.cat([self(block.to(self.mean.device), solver) for block in blocks])
        if not logits.isfinite().all():
            raise NonFiniteError("The classifier's scores are not finite. Try more model.steps.")
        return logits

    def predict_proba(self, images: Any) -> Tensor:
        """Calibrated probabilities, (n, classes), of a tensor or array (n, *shape).

        A single channel's axis may be left out. Pictures are integers from 0 to 255, uint16, or
        floats from 0 to 1. CT is in Hounsfield units, along R, A and S at the model's `spacing`.
        """
        images = images if isinstance(images, Tensor) else np.asarray(images)
        if self.shape[0] == 1 and images.shape[1:] == self.shape[1:]:
            images = images[:, None]
        if images.shape[1:] != self.shape:
            raise OcnodeError(
                f"The model takes images of shape (n, {', '.join(map(str, self.shape))}), "
                f"channels first, not {tuple(images.shape)}."
            )
        probabilities = self.mean.new_empty(len(images), len(self.classes))
        for start in range(0, len(images), self.block_size):
            block = slice(start, start + self.block_size)
            probabilities[block] = self.calibration(self.logits(self._checked(images[block])))
        return probabilities

    def _checked(self, images: Tensor | np.ndarray) -> Tensor:
        images = images if isinstance(images, Tensor) else torch.from_numpy(np.array(images))
        if self.spacing is None:
            images = unit_pixels(images)
            if not ((images >= 0) & (images <= 1)).all():
                raise OcnodeError("Pixels must be integers from 0 to 255, or floats from 0 to 1.")
        if not images.isfinite().all():
            raise OcnodeError("The images hold values that are not finite.")
        return images

    def _windowed(self, images: Tensor) -> Tensor:
        return images if self.spacing is None else images.clamp(AIR, DENSE)


def unit_pixels(images: Tensor) -> Tensor:
    """Pixels of 8 or 16 bits as floats from 0 to 1."""
    if images.is_floating_point():
        return images
    return images.float() / (65535 if images.dtype == torch.uint16 else 255)


def _flow(block: ControlLayers, z: Tensor, solver: Solver) -> Tensor:
    """z(T). A large batch is solved in parts, so that recomputing holds one part's stages."""
    times, weights = solver.grid(z, 0.0, block.horizon), block.weights()
    parts = z.chunk(-(-z.numel() // _floats(z)))
    ends = [solver.solve(block.velocity, part, weights, times).states[-1] for part in parts]
    return torch.cat(ends) if len(ends) > 1 else ends[0]


def _floats(like: Tensor) -> int:
    """The size of the states that are worked on at once. On a CPU they stay in the cache."""
    return 2**19 if like.is_cpu else 2**26


def _layer(axes: int, normalisation: str, inputs: int, outputs: int, **sizes: int) -> Any:
    convolution = getattr(nn, f"Conv{axes}d")(inputs, outputs, **sizes)
    glorot_(convolution.weight)
    nn.init.zeros_(convolution.bias)
    normalise = NORMALISATIONS[normalisation](outputs, axes)
    return nn.Sequential(
        OrderedDict(convolution=convolution, normalisation=normalise, activation=nn.ReLU())
    )

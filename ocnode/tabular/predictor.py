"""The basic problem of deep learning as optimal control (3.4), on the rows of a table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.errors import NonFiniteError, OcnodeError
from ocnode.nn import MLP, ControlLayers, Field
from ocnode.nn.context import Context, Levels, has_names
from ocnode.numerics import Euler, Scheme, Solver

MAX_WIDTH = 4096
BLOCK_FLOATS = 2**18
NORMAL_RANGE = 4.65  # standard deviations between the 1st and 99th percentiles


class Predictor(nn.Module):
    """y = g(z(T)), where dz/dt = v(z; θ(t)), z(0) is made from the inputs, and g is linear.

    Numbers are centred and scaled, and far ones drawn in by an asinh. A category becomes one
    feature for each level. Methods take a frame or a mapping of columns, or an array in the order
    of `columns`.

    Arguments:
        inputs: For each column, its categories, or None if it holds numbers.
        classes: Those of the target. With none, it is a number.
        field: Builds a control layer from the size of z.
        width: The size of z(0), which is linear in the features.
        augment: If set, z(0) is instead the features themselves, and this many zeros.
        control_layers: The nodes of θ.
        horizon: T.
        scheme: `Euler()` by default.
    """

    centre: Tensor  # of a target that is a number
    spread: Tensor

    def __init__(
        self,
        inputs: Levels,
        classes: Sequence[str] | None = None,
        field: Callable[[int], Field] = MLP,
        width: int = 128,
        augment: int | None = None,
        control_layers: int = 3,
        horizon: float = 1.0,
        scheme: Scheme | None = None,
        steps: int = 4,
    ) -> None:
        super().__init__()
        if not (1 <= width <= MAX_WIDTH and 0 <= (augment or 0) <= MAX_WIDTH):
            raise OcnodeError(f"model.width must be 1 to {MAX_WIDTH}, model.augment 0 to as many.")
        self.inputs, self.columns = Context(inputs), list(inputs)
        self.classes, self.scheme, self.steps = list(classes or ()), scheme or Euler(), steps
        self.width = width if augment is None else self.inputs.size + augment
        self.opening: nn.Module = nn.Linear(self.inputs.size, width)
        if augment is not None:
            self.opening = nn.ZeroPad1d((0, augment))
        self.block = ControlLayers(self.width, field, control_layers, horizon)
        self.readout = nn.Linear(self.width, len(self.classes) or 1)
        for name, value in (("centre", 0.0), ("spread", 1.0)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))

    def predict(self, x: Any) -> Tensor:
        """The target in its own units, or the index of the likeliest of `classes`: (n)."""
        outputs = self.outputs(self._codes(x))
        return outputs.argmax(1) if self.classes else outputs[:, 0]

    def predict_proba(self, x: Any) -> Tensor:
        """The probability of each of `classes`, (n, classes)."""
        if not self.classes:
            raise OcnodeError("This model's target is a number, so use `predict`.")
        return self.outputs(self._codes(x)).softmax(1)

    def fit_scaling(self, codes: Tensor, target: Tensor) -> None:
        """Take the scales from training rows, in a way that no few outliers can sway."""
        quantiles = np.quantile(codes.double().numpy(force=True), (0, 0.01, 0.5, 0.99, 1), axis=0)
        least, low, median, high, most = torch.from_numpy(quantiles)
        spread = torch.where(high > low, (high - low) / NORMAL_RANGE, most - least)
        self.inputs.mean.copy_(median)
        self.inputs.spread.copy_(spread.where(spread > 0, 1))
        if not self.classes:
            self.centre.copy_(target.mean())
            self.spread.fill_(target.std().item() or 1)

    def forward(self, codes: Tensor, solver: Solver | None = None) -> Tensor:
        """Logits (n, classes), or the standardised target (n, 1), of the inputs' codes."""
        solver, dtype = solver or Solver(self.scheme, self.steps), self.readout.weight.dtype
        z = self.opening(_drawn_in(self.inputs(codes).to(dtype))).to(dtype)
        times = solver.grid(z, 0.0, self.block.horizon)
        solution = solver.solve(self.block.velocity, z, self.block.weights(), times)
        return self.readout(solution.states[-1])

    @torch.no_grad()
    def outputs(self, codes: Tensor, solver: Solver | None = None) -> Tensor:
        """`forward` in bounded memory, as float64, with a number in the target's units."""
        floats = BLOCK_FLOATS if self.centre.is_cpu else 2**8 * BLOCK_FLOATS
        blocks = codes.split(max(floats // self.width, 64))
        outputs = torch.cat([self(block, solver) for block in blocks]).double()
        if not outputs.isfinite().all():
            raise NonFiniteError("The predictions are not finite. Try more model.steps.")
        return self.centre + self.spread * outputs

    def _codes(self, x: Any) -> Tensor:
        if not has_names(x, self.columns):
            x = self.inputs.named(x)
        if missing := [name for name in self.columns if name not in x]:
            raise OcnodeError(f"The table lacks the model's columns {missing}.")
        return self.inputs.codes(x, None)


def _drawn_in(x: Tensor) -> Tensor:
    """2 asinh(x / 2), in operations that a CPU has vector forms of."""
    size = (x / 2).abs().clamp(max=1e18)
    return 2 * (size + (size.square() + 1).sqrt()).log().copysign(x)

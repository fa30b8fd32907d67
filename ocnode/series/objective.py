"""Multiple shooting: the error of many short simulations, solved side by side."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ocnode.errors import OcnodeError
from ocnode.numerics import Solver
from ocnode.numerics.types import Costs
from ocnode.series.records import Records, Windows
from ocnode.series.simulator import Simulator

OUTLIER = 2.0  # standard deviations of a state, beyond which an error counts linearly
FIRST_WINDOW = 4


@dataclass
class ShootingLoss:
    """E · (1 + λR), where E is the mean squared error (3.2) over the windows' observed cells.

    Each window begins at a state inferred from its own first rows, so a step's cost and the growth
    of its gradient do not depend on the length of the record. R is the size of the weights of
    the network and of the first guess. As a factor, it holds a noisy fit back more than an exact
    one, as a prior does.

    Args:
        window: The observed rows that are scored in a window. Unset, it follows from how fast the
            states move.
        growth: The share of the budget over which windows grow to that length.
        prior: λ times the number of independent windows in the training records.
        reduction: With "sum", E is the plain sum of squares in a window, as in the thesis.
    """

    window: int | None = None
    growth: float = 0.5
    prior: float = 1.0
    reduction: Literal["mean", "sum"] = "mean"

    def __post_init__(self) -> None:
        if self.window is not None and self.window < 1:
            raise OcnodeError(f"model.loss.window must be at least 1, not {self.window}.")
        if not 0 <= self.growth <= 1 or self.prior < 0:
            raise OcnodeError("model.loss.growth must be from 0 to 1, and its prior at least 0.")

    def length(self, model: Simulator, records: Records, used: float = 1.0) -> int:
        """The scored rows of a window when the share `used` of the budget is spent."""
        longest = int(records.observed_offsets.diff().max())
        full = self.window or (int(model.scales.horizon) if model.restarts else longest)
        full, grown = min(full, longest), min(used / self.growth, 1) if self.growth else 1
        return round(min(FIRST_WINDOW, full) ** (1 - grown) * full**grown)

    def windows(self, model: Simulator, records: Records, centres: Tensor, used: float) -> Windows:
        """A window around each of the observed rows `centres`."""
        length = model.history + self.length(model, records, used)
        # Without a history to infer hidden states from, only a series' own beginning will do.
        reach = length if model.restarts else 2 * len(records.observed)
        return records.window(records.starts_around(centres, reach), length)

    def __call__(self, model: Simulator, solver: Solver, windows: Windows, count: float) -> Costs:
        """`loss` and the mean squared `error`, given the `count` of independent windows."""
        _, errors, scored = model.run(windows, solver)
        cells = scored.sum((1, 2)).clamp(min=1)
        squares = errors.square().sum((1, 2))
        if self.reduction == "sum":
            loss = squares.mean()
        else:
            beyond = (errors.abs() - OUTLIER).relu().square().sum((1, 2))
            loss = ((squares - beyond) / cells).mean()
        loss = loss * (1 + self.prior / count * _size(model))
        return {"loss": loss, "error": (squares / cells).mean()}


def _size(model: Simulator) -> Tensor:
    network = model.law.field.parameters() if model.law.field else ()
    matrices = [model.observer.guess[:, :-1], *(x for x in network if x.ndim > 1)]
    return torch.stack([x.square().sum() for x in matrices]).sum()

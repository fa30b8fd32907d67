"""Gathering what a model said of each held-out sample."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Outputs(Metric):
    """The outputs of a split's samples, in its order, whichever rank scored them."""

    outputs: Tensor
    scored: Tensor

    def __init__(self, samples: int, size: int) -> None:
        super().__init__()
        self.add_state("outputs", torch.zeros(samples, size, dtype=torch.float64), "sum")
        self.add_state("scored", torch.zeros(samples), "sum")

    def update(self, places: Tensor, outputs: Tensor) -> None:
        self.outputs[places], self.scored[places] = outputs.double(), 1

    def compute(self) -> tuple[Tensor, Tensor]:
        """The places and outputs of the scored samples: all, unless the trainer limits batches."""
        return self.scored.cpu().nonzero()[:, 0], self.outputs[self.scored > 0].cpu()

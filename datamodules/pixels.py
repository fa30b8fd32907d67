"""MNIST as a table, with a column for each pixel."""

from math import prod

import torch
from torch import Tensor

from ocnode.datamodules.image_archives import MNIST


class Pixels(MNIST):
    """The digits for a dense network: rows of the pixels, and then the class."""

    def load(self) -> None:
        super().load()
        pixels = [f"pixel{index}" for index in range(prod(self.description["shape"]))]
        target = {"target": "class", "context": {"class": self.description["classes"]}}
        self.description |= {"columns": pixels, **target}

    def fetch(  # type: ignore[override]
        self, split: str, indices: Tensor, share: slice, seed: int
    ) -> tuple[Tensor, Tensor]:
        images, labels, places = super().fetch(split, indices, share, seed)
        return torch.cat([images.flatten(1), labels[:, None]], 1), places

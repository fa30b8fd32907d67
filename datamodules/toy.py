"""Endless fresh samples of a two-dimensional toy density."""

import numpy as np
import torch
from torch import Tensor

from ocnode.datamodules.table import Table
from ocnode.datamodules.toys import TOYS
from ocnode.errors import OcnodeError
from ocnode.training.batches import derive_seed


class Toy(Table):
    """A toy density in the columns x and y.

    Args:
        name: The density.
        rows: The rows held out for validation, for testing, and to fit the scaling.
        path: A table of points, for `test` and `predict`.
        batch_size: Samples in a training step, on all devices together.
        num_workers: Processes that draw batches.
    """

    BATCHES_PER_EPOCH = 100

    def __init__(
        self,
        name: str,
        rows: int = 10_000,
        path: str | None = None,
        batch_size: int = 512,
        num_workers: int = 0,
    ) -> None:
        super().__init__(path, batch_size=batch_size, num_workers=num_workers)
        if name not in TOYS:
            raise OcnodeError(f"There is no toy named {name}. Choose from {', '.join(TOYS)}.")
        if rows < 10:
            raise OcnodeError(f"data.rows must be at least 10, not {rows}.")
        self.toy, self.rows = name, rows

    def fingerprint(self) -> str:
        return super().fingerprint() if self.path else f"toy:{self.toy}"

    def load(self) -> None:
        if self.path:
            raise OcnodeError("A toy draws its own data. Fit a table with --preset density.")
        names = ("train", "val", "test")
        self.splits = {name: self._draw(self.rows, derive_seed(name)) for name in names}
        self.description = {"columns": ["x", "y"]}

    def size(self, split: str) -> int:
        return self.BATCHES_PER_EPOCH * self.batch_size if split == "train" else super().size(split)

    def fetch(self, split: str, indices: Tensor, share: slice, seed: int) -> Tensor:
        if split != "train":
            return super().fetch(split, indices, share, seed)
        return self._draw(len(indices), seed)[share]

    def _draw(self, n: int, seed: int) -> Tensor:
        return torch.from_numpy(TOYS[self.toy](n, np.random.default_rng(seed)))

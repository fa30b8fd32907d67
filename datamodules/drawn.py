"""Data that is drawn afresh for each training step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocnode.datamodules.table import Table
from ocnode.errors import OcnodeError
from ocnode.training.batches import derive_seed

MAX_ROWS = 20_000_000


class Drawn(Table):
    """Endless training rows, and fixed ones in `splits`. New data may still be a table.

    The fixed training rows serve only to fit the scaling and the base.
    """

    BATCHES_PER_EPOCH = 100
    divides_rows = False

    def __init__(self, path: str | None, resample_every: int, **kwargs: Any) -> None:
        super().__init__(path, **kwargs)
        if resample_every < 1:
            raise OcnodeError(f"data.resample_every must be at least 1, not {resample_every}.")
        check_counts(batch=self.batch_size)
        self.steps_per_draw = resample_every

    def draw(self, split: str, n: int, rng: np.random.Generator) -> np.ndarray:
        """n rows, (n, d), from the source of that split."""
        raise NotImplementedError

    def fix_splits(self, **counts: int) -> None:
        """Draw that many rows for each split, the same whatever the run's seed."""
        check_counts(**counts)
        self.splits = {name: self.drawn(name, n, derive_seed(name)) for name, n in counts.items()}

    def size(self, split: str) -> int:
        return self.BATCHES_PER_EPOCH * self.batch_size if split == "train" else super().size(split)

    def fetch(self, split: str, indices: Tensor, share: slice, seed: int) -> Tensor:
        if split != "train":
            return super().fetch(split, indices, share, seed)
        return self.drawn(split, len(indices), seed)[share]

    def drawn(self, split: str, n: int, seed: int) -> Tensor:
        return torch.from_numpy(self.draw(split, n, np.random.default_rng(seed)))


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if count > MAX_ROWS:
            raise OcnodeError(f"{count:,} {name} rows can't be drawn: the limit is {MAX_ROWS:,}.")

"""Endless fresh samples of a two-dimensional toy density."""

import numpy as np

from ocnode.datamodules.drawn import Drawn
from ocnode.datamodules.toys import TOYS
from ocnode.errors import OcnodeError

FITTED = 20  # times the held-out rows; the base of a sharp density needs many


class Toy(Drawn):
    """A toy density in the columns x and y.

    Args:
        name: The density.
        rows: The rows held out for validation, and for testing.
        path: A table of points, for `test` and `predict`.
        batch_size: Samples in a training step, on all devices together.
        num_workers: Processes that draw batches.
        resample_every: Steps that share one batch.
    """

    def __init__(
        self,
        name: str,
        rows: int = 10_000,
        path: str | None = None,
        batch_size: int = 512,
        num_workers: int = 0,
        resample_every: int = 1,
    ) -> None:
        super().__init__(path, resample_every, batch_size=batch_size, num_workers=num_workers)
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
        self.fix_splits(train=FITTED * self.rows, val=self.rows, test=self.rows)
        self.description = {"columns": ["x", "y"]}

    def draw(self, split: str, n: int, rng: np.random.Generator) -> np.ndarray:
        return TOYS[self.toy](n, rng)

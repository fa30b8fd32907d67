"""Known time series: the thesis's spiral, and two benchmarks in the layout of their archives."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from ocnode.datamodules.recordings import Recordings
from ocnode.errors import OcnodeError
from ocnode.numerics import integrate
from ocnode.tables import find_columns


def spiral(times: Any) -> torch.Tensor:
    """The solution of dy/dt = Bᵀy³ from (2, 0) (3.1), as (k, 2), to about 1e-9."""
    B = torch.tensor([[-0.1, 2], [-2, -0.1]], dtype=torch.float64)
    return integrate(lambda t, y: y**3 @ B, B.new_tensor([2, 0]), times, steps=1500)


class Spiral(Recordings):
    """Equally spaced points of the spiral on [0, 1.5]. As a test, it goes on to t = 6.

    Args:
        points: How many there are on [0, 1.5].
    """

    def __init__(self, points: int = 30, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 2 <= points <= 10_000:
            raise OcnodeError(f"data.points must be from 2 to 10,000, not {points}.")
        self.points = points

    @property
    def file(self) -> Path:
        return super().file if self.path else Path("the spiral")

    def fingerprint(self) -> str:
        return super().fingerprint() if self.path else "spiral"

    def read(self) -> pd.DataFrame:
        if self.path:
            return super().read()
        parts = []
        for split, end, points in (("train", 1.5, self.points), ("test", 6, 4 * self.points)):
            times = np.linspace(0, end, points)
            x, y = spiral(times).T.numpy()
            parts.append(
                pd.DataFrame({"record": split, "split": split, "t": times, "x": x, "y": y})
            )
        return pd.concat(parts, ignore_index=True)


class CascadedTanks(Recordings):
    """dataBenchmark.csv, whose estimation and test records stand side by side, as u and y."""

    def read(self) -> pd.DataFrame:
        frame = super().read()
        if "u" in frame.columns:  # new data, in the model's own columns
            return frame
        records = []
        for record, split, suffix in (("estimation", "train", "Est"), ("test", "test", "Val")):
            u, y = find_columns(frame, [f"u{suffix}", f"y{suffix}"], self.file)
            columns = {"record": record, "split": split, "u": frame[u], "y": frame[y]}
            records.append(pd.DataFrame(columns))
        return pd.concat(records)


class Silverbox(Recordings):
    """SNLS80mV.csv, with the benchmark's own split. Any shorter file is taken as it is.

    Args:
        record: The test record: the end of the multisine, or the arrow, which leaves its range.
    """

    free_in_evaluation = (*Recordings.free_in_evaluation, "data.record")
    ROWS = 131_072

    def __init__(self, record: Literal["multisine", "arrow"] = "multisine", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.record = record

    def read(self) -> pd.DataFrame:
        frame = super().read()
        if len(frame) != self.ROWS:
            return frame
        first, end = 40_650, 127_400
        cut = first + int(0.75 * (end - first))
        test = frame.iloc[cut:end] if self.record == "multisine" else frame.iloc[100:40_575]
        train = frame.iloc[first:cut].assign(record="estimation", split="train")
        return pd.concat([train, test.assign(record=self.record, split="test")])

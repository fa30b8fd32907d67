"""Keeping the rows that saved weights learnt from out of those that they are scored on."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ocnode.datamodules.splits import TEST, hash_rows

SPLITS = ("train", "val", "test")


def exposure(splits: dict[str, Tensor], earlier: pd.DataFrame | None = None) -> pd.DataFrame:
    """A hash of each `row` that was trained or validated on, with the first `part` that it had.

    Values that lie in several parts are common ones, whose rows count as separate observations.
    """
    hashes = [np.unique(_hashes(splits[name])) for name in SPLITS]
    parts = np.repeat(np.arange(len(SPLITS), dtype=np.int8), list(map(len, hashes)))
    table = pd.DataFrame({"row": np.concatenate(hashes), "part": parts})
    table = table[~table["row"].duplicated(keep=False) & (table["part"] < TEST)]
    if earlier is None:
        return table
    return pd.concat([table, earlier]).sort_values("part", kind="stable").drop_duplicates("row")


def recorded(file: Path) -> pd.DataFrame | None:
    return pd.read_parquet(file) if file.is_file() else None


def earlier_parts(rows: Tensor, earlier: pd.DataFrame) -> Tensor:
    """The part that each row had, and TEST for those that the weights never saw."""
    places = pd.Index(earlier["row"]).get_indexer(_hashes(rows))
    return torch.from_numpy(np.append(earlier["part"].to_numpy(), np.int8(TEST))[places])


def _hashes(rows: Tensor) -> np.ndarray:
    return hash_rows(rows.numpy()).view(np.int64)

"""The arrays on which densities are compared, each with a column `split`."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from published import published_flow

from ocnode.datamodules.patches import Patches
from ocnode.datamodules.splits import PARTS
from ocnode.datamodules.table import Table
from ocnode.flows.lattice import Lattice
from ocnode.tables import numeric_values, read_table
from ocnode.training.batches import seeded

Parts = list[torch.Tensor]


def casp(shared: Path) -> Parts:
    data = Table(str(shared / "data/tabular/CASP.csv"), exclude="FA_ENPR")
    data.load()
    return _dequantised(list(data.splits.values()))


def power(shared: Path) -> Parts:
    """Of every ten days, the fifth validates and the ninth tests."""
    frame = read_table(file := shared / "data/power_raw/household_power_consumption.txt").dropna()
    values = torch.from_numpy(numeric_values(frame, frame.columns[2:], file))
    day = pd.factorize(frame["Date"])[0] % 10
    return _dequantised([values[~np.isin(day, (4, 8))], values[day == 4], values[day == 8]])


def patches(shared: Path) -> Parts:
    data = Patches(str(shared / "data/bsds300"), scaling_rows=500_000)
    data.load()
    return list(data.splits.values())


def miniboone(shared: Path, rows: int = 40_000) -> Parts:
    """Samples of the published model."""
    model = published_flow(np.load(shared / "golden/miniboone_weights.npz"), torch.float32)
    sizes = [rows, rows // 20, rows // 5]
    return list(model.sample(sum(sizes), seeded("miniboone")).split(sizes))


def events(shared: Path) -> Parts:
    """MINIBOONE's real validation and test rows, on which no default was chosen."""
    rows = np.concatenate([np.load(shared / f"data/miniboone/{x}.npy") for x in ("val", "test")])
    rows = torch.from_numpy(rows).double()[torch.randperm(len(rows), generator=seeded("events"))]
    return list(rows.tensor_split([len(rows) - 2000, len(rows) - 1300]))


TABLES = {make.__name__: make for make in (casp, power, patches, miniboone, events)}


def as_frame(parts: Parts) -> pd.DataFrame:
    """With as many validation rows as the preset scores, so that all methods see the same."""
    parts = [parts[0], parts[1][torch.randperm(len(parts[1]), generator=seeded())[:2000]], parts[2]]
    labels = np.repeat(PARTS, [len(part) for part in parts])
    return pd.DataFrame(torch.cat(parts).numpy()).add_prefix("x").assign(split=labels)


def _dequantised(parts: Parts) -> Parts:
    lattice, generator = Lattice(parts[0].shape[1]), seeded("cells")
    lattice.fit(parts[0])
    draws = (torch.rand(x.shape, generator=generator, dtype=x.dtype) for x in parts)
    return [lattice.dequantise(x, uniform) for x, uniform in zip(parts, draws, strict=True)]

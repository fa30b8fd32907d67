"""Miniatures of the benchmarks for densities, in their own layouts."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image


def write_photographs(folder, train=11, test=2):
    """Noise, upright and on its side."""
    rng = np.random.default_rng(0)
    for part, count in (("train", train), ("test", test)):
        Path(folder, "images", part).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(256, size=(24, 16, 3) if number % 2 else (16, 24, 3), dtype="u1")
            Image.fromarray(pixels).save(Path(folder, "images", part, f"{number:02}.jpg"))


def gas_frame():
    """What gas.pickle holds. Like the archive's file, it is older than pandas 1 and Python 3.

    pandas 0.20.3 wrote it under Python 2.7. S1 and S3 return as S9 and S10, and S2 negated as S8.
    """
    rows = np.random.RandomState(0).normal(size=(50, 13))
    rows[:, [11, 12, 10]] += rows[:, [3, 5, 4]] * [20, 20, -20]
    frame = pd.DataFrame(rows, columns=["Time", "Meth", "Eth", *(f"S{i}" for i in range(1, 11))])
    return frame.astype({"Eth": int})


def write_maf(folder):
    """The unpacked archive."""
    rng, root = np.random.default_rng(0), Path(folder, "data")
    for name in ("power", "gas", "hepmass", "miniboone", "BSDS300"):
        (root / name).mkdir(parents=True)
    np.save(root / "power/data.npy", rng.integers(50, size=(119, 8)) / 10)
    shutil.copy(Path(__file__).with_name("gas.pickle"), root / "gas/ethylene_CO.pickle")
    np.save(root / "miniboone/data.npy", rng.normal(3, 2, size=(119, 43)))
    with h5py.File(root / "BSDS300/BSDS300.hdf5", "w") as file:
        for key, count in (("train", 100), ("validation", 5), ("test", 7)):
            file[key] = rng.normal(0, 0.09, size=(count, 63))

    for part, count in (("train", 130), ("test", 20)):
        features = rng.normal(3, 2, size=(count, 27))
        features[:12, [5, 9, 13, 17, 21, 25]] = -9  # six signal events at the minimum
        features[:10, 0], features[:, 1] = -9, features[:, 1].clip(max=4)  # five; at the maximum
        frame = pd.DataFrame(features).add_prefix("f")
        frame.insert(0, "# label", np.arange(count) % 2.0)
        frame = frame.assign(mass=np.nan) if part == "test" else frame
        frame.to_csv(root / f"hepmass/1000_{part}.csv", index=False)


WRITERS = {"photographs": write_photographs, "maf": write_maf}

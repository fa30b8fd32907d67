"""POWER, GAS, HEPMASS, MINIBOONE and BSDS300, prepared as in the MAF paper."""

import pickle
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from ocnode.datamodules.folders import cache_folder, content_digest
from ocnode.datamodules.maf_archive import unpacked
from ocnode.datamodules.pickles import pickled_columns
from ocnode.datamodules.table import Table
from ocnode.errors import OcnodeError, notify

MAX_VALUES = 2**28  # in one array; the largest that was published has 63 million
Parts = tuple[np.ndarray, np.ndarray, np.ndarray]  # training, validation and test rows


class Benchmark(Table):
    """A data set of the MAF archive, in the units of published likelihoods, as columns x0, x1, ...

    Args:
        path: A folder with the archive, packed or not. Unset, it is downloaded to the cache. For
            `test` and `predict`, also a table of rows that are already prepared.
        validation_rows: At most this many validation rows are scored. Unset, all are.
        batch_size: Rows in a training step, on all devices together.
        num_workers: Processes that fetch batches.
    """

    divides_rows = False
    members: ClassVar[tuple[str, ...]]  # its files in the archive
    dimension: ClassVar[int]
    published: ClassVar[tuple[int, int, int]]  # the sizes of the parts

    def __init__(
        self,
        path: str | None = None,
        validation_rows: int | None = None,
        batch_size: int = 512,
        num_workers: int = 0,
    ) -> None:
        super().__init__(path, batch_size=batch_size, num_workers=num_workers)
        if validation_rows is not None and validation_rows < 1:
            raise OcnodeError(f"data.validation_rows must be at least 1, not {validation_rows}.")
        self.most_validated = validation_rows

    def prepared(self, *files: Path) -> Parts:
        raise NotImplementedError

    def fingerprint(self) -> str:
        return f"sha256:{content_digest([self.file] if self.names_file else self._files())}"

    def load(self) -> None:
        train, val, test = self._checked(files := self._files())
        if (sizes := (len(train), len(val), len(test))) != self.published:
            notify(
                f"{files[0].parent} gives {sizes} training, validation and test rows, not the "
                f"published {self.published}, so likelihoods are not comparable. Is it complete?"
            )
        if self.most_validated and len(val) > self.most_validated:
            notify(
                f"Validation scores {self.most_validated} of its {len(val)} rows, evenly spaced "
                "(data.validation_rows)."
            )
            val = val[np.linspace(0, len(val) - 1, self.most_validated).astype(int)]
        parts = {"train": train, "val": val, "test": test}
        self.splits = {name: torch.from_numpy(rows) for name, rows in parts.items()}
        self.description = {"columns": [f"x{index}" for index in range(self.dimension)]}

    def load_new(self, split: str) -> None:
        if self.names_file or split == "predict":
            return super().load_new(split)
        self.load()

    def _files(self) -> list[Path]:
        if self.names_file:
            raise OcnodeError(
                f"{self.path} is a file. To train, name the folder that holds {self.members[0]} or "
                "the packed archive, or fit a table of your own with --preset density."
            )
        folder = Path(self.path) if self.path else cache_folder() / "maf"
        return unpacked(self.members, folder, may_download=not self.path)

    def _checked(self, files: list[Path]) -> list[np.ndarray]:
        """In float32, in which the published flows were trained."""
        try:
            with np.errstate(all="ignore"):  # reported below
                parts = [np.ascontiguousarray(rows, np.float32) for rows in self.prepared(*files)]
            for rows in parts:
                if rows.shape[1:] != (self.dimension,) or not len(rows):
                    raise ValueError(
                        f"a part has the shape {rows.shape}, not (n, {self.dimension})"
                    )
                if not np.isfinite(rows).all():
                    raise ValueError("it holds a blank, an infinity or a constant column")
        except (OSError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
            raise OcnodeError(
                f"{' or '.join(map(str, files))} is damaged, or is not the MAF archive's file: "
                f"{str(error).rstrip('.')}. Delete it, and unpack the archive anew."
            ) from error
        return parts


class Power(Benchmark):
    """Household electric power, shuffled and dequantised once by the MAF paper's random numbers."""

    members, dimension = ("power/data.npy",), 6
    published = 1_659_917, 184_435, 204_928

    def prepared(self, *files: Path) -> Parts:
        rows, rng = _array(files[0], columns=8), np.random.RandomState(42)
        rows = rows[np.ix_(rng.permutation(len(rows)), np.delete(np.arange(8), [1, 3]))]
        rows[:, 1] += 0.01 * rng.rand(len(rows))
        rows[:, 0] += 0.001 * rng.rand(len(rows))
        rows[:, 2:5] += rng.rand(len(rows), 3)
        return _split_and_standardised(rows)


class Gas(Benchmark):
    """Gas sensors, less each that correlates by more than 0.98 with a later one."""

    members, dimension = ("gas/ethylene_CO.pickle",), 8
    published = 852_174, 94_685, 105_206

    def prepared(self, *files: Path) -> Parts:
        columns = pickled_columns(files[0])
        sensors = np.array([columns[x] for x in columns if x not in ("Meth", "Eth", "Time")], float)
        del columns
        # The same as dropping the first correlated column until none is left.
        rows = sensors[~np.triu(np.corrcoef(sensors) > 0.98, 1).any(axis=1)].T
        _standardise(rows, by=rows, ddof=1)
        rest, test = _last_tenth(rows)
        return *_last_tenth(rest), test


class Hepmass(Benchmark):
    """The signal events at mass 1000, less the features that pile up at their minimum."""

    members, dimension = ("hepmass/1000_train.csv", "hepmass/1000_test.csv"), 21
    published = 315_123, 35_013, 174_987

    def prepared(self, *files: Path) -> Parts:
        rows, test = _signal(files[0]), _signal(files[1])[:, :-1]
        if rows.shape[1] != test.shape[1]:
            raise ValueError("the test file must have one column more than the training file")
        kept = (rows == rows.min(axis=0)).sum(axis=0) <= 5
        rows, test = rows[:, kept], test[:, kept]
        _standardise(rows, test, by=rows, ddof=1)
        return *_last_tenth(rows), test


class Miniboone(Benchmark):
    """The electron neutrinos of MiniBooNE."""

    members, dimension = ("miniboone/data.npy",), 43
    published = 29_556, 3_284, 3_648

    def prepared(self, *files: Path) -> Parts:
        return _split_and_standardised(_array(files[0], self.dimension))


class BSDS300(Benchmark):
    """The published 8 × 8 patches of BSDS300, unchanged."""

    members, dimension = ("BSDS300/BSDS300.hdf5",), 63
    published = 1_000_000, 50_000, 250_000

    def prepared(self, *files: Path) -> Parts:
        import h5py

        with h5py.File(files[0]) as file:
            keys = ("train", "validation", "test")
            if max(file[key].size for key in keys) > MAX_VALUES:
                raise ValueError(f"an array has over {MAX_VALUES:,} values")
            train, val, test = (file[key].astype(np.float32)[:] for key in keys)
        return train, val, test


def _array(file: Path, columns: int) -> np.ndarray:
    rows = np.lib.format.open_memmap(file, "r")  # which takes no header at its word
    if rows.shape[1:] != (columns,):
        raise ValueError(f"its shape is {rows.shape}, not (n, {columns})")
    return np.array(rows, float)


def _signal(file: Path) -> np.ndarray:
    """The rows labelled 1 in the first column, without it."""
    with pd.read_csv(file, index_col=False, dtype=float, chunksize=100_000) as chunks:
        blocks = (chunk.to_numpy() for chunk in chunks)
        return np.concatenate([block[block[:, 0] == 1, 1:] for block in blocks])


def _last_tenth(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cut = len(rows) - len(rows) // 10
    return rows[:cut], rows[cut:]


def _standardise(*parts: np.ndarray, by: np.ndarray, ddof: int) -> None:
    """In place, to spare memory."""
    mean, deviation = by.mean(axis=0), by.std(axis=0, ddof=ddof)
    for rows in parts:
        rows -= mean
        rows /= deviation


def _split_and_standardised(rows: np.ndarray) -> Parts:
    rest, test = _last_tenth(rows)
    _standardise(rows, by=rest, ddof=0)
    return *_last_tenth(rest), test

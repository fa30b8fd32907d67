"""The rows of a user's table."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pandas import DataFrame, Series, read_parquet
from torch import Tensor

from ocnode.datamodules.columns import Selection, complete_rows, select_numeric
from ocnode.datamodules.conditions import (
    check_bounds,
    context_codes,
    context_levels,
    declared_bounds,
    keep_trained,
)
from ocnode.datamodules.seen import Exposure, Guarded, earliest
from ocnode.datamodules.splits import LABELS, SPLITS, TEST, hash_rows, split_rows
from ocnode.errors import OcnodeError, notify
from ocnode.nn.context import Levels, coded
from ocnode.tables import (
    TableFormat,
    absent_columns,
    find_columns,
    numeric_values,
    read_table,
    write_table,
)
from ocnode.tables.wording import listed
from ocnode.tables.write import with_columns
from ocnode.training.batches import seeded
from ocnode.training.data import DataModule


class TableFile(DataModule):
    """A source whose samples come from one CSV, TSV, Parquet, xlsx or npy file.

    Args:
        path: The file.
        format: How to read the file, where that cannot be inferred.
    """

    modelled: list[str] | None = None  # the columns that a saved run of this file took for numbers

    def __init__(
        self,
        path: str | None = None,
        format: TableFormat = TableFormat(),  # noqa: B008
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.format = path, format

    @property
    def file(self) -> Path:
        if self.path is None:
            raise OcnodeError("Name the table with data.path=FILE.")
        if not Path(self.path).is_file():
            fault = "is a folder" if Path(self.path).is_dir() else "was not found"
            raise OcnodeError(f"{self.path} {fault}. Name the table's file with data.path=FILE.")
        return Path(self.path)

    @property
    def names_file(self) -> bool:
        return self.path is not None and Path(self.path).is_file()

    def fingerprint(self) -> str:
        with self.file.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

    def read(self) -> DataFrame:
        try:
            frame = read_table(self.file, self.format)
        except OcnodeError as error:
            if self.modelled is None or self.format.decimal:
                raise
            # The run did read this file, and 1.234 passes unquestioned only as a decimal.
            frame = read_table(self.file, replace(self.format, decimal="point"))
            notify(f"{error} The saved run took it for a decimal point, and still does.")
        if self.modelled is not None:  # whose columns were read, so no mark may refuse them now
            frame.attrs["marks"] = frame.attrs["marks"]._replace(
                is_binding=False, is_unlikely=False
            )
            frame.attrs["modelled"] = self.modelled
        return frame


class Table(TableFile, Guarded):
    """The numeric columns of a table.

    Args:
        path: The file.
        columns: The columns to model, as [a,b]. Unset, every usable one is taken.
        exclude: Columns to leave out.
        context: Columns to condition on, which hold numbers or categories.
        categorical: More such columns, whose numbers stand for categories.
        bounds: The lowest and highest possible value of columns, as in data.bounds.share=[0,1].
        split: A column that labels each row train, validation or test.
        fractions: The shares of rows held out for validation and for testing.
        split_seed: Decides the split. It is apart from `seed`, so that all seeds share test rows.
        validation_rows: At most this many validation rows are scored.
        same_rows: Whether a row that equals one which saved weights learnt from is that row.
    """

    evaluation_batch_size = 16384
    free_in_evaluation: ClassVar[tuple[str, ...]] = ("data.same_rows",)
    on_namesakes = " If equal rows are separate observations, give data.same_rows=false."
    divides_rows: ClassVar[bool] = True  # or else the source has parts of its own

    def __init__(
        self,
        path: str | None = None,
        columns: list[str] | str | None = None,
        exclude: list[str] | str | None = None,
        split: str | None = None,
        fractions: tuple[float, float] = (0.1, 0.1),
        split_seed: int = 0,
        validation_rows: int = 10_000,
        context: list[str] | str | None = None,
        categorical: list[str] | str | None = None,
        bounds: dict[str, tuple[float | None, float | None]] | None = None,
        same_rows: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.is_guarded = same_rows and self.divides_rows
        if validation_rows < 1 or split_seed < 0:
            raise OcnodeError(
                "data.validation_rows must be at least 1, data.split_seed at least 0."
            )
        self.columns, self.exclude = as_names(columns), as_names(exclude)
        self.split, self.fractions, self.split_seed = split, fractions, split_seed
        self.validation_rows, self.bounds = validation_rows, bounds or {}
        self.context, self.categorical = as_names(context), as_names(categorical)

    def follow(self, description: dict[str, Any]) -> None:
        numbers = [name for name, own in description.get("context", {}).items() if own is None]
        self.modelled = [*description.get("columns", []), *numbers]

    def load(self) -> None:
        frame = self.fitted_rows()
        split = find_columns(frame, [self.split], self.file) if self.split else []
        levels = self.levels(frame, split)
        codes = context_codes(frame, levels, self.file)
        if not (filled := complete_rows(codes, list(levels), frame.index, self.file)).all():
            frame, codes = frame[filled], codes[filled]
        chosen = self.numbers(frame, levels, split)
        limits = declared_bounds(frame, self.bounds, chosen.names, self.file)
        check_bounds(chosen.values, chosen.names, limits, frame.index[chosen.kept], self.file)
        values = np.hstack([chosen.values, codes[chosen.kept]]) if levels else chosen.values
        labels = frame[split[0]][chosen.kept] if split else None
        del frame
        parts = split_rows(values, labels, self.fractions, self.split_seed)
        known = keep_trained(levels, values[:, len(chosen.names) :], parts.train, self.file)
        scored, test = (at[known[at]] for at in (parts.validation, parts.test))
        if not len(scored) or not len(test):
            raise OcnodeError("Both of data.fractions must be above 0, as in [0.1,0.1].")
        if len(scored) > self.validation_rows:
            notify(
                f"Validation scores {self.validation_rows} of its {len(scored)} rows "
                "(data.validation_rows)."
            )
            order = torch.randperm(len(scored), generator=seeded(self.split_seed)).numpy()
            scored = scored[order[: self.validation_rows]]
        positions = {"train": parts.train, "val": scored, "test": test}
        self.splits = {name: torch.from_numpy(values[at]) for name, at in positions.items()}
        self.description = {"columns": chosen.names}
        self.description |= {k: v for k, v in (("context", levels), ("bounds", limits)) if v}
        self.is_coarse = parts.is_coarse
        self.records["seen.parquet"] = _record(self._own_exposure())

    def fitted_rows(self) -> DataFrame:
        return self.read()

    def levels(self, frame: DataFrame, split: list[str]) -> dict[str, list[str] | None]:
        """The columns that follow the numbers in a row, with any categories."""
        return context_levels(frame, self.context, self.categorical, self.file)

    def numbers(self, frame: DataFrame, levels: Levels, split: list[str]) -> Selection:
        return select_numeric(frame, self.file, self.columns, [*self.exclude, *split, *levels])

    def known_levels(self, split: str) -> Levels:
        """Those of the model, which new data for this split must have."""
        return self.description.get("context", {})

    def identities(self, samples: Tensor) -> np.ndarray:
        return hash_rows(samples.numpy()).view(np.int64)

    def exposure(self, records: Path) -> Exposure:
        return _recorded(records / "seen.parquet")

    def recall_split(self, records: Path) -> None:
        if not (earlier := _recorded(records / "inherited.parquet")).empty:
            self.keep_parts(earlier, records.parent)
        elif self.is_guarded and not (records / "seen.parquet").is_file():
            notify(
                f"This run began from other weights, and {records} does not tell what those learnt "
                "from, so such rows may be scored. Name the whole run folder."
            )

    def keep_parts(self, earlier: Exposure, run: Path) -> None:
        for part, name in enumerate(SPLITS[1:], 1):
            rows = self.splits[name]
            before = self.leave_out(name, earlier, run)
            for at, other in enumerate(SPLITS[:part]):
                self.splits[other] = torch.cat([self.splits[other], rows[before == at]])
        self.records["inherited.parquet"] = _record(earlier)
        self.records["seen.parquet"] = _record(earliest(self._own_exposure(), earlier))

    def _own_exposure(self) -> Exposure:
        """Without common values, which lie in several parts and count as separate observations."""
        # Leaving a coarse table's rare values out of new data would flatter the scores.
        known = slice(0 if self.is_coarse else None)
        hashes = [np.unique(self.identities(self.splits[name][known])) for name in SPLITS]
        counts = [len(own) for own in hashes]
        parts = Series(np.arange(len(SPLITS), dtype=np.int8).repeat(counts), np.concatenate(hashes))
        return parts[~parts.index.duplicated(keep=False) & (parts < TEST).to_numpy()]

    def inherit(self, description: dict[str, Any]) -> None:
        saved, own = (x.get("context", {}) for x in (description, self.description))
        if list(saved) != list(own):
            raise OcnodeError(f"The saved weights have the context {list(saved)}, not {list(own)}.")
        for at, (name, levels) in enumerate(own.items(), -len(own)):
            if levels and saved[name] and levels != saved[name]:
                renumbered = torch.from_numpy(coded(name, levels, saved[name]))
                for rows in self.splits.values():
                    rows[:, at] = renumbered[rows[:, at].long()]
                own[name] = saved[name]
                self.records["seen.parquet"] = _record(self._own_exposure())

    def load_new(self, split: str) -> None:
        if self.format.skip:
            notify(f"{self.file}: left out rows {listed(self.format.skip)} (data.format.skip).")
        frame = self.read()
        if split != "predict" and self.split and not absent_columns(frame, [self.split]):
            (name,) = find_columns(frame, [self.split], self.file)
            parts = frame[name].astype(str).str.strip().str.lower().map(LABELS)
            frame = frame[parts == SPLITS.index(split)]
            notify(f"{self.file}: took the {len(frame)} rows that '{self.split}' labels {split}.")
        columns = self.description["columns"]
        codes = context_codes(frame, self.known_levels(split), self.file, split == "predict")
        values = np.hstack([numeric_values(frame, columns, self.file), codes])
        if split != "predict":  # which gives such rows the log-density that they have, -inf
            check_bounds(
                values, columns, self.description.get("bounds", {}), frame.index, self.file
            )
        complete = ~np.isnan(values).any(axis=1)
        if not complete.any():
            raise OcnodeError(f"{self.file} has no row with all of the model's columns filled.")
        if not complete.all():
            notify(
                f"{self.file}: {(~complete).sum()} rows have blanks in the model's columns and "
                f"were not scored: {listed(frame.index[~complete])}."
            )
        self.frame, self.complete = frame, complete
        self.splits = {split: torch.from_numpy(values[complete])}

    def write_predictions(self, outputs: dict[str, Any], path: Path) -> str | None:
        scored = DataFrame({name: np.asarray(values) for name, values in outputs.items()})
        scored = scored.set_axis(np.flatnonzero(self.complete)).reindex(range(len(self.frame)))
        columns = {name: values.to_numpy() for name, values in scored.items()}
        write_table(with_columns(self.frame, columns, self.file), path)
        return None


def _record(exposure: Exposure) -> DataFrame:
    return DataFrame({"row": exposure.index, "part": exposure.to_numpy()})


def _recorded(file: Path) -> Exposure:
    return read_parquet(file).set_index("row")["part"] if file.is_file() else Series()


def as_names(names: list[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])

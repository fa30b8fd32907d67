"""The time series in a user's table."""

from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from ocnode.datamodules.columns import holds_numbers, is_counter
from ocnode.datamodules.series_splits import SHORT, By, part_spans, runs_of, split_series
from ocnode.datamodules.series_table import Clock, SeriesTable
from ocnode.datamodules.splits import (
    PARTS,
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    check_fractions,
    labelled,
)
from ocnode.datamodules.table import TableFile, as_names
from ocnode.datamodules.times import SECONDS
from ocnode.errors import OcnodeError, notify
from ocnode.series.polynomial import affordable_degree
from ocnode.series.survey import is_complete
from ocnode.tables import absent_columns, find_columns, numeric_values, write_table
from ocnode.tables.wording import listed
from ocnode.tables.write import with_columns

Names = list[str] | str | None

HISTORY = 16
SHORTEST_EPOCH = 100  # windows; a tiny table is gone through several times, to fill its batches
MAX_COLUMNS = 256  # states, inputs and covariates together


class Recordings(TableFile):
    """A table with one row per series and time, in any order.

    Args:
        time: The column of times: numbers, dates or durations. Or [date,time of day].
        period: The time between rows, for a table that has no such column.
        states: The columns to model. Unset, every numeric one with no other use, except counters.
        inputs: Columns that are known at all times, and drive the states.
        interpolation: How inputs run between rows: linearly, or held from each row to the next.
        covariates: Columns that are constant within a series, such as a dose.
        group: The column or columns that tell series apart.
        history: How many first observed rows set the state of a simulation. They are not scored.
        forecast: Whether `predict` starts from the last observed rows, instead of the first.
        split: A column that labels whole series, or stretches of them, train, validation or test.
        test: The series to hold out for testing, by their names in `group`.
        fractions: The shares held out for validation and for testing, where nothing is labelled.
        split_by: Whether those are shares of the series, or of each one's time.
        split_seed: Decides a split by series.
        time_unit: What one unit of time is, for dates and durations.
        date_format: The spelling of dates, as for strftime, where that cannot be inferred.
        same_series: Whether a record with the name and first rows of one that saved weights were
            trained on is that record, and so can't be scored.
    """

    refuses_seen = False
    evaluation_batch_size = 1024  # series
    free_in_evaluation: ClassVar[tuple[str, ...]] = ("data.forecast", "data.same_series")
    free_in_description = ("day_format",)

    def __init__(
        self,
        time: Names = None,
        period: float | None = None,
        states: Names = None,
        inputs: Names = None,
        interpolation: Literal["linear", "hold"] = "linear",
        covariates: Names = None,
        group: Names = None,
        history: int | None = None,
        forecast: bool = False,
        split: str | None = None,
        test: Names = None,
        fractions: tuple[float, float] = (0.1, 0.1),
        split_by: By = "auto",
        split_seed: int = 0,
        time_unit: Literal["seconds", "minutes", "hours", "days"] = "seconds",
        date_format: str | None = None,
        same_series: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if period is not None and (time is not None or not 0 < period < np.inf):
            raise OcnodeError("data.period must be above 0, and stands in place of data.time.")
        if (history is not None and history < 1) or split_seed < 0:
            raise OcnodeError("data.history must be at least 1, data.split_seed at least 0.")
        check_fractions(fractions)
        self.time = as_names(time)
        if len(self.time) > 2:
            raise OcnodeError("data.time names one column, or two: a date and a time of day.")
        column, time_of_day, *_ = *self.time, None, None
        self.clock = Clock(column, period, SECONDS[time_unit], date_format, time_of_day)
        self.states, self.inputs, self.covariates, self.group, self.held = map(
            as_names, (states, inputs, covariates, group, test)
        )
        self.holds, self.history, self.forecast = interpolation == "hold", history, forecast
        self.split, self.fractions = split, fractions
        self.split_by, self.split_seed, self.same_series = split_by, split_seed, same_series

    def check_unseen(self, records: Path) -> None:
        self.refuses_seen = self.same_series  # the task does it: the model knows what it has seen

    def follow(self, description: dict[str, Any]) -> None:
        self.modelled = description.get("states", [])

    def load(self) -> None:
        frame = self.read()
        roles = self._roles(frame)
        table = SeriesTable(frame, self.file, self.clock, self.group, roles)
        table.check_observed(table.spans)
        parts = self._parts(frame, table)
        size = int(np.median([len(table.observed(span)) for span in table.spans]))
        history = self.history or (min(HISTORY, size // 8) if size >= SHORT else 1)
        parts = split_series(table, parts, self.fractions, self.split_by, self.split_seed, history)
        trained = runs_of(table, parts, TRAIN)
        complete = bool(trained) and is_complete(table.records(trained), self.holds)
        is_cut = ((np.diff(parts) != 0) & (np.diff(table.owners) == 0)).any() or not all(
            table.fresh
        )
        history = self.history or (1 if complete else max(history, 2 if is_cut else 1))
        spans = {part: part_spans(table, parts, part, history) for part in range(len(SPLITS))}
        if not spans[TRAIN]:
            raise OcnodeError(f"{self.file} has no series to train on with {history + 1} rows.")
        table.check_observed(spans[TRAIN])
        for part, stand_in in ((VALIDATION, TRAIN), (TEST, VALIDATION)):
            if not spans[part]:
                spans[part] = spans[stand_in]
                source = PARTS[TRAIN if spans[part] is spans[TRAIN] else stand_in]
                notify(
                    f"Nothing is held out for {PARTS[part]}: its scores are of the {source} part."
                )
        self.splits = {name: table.records(spans[part]) for part, name in enumerate(SPLITS)}
        variables = sum(len(roles[role]) for role in ("states", "inputs", "covariates"))
        time_unit = self.clock.unit if table.has_dates else None
        self.description = roles | {
            "time_unit": time_unit,
            "day_format": table.day_format,
            "history": history,
            "complete": complete,
            "degree": affordable_degree(variables, len(self.splits["train"].times) * complete),
        }

    def inherit(self, description: dict[str, Any]) -> None:
        if "history" not in description:  # another task's
            return
        if self.history is None and description["history"] != self.description["history"]:
            self.history = description["history"]
            self.load()
        self.description |= {key: description[key] for key in ("complete", "degree")}

    def load_new(self, split: str) -> None:
        self.frame, about = self.read(), self.description
        self._check_clock(self.frame)
        frame, group = self.frame, self.group
        if split == "predict":  # equations may give the start of every state
            frame = frame.assign(**dict.fromkeys(absent_columns(frame, about["states"]), np.nan))
        if group and absent_columns(frame, group) == group:
            notify(f"{self.file} has no column {listed(group)}, so it is taken as one series.")
            group = []
        self.table = table = SeriesTable(frame, self.file, self.clock, group, about)
        if (self.clock.unit if table.has_dates else None) != about["time_unit"]:
            kind = "dates, in its own data.time_unit" if about["time_unit"] else "numbers"
            raise OcnodeError(f"{self.file}: the model was fitted to times that are {kind}.")
        history = about["history"]
        if split == "predict":
            self.spans = table.spans
        else:
            parts = np.full(len(frame), SPLITS.index(split))
            if self.split and not absent_columns(frame, [self.split]):
                (name,) = find_columns(frame, [self.split], self.file)
                parts = labelled(frame[name], needs_training=False)[table.order]
                notify(f"{self.file}: took the rows that '{self.split}' labels {split}.")
            self.spans = part_spans(table, parts, SPLITS.index(split), history)
            if not self.spans:
                raise OcnodeError(f"{self.file} has no observed rows to score.")
        self.splits = {split: table.records(self.spans)}

    def keep_last(self, history: int) -> None:
        """Begin each series to predict at its last `history` observed rows."""
        seen = [self.table.observed(span) for span in self.spans]
        self.spans = [
            (rows[-history] if len(rows) > history else first, end)
            for rows, (first, end) in zip(seen, self.spans, strict=True)
        ]
        self.splits["predict"] = self.table.records(self.spans)

    def size(self, split: str) -> int:
        """Training takes a window around each observed row; evaluation takes whole records."""
        records = self.splits[split]
        if split != "train":
            return len(records)
        return len(records.observed) * -(-SHORTEST_EPOCH // len(records.observed))

    def fetch(self, split: str, indices: Tensor, share: slice, seed: int) -> Tensor:
        chosen = indices[share]
        return chosen % len(self.splits[split].observed) if split == "train" else chosen

    def write_predictions(self, outputs: dict[str, Tensor], path: Path) -> None:
        rows = self.table.order[np.concatenate([np.arange(*span) for span in self.spans])]
        columns = {name: np.full(len(self.frame), np.nan) for name in outputs}
        for name, values in outputs.items():
            columns[name][rows] = values.numpy()
            for first, end in self.spans if self.forecast else ():
                last = self.table.observed((first, end)).max(initial=first)
                columns[name][self.table.order[first:last]] = np.nan
        write_table(with_columns(self.frame, columns, self.file), path)

    def _check_clock(self, frame: pd.DataFrame) -> None:
        if self.clock.column is None and self.clock.period is None:
            raise OcnodeError(
                "Name the column of times with data.time, or give the time between rows with "
                f"data.period. The columns of {self.file} are {listed(frame.columns, 30)}."
            )

    def _roles(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The table's own spelling of the columns in each role."""
        self._check_clock(frame)
        given = {key: getattr(self, key) for key in ("states", "inputs", "covariates", "group")}
        given |= {"time": self.time, "split": as_names(self.split)}
        found = {key: find_columns(frame, names, self.file) for key, names in given.items()}
        uses: dict[str, str] = {}
        for key, name in ((key, name) for key, names in found.items() for name in names):
            # A rate may depend on the time, or on the dose that names its series.
            if name in uses and (key not in ("time", "group") or uses[name] == "states"):
                raise OcnodeError(
                    f"Column '{name}' is in data.{uses[name]}, and in data.{key} too."
                )
            uses[name] = key
        if not found["states"]:
            free = [name for name in frame.columns if name not in uses]
            free = [name for name in free if holds_numbers(frame[name], self.file)]
            numbers = zip(free, numeric_values(frame, free, self.file).T, strict=True)
            if counters := [name for name, x in numbers if is_counter(frame[name], x, True)]:
                notify(f"{self.file}: left out {listed(counters)}: a row counter or identifier.")
            found["states"] = [name for name in free if name not in counters]
            if not found["states"]:
                raise OcnodeError(f"{self.file} has no other numeric column. Name data.states.")
            notify(f"The states are {listed(found['states'])}. data.states chooses others.")
        roles = {key: found[key] for key in ("states", "inputs", "covariates")}
        if (count := sum(map(len, roles.values()))) > MAX_COLUMNS:
            raise OcnodeError(
                f"{count} states, inputs and covariates are more than the limit of {MAX_COLUMNS}."
            )
        return roles | {"hold": self.holds}

    def _parts(self, frame: pd.DataFrame, table: SeriesTable) -> np.ndarray:
        """The part that the user has given each sorted row; training, if none."""
        parts = np.full(len(frame), TRAIN)
        if self.split:
            parts = labelled(frame[find_columns(frame, [self.split], self.file)[0]])[table.order]
        for name in self.held:
            if name not in table.labels:
                raise OcnodeError(
                    f"data.test names the series '{name}', but those of data.group are "
                    f"{listed(table.labels if self.group else [])}."
                )
            parts[(np.array(table.labels) == name)[table.owners]] = TEST
        return parts

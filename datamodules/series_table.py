"""The rows of a table, checked and sorted into series."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ocnode.datamodules.times import read_times
from ocnode.errors import OcnodeError, notify
from ocnode.series.records import Records
from ocnode.tables import find_columns, numeric_values
from ocnode.tables.lookup import folded
from ocnode.tables.wording import listed

PAUSE = 100  # times both the usual interval and its neighbours

Span = tuple[int, int]
"""Sorted rows of one series, from the first up to the second."""


@dataclass
class Clock:
    """Where the times come from: a column, or a period. See `Recordings`."""

    column: str | None
    period: float | None
    unit: float
    date_format: str | None
    time_of_day: str | None = None  # a second column, if the first holds only dates


class SeriesTable:
    """A table's rows in order of series and time.

    Arguments:
        roles: The columns of the "states", "inputs" and "covariates", and "hold", as in the
            description of `Recordings`.

    Attributes:
        order: The position in the frame of each sorted row.
        spans, labels: The rows of each series, and what its group column calls it.
        day_format: The spelling of the days, if the table shows it.
        fresh: Whether it is a series' beginning. What follows a pause counts as a series apart.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        path: Path,
        clock: Clock,
        group: list[str],
        roles: dict[str, Any],
    ) -> None:
        self.path, self.roles = path, roles
        codes, self.labels = _groups(frame, find_columns(frame, group, path), path)
        self.names = [f"series '{label}'" for label in self.labels] if group else ["the series"]
        self.day_format = None
        if clock.column is None:
            assert clock.period is not None
            times, kind = clock.period * _sample_numbers(frame, codes, path), "numbers"
            self.time_cells = pd.Series(times)
        else:
            (name,) = find_columns(frame, [clock.column], path)
            if clock.time_of_day:
                (hour,) = find_columns(frame, [clock.time_of_day], path)
                frame = frame.assign(**{name: _joined(frame[name], frame[hour], path)})
            times, kind, self.day_format = read_times(
                frame, name, path, clock.unit, clock.date_format, roles.get("day_format")
            )
            self.time_cells, frame = frame[name], frame.assign(**{name: times})  # as an input too
        if kind == "durations":
            _check_midnight(times * clock.unit, codes, frame.index, path)
        self.has_dates = kind == "dates"
        self.order = np.lexsort((times, codes))
        self.times, self.owners = times[self.order], codes[self.order]
        self.rows = frame.index.to_numpy()[self.order]
        bounds = np.searchsorted(self.owners, range(len(self.labels) + 1))
        self.spans: list[Span] = list(pairwise(bounds.tolist()))
        self._check_repeats(clock)
        self._check_spellings()

        self.states, inputs, covariates = (
            numeric_values(frame, roles[role], path)[self.order]
            for role in ("states", "inputs", "covariates")
        )
        self.seen = np.isfinite(self.states).any(1)
        self.inputs, self.context = self._filled(inputs), self._constant(covariates)
        self.fresh = np.ones(len(self.spans), bool)
        self._cut_at_pauses()

    def at(self, row: int) -> str:
        """The series and the time of a sorted row, as the user wrote them."""
        return f"{self.names[self.owners[row]]} at t = {self.time_cells.iloc[self.order[row]]}"

    def observed(self, span: Span) -> np.ndarray:
        return span[0] + np.flatnonzero(self.seen[slice(*span)])

    def records(self, spans: list[Span]) -> Records:
        rows = np.concatenate([np.arange(*span) for span in spans])
        first, ends = np.array(spans).T
        owners = self.owners[first]
        arrays = (
            *(x[rows] for x in (self.times, self.states, self.inputs)),
            self.context[owners],
            np.r_[0, np.cumsum(ends - first)],
            self.fresh[owners] & (first == np.array(self.spans)[owners, 0]),
        )
        times, states, inputs, context, offsets, fresh = map(torch.from_numpy, arrays)
        names = [self.names[owner] for owner in owners]
        return Records(times, states, inputs, context, offsets, fresh, names)

    def _cut_at_pauses(self) -> None:
        """Nothing is known of a pause, so the stretch after one starts from its own rows."""
        intervals = np.where(np.diff(self.owners) == 0, np.diff(self.times), 0)
        if not intervals.any():
            return
        padded = np.pad(intervals, 1)
        usual = np.maximum(np.maximum(padded[:-2], padded[2:]), np.median(intervals[intervals > 0]))
        pauses = (1 + np.flatnonzero(intervals > PAUSE * usual)).tolist()
        cuts = [row for row in pauses if self.seen[row : self.spans[self.owners[row]][1]].any()]
        if not cuts:
            return
        notify(
            f"{self.path}: simulations start anew after each pause of over {PAUSE} intervals. "
            f"There are {len(cuts)}, the first before {self.at(cuts[0])}."
        )
        firsts = np.union1d([first for first, _ in self.spans], cuts)
        series = self.owners[firsts]
        self.labels, self.names = ([x[at] for at in series] for x in (self.labels, self.names))
        self.context, self.fresh = self.context[series], ~np.isin(firsts, cuts)
        self.spans = list(pairwise([*firsts.tolist(), len(self.times)]))
        self.owners = np.searchsorted(firsts, range(len(self.times)), "right") - 1

    def _check_repeats(self, clock: Clock) -> None:
        repeats = np.flatnonzero((np.diff(self.times) == 0) & (np.diff(self.owners) == 0))
        if len(repeats):
            row = int(repeats[0])
            raise OcnodeError(
                f"{self.path}: rows {self.rows[row]} and {self.rows[row + 1]} are both of "
                f"{self.at(row)}"
                + (f", and {len(repeats) - 1} more times repeat" if len(repeats) > 1 else "")
                + ". Merge such rows or, if they are of different series, name the column that "
                "tells them apart with data.group."
                + (
                    _why_dates_repeat(self.times[repeats] * clock.unit, clock)
                    if self.has_dates
                    else ""
                )
            )

    def _check_spellings(self) -> None:
        """Two series whose names are nearly equal, and that share no time, may well be one."""
        seen: dict[str, int] = {}
        for owner, label in enumerate(self.labels):
            other = seen.setdefault(folded(label).rstrip("."), owner)
            spans = [slice(*self.spans[at]) for at in (owner, other)]
            if other != owner and not np.isin(self.times[spans[0]], self.times[spans[1]]).any():
                raise OcnodeError(
                    f"{self.path}: {self.names[other]} (row {self.rows[spans[1].start]}) and "
                    f"{self.names[owner]} (row {self.rows[spans[0].start]}) differ only in "
                    "spelling. Spell them alike if they are one series, or further apart if not."
                )

    def _filled(self, inputs: np.ndarray) -> np.ndarray:
        """Inputs whose blanks are bridged as the time between rows is."""
        for name, column in zip(self.roles["inputs"], inputs.T, strict=True):
            blank = np.isnan(column)
            for owner in np.unique(self.owners[blank]):
                span = slice(*self.spans[owner])
                times, values, filled = self.times[span], column[span], ~blank[span]
                if not filled.any():
                    raise self._empty(name, owner)
                if self.roles["hold"]:
                    values[:] = values[filled][(np.cumsum(filled) - 1).clip(0)]
                else:
                    values[:] = np.interp(times, times[filled], values[filled])
            if blank.any():
                how = "held from the value before" if self.roles["hold"] else "interpolated"
                notify(
                    f"{self.path}: the input '{name}' is blank in rows "
                    f"{listed(np.sort(self.rows[blank]).tolist())}. It is {how} there, and held "
                    "beyond its first and last values."
                )
        return inputs

    def _constant(self, covariates: np.ndarray) -> np.ndarray:
        """Each series' covariates, of which one filled cell is enough."""
        first = np.array(self.spans)[:, 0]
        context = np.fmax.reduceat(covariates, first)
        for owner, at in np.argwhere(np.isnan(context))[:1].tolist():
            raise self._empty(self.roles["covariates"][at], owner)
        for row, at in np.argwhere(covariates < context[self.owners])[:1].tolist():
            raise OcnodeError(
                f"{self.path}: the covariate '{self.roles['covariates'][at]}' is "
                f"{covariates[row, at]:.6g} in {self.at(row)}, but also "
                f"{context[self.owners[row], at]:.6g}. One that varies belongs in data.inputs."
            )
        return context

    def _empty(self, name: str, owner: int) -> OcnodeError:
        first, end = self.spans[owner]
        last = self.time_cells.iloc[self.order[end - 1]]
        return OcnodeError(
            f"{self.path}: column '{name}' is empty in {self.at(first)} and on to t = {last}. "
            "Fill it, or fit without it."
        )

    def check_observed(self, spans: list[Span]) -> None:
        """Refuse a state that these rows never show."""
        shown = np.any([np.isfinite(self.states[slice(*span)]).any(0) for span in spans], 0)
        for at in np.flatnonzero(~shown)[:1]:
            raise self._empty(self.roles["states"][at], self.owners[spans[0][0]])


def _groups(frame: pd.DataFrame, group: list[str], path: Path) -> tuple[np.ndarray, list[str]]:
    """The series of each row, numbered by label, so that the order of rows has no effect."""
    if not group:
        return np.zeros(len(frame), np.int64), [""]
    for name in group:
        if len(blank := frame.index[frame[name].isna()]):
            raise OcnodeError(
                f"{path}, column '{name}': rows {listed(blank)} name no series. Fill every row."
            )
    grouped = frame[group].groupby(group, sort=True, observed=True)
    keys = grouped.size().index
    labels = ["/".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    return grouped.ngroup().to_numpy(), labels


def _joined(days: pd.Series, hours: pd.Series, path: Path) -> pd.Series:
    text = hours.astype("string").str.strip()
    if len(faults := text[~text.str.match(r"\d\d?:\d\d", na=True)]):
        raise OcnodeError(
            f"{path}, column '{hours.name}', row {faults.index[0]}: {faults.iloc[0][:60]!r} is no "
            "time of day, such as 15:30. Two columns in data.time are a date and then its time."
        )
    return days.astype("string").str.strip() + " " + text


def _why_dates_repeat(seconds: np.ndarray, clock: Clock) -> str:
    dates = pd.to_datetime(seconds.round(), unit="s")
    if not clock.time_of_day and (dates == dates.normalize()).all():
        return f" If another column has the time of day, type 'data.time=[{clock.column},COLUMN]'."
    if ((dates.day_name() == "Sunday") & dates.month.isin([4, 10, 11]) & (dates.hour < 4)).all():
        return (
            " If the clocks went back from summer time that night, export the times in UTC, or "
            "write each with its offset, as in 02:00+02:00 and 02:00+01:00."
        )
    return ""


def _check_midnight(seconds: np.ndarray, codes: np.ndarray, rows: pd.Index, path: Path) -> None:
    """Sorting would put the morning of a night's recording before its evening."""
    order = np.argsort(codes, kind="stable")
    steps = np.where(np.diff(codes[order]) == 0, np.diff(seconds[order]), 0)
    if seconds.max() < 86400 and (steps < 0).any() and (steps[steps < 0] < -43200).all():
        raise OcnodeError(
            f"{path}, row {rows[order[np.argmax(steps < 0) + 1]]}: the clock seems to pass "
            "midnight. Name a column of dates too, as in 'data.time=[date,time]', add the date to "
            "each time, or count on past 24:00."
        )


def _sample_numbers(frame: pd.DataFrame, codes: np.ndarray, path: Path) -> np.ndarray:
    """Each row's place in its series. A line that was left out may or may not be a lost sample."""
    within = np.diff(codes) == 0
    gaps = np.diff(frame.index)[within]
    if len(gaps) and gaps.max() > gaps.min():
        row = frame.index[:-1][within][np.argmax(gaps > gaps.min())] + 1
        raise OcnodeError(
            f"{path}, row {row} is blank or skipped, and with data.period each row is a sample. "
            "Write NA in its cells if a sample was lost, and delete it if not."
        )
    return pd.Series(codes).groupby(codes).cumcount().to_numpy(np.float64)

"""A column of times, as numbers or dates, and its values as numbers."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ocnode.errors import OcnodeError, notify
from ocnode.tables import numeric_share, numeric_values
from ocnode.tables.wording import listed

SECONDS = {"seconds": 1.0, "minutes": 60.0, "hours": 3600.0, "days": 86400.0}


def read_times(
    frame: pd.DataFrame,
    name: str,
    path: Path,
    unit: float,
    date_format: str | None,
    fitted: str | None = None,
) -> tuple[np.ndarray, str, str | None]:
    """The times, and whether they are "numbers", or "dates" or "durations" in `unit` seconds.

    Last comes the spelling of the day, if the cells show it. A run's `fitted` one settles doubts.
    """
    column, where, day = frame[name], f"{path}, column '{name}'", None
    if len(blank := frame.index[column.isna()]):
        raise OcnodeError(f"{where}: rows {listed(blank)} have no time. Fill or delete them.")
    if column.dtype.kind not in "Mm":
        if not date_format and (date_format := _packed_format(column)):
            packed = "YYYYMMDDhhmmss"[: len(date_format) + 2]
            notify(f"{where} was read as dates, {packed}. For plain numbers, write them as 1.0.")
        if not date_format and numeric_share(column) >= 0.5:
            times = numeric_values(frame, [name], path)[:, 0]
            if len(blank := frame.index[np.isnan(times)]):
                raise OcnodeError(f"{where}: rows {listed(blank)} have no time.")
            return times, "numbers", None
        column, day = _parse(column.astype(str).str.strip(), date_format, fitted, where)
    is_date = column.dtype.kind == "M"
    if is_date:
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    seconds = (column / pd.Timedelta(seconds=1)).to_numpy(np.float64)
    return seconds / unit, "dates" if is_date else "durations", day


def _packed_format(column: pd.Series) -> str | None:
    """The spelling of integers that are all dates, such as 20240131 or 202401311530."""
    if column.dtype.kind != "i" or (digits := len(str(column.iloc[0]))) not in (8, 12, 14):
        return None
    if not (column // 10 ** (digits - 4)).between(1800, 2200).all():
        return None
    spelling = "%Y%m%d%H%M%S"[: digits - 2]
    return None if _dates(column.astype(str), spelling).hasnans else spelling


def _parse(
    text: pd.Series, date_format: str | None, fitted: str | None, where: str
) -> tuple[pd.Series, str | None]:
    """The one reading that fits every cell. Day and month are never told apart by guessing."""
    if not date_format and text.str.contains(",", regex=False).any():
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)  # fractions of a second
    if not date_format and text.str.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?").all():
        if (text.str.count(":") == 1).any():
            notify(f"{where} was read as hours:minutes. For minutes:seconds, put 0: in front.")
        return pd.to_timedelta(text.where(text.str.count(":") == 2, text + ":00")), None
    formats = [date_format] if date_format else _formats(text)
    try:
        readings = [_dates(text, f) for f in formats]
    except ValueError as error:
        raise OcnodeError(f"data.date_format: {error}") from error
    whole = {f: dates for f, dates in zip(formats, readings, strict=True) if dates.notna().all()}
    if not whole:
        row = text.index[min((dates.isna() for dates in readings), key=sum)][0]
        raise OcnodeError(
            f"{where}, row {row}: {text[row][:60]!r} is not a number, or a date like the others. "
            'Correct it, or name the spelling, as in data.date_format="%d/%m/%Y %H:%M".'
        )
    days = set(map(_day, whole))
    if len(days) > 1 and fitted in days:
        notify(f"{where} may have the day or the month first. It was read as in the fit, {fitted}.")
        whole = {f: dates for f, dates in whole.items() if _day(f) == fitted}
    (first, dates), *others = whole.items()
    for second, other in others:
        if (differ := dates != other).any():
            raise OcnodeError(
                f"{where}: {text[differ].iloc[0]!r} may have the day or the month first. "
                f'Type data.date_format="{first}" or data.date_format="{second}".'
            )
    if first == "ISO8601" and len(bare := _without_offsets(text)):
        raise OcnodeError(
            f"{where}, row {bare.index[0]}: {bare.iloc[0]!r} has no offset from UTC, as other "
            "times have. Add it."
        )
    if "%y" in first:
        years = np.unique(dates.dt.year)
        span = f"{years[0]} to {years[-1]}"
        # Short years wrap from 2068 to 1969. Then a gap within is wider than the one around.
        if np.diff(years).max(initial=0) >= years[0] + 100 - years[-1]:
            raise OcnodeError(
                f"{where}: years of two digits leave the century in doubt, and would run from "
                f"{span}. Write them with four digits."
            )
        if not date_format:
            notify(
                f'{where} was read with the year last, as data.date_format="{first}" would, '
                f"so it runs from {span}."
            )
    return dates, _day(first) if len(days) == 1 else None


def _day(spelling: str) -> str:
    return re.sub(r"(?<=%[dYy])[ T,]+%[HI].*", "", spelling)


def _without_offsets(text: pd.Series) -> pd.Series:
    """Those among times that are not in UTC, which is what they would be taken for."""
    offset = r"[T ]\d[\d:.]* ?"
    if not text.str.contains(rf"{offset}[-+][0:]*[1-9]").any():
        return text[:0]
    return text[~text.str.contains(f"{offset}[-+Z]")]


def _dates(text: pd.Series, spelling: str) -> pd.Series:
    """Spreadsheets leave out the time at midnight. Beside offsets, its zone would be unknown."""
    dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
    day = _day(spelling)
    if day == spelling or "%z" in spelling.lower() or not dates.hasnans:
        return dates
    return dates.fillna(_dates(text, day))


def _formats(text: pd.Series) -> list[str]:
    """The spellings that are worth trying on every cell."""
    sample = text.iloc[:: len(text) // 100 + 1]
    is_year_first = sample.iloc[0][:4].isdigit()
    if is_year_first and not _dates(sample, "ISO8601").hasnans:
        return ["ISO8601"]
    orders = (False,) if is_year_first else (True, False)
    cells = sample.iloc[:: len(sample) // 8 + 1]
    guesses = dict.fromkeys(_guess(cell, dayfirst) for cell in cells for dayfirst in orders)
    formats = [*filter(None, guesses), "ISO8601"]
    return [f for f in formats if not _dates(sample, f).hasnans] or formats


def _guess(cell: str, dayfirst: bool) -> str | None:
    """pandas knows only years of four digits. In 24-01-13, either end may be the year."""
    whole = re.sub(r"^(\d\d?[/.]\d\d?[/.]|\d\d?[- ][A-Za-z]+[- ])(\d\d)\b", r"\g<1>20\2", cell)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guess = guess_datetime_format(whole, dayfirst=dayfirst)
    return guess.replace("%Y", "%y") if guess and whole != cell else guess

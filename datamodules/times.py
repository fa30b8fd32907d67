"""A column of times, as numbers or dates, and its values as numbers."""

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
    frame: pd.DataFrame, name: str, path: Path, unit: float, date_format: str | None
) -> tuple[np.ndarray, str]:
    """The times, and whether they are "numbers", or "dates" or "durations" in `unit` seconds."""
    column, where = frame[name], f"{path}, column '{name}'"
    if len(blank := frame.index[column.isna()]):
        raise OcnodeError(f"{where}: rows {listed(blank)} have no time. Fill or delete them.")
    if column.dtype.kind not in "Mm":
        if not date_format and _is_packed(column):
            notify(f"{where} was read as dates, YYYYMMDD. For plain numbers, write them as 1.0.")
            date_format = "%Y%m%d"
        if not date_format and numeric_share(column) >= 0.5:
            times = numeric_values(frame, [name], path)[:, 0]
            if len(blank := frame.index[np.isnan(times)]):
                raise OcnodeError(f"{where}: rows {listed(blank)} have no time.")
            return times, "numbers"
        column = _parse(column.astype(str).str.strip(), date_format, where)
    is_date = column.dtype.kind == "M"
    if is_date:
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    seconds = (column / pd.Timedelta(seconds=1)).to_numpy(np.float64)
    return seconds / unit, "dates" if is_date else "durations"


def _is_packed(column: pd.Series) -> bool:
    if column.dtype.kind != "i" or not column.between(1800_01_01, 2200_12_31).all():
        return False
    return pd.to_datetime(column.astype(str), format="%Y%m%d", errors="coerce").notna().all()


def _parse(text: pd.Series, date_format: str | None, where: str) -> pd.Series:
    """The one reading that fits every cell. Day and month are never told apart by guessing."""
    if not date_format and text.str.fullmatch(r"\d+:\d\d(:\d\d([.,]\d+)?)?").all():
        if (text.str.count(":") == 1).any():
            notify(f"{where} was read as hours:minutes. For minutes:seconds, put 0: in front.")
        clock = text.str.replace(",", ".").where(text.str.count(":") == 2, text + ":00")
        return pd.to_timedelta(clock)
    formats = [date_format] if date_format else _formats(text)
    try:
        readings = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in formats]
    except ValueError as error:
        raise OcnodeError(f"data.date_format: {error}") from error
    whole = {f: dates for f, dates in zip(formats, readings, strict=True) if dates.notna().all()}
    if not whole:
        row = text.index[min((dates.isna() for dates in readings), key=sum)][0]
        raise OcnodeError(
            f"{where}, row {row}: {text[row][:60]!r} is not a number, or a date like the others. "
            'Correct it, or name the spelling, as in data.date_format="%d/%m/%Y %H:%M".'
        )
    (first, dates), *others = whole.items()
    for second, other in others:
        if (differ := dates != other).any():
            raise OcnodeError(
                f"{where}: {text[differ].iloc[0]!r} may have the day or the month first. "
                f'Type data.date_format="{first}" or data.date_format="{second}".'
            )
    return dates


def _formats(text: pd.Series) -> list[str]:
    if text.iloc[0][:4].isdigit() and text.iloc[0][4:5] in ("-", "/", "."):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = [
            guess_datetime_format(cell, dayfirst=dayfirst)
            for cell in text.iloc[:: len(text) // 8 + 1]
            for dayfirst in (True, False)
        ]
    return [guess for guess in dict.fromkeys(guesses) if guess] or ["ISO8601"]

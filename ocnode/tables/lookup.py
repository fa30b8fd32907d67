"""Find a table's columns by name, and take their numbers."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ocnode.errors import OcnodeError, notify
from ocnode.tables.amounts import Amounts, Marks, read_amounts
from ocnode.tables.wording import listed


def find_columns(frame: pd.DataFrame, names: Sequence[str], path: str | Path) -> list[str]:
    """The table's own spelling of each name. Case and spacing count only to tell names apart."""
    return [name if name in frame.columns else _match(frame, str(name), path) for name in names]


def absent_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The names that the table has in no spelling."""
    present = set(map(_key, frame.columns))
    return [name for name in names if _key(name) not in present]


def _match(frame: pd.DataFrame, name: str, path: str | Path) -> str:
    alike: dict[str, list[str]] = {}
    for column in frame.columns.tolist():
        alike.setdefault(_key(column), []).append(column)
    matches = alike.get(_key(name), [])
    matches = [column for column in matches if folded(column) == folded(name)] or matches
    if len(matches) == 1:
        return matches[0]
    keys = difflib.get_close_matches(_key(name), alike)
    near = matches or [column for key in keys for column in alike[key]]
    raise OcnodeError(
        f"{path} has no column '{name}'. "
        + (f"Did you mean {listed(near)}? " if near else "")
        + f"Its columns are {listed(frame.columns, limit=30)}."
    )


def numeric_values(frame: pd.DataFrame, names: Sequence[str], path: str | Path) -> np.ndarray:
    """The named columns as an (n, d) array of float64, with NaN for blanks."""
    values = np.empty((len(names), len(frame)))
    for at, name in enumerate(find_columns(frame, names, path)):
        column = frame[name]
        amounts = _parse(column)
        values[at] = amounts.values
        if len(faults := np.flatnonzero(amounts.is_word | np.isinf(values[at]))):
            first, rows = faults[0], frame.index[faults]
            others = f" (nor are the cells in rows {listed(rows[1:])})" if len(rows) > 1 else ""
            remedy = (
                "The column holds text: write it as numbers, such as 0 and 1 for off and on"
                if amounts.is_word.sum() > max(1, amounts.is_number.sum())
                else "Correct or empty the cell, or leave its row out with "
                f"data.format.skip=[{rows[0]}]"
            )
            fault = f"is not a finite number{others}. {remedy}"
        elif amounts.doubt:
            first, fault = amounts.doubt
        else:
            if amounts.unit:
                notify(f"{path}: read '{name}' as numbers in {amounts.unit}, without converting.")
            continue
        cell = str(column.iloc[first])[:60]
        raise OcnodeError(f"{path}, column '{name}', row {frame.index[first]}: {cell!r} {fault}.")
    return values.T


def with_numbers(frame: pd.DataFrame, keep: Sequence[str] = ()) -> pd.DataFrame:
    """The frame with floats for amounts such as `5.3%`, except in the columns to `keep`.

    Labels and codes such as `007` stay text. So do amounts in doubt, which a notice names.
    """
    frame, path = frame.copy(deep=False), "the table"
    for name in frame.columns.drop(find_columns(frame, keep, path)):
        column = frame[name]
        if _is_numeric(column) or numeric_share(column) <= 0.5:
            continue
        if pd.api.types.is_string_dtype(column) and column.dropna().str.fullmatch(r"\+?\d+").all():
            continue
        try:
            frame[name] = numeric_values(frame, [name], path)[:, 0]
        except OcnodeError as error:
            notify(f"{error} Until then, the column stays text.")
    return frame


def numeric_share(column: pd.Series) -> float:
    """The share of a column's filled cells that are numbers, judged on about a thousand."""
    if _is_numeric(column):
        return 1.0
    column = column.dropna()
    amounts = _parse(column.iloc[:: len(column) // 1000 + 1])
    return 1 - amounts.is_word.sum() / max(1, (amounts.is_word | amounts.is_number).sum())


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def _parse(column: pd.Series) -> Amounts:
    if _is_numeric(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        return Amounts(values, ~np.isnan(values), np.zeros(len(column), bool))
    # Parquet's decimals come as objects, which Python spells with a point.
    is_spelt = column.dtype != object or pd.api.types.infer_dtype(column) == "string"
    marks = column.attrs.get("marks", ()) if is_spelt else ("point",)
    return read_amounts(text_cells(column), Marks(*marks))


def text_cells(column: pd.Series) -> pa.Array:
    text = column.map(str, na_action="ignore") if column.dtype == object else column
    cells = pa.array(text.astype("string"), pa.large_string(), from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _key(name: str) -> str:
    """Patient ID, patient_id and PatientID are one name, but x_1_2 and x_12 are two."""
    return re.sub(r"(?<=[^\W\d_])[ _]+(?=\w)|(?<=\w)[-_ ]+(?=[^\W\d_])", "", folded(name))


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())

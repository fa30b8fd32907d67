"""Find a table's columns by name, and take their numbers."""

import difflib
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ocnode.errors import OcnodeError
from ocnode.tables.cells import MISSING, without
from ocnode.tables.wording import listed

_PLAIN_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def find_columns(frame: pd.DataFrame, names: Sequence[str], path: str | Path) -> list[str]:
    """The table's own spelling of each name. Case and spacing count only to tell names apart."""
    return [name if name in frame.columns else _match(frame, str(name), path) for name in names]


def absent_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The names that the table has in no spelling."""
    present = {folded(column) for column in frame.columns}
    return [name for name in names if folded(name) not in present]


def _match(frame: pd.DataFrame, name: str, path: str | Path) -> str:
    alike: dict[str, list[str]] = {}
    for column in frame.columns.tolist():
        alike.setdefault(folded(column), []).append(column)
    matches = alike.get(folded(name), [])
    if len(matches) == 1:
        return matches[0]
    keys = difflib.get_close_matches(folded(name), alike)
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
        values[at], is_word = _parse(frame[name])
        if len(faults := np.flatnonzero(is_word | np.isinf(values[at]))):
            rows = frame.index[faults]
            cell = str(frame[name].iloc[faults[0]])
            raise OcnodeError(
                f"{path}, column '{name}', row {rows[0]}: {cell[:60]!r} is not a finite number"
                + (f" (nor are the cells in rows {listed(rows[1:])})" if len(rows) > 1 else "")
                + ". Correct or empty the cell, or leave its row out with "
                + f"data.format.skip=[{rows[0]}]."
                + (" For decimal commas, type data.format.decimal=comma." if "," in cell else "")
            )
    return values.T


def numeric_share(column: pd.Series) -> float:
    """The share of a column's filled cells that are numbers, judged on about a thousand."""
    column = column.dropna()
    values, is_word = _parse(column.iloc[:: len(column) // 1000 + 1])
    return 1 - is_word.sum() / max(1, (is_word | ~np.isnan(values)).sum())


def _parse(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The column's numbers, and which of its cells are neither numbers nor blank."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
    text = column.map(str, na_action="ignore") if column.dtype == object else column
    cells = pa.array(text.astype("string"), pa.large_string(), from_pandas=True)
    cells = without(pc.utf8_trim_whitespace(cells), MISSING)
    is_number = pc.match_substring_regex(cells, _PLAIN_NUMBER)
    values = pc.if_else(is_number, cells, None).cast(pa.float64())
    return np.asarray(values), ~np.asarray(is_number.fill_null(True))


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())

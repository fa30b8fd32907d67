"""Write a table in the format that its suffix names."""

import csv
import io
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ocnode.errors import OcnodeError, notify
from ocnode.files import replacing
from ocnode.tables.cells import FORMULA, NUMBER, contains
from ocnode.tables.lookup import text_cells
from ocnode.tables.wording import listed

SHEET_ROWS = 1_048_575
SHEET_CELL_LENGTH = 32_767


def check_writable(path: str | Path) -> None:
    """Refuse an output path before the work that would fill it."""
    if Path(path).expanduser().is_dir():
        raise OcnodeError(f"{path} is a folder. Name a file, such as {Path(path, 'out.csv')}.")
    if Path(path).suffix.lower() not in WRITERS:
        raise OcnodeError(f"{path} can't be written. End its name with one of {listed(WRITERS)}.")


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write the columns of `frame`, without its index. The file appears whole or not at all."""
    check_writable(path)
    path = Path(path).expanduser()
    table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    with replacing(path) as draft, draft.open("wb") as file:
        WRITERS[path.suffix.lower()](table, file, path)


def with_columns(frame: pd.DataFrame, columns: dict[str, Any], source: Path) -> pd.DataFrame:
    """The frame with more columns, none of which takes the place of one of its own."""
    added = {}
    for name, values in columns.items():
        free = name
        while free in frame.columns:
            free += "_new"
        if free != name:
            notify(f"{source} already has a column '{name}', so the new one is '{free}'.")
        added[free] = values
    return pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1)


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    kind = cells.type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _text(cells: pa.ChunkedArray) -> pa.Array:
    return text_cells(cells.to_pandas())


def _write_delimited(table: pa.Table, file: BinaryIO, path: Path, separator: str) -> None:
    import pyarrow.csv

    def guarded(cells: pa.Array, place: str) -> pa.Array:
        if not contains(cells, "-+=@"):
            return cells
        is_formula = pc.match_substring_regex(cells, f"(?s)^{FORMULA}")
        if is_formula.true_count:
            is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, NUMBER["point"]))
        if not is_formula.true_count:
            return cells
        notify(f"{path}: put an apostrophe before text in {place} that spreadsheets would run.")
        return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)

    header = io.StringIO()
    names = guarded(pa.array(table.column_names), "the header").to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    file.write(header.getvalue().encode())
    columns = [
        cells if _is_numeric(cells) else guarded(_text(cells), f"column '{name}'")
        for name, cells in zip(table.column_names, table.columns, strict=True)
    ]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _write_parquet(table: pa.Table, file: BinaryIO, path: Path) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, file)


def _write_npy(table: pa.Table, file: BinaryIO, path: Path) -> None:
    if text := [name for name in table.column_names if not _is_numeric(table[name])]:
        raise OcnodeError(f"{path} can't hold the text in {listed(text)}. Write CSV or Parquet.")
    np.save(file, np.stack([cells.cast(pa.float64(), safe=False) for cells in table.columns], 1))


def _escaped(text: str) -> str:
    """In a workbook _x0041_ stands for A, and a bare carriage return becomes a line feed."""
    return re.sub(r"_(?=x[0-9A-Fa-f]{4}_)|\r", lambda found: f"_x{ord(found[0]):04X}_", text)


def _write_workbook(table: pa.Table, file: BinaryIO, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if table.num_rows > SHEET_ROWS:
        raise OcnodeError(f"{path} can't hold over {SHEET_ROWS} rows. Write CSV or Parquet.")
    names = pa.array(table.column_names)
    columns = [cells if _is_numeric(cells) else _text(cells) for cells in table.columns]
    for text in names, *(cells for cells in columns if not _is_numeric(cells)):
        has_control = pc.match_substring_regex(text, r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
        is_unfit = pc.or_(has_control, pc.greater(pc.utf8_length(text), SHEET_CELL_LENGTH))
        if unfit := text.filter(is_unfit)[:1].to_pylist():
            raise OcnodeError(
                f"{path} can't hold the text {unfit[0][:60]!r}. Write CSV or Parquet."
            )

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if value is None or isinstance(value, bool):
            return value
        # Left alone, openpyxl rounds floats to 16 digits and takes "=..." for a formula.
        written = WriteOnlyCell(sheet, _escaped(value) if isinstance(value, str) else str(value))
        is_exact = isinstance(value, int) and abs(value) < 10**15
        is_finite = isinstance(value, float) and math.isfinite(value)
        written.data_type = "n" if is_exact or is_finite else "s"
        return written

    sheet.append([cell(name) for name in table.column_names])
    for row in zip(*(cells.to_pylist() for cells in columns), strict=True):
        sheet.append([cell(value) for value in row])
    book.save(file)


WRITERS: dict[str, Callable[[pa.Table, BinaryIO, Path], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
    ".npy": _write_npy,
}

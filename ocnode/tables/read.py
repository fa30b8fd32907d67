"""Read a table from any supported file."""

import csv
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ocnode.errors import OcnodeError
from ocnode.tables.format import TableFormat, check_size, unreadable
from ocnode.tables.layout import check_names, default_names


def read_table(path: str | Path, format: TableFormat | None = None) -> pd.DataFrame:
    """Read delimited text, a workbook, Parquet or npy.

    A column holds integers, floats or booleans if all of its cells do, and text otherwise.
    Dates in text files and workbooks stay text, as do identifiers such as `007`.

    The index holds each row's number in the file, from 1 and as a spreadsheet shows it, so that
    messages can name the row after any filtering or sorting.
    """
    path = Path(path).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if path.is_dir():
            raise OcnodeError(f"{path} is a folder. Name the table's file.")
        if not path.is_file():
            raise OcnodeError(f"{path} was not found (looked for {path.absolute()}).")
        if suffix in OTHER_FORMATS:
            raise OcnodeError(f"{path}: {suffix} files are not read. Save it as CSV or Parquet.")
        table, rows = READERS.get(suffix, _read_text)(path, format or TableFormat())
    except OcnodeError:
        raise
    except (OSError, *DAMAGE) as error:
        raise unreadable(path, error) from error
    if not table.num_rows or not table.num_columns:
        raise OcnodeError(f"{path} is empty: it has no rows of data.")
    frame = pd.DataFrame({name: _series(table[name]) for name in table.column_names}, copy=False)
    return frame.set_axis(pd.Index(rows, name="row"))


def _series(cells: pa.ChunkedArray) -> pd.Series:
    """Convert a column. With blanks, pandas would round integers to floats."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    nullable[pa.bool_()] = pd.BooleanDtype()
    return cells.to_pandas(types_mapper=nullable.get if cells.null_count else None)


def _read_text(path: Path, format: TableFormat) -> tuple[pa.Table, np.ndarray]:
    from ocnode.tables.delimited import read_delimited

    return read_delimited(path, format)


def _read_workbook(path: Path, format: TableFormat) -> tuple[pa.Table, np.ndarray]:
    from ocnode.tables.workbook import read_workbook

    return read_workbook(path, format)


def _read_parquet(path: Path, format: TableFormat) -> tuple[pa.Table, np.ndarray]:
    import pyarrow.parquet

    with path.open("rb") as file, pyarrow.parquet.ParquetFile(file) as parquet:
        check_size(path, columns=len(parquet.schema_arrow))
        check_names(parquet.schema_arrow.names, path)
        return _numbered(parquet.read(), format)


def _read_npy(path: Path, format: TableFormat) -> tuple[pa.Table, np.ndarray]:
    array: np.ndarray = np.lib.format.open_memmap(path, mode="r")  # never unpickles
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise OcnodeError(
            f"{path} holds an array of shape {array.shape} and type {array.dtype}. "
            "Save real numbers with the shape (rows, columns)."
        )
    array = array[:, None] if array.ndim == 1 else array
    check_size(path, columns=array.shape[1])
    columns = np.array(array.T, np.float64 if array.dtype.kind == "f" else None, order="C")
    columns = columns.astype(columns.dtype.newbyteorder("="), copy=False)
    return _numbered(pa.table(list(columns), names=default_names(len(columns))), format)


def _numbered(table: pa.Table, format: TableFormat) -> tuple[pa.Table, np.ndarray]:
    rows = np.arange(1, table.num_rows + 1)
    kept = ~np.isin(rows, format.skip)
    return (table, rows) if kept.all() else (table.filter(kept), rows[kept])


READERS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    ".npy": _read_npy,
}
OTHER_FORMATS = {
    ".json",
    ".jsonl",
    ".npz",
    ".pkl",
    ".pickle",
    ".pt",
    ".mat",
    ".h5",
    ".hdf5",
    ".zip",
}
DAMAGE = (ValueError, EOFError, csv.Error, zlib.error, zipfile.BadZipFile, pa.ArrowException)

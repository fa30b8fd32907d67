"""Read a table from any supported file."""

import csv
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ocnode.errors import OcnodeError
from ocnode.tables.amounts import Marks
from ocnode.tables.body import Contents, assemble, check_names, default_names
from ocnode.tables.format import TableFormat, check_size, unreadable

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
OTHER_FORMATS = (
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
)
DAMAGE = (ValueError, EOFError, csv.Error, zlib.error, zipfile.BadZipFile, pa.ArrowException)

# With blanks, pandas would round these to floats.
_NULLABLE = {
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}


def read_table(
    path: str | Path, format: TableFormat | None = None, *, text: bool = False
) -> pd.DataFrame:
    """Read delimited text, a workbook, Parquet or npy.

    A column holds integers, floats or booleans if all of its cells do, and text otherwise.
    Dates in text files and workbooks stay text, as do identifiers such as `007` and amounts such
    as `5 kg`. With `text`, all of their cells do.

    The index holds each row's number in the file, from 1 and as a spreadsheet shows it, so that
    messages can name the row after any filtering or sorting. `attrs["has_header"]` says whether
    the names are the file's own, and `attrs["marks"]` what is known of its decimal mark.
    """
    path = Path(path).expanduser()
    try:
        contents = _read(path, format or TableFormat(), text)
    except OcnodeError:
        raise
    except (OSError, *DAMAGE) as error:
        raise unreadable(path, error) from error
    table = contents.table
    if not table.num_rows or not table.num_columns:
        raise OcnodeError(f"{path} is empty: it has no rows of data.")
    frame = table.replace_schema_metadata().to_pandas()  # a saved index stays a column
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if cells.null_count and cells.type in _NULLABLE:
            frame[name] = cells.to_pandas(types_mapper=_NULLABLE.get)
    frame.index = pd.Index(contents.rows, name="row")
    frame.attrs = {"has_header": contents.has_header, "marks": contents.marks}
    return frame


def _read(path: Path, format: TableFormat, text: bool) -> Contents:
    """Each format's libraries are imported when it is met."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir():
        raise OcnodeError(f"{path} is a folder. Name the table's file.")
    if not path.is_file():
        raise OcnodeError(f"{path} was not found (looked for {path.absolute()}).")
    if suffix in OTHER_FORMATS:
        raise OcnodeError(f"{path}: {suffix} files are not read. Save it as CSV or Parquet.")
    if suffix in PARQUET:
        return _numbered(_read_parquet(path), format, has_header=True)
    if suffix == ".npy":
        return _numbered(_read_npy(path), format, has_header=False)
    if suffix in WORKBOOKS:
        from ocnode.tables.workbook import read_workbook

        return assemble(read_workbook(path, format), format, text, path)
    from ocnode.tables.delimited import read_delimited

    return assemble(read_delimited(path, format, text), format, text, path)


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    with path.open("rb") as file, pyarrow.parquet.ParquetFile(file) as parquet:
        check_size(path, rows=parquet.metadata.num_rows, columns=len(parquet.schema_arrow))
        check_names(parquet.schema_arrow.names, path)
        return parquet.read()


def _read_npy(path: Path) -> pa.Table:
    array: np.ndarray = np.lib.format.open_memmap(path, mode="r")  # never unpickles
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise OcnodeError(
            f"{path} holds an array of shape {array.shape} and type {array.dtype}. "
            "Save real numbers with the shape (rows, columns)."
        )
    array = array[:, None] if array.ndim == 1 else array
    check_size(path, rows=len(array), columns=array.shape[1])
    columns = np.array(array.T, np.float64 if array.dtype.kind == "f" else None, order="C")
    columns = columns.astype(columns.dtype.newbyteorder("="), copy=False)
    return pa.table(list(columns), names=default_names(len(columns)))


def _numbered(table: pa.Table, format: TableFormat, has_header: bool) -> Contents:
    rows = np.arange(1, table.num_rows + 1)
    if not (kept := ~np.isin(rows, format.skip)).all():
        table, rows = table.filter(kept), rows[kept]
    return Contents(table, rows, has_header, Marks(format.decimal))

"""Spreadsheets, read by calamine."""

import re
import zipfile
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ocnode.errors import OcnodeError, notify
from ocnode.tables.body import Body
from ocnode.tables.format import MAX_SHEET_CELLS, TableFormat, check_size, unreadable
from ocnode.tables.layout import find_layout
from ocnode.tables.wording import listed


def read_workbook(path: Path, format: TableFormat) -> Body:
    if zipfile.is_zipfile(path):
        _check_archive(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(book, format.sheet, path)
    except CalamineError as error:
        raise unreadable(path, error) from error

    mark = "," if format.decimal == "comma" else "."
    rows: list[list[str]] = [[]] * (sheet.start[0] if sheet.start else 0)
    rows += [[_spelt(value, mark) for value in row] for row in sheet.to_python()]
    layout = find_layout(rows, format, path)
    body = rows[layout.start - 1 :]
    columns = [pa.array([row[at] for row in body], pa.string()) for at in range(sheet.width)]
    return Body(columns, np.arange(layout.start, len(rows) + 1), header=layout.header)


def _check_archive(path: Path) -> None:
    """Calamine allocates every cell up to the farthest filled one, so its extent is read first."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, size=sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            with archive.open(member) as file:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"', file.read(4096))
            if corner is None:
                continue
            columns = reduce(lambda count, letter: 26 * count + letter - ord("@"), corner[1], 0)
            if columns * int(corner[2]) > MAX_SHEET_CELLS:
                raise OcnodeError(
                    f"{path} has a sheet that reaches cell {(corner[1] + corner[2]).decode()}, "
                    f"past the limit of {MAX_SHEET_CELLS:,} cells. Delete the rows and columns "
                    "outside the table, or save it as CSV."
                )


def _choose_sheet(book: CalamineWorkbook, name: str | None, path: Path) -> CalamineSheet:
    """The named sheet, or else the only one that is more than notes."""
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in book.sheet_names:
            raise OcnodeError(f"{path} has no sheet '{name}', only {listed(book.sheet_names)}.")
        return load(name)
    shown = [
        sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in map(load, shown) if sheet.height]
    tables = [sheet for sheet in filled if _has_numbers(sheet)] or filled
    if not tables:
        raise OcnodeError(f"{path} is empty: it has no rows of data.")
    if len(tables) > 1:
        raise OcnodeError(
            f"{path} has tables on the sheets {listed([sheet.name for sheet in tables])}. "
            f"Choose one, as in 'data.format.sheet={tables[0].name}'."
        )
    if len(filled) > 1:
        notify(f"{path}: read the sheet '{tables[0].name}'. data.format.sheet chooses another.")
    return tables[0]


def _has_numbers(sheet: CalamineSheet) -> bool:
    return any(type(value) in (int, float) for row in sheet.to_python(nrows=200) for value in row)


def _spelt(value: object, mark: str) -> str:
    """A cell as text, so that sheets follow the same rules as text files."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return str(value)

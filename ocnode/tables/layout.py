"""Where the table lies among the rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocnode.errors import OcnodeError, notify
from ocnode.tables.cells import MISSING, is_number, typed_columns
from ocnode.tables.format import TableFormat, check_size
from ocnode.tables.wording import listed

SAMPLE_ROWS = 200

Rows = dict[int, list[str]]  # cells by row number


@dataclass
class Layout:
    """The header's cells (None without a header), and the number of the first row of data."""

    header: list[str] | None
    start: int


def default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def extent(cells: list[str]) -> int:
    """The number of cells up to the last filled one."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].lstrip().startswith("#") and cells[0] not in MISSING


def find_layout(rows: Iterable[list[str]], format: TableFormat, path: Path) -> Layout:
    """Tell the titles, comments, header and units at the top of a file from its data."""
    sample, comments = _top_rows(rows, format, path)
    first = next(iter(sample))
    if format.header is not None:
        return Layout(sample[first], first + 1) if format.header else Layout(None, first)

    extents = Counter(map(extent, sample.values()))
    width = max(extents, key=lambda cells: (extents[cells], cells))
    if (row := _header_row(sample, width)) is not None:
        if titles := [title for title in sample if title < row]:
            notify(f"{path}: left out the rows above the header in row {row}: {listed(titles)}.")
        if any(map(is_number, sample[row])):
            notify(
                f"{path}: took row {row} for the column names, although it holds numbers. "
                "If it is data, type data.format.header=false."
            )
        if _is_second_header(row + 1, sample):
            notify(f"{path}: left out row {row + 1}, which has units or other words, not numbers.")
            return Layout(sample[row], row + 2)
        return Layout(sample[row], row + 1)

    # numpy.savetxt writes its header as a comment, and "#" is a common name for a counter.
    if above := comments.get(first - 1):
        is_apart = above[0] == "#" and len(above) > len(sample[first])
        names = above[1:] if is_apart else [above[0].lstrip("# ") or "#", *above[1:]]
        if len(sample[first]) >= extent(names) >= width:
            notify(f"{path}: took the column names from the comment in row {first - 1}.")
            return Layout(names, first)
    notify(
        f"{path} seems to have no header, so its columns are named x0, x1, ... "
        f"If row {first} holds the names, type data.format.header=true."
    )
    return Layout(None, first)


def _top_rows(rows: Iterable[list[str]], format: TableFormat, path: Path) -> tuple[Rows, Rows]:
    """The first filled rows, and the comments among them."""
    sample: Rows = {}
    comments: Rows = {}
    for row, padded in enumerate(rows, 1):
        cells = [cell.strip() for cell in padded]
        if any(cells) and row not in format.skip:
            check_size(path, columns=extent(cells))
            # "#12" and "#ff0000" are identifiers.
            is_data = re.match(r"#\S", cells[0]) and any(map(is_number, [cells[0][1:], *cells]))
            (comments if is_comment(cells) and not is_data else sample)[row] = cells
            if len(sample) == SAMPLE_ROWS:
                break
    if not sample:
        raise OcnodeError(f"{path} is empty: it has no rows of data.")
    return sample, comments


def _header_row(sample: Rows, width: int) -> int | None:
    """Titles are narrower than the table, and names of column groups have gaps."""
    first = next(iter(sample))
    row = next(row for row, cells in sample.items() if extent(cells) >= width)
    if _is_second_header(row + 1, sample) and sample[row].count("") > sample[row + 1].count("") + 1:
        return row + 1
    has_numbers = any(_is_value(cell) for cells in sample.values() for cell in cells)
    is_set_apart = has_numbers or row - 1 not in sample or extent(sample[row - 1]) == 1
    if is_set_apart and _is_header(row, sample):
        return row
    return first if _is_header(first, sample) else None


def _is_header(row: int, sample: Rows) -> bool:
    cells = sample[row]
    if not any(map(_is_value, cells)):
        return any(cell not in MISSING for cell in cells)
    # pandas numbers the columns of a frame that has no names.
    names = cells[1:] if cells[0] == "" else cells
    if len(names) > 1 and names == [str(at) for at in range(len(names))]:
        return cells[0] == "" or any("." in cell for other in sample.values() for cell in other)
    return _words_over_values(row, sample) > 0


def _is_second_header(row: int, sample: Rows) -> bool:
    if row not in sample or any(map(_is_value, sample[row])):
        return False
    return _words_over_values(row, sample) > 1


def _words_over_values(row: int, sample: Rows) -> int:
    """The number of columns of values that have a word in this row."""
    below = list(islice((cells for other, cells in sample.items() if other > row), 20))
    count = 0
    for at, cell in enumerate(sample[row]):
        if cell not in MISSING and not _is_value(cell):
            column = [cells[at] for cells in below if at < len(cells) and cells[at] not in MISSING]
            count += sum(map(_is_value, column)) > 0.8 * len(column)
    return count


def _is_value(cell: str) -> bool:
    """Whether the cell is a number, a date or a code of digits, which names seldom are."""
    return is_number(cell) or re.fullmatch(r"[-+(]?\d[\d\WTZ]*", cell) is not None


def assemble(
    columns: list[pa.Array], rows: np.ndarray, layout: Layout, format: TableFormat, path: Path
) -> tuple[pa.Table, np.ndarray]:
    """Name and type the cells below the header. Returns them with their rows' numbers."""
    filled = []
    for at, cells in enumerate(columns):
        columns[at] = pc.utf8_trim_whitespace(cells)
        filled.append(pc.not_equal(columns[at], ""))
    is_filled = reduce(pc.or_, filled).to_numpy(zero_copy_only=False)
    kept = is_filled & ~np.isin(rows, format.skip)
    if not kept.any():
        raise OcnodeError(f"{path} has no rows of data, only column names or comments.")
    gaps = rows[~is_filled & (rows > rows[kept][0]) & (rows < rows[kept][-1])]
    if len(gaps):
        notify(f"{path}: left out the blank rows {listed(gaps)}.")

    header = list(layout.header or [])
    header += [""] * (len(columns) - len(header))
    names, kept_columns = [], []
    for at, name in enumerate(header):
        cells = columns[at] if at < len(columns) else pa.repeat("", len(rows))
        cells = cells if kept.all() else cells.filter(kept)
        if name or pc.not_equal(cells, "").true_count:
            names.append(name or f"Unnamed: {at}")
            kept_columns.append(cells)
    names = default_names(len(names)) if layout.header is None else names
    check_names(names, path)
    rows = rows[kept]
    named = dict(zip(names, kept_columns, strict=True))
    table = pa.table(typed_columns(named, pa.array(rows), format.decimal, path))
    if _ends_with_totals(table):
        notify(f"{path}: left out row {rows[-1]}, which holds the totals of the rows above.")
        return table[:-1], rows[:-1]
    return table, rows


def check_names(names: list[str], path: Path) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise OcnodeError(
            f"{path} has more than one column named {listed(repeated)}. Give each its own name, "
            "or, if the file has no header, type data.format.header=false."
        )


def _ends_with_totals(table: pa.Table) -> bool:
    last = [cells[-1].as_py() for cells in table.columns]
    if not any(re.fullmatch(r"(?i)(grand )?(totals?|sum):?", str(cell)) for cell in last):
        return False
    return table.num_rows > 2 and any(
        np.isclose(np.nansum(cells[:-1].to_numpy()), cell, rtol=1e-3)
        for cells, cell in zip(table.columns, last, strict=True)
        if type(cell) in (int, float) and cell
    )

"""From the cells below a header to named columns, each of one type."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocnode.errors import OcnodeError, notify
from ocnode.tables.amounts import Marks, read_amounts, table_marks, typed_column
from ocnode.tables.cells import as_text, trimmed
from ocnode.tables.format import TableFormat
from ocnode.tables.wording import listed

_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")


@dataclass
class Body:
    """The cells of a text file or a sheet.

    Attributes:
        columns: Text, or floats that the parser has converted.
        rows: The number of each row.
        marks: The decimal mark that those floats had.
        header: The names, if there are any.
        separator: What stood between the cells of a text with several columns.
    """

    columns: list[pa.Array]
    rows: np.ndarray
    marks: set[str] = field(default_factory=set)
    header: list[str] | None = None
    separator: str | None = None


@dataclass
class Contents:
    """A table, the number of each row, and what its file showed."""

    table: pa.Table
    rows: np.ndarray
    has_header: bool
    marks: Marks


def assemble(body: Body, format: TableFormat, keeps_text: bool, path: Path) -> Contents:
    """Leave out blank and skipped rows, unnamed empty columns and totals, and type the rest."""
    columns, rows = body.columns, body.rows
    for at, cells in enumerate(columns):
        columns[at] = cells if is_float(cells) else trimmed(cells)
    is_filled = filled_rows(columns)
    kept = is_filled & ~np.isin(rows, format.skip)
    if not kept.any():
        raise OcnodeError(f"{path} has no rows of data, only column names or comments.")
    if not kept.all():
        first, last = rows[kept][[0, -1]]
        if len(gaps := rows[~is_filled & (rows > first) & (rows < last)]):
            notify(f"{path}: left out the blank rows {listed(gaps)}.")
        columns[:], rows = [cells.filter(kept) for cells in columns], rows[kept]

    named = _named(columns, body.header, path)
    if keeps_text:
        texts = {name: as_text(cells) for name, cells in named.items()}
        return Contents(pa.table(texts), rows, body.header is not None, Marks(format.decimal))
    if _ends_with_totals(list(named.values()), Marks(format.decimal)):
        notify(f"{path}: left out row {rows[-1]}, which holds the totals of the rows above.")
        named, rows = {name: cells[:-1] for name, cells in named.items()}, rows[:-1]
    texts = {name: cells for name, cells in named.items() if not is_float(cells)}
    marks = table_marks(texts, rows, format.decimal, body.marks, body.separator, path)
    named |= {name: typed_column(cells, marks) for name, cells in texts.items()}
    return Contents(pa.table(named), rows, body.header is not None, marks)


def is_float(cells: pa.Array) -> bool:
    return cells.type == pa.float64()


def filled_rows(columns: list[pa.Array]) -> np.ndarray:
    filled = np.zeros(len(columns[0]), bool)
    for cells in sorted(columns, key=is_float, reverse=True):  # floats are the quicker to check
        own = cells.is_valid() if is_float(cells) else pc.not_equal(trimmed(cells), "")
        filled |= np.asarray(own)
        if filled.all():
            break
    return filled


def _named(columns: list[pa.Array], header: list[str] | None, path: Path) -> dict[str, pa.Array]:
    given = dict(enumerate(header or []))
    kept = [at for at, cells in enumerate(columns) if given.get(at) or filled_rows([cells]).any()]
    names = [given.get(at) or f"Unnamed: {at}" for at in kept]
    names = default_names(len(names)) if header is None else names
    check_names(names, path)
    return {name: columns[at] for name, at in zip(names, kept, strict=True)}


def default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def check_names(names: list[str], path: Path) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise OcnodeError(
            f"{path} has more than one column named {listed(repeated)}. Give each its own name, "
            "or, if the file has no header, type data.format.header=false."
        )


def _ends_with_totals(columns: list[pa.Array], marks: Marks) -> bool:
    labels = (cells[-1].as_py() for cells in columns if not is_float(cells))
    if len(columns[0]) <= 2 or not any(map(_TOTAL.fullmatch, labels)):
        return False
    numbers = (np.asarray(x) if is_float(x) else read_amounts(x, marks).values for x in columns)
    return any(x[-1] and np.isclose(np.nansum(x[:-1]), x[-1], rtol=1e-3) for x in numbers)

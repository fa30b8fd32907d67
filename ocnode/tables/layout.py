"""Where the table lies among the rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ocnode.errors import OcnodeError, notify
from ocnode.tables.amounts import CURRENCY
from ocnode.tables.cells import MISSING, PROBE, is_number
from ocnode.tables.format import TableFormat, check_size
from ocnode.tables.wording import listed

SAMPLE_ROWS = 200
WIDE = 100  # cells; a few such rows are sample enough

_DIGITS = re.compile(rf"[-+(]?(?:{CURRENCY} ?[-(]?)?\d[\d\WTZ]*")

Rows = dict[int, list[str]]  # cells by row number


@dataclass
class Layout:
    """The header's cells if there is one, the number of the first row of data, and a few such."""

    header: list[str] | None
    start: int
    sample: list[list[str]]


def extent(cells: list[str]) -> int:
    """The number of cells up to the last filled one."""
    at = len(cells)
    while at and not cells[at - 1].strip():
        at -= 1
    return at


def is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].lstrip().startswith("#") and cells[0] not in MISSING


def find_layout(rows: Iterable[list[str]], format: TableFormat, path: Path) -> Layout:
    """Tell the titles, comments, header and units at the top of a file from its data."""
    sample, comments = _top_rows(rows, format, path)
    header, start = _header(sample, comments, format, path)
    return Layout(header, start, [cells for row, cells in sample.items() if row >= start])


def _header(
    sample: Rows, comments: Rows, format: TableFormat, path: Path
) -> tuple[list[str] | None, int]:
    first = next(iter(sample))
    if format.header is not None:
        return (sample[first], first + 1) if format.header else (None, first)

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
        if _is_of_units(row + 1, sample):
            notify(f"{path}: left out row {row + 1}, which has units or other words, not numbers.")
            return sample[row], row + 2
        return sample[row], row + 1

    # numpy.savetxt writes its header as a comment, and "#" is a common name for a counter.
    if above := comments.get(first - 1):
        is_apart = above[0] == "#" and len(above) > len(sample[first])
        names = above[1:] if is_apart else [above[0].lstrip("# ") or "#", *above[1:]]
        if len(sample[first]) >= extent(names) >= width:
            notify(f"{path}: took the column names from the comment in row {first - 1}.")
            return names, first
    notify(
        f"{path} seems to have no header, so its columns are named x0, x1, ... "
        f"If row {first} holds the names, type data.format.header=true."
    )
    return None, first


def _top_rows(rows: Iterable[list[str]], format: TableFormat, path: Path) -> tuple[Rows, Rows]:
    """The first filled rows, and the comments among them."""
    sample: Rows = {}
    comments: Rows = {}
    wide = 0
    for row, padded in enumerate(rows, 1):
        cells = list(map(str.strip, padded))
        if any(cells) and row not in format.skip:
            check_size(path, columns=extent(cells))
            (comments if is_comment(cells) and not _is_tagged(cells) else sample)[row] = cells
            wide += len(cells) > WIDE
            if len(sample) == SAMPLE_ROWS or min(wide, len(sample)) > PROBE:
                break
    if not sample:
        raise OcnodeError(f"{path} is empty: it has no rows of data.")
    return sample, comments


def _is_tagged(cells: list[str]) -> bool:
    """Whether the row is data with an identifier such as #12 or #ff0000."""
    return bool(re.match(r"#\S", cells[0])) and any(map(is_number, [cells[0][1:], *cells]))


def _header_row(sample: Rows, width: int) -> int | None:
    """Titles are narrower than the table, and names of column groups have gaps."""
    first = next(iter(sample))
    row = next(row for row, cells in sample.items() if extent(cells) >= width)
    if _is_of_groups(row, sample):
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


def _is_of_groups(row: int, sample: Rows) -> bool:
    if not (words := _words_alone(row + 1, sample)):
        return False
    gaps = sample[row].count("") - sample[row + 1].count("")
    # One gap is also what a column without a name leaves above a row of units.
    return gaps > 1 if words > 1 else gaps > 0 and all(sample[row + 1]) and bool(sample[row][0])


def _is_of_units(row: int, sample: Rows) -> bool:
    """One word is not enough if it may be a stray one in a row of data."""
    if len(sample.get(row, [])) < 2:
        return False
    words, others = _words_alone(row, sample), [x for x in sample[row] if x not in ("", "-")]
    return words > 1 or len(others) == words < len(sample[row])


def _words_alone(row: int, sample: Rows) -> int:
    """As below, but 0 if the row has a value too."""
    if row not in sample or any(map(_is_value, sample[row])):
        return 0
    return _words_over_values(row, sample)


def _words_over_values(row: int, sample: Rows) -> int:
    """The number of columns of values that have a word in this row."""
    below = list(islice((cells for other, cells in sample.items() if other > row), PROBE))
    count = 0
    for at, cell in enumerate(sample[row]):
        if cell not in MISSING and not _is_value(cell):
            column = [cells[at] for cells in below if at < len(cells) and cells[at] not in MISSING]
            count += sum(map(_is_value, column)) > 0.8 * len(column)
    return count


def _is_value(cell: str) -> bool:
    """Whether the cell is a number, a date or a code of digits, which names seldom are."""
    return is_number(cell) or _DIGITS.fullmatch(cell) is not None

"""What the text of a cell means: a blank, a number, a truth value or just text."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ocnode.errors import OcnodeError

MISSING = (
    *("", "?", "-", "--", "–", "—", ".", "NA", "na", "N/A", "n/a", "#N/A", "n.a.", "<NA>", "\\N"),
    *("NaN", "nan", "NAN", "-nan", "NULL", "Null", "null", "None", "none", "missing"),
)

_GROUPING = "'’\xa0\u202f"  # between thousands, whatever the decimal mark


def _number_pattern(mark: str, thousands: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]?[0-9]?([{thousands}{_GROUPING}][0-9][0-9][0-9])+)"
    finite = f"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+−]?[0-9]+)?"
    return f"^[-+−]?({finite}|(?i:inf|infinity))$"


NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_ANY_NUMBER = "|".join(NUMBER.values())
_IDENTIFIER = r"^[-+]?0[0-9]|^\+[0-9]{7}"  # 007, or a telephone number

# A spreadsheet runs such text as a formula unless an apostrophe precedes it.
FORMULA = r"'*[-+=@]."


def is_number(cell: str) -> bool:
    return re.match(_ANY_NUMBER, cell) is not None


def without(cells: pa.Array, spellings: tuple[str, ...]) -> pa.Array:
    """The cells, with null in place of these spellings."""
    found = pc.is_in(cells, pa.array(spellings))
    return pc.if_else(found, None, cells) if pc.any(found).as_py() else cells


def typed_columns(
    columns: dict[str, pa.Array], rows: pa.Array, decimal: str | None, path: Path
) -> dict[str, pa.Array]:
    """Give each column of text the type that all of its cells share."""
    filled = {name: without(cells, MISSING) for name, cells in columns.items()}
    numeric = {name: cells for name, cells in filled.items() if _is_mostly_numbers(cells)}
    decimal = decimal or _decimal_mark(numeric, rows, path)
    typed = {}
    for name, cells in columns.items():
        if name in numeric:
            typed[name] = _numbers(filled[name], decimal)
        elif _all(pc.is_in(pc.ascii_lower(filled[name].drop_null()), pa.array(["true", "false"]))):
            typed[name] = pc.equal(pc.ascii_lower(filled[name]), "true")
        else:
            typed[name] = without(cells, ("",))  # here NA may be Namibia
    return typed


def _all(mask: pa.Array) -> bool:
    return pc.all(mask, min_count=0).as_py()


def _is_mostly_numbers(cells: pa.Array) -> bool:
    cells = cells.drop_null()
    sample = cells[:: len(cells) // 1000 + 1]
    return 2 * pc.match_substring_regex(sample, _ANY_NUMBER).true_count >= len(sample)


def _decimal_mark(columns: dict[str, pa.Array], rows: pa.Array, path: Path) -> str:
    """The table's decimal mark, as shown by numbers that can be read in one way only."""
    if not any(contains(cells, ",") for cells in columns.values()):
        return "point"
    shown: set[str] = set()
    doubts: dict[str, str] = {}
    for name, cells in columns.items():
        point, comma = (pc.match_substring_regex(cells, NUMBER[mark]) for mark in NUMBER)
        own = {"point"} if pc.and_not(point, comma).true_count else set()
        own |= {"comma"} if pc.and_not(comma, point).true_count else set()
        shown |= own
        for mark, sign in ("point", "."), ("comma", ","):
            if own or not contains(cells, sign):
                continue
            doubtful = pc.and_(pc.and_(point, comma), pc.match_substring(cells, sign))
            if (at := pc.index(doubtful, True).as_py()) >= 0:
                doubts[mark] = f"column '{name}', row {rows[at]}: '{cells[at]}'"
    # 1.234 is taken for a thousand, and 1,234 among both marks for anything, only on request.
    doubt = doubts.get("point") if shown == {"comma"} else None
    if doubt := doubt or (doubts.get("comma") if len(shown) != 1 else None):
        raise OcnodeError(
            f"{path}, {doubt} may have a decimal mark or a thousands separator. "
            "Name the file's decimal mark: data.format.decimal=comma or data.format.decimal=point."
        )
    return "comma" if shown == {"comma"} else "point"


def contains(cells: pa.Array, sign: str) -> bool:
    """Whether any cell may hold the sign. Far quicker than searching cell by cell."""
    characters = cells.buffers()[2]
    return characters is not None and sign.encode() in characters.to_pybytes()


def _numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Integers or floats. Identifiers, and columns with a stray word, stay text."""
    if decimal == "point" and (numbers := _cast(cells)) is not None:
        return numbers
    plain = cells
    for sign in "." if decimal == "comma" else ",", *_GROUPING:
        plain = _replace(plain, sign, "")
    plain = _replace(_replace(plain, ",", "."), "−", "-")
    is_valid = pc.match_substring_regex(cells, NUMBER[decimal])
    if _all(is_valid) and (numbers := _cast(plain)) is not None:
        return numbers
    return pc.if_else(is_valid, plain, cells)


def _replace(cells: pa.Array, sign: str, other: str) -> pa.Array:
    return pc.replace_substring(cells, sign, other) if contains(cells, sign) else cells


def _cast(cells: pa.Array) -> pa.Array | None:
    is_whole = cells.null_count < len(cells) and all(
        _all(pc.ascii_is_decimal(pc.ascii_ltrim(part, "+-"))) for part in (cells[:100], cells)
    )
    try:
        if not is_whole:
            return cells.cast(pa.float64())
        if pc.match_substring_regex(cells, _IDENTIFIER).true_count:
            return cells
        return pc.ascii_ltrim(cells, "+").cast(pa.int64())
    except pa.ArrowInvalid:
        return None

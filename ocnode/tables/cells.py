"""What the text of a cell means: a blank, a number, a truth value or just text."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset(
    (
        *("", "?", "-", "--", "–", "—", ".", "NA", "na", "N/A", "n/a", "#N/A", "n.a.", "<NA>"),
        *("\\N", "NaN", "nan", "NAN", "-nan", "NULL", "Null", "null", "None", "none", "missing"),
    )
)
MARKS = {"point": ".", "comma": ","}
GROUPING = "'’\xa0\u202f"  # between thousands, whatever the decimal mark
PROBE = 20  # cells that suggest a column's type


def _number_pattern(mark: str, thousands: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]?[0-9]?([{thousands}{GROUPING}][0-9][0-9][0-9])+)"
    finite = f"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+−]?[0-9]+)?"
    return f"^[-+−]?({finite}|(?i:inf|infinity))$"


NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_FITS = {mark: re.compile(pattern).match for mark, pattern in NUMBER.items()}
_IDENTIFIER = r"^[-+]?0[0-9]|^\+[0-9]{7}"  # 007, or a telephone number

# A spreadsheet runs such text as a formula unless an apostrophe precedes it.
FORMULA = r"'*\s*[-+=@]."


def is_number(cell: str) -> bool:
    return bool(_FITS["point"](cell) or _FITS["comma"](cell))


def shown_mark(cell: str) -> str | None:
    """The decimal mark of a number that can be read in one way only."""
    if "." not in cell and "," not in cell:
        return None
    marks = [mark for mark, fits in _FITS.items() if fits(cell)]
    return marks[0] if len(marks) == 1 else None


def shown_marks(cells: pa.Array) -> set[str]:
    """Those of a column. Most show theirs in the first cells, and are searched no further."""
    if not contains(cells, ".,"):
        return set()
    if shown := set(filter(None, map(shown_mark, cells[:PROBE].drop_null().to_pylist()))):
        return shown
    fits = {mark: pc.match_substring_regex(cells, NUMBER[mark]) for mark in MARKS}
    both = pc.and_(*fits.values())
    return {mark for mark in MARKS if fits[mark].true_count > both.true_count}


def _characters(cells: pa.Array) -> bytes:
    """Far quicker to search than cell by cell. A slice has those of the whole column."""
    return bytes(cells.buffers()[2] or b"")


def contains(cells: pa.Array, signs: str) -> bool:
    """Whether any cell may hold one of the signs."""
    characters = _characters(cells)
    # The search for one byte is several times as fast, and mostly fails.
    return any(sign[0] in characters and sign in characters for sign in map(str.encode, signs))


def replaced(cells: pa.Array, sign: str, other: str) -> pa.Array:
    return pc.replace_substring(cells, sign, other) if contains(cells, sign) else cells


def trimmed(cells: pa.Array) -> pa.Array:
    codes = np.frombuffer(_characters(cells), np.int8)  # beyond ASCII, they are negative
    return cells if codes.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(cells)


def without(cells: pa.Array, spellings: Collection[str]) -> pa.Array:
    """The cells, with null in place of these spellings."""
    lengths = pc.binary_length(cells)
    if (pc.min(lengths).as_py() or 0) > max(len(word.encode()) for word in spellings):
        return cells
    found = pc.is_in(cells, pa.array(list(spellings), cells.type))
    return pc.if_else(found, None, cells) if found.true_count else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Text with null for blanks. An accent that is stored in two ways makes no second category."""
    cells = without(cells, [""])  # here NA may be Namibia
    characters = _characters(cells)
    if characters.isascii() or unicodedata.is_normalized("NFC", characters.decode()):
        return cells
    coded = cells.dictionary_encode()
    first: dict[str, str] = {}
    words = [
        first.setdefault(unicodedata.normalize("NFC", x), x) for x in coded.dictionary.to_pylist()
    ]
    return pa.array(words, cells.type).take(coded.indices)


def spread(cells: pa.Array) -> pa.Array:
    """A few filled cells from all over a column, whose top may be unlike the rest."""
    probe = without(cells.take(np.arange(0, len(cells), len(cells) // PROBE + 1)), MISSING)
    return probe.drop_null() or without(cells, MISSING).drop_null()[:PROBE]


def seems_numeric(probe: pa.Array) -> bool:
    return 2 * sum(map(is_number, probe.to_pylist())) >= len(probe)


def typed(cells: pa.Array, decimal: str) -> pa.Array:
    """Text as the type that all of its cells share."""
    found = None
    if seems_numeric(probe := spread(cells)):
        found = _numbers(cells, decimal)
    elif {cell.lower() for cell in probe.to_pylist()} <= {"true", "false"}:
        found = _truths(cells)
    return as_text(cells) if found is None else found


def _all(mask: pa.Array) -> bool:
    return not mask.false_count


def _truths(cells: pa.Array) -> pa.Array | None:
    words = pc.ascii_lower(without(cells, MISSING))
    is_true = pc.equal(words, "true")
    return is_true if _all(pc.or_(is_true, pc.equal(words, "false"))) else None


def ungrouped(cells: pa.Array, decimal: str) -> pa.Array:
    """Numbers as Arrow spells them."""
    for sign in _thousands(decimal):
        cells = replaced(cells, sign, "")
    return replaced(replaced(cells, ",", "."), "−", "-")


def _thousands(decimal: str) -> str:
    return ("." if decimal == "comma" else ",") + GROUPING


def _numbers(cells: pa.Array, decimal: str) -> pa.Array | None:
    """Integers or floats, or the text of identifiers. None if a cell is no number."""
    if not (is_whole := _is_whole(cells)):
        cells = without(cells, MISSING)
        # Arrow's cast finds every fault but a misplaced separator of thousands.
        is_grouped = contains(cells, _thousands(decimal))
        if is_grouped and not _all(pc.match_substring_regex(cells, NUMBER[decimal])):
            return None
        cells = ungrouped(cells, decimal)
    try:
        if not (is_whole or _is_whole(cells)):
            return cells.cast(pa.float64())
        suspects = cells.filter(pc.less(cells, "1"))  # which begin with a sign or a zero
        if pc.match_substring_regex(suspects, _IDENTIFIER).true_count:
            return cells
        return (pc.ascii_ltrim(cells, "+") if contains(cells, "+") else cells).cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _is_whole(cells: pa.Array) -> bool:
    if cells.null_count == len(cells):
        return False
    return _all(
        pc.ascii_is_decimal(pc.ascii_ltrim(cells, "+-") if contains(cells, "+-") else cells)
    )

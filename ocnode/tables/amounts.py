"""Numbers that are written with a unit, a currency, or an accountant's minus."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocnode.errors import OcnodeError, notify
from ocnode.tables.cells import (
    GROUPING,
    MARKS,
    MISSING,
    NUMBER,
    PROBE,
    as_text,
    contains,
    replaced,
    seems_numeric,
    shown_marks,
    spread,
    trimmed,
    typed,
    ungrouped,
    without,
)
from ocnode.tables.wording import listed

CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN)"

_FULL_WIDTH = "０１２３４５６７８９．－"  # as East Asian keyboards type them
_EXPONENT = "[eE][-+−]?[0-9]+|[dD][-+][0-9]+"  # the second is Fortran's
_DIGITS = f"[.,]?[0-9](?:[0-9., {GROUPING}]*[0-9])?[.,]?(?:{_EXPONENT})?"
_BOTH_MARKS = r"^[^0-9.,]{0,5}[1-9][0-9]?[0-9]?(\.[0-9]{3})+,[-–0-9][^.,]*$"  # 18.164,53 €
_PARTS = f"^(?P<before>[^0-9.,]*)(?P<digits>{_DIGITS})(?P<after>.*)$"
# A closed list, since most other letters after digits make a label: 5 May, 7 pm, 12 Elm.
_UNIT = (
    "(?:[GMkhdcmµμun]?(?:[gmslLVWAJNΩ]|Wh|Ah|Hz|Pa|bar|mol|cal|eV|Gy)|[kKMGT]i?B|[mµμn]M|°[CF]?"
    f"|[%‰℃℉Khdt]|pp[mb]|[br]pm|mph|mmHg|psi|dB|I?U|K[gGm]|oz|ft|in|mi|ha|px|{CURRENCY}"
    "|(?:sec|second|min|minute|hr|hour|day|week|month|yr|year|lb|mile)s?)"
    r"(?:[²³]|⁻[¹²³]|\^-?[123]|(?<=m)[23])?"
)
_FRAME = re.compile(
    rf"(?P<a>[-+]?)\s*(?P<currency>{CURRENCY})?\s*(?P<b>[-+]?)\s*"
    r"#(?![A-Z]$|-\w)"  # 12A is a seat, and 12-month has a hyphen
    rf"(?P<c>-?)\s*(?P<unit>/?{_UNIT}(?:[/·*]{_UNIT}){{0,3}})?(?P<d>-?)"
)

_NAME_THE_MARK = "Name the mark with data.format.decimal=comma or data.format.decimal=point"
_AMBIGUOUS = f"may have a decimal mark or a thousands separator. {_NAME_THE_MARK}"
_OTHER_MARK = f"has another decimal mark than other numbers. {_NAME_THE_MARK}, or write them alike"
_UNLIKELY = (
    "has a thousands separator by data.format.decimal=comma, but commas separate this file's "
    "cells. Type data.format.decimal=point, or write thousands without a separator"
)
_OTHER_UNIT = "differs in its unit from the other cells, which {}. Convert them to one unit"
_ALL_BOOKED = "may be negative, or only marked as its whole column is. Put any minus in front"


class Marks(NamedTuple):
    """A table's decimal mark, if known, and the signs that leave 1,234 or 1.234 in doubt."""

    decimal: str | None = None
    doubtful: str = ""
    is_binding: bool = False  # even on a column in which no cell fits it
    is_unlikely: bool = False  # a comma that was named for a file in which it only parts cells


@dataclass
class Amounts:
    """A column of text, read as numbers.

    Attributes:
        values: NaN for blanks and words.
        is_number: Which cells are numbers, under either decimal mark.
        is_word: Which are neither that nor blank.
        unit: What the numbers are written with.
        doubt: The position of a number that can't be trusted, and the cause with its remedy.
    """

    values: np.ndarray
    is_number: np.ndarray
    is_word: np.ndarray
    unit: str = ""
    doubt: tuple[int, str] | None = None


def read_amounts(cells: pa.Array, marks: Marks) -> Amounts:
    cells = without(trimmed(cells), MISSING)
    digits, signs, units, is_booked = _parted(cells)
    fits = {mark: _matches(digits, NUMBER[mark]) for mark in MARKS}
    is_number, own = fits["point"] | fits["comma"], shown_marks(digits)
    mark = "comma" if own == {"comma"} else "point"
    if marks.decimal and _binds(marks, digits):
        mark = marks.decimal
    plain = ungrouped(pc.if_else(fits[mark], digits, None), mark)
    values = signs * np.asarray(plain.cast(pa.float64()))

    is_sized = fits[mark] & ((values != 0) | (units != ""))  # zero needs no unit
    unit = Counter(units[is_sized]).most_common(1)[0][0] if is_sized.any() else ""
    # Prices seldom have three decimals.
    doubtful = marks.doubtful if marks.decimal else ".," if re.search(CURRENCY, unit) else ","
    doubts = {
        _OTHER_MARK: is_number & ~fits[mark],
        _UNLIKELY: is_number & (marks.is_unlikely and not own and _twofold(digits)),
        _AMBIGUOUS: is_number & (not own and _twofold(digits, doubtful)),
        _ALL_BOOKED: is_number & is_booked[is_number].all(),
        _OTHER_UNIT.format(f"are in {unit}" if unit else "have none"): is_sized & (units != unit),
    }
    doubt = next(((int(at.argmax()), cause) for cause, at in doubts.items() if at.any()), None)
    return Amounts(values, is_number, np.asarray(cells.is_valid()) & ~is_number, unit, doubt)


def _binds(marks: Marks, digits: pa.Array) -> bool:
    """A run's option outlives its file, so it yields to a column in which no cell fits it."""
    if marks.is_unlikely and shown_marks(digits):
        return marks.is_binding
    fits = _matches(digits, NUMBER[marks.decimal or "point"])
    return marks.is_binding or bool(_matches(digits, "[.,]")[fits].any())


def typed_column(cells: pa.Array, marks: Marks) -> pa.Array:
    """A column in the type of its cells. Numbers in doubt stay text, for `read_amounts` to name."""
    if marks.decimal != "comma":
        return typed(cells, "point")
    own = shown_marks(cells)
    if marks.is_unlikely and not own and _twofold(cells).any():
        return as_text(cells)
    return typed(cells, "point" if own == {"point"} and not _binds(marks, cells) else "comma")


def table_marks(
    columns: dict[str, pa.Array],
    rows: np.ndarray,
    named: str | None,
    shown: set[str],
    separator: str | None,
    path: Path,
) -> Marks:
    """What columns of text tell of the decimal mark. `shown` are the marks of the other columns."""
    bare, amounts, marked = {}, {}, {k: x for k, x in columns.items() if contains(x, ".,")}
    for name, cells in marked.items():
        if seems_numeric(probe := spread(cells)) or seems_numeric(cells[:PROBE]):
            bare[name] = cells
        elif (named or not shown) and seems_numeric(_parted(probe)[0].fill_null("")):
            amounts[name] = _parted(cells)[0]
    own = {name: shown_marks(cells) for name, cells in (bare | amounts).items()}
    shown = shown.union(*map(own.__getitem__, bare)) or set().union(*own.values())
    mark = named or ("comma" if shown == {"comma"} else "point")
    if odd := [name for name in own if own[name] - {mark}]:
        notify(f"{path}: the decimal mark in {listed(odd)} is not the {mark} taken for the table.")
    unclear = {name: cells for name, cells in (bare | amounts).items() if not own[name]}
    if named:
        is_contested = bool(shown) and named not in shown
        is_binding = is_contested and any(_twofold(x).any() for x in unclear.values())
        is_unlikely = (named, separator) == ("comma", ",") and "comma" not in shown
        is_unlikely &= not any(_matches(x, ",").any() for x in (bare | amounts).values())
        return Marks(named, "", is_binding, is_unlikely)
    # A decimal comma alone does not make a thousand of 1.234, but a cell with both marks does.
    doubtful = "" if shown == {"point"} else "." if mark == "comma" else ","
    dotted = (cells for cells in marked.values() if contains(cells, "."))
    if mark == "comma" and any(_matches(cells, _BOTH_MARKS).any() for cells in dotted):
        doubtful = ""
    for name, cells in unclear.items():
        if name in bare and len(at := np.flatnonzero(_twofold(cells, doubtful))):
            cell = f"column '{name}', row {rows[at[0]]}: '{cells[at[0]]}'"
            raise OcnodeError(f"{path}, {cell} {_AMBIGUOUS}.")
    return Marks(mark if shown else None, doubtful)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def _twofold(cells: pa.Array, signs: str = ".,") -> np.ndarray:
    """In a column that shows no mark, the numbers that have one of these signs."""
    if not contains(cells, signs):
        return np.zeros(len(cells), bool)
    return _matches(cells, NUMBER["point"]) & _matches(cells, f"[{signs}]")


def _parted(cells: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
    """Each amount's digits, sign and unit, and whether its minus is an accountant's."""
    for wide in _FULL_WIDTH if contains(cells, _FULL_WIDTH) else "":
        cells = replaced(cells, wide, unicodedata.normalize("NFKC", wide))
    cells = pc.replace_substring_regex(cells, r"([0-9][.,])[-–—]+( |\xa0|€|$)", r"\10\2")  # 5,- €
    before, digits, after = pc.extract_regex(cells, _PARTS).flatten()
    for sign, other in (" ", "\xa0"), ("d", "e"), ("D", "e"):
        digits = replaced(digits, sign, other)
    shapes = pc.binary_join_element_wise(before, after, pa.scalar("#", cells.type))
    shapes = shapes.fill_null("").dictionary_encode()
    frames = np.array([*map(_frame, shapes.dictionary.to_pylist()), _frame("")], object)
    signs, units, is_bracketed, is_trailed = (
        part.astype(kind)[np.asarray(shapes.indices)]
        for part, kind in zip(frames.T, (float, object, bool, bool), strict=True)
    )
    is_label = (units != "") & _matches(digits, "^0[0-9]")  # 007 A
    is_label |= is_trailed & ~_matches(digits, "[.,]")  # 65- may be an age band, and 2- a grade
    digits = pc.if_else(np.isnan(signs) | is_label, None, digits)
    return digits, signs, units, is_bracketed | is_trailed


def _frame(shape: str) -> tuple[float, str, bool, bool]:
    """The sign, unit, brackets and trailing minus of a cell that has # in place of its digits."""
    shape, brackets = re.subn(r"\((.*#.*)\)", r"\1", re.sub("[−–]", "-", shape))
    match = _FRAME.fullmatch(shape.strip())
    if not match or len(signs := "".join(match.group(*"abcd")) + "-" * brackets) > 1:
        return np.nan, "", False, False
    suffix = re.sub(r"(?<=[a-z]{2})s$", "", match["unit"] or "")  # 1 day, 2 days
    unit = (match["currency"] or "") + suffix
    return -1 if signs == "-" else 1, unit, bool(brackets), any(match.group(*"cd"))

"""Numbers that are written with a unit, a currency, or an accountant's minus."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocnode.tables.cells import (
    AMBIGUOUS,
    GROUPING,
    MARKS,
    MISSING,
    NAME_THE_MARK,
    NUMBER,
    contains,
    replaced,
    shown_marks,
    trimmed,
    ungrouped,
    without,
)

CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN)"

_FULL_WIDTH = "０１２３４５６７８９．－"  # as East Asian keyboards type them
_EXPONENT = "[eE][-+−]?[0-9]+|[dD][-+][0-9]+"  # the second is Fortran's
_DIGITS = f"[.,]?[0-9](?:[0-9., {GROUPING}]*[0-9])?[.,]?(?:{_EXPONENT})?"
_PARTS = f"^(?P<before>[^0-9.,]*)(?P<digits>{_DIGITS})(?P<after>.*)$"
_SYMBOL = r"[^\W\d_²³¹⁰-⁹¼-¾]|[%‰°℃℉$€£¥₹₩₽₺₪/]"
_UNIT = rf"(?:{_SYMBOL})(?:{_SYMBOL}|[·*²³¹⁻]){{0,14}}(?:\^?-?[123])?"
_FRAME = re.compile(
    rf"(?P<a>[-+]?)\s*(?P<currency>{CURRENCY})?\s*(?P<b>[-+]?)\s*"
    rf"#(?P<c>-?)\s*(?P<unit>{_UNIT})?(?P<d>-?)"
)
_COMMON_UNIT = re.compile(
    f"[kcmµμun]?(g|m|s|l|L|V|W|Hz|Pa)|[kKMGT]B|lb|oz|ft|min|h|hour|day|week|month|year|{CURRENCY}"
)

_OTHER_MARK = (
    f"has another decimal mark than other numbers. Write them alike, or type {NAME_THE_MARK}"
)
_OTHER_UNIT = "differs in its unit from the other cells, which {}. Convert them to one unit"
_ALL_BRACKETED = (
    "may be negative, or only in brackets as its whole column is. "
    "Replace the brackets by a minus, or delete them"
)


class _Frame(NamedTuple):
    """What stands around a cell's digits."""

    sign: float = np.nan
    unit: str = ""
    is_bracketed: bool = False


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


def read_amounts(cells: pa.Array, decimal: str | None) -> Amounts:
    """`decimal` is the table's mark, if that is known."""
    cells = without(trimmed(cells), MISSING)
    digits, frames, kinds = _parted(cells)
    signs = np.array([frame.sign for frame in frames], float)[kinds]
    is_bracketed = np.array([frame.is_bracketed for frame in frames], bool)[kinds]
    names, units = np.unique([frame.unit for frame in frames], return_inverse=True)
    units, is_framed = units[kinds], ~np.isnan(signs)
    if _are_codes(names, np.bincount(units[is_framed]), digits):
        is_framed &= names[units] == ""
    digits = pc.if_else(is_framed, digits, None)

    fits = {mark: _matches(digits, NUMBER[mark]) for mark in MARKS}
    is_number = fits["point"] | fits["comma"]
    shown = shown_marks(digits)
    # A run's option outlives its file, so it yields to a column in which no cell fits it.
    if decimal and (fits[decimal] & _matches(digits, "[.,]")).any():
        shown = {decimal}
    mark = "comma" if shown == {"comma"} else "point"
    plain = ungrouped(pc.if_else(fits[mark], digits, None), mark)
    values = signs * np.asarray(plain.cast(pa.float64()))

    is_sized = fits[mark] & (values != 0)  # zero needs no unit
    common = np.bincount(units[is_sized], minlength=1).argmax()
    unit = str(names[common]) if is_sized.any() else ""
    doubts = {
        _OTHER_MARK: is_number & ~fits[mark],
        AMBIGUOUS: is_number & (not shown and _matches(digits, ",")),
        _ALL_BRACKETED: is_number & is_bracketed[is_number].all(),
        _OTHER_UNIT.format(f"are in {unit}" if unit else "have none"): is_sized & (units != common),
    }
    doubt = next(((int(at.argmax()), cause) for cause, at in doubts.items() if at.any()), None)
    return Amounts(values, is_number, np.asarray(cells.is_valid()) & ~is_number, unit, doubt)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def _parted(cells: pa.Array) -> tuple[pa.Array, list[_Frame], np.ndarray]:
    """Each cell's digits, the few frames that the column has, and which one each cell has."""
    for wide in _FULL_WIDTH if contains(cells, _FULL_WIDTH) else "":
        cells = replaced(cells, wide, unicodedata.normalize("NFKC", wide))
    before, digits, after = pc.extract_regex(cells, _PARTS).flatten()
    for sign, other in (" ", "\xa0"), ("d", "e"), ("D", "e"):
        digits = replaced(digits, sign, other)
    shapes = pc.binary_join_element_wise(before, after, pa.scalar("#", cells.type))
    shapes = shapes.fill_null("").dictionary_encode()
    return digits, list(map(_frame, shapes.dictionary.to_pylist())), np.asarray(shapes.indices)


def _frame(shape: str) -> _Frame:
    """Read a cell that has # in place of its digits."""
    shape, brackets = re.subn(r"\((.*#.*)\)", r"\1", re.sub("[−–]", "-", shape))
    if not (match := _FRAME.fullmatch(shape.strip())):
        return _Frame()
    signs = "".join(match.group(*"abcd")) + "-" * brackets
    if len(signs) > 1:
        return _Frame()
    suffix = re.sub(r"(?<=[a-z]{3})s$", "", match["unit"] or "")  # 1 day, 2 days
    unit = (match["currency"] or "") + suffix
    return _Frame(-1 if signs == "-" else 1, unit, bool(brackets))


def _are_codes(units: np.ndarray, counts: np.ndarray, digits: pa.Array) -> bool:
    """Seats such as 12A and 14C, 1st and 2nd, or 5 May and 6 June, are not in several units."""
    letters = [unit for unit in units if unit[:1].isalpha()]
    if len(letters) < 2 or any(map(_COMMON_UNIT.fullmatch, letters)):
        return False
    is_varied = counts.max() < 0.9 * counts.sum()
    return is_varied and not pc.match_substring_regex(digits, "[.,][0-9]").true_count

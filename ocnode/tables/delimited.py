"""Delimited text: CleverCSV finds the separator, and Arrow parses."""

import csv
import io
import re
from _csv import Reader
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ocnode.errors import OcnodeError, notify
from ocnode.tables.body import Body, filled_rows, is_float
from ocnode.tables.cells import FORMULA, MARKS, MISSING, PROBE, contains, is_number, shown_mark
from ocnode.tables.encoding import read_utf8
from ocnode.tables.format import SEPARATORS, TableFormat
from ocnode.tables.layout import Layout, extent, find_layout, is_comment
from ocnode.tables.wording import listed

LONGEST_LINE = 2**24  # Arrow takes no longer row, so more of one is never split into cells
_FLOAT = re.compile(r"[-+]?[0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?")


def read_delimited(path: Path, format: TableFormat, as_text: bool) -> Body:
    text = read_utf8(path, format.encoding)
    separator = SEPARATORS[format.separator] if format.separator else _sniff(text, path)
    if separator == " " or f'{separator} "'.encode() in text[:100_000]:
        text = _without_padding(text, separator)
    layout = find_layout(_records(text, separator), format, path)
    parser = _Parser(text, separator, layout, format, path)
    body = (None if as_text else parser.regular()) or parser.row_by_row()
    unnamed = body.columns[len(layout.header) :] if layout.header else []
    if unnamed and filled_rows(unnamed).any():
        raise OcnodeError(
            f"{path}: the rows have {parser.width} cells, but row {layout.start - 1} names only "
            f"{parser.named}. Name every column. If that row is a title, type "
            f"{format.skipping(layout.start - 1)}; if the commas are decimal marks, type "
            "data.format.separator=semicolon."
        )
    if b'"' in text:
        _check_quotes(body, text, path)
    body.columns = [_unguarded(cells) for cells in body.columns]
    body.header = layout.header and _unguarded(pa.array(layout.header)).to_pylist()
    body.separator = separator if parser.width > 1 else None
    return body


def _unguarded(cells: pa.Array) -> pa.Array:
    """Remove the apostrophe that `write_table` puts before a formula."""
    if is_float(cells) or not contains(cells, "'"):
        return cells
    return pc.replace_substring_regex(cells, f"(?s)^'({FORMULA})", r"\1")


def _lines(text: bytes) -> Iterator[str]:
    file = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    return iter(partial(file.readline, LONGEST_LINE), "")


def _records(text: bytes, separator: str) -> Reader:
    return csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)


def _sniff(text: bytes, path: Path) -> str:
    content = (line.strip("\r\n") for line in _lines(text) if line.strip() and line[0] != "#")
    lines = [line[:1000].replace("\0", "") for line in islice(content, 60)]
    # Titles and names hold all sorts of punctuation, so the rows below them decide.
    lines = lines[len(lines) // 3 :] or [""]
    words = lines[-1].split()
    is_spaced = len(words) > 1 and all(is_number(word) and "," not in word for word in words)
    candidates = [",", ";", "\t", "|"]
    if not is_spaced and not {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
        candidates.append(" ")
    present = [mark for mark in candidates if any(mark in line for line in lines)]
    if not present:
        return " " if is_spaced else ","
    if present in ([","], ["\t"]):
        return present[0]
    import clevercsv  # which takes longer than reading most files

    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=present)
    return (dialect and dialect.delimiter) or ","


def _without_padding(text: bytes, separator: str) -> bytes:
    """Drop the spaces that follow separators, which Arrow's parser can't skip."""
    if b'"' in text:  # and they may be part of a cell
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=separator).writerows(_records(text, separator))
        return tidy.getvalue().encode()
    codes = np.frombuffer(text, np.uint8)
    is_padding = codes == ord(" ")
    is_padding[1:] &= codes[:-1] <= ord(" ")  # after a space or a line's end
    return codes[~is_padding].tobytes() if is_padding.any() else text


class _Parser:
    """The rows of a text from its first row of data on."""

    def __init__(
        self, text: bytes, separator: str, layout: Layout, format: TableFormat, path: Path
    ) -> None:
        self.separator, self.layout, self.format, self.path = separator, layout, format, path
        records = _records(text, separator)
        for _ in islice(records, layout.start - 1):
            pass
        start = sum(len(line.encode()) for line in islice(_lines(text), records.line_num))
        end = len(text)
        while end > start + 1 and not text[end - 2 : end].strip(b"\r\n"):  # blank rows at the end
            end -= 1
        self.text = pa.py_buffer(text)[start:end]
        self.has_quotes = text.find(b'"', start) >= 0
        lengths = Counter(map(len, layout.sample))
        self.named = extent(layout.header or [])
        self.width = max(self.named, max(lengths, key=lengths.__getitem__, default=1))

    def regular(self) -> Body | None:
        """The usual file, whose decimals Arrow converts as it parses, on every core.

        None if a row is uneven or blank, or a word stands among decimals.
        """
        top = [cells for cells in self.layout.sample[:PROBE] if len(cells) == self.width]
        marks = [_plain_mark(column) for column in zip(*top, strict=True)]
        mark = self.format.decimal or ("point" if "point" in marks else "comma")
        floats = {at for at, own in enumerate(marks) if own == mark}
        try:
            table = self._parse(floats, mark, None)
        except pa.ArrowInvalid:
            return None
        columns = _columns(table)
        if floats and not filled_rows(columns).all():  # a row of NA would pass for a blank one
            return None
        return Body(columns, self.layout.start + np.arange(len(table)), {mark} if floats else set())

    def row_by_row(self) -> Body:
        """Any file, as text, with each uneven row mended, left out or named."""
        uneven: dict[int, str] = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            uneven[row.number + self.layout.start - 1] = row.text
            return "skip"

        table = self._parse(set(), "point", set_aside)
        rows = self.layout.start + np.arange(len(table) + len(uneven))
        rows = np.delete(rows, [row - self.layout.start for row in uneven])
        mended, comments, least = {}, [], self.named or self.width
        for row, line in uneven.items():
            cells = next(_records(line.encode(), self.separator), [])
            if row in self.format.skip:
                continue
            if is_comment(cells):
                comments.append(row)
            elif not extent(cells) or (extent(cells) <= self.width and len(cells) >= least):
                mended[row] = dict(zip(table.column_names, cells + [""] * self.width, strict=False))
            else:
                raise OcnodeError(
                    f"{self.path}, row {row}: expected {least} cells, but found {len(cells)} in "
                    f"{line[:60]!r}. Mend the row, or leave it out with "
                    f"{self.format.skipping(row)}. If the separator is wrong, name it, as in "
                    "data.format.separator=semicolon."
                )
        if comments:
            notify(f"{self.path}: left out the comments in rows {listed(comments)}.")
        if mended:
            rows = np.concatenate([rows, list(mended)])
            table = pa.concat_tables(
                [table, pa.Table.from_pylist([*mended.values()], table.schema)]
            )
            table, rows = table.take(np.argsort(rows)), np.sort(rows)
        return Body(_columns(table), rows)

    def _parse(
        self, floats: set[int], mark: str, on_uneven: Callable[[pyarrow.csv.InvalidRow], str] | None
    ) -> pa.Table:
        types = {
            str(at): pa.float64() if at in floats else pa.large_string() for at in range(self.width)
        }
        if not self.text.size:
            return pa.schema(types).empty_table()
        # Small blocks stay in the cache and spread over cores, but each costs time per column.
        block = LONGEST_LINE if on_uneven else min(max(2**20, 2**13 * self.width), LONGEST_LINE)
        return pyarrow.csv.read_csv(
            pa.BufferReader(self.text),
            # Arrow numbers the rows only when it reads on one thread.
            pyarrow.csv.ReadOptions(
                column_names=list(types), use_threads=not on_uneven, block_size=block
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=self.has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                null_values=list(MISSING),
                decimal_point=MARKS[mark],
                check_utf8=False,
            ),
        )


def _plain_mark(cells: tuple[str, ...]) -> str | None:
    """The decimal mark of cells that are all floats as Arrow reads them, if one shows it."""
    if not all(map(_FLOAT.fullmatch, set(cells) - MISSING)):
        return None
    return next(filter(None, map(shown_mark, cells)), None)


def _columns(table: pa.Table) -> list[pa.Array]:
    """Floats stay in pieces, since pandas copies them anyway."""
    return [x if is_float(x) else x.combine_chunks() for x in table.columns]


def _check_quotes(body: Body, text: bytes, path: Path) -> None:
    """A quote that is left open swallows the rows below it."""
    for cells in body.columns:
        if is_float(cells) or not contains(cells, "\r\n"):
            continue
        spanning = body.rows[np.asarray(pc.match_substring_regex(cells, "[\r\n]"))]
        if len(spanning) and text.count(b'"') % 2:
            raise OcnodeError(f'{path}, row {spanning[-1]}: a quote (") is never closed. Mend it.')
        if len(spanning):
            notify(f"{path}: quoted text runs over several lines in rows {listed(spanning)}.")

"""Delimited text: chardet decodes it, CleverCSV finds the separator, Arrow parses."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ocnode.errors import OcnodeError, notify
from ocnode.tables.cells import FORMULA, contains, is_number
from ocnode.tables.format import MAX_BYTES, SEPARATORS, TableFormat, check_size
from ocnode.tables.layout import SAMPLE_ROWS, Layout, assemble, extent, find_layout, is_comment
from ocnode.tables.wording import listed

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_delimited(path: Path, format: TableFormat) -> tuple[pa.Table, np.ndarray]:
    text = read_utf8(path, format.encoding)
    separator = SEPARATORS[format.separator] if format.separator else _sniff(text, path)
    if separator == " " or f'{separator} "'.encode() in text[:100_000]:
        text = _without_padding(text, separator)
    layout = find_layout(_records(text, separator), format, path)
    columns, rows = _parse(text, separator, layout, format, path)
    del text
    columns = [_unguarded(cells) for cells in columns]
    layout.header = layout.header and _unguarded(pa.array(layout.header)).to_pylist()
    return assemble(columns, rows, layout, format, path)


def _unguarded(cells: pa.Array) -> pa.Array:
    """Remove the apostrophe that `write_table` puts before a formula."""
    if not contains(cells, "'"):
        return cells
    return pc.replace_substring_regex(cells, f"(?s)^'({FORMULA})", r"\1")


def _read_bytes(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        check_size(path, size=path.stat().st_size)
        return path.read_bytes()
    with gzip.open(path) as file:
        # Seeking unpacks without keeping anything, so an oversized archive costs no memory.
        check_size(path, size=file.seek(MAX_BYTES + 1))
        file.seek(0)
        return file.read()


def read_utf8(path: Path, encoding: str | None) -> bytes:
    content = _read_bytes(path)
    used = (
        encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)[
            "encoding"
        ]
    )
    try:
        text = content.decode(used or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise OcnodeError(
            f"{path} could not be read as text: {error}. Save it as UTF-8 CSV, "
            "or name its encoding, as in data.format.encoding=cp1251."
        ) from error
    if used is None and "\0\0" in text:
        raise OcnodeError(f"{path} holds binary data, not a table. Save it as CSV or Parquet.")
    if used == "Windows-1252" and not encoding and not text.isascii():
        notify(
            f"{path} is not UTF-8 and was read as {used}. If its letters look wrong, "
            "name its encoding, as in data.format.encoding=cp1251."
        )
    return text.removeprefix("\ufeff").encode()


def _lines(text: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")


def _records(text: bytes, separator: str) -> Iterator[list[str]]:
    return csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)


def _sniff(text: bytes, path: Path) -> str:
    content = (line.strip("\r\n") for line in _lines(text) if line.strip() and line[0] != "#")
    lines = list(islice(content, 60))
    # Titles and names hold all sorts of punctuation, so the rows below them decide.
    lines = [line[:1000].replace("\0", "") for line in lines[len(lines) // 3 :]] or [""]
    words = lines[-1].split()
    is_spaced = len(words) > 1 and all(is_number(word) and "," not in word for word in words)
    candidates = [",", ";", "\t", "|"]
    if not is_spaced and not {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
        candidates.append(" ")
    present = [mark for mark in candidates if any(mark in line for line in lines)]
    if not present:
        return " " if is_spaced else ","
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=present)
    return (dialect and dialect.delimiter) or ","


def _without_padding(text: bytes, separator: str) -> bytes:
    """Drop the spaces that follow separators, which Arrow's parser can't skip."""
    tidy = io.StringIO()
    csv.writer(tidy, delimiter=separator).writerows(_records(text, separator))
    return tidy.getvalue().encode()


def _parse(
    text: bytes, separator: str, layout: Layout, format: TableFormat, path: Path
) -> tuple[list[pa.Array], np.ndarray]:
    """The columns of text from the first row of data on, and the number of each row."""
    top = islice(_records(text, separator), layout.start - 1, layout.start + SAMPLE_ROWS)
    lengths = Counter(len(cells) for cells in top if any(cells) and not is_comment(cells))
    named = extent(layout.header or [])
    width = max(named, max(lengths, key=lengths.__getitem__, default=1))
    names = [str(at) for at in range(width)]

    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        # Arrow numbers the rows only when it reads on one thread.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    rows = np.delete(np.arange(1, len(table) + len(uneven) + 1), [row - 1 for row in uneven])
    above = int(np.searchsorted(rows, layout.start))
    table, rows = table[above:], rows[above:]

    mended, comments = {}, []
    for row, line in uneven.items():
        cells = next(_records(line.encode(), separator), [])
        if row < layout.start or row in format.skip:
            continue
        if is_comment(cells):
            comments.append(row)
        elif not extent(cells) or (extent(cells) <= width and len(cells) >= (named or width)):
            mended[row] = dict(zip(names, cells + [""] * width, strict=False))
        else:
            raise _uneven(row, line, len(cells), named or width, format, path)
    if comments:
        notify(f"{path}: left out the comments in rows {listed(comments)}.")
    if mended:
        rows = np.concatenate([rows, list(mended)])
        table = pa.concat_tables([table, pa.Table.from_pylist([*mended.values()], table.schema)])
        table, rows = table.take(np.argsort(rows)), np.sort(rows)

    columns = [cells.combine_chunks() for cells in table.columns]
    unnamed = columns[len(layout.header) :] if layout.header else []
    if any(pc.match_substring_regex(cells, r"\S").true_count for cells in unnamed):
        raise OcnodeError(
            f"{path}: the rows have {width} cells, but row {layout.start - 1} names only {named}. "
            f"Name every column. If that row is a title, type {format.skipping(layout.start - 1)}; "
            "if the commas are decimal marks, type data.format.separator=semicolon."
        )
    if b'"' in text:
        _check_quotes(columns, rows, text.count(b'"'), path)
    return columns, rows


def _uneven(
    row: int, line: str, found: int, expected: int, format: TableFormat, path: Path
) -> OcnodeError:
    return OcnodeError(
        f"{path}, row {row}: expected {expected} cells, but found {found} in {line[:60]!r}. "
        f"Mend the row, or leave it out with {format.skipping(row)}. If the separator is wrong, "
        "name it, as in data.format.separator=semicolon."
    )


def _check_quotes(columns: list[pa.Array], rows: np.ndarray, quotes: int, path: Path) -> None:
    """A quote that is left open swallows the rows below it."""
    for cells in columns:
        if not (contains(cells, "\n") or contains(cells, "\r")):
            continue
        spanning = rows[np.asarray(pc.match_substring_regex(cells, "[\r\n]"))]
        if len(spanning) and quotes % 2:
            raise OcnodeError(f'{path}, row {spanning[-1]}: a quote (") is never closed. Mend it.')
        if len(spanning):
            notify(f"{path}: quoted text runs over several lines in rows {listed(spanning)}.")

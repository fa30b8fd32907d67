"""Options that settle how a file is read, and the limits on its size."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ocnode.errors import OcnodeError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
MAX_BYTES = 4 * 2**30
MAX_CELLS = 4_000_000_000  # 32 GB as floats, which a small Parquet file can unpack to
MAX_SHEET_CELLS = 50_000_000
MAX_COLUMNS = 16_384  # as in a spreadsheet


@dataclass
class TableFormat:
    """How to read a table. What is left unset is inferred from the file.

    Marks are spelt as words, because shells and sweeps give `;` and `,` their own meanings.

    Args:
        separator: What stands between the cells of a text file.
        decimal: The decimal mark. The other mark then separates thousands.
        encoding: The encoding of a text file, such as `cp1251`.
        header: Whether the first row holds the column names.
        skip: Rows to leave out, numbered from 1 as in a spreadsheet.
        sheet: The name of a workbook's sheet.
    """

    separator: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: list[int] = field(default_factory=list)
    sheet: str | None = None

    def __post_init__(self) -> None:
        for key, choices in ("separator", [*SEPARATORS]), ("decimal", ["point", "comma"]):
            if getattr(self, key) not in (None, *choices):
                raise OcnodeError(f"data.format.{key} must be one of {', '.join(choices)}.")

    def skipping(self, *rows: int) -> str:
        """What to type to leave out these rows as well."""
        return f"data.format.skip=[{','.join(map(str, sorted({*self.skip, *rows})))}]"


WRITTEN = TableFormat("comma", encoding="utf-8", header=True)  # as `write_table` writes a CSV


def unreadable(path: Path, error: Exception) -> OcnodeError:
    return OcnodeError(
        f"{path} could not be read: {str(error).rstrip('.')}. "
        "Check that the file is whole and that its suffix matches its contents."
    )


def check_size(path: Path, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    if size > MAX_BYTES:
        raise OcnodeError(
            f"{path} holds more than {MAX_BYTES / 2**30:g} GiB of text, which is the limit. "
            "Save the table as Parquet or npy."
        )
    if columns > MAX_COLUMNS:
        raise OcnodeError(
            f"{path} has {columns} columns, and the limit is {MAX_COLUMNS}. "
            "Save it with one row per observation."
        )
    if rows * columns > MAX_CELLS:
        raise OcnodeError(
            f"{path} has {rows * columns:,} cells, and the limit is {MAX_CELLS:,}. "
            "Save a sample of its rows, or fewer columns."
        )

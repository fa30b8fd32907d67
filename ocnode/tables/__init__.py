"""The one reader and writer of users' tables."""

from ocnode.tables.format import TableFormat
from ocnode.tables.lookup import (
    absent_columns,
    find_columns,
    numeric_share,
    numeric_values,
    with_numbers,
)
from ocnode.tables.read import read_table
from ocnode.tables.write import check_writable, write_table

__all__ = [
    "TableFormat",
    "absent_columns",
    "check_writable",
    "find_columns",
    "numeric_share",
    "numeric_values",
    "read_table",
    "with_numbers",
    "write_table",
]

"""Time reading and writing tables beside pandas, which is told how each file is spelt.

python scripts/file_speed.py
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import pandas as pd
from reporting import markdown

from ocnode.tables import read_table, write_table

RNG = np.random.default_rng(0)


def frame(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values).add_prefix("x")


def decimals(rows: int, columns: int) -> pd.DataFrame:
    return frame(RNG.normal(size=(rows, columns)).round(6))


def row(call: str, name: str, ours: Callable, theirs: Callable, repeats: int = 3) -> dict:
    times = (
        min(repeat(work, timer=time.process_time, repeat=repeats, number=1))
        for work in (ours, theirs)
    )
    return {"call": call, "input": name, **dict(zip(("ocnode", "pandas"), times, strict=True))}


def measure(folder: Path) -> list[dict]:
    long, sheet = decimals(10**6, 10), decimals(45_000, 9)
    words = frame(RNG.choice(["north", "south", "east", "west"], (500_000, 3))).add_prefix("t")
    cases = {
        "200 × 5": (decimals(200, 5), {}, ""),
        "45,000 × 9": (sheet, {}, ""),
        "1,000,000 × 10": (long, {}, ""),
        "with semicolons and decimal commas": (long, {"sep": ";", "decimal": ","}, ""),
        "with a comment below": (long, {}, "# the end\n"),
        "2,000 × 2,000": (decimals(2000, 2000), {}, ""),
        "20,000 × 784 integers": (frame(RNG.integers(256, size=(20_000, 784))), {}, ""),
        "500,000 × 6, half text": (decimals(500_000, 3).join(words), {}, ""),
    }
    csv, book, rows = folder / "table.csv", folder / "table.xlsx", []
    for name, (table, spelling, ending) in cases.items():
        csv.write_text(table.to_csv(index=False, **spelling) + ending)
        theirs = partial(pd.read_csv, csv, comment=ending[:1] or None, **spelling)
        rows.append(row("read", name, partial(read_table, csv), theirs))
    for name, table, file, theirs in (
        ("1,000,000 × 10", long, csv, long.to_csv),
        ("45,000 × 9, xlsx", sheet, book, sheet.to_excel),
    ):
        ours = partial(write_table, table, file)
        rows.append(row("write", name, ours, partial(theirs, file, index=False), repeats=1))
    theirs = partial(pd.read_excel, book, engine="calamine")
    return [*rows, row("read", name, partial(read_table, book), theirs)]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        print(markdown(pd.DataFrame(measure(Path(folder)))))

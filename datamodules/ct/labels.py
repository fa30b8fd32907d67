"""A plain table of scans or crops, their patients and their labels."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from ocnode.datamodules.ct.sources import Source, find_sources
from ocnode.errors import OcnodeError, notify
from ocnode.tables import find_columns
from ocnode.tables.lookup import folded
from ocnode.tables.wording import listed

CLASSES = ("negative", "positive")
SPELLINGS = {
    **dict.fromkeys(("0", "false", "no", "negative", "benign"), 0),
    **dict.fromkeys(("1", "true", "yes", "positive", "malignant"), 1),
}


@dataclass
class Case:
    """A labelled scan, and the row of the table that it came from."""

    source: Source
    patient: str
    label: int
    row: int


@dataclass
class Cohort:
    """The cases, and for each scan that is not one, the reason."""

    cases: list[Case] = field(default_factory=list)
    excluded: dict[str, str] = field(default_factory=dict)


def listed_cohort(frame: pd.DataFrame, table: Path, root: Path, columns: list[str]) -> Cohort:
    """The rows of a table whose `columns` give a file under `root`, a patient and a label."""
    files, patients = (filled(frame, name, table) for name in columns[:2])
    labels = spelt(frame, columns[2], table, SPELLINGS, "0 or 1, or benign or malignant").tolist()
    # macOS writes an accent in a file's name as a character of its own.
    found = {normalize("NFC", source.name): source for source in find_sources(root)}
    by_name = defaultdict(list)
    for name, source in found.items():
        by_name[Path(name).name].append(source)
    by_name |= {name: [source] for name, source in found.items()}

    cohort, known = Cohort(), dict[str, str]()
    for row, file, patient, label in zip(frame.index, files, patients, labels, strict=True):
        name = file.replace("\\", "/")
        sources = by_name.get(normalize("NFC", name), [])
        if not sources and (root / name).exists():
            sources = find_sources(root / name)
        if len(sources) != 1:
            fault = f"stands for {len(sources)} scans" if sources else "was not found"
            raise OcnodeError(f"{table}, row {row}: '{file}' {fault} under {root}.")
        source = Source(**vars(sources[0]) | {"name": file})
        patient = known.setdefault(folded(patient), patient)  # P01 and p01 must not be parted
        cohort.cases.append(Case(source, patient, label, row))

    used = {path for case in cohort.cases for path in (case.source.path, *case.source.folders)}
    if unused := [one.name for one in found.values() if used.isdisjoint([one.path, *one.folders])]:
        notify(f"{len(unused)} scans have no label in {table}, and are left out: {listed(unused)}.")
        cohort.excluded = dict.fromkeys(unused, f"It has no row in {table.name}.")
    return cohort


def spelt(
    frame: pd.DataFrame, name: str, table: Path, meanings: dict[str, int], remedy: str
) -> np.ndarray:
    """What the words of a column mean, in whatever case they are written."""
    cells = filled(frame, name, table)
    words = cells.map(folded).str.removesuffix(".")
    if len(odd := cells[~words.isin(meanings)]):
        raise OcnodeError(
            f"{table}, column '{cells.name}', row {odd.index[0]}: '{odd.iloc[0]}' is not "
            f"understood. Write {remedy}."
        )
    return words.map(meanings).to_numpy(np.int64)


def filled(frame: pd.DataFrame, name: str, table: Path) -> pd.Series:
    """A column as text, of which no cell may be blank."""
    (column,) = find_columns(frame, [name], table)
    cells = frame[column]
    if cells.dtype.kind == "f" and (cells.dropna() % 1 == 0).all():
        cells = cells.astype("Int64")
    cells = cells.astype("string").str.strip()
    if len(blank := frame.index[cells.isna() | (cells == "")]):
        raise OcnodeError(
            f"{table}: column '{column}' is blank in rows {listed(blank)}. Fill them, or leave "
            f"them out with data.format.skip=[{blank[0]}]."
        )
    return cells

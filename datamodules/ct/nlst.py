"""Labels for the National Lung Screening Trial's scans, from its table of participants."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from ocnode.datamodules.ct.labels import Case, Cohort, filled
from ocnode.datamodules.ct.sources import Source, find_sources
from ocnode.errors import OcnodeError, notify
from ocnode.tables import absent_columns, find_columns, numeric_values
from ocnode.tables.lookup import folded
from ocnode.tables.wording import listed

YEAR = 365  # days
# The released scans are dated to these days, whenever they were taken.
SCREENS = {"19990102": 0, "20000102": 1, "20010102": 2}
DAYS = ("scr_days0", "scr_days1", "scr_days2", "candx_days", "canc_free_days", "cancyr")


def is_nlst(frame: pd.DataFrame, file_column: str) -> bool:
    """A table that names its own files has its own labels, whatever else it copied from NLST's."""
    has_days = any(folded(name).replace(" ", "_") in DAYS for name in frame.columns)
    return has_days and bool(absent_columns(frame, [file_column]))


def nlst_cohort(frame: pd.DataFrame, table: Path, root: Path, horizon: float) -> Cohort:
    """The studies under `root`: positive if diagnosis follows within `horizon` years."""
    people = _participants(frame, table)
    cohort, unconfirmed = Cohort(), 0
    for source in find_sources(root):
        try:
            if source.patient not in people:
                raise OcnodeError(f"Its PatientID has no row in {table.name}.")
            row, (*screens, diagnosis, last_free, cancer_year) = people[source.patient]
            day = screens[screen := _screen(source)]
            if np.isnan(day):
                raise OcnodeError(f"The table has no scr_days{screen} for it.")
            if np.isnan(diagnosis) and not np.isnan(cancer_year):
                raise OcnodeError("The table has a cancer for it, but no candx_days.")
            if diagnosis < day:
                raise OcnodeError("It was taken after the diagnosis.")
        except OcnodeError as reason:
            cohort.excluded[source.name] = str(reason)
            continue
        label = int(diagnosis - day <= horizon * YEAR)
        unconfirmed += np.isnan(diagnosis) and last_free - day < horizon * YEAR
        cohort.cases.append(Case(source, source.patient, label, row))

    for cause, count in Counter(cohort.excluded.values()).items():
        names = [name for name, why in cohort.excluded.items() if why == cause]
        notify(f"Left out {count} studies. {cause} They are {listed(names, 3)}.")
    if unconfirmed:
        notify(
            f"{unconfirmed} scans count as negative since no cancer is recorded, though "
            "canc_free_days ends within data.horizon of them."
        )
    return cohort


def _participants(frame: pd.DataFrame, table: Path) -> dict[str, tuple[int, np.ndarray]]:
    """For each pid, its row and its `DAYS`."""
    pids = filled(frame, "pid", table)
    if len(repeated := pids[pids.duplicated()]):
        raise OcnodeError(f"{table}, row {repeated.index[0]} repeats the pid {repeated.iloc[0]}.")
    columns = frame[find_columns(frame, DAYS, table)]
    # SAS writes its kinds of missing value as .N, .E and so on.
    days = numeric_values(columns.replace(r"^\s*\.[A-Za-z]\s*$", None, regex=True), DAYS, table)
    if len(fractions := np.argwhere(days % 1 > 0)):
        at, column = fractions[0]
        raise OcnodeError(
            f"{table}, column '{DAYS[column]}', row {frame.index[at]}: {days[at, column]} is not "
            "a whole number. If points separate thousands, give data.format.decimal=comma."
        )
    return dict(zip(pids, zip(frame.index, days, strict=True), strict=True))


def _screen(source: Source) -> int:
    """0, 1 or 2, by the study's date and by the digit that opens a series' description."""
    coded = re.match(r"([012]),?(OP|DS)A", source.description)
    clues = {SCREENS.get(source.date), int(coded[1]) if coded else None}
    screens = [clue for clue in clues if clue is not None]
    if len(screens) != 1:
        raise OcnodeError("Its StudyDate and SeriesDescription do not name one screening round.")
    return screens[0]

"""What crops and whole scans share: a table of labels, the cache, and splits by patient."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocnode.classification.classifier import AIR
from ocnode.classification.samples import Samples
from ocnode.datamodules.ct.cache import Cache, Entry
from ocnode.datamodules.ct.labels import CLASSES, Case, Cohort, listed_cohort, spelt
from ocnode.datamodules.ct.preparation import Preparation
from ocnode.datamodules.ct.sources import CHOSEN, Source, find_sources
from ocnode.datamodules.folders import cache_folder, name_within, printable
from ocnode.datamodules.labelled import Labelled
from ocnode.datamodules.splits import LABELS
from ocnode.errors import OcnodeError, notify
from ocnode.tables import TableFormat, absent_columns, read_table
from ocnode.tables.wording import listed
from ocnode.training.identity import differences, digest

TABLES = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.parquet", "*prsn*.csv")
CUT = "The lungs run past the scan's end, so slices may be missing, and a nodule with them."


class LabelledCT(Labelled):
    """CT under a folder, with a table that labels it.

    Args:
        labels: The table. Unset, it is the folder's labels.csv, or NLST's prsn table.
        file: Its column of files or DICOM folders, relative to `path`.
        patient: Its column of patients.
        target: Its column of labels.
        split: A column that labels each row train, validation or test.
        format: How to read the table, where that cannot be inferred.
        spacing: A voxel's edge after resampling, in millimetres.
        size: A cube's edge, in voxels.
        cache: The folder for prepared volumes. Unset, it is OCNODE_CACHE or ~/.cache/ocnode.
        same_patients: Whether an identifier means the same person as in the run of the weights.
    """

    background = AIR
    identity = "patient_id"
    on_namesakes = " If they only share patients' identifiers, give data.same_patients=false."
    region: Any = "centre"

    def __init__(
        self,
        labels: str | None = None,
        file: str = "file",
        patient: str = "patient_id",
        target: str = "label",
        split: str | None = None,
        format: TableFormat = TableFormat(),  # noqa: B008
        spacing: float = 1.25,
        size: int = 32,
        cache: str | None = None,
        same_patients: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.labels, self.columns = labels, [file, patient, target]
        self.split, self.format, self.is_guarded = split, format, same_patients
        preparation = Preparation(float(spacing), size, self.region)
        self.cache = Cache(Path(cache or cache_folder()).expanduser(), preparation)
        self.geometry = {"shape": [1, size, size, size], "spacing": float(spacing)}

    # What a source may define

    def cohort(self) -> Cohort:
        return listed_cohort(self.frame, self.table, self.source, self.columns)

    def inputs(self, files: np.ndarray) -> np.ndarray:
        """`Samples.inputs`, from the files of prepared volumes. Those to predict stay files."""
        return files

    @property
    def excludes_faults(self) -> bool:
        """Whether a scan that can't be read is left out and listed, rather than refused."""
        return False

    # What it inherits

    @cached_property
    def table(self) -> Path:
        if self.labels is not None:
            return Path(self.labels)
        if not self.source.is_dir():
            raise OcnodeError(f"{self.source} is a file. data.path is the folder of the scans.")
        for pattern in TABLES:
            if len(found := sorted(self.source.glob(pattern))) > 1:
                names = listed([file.name for file in found])
                raise OcnodeError(f"{self.source} has {names}. Name one with data.labels=FILE.")
            if found:
                return found[0]
        raise OcnodeError(f"{self.source} has no labels.csv. Name the table with data.labels=FILE.")

    @cached_property
    def frame(self) -> pd.DataFrame:
        return read_table(self.table, self.format)

    def fingerprint(self) -> str:
        rows = [[c.source.name, c.patient, c.label, entry.digest] for c, entry in self._cases]
        given = self._given(required=False)
        return f"scans:{digest([rows, given if given is None else given.tolist()], 64)}"

    def load(self) -> None:
        self.description = {"classes": list(CLASSES), **self.geometry}
        self.divide(self._samples(), self._given(required=True))

    def load_new(self, split: str) -> None:
        if changed := differences(self.geometry, self.description):
            raise OcnodeError(f"data.size and data.spacing must be the model's own: {changed}.")
        if split != "predict":
            return self.take(split, self._samples(), self._given(required=False))
        sources = find_sources(self.source)
        self.patients = {source.name: source.patient for source in sources}
        pairs = list(zip(sources, self._fill(sources), strict=True))
        self.failures = {source.name: entry.fault for source, entry in pairs if entry.fault}
        sound = [(source, entry) for source, entry in pairs if entry.file]
        patients = [source.patient for source, _ in sound] if any(self.patients.values()) else None
        self.offer(
            np.array([entry.file for _, entry in sound]), [one.name for one, _ in sound], patients
        )

    def with_failures(self, table: pd.DataFrame) -> pd.DataFrame:
        table = super().with_failures(table)
        if "patient_id" in table:
            table["patient_id"] = table["file"].map(self.patients)
        return table

    def keys(self, samples: Samples) -> np.ndarray:
        return samples.groups

    def check_unseen(self, records: Path) -> None:
        if not self.is_guarded and "predict" not in self.splits:
            run = records.parent
            notify(f"With data.same_patients=false, no patient is taken for one of {run}.")
        super().check_unseen(records)

    @cached_property
    def _cases(self) -> list[tuple[Case, Entry]]:
        cohort = self.cohort()
        entries = self._fill([case.source for case in cohort.cases], cohort.excluded)
        pairs = list(zip(cohort.cases, entries, strict=True))
        if faulty := [(case, entry) for case, entry in pairs if entry.fault]:
            names = listed([case.source.name for case, _ in faulty])
            if not self.excludes_faults or len(faulty) == len(pairs):
                case, entry = faulty[0]
                others = f" In all, {len(faulty)} scans fail: {names}." * (len(faulty) > 1)
                raise OcnodeError(f"{self.table}, row {case.row}: {entry.fault}{others}")
            notify(f"Left out {len(faulty)} studies that have no usable series: {names}.")
        if not pairs:
            raise OcnodeError(f"{self.source} holds no scan that {self.table} labels.")
        pairs = [(case, entry) for case, entry in pairs if not entry.fault]
        first: dict[str, Case] = {}
        for case, entry in pairs:
            if (other := first.setdefault(entry.digest, case)) is not case:
                raise OcnodeError(
                    f"{self.table}, rows {other.row} and {case.row}: '{other.source.name}' and "
                    f"'{case.source.name}' are the same scan. Keep one."
                )
        return pairs

    def _fill(self, sources: Sequence[Source], excluded: dict[str, str] | None = None) -> Any:
        """Prepare the sources, and record what became of each scan and each series."""
        entries = self.cache.fill(sources, self.jobs)
        rows = [(name, "", cause, "") for name, cause in (excluded or {}).items()]
        chosen = []
        for source, entry in zip(sources, entries, strict=True):
            for folder, verdict in (entry.verdicts or {"": entry.fault or CHOSEN}).items():
                series = folder and name_within(self.source, Path(folder))
                caution = CUT if entry.is_cut and verdict == CHOSEN else ""
                rows.append((source.name, series, printable(verdict), caution))
                chosen += [series] * (verdict == CHOSEN and len(entry.verdicts) > 1)
        if chosen:
            notify(f"{len(chosen)} studies have several series. Chose {listed(chosen, 3)}.")
        if cut := [name for name, *_, caution in rows if caution]:
            notify(f"{CUT} That holds for {len(cut)} scans: {listed(cut)}.")
        columns = ["file", "series", "verdict", "caution"]
        self.records["series"] = pd.DataFrame(sorted(rows), columns=columns)
        return entries

    def _samples(self) -> Samples:
        rows = [(e.file, case.source.name, case.label, case.patient) for case, e in self._cases]
        prepared, files, labels, patients = map(np.array, zip(*rows, strict=True))
        return Samples(self.inputs(prepared), files, labels, patients, are_patients=True)

    def _given(self, required: bool) -> np.ndarray | None:
        if self.split is None or (not required and absent_columns(self.frame, [self.split])):
            return None
        used = self.frame.loc[[case.row for case, _ in self._cases]]
        return spelt(used, self.split, self.table, LABELS, "train, validation or test")

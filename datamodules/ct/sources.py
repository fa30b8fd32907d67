"""Finding the scans under a folder, and choosing one series for each DICOM study."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ocnode.datamodules.ct.dicom import Series, inspect_series
from ocnode.datamodules.ct.slices import is_dicom, read_header
from ocnode.datamodules.ct.volumes import Volume, is_volume, parts_of, read_volume
from ocnode.datamodules.folders import name_within, walk
from ocnode.errors import OcnodeError, notify
from ocnode.tables.wording import listed

COVERAGE = 0.8  # of a study's longest series; a shorter one is a close-up
CHOSEN = "chosen"
# Tables, texts and MetaImage's voxels, which lie beside scans and are none.
COMPANIONS = (
    "",
    ".csv",
    ".tsv",
    ".xlsx",
    ".parquet",
    ".json",
    ".xml",
    ".txt",
    ".md",
    ".raw",
    ".zraw",
)


@dataclass
class Source:
    """One scan: a NIfTI or MetaImage file, or a DICOM study with a folder for each series.

    A DICOM file that is named by itself stands in for its folder.
    """

    name: str
    path: Path
    folders: list[Path] = field(default_factory=list)
    patient: str = ""  # these three come from DICOM's header
    date: str = ""
    description: str = ""

    def files(self) -> list[Path]:
        if not self.folders:
            return parts_of(self.path)
        return [file for folder in self.folders for file in _slices(folder)]

    def read(self) -> tuple[Volume, list[Path], dict[Path, str]]:
        """The volume, the files that it came from, and what became of each series' folder."""
        if not self.folders:
            return read_volume(self.path), self.files(), {}
        verdicts: dict[Path, str] = {}
        usable: dict[Path, Series] = {}
        for folder in self.folders:
            try:
                usable[folder] = inspect_series(_slices(folder))
            except OcnodeError as error:
                verdicts[folder] = str(error)
        for folder in _ranked(usable):
            try:
                volume = usable[folder].read()
            except OcnodeError as error:
                verdicts[folder] = str(error)
                continue
            passed = dict.fromkeys(usable, f"Passed over for {folder.name}.")
            return volume, usable[folder].files, passed | verdicts | {folder: CHOSEN}
        raise OcnodeError(" ".join(verdicts.values()))


def find_sources(root: Path) -> list[Source]:
    """The scans that `root` is or holds, at any depth."""
    if root.is_file():
        if is_volume(root.name):
            return [Source(root.name, root)]
        if not is_dicom(root):
            raise OcnodeError(f"{root} is not DICOM, NIfTI or MetaImage.")
        return [Source(root.name, root, [root], *_study([root])[1:])]
    sources, others = [], []
    studies: dict[tuple[str, ...], Source] = {}
    for folder, names in walk(root):
        volumes = [folder / name for name in names if is_volume(name)]
        sources += [Source(name_within(root, file), file) for file in volumes]
        if slices := _slices(folder):
            about = _study(slices)
            key = tuple(about[:2])  # some anonymisers give all patients one UID
            studies.setdefault(key, Source("", folder, [], *about[1:])).folders.append(folder)
        rest = sorted({folder / name for name in names}.difference(volumes, slices))
        others += [name_within(root, f) for f in rest if f.suffix.lower() not in COMPANIONS]
    if others:
        notify(f"{root}: left out files that are not DICOM, NIfTI or MetaImage: {listed(others)}.")
    homes = [Path(os.path.commonpath(study.folders)) for study in studies.values()]
    tenants = Counter(homes)
    for study, home in zip(studies.values(), homes, strict=True):
        study.name = name_within(root, home if tenants[home] == 1 else study.path)
    return sorted([*sources, *studies.values()], key=lambda source: source.name)


def _slices(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    _, names = next(walk(folder))
    return [folder / name for name in names if is_dicom(folder / name)]


def _study(slices: list[Path]) -> list[str]:
    """The study's UID, patient, date and series description, by the first sound file."""
    tags = ("StudyInstanceUID", "PatientID", "StudyDate", "SeriesDescription")
    for file in slices:
        with suppress(OcnodeError):
            header = read_header(file)
            if header.get(tags[0]):
                return [str(header.get(tag) or "").strip() for tag in tags]
    return [str(slices[0].parent)]


def _ranked(series: dict[Path, Series]) -> list[Path]:
    """Axial first; then the whole chest, the thinnest, the most slices, the lowest number."""
    axial = [one for one in series.values() if one.is_axial] or series.values()
    longest = max((one.length for one in axial), default=0)

    def rank(folder: Path) -> tuple:
        one = series[folder]
        is_short = one.length < COVERAGE * longest
        return not one.is_axial, is_short, round(one.gap, 2), -len(one.slices), one.number, one.uid

    return sorted(series, key=rank)

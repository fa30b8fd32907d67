"""DICOM series, read only once their slices are known to make one evenly spaced volume.

Libraries merge the series in a folder, and stretch a volume over a missing slice.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ocnode.datamodules.ct.volumes import FLIP, Volume, check_shape
from ocnode.errors import OcnodeError
from ocnode.tables.wording import listed

if TYPE_CHECKING:
    from pydicom import Dataset

TOLERANCE = 0.1  # how far a slice may lie from its place, in slice gaps; scanners round positions
PLANE = {"Rows": 1, "Columns": 1, "PixelSpacing": 2, "ImageOrientationPatient": 6}


@dataclass
class Series:
    """A series' files, in order along its normal, and its geometry."""

    files: list[Path]
    shape: tuple[int, int, int]
    affine: np.ndarray
    uid: str
    number: int

    @property
    def gap(self) -> float:
        return float(np.linalg.norm(self.affine[:3, 2]))

    @property
    def length(self) -> float:
        return self.gap * len(self.files)

    @property
    def is_axial(self) -> bool:
        return bool(np.abs(self.affine[:3, 2]).argmax() == 2)

    def read(self) -> Volume:
        voxels = np.empty(self.shape[::-1], np.float32)
        for at, file in enumerate(self.files):
            voxels[at] = _hounsfield(file)
        return Volume(voxels.T, self.affine)


def is_dicom(file: Path) -> bool:
    if file.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    if file.name == "DICOMDIR" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def read_header(file: Path, with_pixels: bool = False) -> "Dataset":
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):  # about values that we never use
            header = pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True)
            if "SeriesInstanceUID" not in header:
                raise ValueError("it has no SeriesInstanceUID")
    except Exception as error:  # pydicom raises many kinds for a broken file
        raise _damaged(file, error) from error
    return header


def inspect_series(files: list[Path]) -> Series:
    """The series in one folder's files, or an error that says why they are not a volume."""
    folder, headers = files[0].parent, {file: read_header(file) for file in files}
    for file, header in headers.items():
        _check_kind(file, header)
    if len(uids := sorted({str(header.SeriesInstanceUID) for header in headers.values()})) > 1:
        raise OcnodeError(
            f"{folder} holds {len(uids)} series, {listed(uids)}. Put each in a folder of its own."
        )
    if len(files) < 2:
        raise OcnodeError(f"{folder} holds a single slice, which is not a volume.")

    plane = {}
    for tag, count in PLANE.items():
        values = np.array([_numbers(file, headers[file], tag, count) for file in files])
        plane[tag] = np.median(values, axis=0)
        if len(odd := np.flatnonzero(np.abs(values - plane[tag]).max(1) > 1e-3)):
            raise OcnodeError(f"{files[odd[0]]} has another {tag} than the rest of its series.")
    across, down = plane["ImageOrientationPatient"].reshape(2, 3)
    normal = np.cross(across, down)
    if abs(np.linalg.norm(normal) - 1) > 1e-2 or plane["PixelSpacing"].min() <= 0:
        raise OcnodeError(f"{files[0]} has an impossible ImageOrientationPatient or PixelSpacing.")
    shape = (int(plane["Columns"][0]), int(plane["Rows"][0]), len(files))
    check_shape(shape, folder)

    positions = np.array([_numbers(f, headers[f], "ImagePositionPatient", 3) for f in files])
    order = np.argsort(positions @ normal, kind="stable")
    files, positions = [files[at] for at in order], positions[order]
    step = _even_step(files, positions, normal, f"{folder}, series {uids[0]}")
    # PixelSpacing begins with the distance between rows.
    axes = [across * plane["PixelSpacing"][1], down * plane["PixelSpacing"][0], step, positions[0]]
    affine = FLIP @ np.vstack([np.column_stack(axes), [0, 0, 0, 1]])
    return Series(files, shape, affine, uids[0], int(headers[files[0]].get("SeriesNumber") or 0))


def _check_kind(file: Path, header: "Dataset") -> None:
    if "LOCALIZER" in str(header.get("ImageType", "")).upper():
        raise OcnodeError(f"{file} is a localiser, not a slice of a volume.")
    if (modality := header.get("Modality")) != "CT":
        raise OcnodeError(f"{file} has the Modality {modality}, not CT.")
    if "PerFrameFunctionalGroupsSequence" in header or (header.get("NumberOfFrames") or 1) > 1:
        raise OcnodeError(
            f"{file} holds several frames (NumberOfFrames, PerFrameFunctionalGroupsSequence), "
            "whose geometry is not read. Convert it to NIfTI, as dcm2niix does."
        )


def _numbers(file: Path, header: "Dataset", tag: str, count: int) -> np.ndarray:
    try:
        values = np.array(header.get(tag), np.float64).reshape(count)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise OcnodeError(f"{file} has no usable {tag}, and none is assumed. Is it truncated?")
    return values


def _even_step(files: list[Path], positions: np.ndarray, normal: np.ndarray, name: str) -> Any:
    """The vector from one slice to the next, which a tilted gantry turns away from the normal."""
    heights = positions @ normal
    gaps = np.diff(heights)
    usual = np.quantile(gaps, 0.5, method="lower")
    if gaps.min() <= max(TOLERANCE * usual, 1e-3):
        first, second = files[(at := gaps.argmin()) : at + 2]
        raise OcnodeError(f"{name}: {first.name} and {second.name} lie at the same position.")
    if gaps[at := gaps.argmax()] > 1.5 * usual:
        raise OcnodeError(
            f"{name}: a slice is missing. There is a gap of {gaps[at]:.4g} mm between "
            f"{files[at].name} at {heights[at]:.5g} mm and {files[at + 1].name} at "
            f"{heights[at + 1]:.5g} mm, where the others have {usual:.4g} mm."
        )
    even = np.linspace(positions[0], positions[-1], len(files))
    errors = np.linalg.norm(positions - even, axis=1)
    if errors.max() > TOLERANCE * usual:
        raise OcnodeError(
            f"{name}: the slices are unevenly spaced. {files[errors.argmax()].name} lies "
            f"{errors.max():.3g} mm from its place."
        )
    return even[1] - even[0]


def _hounsfield(file: Path) -> np.ndarray:
    """A slice, (rows, columns), by its own slope and intercept."""
    dataset = read_header(file, with_pixels=True)
    if "PixelData" not in dataset:
        raise _damaged(file, "it has no PixelData")
    slope, intercept = (_numbers(file, dataset, f"Rescale{x}", 1) for x in ("Slope", "Intercept"))
    try:
        if not dataset.file_meta.TransferSyntaxUID.is_compressed:
            pixels = dataset.pixel_array * slope + intercept
        else:  # ITK has a decoder for every syntax, and rescales by itself
            import SimpleITK

            image = SimpleITK.ReadImage(str(file), imageIO="GDCMImageIO")
            pixels = SimpleITK.GetArrayFromImage(image)
        return pixels.reshape(dataset.Rows, dataset.Columns)
    except (AttributeError, RuntimeError, ValueError) as error:
        raise _damaged(file, "its pixels could not all be read") from error


def _damaged(file: Path, cause: object) -> OcnodeError:
    return OcnodeError(f"{file} is truncated or damaged: {str(cause).rstrip('.')}.")

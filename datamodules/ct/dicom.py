"""DICOM series, read only once their slices are known to make one evenly spaced volume.

Libraries merge the series in a folder, and stretch a volume over a missing slice.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ocnode.datamodules.ct.slices import Slice, hounsfield, slices_of
from ocnode.datamodules.ct.volumes import FLIP, Volume, check_shape
from ocnode.errors import OcnodeError
from ocnode.tables.wording import listed

TOLERANCE = 0.1  # how far a slice may lie from its place, in slice gaps; scanners round positions
PLANE = {"Rows": 1, "Columns": 1, "PixelSpacing": 2, "ImageOrientationPatient": 6}


@dataclass
class Series:
    """A series' slices, in order along its normal, and its geometry."""

    slices: list[Slice]
    shape: tuple[int, int, int]
    affine: np.ndarray
    uid: str
    number: int

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(one.file for one in self.slices))

    @property
    def gap(self) -> float:
        return float(np.linalg.norm(self.affine[:3, 2]))

    @property
    def length(self) -> float:
        return self.gap * len(self.slices)

    @property
    def is_axial(self) -> bool:
        return bool(np.abs(self.affine[:3, 2]).argmax() == 2)

    def read(self) -> Volume:
        voxels = np.empty(self.shape[::-1], np.float32)
        places = defaultdict(list)
        for at, one in enumerate(self.slices):
            places[one.file].append(at)
        for own in places.values():
            for at, plane in zip(own, hounsfield([self.slices[at] for at in own]), strict=True):
                voxels[at] = plane
        return Volume(voxels.T, self.affine)


def inspect_series(files: list[Path]) -> Series:
    """The series in one folder's files, or an error that says why they are not a volume."""
    folder, slices = files[0].parent, [one for file in files for one in slices_of(file)]
    for one in slices:
        _check_kind(one)
    if len(uids := sorted({str(one.get("SeriesInstanceUID")) for one in slices})) > 1:
        raise OcnodeError(
            f"{folder} holds {len(uids)} series, {listed(uids)}. Put each in a folder of its own."
        )
    if len(slices) < 2:
        raise OcnodeError(f"{files[0]} is a single slice. A volume is a folder of them.")

    plane = {}
    for tag, count in PLANE.items():
        values = np.array([one.numbers(tag, count) for one in slices])
        plane[tag] = np.median(values, axis=0)
        if len(odd := np.flatnonzero(np.abs(values - plane[tag]).max(1) > 1e-3)):
            raise OcnodeError(f"{slices[odd[0]]} has another {tag} than the rest of its series.")
    across, down = plane["ImageOrientationPatient"].reshape(2, 3)
    normal = np.cross(across, down)
    if abs(np.linalg.norm(normal) - 1) > 1e-2 or plane["PixelSpacing"].min() <= 0:
        raise OcnodeError(f"{files[0]} has an impossible ImageOrientationPatient or PixelSpacing.")
    shape = (int(plane["Columns"][0]), int(plane["Rows"][0]), len(slices))
    check_shape(shape, folder)

    positions = np.array([one.numbers("ImagePositionPatient", 3) for one in slices])
    order = np.argsort(positions @ normal, kind="stable")
    slices, positions = [slices[at] for at in order], positions[order]
    step = _even_step(slices, positions, normal, f"{folder}, series {uids[0]}")
    # PixelSpacing begins with the distance between rows.
    axes = [across * plane["PixelSpacing"][1], down * plane["PixelSpacing"][0], step, positions[0]]
    affine = FLIP @ np.vstack([np.column_stack(axes), [0, 0, 0, 1]])
    return Series(slices, shape, affine, uids[0], int(slices[0].get("SeriesNumber") or 0))


def _check_kind(one: Slice) -> None:
    if "LOCALIZER" in str(one.get("FrameType") or one.get("ImageType")).upper():
        raise OcnodeError(f"{one} is a localiser, not a slice of a volume.")
    if (modality := one.get("Modality")) != "CT":
        raise OcnodeError(f"{one.file} has the Modality {modality}, not CT.")


def _even_step(slices: list[Slice], positions: np.ndarray, normal: np.ndarray, name: str) -> Any:
    """The vector from one slice to the next, which a tilted gantry turns away from the normal."""
    heights = positions @ normal
    gaps = np.diff(heights)
    usual = np.quantile(gaps, 0.5, method="lower")
    if gaps.min() <= max(TOLERANCE * usual, 1e-3):
        first, second = slices[(at := gaps.argmin()) : at + 2]
        raise OcnodeError(f"{name}: {first.name} and {second.name} lie at the same position.")
    if gaps[at := gaps.argmax()] > 1.5 * usual:
        raise OcnodeError(
            f"{name}: a slice is missing. There is a gap of {gaps[at]:.4g} mm between "
            f"{slices[at].name} at {heights[at]:.5g} mm and {slices[at + 1].name} at "
            f"{heights[at + 1]:.5g} mm, where the others have {usual:.4g} mm."
        )
    even = np.linspace(positions[0], positions[-1], len(slices))
    errors = np.linalg.norm(positions - even, axis=1)
    if errors.max() > TOLERANCE * usual:
        raise OcnodeError(
            f"{name}: the slices are unevenly spaced. {slices[errors.argmax()].name} lies "
            f"{errors.max():.3g} mm from its place."
        )
    return even[1] - even[0]

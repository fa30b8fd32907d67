"""Volumes with their place in the patient, and the NIfTI and MetaImage files that hold them."""

import re
import zlib
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ocnode.datamodules.folders import printable
from ocnode.errors import OcnodeError

NIFTI, METAIMAGE = (".nii", ".nii.gz"), (".mhd", ".mha")
MAX_VOXELS = 2**30
MAX_HEADER_BYTES = 2**24  # with NIfTI's extensions
FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # between DICOM's axes, LPS, and NIfTI's, RAS

_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_GEOMETRY = (
    ("ElementSpacing", "ElementSize"),
    ("Offset", "Origin", "Position"),
    ("TransformMatrix", "Orientation", "Rotation"),
)


class Volume(NamedTuple):
    """Hounsfield units, (i, j, k), and the map from (i, j, k, 1) to RAS millimetres, (4, 4)."""

    voxels: np.ndarray
    affine: np.ndarray


def is_volume(name: str) -> bool:
    return name.lower().endswith((*NIFTI, *METAIMAGE))


def read_volume(file: Path) -> Volume:
    return (_read_nifti if file.name.lower().endswith(NIFTI) else _read_metaimage)(file)


def parts_of(file: Path) -> list[Path]:
    """The file, and the one with its voxels if that is another."""
    if file.suffix.lower() not in METAIMAGE:
        return [file]
    name = _metaimage_header(file).get("ElementDataFile", "LOCAL")
    if name.upper() == "LOCAL":
        return [file]
    if not (voxels := file.parent / name).is_file():
        raise OcnodeError(f"{file} keeps its voxels in {name}, which was not found.")
    return [file, voxels]


def check_shape(shape: tuple[int, ...], place: Path) -> None:
    if len(shape) < 3 or min(shape[:3]) < 2 or prod(shape[3:]) != 1:
        raise OcnodeError(f"{place} has the shape {shape}, so it is not one 3-D volume.")
    if prod(shape) > MAX_VOXELS:
        raise OcnodeError(f"{place} has {prod(shape):,} voxels, and the limit is {MAX_VOXELS:,}.")


def _read_nifti(file: Path) -> Volume:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    faults = (OSError, EOFError, ValueError, KeyError, zlib.error)
    try:
        _check_nifti_header(file)
        image: Any = nibabel.load(file, mmap=False)
        if not (image.header["sform_code"] or image.header["qform_code"]):
            raise OcnodeError(
                f"{file} has no position or orientation: its sform_code and qform_code are 0. "
                "Convert the scan again."
            )
        voxels = image.get_fdata(dtype=np.float32).reshape(image.shape[:3])
    except OcnodeError:
        raise
    except (*faults, ImageFileError, HeaderDataError, WrapStructError) as error:
        raise damaged(file, error) from error
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    return Volume(voxels, np.diag([unit, unit, unit, 1]) @ image.affine)


def _check_nifti_header(file: Path) -> None:
    """From the file's beginning alone: nibabel would unpack extensions of any size."""
    from nibabel import Nifti1Header, Nifti2Header
    from nibabel.openers import ImageOpener

    with ImageOpener(str(file)) as stream:
        start = stream.read(MAX_HEADER_BYTES)
    kind = Nifti2Header if Nifti2Header.may_contain_header(start) else Nifti1Header
    header = kind.from_fileobj(BytesIO(start), check=False)
    check_shape(header.get_data_shape(), file)
    if header.get_data_dtype().kind not in "iuf":
        raise OcnodeError(f"{file} holds colours or complex numbers, not Hounsfield units.")


def _read_metaimage(file: Path) -> Volume:
    import SimpleITK

    header = _metaimage_header(file)
    for names in _GEOMETRY:  # ITK would assume what is missing
        if not header.keys() & set(names):
            raise OcnodeError(f"{file} has no {names[0]}, so its geometry is unknown.")
    if printable(str(file)) != str(file):
        raise OcnodeError(f"{file} can't be opened by ITK, as its name is not UTF-8. Rename it.")
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(file))
    reader.SetImageIO("MetaImageIO")
    reader.SetOutputPixelType(SimpleITK.sitkFloat32)
    try:
        reader.ReadImageInformation()
        shape, channels = reader.GetSize(), reader.GetNumberOfComponents()
        check_shape((*shape, channels) if channels > 1 else shape, file)
        image = reader.Execute()
    except RuntimeError as error:
        raise damaged(file, "its voxels could not all be read") from error
    axes = np.reshape(image.GetDirection(), (len(shape), -1)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes[:3, :3], image.GetOrigin()[:3]
    return Volume(SimpleITK.GetArrayFromImage(image).T.reshape(shape[:3]), FLIP @ affine)


def _metaimage_header(file: Path) -> dict[str, str]:
    with file.open("rb") as stream:
        text = stream.read(2**16).decode(errors="replace")
    return dict(reversed(re.findall(r"^(\w+) *= *(.*?)\s*$", text, re.MULTILINE)))


def damaged(file: Path, cause: object) -> OcnodeError:
    first_line = str(cause).partition("\n")[0].rstrip(".")
    return OcnodeError(f"{file} is truncated or damaged: {first_line}.")

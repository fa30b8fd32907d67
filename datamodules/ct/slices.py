"""The slices in a DICOM file, which holds one, or many as frames: their tags and their pixels."""

import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ocnode.datamodules.ct.volumes import MAX_VOXELS, damaged
from ocnode.errors import OcnodeError

if TYPE_CHECKING:
    from pydicom import Dataset

# The functional groups that say of a frame what a single slice's own tags would.
GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"),
    *("PixelValueTransformationSequence", "CTImageFrameTypeSequence"),
)
MAX_INFLATED = 2 * MAX_VOXELS  # bytes
PIXEL_FORMAT = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)


class Slice(NamedTuple):
    """A file or one of its frames, and the data sets with its tags, the most particular first."""

    file: Path
    frame: int
    headers: list[Dataset]

    @property
    def name(self) -> str:
        is_frame = self.get("PerFrameFunctionalGroupsSequence") is not None
        return self.file.name + f" (frame {self.frame + 1})" * is_frame

    def __str__(self) -> str:
        return str(self.file.with_name(self.name))

    def get(self, tag: str) -> Any:
        return next((header.get(tag) for header in self.headers if tag in header), None)

    def numbers(self, tag: str, count: int) -> np.ndarray:
        try:
            values = np.array(self.get(tag), np.float64).reshape(count)
        except TypeError, ValueError:
            values = np.full(count, np.nan)
        if not np.isfinite(values).all():
            raise OcnodeError(f"{self} has no usable {tag}, and none is assumed. Is it truncated?")
        return values


def is_dicom(file: Path) -> bool:
    if file.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    if file.name == "DICOMDIR" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def read_header(file: Path, with_pixels: bool = False) -> Dataset:
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):  # about values that we never use
            _check_inflation(file)
            header = pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True)
            if "SeriesInstanceUID" not in header:
                raise ValueError("it has no SeriesInstanceUID")
    except Exception as error:  # pydicom raises many kinds for a broken file
        raise damaged(file, error) from error
    return header


def _check_inflation(file: Path) -> None:
    """pydicom unpacks a deflated file whole, before any of its tags can be looked at."""
    from pydicom import filereader, uid

    if file.stat().st_size < MAX_INFLATED / 1032:  # the most that deflating can gain
        return
    with file.open("rb") as stream:
        filereader.read_preamble(stream, force=True)
        meta = filereader.read_dataset(stream, False, True, stop_when=lambda x, *_: x.group != 2)
        if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (block := stream.read(2**14)):
            if (size := size + len(inflater.decompress(block))) > MAX_INFLATED:
                raise ValueError(f"it unpacks to over {MAX_INFLATED:,} bytes, which is the limit")


def slices_of(file: Path) -> list[Slice]:
    header = read_header(file)
    try:  # pydicom parses a value when it is first asked for
        count = int(header.get("NumberOfFrames") or 1)
        shared = header.get("SharedFunctionalGroupsSequence") or []
        frames = [
            [item for part in (own, *shared) for name in GROUPS for item in part.get(name) or []]
            for own in header.get("PerFrameFunctionalGroupsSequence") or []
        ]
    except Exception as error:
        raise damaged(file, error) from error
    if count > 1 and len(frames) != count:
        raise OcnodeError(
            f"{file} has {count} frames, and its PerFrameFunctionalGroupsSequence places "
            f"{len(frames)}. Is it truncated?"
        )
    return [Slice(file, at, [*groups, header]) for at, groups in enumerate(frames or [[]])]


def hounsfield(slices: list[Slice]) -> Iterator[np.ndarray]:
    """Those of one file, each (rows, columns) and by its own slope and intercept."""
    file = slices[0].file
    dataset = read_header(file, with_pixels=True)
    if "PixelData" not in dataset:
        raise damaged(file, "it has no PixelData")
    try:
        is_compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
        stored = _decompressed(dataset) if is_compressed else dataset.pixel_array
        stored = stored.reshape(len(slices), dataset.Rows, dataset.Columns)
    except (AttributeError, RuntimeError, ValueError) as error:
        raise damaged(file, "its pixels could not all be read") from error
    for one in slices:
        slope, intercept = (one.numbers(f"Rescale{x}", 1) for x in ("Slope", "Intercept"))
        yield stored[one.frame] * slope + intercept


def _decompressed(dataset: Dataset) -> np.ndarray:
    """ITK decodes every syntax. It sees the pixels alone, or it would rescale all frames alike."""
    import pydicom
    import SimpleITK

    bare = pydicom.Dataset()
    bare.file_meta = dataset.file_meta
    for tag in ("SOPClassUID", "SOPInstanceUID", *PIXEL_FORMAT, "PixelData"):
        if tag in dataset:
            bare[tag] = dataset[tag]
    if bare.PhotometricInterpretation == "MONOCHROME1":  # ITK would invert it, as for display
        bare.PhotometricInterpretation = "MONOCHROME2"
    with TemporaryDirectory() as folder:
        bare.save_as(file := Path(folder, "pixels.dcm"), enforce_file_format=True)
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(file), imageIO="GDCMImageIO"))

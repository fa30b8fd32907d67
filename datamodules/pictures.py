"""Reading picture files."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from PIL import Image, ImageOps

from ocnode.errors import OcnodeError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
MAX_BYTES = 8 * 2**30  # of the pictures or crops that are held in memory


def check_memory(size: int, what: str, remedy: str = "Lower data.size, or give fewer.") -> None:
    if size > MAX_BYTES:
        raise OcnodeError(
            f"{what} need {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES // 2**30}. {remedy}"
        )


@contextmanager
def opened(file: Path) -> Iterator[Image.Image]:
    """A picture whose pixels are not yet read. Pillow refuses one of over 179 million."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(file, formats=FORMATS) as picture,
        ):
            yield picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = str(error).rstrip(".")
        raise OcnodeError(f"{file} could not be read as a picture: {cause}.") from error


def read_pictures(files: Sequence[Path], size: Sequence[int], channels: int) -> np.ndarray:
    """Pixels of 16 bits, (n, channels, *size)."""
    shape = (len(files), channels, *size)
    check_memory(2 * prod(shape), f"{len(files)} pictures of {size[0]} × {size[1]}")
    images = np.empty(shape, np.uint16)
    for at, file in enumerate(files):
        images[at] = read_picture(file, size, channels)
    return images


def spool_pictures(
    files: Sequence[Path], size: Sequence[int], channels: int
) -> tuple[np.ndarray, dict[Path, str]]:
    """The same, mapped from a temporary file; and the fault of each file that is left out."""
    failed = {}
    with TemporaryFile() as spool:
        for file in files:
            try:
                spool.write(read_picture(file, size, channels).astype(np.uint16).tobytes())
            except OcnodeError as error:
                failed[file] = str(error)
        shape = (len(files) - len(failed), channels, *size)
        return np.memmap(spool, np.uint16, "r+", shape=shape), failed


def read_picture(file: Path, size: Sequence[int], channels: int) -> np.ndarray:
    """A picture as it is displayed: upright, and on white where it is transparent."""
    with opened(file) as stored:
        if getattr(stored, "n_frames", 1) > 1 and stored.format != "MPO":  # a camera's JPEG
            raise ValueError("it holds several frames")
        picture = ImageOps.exif_transpose(stored)
        if picture.mode.startswith("I") or picture.mode == "F":
            levels = np.asarray(picture, np.float32) * (65535 if picture.mode == "F" else 1)
            if not 0 <= levels.min() <= levels.max() <= 65535:
                raise ValueError("its pixels fit neither 16 bits nor floats from 0 to 1")
            picture, scale = Image.fromarray(levels), 1
        else:
            if picture.has_transparency_data:
                white = Image.new("RGBA", picture.size, "white")
                picture = Image.alpha_composite(white, picture.convert("RGBA"))
            picture, scale = picture.convert("L" if channels == 1 else "RGB"), 257
        picture = picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(picture, np.float32) * scale).round().transpose(2, 0, 1)

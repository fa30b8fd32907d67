"""MNIST, Fashion-MNIST and CIFAR-10, in the files that their makers publish."""

import gzip
import pickle
import zlib
from math import prod
from pathlib import Path
from typing import ClassVar

import numpy as np

from ocnode.classification.samples import Samples
from ocnode.datamodules.folders import content_digest, files_under
from ocnode.datamodules.images import Pictures
from ocnode.datamodules.pickles import ArraysOnly
from ocnode.datamodules.splits import TEST, TRAIN
from ocnode.errors import OcnodeError
from ocnode.tables.wording import listed

MAX_BYTES, MAX_IMAGES = 2 * 2**30, 10_000_000  # of one file, unpacked


class Archive(Pictures):
    """A data set with a published test part. Validation is held out of the training part."""

    classes: ClassVar[tuple[str, ...]]
    stems: ClassVar[tuple[str, ...]]  # the files' names, less any .gz or .bin

    def read(self, files: list[Path]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The images, (n, channels, height, width), and labels of TRAIN and of TEST."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        files = self._files()
        return f"sha256:{content_digest(files)}" if files else super().fingerprint()

    def load(self) -> None:
        samples, given = self._samples()
        self.description = {"classes": list(self.classes), "shape": list(samples.inputs.shape[1:])}
        self.divide(samples, given)

    def load_new(self, split: str) -> None:
        if not self._files():
            return super().load_new(split)
        samples, given = self._samples()
        if list(samples.inputs.shape[1:]) != self.description["shape"]:
            raise OcnodeError(f"{self.source} has images of another shape than the model takes.")
        self.take("test", samples, given)
        self.splits = {split: self.splits["test"]}

    def _files(self) -> list[Path]:
        """One file for each of `stems`, or none if the folder holds some other kind of data."""
        found: dict[Path, dict[str, Path]] = {}
        for file in files_under(self.source):
            stem = file.name.removesuffix(".gz").removesuffix(".bin").replace(".idx", "-idx")
            if stem in self.stems:
                found.setdefault(file.parent, {}).setdefault(stem, file)
        if len(found) > 1:
            raise OcnodeError(f"Several folders hold data: {listed(list(found))}. Name one.")
        files = next(iter(found.values()), {})
        if files and (missing := [stem for stem in self.stems if stem not in files]):
            raise OcnodeError(f"{self.source} lacks {listed(missing)}.")
        return [files[stem] for stem in self.stems if files]

    def _samples(self) -> tuple[Samples, np.ndarray]:
        if not (files := self._files()):
            raise OcnodeError(f"{self.source} lacks {listed(self.stems)}. Unpack them there.")
        parts = self.read(files)
        shape = parts[TRAIN][0].shape[1:]
        for images, labels in parts.values():
            is_known = np.isin(labels, range(len(self.classes))).all()
            if labels.shape != (len(images),) or images.shape[1:] != shape or not is_known:
                raise OcnodeError(f"{self.source}: the images and labels do not belong together.")
        images, labels = map(np.concatenate, zip(parts[TRAIN], parts[TEST], strict=True))
        counts = {"train": len(parts[TRAIN][1]), "test": len(parts[TEST][1])}
        names = np.array([f"{part}/{at}" for part, count in counts.items() for at in range(count)])
        samples = Samples(images, names, labels.astype(np.int64), np.arange(len(labels)))
        return samples, np.repeat([TRAIN, TEST], list(counts.values()))


class MNIST(Archive):
    """The four IDX files of MNIST, gzipped or not, anywhere under `path`."""

    classes = tuple("0123456789")
    stems = tuple(
        f"{part}-{kind}-ubyte"
        for part in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    )

    def read(self, files: list[Path]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        arrays = [_read_idx(file, axes) for file, axes in zip(files, (3, 1, 3, 1), strict=True)]
        return {TRAIN: (arrays[0][:, None], arrays[1]), TEST: (arrays[2][:, None], arrays[3])}


class FashionMNIST(MNIST):
    """The four IDX files of Fashion-MNIST."""

    classes = (
        *("t-shirt", "trouser", "pullover", "dress", "coat"),
        *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
    )


class CIFAR10(Archive):
    """The unpacked batches of CIFAR-10, in the binary version or the Python one."""

    classes = (
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    )
    stems = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")

    def read(self, files: list[Path]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        *training, test = map(_read_batch, files)
        images, labels = map(np.concatenate, zip(*training, strict=True))
        return {TRAIN: (images, labels), TEST: test}


def _read_idx(file: Path, axes: int) -> np.ndarray:
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            magic, *shape = np.frombuffer(stream.read(4 + 4 * axes), ">u4", 1 + axes).tolist()
            if magic != 0x800 + axes:
                raise ValueError(f"its header is not that of bytes along {axes} axes")
            _check_size(prod(shape), shape[0])
            return np.frombuffer(stream.read(prod(shape) + 1), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise OcnodeError(f"{file} is truncated, or not an IDX file: {error}.") from error


def _read_batch(file: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        _check_size(file.stat().st_size)
        if file.suffix == ".bin":
            rows = np.fromfile(file, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            pixels, labels = rows[:, 1:], rows[:, 0]
        else:
            with file.open("rb") as stream:
                batch = ArraysOnly(stream, encoding="latin1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
            # Lists that repeat one another could stand for a huge array.
            pixels = np.ndarray.astype(batch["data"], np.uint8)
            labels = np.fromiter(batch["labels"], np.int64)
        return pixels.reshape(-1, 3, 32, 32), labels
    except (OSError, EOFError, ValueError, KeyError, TypeError, pickle.UnpicklingError) as error:
        raise OcnodeError(f"{file} is truncated, or not a CIFAR-10 batch: {error}.") from error


def _check_size(size: int, images: int = 0) -> None:
    if size > MAX_BYTES or images > MAX_IMAGES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 30} GiB or {MAX_IMAGES:,} images")

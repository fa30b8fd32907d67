"""Pictures in a folder for each class."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocnode.classification.classifier import unit_pixels
from ocnode.classification.samples import Samples
from ocnode.datamodules.folders import content_digest, files_under, name_within
from ocnode.datamodules.labelled import Labelled
from ocnode.datamodules.pictures import SUFFIXES, read_pictures, spool_pictures
from ocnode.datamodules.splits import LABELS, leaking
from ocnode.datamodules.strata import copy_groups, digests
from ocnode.errors import OcnodeError, notify
from ocnode.tables.wording import listed

MAX_SIDE = 4096
MAX_CLASSES = 4096


class Pictures(Labelled):
    """Pictures in memory. Whatever they were read from, new ones may be image files."""

    def images(self, inputs: np.ndarray) -> Tensor:
        return unit_pixels(torch.from_numpy(inputs))

    def fingerprint(self) -> str:
        files = self.picture_files()
        names = "\0".join(name_within(self.source, file) for file in files)
        text = f"{names}\0{content_digest(files)}".encode()
        return f"sha256:{hashlib.sha256(text).hexdigest()}"

    def load_new(self, split: str) -> None:
        channels, *size = self.description["shape"]
        files = self.picture_files()
        if split != "predict":
            names, given = self.places(files)
            if unknown := set(names) - set(self.description["classes"]):
                raise OcnodeError(
                    f"{self.source} has the classes {listed(sorted(unknown))}, and the model "
                    f"knows only {listed(self.description['classes'])}."
                )
            images = read_pictures(files, size, channels)
            return self.take(split, self.samples(images, files, names), given)
        images, failed = spool_pictures(files, size, channels)
        self.failures = {name_within(self.source, file): cause for file, cause in failed.items()}
        self.offer(images, [name_within(self.source, f) for f in files if f not in failed])

    def picture_files(self) -> list[Path]:
        files = files_under(self.source)
        pictures = [file for file in files if file.suffix.lower() in SUFFIXES]
        if not pictures:
            raise OcnodeError(f"{self.source} holds no file ending in {listed(SUFFIXES, 10)}.")
        if others := sorted(set(files) - set(pictures)):
            names = [name_within(self.source, file) for file in others]
            notify(f"{self.source}: left out files that are not pictures: {listed(names)}.")
        return pictures

    def places(self, files: Sequence[Path]) -> tuple[list[str], np.ndarray | None]:
        """Each file's class, and its part if the folders are train/CLASS, test/CLASS and so on."""
        routes = [Path(name_within(self.source, file)).parts for file in files]
        is_split = all(route[0].lower() in LABELS for route in routes if len(route) > 1)
        if loose := ["/".join(route) for route in routes if len(route) < 2 + is_split]:
            raise OcnodeError(
                f"{self.source}: {listed(loose)} have no label. Put each picture in a folder "
                "named after its class, alone or under train, val and test."
            )
        given = np.array([LABELS[route[0].lower()] for route in routes]) if is_split else None
        # Pictures directly in a folder named train are of trains.
        mixed = {r[0] for r in routes if r[0].lower() in LABELS and r[:-1] != ("train",)}
        if mixed and not is_split:
            others = sorted({route[0] for route in routes} - mixed)
            raise OcnodeError(
                f"{self.source} has {listed(others)} beside {listed(sorted(mixed))}. Give it "
                "either a folder for each class, or only the folders train, val and test."
            )
        return [route[is_split] for route in routes], given

    def samples(self, images: np.ndarray, files: Sequence[Path], names: Sequence[str]) -> Samples:
        numbers = {name: number for number, name in enumerate(self.description["classes"])}
        labels = np.array([numbers[name] for name in names], np.int64)
        shown = np.array([name_within(self.source, file) for file in files])
        return Samples(images, shown, labels, copy_groups(images))


class ImageFolder(Pictures):
    """A folder for each class, alone or under train, val and test.

    Args:
        size: The pixels along each side to which pictures are resized.
        positive: Of two classes, the one whose probability is reported. Unset, the last by name.
    """

    identity = "digest"

    def __init__(self, size: int = 32, positive: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 1 <= size <= MAX_SIDE:
            raise OcnodeError(f"data.size must be from 1 to {MAX_SIDE}, not {size}.")
        self.side, self.positive = size, positive

    def keys(self, samples: Samples) -> np.ndarray:
        return digests(samples.inputs)

    def load(self) -> None:
        files = self.picture_files()
        names, given = self.places(files)
        classes = sorted(set(names), key=lambda name: (name == self.positive, name))
        if len(classes) < 2:
            raise OcnodeError(f"{self.source} has one class, '{classes[0]}'. Add another.")
        if len(classes) > MAX_CLASSES:
            raise OcnodeError(
                f"{self.source} has {len(classes)} folders, each of which is taken for a class, "
                f"and the limit is {MAX_CLASSES}."
            )
        if self.positive is not None and classes[1:] != [self.positive]:
            raise OcnodeError(f"data.positive must be one of two classes, not {listed(classes)}.")
        images = read_pictures(files, [self.side] * 2, 3)
        if all((image == image[0]).all() for image in images):
            images = images[:, :1].copy()
        self.description = {"classes": classes, "shape": list(images.shape[1:])}
        samples = self.samples(images, files, names)
        if copies := len(samples) - len(set(samples.groups)):
            notify(f"{copies} pictures repeat another. The copies of a picture stay in one part.")
        if given is not None:
            if (leaks := leaking(given, samples.groups)).any():
                left = listed(samples.files[leaks].tolist())
                notify(f"Left out {leaks.sum()} pictures that would leak into evaluation: {left}.")
            samples, given = samples[~leaks], given[~leaks]
        self.divide(samples, given)

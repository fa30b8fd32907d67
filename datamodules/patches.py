"""The 8 × 8 patches of BSDS300, rebuilt from its photographs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ocnode.datamodules.drawn import Drawn
from ocnode.datamodules.folders import content_digest, files_under
from ocnode.datamodules.pictures import SUFFIXES, check_memory, opened
from ocnode.errors import OcnodeError, notify

SIDE = 8
COLUMNS = [f"x{index}" for index in range(SIDE**2 - 1)]  # as an array's columns are named
PUBLISHED_IMAGES = {"train": 200, "test": 100}


class Photographs:
    """Grey images of any sizes, end to end in one array, so that one gather cuts all patches."""

    def __init__(self, files: Sequence[Path]) -> None:
        check_memory(sum(map(_area, files)), f"{len(files)} photographs", "Give fewer.")
        images = [_read_grey(file) for file in files]
        self.pixels = np.concatenate([image.ravel() for image in images])
        self.heights, self.widths = np.array([image.shape for image in images]).T
        self.starts = np.cumsum([0, *(image.size for image in images[:-1])])

    def patches(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """y − mean(y) less its last pixel, (n, 63), with y = (patch + U) / 256 in raster order."""
        # A row of draws for each patch, so that a larger n only adds patches.
        which, down, across, noise = np.split(rng.random((n, 3 + SIDE**2)), [1, 2, 3], axis=1)
        image = (which * len(self.starts)).astype(int)
        width = self.widths[image]
        top = (down * (self.heights[image] - SIDE + 1)).astype(int)
        left = (across * (width - SIDE + 1)).astype(int)
        row, column = np.divmod(np.arange(SIDE**2), SIDE)
        levels = self.pixels[self.starts[image] + left + (top + row) * width + column] + noise
        return (levels[:, :-1] - levels.mean(axis=1, keepdims=True)) / 256


class Patches(Drawn):
    """Patches of the images in folders named train and test. Every tenth training image validates.

    Args:
        path: The folder above those two. For `test` and `predict`, also a table of patches.
        scaling_rows: Training patches to fit the scaling to.
        validation_rows: Patches to validate on.
        test_rows: Patches to test on.
        batch_size: Patches in a training step, on all devices together.
        num_workers: Processes that draw batches.
    """

    free_in_evaluation = ("data.validation_rows", "data.test_rows")

    def __init__(
        self,
        path: str | None = None,
        scaling_rows: int = 100_000,
        validation_rows: int = 2000,
        test_rows: int = 20_000,
        batch_size: int = 512,
        num_workers: int = 0,
    ) -> None:
        super().__init__(path, resample_every=1, batch_size=batch_size, num_workers=num_workers)
        if scaling_rows < 200 or min(validation_rows, test_rows) < 10:
            raise OcnodeError(
                "data.scaling_rows must be at least 200, and data.validation_rows and "
                "data.test_rows at least 10."
            )
        self.counts = {"train": scaling_rows, "val": validation_rows, "test": test_rows}

    def fingerprint(self) -> str:
        if self.names_file:
            return super().fingerprint()
        return "sha256:" + "/".join(content_digest(files) for files in self._files().values())

    def load(self) -> None:
        files = self._files()
        if (found := {part: len(files[part]) for part in files}) != PUBLISHED_IMAGES:
            notify(
                f"{self.path} has {found['train']} training and {found['test']} test images, so it "
                "is not BSDS300, which has 200 and 100. In BSDS500, those 100 are the folder val."
            )
        files["val"] = files["train"][::10]
        del files["train"][::10]
        self.photographs = {split: Photographs(files[split]) for split in files}
        self.fix_splits(**self.counts)
        self.description = {"columns": COLUMNS}

    def load_new(self, split: str) -> None:
        if self.names_file:
            return super().load_new(split)
        if split == "predict":
            raise OcnodeError("Name a table of patches, with 63 columns, with data.path=FILE.")
        self.load()

    def draw(self, split: str, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.photographs[split].patches(n, rng)

    def _files(self) -> dict[str, list[Path]]:
        is_folder = self.path is not None and Path(self.path).is_dir()
        everything = files_under(Path(str(self.path))) if is_folder else []
        images = [file for file in everything if file.suffix.lower() in SUFFIXES]
        files = {part: [f for f in images if f.parent.name == part] for part in PUBLISHED_IMAGES}
        folders = {file.parent for part in files.values() for file in part}
        if len(folders) != 2 or len(files["train"]) < 2 or not files["test"]:
            fault = f"{self.path} is not such a folder. " if self.path else ""
            raise OcnodeError(
                "Patches are cut from the images of one folder named train, with at least two, and "
                f"one named test. {fault}Name the folder above them with data.path=FOLDER."
            )
        return files


def _area(file: Path) -> int:
    with opened(file) as image:
        return image.width * image.height


def _read_grey(file: Path) -> np.ndarray:
    with opened(file) as image:
        if min(image.size) < SIDE or image.mode.startswith(("I", "F")):
            raise ValueError(f"patches need at least {SIDE} × {SIDE} pixels, of 8 bits")
        return np.asarray(image.convert("L"))

"""What all sources of labelled images and scans share: splits, folds, batches and predictions."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ocnode.classification.samples import Examples, Samples, prediction_columns
from ocnode.datamodules.augmentation import Augmentation
from ocnode.datamodules.folders import printable
from ocnode.datamodules.seen import Exposure, Guarded, earlier_parts, earliest
from ocnode.datamodules.splits import LABELS, PARTS, SPLITS, TEST
from ocnode.datamodules.strata import check_classes, stratified_parts
from ocnode.errors import OcnodeError, notify
from ocnode.tables import read_table, write_table
from ocnode.tables.format import WRITTEN
from ocnode.tables.lookup import folded
from ocnode.tables.wording import listed

EVALUATED_SAMPLES, EVALUATED_PIXELS = 1024, 2**22  # the most in a batch


class Labelled(Guarded):
    """Samples with a class each.

    Args:
        path: Where the data is.
        fractions: The shares held out for validation and for testing, of each class.
        split_seed: Decides the split. It is apart from `seed`, so that all seeds share test data.
        folds: Into how many folds to cut the data, for cross-validation.
        fold: The one to test on, from 0.
        augment: Random changes to the training samples.
    """

    background: ClassVar[float] = 0.0  # what lies beyond an image's edge
    identity: ClassVar[str] = "file"  # the column of `records` by which other runs know a sample

    def __init__(
        self,
        path: str | None = None,
        fractions: tuple[float, float] = (0.15, 0.15),
        split_seed: int = 0,
        folds: int | None = None,
        fold: int = 0,
        augment: Augmentation = Augmentation(),  # noqa: B008
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (min(fractions) > 0 and sum(fractions) < 1) or split_seed < 0:
            raise OcnodeError(
                "data.fractions must be two positive shares that sum to less than 1, as in "
                "[0.15,0.15], and data.split_seed at least 0."
            )
        if (folds is not None and folds < 2) or not 0 <= fold < (folds or 1):
            raise OcnodeError("data.folds must be at least 2, and data.fold from 0 to one less.")
        self.path, self.fractions, self.split_seed = path, fractions, split_seed
        self.fold, self.augment = None if folds is None else (fold, folds), augment
        self.failures: dict[str, str] = {}  # the cause, for each file that can't be predicted

    @property
    def source(self) -> Path:
        if self.path is None:
            raise OcnodeError("Name the data with data.path=FOLDER.")
        if not Path(self.path).exists():
            raise OcnodeError(f"{self.path} was not found. Name the data with data.path=FOLDER.")
        return Path(self.path)

    @property
    def evaluation_batch_size(self) -> int:  # type: ignore[override]
        return min(max(EVALUATED_PIXELS // prod(self.description["shape"]), 1), EVALUATED_SAMPLES)

    # What a source defines, besides `fingerprint`, `load` and `load_new`

    def images(self, inputs: np.ndarray) -> Tensor:
        """Entries of `Samples.inputs` as the model takes them."""
        raise NotImplementedError

    def keys(self, samples: Samples) -> np.ndarray:
        """The column `identity`."""
        return samples.files

    # What it inherits

    def divide(
        self, samples: Samples, given: np.ndarray | None = None, earlier: Exposure | None = None
    ) -> None:
        """Set the splits, keeping to the parts that are `given`, and record them."""
        self.augment.check(len(self.description["shape"]) - 1)
        if self.fold and given is not None:
            raise OcnodeError("data.folds can't be used with data that brings its own split.")
        before = None if earlier is None else earlier_parts(self.identities(samples), earlier)
        parts = stratified_parts(samples, given, self.fractions, self.split_seed, self.fold, before)
        self._given_parts, self._parts = given, parts
        classes = self.description["classes"]
        self.splits = {name: samples[parts == part] for part, name in enumerate(SPLITS)}
        for part, name in enumerate(SPLITS):
            check_classes(self.splits[name].labels, classes, part)
        labels = np.array(classes)[samples.labels]
        table = samples.table(label=labels, split=np.array(PARTS)[parts])
        self.records["split"] = table.assign(**{self.identity: self.keys(samples)})

    def take(self, split: str, samples: Samples, given: np.ndarray | None = None) -> None:
        """Set one split to new labelled data: all of it, or the part that is `given` that name."""
        if given is not None and (part := SPLITS.index(split)) in given:
            samples = samples[given == part]
            notify(f"{self.source}: took the {len(samples)} samples of its {PARTS[part]} part.")
        check_classes(samples.labels, self.description["classes"], TEST)
        self.splits = {split: samples}

    def identities(self, samples: Samples) -> list[str]:
        return [folded(key) for key in self.keys(samples)]

    def unscorable(self, samples: Samples) -> str:
        return f"{self.source} has fewer than two classes" * (len(set(samples.labels)) < 2)

    def named(self, samples: Samples) -> str:
        return f": {listed(samples.files.tolist())}"

    def exposure(self, records: Path) -> Exposure:
        return earliest(*(self._recorded(records / x) for x in ("split.csv", "inherited.csv")))

    def recall_split(self, records: Path) -> None:
        if not (records / "split.csv").is_file():
            raise OcnodeError(
                f"This run began from other weights, so only {records} tells which samples it "
                "held out, and that was not found. Name the whole run folder."
            )
        if not (earlier := self._recorded(records / "inherited.csv")).empty:
            self.keep_parts(earlier, records.parent)

    def _recorded(self, file: Path) -> Exposure:
        if not file.is_file() or self.identity not in (
            table := read_table(file, WRITTEN, text=True)
        ):
            return pd.Series()
        return earliest(table["split"].map(LABELS).set_axis(table[self.identity].map(folded)))

    def keep_parts(self, earlier: Exposure, run: Path) -> None:
        inherited = {self.identity: earlier.index, "split": np.array(PARTS)[earlier]}
        self.records["inherited"], plain = pd.DataFrame(inherited), self._parts
        samples = Samples.joined(*map(self.splits.pop, SPLITS))
        samples = samples[plain.argsort(kind="stable").argsort()]  # as they were loaded
        try:
            self.divide(samples, self._given_parts, earlier)
        except OcnodeError as error:
            raise OcnodeError(
                f"What {run} learnt from can't be held out. {error}{self.on_namesakes}"
            ) from error
        if moved := samples.files[plain != self._parts].tolist():
            notify(
                f"{len(moved)} samples changed parts, so that nothing is held out that the "
                f"starting weights learnt from: {listed(moved)}.{self.on_namesakes}"
            )

    def offer(self, inputs: np.ndarray, files: Sequence[str], patients: Any = None) -> None:
        """Set the split to predict, from the files that did not fail."""
        if not len(files):
            cause = next(iter(self.failures.values()), f"{self.source} holds nothing to classify.")
            others = len(self.failures) - 1
            raise OcnodeError(cause + f" The other {others} files failed too." * (others > 0))
        if self.failures:
            notify(
                f"{len(self.failures)} files failed, and have no probability: "
                f"{listed(self.failures)}. The column 'error' says why."
            )
        groups = np.array(files if patients is None else patients)
        unknown = np.zeros(len(files), np.int64)
        samples = Samples(inputs, np.array(files), unknown, groups, patients is not None)
        self.splits = {"predict": samples}

    def fetch(self, split: str, indices: Tensor, share: slice, seed: int) -> Examples:
        samples = self.splits[split][indices[share].numpy()]
        noise = None
        if split == "train":
            axes, generator = len(self.description["shape"]) - 1, torch.Generator()
            noise = self.augment.noise(len(indices), axes, generator.manual_seed(seed))[share]
        inputs = self.collate(samples.inputs, noise)
        return Examples(inputs, torch.from_numpy(samples.labels), indices[share])

    def collate(self, inputs: np.ndarray, noise: Tensor | None) -> Any:
        images = self.images(inputs)
        return images if noise is None else self.augment(images, noise, self.background)

    def write_predictions(self, outputs: dict[str, Tensor], path: Path) -> str | None:
        write_table(self.with_failures(self.predictions(outputs)), path)
        return None

    def predictions(self, outputs: dict[str, Tensor]) -> pd.DataFrame:
        columns = prediction_columns(self.description["classes"], outputs)
        return self.splits["predict"].table(**columns)

    def with_failures(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.failures:
            return table
        causes = map(printable, self.failures.values())
        failed = pd.DataFrame(zip(self.failures, causes, strict=True), columns=["file", "error"])
        return pd.concat([table, failed]).sort_values("file", kind="stable")

"""What readers hand to a classification task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor


@dataclass
class Samples:
    """Arrays with one entry for each image, crop or scan.

    Attributes:
        inputs: The pixels, or where to find them.
        files: The names by which the user knows the samples.
        labels: The classes' numbers.
        groups: The samples of a group stay in one part of a split, and are resampled together.
        are_patients: Whether the groups are patients' identifiers.
    """

    inputs: np.ndarray
    files: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    are_patients: bool = False

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, chosen: np.ndarray) -> Samples:
        arrays = (self.inputs, self.files, self.labels, self.groups)
        inputs, files, labels, groups = (array[chosen] for array in arrays)
        return Samples(inputs, files, labels, groups, self.are_patients)

    @classmethod
    def joined(cls, *parts: Samples) -> Samples:
        arrays = zip(*((x.inputs, x.files, x.labels, x.groups) for x in parts), strict=True)
        inputs, files, labels, groups = map(np.concatenate, arrays)
        return cls(inputs, files, labels, groups, parts[0].are_patients)

    def table(self, **columns: Any) -> pd.DataFrame:
        patients = {"patient_id": self.groups} if self.are_patients else {}
        return pd.DataFrame({"file": self.files, **patients, **columns})


class Examples(NamedTuple):
    """A batch: images (n, *shape) or n scans, their labels, and their places in the split."""

    inputs: Any
    labels: Tensor
    places: Tensor


def prediction_columns(classes: Sequence[str], outputs: dict[str, Tensor]) -> dict[str, Any]:
    """A task's `probability`, (n, classes), and `prediction`, (n), as columns of a table."""
    probabilities = outputs["probability"].numpy()
    if len(classes) == 2:
        columns = {"probability": probabilities[:, 1]}
    else:
        columns = {f"probability_{name}": probabilities[:, at] for at, name in enumerate(classes)}
    return columns | {"prediction": np.array(classes)[outputs["prediction"].numpy()]}

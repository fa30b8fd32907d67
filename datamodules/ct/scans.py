"""Whole chest scans, as overlapping cubes."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocnode.classification.cubes import Scan
from ocnode.datamodules.ct.cache import load_prepared
from ocnode.datamodules.ct.labelled import LabelledCT
from ocnode.datamodules.ct.labels import Cohort
from ocnode.datamodules.ct.lungs import cube_corners
from ocnode.datamodules.ct.nlst import is_nlst, nlst_cohort
from ocnode.datamodules.ct.report import centres, write_report
from ocnode.errors import OcnodeError
from ocnode.tables import write_table

MAX_HORIZON = 15


class Scans(LabelledCT):
    """NLST's studies with its table of participants, or any scans with a table of labels.

    Args:
        horizon: For NLST, the years within which a diagnosis makes a scan positive.
        stride: The voxels from one cube to the next. Unset, half a cube.
        lungs: Whether to keep only the cubes on the lungs.
        reports: Whether `predict` draws each scan's cubes. Unset, it does for one patient.
    """

    evaluation_batch_size = 8
    free_in_evaluation = ("data.reports",)

    def __init__(
        self,
        horizon: float = 1.0,
        stride: int | None = None,
        lungs: bool = True,
        reports: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.region = "lungs" if lungs else "all"
        super().__init__(**kwargs)
        self.edge = self.cache.preparation.size
        self.stride = self.edge // 2 if stride is None else stride
        self.horizon, self.reports = horizon, reports
        if not 0 < horizon <= MAX_HORIZON:
            raise OcnodeError(f"data.horizon is in years, above 0 and up to {MAX_HORIZON}.")
        if not self.edge / 8 <= self.stride <= self.edge:
            raise OcnodeError("data.stride must be from an eighth of data.size to all of it.")
        if self.augment.rotate or self.augment.zoom:
            raise OcnodeError("Whole scans take only data.augment.shift and data.augment.mirror.")

    def cohort(self) -> Cohort:
        if not is_nlst(self.frame):
            return super().cohort()
        return nlst_cohort(self.frame, self.table, self.source, self.horizon)

    @property
    def excludes_faults(self) -> bool:
        return is_nlst(self.frame)

    def collate(self, inputs: np.ndarray, noise: Tensor | None) -> list[Scan]:
        return [
            self.scan(file, None if noise is None else noise[at]) for at, file in enumerate(inputs)
        ]

    def scan(self, file: Path, noise: Tensor | None = None) -> Scan:
        """A prepared volume with its cubes. Noise moves their grid, and mirrors the scan."""
        voxels, _, points, *_ = load_prepared(file)
        if noise is None:
            return Scan(voxels, cube_corners(points, voxels.shape, self.edge, self.stride))
        shift, signs = self.augment.shifts(noise).long(), self.augment.signs(noise)
        corners = cube_corners(points, voxels.shape, self.edge, self.stride, shift)
        if axes := (signs < 0).nonzero()[:, 0].tolist():
            mirrored = torch.tensor(voxels.shape) - self.edge - corners
            voxels, corners = voxels.flip(axes), torch.where(signs < 0, mirrored, corners)
        return Scan(voxels, corners)

    def write_predictions(self, outputs: dict[str, Tensor], path: Path) -> str | None:
        samples, table = self.splits["predict"], self.predictions(outputs)
        # A scan that names no patient stands for one of its own.
        owners = np.where(samples.groups == "", samples.files, samples.groups)
        table["patient_probability"] = table["probability"].groupby(owners).transform("max")
        is_one = len(set(owners)) == 1
        reports = is_one if self.reports is None else self.reports
        folder = path.expanduser().with_name(f"{path.stem}-report")

        remaining, tops = outputs["cubes"], []
        for file, name in zip(samples.inputs, samples.files, strict=True):
            prepared, corners = load_prepared(file), self.scan(file).corners
            cubes, remaining = remaining[: len(corners)], remaining[len(corners) :]
            tops.append(centres(prepared, corners, self.edge)[cubes.argmax()])
            if reports:
                place = folder / name if len(samples) > 1 else folder
                write_report(place, prepared, corners, self.edge, cubes)
        table[["x_mm", "y_mm", "z_mm"]] = np.stack(tops)
        write_table(self.with_failures(table), path)

        lines = [f"The patient's probability is {table['probability'].max():.3g}."] * is_one
        lines += [f"Ranked cubes, their picture and a heat map are in {folder}."] * reports
        return "\n".join(lines) or None

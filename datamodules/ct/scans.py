"""Whole chest scans, as overlapping cubes."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ocnode.classification.cubes import Scan
from ocnode.datamodules.ct.cache import load_prepared
from ocnode.datamodules.ct.labelled import CUT, LabelledCT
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
        if not self.is_nlst:
            return super().cohort()
        return nlst_cohort(self.frame, self.table, self.source, self.horizon)

    @property
    def is_nlst(self) -> bool:
        return is_nlst(self.frame, self.columns[0])

    @property
    def excludes_faults(self) -> bool:
        return self.is_nlst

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
        return Scan(voxels, corners, tuple((signs < 0).nonzero()[:, 0].tolist()))

    def write_predictions(self, outputs: dict[str, Tensor], path: Path) -> str | None:
        samples, table = self.splits["predict"], self.predictions(outputs)
        # A scan that names no patient stands for one of its own.
        owners = {name: patient or name for name, patient in self.patients.items()}
        by_patient = table["probability"].groupby(table["file"].map(owners))
        table["patient_probability"] = by_patient.transform("max")
        is_one = len(set(owners.values())) == 1
        reports = is_one if self.reports is None else self.reports
        folder = path.expanduser().with_name(f"{path.stem}-report")

        remaining, tops, cautions = outputs["cubes"], [], []
        for file, name in zip(samples.inputs, samples.files, strict=True):
            prepared, corners = load_prepared(file), self.scan(file).corners
            cubes, remaining = remaining[: len(corners)], remaining[len(corners) :]
            tops.append(centres(prepared, corners, self.edge)[cubes.argmax()])
            cautions.append(CUT * prepared.is_cut)
            if reports:
                place = folder / name if len(samples) > 1 else folder
                write_report(place, prepared, corners, self.edge, cubes)
        table[["x_mm", "y_mm", "z_mm"]] = np.stack(tops)
        if any(cautions):
            table["caution"] = cautions
        write_table(self.with_failures(table), path)

        but = ", without the scans that failed" * bool(self.failures)
        lines = [f"The patient's probability is {table['probability'].max():.3g}{but}."] * is_one
        lines += [f"Ranked cubes, their picture and a heat map are in {folder}."] * reports
        return "\n".join(lines) or None

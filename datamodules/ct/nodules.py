"""Crops around nodules."""

import numpy as np
import torch
from torch import Tensor

from ocnode.datamodules.ct.cache import load_prepared
from ocnode.datamodules.ct.labelled import LabelledCT
from ocnode.datamodules.ct.labels import Cohort
from ocnode.datamodules.pictures import check_memory


class Nodules(LabelledCT):
    """Each crop is resampled, then cut or padded with air to one cube around its centre."""

    def cohort(self) -> Cohort:
        cohort, size = super().cohort(), self.cache.preparation.size
        check_memory(2 * len(cohort.cases) * size**3, f"{len(cohort.cases)} crops of {size}³")
        return cohort

    def inputs(self, files: np.ndarray) -> np.ndarray:
        crops = np.empty((len(files), *self.description["shape"]), np.int16)
        for crop, file in zip(crops, files, strict=True):
            crop[0] = load_prepared(file).voxels.numpy()
        return crops

    def images(self, inputs: np.ndarray) -> Tensor:
        return torch.from_numpy(self.inputs(inputs) if inputs.dtype == object else inputs).float()

"""Crops around nodules."""

import numpy as np
import torch
from torch import Tensor

from ocnode.datamodules.ct.cache import load_prepared
from ocnode.datamodules.ct.labelled import LabelledCT


class Nodules(LabelledCT):
    """Each crop is resampled, then cut or padded with air to one cube around its centre."""

    evaluation_batch_size = 256

    def inputs(self, files: np.ndarray) -> np.ndarray:
        return np.stack([load_prepared(file).voxels.numpy().copy()[None] for file in files])

    def images(self, inputs: np.ndarray) -> Tensor:
        return torch.from_numpy(inputs).float()

"""ResNets that stand in for the ODE classifier, so that the studies train both sides alike."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from torch import Tensor, nn

import ocnode
from ocnode.classification import Classifier
from ocnode.datamodules.ct.preparation import allow_monai
from ocnode.tasks.classification import ClassificationTask
from ocnode.tasks.screening import ScreeningTask


class Residual(nn.Sequential):
    """He et al.'s basic block."""

    def __init__(self, width: int) -> None:
        def half() -> list[nn.Module]:
            return [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]

        super().__init__(*half(), nn.ReLU(), *half())

    def forward(self, z: Tensor) -> Tensor:
        return (z + super().forward(z)).relu()


class ResNet(Classifier):
    """In 2-D, a residual block for each of the classifier's steps. In 3-D, MONAI's ResNet-10."""

    block_size = 32

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        if len(self.shape) == 4:
            allow_monai()
            from monai.networks.nets import resnet10

            sizes = {"n_input_channels": len(self.windows) or 1, "num_classes": len(self.classes)}
            network = resnet10(spatial_dims=3, conv1_t_stride=2, **sizes)
        else:
            network = nn.Sequential(self.opening)
            for place, width in enumerate(arguments["widths"]):
                residuals = [Residual(width) for _ in range(self.steps)]
                network.extend([self.pool] * (place > 0) + [*residuals, self.mixers[place]])
            network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), self.readout])
        del self.opening, self.mixers, self.readout
        self.network, self.blocks = network, nn.ModuleList()

    def forward(self, images: Tensor, solver: Any = None) -> Tensor:
        return self.network(self.scaled(images))


class ResNetTask(ClassificationTask):
    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(description) | {"class_path": "peers.ResNet"}


class ScreeningResNetTask(ScreeningTask):
    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(description) | {"class_path": "peers.ResNet"}


def command(*arguments: object) -> None:
    """Run `ocnode`, with this module within its reach."""
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    words = [sys.executable, "-m", "ocnode", *map(str, arguments)]
    if status := subprocess.run(words, env=environment).returncode:
        sys.exit(status)


def parameters(run: Path) -> int:
    return sum(weight.numel() for weight in ocnode.load(run, allow="peers").parameters())

"""Generate images, by a flow over the codes of an autoencoder."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ocnode.errors import OcnodeError
from ocnode.flows.generator import Generator, tiled
from ocnode.tasks.density import DensityTask
from ocnode.training.batches import seeded
from ocnode.training.data import DataModule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACROSS = 10
MAX_ROWS = 20


class GenerationTask(DensityTask):
    """Fits an autoencoder to labelled images, and then a density to its codes.

    Args:
        codes: The size of a code.
        autoencoder_steps: Those of Adam, before the flow's training begins.
        conditional: Whether the density is conditional on the class.
        show_images: Whether to draw images. They resemble the data, and go to W&B.
    """

    drawn = (*DensityTask.drawn, "samples", "interpolation")
    model: Generator

    def __init__(
        self,
        codes: int = 64,
        autoencoder_steps: int = 3000,
        conditional: bool = True,
        show_images: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if autoencoder_steps < 1:
            raise OcnodeError("model.autoencoder_steps must be at least 1.")
        self._encoded: dict[str, Tensor] = {}  # by split; the encoder is never trained again

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        if len(description.get("shape", ())) != 3:
            raise OcnodeError("Generation needs pictures, as in --preset mnist_flow.")
        context = {"class": description["classes"]} if self.hparams["conditional"] else None
        own = {"shape": description["shape"], "codes": self.hparams["codes"], "context": context}
        arguments = own | self.flow_arguments()
        return {"class_path": "ocnode.flows.generator.Generator", "init_args": arguments}

    def initialise(self, data: DataModule) -> None:
        self.model.fit_autoencoder(
            lambda places: data.fetch("train", places, slice(None), int(places[0])).inputs,
            data.size("train"),
            self.hparams["autoencoder_steps"],
        )
        super().initialise(data)

    def prepare(self, data: DataModule) -> None:
        if "predict" in data.splits:
            raise OcnodeError("A generator predicts nothing. Draw images with `ocnode sample`.")

    def rows(self, fetched: Any) -> Tensor:
        codes = self.model.encode(fetched.inputs).double()
        return torch.cat([codes, fetched.labels[:, None].to(codes)][: 1 + self._is_conditional], 1)

    def all_rows(self, data: DataModule, split: str) -> Tensor:
        if split not in self._encoded:
            places = torch.arange(data.size(split)).split(4096)
            blocks = [self.rows(data.fetch(split, at, slice(None), 0)).cpu() for at in places]
            self._encoded[split] = torch.cat(blocks)
        return self._encoded[split]

    def figures(self, data: DataModule) -> dict[str, Figure]:
        from ocnode.flows.figures import picture

        figures, model = super().figures(data), self.model
        if not self.hparams["show_images"]:
            return figures
        labels = torch.from_numpy(data.splits["test"].labels)
        classes = labels.unique()[:MAX_ROWS]
        places = torch.stack([(labels == label).nonzero()[[0, -1], 0] for label in classes], 1)
        first, last = (data.fetch("test", at, slice(None), 0).inputs for at in places)
        if self._is_conditional:
            names = [data.description["classes"][label] for label in classes]
            paths = model.interpolate(first, last, ACROSS, names)
        else:
            paths = model.interpolate(first, last.roll(-1, 0), ACROSS)
        count = ACROSS if self._is_conditional else ACROSS**2
        return figures | {
            "samples": picture(model.sheet(count, seeded()), "Generated images"),
            "interpolation": picture(tiled(paths.flatten(0, 1), ACROSS), "Between test images"),
        }

    @property
    def _is_conditional(self) -> bool:
        return bool(self.model.context.levels)

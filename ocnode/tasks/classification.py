"""Train a classifier of images."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor
from torchmetrics.functional.classification import multiclass_accuracy

from ocnode.classification import Classifier, FocalLoss
from ocnode.classification.samples import Examples, Samples, prediction_columns
from ocnode.errors import OcnodeError, notify
from ocnode.nn import Field
from ocnode.nn.convolution import Normalisation
from ocnode.numerics import Euler, Solver
from ocnode.tasks.outputs import Outputs
from ocnode.training.batches import Batch, seeded
from ocnode.training.data import DataModule
from ocnode.training.task import Stage, Task

SCALING_PIXELS = 2**24
MISTAKES = 18
ARCHITECTURE = ("widths", "control_layers", "horizon", "stride", "normalisation", "scheme", "steps")


class ClassificationTask(Task):
    """Classification by ODE blocks with control layers.

    Args:
        field: A control layer's class, and its arguments after the channels and the axes.
        loss: The focal loss, and the weights of the regularisers.
        widths: The channels of each block.
        control_layers: The nodes of each block's weights in time.
        horizon: The time for which each block runs.
        stride: By how much the opening convolution shrinks each axis.
        normalisation: That between the blocks.
        step_spread: Each batch takes up to this many steps more or fewer, at random, so that the
            model learns an ODE and not one grid's errors.
        show_images: Whether to draw the worst mistakes. Like every figure, they go to W&B.
    """

    monitor, is_network = "val/nll", True
    logged: ClassVar[tuple[str, ...]] = (
        *("train/focal", "train/size", "train/change"),
        *("val/nll", "val/accuracy", "test/nll", "test/accuracy"),
    )
    drawn: ClassVar[tuple[str, ...]] = ("confusion", "calibration", "mistakes")
    grid_tolerances: ClassVar = {"probability": (0.05, 0.0)}
    model: Classifier

    def __init__(
        self,
        field: Callable[[int, int], Field],
        loss: FocalLoss,
        widths: list[int],
        control_layers: int = 2,
        horizon: float = 1.0,
        stride: int = 1,
        normalisation: Normalisation = "layer",
        step_spread: int = 0,
        show_images: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.loss, self.shows_images = loss, show_images
        if step_spread < 0:
            raise OcnodeError(f"model.step_spread must be at least 0, not {step_spread}.")
        self.step_spread, steps = step_spread, self.solver.steps
        if isinstance(self.solver.scheme, Euler) and control_layers > steps + step_spread:
            notify(
                f"Euler's {steps} steps never reach the last of {control_layers} control layers. "
                "Take more model.steps, or another scheme."
            )

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        arguments = description | {name: self.hparams[name] for name in ARCHITECTURE}
        arguments["field"] = {**self.hparams["field"], "partial": True}
        return {"class_path": "ocnode.classification.Classifier", "init_args": arguments}

    def initialise(self, data: DataModule) -> None:
        count = max(SCALING_PIXELS // torch.Size(self.model.shape).numel(), 2)
        places = torch.randperm(data.size("train"), generator=seeded())[:count]
        self.model.fit_scaling(data.fetch("train", places, slice(None), 0).inputs)

    def prepare(self, data: DataModule) -> None:
        if "train" in data.splits:
            labels = torch.from_numpy(data.splits["train"].labels)
            # A buffer follows the device. The checkpoint needs no copy.
            self.register_buffer("counts", labels.bincount(), persistent=False)

    def images(self, examples: Examples, solver: Solver | None = None) -> Tensor:
        """What the model is shown of each sample, (n, *shape)."""
        return examples.inputs

    def taught(self, examples: Examples, solver: Solver) -> Tensor:
        """What it is trained on."""
        return self.images(examples, solver)

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        spread = min(self.step_spread, self.solver.steps - 1)
        extra = int(torch.randint(-spread, spread + 1, (), generator=self.generator))
        solver = replace(self.solver, steps=self.solver.steps + extra)
        images, counts = self.taught(batch.data, solver), self.get_buffer("counts")
        return self.loss(self.model, solver, images, batch.data.labels, counts)

    def kinks(self) -> dict[str, str]:
        return {"focal": "the ReLU bends at 0"}

    def results(self, batch: Batch) -> dict[str, Tensor]:
        """Each sample's calibrated probability of its own class, and its loss."""
        logits, labels = self.model(self.images(batch.data), self.solver), batch.data.labels
        return {
            "probability": self.model.calibration(logits).gather(1, labels[:, None]),
            "focal": self.loss.focal(logits, labels, self.get_buffer("counts")),
        }

    def begin_evaluation(self, stage: Stage, data: DataModule) -> Outputs:
        return Outputs(data.size(stage), len(self.model.classes))

    def evaluate(self, metrics: Outputs, batch: Batch) -> None:
        metrics.update(batch.data.places, self.model.logits(self.images(batch.data)))

    def end_evaluation(self, stage: Stage, metrics: Outputs) -> dict[str, Any]:
        places, logits = metrics.compute()
        self.places, logits = places.view(-1), logits.view(places.numel(), -1)
        samples: Samples = self.data.splits[stage][self.places.numpy()]
        classes, labels = self.model.classes, torch.from_numpy(samples.labels)
        if self.trainer.state.fn == TrainerFn.FITTING:  # later commands use what was saved
            if len(labels.unique()) == len(classes):
                self.calibrate(logits, labels)
            else:
                notify("The validation batches that were scored lack a class, so can't calibrate.")
        self.outputs, self.labels = self.decide(logits), labels
        if stage == "test":
            columns = prediction_columns(classes, self.outputs)
            names = [classes[label] for label in samples.labels]
            self.data.records["predictions"] = samples.table(label=names, **columns)
        log_probabilities = self.model.calibration.log_probabilities(logits)
        nll = torch.nn.functional.nll_loss(log_probabilities, labels)
        return {"nll": nll, **self.measures(stage)}

    def calibrate(self, logits: Tensor, labels: Tensor) -> None:
        shares = None if self.loss.balanced else self.get_buffer("counts")
        self.model.calibration.fit(logits, labels, shares)

    def decide(self, logits: Tensor) -> dict[str, Tensor]:
        probabilities = self.model.calibration(logits.double())
        return {"probability": probabilities, "prediction": probabilities.argmax(1)}

    def measures(self, stage: Stage) -> dict[str, Any]:
        """Those of the latest `outputs`."""
        predictions, classes = self.outputs["prediction"], len(self.model.classes)
        return {"accuracy": multiclass_accuracy(predictions, self.labels, classes, "micro")}

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        return self.decide(self.model.logits(batch.data.inputs))

    def figures(self, data: DataModule) -> dict[str, Any]:
        from ocnode.classification.figures import confusion, gallery

        classes, predictions = self.model.classes, self.outputs["prediction"]
        figures = {"confusion": confusion(classes, predictions, self.labels), **self.curves()}
        if self.shows_images:
            right = self.outputs["probability"].gather(1, self.labels[:, None])[:, 0]
            worst = right.argsort()[:MISTAKES]
            titles = [
                f"{classes[self.labels[at]]} ({right[at]:.2f}), called {classes[predictions[at]]}"
                for at in worst
            ]
            images = self.images(data.fetch("test", self.places[worst], slice(None), 0))
            figures["mistakes"] = gallery(images.cpu(), titles)
        return figures

    def curves(self) -> dict[str, Any]:
        from ocnode.classification.figures import calibration

        confidence, predictions = self.outputs["probability"].max(1)
        return {"calibration": calibration(confidence, predictions == self.labels)}

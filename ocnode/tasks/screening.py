"""Train a screening test: two classes, and a threshold that misses few positives."""

from typing import Any

import torch
from torch import Tensor

from ocnode.classification.classifier import AIR, DENSE
from ocnode.classification.cubes import cube_logits, leading_cubes, leading_places
from ocnode.classification.samples import Examples
from ocnode.classification.screening import REPORTED, Screening
from ocnode.errors import OcnodeError, notify
from ocnode.numerics import Solver
from ocnode.tasks.classification import ClassificationTask
from ocnode.training.batches import Batch
from ocnode.training.data import DataModule
from ocnode.training.msa import MSA
from ocnode.training.task import Stage

MAX_LEADERS = 256
MAX_RESAMPLES = 100_000
VALIDATED = ("auc", "sensitivity", "specificity")


class ScreeningTask(ClassificationTask):
    """Classification into two classes, of which the second must seldom be missed.

    Args:
        sensitivity: The share of new positive samples that the threshold is expected to flag.
        resamples: Bootstrap draws of the test patients, for the intervals.
        windows: For CT, the ranges of Hounsfield units that the model sees, each as a channel.
    """

    logged = (
        *("train/focal", "train/size", "train/change"),
        *(f"val/{name}" for name in ("nll", "threshold", *VALIDATED)),
        *(f"test/{name}" for name in ("nll", *REPORTED)),
    )
    drawn = (*ClassificationTask.drawn, "roc")

    def __init__(
        self,
        sensitivity: float = 0.95,
        resamples: int = 1000,
        windows: list[tuple[float, float]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 0 < sensitivity <= 1 or not 1 <= resamples <= MAX_RESAMPLES:
            raise OcnodeError(
                "model.sensitivity must be above 0 and at most 1, "
                f"and model.resamples from 1 to {MAX_RESAMPLES:,}."
            )
        self.sensitivity, self.resamples, self.windows = sensitivity, resamples, windows

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(description | {"windows": self.windows or []})

    def initialise(self, data: DataModule) -> None:
        if self.model.spacing is None:
            return super().initialise(data)
        # Hounsfield units mean the same everywhere. Air is 0, like a convolution's padding.
        self.model.mean.fill_(AIR)
        self.model.deviation.fill_((DENSE - AIR) / 2)

    def prepare(self, data: DataModule) -> None:
        super().prepare(data)
        if (count := len(self.model.classes)) != 2:
            raise OcnodeError(f"Screening needs two classes, and the data has {count}.")
        if "train" in data.splits and self.sensitivity < 1:
            positives = data.splits["val"].labels.sum()
            if positives / (positives + 1) < self.sensitivity:
                notify(
                    f"Validation has only {positives} positive samples, too few to fix a "
                    f"sensitivity of {self.sensitivity} reliably. The threshold flags them all."
                )

    def calibrate(self, logits: Tensor, labels: Tensor) -> None:
        super().calibrate(logits, labels)
        calibration = self.model.calibration
        calibration.fix_threshold(calibration(logits)[:, 1], labels, self.sensitivity)

    def decide(self, logits: Tensor) -> dict[str, Tensor]:
        outputs = super().decide(logits)
        return outputs | {
            "prediction": (outputs["probability"][:, 1] >= self.model.threshold).long()
        }

    @property
    def screening(self) -> Screening:
        return Screening(self.outputs["probability"][:, 1], self.outputs["prediction"], self.labels)

    def measures(self, stage: Stage) -> dict[str, Any]:
        if stage == "test":
            patients = self.data.splits[stage].groups[self.places.numpy()]
            return self.screening.report(patients, self.resamples)
        measures = self.screening.measures()
        return {name: measures[name] for name in VALIDATED} | {"threshold": self.model.threshold}

    def curves(self) -> dict[str, Any]:
        from ocnode.classification.figures import calibration, roc

        probabilities, _, labels = self.screening
        return {"roc": roc(self.screening), "calibration": calibration(probabilities, labels)}


class ScanTask(ScreeningTask):
    """Screening of whole CT scans, each of which has the probability of its worst cube.

    Args:
        leaders: How many of a scan's most suspicious cubes teach at first. The number falls to 1
            by the middle of the budget. An untrained model's winner seldom holds the nodule.
    """

    _held: dict[int, Tensor] | None = None  # the winners by batch size, during an audit

    def __init__(self, leaders: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 1 <= leaders <= MAX_LEADERS:
            raise OcnodeError(f"model.leaders must be from 1 to {MAX_LEADERS}, not {leaders}.")
        self.leaders = leaders

    def prepare(self, data: DataModule) -> None:
        super().prepare(data)
        if self.hparams["normalisation"] == "batch":
            raise OcnodeError(
                "With model.normalisation=batch a cube's score depends on the others, so the "
                "winners could not be differentiated alone. Choose layer or instance."
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if isinstance(optimizer := super().configure_optimizers(), MSA):
            raise OcnodeError(
                "MSA holds the states fixed while the weights change, but a scan's winning cube "
                "changes with them. Choose another optimizer."
            )
        return optimizer

    def images(self, examples: Examples, solver: Solver | None = None) -> Tensor:
        if self._held is None:
            return leading_cubes(self.model, examples.inputs, 1, solver)[:, 0]
        if (count := len(examples.inputs)) not in self._held:
            self._held[count] = leading_cubes(self.model, examples.inputs, 1)[:, 0]
        return self._held[count]

    def taught(self, examples: Examples, solver: Solver) -> Tensor:
        if (count := round(self.leaders ** (1 - 2 * self.budget.used))) <= 1:
            return self.images(examples, solver)
        return leading_cubes(self.model, examples.inputs, count, solver)

    def lift_cut_offs(self) -> list[str]:
        self._held = {}  # searching the scans for each of an audit's evaluations would take hours
        return ["the maximum over cubes: each scan's winner is found once, and then held"]

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """Adds `cubes`, the probabilities of all cubes, one scan after another."""
        logits = [cube_logits(self.model, scan) for scan in batch.data.inputs]
        winners = torch.cat([cubes[leading_places(cubes, 1)] for cubes in logits])
        return self.decide(winners) | {"cubes": self.decide(torch.cat(logits))["probability"][:, 1]}

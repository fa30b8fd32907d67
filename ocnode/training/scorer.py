"""A task's validation, test and prediction, in full precision."""

from math import inf
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.training.batches import Batch
from ocnode.training.data import DataModule

Stage = Literal["val", "test"]


class Scorer(LightningModule):
    """The part of `Task` that applies the model to held-out or new samples."""

    monitor: ClassVar[str]  # selects checkpoints and ranks sweeps, so no loss weight may enter it
    mode: ClassVar[Literal["min", "max"]] = "min"

    data: DataModule
    in_full = False  # whether `ocnode test` is running, which may take longer than the end of a fit

    def __init__(self) -> None:
        super().__init__()
        self.scores: dict[str, float] = {}  # of the latest evaluation of the current weights

    # What a task defines

    def begin_evaluation(self, stage: Stage, data: DataModule) -> nn.Module:
        """Fresh metrics, such as a MetricCollection. Called on every rank."""
        raise NotImplementedError

    def evaluate(self, metrics: Any, batch: Batch) -> None:
        """Update the metrics with this rank's samples."""
        raise NotImplementedError

    def end_evaluation(self, stage: Stage, metrics: Any) -> dict[str, Any]:
        """Named scalars over the samples of all ranks. Called on every rank."""
        return metrics.compute()

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """Named outputs with one row for each of this rank's samples."""
        raise OcnodeError(f"{type(self).__name__} predicts nothing: it has no `predict(batch)`.")

    # What it inherits

    def on_validation_epoch_start(self) -> None:
        self._begin("val")

    def on_test_epoch_start(self) -> None:
        self._begin("test")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if batch.count:
            with self._full_precision():
                self.evaluate(self._evaluation[1], batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        stage, metrics = self._evaluation
        with self._full_precision():
            values = self.end_evaluation(stage, metrics)
        self.scores = {f"{stage}/{name}": float(value) for name, value in values.items()}
        # For callbacks such as EarlyStopping, which must decide alike on all ranks.
        self.log_dict(self.scores, logger=False, sync_dist=True)

    def agreed_score(self, scores: dict[str, float]) -> float:
        """Rank 0's monitored score or inf, signed so that less is better. All ranks call it."""
        sign = 1 if self.mode == "min" else -1
        return self.trainer.strategy.broadcast(sign * scores.get(self.monitor, sign * inf))

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        with self._full_precision():
            outputs = self.predict(batch) if batch.count else {}
        return {name: value.detach().cpu() for name, value in outputs.items()}

    def _begin(self, stage: Stage) -> None:
        with self._full_precision():
            metrics = self.begin_evaluation(stage, self.data)
        # In a tuple, the metrics stay out of the module's state and so out of checkpoints.
        self._evaluation = (stage, metrics.to(self.device))

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

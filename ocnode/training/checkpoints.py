"""Keeps a run's best and last checkpoints whole, finite and recent."""

from io import BytesIO
from math import inf, isfinite
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ocnode import __version__
from ocnode.checkpoint import FORMAT, read
from ocnode.errors import OcnodeError
from ocnode.files import write_file
from ocnode.training.budget import Budget
from ocnode.training.folder import RunFolder
from ocnode.training.stopping import Diverged, Interrupted, Stopped
from ocnode.training.task import Task


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes atomically, never writes NaN, and reads nothing but tensors and plain data."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        leaves = tree_leaves([checkpoint["state_dict"], checkpoint.get("optimizer_states")])
        if any(isinstance(leaf, Tensor) and leaf.isnan().any() for leaf in leaves):
            raise Diverged("model", checkpoint["global_step"])
        buffer = BytesIO()
        torch.save(checkpoint, buffer)
        write_file(Path(path), buffer.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read(path)


class Checkpoints(Callback):
    """Saves after each validation, every `interval` seconds, and before stopping for a signal.

    Saving happens only where the loop can be taken up again exactly: after a whole step, and
    after its validation if it has one.
    """

    def __init__(
        self, folder: RunFolder, budget: Budget, interval: float, record: dict[str, Any]
    ) -> None:
        self.folder, self.budget, self.interval, self.record = folder, budget, interval, record

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        self.saved_at, self.saved_step = self.budget.elapsed, trainer.global_step
        # Read from the file, since the process may have died between saving the two checkpoints.
        exists = trainer.is_global_zero and self.folder.best.exists()
        saved = read(self.folder.best)["ocnode"]["metrics"] if exists else {}
        self.best = task.agreed_score(saved)

    def on_train_batch_end(self, trainer: Trainer, task: Task, *_: Any) -> None:
        budget = self.budget
        due = budget.signal or budget.elapsed - self.saved_at >= self.interval
        if due and budget.stepped and not budget.checking:
            self._save_last(trainer, budget.signal)

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.sanity_checking:
            return
        score = task.agreed_score(task.scores)
        if isfinite(score) and score < self.best:
            self.best = score
            self._save(trainer, self.folder.best)
        self._save_last(trainer, self.budget.agree(trainer)[1])

    def on_train_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.global_step > self.saved_step:
            self._save_last(trainer, 0)
        if self.best == inf:
            if trainer.enable_validation and task.scores:
                raise Diverged(task.monitor, trainer.global_step)
            self._save(trainer, self.folder.best)

    def on_save_checkpoint(self, trainer: Trainer, task: Task, checkpoint: dict[str, Any]) -> None:
        checkpoint["ocnode"] = {
            "format": FORMAT,
            "version": __version__,
            "model": task.model_recipe,
            "metrics": {name: value for name, value in task.scores.items() if isfinite(value)},
            **self.record,
        }

    def _save_last(self, trainer: Trainer, signal: int) -> None:
        self._save(trainer, self.folder.last)
        self.saved_at, self.saved_step = self.budget.elapsed, trainer.global_step
        if signal:
            raise Interrupted(
                signal,
                f"and saved at step {trainer.global_step}. "
                f"Resume with: ocnode fit --run {self.folder.path}",
            )

    def _save(self, trainer: Trainer, path: Path) -> None:
        failure = None
        try:
            trainer.save_checkpoint(path, weights_only=False)
        except OcnodeError as error:
            failure = f"{error} Earlier checkpoints are intact."
            trainer.strategy.barrier()  # where the other ranks wait for the file
        if failure := trainer.strategy.broadcast(failure):
            raise Stopped(failure)

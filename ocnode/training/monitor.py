"""Logs what every task shares, and shows how far the run has come."""

import sys
import time
from math import isfinite
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from tqdm import tqdm

from ocnode.training.batches import Batch
from ocnode.training.budget import Budget
from ocnode.training.stopping import Diverged
from ocnode.training.task import Task

SHARED_KEYS = (
    "epoch",
    "seconds",
    "train/loss",
    "train/gradient_norm",
    "train/learning_rate",
    "train/evaluations",
    "train/samples_per_second",
)
OPTIONAL_KEYS = ("train/residual",)  # of the maximum principle, from the optimisers that know it


def log(trainer: Trainer, metrics: dict[str, float], step: int) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step)


class Monitor(Callback):
    """Logs the objective's terms as means since the last log, so the host seldom waits.

    Progress is a bar on a terminal, and elsewhere a line after each validation.
    """

    def __init__(self, budget: Budget, show: bool) -> None:
        self.budget, self.show = budget, show
        self.bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        self.shown: dict[str, float] = {}
        self._reset(task)
        if self.show and trainer.is_global_zero and sys.stderr.isatty():
            layout = "{percentage:3.0f}% |{bar}| {elapsed}<{remaining}  {desc}"
            self.bar = tqdm(
                total=1.0, initial=self.budget.used, bar_format=layout, dynamic_ncols=True
            )

    def on_train_batch_end(
        self, trainer: Trainer, task: Task, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if self.window and len(self.window[0]) != len(task.terms):  # another objective has begun
            self.window.clear()
        self.window.append(torch.stack(list(task.terms.values())))
        self.samples += batch.size
        if not self.budget.stepped:
            return
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.budget.checking or trainer.should_stop or (every and self.budget.step % every == 0):
            self._log_training(trainer, task)
        if self.bar is not None:
            self.bar.set_description_str(self._status(), refresh=False)
            self.bar.update(self.budget.used - self.bar.n)

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.sanity_checking:
            return
        log(trainer, self._position() | task.scores, trainer.global_step)
        self.shown[task.monitor] = task.scores[task.monitor]
        if self.show and trainer.is_global_zero and self.bar is None:
            line = f"{self.budget.used:4.0%} {self.budget.elapsed:6.0f} s  {self._status()}"
            print(line, file=sys.stderr)
        self._reset(task)

    def on_train_end(self, trainer: Trainer, task: Task) -> None:
        if self.bar is not None:
            self.bar.set_description_str(self._status(), refresh=False)
            self.bar.close()

    def on_exception(self, trainer: Trainer, task: Task, exception: BaseException) -> None:
        if self.bar is not None:
            self.bar.close()

    def _log_training(self, trainer: Trainer, task: Task) -> None:
        means = trainer.strategy.reduce(torch.stack(self.window).float().mean(0)).tolist()
        terms = dict(zip(task.terms, means, strict=True))
        if not isfinite(terms["loss"]):
            raise Diverged("loss", trainer.global_step)
        tally = task.solver.tally
        terms |= {
            "gradient_norm": float(task.gradient_norm),
            "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            "evaluations": tally.calls / max(tally.solves, 1),
            "samples_per_second": self.samples / (time.perf_counter() - self.since),
        }
        metrics = {f"train/{name}": value for name, value in terms.items()}
        log(trainer, self._position() | metrics, trainer.global_step)
        self.shown["loss"] = terms["loss"]
        self._reset(task)

    def _position(self) -> dict[str, float]:
        return {"epoch": self.budget.step / self.budget.epoch_steps, "seconds": self.budget.elapsed}

    def _status(self) -> str:
        values = "".join(f"  {name} {value:.4f}" for name, value in self.shown.items())
        return f"step {self.budget.step}{values}"

    def _reset(self, task: Task) -> None:
        task.solver.tally.solves = task.solver.tally.calls = 0
        self.window: list[Tensor] = []
        self.samples, self.since = 0, time.perf_counter()

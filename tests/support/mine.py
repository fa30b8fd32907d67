"""A user's module: a field of their own, and callbacks that watch or disturb a run."""

import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback
from torch import nn

from ocnode.control import Problem
from ocnode.nn import Field


class Gradient(Field):
    """Differentiates inside its forward pass."""

    def __init__(self, dimension: int, hidden: int = 4):
        super().__init__()
        self.inner = nn.Linear(dimension + 1, hidden)

    def forward(self, t, z):
        def energy(z):
            return self.inner(torch.cat([t, z], 1)).tanh().sum()

        return torch.func.grad(energy)(z) / 4


class Signal(Callback):
    """Sends a signal during a step, to one rank or to the process that started it."""

    def __init__(self, step: int, name: str = "SIGTERM", rank: int = 0, to_parent: bool = False):
        self.step, self.number, self.rank = step, signal.Signals[name], rank
        self.target = os.getppid if to_parent else os.getpid

    def on_train_batch_start(self, trainer, *_):
        if (trainer.global_step + 1, trainer.global_rank) == (self.step, self.rank):
            os.kill(self.target(), self.number)


class Poison(Callback):
    """Makes a weight NaN after a step, on one rank."""

    def __init__(self, step: int, rank: int = 0):
        self.step, self.rank = step, rank

    def on_train_batch_end(self, trainer, task, *_):
        if (trainer.global_step, trainer.global_rank) == (self.step, self.rank):
            next(task.parameters()).data.fill_(torch.nan)


class Watch(Callback):
    """Saves what each rank saw to NAME-RANK.pt, in the working directory or in the run's."""

    def __init__(self, name: str, in_run: bool = False):
        self.name, self.in_run, self.seen = name, in_run, {"rates": [], "checks": []}

    def on_train_batch_start(self, trainer, task, batch, index):
        self.seen.setdefault("rows", batch.data)

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.seen.setdefault("gradient", torch.cat([p.grad.flatten() for p in task.parameters()]))
        self.seen["rates"].append(optimizer.param_groups[0]["lr"])

    def on_validation_end(self, trainer, task):
        self.seen["checks"].append(trainer.global_step)

    def on_train_end(self, trainer, task):
        self.seen |= {"weights": task.model.state_dict(), "compiled": task.solver.compile}
        folder = trainer.callbacks[-1].folder.path if self.in_run else Path()
        torch.save(self.seen, folder / f"{self.name}-{trainer.global_rank}.pt")


class Scores(Callback):
    """Dictates each step's validation score, on the first rank and on the others."""

    def __init__(self, first: list[float], others: list[float]):
        self.first, self.others = first, others

    def on_validation_end(self, trainer, task):
        scores = self.first if trainer.is_global_zero else self.others
        task.scores[task.monitor] = scores[trainer.global_step - 1]


class NoFigures(Callback):
    """Spares a run in another process the seconds that drawing takes."""

    def on_test_end(self, trainer, task):
        task.figures = lambda data: {}


class FastClock(Callback):
    """Makes time run ten times as fast on every rank but the first."""

    def on_fit_start(self, trainer, task):
        if not trainer.is_global_zero:
            monotonic = time.monotonic
            time.monotonic = lambda: 10 * monotonic()


class Slider(Problem):
    def __init__(self, mass: float = 1.0):
        super().__init__(start=[1.0], controls=1, target=[0.0])
        self.mass = mass

    def dynamics(self, t, z, u):
        return u / self.mass


class Regulator(Slider):
    price = 400

    def state_cost(self, t, z):
        return self.price / 2 * z[:, 0] ** 2

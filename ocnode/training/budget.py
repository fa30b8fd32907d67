"""How long a run trains, and when it is validated."""

import re
import time
from bisect import bisect_right
from dataclasses import asdict
from datetime import timedelta
from math import ceil, inf
from sys import maxsize
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from ocnode.errors import OcnodeError, notify
from ocnode.training.schedule import Stalls
from ocnode.training.stopping import Signals

Duration = str | timedelta | dict[str, int]

# Fractions of the budget. They crowd at the start, where small data sets begin to overfit.
CHECKS = (0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
CHECK_STRIDE = 25  # steps; fewer change too little to be worth a check
TRAINING_PER_CHECK = 9  # under a time limit, validation takes at most about a tenth of it

_NUMBER = r"\d+(?:\.\d+)?"
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds(duration: Duration, key: str) -> float:
    """Read 90s, 2m, 1h30m, HH:MM:SS, or Lightning's DD:HH:MM:SS, timedelta or dictionary."""
    if isinstance(duration, dict) and duration.keys() <= {"days", "hours", "minutes", "seconds"}:
        duration = timedelta(**duration)
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, dict):
        total = 0
    elif re.fullmatch(f"({_NUMBER}[dhms])+", duration):
        total = sum(float(n) * _UNITS[u] for n, u in re.findall(f"({_NUMBER})(.)", duration))
    elif re.fullmatch(rf"(\d+:){{2,3}}{_NUMBER}", duration):
        parts = zip(reversed(duration.split(":")), reversed(_UNITS.values()), strict=False)
        total = sum(float(n) * unit for n, unit in parts)
    else:
        total = 0
    if total <= 0:
        raise OcnodeError(f"{key}={duration} is not a duration. Write 90s, 2m, 1h30m or 01:30:00.")
    return total


class Budget(Callback):
    """Ends training at the first limit reached, and asks for validation on the way and at the end.

    All ranks follow one clock, and so decide alike. Its arguments are the Trainer's keys of the
    same names. `default_steps` and `default_epochs` apply when they set no limit.
    """

    def __init__(
        self,
        default_steps: int | None = None,
        max_steps: int = -1,
        max_epochs: int | None = None,
        max_time: Duration | None = None,
        val_check_interval: float | Duration | None = None,
        check_val_every_n_epoch: int | None = None,
        default_epochs: int | None = None,
    ) -> None:
        self.max_steps = _limit(max_steps, "trainer.max_steps")
        self.max_epochs = _limit(max_epochs, "trainer.max_epochs")
        self.max_seconds = inf if max_time is None else seconds(max_time, "trainer.max_time")
        if min(self.max_steps, self.max_epochs, self.max_seconds) == inf:
            self.max_steps = _limit(default_steps, "default_steps")
            self.max_epochs = _limit(default_epochs, "default_epochs")
            if self.max_steps == inf:
                raise OcnodeError("Give trainer.max_steps, trainer.max_epochs or trainer.max_time.")
        self.check_epochs = _limit(check_val_every_n_epoch, "trainer.check_val_every_n_epoch")
        self.check_batches = self.check_seconds = inf
        if isinstance(val_check_interval, str | timedelta | dict):
            self.check_seconds = seconds(val_check_interval, "trainer.val_check_interval")
        elif isinstance(val_check_interval, float) and 0 < val_check_interval <= 1:
            self.check_epochs = val_check_interval
        else:
            self.check_batches = _limit(val_check_interval, "trainer.val_check_interval")

        self.step = self.checked_step = 0  # now, and at the latest validation
        self.elapsed = 0.0  # seconds of training, in all sittings, on the clock of rank 0
        self.start_up = 0.0  # the first step's seconds, mostly compilation: not scheduled
        self.overran = False  # whether time ran out in a validation before the last
        self.stalls = Stalls()
        self.stepped = False  # whether the latest batch ended a step, or only added gradients
        self.checking = False  # whether validation follows it
        self.signals, self.signal = Signals(), 0  # of this process, and as all ranks know it

    @property
    def used(self) -> float:
        """The fraction of the budget that is spent."""
        return min(max(self.step / self.max_steps, self._used_time), 1.0)

    @property
    def _used_time(self) -> float:
        if self.elapsed >= self.max_seconds:
            return 1.0
        return (self.elapsed - self.start_up) / (self.max_seconds - self.start_up)

    def agree(self, trainer: Trainer) -> tuple[float, int]:
        """The time on rank 0, and a signal that any rank has received. All ranks must call it."""
        clock = time.monotonic() - self._origin if trainer.is_global_zero else 0.0
        if trainer.world_size == 1:
            return clock, self.signals.received
        device = trainer.strategy.root_device
        own = torch.tensor([clock, self.signals.received], dtype=torch.float64, device=device)
        clock, signal = trainer.strategy.reduce(own, reduce_op="max").tolist()
        return clock, int(signal)

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.max_seconds /= 1 + task.closing_effort * trainer.enable_validation
        accumulate = trainer.accumulate_grad_batches
        self.epoch_steps = ceil(trainer.num_training_batches / accumulate)
        self.max_steps = min(self.max_steps, self.max_epochs * self.epoch_steps)
        if self.max_steps < inf:
            trainer.fit_loop.epoch_loop.max_steps = int(self.max_steps)
        every = min(self.check_epochs * self.epoch_steps, self.check_batches / accumulate)
        self.check_steps = inf if every == inf else max(int(every), 1)

        self._origin = time.monotonic() - self.elapsed
        self._checked_at, self._check_cost = self.elapsed, 0.0
        self._marks = self._passed_marks()
        trainer.should_stop = (self.used == 1 and not self.overran) or self._has_stalled(task)
        # On resuming at an epoch's end, Lightning closes the epoch only if it expects validation.
        trainer.val_check_batch = 1

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        elapsed, self.signal = self.agree(trainer)
        self.stepped = stepped = trainer.global_step > self.step
        if self.checking:
            self._check_cost, self._checked_at = elapsed - self._checked_at, elapsed
        self.step, self.elapsed = trainer.global_step, elapsed
        if stepped and self.step == 1:
            self.start_up = elapsed
        trainer.should_stop |= stepped and self.used == 1
        due = stepped and (trainer.should_stop or self._check_is_due())
        self.checking = due and trainer.enable_validation
        if self.checking:
            self._checked_at = elapsed
        trainer.val_check_batch = 1 if self.checking else maxsize

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            was_spent = self.used == 1
            self.checked_step, self.elapsed = self.step, self.agree(trainer)[0]
            self.overran = self.used == 1 and not was_spent
            self.stalls.observe(task.agreed_score(task.scores), task.schedule)
            trainer.should_stop |= self._has_stalled(task)

    def _has_stalled(self, task: Any) -> bool:
        if stalled := self.stalls.count == task.schedule.stalls:
            notify(
                f"Training ended at step {self.step}, at stall {self.stalls.count} of "
                f"{task.monitor} (model.schedule.stalls). To train on, start a run with init_from."
            )
        return stalled

    def _check_is_due(self) -> bool:
        marks = self._passed_marks()
        since = self.elapsed - self._checked_at
        hurried = self.max_seconds < inf and since < TRAINING_PER_CHECK * self._check_cost
        hurried |= self.max_seconds - self.elapsed < 3 * self._check_cost  # the last one is near
        if marks == self._marks or (hurried and self._automatic):
            return False
        self._marks = marks
        return True

    @property
    def _automatic(self) -> bool:
        return self.check_steps == self.check_seconds == inf

    def _passed_marks(self) -> float:
        if self._automatic:
            by_steps = (self.step - self.step % CHECK_STRIDE) / self.max_steps
            return bisect_right(CHECKS, max(by_steps, self._used_time))
        return self.step // self.check_steps + self.elapsed // self.check_seconds

    def state_dict(self) -> dict[str, Any]:
        clock = {"step": self.step, "elapsed": self.elapsed, "start_up": self.start_up}
        checks = {"checked_step": self.checked_step, "overran": self.overran}
        return clock | checks | {"stalls": asdict(self.stalls)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.elapsed, self.start_up = state["step"], state["elapsed"], state["start_up"]
        self.stalls = Stalls(**state.get("stalls", {}))
        self.checked_step, self.overran = state.get("checked_step", 0), state.get("overran", False)


def _limit(value: float | None, key: str) -> float:
    if value is None or value == -1:
        return inf
    if value < 1:
        raise OcnodeError(f"{key} must be at least 1, not {value}.")
    return value

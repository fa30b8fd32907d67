"""What a fit of the base may spend of a run's budget."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Protocol

LEAST_OPERATIONS = 4e9  # about a third of a second, which is enough for small tables
INTERIM = 0.12  # the most effort on the base for all validations before the last
HEAD_START = 0.25  # the share of its time after which a flow that trails the mixture gives way


class Progress(Protocol):
    """How far the training of the fields has come, as in `Budget`."""

    step: int
    checked_step: int
    elapsed: float
    max_seconds: float

    @property
    def used(self) -> float: ...


@dataclass(frozen=True)
class Allowance:
    """The limits of one fit. Without one in seconds no clock decides, so that runs repeat.

    Attributes:
        reserve: The seconds that it may take in all, if the mixture wins without the flow.
    """

    operations: float = inf
    seconds: float = inf
    reserve: float = 0.0

    @classmethod
    def share_of(
        cls, run: Progress, effort: float, per_step: float, upkeep: float, may_give_way: bool
    ) -> Allowance:
        """That of a validation: in seconds under a time limit, and otherwise in operations.

        Arguments:
            effort: What the last fit may cost, as a multiple of training.
            per_step: The operations of a training step.
            upkeep: The seconds that this validation needs besides.
            may_give_way: Whether the reserve may be all the time that is left.
        """
        is_last, recent = run.used == 1, 1 - run.checked_step / max(run.step, 1)
        share = effort if is_last else min(effort, INTERIM) * recent
        if run.max_seconds == inf:
            return cls(operations=share * (run.step * per_step))
        left = (1 + effort) * run.max_seconds - run.elapsed - upkeep
        gives_way = may_give_way and HEAD_START <= run.used < 1
        seconds = min(share * run.elapsed - upkeep * is_last, left)
        return cls(seconds=seconds, reserve=(left - upkeep) * gives_way)


class Account:
    """What a fit has spent of its allowance. `is_ended` says that it must stop at once."""

    def __init__(self, allowance: Allowance, is_ended: Callable[[], bool]) -> None:
        self.allowance, self.is_ended, self.seconds = allowance, is_ended, allowance.seconds
        self.spent, self.start, self.first_paid = 0.0, time.monotonic(), 0.0

    def pays(self, operations: float) -> bool:
        """Whether these further operations fit in. If so, they count as spent."""
        total = self.spent + operations
        now = time.monotonic()
        self.first_paid = self.first_paid or now
        foreseen = now - self.start + (now - self.first_paid) * operations / (self.spent or total)
        fits = total <= self.allowance.operations and foreseen <= self.seconds
        if fits := (fits and not self.is_ended()) or total <= LEAST_OPERATIONS:
            self.spent = total
        return fits

    def open_reserve(self) -> None:
        self.seconds = max(self.seconds, self.allowance.reserve)

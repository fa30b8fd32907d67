"""The learning rate over a run."""

from dataclasses import dataclass, field
from math import inf

from ocnode.errors import OcnodeError


@dataclass
class Schedule:
    """A linear warm-up, a plateau and a linear decay, over the run's budget.

    Args:
        warmup: The fraction of the budget in which the learning rate rises.
        decay: The closing fraction of the budget in which it falls. 0 keeps it constant.
        floor: The last learning rate, as a fraction of the highest.
        stairs: Equal parts of the budget, from each to the next of which the rate drops.
        factor: The size of such a drop.
        drops: Fractions of the budget at which it also drops.
        patience: More validations in a row than this, without a new best, are a stall, at which
            the rate also drops. Unset, nothing stalls.
        stalls: The stall at which training ends. Unset, it goes on.
        cumulative: Whether to count on past a stall, so that the nth takes more than n × patience.
        margin: A validation within this share of the best does not count towards a stall.
    """

    warmup: float = 0.02
    decay: float = 0.7
    floor: float = 0.0
    stairs: int = 1
    factor: float = 0.1
    drops: list[float] = field(default_factory=list)
    patience: int | None = None
    stalls: int | None = None
    cumulative: bool = False
    margin: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("stairs", 1), ("patience", 0), ("stalls", 1)):
            if (value := getattr(self, name)) is not None and value < least:
                raise OcnodeError(f"model.schedule.{name} must be at least {least}, not {value}.")
        for name in ("warmup", "decay", "floor", "factor", "drops", "margin"):
            value = getattr(self, name)
            if not all(0 <= share <= 1 for share in (value if name == "drops" else [value])):
                raise OcnodeError(f"model.schedule.{name} must be from 0 to 1, not {value}.")
        if self.stalls and self.patience is None:
            raise OcnodeError(
                "model.schedule.stalls needs model.schedule.patience. Set both, or both to null."
            )

    def __call__(self, used: float, stalls: int = 0) -> float:
        """The learning rate's factor when the fraction `used` of the budget is spent."""
        rise = max(used / self.warmup, 0.01) if self.warmup else 1.0
        fall = (1 - used) / self.decay if self.decay else 1.0
        drops = min(int(used * self.stairs), self.stairs - 1) + stalls
        drops += sum(used >= share for share in self.drops)
        return min(rise, self.floor + (1 - self.floor) * fall, 1.0) * self.factor**drops


@dataclass
class Stalls:
    """How often validation has stalled, by a schedule's patience."""

    count: int = 0
    best: float = inf
    waited: int = 0  # validations without a new best

    def observe(self, score: float, schedule: Schedule) -> None:
        """Take in a validation score, of which less is better."""
        if schedule.patience is None:
            return
        if score < self.best:
            self.best, self.waited = score, 0
        elif not score < self.best + schedule.margin * abs(self.best):
            self.waited += 1
        if self.waited > schedule.patience * (self.count + 1 if schedule.cumulative else 1):
            self.count += 1
            self.waited = self.waited if schedule.cumulative else 0

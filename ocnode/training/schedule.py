"""The learning rate over a run."""

from dataclasses import dataclass, field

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
    """

    warmup: float = 0.02
    decay: float = 0.7
    floor: float = 0.0
    stairs: int = 1
    factor: float = 0.1
    drops: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.stairs < 1:
            raise OcnodeError(f"model.schedule.stairs must be at least 1, not {self.stairs}.")
        for name, value in vars(self).items():
            shares = value if name == "drops" else [value]
            if name != "stairs" and not all(0 <= share <= 1 for share in shares):
                raise OcnodeError(f"model.schedule.{name} must be from 0 to 1, not {value}.")

    def __call__(self, used: float) -> float:
        """The learning rate's factor when the fraction `used` of the budget is spent."""
        rise = max(used / self.warmup, 0.01) if self.warmup else 1.0
        fall = (1 - used) / self.decay if self.decay else 1.0
        drops = min(int(used * self.stairs), self.stairs - 1)
        drops += sum(used >= share for share in self.drops)
        return min(rise, self.floor + (1 - self.floor) * fall, 1.0) * self.factor**drops

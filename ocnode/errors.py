"""Messages for users."""

import logging


class OcnodeError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy."""


class NonFiniteError(OcnodeError):
    """A state or a loss became infinite or NaN."""


class SolveError(NonFiniteError):
    """A solve could not go on: it blew up, its step vanished, or it ran out of steps.

    Attributes:
        fault, remedy: The message before and after the place, for a caller that has better names.
        time: Where it stopped, on the clock of the sample at fault.
        sample: That sample's index: among the times if each has its own, else on the first axis.
    """

    def __init__(self, fault: str, remedy: str, time: float, sample: int | None) -> None:
        super().__init__(fault, remedy, time, sample)
        self.fault, self.remedy, self.time, self.sample = fault, remedy, time, sample

    def __str__(self) -> str:
        where = "" if self.sample is None else f" (index {self.sample})"
        return f"{self.fault} at t = {self.time:.6g}{where}. {self.remedy}"


def notify(message: str) -> None:
    """Tell the user about something that was left out, assumed or done another way."""
    logging.getLogger("ocnode").warning(message)

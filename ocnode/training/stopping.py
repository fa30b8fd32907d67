"""Ending a run in good order on every rank."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ocnode.errors import NonFiniteError, OcnodeError


class Stopped(OcnodeError):
    """Raised on every rank at once, so that only the first need report it."""

    status = 1


class Diverged(Stopped, NonFiniteError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(
            f"The {what} became non-finite by step {step}; no such weights were saved. "
            "Try a lower model.optimizer.lr or more model.steps."
        )


def unsolved(fault: str, step: int) -> str:
    """The message for a run that has diverged so far that its equation cannot be solved."""
    return (
        f"Training diverged at step {step}; no such weights were saved. {fault} "
        "If earlier steps went well, try a lower model.optimizer.lr."
    )


class Interrupted(Stopped):
    def __init__(self, number: int, detail: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name} {detail}")
        self.status = 128 + number


@contextmanager
def interruptible() -> Iterator[None]:
    """Give back the Ctrl-C that Lightning's loops turn into a silent exit with status 1."""
    try:
        yield
    except SystemExit as ending:
        if isinstance(ending.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


class Signals:
    """Notes a request to stop, for the training loop to act on between two steps."""

    received = 0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        # SLURM announces a time limit with SIGUSR1.
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        except Exception as error:
            # The signal may also have reached a compiler, or another rank that was starting.
            if self.received and not isinstance(error, OcnodeError):
                raise Interrupted(self.received, "before this step could be saved.") from error
            raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.received = number

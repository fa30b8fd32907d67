"""Shows the package's notices once, and keeps them for the run's result."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Notices(logging.Handler):
    def __init__(self, is_shown: Callable[[], bool]) -> None:
        super().__init__()
        self.is_shown = is_shown
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.messages:
            self.messages.append(message)
            if self.is_shown():
                print(f"Note: {message}", file=sys.stderr)


@contextmanager
def collected(is_shown: Callable[[], bool] = lambda: True) -> Iterator[list[str]]:
    logger, handler = logging.getLogger("ocnode"), Notices(is_shown)
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)

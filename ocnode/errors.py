"""Messages for users."""

import logging


class OcnodeError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy."""


class NonFiniteError(OcnodeError):
    """A state or a loss became infinite or NaN."""


def notify(message: str) -> None:
    """Tell the user about something that was left out, assumed or done another way."""
    logging.getLogger("ocnode").warning(message)

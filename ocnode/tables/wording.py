"""Lists in messages."""

from collections.abc import Collection
from itertools import islice


def listed(items: Collection[object], limit: int = 8) -> str:
    """The first few names or row numbers, and how many more there are."""
    shown = [f"'{item}'" if isinstance(item, str) else str(item) for item in islice(items, limit)]
    return ", ".join(shown) + (f" and {len(items) - limit} more" if len(items) > limit else "")

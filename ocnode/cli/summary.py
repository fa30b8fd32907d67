"""What a command prints at its end."""

from collections.abc import Mapping
from pathlib import Path


def shown(path: str | Path) -> Path:
    """The path as the user would type it."""
    path = Path(path)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def print_metrics(metrics: Mapping[str, float | None]) -> None:
    for name, value in metrics.items():
        print(f"  {name:22} {'not finite' if value is None else format(value, '.6g')}")

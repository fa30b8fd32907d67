"""Points of two classes in the plane, which no straight line parts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ocnode.datamodules.targets import TargetTable
from ocnode.errors import OcnodeError

MAX_POINTS = 10_000_000

# The radius and angle of a point of class 0 or 1, at a share of the way along its curve.
CURVES: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "rings": lambda label, way: (0.5 + label / 2, 2 * np.pi * way),
    "spirals": lambda label, way: (0.15 + way**0.5, np.pi * (3 * way**0.5 + label)),
}


class Cloud(TargetTable):
    """Noisy points in the columns x, y and label.

    Args:
        name: One ring inside another, or two spirals of one and a half turns.
        points: Their number, the held-out ones included.
        path: A table of points, for `test` and `predict`.
    """

    def __init__(
        self,
        name: Literal["rings", "spirals"],
        points: int = 10_000,
        path: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, target="label", classify=True, **kwargs)
        if not 1 <= points <= MAX_POINTS:
            raise OcnodeError(f"data.points must be from 1 to {MAX_POINTS:,}, not {points}.")
        self.cloud, self.points = name, points

    @property
    def file(self) -> Path:
        return super().file if self.path else Path(self.cloud)

    def fingerprint(self) -> str:
        return super().fingerprint() if self.path else f"cloud:{self.cloud}"

    def read(self) -> pd.DataFrame:
        if self.path:
            return super().read()
        rng, labels = np.random.default_rng(0), np.arange(self.points) % 2
        radius, angle = CURVES[self.cloud](labels, rng.random(self.points))
        x, y = rng.normal(radius * [np.cos(angle), np.sin(angle)], 0.06)
        return pd.DataFrame({"x": x, "y": y, "label": labels})

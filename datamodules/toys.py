"""The seven two-dimensional densities on which flows are customarily compared."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator


def _on_circle(angle: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], axis=1)


def eight_gaussians(n: int, rng: Generator) -> np.ndarray:
    centres = 4 * _on_circle(rng.integers(8, size=n) * np.pi / 4)
    return rng.normal(centres, 0.5) / 1.414


def swissroll(n: int, rng: Generator) -> np.ndarray:
    angle = 1.5 * np.pi * (1 + 2 * rng.random(n))
    return rng.normal(angle[:, None] * _on_circle(angle), 1.0) / 5


def circles(n: int, rng: Generator) -> np.ndarray:
    radius = rng.choice([1.0, 0.5], size=(n, 1))
    return 3 * rng.normal(radius * _on_circle(rng.uniform(0, 2 * np.pi, n)), 0.08)


def moons(n: int, rng: Generator) -> np.ndarray:
    upper = _on_circle(rng.uniform(0, np.pi, n))
    arcs = np.where(rng.random((n, 1)) < 0.5, upper, np.array([1.0, 0.5]) - upper)
    return 2 * rng.normal(arcs, 0.1) + np.array([-1.0, -0.2])


def pinwheel(n: int, rng: Generator) -> np.ndarray:
    radial, tangential = rng.normal(1.0, 0.3, n), rng.normal(0.0, 0.1, n)
    cos, sin = _on_circle(2 * np.pi * rng.integers(5, size=n) / 5 + np.exp(radial) / 4).T
    return 2 * np.stack([radial * cos + tangential * sin, tangential * cos - radial * sin], axis=1)


def two_spirals(n: int, rng: Generator) -> np.ndarray:
    angle = 3 * np.pi * np.sqrt(rng.random(n))
    arm = rng.random((n, 2)) / 2 + angle[:, None] * _on_circle(angle) * np.array([-1.0, 1.0])
    return rng.normal(rng.choice([-1.0, 1.0], size=(n, 1)) * arm / 3, 0.1)


def checkerboard(n: int, rng: Generator) -> np.ndarray:
    across = rng.uniform(-2, 2, n)
    up = rng.random(n) - 2 * rng.integers(2, size=n) + np.floor(across) % 2
    return 2 * np.stack([across, up], axis=1)


TOYS: dict[str, Callable[[int, Generator], np.ndarray]] = {
    "8gaussians": eight_gaussians,
    "swissroll": swissroll,
    "circles": circles,
    "moons": moons,
    "pinwheel": pinwheel,
    "2spirals": two_spirals,
    "checkerboard": checkerboard,
}

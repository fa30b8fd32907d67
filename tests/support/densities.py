"""Miniatures of the benchmarks for densities, in their own layouts."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_photographs(folder, train=11, test=2):
    """Noise, upright and on its side."""
    rng = np.random.default_rng(0)
    for part, count in (("train", train), ("test", test)):
        Path(folder, "images", part).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(256, size=(24, 16, 3) if number % 2 else (16, 24, 3), dtype="u1")
            Image.fromarray(pixels).save(Path(folder, "images", part, f"{number:02}.jpg"))


WRITERS = {"photographs": write_photographs}

"""Hides what Lightning says that does not apply to these runs, and nothing else."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

ADVICE = (
    ".* does not have many workers",  # data in memory is fastest without any
    "The number of training batches .* is smaller than the logging",  # we log across epochs
    "GPU available but not used",  # the user chose the CPU, or the GPU lacks float64
    "The `srun` command is available",  # without it, the first rank starts the others
    "The ``compute`` method of metric .* was called before",  # on a rank without samples
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
)
# These announce devices, ranks and products.
LOGGERS = ("pytorch.utilities.rank_zero", "fabric.utilities", "pytorch.accelerators")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    for name in LOGGERS:
        logging.getLogger(f"lightning.{name}").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in ADVICE:
            warnings.filterwarnings("ignore", message)
        yield

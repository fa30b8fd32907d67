"""What Lightning, logging and data loading add to a training step.

Blocks of steps within `ocnode fit`, with its progress bar, metrics.csv and offline W&B, alternate
with blocks of a bare loop over one prepared batch. Further arguments go to `ocnode fit`.
"""

import io
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from typing import ClassVar

import torch
from lightning.pytorch import Callback

from ocnode.cli import main

BLOCK, BLOCKS = 50, 5  # a block holds one log
CASES = {
    "tiny model": (
        "method=otflow",
        "model.field.width=8",
        "model.field.depth=1",
        "model.steps=1",
        "data.batch_size=16",
    ),
    "width 32": ("method=otflow", "model.field.width=32", "model.steps=3", "data.batch_size=512"),
    "the preset's model": (),
}


class Stopwatch(Callback):
    pairs: ClassVar[list[tuple[float, float]]] = []

    def on_train_batch_start(self, trainer, task, batch, index):
        if trainer.global_step % BLOCK:
            return
        if trainer.global_step > BLOCK:
            framed = (time.perf_counter() - self.since) / BLOCK
            self.pairs.append((self.bare(trainer, task, batch), framed))
        self.since = time.perf_counter()

    def bare(self, trainer, task, batch):
        (optimizer,), start = trainer.optimizers, time.perf_counter()
        for _ in range(BLOCK):
            optimizer.zero_grad()
            task.objective(batch)["loss"].backward()
            torch.nn.utils.clip_grad_norm_(task.parameters(), trainer.gradient_clip_val)
            optimizer.step()
        return (time.perf_counter() - start) / BLOCK


class Terminal(io.StringIO):
    def isatty(self):
        return True


def measure(keys):
    """Median milliseconds of a bare step, and of what the framework adds to it."""
    Stopwatch.pairs.clear()
    steps = f"trainer.max_steps={BLOCK * (BLOCKS + 1) + 1}"
    fit = ["fit", "--preset=moons", steps, "trainer.limit_val_batches=0", "data.rows=100", *keys]
    screen = Terminal()
    with tempfile.TemporaryDirectory() as run, redirect_stdout(screen), redirect_stderr(screen):
        status = main([*fit, f"run_dir={run}", "trainer.callbacks=__main__.Stopwatch"])
    if status:
        sys.exit(screen.getvalue())
    return (
        1e3 * statistics.median(bare for bare, _ in Stopwatch.pairs),
        1e3 * statistics.median(framed - bare for bare, framed in Stopwatch.pairs),
    )


if __name__ == "__main__":
    print("| Case | Bare step, ms | Added, ms | Added |\n|---|---|---|---|")
    for name, keys in CASES.items():
        bare, added = measure([*keys, *sys.argv[1:]])
        print(f"| {name} | {bare:.2f} | {added:.2f} | {added / bare:.0%} |")

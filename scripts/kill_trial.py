"""Kills runs with SIGKILL at random moments, and checks that each resumes to the same weights.

The runs save after every step, so that many kills land in the middle of a write. Arguments that
this script does not know, such as trainer=ddp_cpu, go to `ocnode fit`.
"""

import argparse
import os
import random
import runpy
import shutil
import signal
import sys
import tempfile
import time
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from ocnode import checkpoint
from ocnode.tasks.density import DensityTask

# Imported once, for all the runs that are forked from this process.
PRELOADED = ("ocnode.cli.fit", "ocnode.datamodules.toy", "hydra", "pytorch_optimizer", "wandb")
KEYS = (
    *("--preset=moons", "model.field.width=8", "model.field.depth=1", "model.steps=2"),
    *("model.compile=false", "data.batch_size=32", "data.rows=100", "checkpoint_every=0.0001s"),
)


def fit(run: Path, keys: list[str]) -> None:
    os.setsid()  # one group for the run, its other ranks and its workers
    log = os.open(run.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    DensityTask.figures = lambda *_: {}  # or most kills would land in the drawing
    sys.argv[1:] = ["fit", *KEYS, *keys, f"run_dir={run}"]
    runpy.run_module("ocnode", run_name="__main__", alter_sys=True)


def start(run: Path, keys: list[str]) -> BaseProcess:
    process = get_context("fork").Process(target=fit, args=(run, keys))
    process.start()
    return process


def succeeds(process: BaseProcess) -> bool:
    process.join()
    return process.exitcode == 0


def wait_for(path: Path, process: BaseProcess) -> float:
    while not path.exists() and process.is_alive():
        time.sleep(0.002)
    return time.monotonic()


def same_weights(first: Path, second: Path) -> bool:
    a, b = (checkpoint.weights(checkpoint.read(path)) for path in (first, second))
    return all(torch.equal(a[name], b[name]) for name in a)


def kill_after(delay: float, run: Path, keys: list[str]) -> bool:
    """Whether the run was still going when its moment came."""
    process = start(run, keys)
    wait_for(run, process)
    time.sleep(delay)
    if process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(run.with_suffix(".log").read_text())
    return process.exitcode != 0


def resumes(run: Path, reference: Path, keys: list[str]) -> bool:
    if not succeeds(start(run, keys)):
        print(run.with_suffix(".log").read_text(), file=sys.stderr)
        return False
    return all(same_weights(run / name, reference / name) for name in ("last.ckpt", "best.ckpt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options, keys = parser.parse_known_args()
    keys.append(f"trainer.max_steps={options.steps}")
    for name in PRELOADED:
        import_module(name)
    moments, passed = random.Random(options.seed), 0

    with tempfile.TemporaryDirectory() as folder:
        reference = Path(folder, "reference")
        process = start(reference, keys)
        created = wait_for(reference, process)
        if not succeeds(process):
            sys.exit(reference.with_suffix(".log").read_text())
        span = time.monotonic() - created

        print("| Trial | Killed after, s | Step saved | Resumed to identical weights |")
        print("|---|---|---|---|")
        for number in range(1, options.trials + 1):
            run = Path(folder, str(number))
            while not kill_after(delay := moments.uniform(0, span), run, keys):
                shutil.rmtree(run)
            last = run / "last.ckpt"
            step = checkpoint.read(last)["global_step"] if last.exists() else "none"
            same = resumes(run, reference, keys)
            passed += same
            print(f"| {number} | {delay:.2f} | {step} | {'yes' if same else 'NO'} |", flush=True)
    print(f"\n{passed} of {options.trials} runs resumed to identical weights.")
    sys.exit(passed < options.trials)


if __name__ == "__main__":
    main()

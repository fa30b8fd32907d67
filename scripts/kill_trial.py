"""Kills runs with SIGKILL at random moments, and checks that each resumes to the same weights.

The runs save after every step, so that many kills land in the middle of a write. Arguments that
this script does not know, such as trainer=ddp_cpu, go to `ocnode fit`.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from ocnode import checkpoint

KEYS = (
    *("--preset=moons", "model.field.width=8", "model.steps=2", "model.compile=false"),
    *("data.batch_size=32", "data.rows=100", "checkpoint_every=0.0001s"),
)


def start(run: Path, keys: list[str]) -> subprocess.Popen:
    command = [sys.executable, "-m", "ocnode", "fit", *KEYS, *keys, f"run_dir={run}"]
    with run.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def wait_for(path: Path, process: subprocess.Popen) -> float:
    while not path.exists() and process.poll() is None:
        time.sleep(0.002)
    return time.monotonic()


def same_weights(first: Path, second: Path) -> bool:
    a, b = (checkpoint.weights(checkpoint.read(path)) for path in (first, second))
    return all(torch.equal(a[name], b[name]) for name in a)


def trial(run: Path, reference: Path, delay: float, keys: list[str]) -> tuple[str, bool]:
    """The step that the kill left, and whether the run then ended as the reference did."""
    process = start(run, keys)
    wait_for(run, process)
    time.sleep(delay)
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    last = run / "last.ckpt"
    step = str(checkpoint.read(last)["global_step"]) if last.exists() else "none"
    if start(run, keys).wait():
        print(run.with_suffix(".log").read_text(), file=sys.stderr)
        return step, False
    return step, all(same_weights(run / n, reference / n) for n in ("last.ckpt", "best.ckpt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options, keys = parser.parse_known_args()
    keys.append(f"trainer.max_steps={options.steps}")
    moments, passed = random.Random(options.seed), 0

    with tempfile.TemporaryDirectory() as folder:
        reference = Path(folder, "reference")
        process = start(reference, keys)
        created = wait_for(reference, process)
        span = wait_for(reference / "figures", process) - created
        if process.wait():
            sys.exit(reference.with_suffix(".log").read_text())

        print("| Trial | Killed after, s | Step saved | Resumed to identical weights |")
        print("|---|---|---|---|")
        for number in range(1, options.trials + 1):
            delay = moments.uniform(0, span)
            step, same = trial(Path(folder, str(number)), reference, delay, keys)
            passed += same
            print(f"| {number} | {delay:.2f} | {step} | {'yes' if same else 'NO'} |", flush=True)
    print(f"\n{passed} of {options.trials} runs resumed to identical weights.")
    sys.exit(passed < options.trials)


if __name__ == "__main__":
    main()

"""Time each task's commands and methods, on a small input and on one ten times as large.

    python scripts/interface_speed.py [--only table] [--steps 50] [--out DIR]

Each measurement has a forked process, in which PyTorch and Lightning are imported already.
Start-up is timed apart. Memory is the peak above that of the process at its start. Linux only.
"""

import argparse
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from benchmark import megabytes
from interface_inputs import SIZES, Case
from lightning.pytorch import Callback
from reporting import markdown

import ocnode
import ocnode.cli.fit
from ocnode.cli import main as command

Row = dict[str, float]


class Phases(Callback):
    """Notes when a fit passes from one kind of work to the next."""

    def __init__(self) -> None:
        self.start, self.times = time.perf_counter(), defaultdict(list)

    def mark(self, name: str, *_: object) -> None:
        self.times[name].append(time.perf_counter())

    def durations(self) -> Row:
        def spans(name: str) -> list[float]:
            pairs = zip(self.times[f"{name}_start"], self.times[f"{name}_end"], strict=True)
            return [end - start for start, end in pairs]

        return {
            "before step 1": self.times["train_batch_start"][0] - self.start,
            "a step": statistics.median(spans("train_batch")),
            "a validation": statistics.mean(spans("validation")),
            "its test": sum(spans("test")),
            "figures": time.perf_counter() - self.times["test_end"][-1],
        }


def run(*words: str) -> Row:
    phases = Phases()
    for hook in (
        f"{x}_{y}" for x in ("train_batch", "validation", "test") for y in ("start", "end")
    ):
        setattr(phases, f"on_{hook}", partial(phases.mark, hook))
    # Unlike trainer.callbacks, this leaves no class in the run's config.
    target = "lightning.pytorch.LightningModule.configure_callbacks"
    with patch(target, lambda _: [phases]), redirect_stdout(sys.stderr):
        if status := command(list(words)):
            raise SystemExit(status)
    return phases.durations() if words[0] == "fit" else {}


def measured(work: Callable[[], Row | None]) -> Row:
    """Seconds, megabytes and whatever `work` returns."""

    def report() -> None:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        idle, start = megabytes("cpu", "VmRSS"), time.perf_counter()
        found = work() or {}
        peak = megabytes("cpu", "VmHWM") - idle
        queue.put({"s": time.perf_counter() - start, "MB": round(peak)} | found)

    context = multiprocessing.get_context("fork")
    queue, process = context.SimpleQueue(), context.Process(target=report)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)
    return queue.get()


def commands(preset: str, case: Case, folder: Path, steps: int) -> dict[str, Row]:
    keys = [*case.keys, f"trainer.max_steps={steps}", "wandb.mode=disabled"]
    rows = {"fit": measured(partial(run, "fit", "--preset", preset, *keys, f"run_dir={folder}"))}
    others = {"validate": [], "test": [], "check": [], **case.commands}
    if case.new:
        others["predict"] = [f"data.path={case.new}", "--out", str(folder.with_name("out.csv"))]
    for name, words in others.items():
        rows[name] = measured(partial(run, name, "--run", str(folder), *words))
    return rows


def method(folder: Path, call: Callable, n: int, repeats: int) -> Row:
    def timed(work: Callable, *arguments: object) -> float:
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    load, model = timed(ocnode.load, folder), ocnode.load(folder)
    return {"s": min(timed(call, model, n) for _ in range(repeats)), "load": load}


def start_up() -> Row:
    programs = {
        "import torch": "import torch",
        "import ocnode": "import ocnode",
        "ocnode presets": "from ocnode.cli import main; main(['presets'])",
        "ocnode fit --print_config": (
            "from ocnode.cli import main; main('fit --preset moons --print_config'.split())"
        ),
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    return {
        name: measured(lambda code=code: run([sys.executable, "-c", code]) and None)["s"]
        for name, code in programs.items()
    }


def show(rows: dict[str, Row]) -> None:
    table = pd.DataFrame(rows).T.map(lambda x: "" if pd.isna(x) else float(f"{x:.3g}"))
    print(markdown(table.reset_index(names="")), end="\n\n", flush=True)


def main() -> None:
    tasks = {task.__name__: task for task in SIZES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("runs/interface-speed"))
    options = parser.parse_args()

    show({"start-up, s": start_up()})
    for name in options.only:
        rows = {}
        for size in (SIZES[tasks[name]], 10 * SIZES[tasks[name]]):
            shutil.rmtree(folder := options.out / f"{name}-{size}", ignore_errors=True)
            folder.mkdir(parents=True)
            case, run_dir = tasks[name](folder, size), folder / "run"
            found = commands(name, case, run_dir, options.steps)
            rows |= {f"{name} of {size:,}: {key}": row for key, row in found.items()}
        for key, (call, most) in case.calls.items():
            for n, repeats in (1, 5), (most // 10, 1), (most, 1):
                rows[f"{key} {n:,}"] = measured(partial(method, run_dir, call, n, repeats))
        show(rows)


if __name__ == "__main__":
    main()

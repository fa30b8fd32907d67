"""Time each task's commands and methods, on a small input and on one ten times as large.

    python scripts/interface_speed.py [--only table] [--out DIR]

The inputs are random. Times are the processor's, without the imports. A fit takes 50 steps, so the
rest of it is reading, validation, the test and figures.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from reporting import markdown

import ocnode
from ocnode.cli import main as command

RNG = np.random.default_rng(0)
Inputs = tuple[list[str], Path, dict[str, Callable]]  # keys, new data, and calls of (model, n)


def table(folder: Path, size: int) -> Inputs:
    calls = {"predict": lambda model, n: model.predict(torch.rand(n, 9))}
    keys = [f"data.path={_rows(folder / 'rows.csv', size)}", "data.target=x0"]
    return keys, _rows(folder / "new.csv", size), calls


def density(folder: Path, size: int) -> Inputs:
    calls = {
        "log_prob": lambda model, n: model.log_prob(torch.rand(n, 10)),
        "sample": lambda model, n: model.sample(n),
    }
    keys = [f"data.path={_rows(folder / 'rows.csv', size)}", "model.bypass=false"]
    return keys, _rows(folder / "new.csv", size), calls


def series(folder: Path, size: int) -> Inputs:
    t = np.arange(size) / 10
    frame = pd.DataFrame({"t": t, "a": np.sin(t), "b": np.cos(t)})
    frame.to_csv(file := folder / "rows.csv", index=False)
    calls = {"simulate": lambda model, n: model.simulate(t[:2], torch.rand(n, 2))}
    return [f"data.path={file}", "data.time=t"], file, calls


def images(folder: Path, size: int) -> Inputs:
    for at in range(size):
        (place := folder / "pictures" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(RNG.integers(256, size=(48, 48, 3), dtype=np.uint8)).save(
            place / f"{at}.png"
        )
    calls = {"predict_proba": lambda model, n: model.predict_proba(torch.rand(n, *model.shape))}
    return [f"data.path={folder / 'pictures'}"], folder / "pictures", calls


def agents(folder: Path, size: int) -> Inputs:
    angles = 2 * np.pi * np.arange(size) / size
    starts = size * np.stack([np.cos(angles), np.sin(angles)], 1)
    scene = f"starts: {starts.tolist()}\ntargets: {(-starts).tolist()}\nradius: 0.4"
    (folder / "scene.yaml").write_text(scene)
    np.save(folder / "starts.npy", starts.reshape(1, -1).repeat(100, 0))
    calls = {"control": lambda model, n: model.control(0.0, model.problem.sample(n))}
    return (
        [f"data.path={folder / 'scene.yaml'}", "model.gap_starts=0"],
        folder / "starts.npy",
        calls,
    )


# The small input's size, and the rows of the longest call.
TASKS = {
    table: (20_000, 1_000_000),
    density: (20_000, 1_000_000),
    series: (2_000, 1_000_000),
    images: (300, 10_000),
    agents: (2, 100_000),
}


def _rows(file: Path, size: int) -> Path:
    rows = RNG.gamma(3, size=(size, 10)).cumsum(1)
    pd.DataFrame(rows).add_prefix("x").to_csv(file, index=False, float_format="%.6f")
    return file


def seconds(work: Callable, *arguments: object) -> float:
    start = time.process_time()
    with redirect_stdout(sys.stderr), torch.set_grad_enabled(work is command):
        status = work(*arguments)
    if work is command and status:
        raise SystemExit(status)
    return round(time.process_time() - start, 4)


def measure(task: Callable, size: int, folder: Path) -> dict:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (keys, new, calls), run, most = task(folder, size), folder / "run", TASKS[task][1]
    fit = ["--preset", task.__name__, *keys, "trainer.max_steps=50", "wandb.mode=disabled"]
    commands = {
        "fit": [*fit, f"run_dir={run}"],
        "test": ["--run", str(run)],
        "predict": ["--run", str(run), f"data.path={new}", "--out", str(folder / "out.csv")],
    }
    times = {name: seconds(command, [name, *words]) for name, words in commands.items()}
    times["load"], model = seconds(ocnode.load, run), ocnode.load(run)
    for name, call in calls.items():
        times[f"{name}, 1 row"] = min(seconds(call, model, 1) for _ in range(3))
        times[f"{name}, {most:,} rows"] = seconds(call, model, most)
    return times


def main() -> None:
    names = {task.__name__: task for task in TASKS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=Path("runs/interface-speed"))
    options = parser.parse_args()
    import ocnode.cli.fit  # noqa: F401

    for name in options.only:
        sizes = TASKS[task := names[name]][0] * np.array([1, 10])
        times = {n: measure(task, int(n), options.out / f"{name}-{n}") for n in sizes}
        print(markdown(pd.DataFrame(times).reset_index(names=name)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

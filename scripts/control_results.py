"""Train the control presets, and print their cost, time, safety and exported latency as a table.

    python scripts/control_results.py runs/control [--only corridor swap2] [--seeds 0 1 2]

A name may also be a scene's YAML file. Time is that of the whole `ocnode fit` command; the first
run of a preset fills the compile cache. Run it again to add to the folder: nothing is done twice.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import torch
from onnxruntime import InferenceSession, SessionOptions

import ocnode
from ocnode.control import Controller, OpenLoop
from ocnode.control.evaluation import Outcomes, clear_starts
from ocnode.control.export import export
from ocnode.memory import keep_freed_memory

SOLVED_STARTS = {"corridor": 300, "swap2": 100, "swap12": 12, "quadcopter": 32, "swarm50": 2}
CLEAR_STARTS = 10_000


def fit(name: str, seed: int, run: Path) -> float:
    if not (clock := run.with_suffix(".seconds")).exists():
        preset = ["agents", f"data.path={name}"] if name.endswith(".yaml") else [name]
        command = [sys.executable, "-m", "ocnode", "fit", "--preset", *preset, f"seed={seed}"]
        start = time.perf_counter()
        subprocess.run([*command, f"run_dir={run}"], check=True, stdout=sys.stderr)
        clock.write_text(str(time.perf_counter() - start))
    return float(clock.read_text())


def microseconds(model: Controller, path: Path) -> float:
    """The median time of one exported control for one state, on one thread."""
    export(model, path)
    options = SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(path, options)
    inputs = {"t": np.array(0.5, np.float32), "z": model.problem.start[None].numpy()}
    return 1e6 * statistics.median(
        timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=3000)
    )


def scores(name: str, run: Path, optima: Path) -> dict[str, float]:
    if not (saved := run.with_suffix(".json")).exists():
        model = ocnode.load(run)
        problem = model.problem
        drawn = problem.sample(2 * CLEAR_STARTS, torch.Generator().manual_seed(2027))
        starts = clear_starts(problem, drawn)[:CLEAR_STARTS]
        solved = torch.cat([problem.start[None], starts[: SOLVED_STARTS.get(name, 2)]])
        if not optima.exists():
            guesses = 8 if len(problem.radii) <= 16 else 2
            plan = OpenLoop(guesses=guesses, tolerance=1e-5).solve(problem, solved)
            torch.save(plan.cost.where(plan.feasible, torch.nan), optima)
        best, ours = torch.load(optima), model.simulate(solved).cost
        outcomes = Outcomes(model, model.safe)
        outcomes.update(model, starts)
        values = outcomes.compute() | {
            "nominal": ours[0],
            "optimum": best[0],
            "gap": ours[1:].mean() / best[1:].mean() - 1,
            "starts": len(starts),
            "latency": microseconds(model, run.with_suffix(".onnx")),
        }
        saved.write_text(json.dumps({key: float(value) for key, value in values.items()}))
    return json.loads(saved.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=SOLVED_STARTS, metavar="NAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    keep_freed_memory()
    print(
        "| Problem | Seed | Fit, s | Cost at x₀ | Solver's | Mean cost | Gap | Hits "
        "| Worst distance | ONNX, µs |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    for name in options.only:
        stem = options.folder / Path(name).stem
        for seed in options.seeds:
            run = Path(f"{stem}-{seed}")
            seconds, s = fit(name, seed, run), scores(name, run, stem.with_suffix(".optima"))
            print(
                f"| {stem.name} | {seed} | {seconds:.0f} | {s['nominal']:.6g} | {s['optimum']:.6g} "
                f"| {s['cost']:.6g} | {s['gap']:.1%} | {s['hit_rate'] * s['starts']:.0f} of "
                f"{s['starts']:.0f} | {s['worst_distance']:.2g} | {s['latency']:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

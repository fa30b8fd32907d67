"""The studies of the thesis's chapter 6. Each prints a table, and saves it with a figure in --out.

    python scripts/control_studies.py shocks --run runs/corridor           figure 6.3, table 6.3
    python scripts/control_studies.py suboptimality --run runs/corridor    figure 6.5
    python scripts/control_studies.py penalisers [key=value ...]           figure 6.2
    python scripts/control_studies.py dimension [key=value ...]            figure 6.8

The last two train, and pass their keys on to `ocnode fit`. Run again, they keep finished runs.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import ocnode
from ocnode.control import Controller, Corridor, OpenLoop
from ocnode.control.evaluation import clear_starts
from ocnode.control.figures import positions, trajectories
from ocnode.errors import OcnodeError

SHOCK_TIME = 0.1
SHOCKS = {"none": [0, 0, 0, 0], "minor": [-0.2, -0.7, 0, -0.6], "major": [-1.4, -1, -5.2, -2.8]}
BETAS = ("hjb_weight", "final_weight", "gradient_weight")
PENALISERS = {  # which of BETAS stay on, and the weight decay
    "none": ((), 0),
    "weight decay": ((), 1e-3),
    "HJt": (BETAS[:1], 0),
    "HJt + HJfin": (BETAS[:2], 0),
    "HJt + HJgrad": (BETAS[::2], 0),
    "all three": (BETAS, 0),
}
SOLVER = OpenLoop(tolerance=1e-5)

Study = tuple[pd.DataFrame, Figure]


def corridor(options: argparse.Namespace) -> Controller:
    if not options.run or not isinstance(
        getattr(model := ocnode.load(options.run), "problem", 0), Corridor
    ):
        raise OcnodeError("This study needs --run with a run of corridor or thesis/corridor.")
    return model


def fit(preset: str, run: Path, *keys: str) -> Path:
    command = [sys.executable, "-m", "ocnode", "fit", "--preset", preset, f"run_dir={run}", *keys]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return run


def shocks(options: argparse.Namespace) -> Study:
    """The cost from the shock onwards, beside that of planning anew."""
    model, jumps = corridor(options), torch.tensor(list(SHOCKS.values()))
    problem = model.problem
    starts = problem.start.expand(len(jumps), -1)
    shocked = model.simulate(starts, end=SHOCK_TIME).states[:, -1] + jumps
    after, plan = model.simulate(shocked, SHOCK_TIME), SOLVER.solve(problem, shocked, SHOCK_TIME)
    columns = {"size": jumps.norm(dim=1), "controller": after.cost, "open loop": plan.cost}
    table = pd.DataFrame({"shock": list(SHOCKS), **columns, "clearance": after.clearance})
    whole = model.simulate(starts.flip(0), shocks={SHOCK_TIME: jumps.flip(0)})
    paths = positions(problem, whole.times.numpy(), whole.states.numpy())
    return table, trajectories(problem, paths, "After the major shock, in bold, the minor and none")


def suboptimality(options: argparse.Namespace) -> Study:
    """On spheres around x₀, with 95% intervals from 10,000 resamplings (appendix B)."""
    model, rows, generator = corridor(options), [], torch.Generator().manual_seed(0)
    problem = model.problem
    for size in options.sizes:
        directions = torch.randn(options.starts, 4, generator=generator)
        starts = clear_starts(
            problem, problem.start + size * directions / directions.norm(dim=1, keepdim=True)
        )
        run, best = model.simulate(starts), SOLVER.solve(problem, starts).cost
        draws = torch.randint(len(starts), (10_000, len(starts)), generator=generator)
        row = {"size": size}
        for name, values in {
            "suboptimality": run.cost / best - 1,
            "hits": run.clearance < 0,
        }.items():
            low, high = np.percentile(100 * values.double()[draws].mean(1), [2.5, 97.5])
            row |= {
                name: 100 * values.double().mean().item(),
                f"{name} low": low,
                f"{name} high": high,
            }
        rows.append(row)
    table, figure = pd.DataFrame(rows), Figure(figsize=(9, 3.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("suboptimality", "hits"), strict=True):
        axes.plot("size", name, "o-", data=table)
        axes.fill_between("size", f"{name} low", f"{name} high", alpha=0.3, data=table)
        axes.set(xlabel="‖ξ‖", ylabel=f"{name}, %")
    return table, figure


def penalisers(options: argparse.Namespace) -> Study:
    """`thesis/corridor` with each choice of penalisers, as the mean over seeds."""
    rows, figure = [], Figure(figsize=(10, 4), layout="constrained")
    panels = dict(zip(("val/cost", "val/distance"), figure.subplots(1, 2), strict=True))
    for number, (name, (kept, decay)) in enumerate(PENALISERS.items()):
        keys = [f"model.loss.{beta}=0" for beta in BETAS if beta not in kept]
        keys += [f"model.optimizer.weight_decay={decay}", *options.keys]
        runs = [
            fit(
                "thesis/corridor",
                options.out / f"penalisers/{number}-{seed}",
                f"seed={seed}",
                *keys,
            )
            for seed in range(options.seeds)
        ]
        logs = pd.concat(pd.read_csv(run / "metrics.csv") for run in runs)
        curves = logs.groupby("step")[list(panels)].mean().dropna()
        for key, axes in panels.items():
            axes.semilogy(curves[key], label=name)
            axes.set(xlabel="step", ylabel=key)
        rows.append({"penalisers": name, **curves.iloc[-1]})
    panels["val/cost"].legend()
    return pd.DataFrame(rows), figure


def dimension(options: argparse.Namespace) -> Study:
    """For 2 to 6 pairs of `swap12`, the narrowest potential within 10% of the optimum at x₀."""
    rows = []
    for pairs in options.pairs:
        for width in options.widths:
            keys = f"data.problem.pairs={pairs}", f"model.field.width={width}", *options.keys
            run = options.out / f"dimension/{pairs}-{width}"
            model = ocnode.load(fit("thesis/swap12", run, *keys))
            start = model.problem.start[None]
            excess = (
                model.simulate(start).cost / SOLVER.solve(model.problem, start).cost - 1
            ).item()
            if excess <= 0.1:
                break
        size = sum(weight.numel() for weight in model.parameters())
        row = {"dimension": 4 * pairs, "width": width, "parameters": size}
        rows.append(row | {"suboptimality": 100 * excess, "reached": excess <= 0.1})
    table, figure = pd.DataFrame(rows), Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot("dimension", "parameters", "o-", data=table[table.reached], label="within 10%")
    axes.plot("dimension", "parameters", "x", data=table[~table.reached], label="widest tried")
    axes.set(xlabel="dimension", ylabel="parameters")
    axes.legend()
    return table, figure


def main(arguments: list[str] | None = None) -> None:
    studies = {study.__name__: study for study in (shocks, suboptimality, penalisers, dimension)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("keys", nargs="*", metavar="key=value")
    parser.add_argument("--run", help="a trained corridor")
    parser.add_argument("--out", type=Path, default=Path("runs/studies"))
    parser.add_argument("--starts", type=int, default=1000, help="on each sphere")
    parser.add_argument("--sizes", type=float, nargs="+", default=np.arange(1, 11) / 2, help="‖ξ‖")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pairs", type=int, nargs="+", default=range(2, 7))
    parser.add_argument("--widths", type=int, nargs="+", default=[4, 8, 12, 16, 24, 32, 48, 64])
    options = parser.parse_intermixed_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        table, figure = studies[options.study](options)
    except OcnodeError as error:
        parser.error(str(error))
    table.to_csv(options.out / f"{options.study}.csv", index=False)
    figure.savefig(options.out / f"{options.study}.png")
    print(table.to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    main()

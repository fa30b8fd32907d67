"""Chapter 3's comparison of discretise-optimise with optimise-discretise, over ten seeds.

    python scripts/spiral_study.py runs/spiral [--seeds 10] [key=value ...]

It prints a table, and draws convergence.png (figures 3.2, 3.5) and extrapolation.png (3.4). Run it
again to go on where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from fitting import fit
from matplotlib.figure import Figure

import ocnode
from ocnode.datamodules.benchmarks import spiral

APPROACHES = {"DO": "thesis/spiral", "OD": "thesis/spiral_adjoint"}
COLOURS = {"DO": "tab:blue", "OD": "tab:red"}


def history(run: Path) -> pd.DataFrame:
    return pd.read_csv(run / "metrics.csv").dropna(subset="train/loss").set_index("step")


def panels(count: int) -> tuple[Figure, np.ndarray]:
    columns = min(count, 5)
    rows = -(-count // columns)
    figure = Figure(figsize=(3.4 * columns, 3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, sharey=True).ravel()[:count]


def draw(folder: Path, seeds: int) -> None:
    (convergence, losses), (extrapolation, courses) = panels(seeds), panels(seeds)
    times = np.linspace(0, 6, 120)
    truth = spiral(times)
    for seed, (left, right) in enumerate(zip(losses, courses, strict=True)):
        right.plot(times, truth[:, 0], color="0.5", label="Truth")
        right.axvline(1.5, color="0.8")
        for name, colour in COLOURS.items():
            loss = history(run := folder / f"{name}-{seed}")["train/loss"]
            left.semilogy(loss, color=colour, lw=0.5)
            left.semilogy(loss.cummin(), color=colour, lw=2, label=name)
            states = ocnode.load(run / "last.ckpt").simulate(times, truth[:1])
            right.plot(times, states[0, :, 0], color=colour, lw=1, label=name)
        left.set(title=f"Seed {seed}", xlabel="Iteration")
        right.set(title=f"Seed {seed}", xlabel="t", ylim=(-3, 3))
    losses[0].set_ylabel("Sum of squares")
    courses[0].set_ylabel("y₁")
    losses[0].legend()
    courses[0].legend()
    convergence.savefig(folder / "convergence.png")
    extrapolation.savefig(folder / "extrapolation.png")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    options, keys = parser.parse_known_args(arguments)
    keys = ["trainer.log_every_n_steps=1", "trainer.val_check_interval=100", *keys]
    print("| Seed | Approach | Best loss | Iterations to the worse best | ms each | Field calls |")
    print("|--:|---|--:|--:|--:|--:|")
    for seed in range(options.seeds):
        runs = {name: options.folder / f"{name}-{seed}" for name in APPROACHES}
        for name, preset in APPROACHES.items():
            fit(runs[name], preset, f"seed={seed}", *keys)
        histories = {name: history(run) for name, run in runs.items()}
        shared = max(log["train/loss"].min() for log in histories.values())
        for name, log in histories.items():
            print(
                f"| {seed} | {name} | {log['train/loss'].min():.3g} "
                f"| {(log['train/loss'] <= shared).idxmax()} "
                f"| {1e3 * log['seconds'].diff().median():.1f} "
                f"| {log['train/evaluations'].mean():.0f} |",
                flush=True,
            )
    draw(options.folder, options.seeds)


if __name__ == "__main__":
    main()

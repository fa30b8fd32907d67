"""Print the reference solvers' errors and times, at their defaults, as tables.

    python scripts/reference_results.py [--only pontryagin grid car] [--runs runs/car]

`car` trains `--preset car` with three seeds, and scores it against the optimum in closed form.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from fitting import fit
from reporting import markdown
from torch import Tensor

import ocnode
from ocnode.control import (
    Agents,
    Bilinear,
    Brachistochrone,
    Car,
    DynamicProgramming,
    LinearFuelCar,
    Pontryagin,
    Problem,
    Quadcopter,
)

Row = dict[str, object]
STARTS = 100


class Pendulum(Problem):
    """The swing-up of docs/control.md."""

    def __init__(self) -> None:
        super().__init__([0, 0], 1, [math.pi, 0], horizon=2, terminal_weight=100, bounds=(-8, 8))

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return torch.cat([z[:, 1:], u - 9.81 * z[:, :1].sin()], 1)


class TripleIntegrator(Problem):
    def __init__(self) -> None:
        super().__init__([1, 0, 0], 1, [0, 0, 0], start_std=0.3)

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return torch.cat([z[:, 1:], u], 1)


def starts(problem: Problem, count: int) -> Tensor:
    """x₀, and others around it."""
    others = problem.sample(count - 1, torch.Generator().manual_seed(2027))
    return torch.cat([problem.start[None], others]).double()


def closed_form(problem: Problem, z: Tensor) -> Tensor | None:
    """V(0, z)."""
    if isinstance(problem, Car):
        return (-2 if isinstance(problem, LinearFuelCar) else -19 / 6) - z[:, 0] - 3 * z[:, 1]
    return (z / z.sign().exp())[:, 0] if isinstance(problem, Bilinear) else None


def pontryagin() -> Iterator[Row]:
    def cycloid(t: Tensor) -> Tensor:
        return torch.stack([math.pi * t - (math.pi * t).sin(), 1 - (math.pi * t).cos()], 1)

    errors = {
        Car: lambda x: x.controls[0, :, 0] - (3 - x.times).clamp(max=1),
        LinearFuelCar: lambda x: x.controls[0, :, 0] - (x.times < 2).double(),
        Brachistochrone: lambda x: x.states[0] ** torch.tensor([1, 2]) - cycloid(x.times),
    }
    for kind in (*errors, Bilinear, Pendulum, Quadcopter):
        problem, row = kind(), {"Problem": kind.__name__}
        many = 10 if kind is Quadcopter else STARTS
        for column, count in {"One start, s": 1, "All, s": many}.items():
            z, began = starts(problem, count), time.process_time()
            found = Pontryagin().solve(problem, z)
            row[column] = round(time.process_time() - began, 1)
        exact = closed_form(problem, z)
        yield row | {
            "Solved": f"{found.converged.sum()} of {many}",
            "Cost at x₀": f"{found.cost[0]:.8g}",
            "Cost's error": "" if exact is None else f"{(found.cost - exact).abs().max():.0e}",
            "Curve's error": f"{errors[kind](found).abs().max():.0e}" if kind in errors else "",
        }


def grid() -> Iterator[Row]:
    hill = {"hill": {"center": [2, 0.3], "width": 0.5}}
    agent = Agents(starts=[0, 0], targets=[4, 0], radius=0.2, obstacles=[hill])
    for problem in (Bilinear(), Car(), LinearFuelCar(), agent, Pendulum(), TripleIntegrator()):
        z, began = starts(problem, STARTS), time.process_time()
        value = DynamicProgramming().solve(problem, z)
        seconds, found = time.process_time() - began, value.estimate(0, z)
        if (exact := closed_form(problem, z)) is None:
            exact = Pontryagin().solve(problem, z).cost
        errors = torch.stack([(found.value - exact).abs(), found.error])[:, found.trusted]
        worst = errors.amax(1) / exact.abs().mean()
        yield {
            "Problem": type(problem).__name__,
            "Nodes a side": value.fine.lattice.nodes,
            "Steps": len(value.fine.values) - 1,
            "Time, s": round(seconds, 1),
            "Trusted": int(found.trusted.sum()),
            "Error": f"{worst[0]:.0e}",
            "Estimated": f"{worst[1]:.0e}",
            "Underestimates": int((errors[0] > errors[1] + 1e-9).sum()),
        }


@torch.no_grad()
def car_scores(run: Path) -> Row:
    model = ocnode.load(run)
    z = starts(model.problem, 1000)
    exact, costs = closed_form(model.problem, z), model.simulate(z).cost
    gaps = (costs - exact) / exact.abs()
    return {"Cost at x₀": f"{costs[0]:.6f}", "Worst gap": f"{gaps.max():.0e}"}


def car(folder: Path) -> Iterator[Row]:
    for seed in range(3):
        fit(run := folder / str(seed), "car", f"seed={seed}")
        yield {"Seed": seed} | car_scores(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    studies = {"pontryagin": pontryagin, "grid": grid, "car": lambda: car(options.runs)}
    parser.add_argument("--only", nargs="+", choices=studies, default=studies)
    parser.add_argument("--runs", type=Path, default=Path("runs/car"))
    options = parser.parse_args()
    for name in options.only:
        print(markdown(pd.DataFrame(studies[name]())), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

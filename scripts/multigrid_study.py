"""Multigrid's cycles, time and serial work at several depths, beside backpropagation.

    python scripts/multigrid_study.py [--layers 64 256 1024]

The serial work counts one unit for a step and two for its derivative. On P devices, a batch of b
steps takes ⌈b / P⌉ times that. Communication is left out, so the device counts are lower bounds.
"""

import argparse
from math import ceil
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from flow_speed import fastest
from reporting import markdown
from torch import Tensor

from ocnode.memory import keep_freed_memory
from ocnode.nn import MLP, ControlLayers
from ocnode.numerics import Backprop, Euler, GradientMethod, Multigrid, Solver, Split
from ocnode.numerics.gradients import Stepping

WIDTH, ROWS, HORIZON, TOLERANCE = 32, 64, 4.0, 1e-8


def solved(block: ControlLayers, z: Tensor, method: GradientMethod, steps: int) -> list[Tensor]:
    """The last state, and a loss's gradient in the first one and in the weights."""
    solver = Solver(Euler(), steps, method)
    end = solver.solve(block.velocity, z, block.weights(), solver.grid(z, 0, HORIZON)).states[-1]
    first, *weights = torch.autograd.grad(end.sin().sum(), [z, *block.parameters()])
    return [end, first, torch.cat([weight.flatten() for weight in weights])]


def batches(*problem: Any) -> list[tuple[int, int]]:
    """The size of each batch of steps that is taken, and its cost for each step."""
    taken, batch = [], Stepping.batch

    def counted(stepping: Stepping, starts: Tensor, *rest: Any) -> Any:
        steps = batch(stepping, starts, *rest)
        taken.append((len(starts), 3 if steps.state.requires_grad else 1))
        return steps

    with patch.object(Stepping, "batch", counted):
        solved(*problem)
    return taken


def study(block: ControlLayers, z: Tensor, layers: int) -> list[dict]:
    exact = solved(block, z, Backprop(), layers)

    def error(method: GradientMethod) -> float:
        pairs = zip(solved(block, z, method, layers), exact, strict=True)
        return max(((x - y).abs().max() / y.abs().max()).item() for x, y in pairs)

    cycles = next(n for n in range(1, 25) if error(Multigrid(n)) < TOLERANCE)
    methods = {f"{n} cycles": Multigrid(n) for n in (cycles, 2)} | {"split": Split()}
    serial, records = fastest(lambda: solved(block, z, Backprop(), layers), "cpu", 0.5), []
    for name, method in methods.items():
        taken = batches(block, z, method, layers)
        gains = {
            devices: 3 * layers / sum(ceil(size / devices) * cost for size, cost in taken)
            for devices in range(1, layers + 1)
        }
        seconds = fastest(lambda: solved(block, z, method, layers), "cpu", 0.5)  # noqa: B023
        records.append(
            {"layers": layers, "method": name, "error": error(method), "ms": 1e3 * seconds}
            | {"backprop, ms": 1e3 * serial, "work": 1 / gains[1], "best gain": gains[layers]}
            | {"pays from": next((devices for devices in gains if gains[devices] > 1), None)}
        )
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, nargs="+", default=(64, 256, 1024))
    options = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    block = ControlLayers(WIDTH, lambda d: MLP(d, WIDTH, 1, 2.0), 3, HORIZON).double()
    z = torch.randn(ROWS, WIDTH).double().requires_grad_()
    print(markdown(pd.DataFrame([x for n in options.layers for x in study(block, z, n)])))


if __name__ == "__main__":
    main()

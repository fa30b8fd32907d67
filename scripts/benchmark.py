"""Time our training step beside the yardstick's, with peak memory, and print a table.

    python scripts/benchmark.py ../shared/yardstick.py [--device cuda] [--only swissroll]

Both sides get the published weights, shapes and Adam. Each measurement has a process of its own,
and the processes take turns, so that a slow spell of the machine falls on both. Linux only.
"""

import argparse
import importlib.util
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import torch
from published import PROBLEMS, published_controller, published_flow
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ocnode.control import HJBLoss
from ocnode.flows import OTFlowLoss
from ocnode.memory import keep_freed_memory
from ocnode.numerics import Solver

BATCHES = {
    "miniboone": 500,
    "swissroll": 4096,
    "corridor": 1024,
    "swap2": 1024,
    "swap12": 2048,
    "quadcopter": 1024,
    "swarm50": 256,
}
TRACE_SAMPLES = {"exact quadrature": 0, "sampled trace": 1}
YARDSTICK = "yardstick"


class Measurement(NamedTuple):
    seconds: float
    first_seconds: float
    megabytes: float
    flops: float


def objective(
    options: argparse.Namespace, name: str, method: str, compile: bool
) -> tuple[Callable[[], Tensor], list[Tensor]]:
    """A function that gives the loss of one batch, and the weights that it depends on."""
    source = importlib.util.spec_from_file_location(YARDSTICK, options.yardstick)
    yardstick: Any = importlib.util.module_from_spec(source)
    source.loader.exec_module(yardstick)
    with torch.device(options.device):
        spec, weights = yardstick.load(name, torch.float32)
        rows, steps = torch.randn(BATCHES[name], spec["d"]), spec["training"]["nt"]
        if name in PROBLEMS:
            rows = torch.tensor(spec["x0"]) + spec["initial_std"] * rows
    if method == YARDSTICK:
        baseline = yardstick.OBJECTIVES[spec["kind"]]
        return lambda: baseline(spec, weights, rows, steps), list(weights.values())

    keep_freed_memory()  # as `ocnode fit` does
    solver, generator = Solver(steps=steps, compile=compile), torch.Generator(options.device)
    if name in PROBLEMS:
        controller = published_controller(name, weights).to(options.device)
        penalised = HJBLoss(spec["beta_HJt"], spec["beta_HJfin"], spec["beta_HJgrad"])
        return lambda: penalised(controller, solver, rows)["loss"], list(controller.parameters())
    model = published_flow(weights, torch.float32).to(options.device)
    loss = OTFlowLoss(spec["alpha_C"], 1.0, spec["alpha_HJB"], TRACE_SAMPLES[method])
    return (
        lambda: loss(model, solver, rows, loss.noise(*rows.shape, generator))["loss"],
        list(model.parameters()),
    )


def measure(options: argparse.Namespace, name: str, method: str) -> Measurement:
    loss, weights = objective(options, name, method, not options.eager)
    optimizer = torch.optim.Adam(weights, lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    idle = megabytes(options.device, "VmRSS")
    first = timed(step, options.device)
    times: list[float] = []
    while len(times) < 3 or sum(times) < 2:
        times.append(timed(step, options.device))
    peak = megabytes(options.device, "VmHWM") - idle
    with FlopCounterMode(display=False) as counter:
        objective(options, name, method, compile=False)[0]().backward()
    return Measurement(min(times), first, peak, counter.get_total_flops())


def timed(work: Callable[[], object], device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def megabytes(device: str, key: str) -> float:
    if device != "cpu":
        return torch.get_device_module(device).max_memory_reserved() / 2**20
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def matrix_rate(device: str) -> float:
    """FLOP/s of a large float32 product: the machine's limit."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    return 2 * size**3 / min(timed(lambda: matrix @ matrix, device) for _ in range(10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("yardstick", type=Path, help="the path of yardstick.py")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=BATCHES, default=BATCHES, help="problems")
    parser.add_argument("--rounds", type=int, default=3, help="turns, of which the median counts")
    parser.add_argument("--eager", action="store_true", help="do not compile our step")
    options = parser.parse_args()
    if not options.yardstick.is_file():
        parser.error(f"{options.yardstick} was not found")

    rate = matrix_rate(options.device)
    print(
        f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads, "
        f"matrix rate {rate / 1e9:.0f} GFLOP/s\n\n"
        "| Problem (batch) | Method | Step, ms | Speed-up | Memory, MB | GFLOP | Share of matrix "
        "rate | First step, s |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for name in options.only:
        methods = ["ocnode"] if name in PROBLEMS else TRACE_SAMPLES
        rounds: dict[str, list[Measurement]] = {key: [] for key in (YARDSTICK, *methods)}
        for _ in range(options.rounds):
            for method, results in rounds.items():
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    results.append(process.submit(measure, options, name, method).result())
        baseline = statistics.median(result.seconds for result in rounds[YARDSTICK])
        for method, results in rounds.items():
            seconds, _, memory, flops = map(statistics.median, zip(*results, strict=True))
            print(
                f"| {name} ({BATCHES[name]}) | {method} | {1e3 * seconds:.0f} "
                f"| {baseline / seconds:.1f} | {memory:.0f} | {flops / 1e9:.1f} "
                f"| {flops / seconds / rate:.0%} | {results[0].first_seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

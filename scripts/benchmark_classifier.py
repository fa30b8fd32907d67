"""Time a classifier's training step beside the same network on torchdiffeq, with peak memory.

    python scripts/benchmark_classifier.py [--device cuda] [--only nodules] [--seconds 2]

The baseline has the same weights and steps, and PyTorch's own convolutions. "Tuned", it also gets
our memory layout and allocator settings. Each measurement has a process of its own. Linux only.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import torch
from benchmark import megabytes, timed
from torch import Tensor, nn
from torch.nn import functional
from torchdiffeq import odeint

from ocnode.checkpoint import build
from ocnode.classification import Classifier, FocalLoss
from ocnode.cli.presets import compose_preset
from ocnode.memory import keep_freed_memory
from ocnode.nn import ControlLayers
from ocnode.numerics import RK4, Backprop, Recompute, Solver, ThreeEighths

BATCHES = {
    "mnist": (64, 1, 28, 28),
    "thesis/cifar10": (32, 3, 32, 32),
    "nodules": (32, 1, 24, 24, 24),
    "thesis/nlst": (2, 1, 32, 32, 32),
}
METHODS = ("torchdiffeq", "torchdiffeq, tuned", "backprop", "compiled", "recompute")
KEYS = (
    "widths",
    "control_layers",
    "horizon",
    "stride",
    "normalisation",
    "scheme",
    "steps",
    "windows",
)


def network(preset: str, shape: tuple[int, ...]) -> Classifier:
    keys = compose_preset(preset)["model"]["init_args"]
    arguments = build({key: keys[key] for key in KEYS if key in keys})
    if isinstance(arguments["scheme"], RK4):
        arguments["scheme"] = ThreeEighths()  # which is torchdiffeq's rk4
    field, spacing = build(keys["field"] | {"partial": True}), 1.0 if len(shape) == 4 else None
    return Classifier("ab", shape, spacing, field, **arguments)


def plain_rate(block: ControlLayers, t: Tensor, z: Tensor) -> Tensor:
    place = float(t) / block.horizon * (len(block.layers) - 1)
    left = min(int(place), len(block.layers) - 2)
    before, after = (dict(layer.named_parameters()) for layer in block.layers[left : left + 2])
    now = {name: before[name].lerp(after[name], place - left) for name in before}
    own = {name.split(".")[1]: x for name, x in now.items() if name.startswith("normalisation.")}
    conv, transposed = (getattr(functional, f"conv{x}{z.ndim - 2}d") for x in ("", "_transpose"))
    features = conv(z, now["kernel"], now.get("inner_bias"), padding=1)
    features = torch.func.functional_call(block.layers[0].normalisation, own, features).relu()
    bias = now.get("outer_bias")
    return transposed(features, -now["kernel"], bias, padding=1)


def on_torchdiffeq(model: Classifier, images: Tensor, tuned: bool = False) -> Tensor:
    last = torch.channels_last if images.ndim == 4 else torch.channels_last_3d
    layout = last if tuned else torch.contiguous_format
    method = "rk4" if model.scheme.stages == 4 else type(model.scheme).__name__.lower()
    options = {"step_size": model.horizon / model.steps}
    span, z = images.new_tensor([0, model.horizon]), model.opening(model.scaled(images))
    for place, (block, mixer) in enumerate(zip(model.odes, model.mixers, strict=True)):
        z = (model.pool(z) if place else z).contiguous(memory_format=layout)
        z = odeint(partial(plain_rate, block), z, span, method=method, options=options)[-1]
        z = mixer(z.contiguous(memory_format=layout))
    return model.readout(z.flatten(2).mean(2))


def measure(options: argparse.Namespace, preset: str, method: str) -> tuple[float, float, float]:
    """The seconds of the fastest step, the peak megabytes, and the first step's loss."""
    torch.manual_seed(0)
    batch, *shape = BATCHES[preset]
    model = network(preset, tuple(shape)).to(options.device)
    images = torch.rand(options.batch or batch, *shape).to(options.device)
    images = images if model.spacing is None else 1600 * images - 1000  # Hounsfield units
    labels = torch.arange(len(images), device=options.device) % 2
    if method != METHODS[0]:
        keep_freed_memory()  # as `ocnode fit` does
    gradient = Recompute() if method == "recompute" else Backprop()
    solver = Solver(model.scheme, model.steps, gradient, method == "compiled")
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=1e-6), []

    def step(images: Tensor = images, solver: Solver = solver) -> None:
        optimizer.zero_grad()
        if method in METHODS[:2]:
            logits = on_torchdiffeq(model, images, tuned=method == METHODS[1])
            loss = nn.functional.cross_entropy(logits, labels)
        else:
            loss = FocalLoss(0, False, 0, 0)(model, solver, images, labels, labels)["loss"]
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

    # This loads the libraries' code.
    step(images[(..., *[slice(8)] * (images.ndim - 2))], replace(solver, compile=False))
    idle, times = megabytes(options.device, "VmRSS"), [timed(step, options.device)]
    while len(times) < 2 or sum(times[1:]) < options.seconds:
        times.append(timed(step, options.device))
    return min(times), megabytes(options.device, "VmHWM") - idle, float(losses[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=BATCHES, default=BATCHES, help="presets")
    parser.add_argument("--batch", type=int, help="in place of each network's own")
    parser.add_argument("--methods", nargs="+", choices=METHODS[1:], default=METHODS[2::2])
    parser.add_argument("--seconds", type=float, default=2, help="of timing, for each row")
    options = parser.parse_args()
    import torch._dynamo  # the optimiser would import it in every process

    print(
        f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads\n\n"
        "| Network (batch) | Method | Step, ms | Speed-up | Memory, MB | Share of memory |\n"
        "|---|---|--:|--:|--:|--:|"
    )
    for preset in options.only:
        results = []
        for method in (METHODS[0], *options.methods):
            with ProcessPoolExecutor(
                1, get_context("spawn" if options.device != "cpu" else "fork")
            ) as process:
                results.append(process.submit(measure, options, preset, method).result())
            (seconds, memory, loss), first = results[-1], results[0]
            if abs(loss - first[2]) > 1e-2 * first[2]:
                raise SystemExit(f"{preset}: {method} gives the loss {loss}, not {first[2]}.")
            print(
                f"| {preset} ({options.batch or BATCHES[preset][0]}) | {method} "
                f"| {1e3 * seconds:.0f} | {first[0] / seconds:.2f} "
                f"| {memory:.0f} | {memory / first[1]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Time FFJORD's step beside torchdiffeq, and a trained density's methods beside zuko's CNF.

    python scripts/flow_speed.py step [--device cuda]
    python scripts/flow_speed.py use --run RUN [RUN ...] [--rows 10000]

Both sides always have the same network and weights. zuko gets the loosest tolerance at which it is
as near to a reference solution as we are.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch
import torchdiffeq
from benchmark import timed
from reporting import markdown
from torch import Tensor, nn
from zuko.transforms import FreeFormJacobianTransform

import ocnode
from ocnode.flows import Density, OTFlowLoss
from ocnode.flows.scaling import standard_normal_log_prob
from ocnode.memory import keep_freed_memory
from ocnode.nn import ConcatSquash
from ocnode.numerics import Solver, ThreeEighths

# d, batch, steps and the field, as in section 5.3.1; the tables' batches are smaller than there.
NETWORKS = {
    "8gaussians": (2, 100, 10, {"width": 64, "depth": 3, "activation": "tanh"}),
    "power": (6, 1000, 10, {"width": 60, "depth": 3, "activation": "tanh"}),
    "miniboone": (43, 200, 4, {"width": 860, "depth": 2}),
}
TOLERANCES = [10 ** (-power / 2) for power in range(0, 13)]


class Probed(nn.Module):
    """The state and Hutchinson's estimate, by autograd, as torchdiffeq's users write it."""

    def __init__(self, field: nn.Module, probe: Tensor) -> None:
        super().__init__()
        self.field, self.probe = field, probe

    @torch.enable_grad()
    def forward(self, t: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        velocity = self.field(t, z := state[0].requires_grad_())
        (row,) = torch.autograd.grad(velocity, z, self.probe, create_graph=True)
        return velocity, (row * self.probe).sum(1)


def fastest(work: Callable[[], object], device: str, seconds: float = 1.5) -> float:
    times = [timed(work, device) for _ in range(2)][1:]
    while sum(times) < seconds:
        times.append(timed(work, device))
    return min(times)


def step(options: argparse.Namespace, name: str) -> list[dict]:
    d, batch, steps, sizes = NETWORKS[name]
    model = Density(list(map(str, range(d))), partial(ConcatSquash, **sizes)).to(options.device)
    x, optimizer = torch.randn(batch, d).to(options.device), torch.optim.Adam(model.parameters(), 0)
    noise = torch.rand(batch, 2 * d + 1).to(x)

    def theirs(solve: Callable) -> Tensor:
        field = Probed(model.field, (noise[:, -d:] < 0.5) * 2.0 - 1)
        state, span = (x.clone(), x.new_zeros(batch)), x.new_tensor([0, 1])
        z, change = solve(field, state, span, method="rk4", options={"step_size": 1 / steps})
        return -(standard_normal_log_prob(z[-1]) + change[-1]).mean()

    def ours(samples: int, compile: bool) -> Tensor:
        loss = OTFlowLoss(1, 0, 0, samples, 0, "rademacher")
        own = torch.cat([noise[:, : d + samples], noise[:, -d:]], 1)
        return loss(model, Solver(ThreeEighths(), steps, compile=compile), x, own)["loss"]

    def train(loss: Callable[[], Tensor]) -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    torch.compiler.reset()
    ways = {
        "torchdiffeq": partial(theirs, torchdiffeq.odeint),
        "torchdiffeq's adjoint": partial(theirs, torchdiffeq.odeint_adjoint),
        "trace at every stage": partial(ours, 0, options.compile),
        "trace at one random time": partial(ours, 1, options.compile),
    }
    torch.testing.assert_close(ways["torchdiffeq"](), ours(0, False), rtol=1e-4, atol=0)
    times = {way: fastest(partial(train, loss), options.device) for way, loss in ways.items()}
    return [
        {"network": name, "way": way, "ms": 1e3 * x, "speed-up": times["torchdiffeq"] / x}
        for way, x in times.items()
    ]


def use(options: argparse.Namespace, run: Path) -> list[dict]:
    """The flow alone: with no scaling, and the standard normal as its base."""
    trained = ocnode.load(run).to(options.device)
    model = Density(trained.columns, lambda _: trained.field).to(options.device)
    x, generator = trained.scaled(trained.sample(options.rows)), torch.Generator(options.device)

    def theirs(method: str, tolerance: float) -> Tensor:
        flow = FreeFormJacobianTransform(model.field, *x.new_tensor([0, 1]), (), *[tolerance] * 2)
        if method == "sample":
            return flow.inv(model.draw(None, x, generator.manual_seed(0)).to(x))
        z, change = flow.call_and_ladj(x)
        return standard_normal_log_prob(z) + change

    def ours(method: str, steps: int) -> Tensor:
        model.steps = steps
        is_sample = method == "sample"
        return model.sample(len(x), generator.manual_seed(0)) if is_sample else model.log_prob(x)

    records = []
    for method in ("log_prob", "sample"):
        truth = ours(method, 8 * trained.steps)
        error = (ours(method, trained.steps) - truth).abs().mean().item()
        for tolerance in TOLERANCES:
            if (their_error := (theirs(method, tolerance) - truth).abs().mean().item()) <= error:
                break
        own = fastest(partial(ours, method, trained.steps), options.device)
        other = fastest(partial(theirs, method, tolerance), options.device)
        about = {"run": run.name, "d": x.shape[1], "method": method, "steps": trained.steps}
        errors = {"error": error, "zuko's": their_error}
        records.append(about | errors | {"ms": 1e3 * own, "zuko, ms": 1e3 * other})
    return [record | {"speed-up": record["zuko, ms"] / record["ms"]} for record in records]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("step", "use"))
    parser.add_argument("--run", type=Path, nargs="+", default=[], help="unconditional densities")
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    keep_freed_memory()  # for both sides
    torch.manual_seed(0)
    measure, cases = (step, options.only) if options.what == "step" else (use, options.run)
    with torch.set_grad_enabled(options.what == "step"):
        print(markdown(pd.DataFrame([row for case in cases for row in measure(options, case)])))


if __name__ == "__main__":
    main()

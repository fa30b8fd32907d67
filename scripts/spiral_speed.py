"""Time one gradient of the spiral's loss, here and in torchdiffeq, torchode and diffrax.

    python scripts/spiral_speed.py [--sizes 1x50 1024x128] [--only ours torchdiffeq]

A size is batch x width. All take the same weights in float32, and the fixed-step methods take the
same 29 steps of four stages. Each gradient is compared with ours. Needs the `benchmark` extra.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ocnode
from ocnode.datamodules.benchmarks import spiral
from ocnode.memory import keep_freed_memory
from ocnode.numerics import Adjoint, Dopri5, ThreeEighths

TIMES = torch.linspace(0, 1.5, 30)
TRUTH = spiral(TIMES).float()[:, None]
TOLERANCES = {"rtol": 1e-7, "atol": 1e-9}  # the thesis's, and torchdiffeq's defaults

Gradient = Callable[[], np.ndarray]


class Field(nn.Module):
    """The network (3.6), as a user of any of these libraries would write it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 2))

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        return self.net(z**3)


def in_torch(solve: Callable[[], Tensor], field: Field) -> Gradient:
    weights = list(field.parameters())

    def gradient() -> np.ndarray:
        loss = (solve() - TRUTH).square().sum()
        return torch.autograd.grad(loss, weights)[0].numpy()

    return gradient


def ours(field: Field, z: Tensor, **options: object) -> Gradient:
    options = {"steps": 29, "scheme": ThreeEighths(), **options}
    return in_torch(partial(ocnode.integrate, field, z, TIMES, **options), field)


def torchdiffeq(field: Field, z: Tensor, adjoint: bool = False) -> Gradient:
    from torchdiffeq import odeint, odeint_adjoint

    solve = partial(odeint_adjoint, **TOLERANCES) if adjoint else partial(odeint, method="rk4")
    return in_torch(partial(solve, field, z, TIMES), field)


def torchode(field: Field, z: Tensor, adaptive: bool = False) -> Gradient:
    """It has no RK4, so the rule is given as a table."""
    import torchode as to
    from torchode.interpolation import LinearInterpolation
    from torchode.single_step_methods.runge_kutta import ButcherTableau, ExplicitRungeKutta

    class Rule(ExplicitRungeKutta):
        def convergence_order(self) -> int:
            return 4

        def build_interpolation(self, data: Any) -> Any:
            return LinearInterpolation(data.t0, data.dt, data.y0, data.y1)

    term, (a, b, c) = to.ODETerm(field), (ThreeEighths.a, ThreeEighths.b, ThreeEighths.c)
    if adaptive:
        method, first = to.Dopri5(term), None
        controller = to.IntegralController(atol=1e-6, rtol=1e-3, term=term)
    else:
        table = ButcherTableau.from_lists(c=[0, *c], a=[[], *map(list, a)], b=b, b_err=[0.0] * 4)
        method, controller = Rule(term, table), to.FixedStepController()
        first = torch.full((len(z),), 1.5 / 29 + 1e-8)
    solver = to.AutoDiffAdjoint(method, controller, backprop_through_step_size_control=False)
    problem = to.InitialValueProblem(y0=z, t_eval=TIMES.expand(len(z), -1))
    return in_torch(lambda: solver.solve(problem, dt0=first).ys.transpose(0, 1), field)


def diffrax(field: Field, z: Tensor) -> Gradient:
    import diffrax as dx
    import jax
    import jax.numpy as jnp

    class Rule(dx.AbstractERK):
        tableau = dx.ButcherTableau(
            a_lower=tuple(np.array(row) for row in ThreeEighths.a),
            b_sol=np.array(ThreeEighths.b),
            b_error=np.zeros(4),
            c=np.array(ThreeEighths.c),
        )
        interpolation_cls = dx.ThirdOrderHermitePolynomialInterpolation.from_k

        def order(self, terms: object) -> int:
            return 4

    times, truth, start = (jnp.asarray(x.numpy()) for x in (TIMES, TRUTH, z))
    weights = [jnp.asarray(x.detach().numpy()) for x in field.parameters()]

    @jax.jit
    @jax.grad
    def gradient(weights: list) -> object:
        solution = dx.diffeqsolve(
            dx.ODETerm(lambda t, z, w: jnp.tanh(z**3 @ w[0].T + w[1]) @ w[2].T + w[3]),
            Rule(),
            *(times[0], times[-1], None, start, weights),
            saveat=dx.SaveAt(t0=True, steps=True),
            stepsize_controller=dx.StepTo(times),
            adjoint=dx.RecursiveCheckpointAdjoint(checkpoints=29),
            max_steps=29,
        )
        return jnp.square(solution.ys - truth).sum()

    return lambda: np.asarray(gradient(weights)[0])


METHODS: dict[str, Callable[[Field, Tensor], Gradient]] = {
    "ours": partial(ours, compile=True),
    "ours, not compiled": ours,
    "ours, adjoint": partial(ours, steps=None, scheme=Dopri5(**TOLERANCES), gradient=Adjoint()),
    "torchdiffeq": torchdiffeq,
    "torchdiffeq, adjoint": partial(torchdiffeq, adjoint=True),
    "torchode": torchode,
    "diffrax": diffrax,
    "torchode, adaptive": partial(torchode, adaptive=True),
    "ours, adaptive": partial(ours, steps=None, scheme=Dopri5(rtol=1e-3, atol=1e-6)),
}


def timed(gradient: Gradient) -> float:
    start = time.perf_counter()
    gradient()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", default=["1x50", "1024x128"])
    parser.add_argument("--only", nargs="+", default=METHODS, choices=METHODS)
    options = parser.parse_args()
    keep_freed_memory()
    print("| Size | Method | First call, s | Gradient, ms | Times ours | Gradient's distance |")
    print("|---|---|--:|--:|--:|--:|")
    for size in options.sizes:
        batch, width = map(int, size.split("x"))
        torch.manual_seed(0)
        field, z = Field(width), TRUTH[0] + 0.1 * torch.randn(batch, 2) * (batch > 1)
        found = {}
        for name in options.only:
            gradient = METHODS[name](field, z)
            first, times = timed(gradient), [timed(gradient)]
            times += [timed(gradient) for _ in range(min(int(1.5 / times[0]), 200) + 1)]
            found[name] = np.median(times), gradient()
            (seconds, value), (base, exact) = found[name], next(iter(found.values()))
            print(
                f"| {size} | {name} | {first:.1f} | {1e3 * seconds:.2f} | {seconds / base:.2f} "
                f"| {np.linalg.norm(value - exact) / np.linalg.norm(exact):.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

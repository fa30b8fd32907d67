"""Dormand–Prince on the spiral (3.1), whose field costs so little that the solver's own work shows.

python scripts/adaptive_speed.py      # needs torchdiffeq and torchode
"""

import timeit
from collections.abc import Callable
from typing import Any

import torch
import torchdiffeq
import torchode
from torch import Tensor, nn

from ocnode import integrate
from ocnode.numerics import Adjoint, Dopri5

RTOL, ATOL, REPEATS = 1e-6, 1e-8, 7


class Spiral(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.matrix, self.calls = nn.Parameter(torch.tensor([[-0.1, 2.0], [-2.0, -0.1]])), 0

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        self.calls += 1
        return z**3 @ self.matrix


def with_torchode(field: Spiral, z0: Tensor, times: Tensor, adjoint: bool) -> Tensor:
    term = torchode.ODETerm(field)
    parts = torchode.Dopri5(term), torchode.IntegralController(ATOL, RTOL, term=term)
    solver = (
        torchode.JointBacksolveAdjoint(term, *parts)
        if adjoint
        else torchode.AutoDiffAdjoint(*parts)
    )
    problem = torchode.InitialValueProblem(z0, t_eval=times.expand(len(z0), -1))
    return solver.solve(problem).ys.transpose(0, 1)


def with_torchdiffeq(field: Spiral, z0: Tensor, times: Tensor, adjoint: bool) -> Tensor:
    solve = torchdiffeq.odeint_adjoint if adjoint else torchdiffeq.odeint
    return solve(field, z0, times, rtol=RTOL, atol=ATOL)


def with_ocnode(field: Spiral, z0: Tensor, times: Tensor, adjoint: bool) -> Tensor:
    gradient = Adjoint() if adjoint else None
    return integrate(field, z0, times, scheme=Dopri5(RTOL, ATOL), gradient=gradient)


def measure(solve: Callable[..., Tensor], mode: str) -> tuple[float, int, float]:
    """Seconds, calls of the field, and the largest error in the last state."""
    field, z0, times = Spiral(), torch.tensor([[2.0, 0.0]]), torch.tensor([0.0, 1.5])

    def run() -> Any:
        with torch.set_grad_enabled(mode != "solve"):
            end = solve(field, z0, times, mode == "adjoint")[-1]
            if mode != "solve":
                end.sum().backward()
        return end.detach()

    end, calls = run(), field.calls
    exact = integrate(Spiral().double(), z0.double(), times, steps=2000)[-1]
    return (
        min(timeit.repeat(run, number=1, repeat=REPEATS)),
        calls,
        (end - exact).abs().max().item(),
    )


def main() -> None:
    torch.set_num_threads(1)
    print("| Task | Library | ms | Calls | µs for each call | Error |\n|---|---|--:|--:|--:|--:|")
    for mode in ("solve", "backprop", "adjoint"):
        for solve in (with_ocnode, with_torchdiffeq, with_torchode):
            seconds, calls, error = measure(solve, mode)
            name = solve.__name__.removeprefix("with_")
            cells = f"{1e3 * seconds:.1f} | {calls} | {1e6 * seconds / calls:.0f} | {error:.0e}"
            print(f"| {mode} | {name} | {cells} |")


if __name__ == "__main__":
    main()

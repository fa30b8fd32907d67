"""The feedback that keeps to the target once the horizon has passed."""

import torch
from torch import Tensor, nn

from ocnode.control.agents import Agents
from ocnode.control.problem import Problem

PERIODS = 100  # in the horizon; the regulator is designed to be held this long
DOUBLINGS = 14


class Holding(nn.Module):
    """u = u₀ − K(z − y).

    Agents close in on their targets at a fixed rate. For other problems, u₀ best balances the
    dynamics at the target y, and K is the linear-quadratic regulator of their linearisation there.
    """

    balance: Tensor
    gain: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        if isinstance(problem, Agents):
            rate = min(0.5 / problem.control_period, 10 / problem.horizon)
            balance, gain = torch.zeros(()), torch.tensor(rate)
        else:
            balance, gain = _regulator(problem.in_float64())
        self.register_buffer("balance", balance.to(problem.start), persistent=False)
        self.register_buffer("gain", gain.to(problem.start), persistent=False)

    def forward(self, miss: Tensor) -> Tensor:
        """y − z, (n, d) → (n, a)."""
        return self.balance + miss @ self.gain.T if self.gain.ndim else miss * self.gain


def _regulator(problem: Problem) -> tuple[Tensor, Tensor]:
    y, R, h = problem.target, problem.control_weight, problem.horizon / PERIODS
    t, u, d = y.new_full((1, 1), problem.horizon), R.new_zeros(len(R)), len(y)

    def rate(z: Tensor, u: Tensor) -> Tensor:
        return problem.dynamics(t, z[None], u[None])[0]

    for _ in range(5):  # Gauss–Newton, which needs one step if the dynamics are affine
        A, B = torch.autograd.functional.jacobian(rate, (y, u))
        u = u - B.nan_to_num().pinverse() @ rate(y, u).detach()
    joint = torch.cat([torch.cat([A, B], 1), y.new_zeros(len(R), d + len(R))]).nan_to_num()
    A, B = (h * joint).matrix_exp()[:d].split([d, len(R)], dim=1)

    # The doubling algorithm for the discrete Riccati equation, with G spread over the horizon.
    eye = torch.eye(d).to(y)
    power, reach, P = (
        A,
        B @ R.inverse() @ B.T,
        (problem.terminal_weight or 1) / problem.horizon * eye,
    )
    for _ in range(DOUBLINGS):
        W = (eye + reach @ P).inverse()
        longer = power @ W @ power, reach + power @ W @ reach @ power.T, P + power.T @ P @ W @ power
        if not longer[2].abs().max() < 1e100:  # a state that no control can steady
            break
        power, reach, P = longer
    return u, torch.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)

"""Problems with solutions in closed form, numbered as in Qianxiao Li's lecture notes."""

import math

import torch
from torch import Tensor

from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError


class Car(Problem):
    """Drive far on little fuel: minimise ∫ ½ max(0, u)² dt − x(T), with x″ = u and |u| ≤ 1 (2.45).

    Args:
        horizon: T.
        start_std: The scatter of the first position and speed around 0.
    """

    def __init__(self, horizon: float = 3.0, start_std: float = 0.1) -> None:
        super().__init__(
            start=[0.0, 0.0],
            controls=1,
            start_std=start_std,
            horizon=horizon,
            bounds=(-1.0, 1.0),
            states=["position", "speed"],
        )
        self.control_names = ["acceleration"]

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return torch.cat([z[:, 1:], u], 1)

    def running_cost(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return u[:, 0].relu().square() / 2

    def terminal_cost(self, z: Tensor) -> Tensor:
        return -z[:, 0]

    def optimal_control(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        # Braking is free, so it is done in full as soon as speed has a price.
        return torch.where(p[:, 1:] > 0, -1, self.admissible(-p[:, 1:]))


class LinearFuelCar(Car):
    """The car whose fuel costs max(0, u) (exercise 2.10). It accelerates, coasts or brakes."""

    def running_cost(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return u[:, 0].relu()

    def optimal_control(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        return (p[:, 1:] < -1).to(p) - (p[:, 1:] > 0).to(p)


class Brachistochrone(Problem):
    """The ramp down which a ball, from rest, covers a distance in the least time, with g = ½.

    The depth of (2.12) is the square of the speed w. With w as the state, nothing is singular at
    rest. The unknown duration τ becomes the length of the control, on a clock from 0 to 1:

        x′ = w u₁,    w′ = u₂/2,    L = ½‖u‖²

    An optimal ‖u‖ is constant, so the cost is ½τ². The ramp is the curve (x, w²).

    Args:
        distance: How far the end is, horizontally.
        depth: How far below the start it is. Unset, any depth will do.
    """

    def __init__(self, distance: float = math.pi, depth: float | None = None) -> None:
        if depth is not None and not depth >= 0:
            raise OcnodeError(f"depth cannot be {depth}: a ball does not rise above its start.")
        super().__init__(
            start=[0.0, 0.0],
            controls=2,
            states=["x", "speed"],
            fixed_end=[distance, None if depth is None else math.sqrt(depth)],
        )
        self.control_names = ["along", "down"]

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return torch.cat([z[:, 1:] * u[:, :1], u[:, 1:] / 2], 1)


class Bilinear(Problem):
    """Minimise x(T), with x′ = xu and |u| ≤ 1 (2.88). The value function has a kink at x = 0.

    Args:
        horizon: T.
        start_std: The scatter of starts around 0.
    """

    def __init__(self, horizon: float = 1.0, start_std: float = 1.0) -> None:
        super().__init__(
            start=[0.0],
            controls=1,
            start_std=start_std,
            horizon=horizon,
            bounds=(-1.0, 1.0),
            states=["x"],
        )

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return z * u

    def running_cost(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return torch.zeros_like(z[:, 0])

    def terminal_cost(self, z: Tensor) -> Tensor:
        return z[:, 0]

    def optimal_control(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        return -(p * z).sign()

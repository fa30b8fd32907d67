"""The five problems of the thesis's chapter 6, with the costs that it charges for contact."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocnode.control.agents import Agents, squared_distance
from ocnode.control.problem import Problem
from ocnode.errors import OcnodeError


class _Published(Agents):
    """Contact costs α_Q Q + α_W W (6.3). Only an agent's centre counts against obstacles."""

    bodies = False
    obstacle_weight: ClassVar[float] = 0.0  # α_Q, on solids
    interaction_weight: ClassVar[float]  # α_W
    training_cutoff: ClassVar[float] = 2.2  # in radii

    def contact_cost(self, z: Tensor, margins: bool) -> Tensor:
        coordinates = self.coordinates(z)
        cost = self.interaction_weight * self.interaction(coordinates, margins)
        if self.obstacle_weight:
            cost = cost + self.obstacle_weight * self.intrusion(coordinates, margins).sum(0)
        return cost

    def interaction(self, coordinates: Tensor, margins: bool) -> Tensor:
        """W (6.4), with each pair counted once: (q, agents, n) → (n)."""
        radius = self.radii[0]
        cutoff = radius * (self.training_cutoff if margins else 2)
        pairs = self.get_buffer("space.incidence")[:, : math.comb(len(self.radii), 2)]
        return _Interaction.apply(coordinates, pairs, radius, cutoff)

    def intrusion(self, coordinates: Tensor, margins: bool) -> Tensor:
        """Q of the solids for each agent: (q, agents, n) → (agents, n)."""
        raise NotImplementedError


class _Interaction(torch.autograd.Function):
    """Finds the force on each agent along with W, so that nothing is stored for each pair."""

    @staticmethod
    def forward(
        ctx: Any, coordinates: Tensor, incidence: Tensor, radius: float, cutoff: float
    ) -> Tensor:
        gaps = [incidence.T @ x for x in coordinates.unbind()]
        squared = sum(gap * gap for gap in gaps[1:]) + gaps[0] * gaps[0]
        exponent = squared.clamp(max=cutoff**2) * (-0.5 / math.log(2) / radius**2)
        repulsion = torch.where(squared < cutoff**2, exponent.exp2(), 0)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(torch.stack([incidence @ (repulsion * gap) for gap in gaps]))
        ctx.radius = radius
        return repulsion.sum(0)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return ctx.saved_tensors[0] * (cotangent / -(ctx.radius**2)), None, None, None


def _gaussian(coordinates: Tensor, mean: list[float], variances: list[float]) -> Tensor:
    axes = zip(coordinates.unbind(), mean, variances, strict=True)
    exponent: Any = sum((x - centre) ** 2 / (-2 * variance) for x, centre, variance in axes)
    return exponent.clamp(min=-80).exp() / math.prod([2 * math.pi * v for v in variances]) ** 0.5


class Corridor(_Published):
    """Two agents cross through a gap between hills (6.5.2)."""

    interaction_weight = 300.0

    def __init__(self) -> None:
        shape = {"width": 0.2**0.5, "height": 1e4 / (2 * math.pi * 0.2)}
        super().__init__(
            starts=[[-2, -2], [2, -2]],
            targets=[[2, 2], [-2, 2]],
            radius=0.5,
            start_std=1,
            terminal_weight=100,
            obstacles=[{"hill": {"center": [x, 0], **shape}} for x in (-2.5, 2.5, -1.5, 1.5)],
        )


class Swap2(_Published):
    """Two agents swap places between two discs (6.5.4)."""

    obstacle_weight, interaction_weight = 1e6, 1e5
    centers: ClassVar[list[list[float]]] = [[0, 4], [0, -3.5]]

    def __init__(self) -> None:
        super().__init__(
            starts=[[-10, 0], [10, 0]],
            targets=[[10, 0], [-10, 0]],
            radius=1,
            start_std=1,
            terminal_weight=300,
            obstacles=[{"ball": {"center": center, "radius": 2}} for center in self.centers],
        )

    def intrusion(self, coordinates: Tensor, margins: bool) -> Tensor:
        nearest = torch.minimum(*(squared_distance(coordinates, at) for at in self.centers))
        if not margins:
            return (nearest < 2**2).to(nearest.dtype)
        return (nearest < 3**2) * sum(_gaussian(coordinates, at, [1, 1]) for at in self.centers)


class Swap12(_Published):
    """Pairs of agents swap places across one square (6.5.4).

    Args:
        pairs: How many of the six pairs take part.
    """

    interaction_weight = 1e5

    def __init__(self, pairs: int = 6) -> None:
        if not 1 <= pairs <= 6:
            raise OcnodeError(f"pairs must be from 1 to 6, not {pairs}.")
        swaps = [
            ([0, 0], [2, 2]),
            ([-10, 0], [10, 0]),
            ([-5, -5], [5, 5]),
            ([-6, -1], [-4, 2]),
            ([-5, 5], [5, -5]),
            ([-2, -2], [2, -2]),
        ][:pairs]
        super().__init__(
            starts=[point for pair in swaps for point in pair],
            targets=[point for pair in swaps for point in pair[::-1]],
            radius=0.5,
            start_std=1,
            terminal_weight=300,
        )


class Swarm50(_Published):
    """Fifty agents fly past two walls, which have no lower end (6.5.5)."""

    obstacle_weight, interaction_weight, training_cutoff = 1e7, 25000.0, 3.2
    walls: ClassVar[list[Any]] = [([-2, -0.5, -1e3], [2, 0.5, 7]), ([2, -1, -1e3], [4, 1, 4])]
    bumps: ClassVar[list[Any]] = [([0, 0, 2], [9, 3, 9]), ([2.5, 0, 2], [9, 3, 3])]

    def __init__(self) -> None:
        rows = [(-2, 2, 6), (-2.5, 3, 7), (-2, 4, 8)]
        upper = [[left + step, y, z] for left, y, z in rows for step in range(7)]
        upper += [[x, 3, 5] for x in (-2, -1, 1, 2)]
        targets = upper + [[x, y - 0.5, z - 3] for x, y, z in upper]
        super().__init__(
            starts=[[x, -y, 10 - z] for x, y, z in targets],
            targets=targets,
            radius=0.1,
            start_std=0.1,
            terminal_weight=900,
            obstacles=[{"box": {"lower": lower, "upper": upper}} for lower, upper in self.walls],
        )

    def intrusion(self, coordinates: Tensor, margins: bool) -> Tensor:
        margin, inside = margins * self.radii[0], torch.zeros_like(coordinates[0], dtype=torch.bool)
        for corners in self.walls:
            axes = zip(coordinates.unbind(), *corners, strict=True)
            x, y, z = ((low - margin < at) & (at < high + margin) for at, low, high in axes)
            inside = inside | (x & y & z)
        if not margins:
            return inside.to(coordinates.dtype)
        return inside * (999 + sum(_gaussian(coordinates, *bump) for bump in self.bumps))


class Quadcopter(Problem):
    """A quadcopter of unit mass, steered by thrust and three torques (6.20), (6.21)."""

    gravity = 9.81

    def __init__(self) -> None:
        pose = ["x", "y", "z", "yaw", "pitch", "roll"]
        super().__init__(
            start=[-1.5] * 3 + [0.0] * 9,
            controls=4,
            target=[2.0] * 3 + [0.0] * 9,
            control_weight=2.0,
            terminal_weight=5000,
            states=[*pose, *(f"{name}_rate" for name in pose)],
        )
        self.control_names = ["thrust", *(f"{name}_torque" for name in pose[3:])]
        self.dimension = 3
        self.constant("weight", [0, 0, self.gravity])

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return torch.cat([z[:, 6:], u[:, :1] * _axis(z) - self.get_buffer("weight"), u[:, 1:]], 1)

    def running_cost(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return 2 + (u * u).sum(1)

    def optimal_control(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        """(6.23)"""
        return torch.cat([(_axis(z) * p[:, 6:9]).sum(1, keepdim=True), p[:, 9:]], 1) / -2


def _axis(z: Tensor) -> Tensor:
    """The direction of thrust, (n, 3)."""
    angles = z[:, 3:6]
    sin_yaw, sin_pitch, sin_roll = angles.sin().split(1, dim=1)
    cos_yaw, cos_pitch, cos_roll = angles.cos().split(1, dim=1)
    lean = sin_pitch * cos_roll
    x, y = sin_yaw * sin_roll + cos_yaw * lean, sin_yaw * lean - cos_yaw * sin_roll
    return torch.cat([x, y, cos_pitch * cos_roll], 1)

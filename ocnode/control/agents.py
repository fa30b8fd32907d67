"""Agents that steer their own velocity among obstacles (6.1)–(6.4)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ocnode.control.problem import Problem, smooth_noise
from ocnode.control.roadmap import routes
from ocnode.control.safety import SafetyFilter, within_speed
from ocnode.control.scene import checked_scene
from ocnode.control.space import Solid, Space
from ocnode.errors import OcnodeError
from ocnode.numerics import RK4, Scheme

MAX_PERIODS = 10_000


class Agents(Problem):
    """dz/dt = u and L = ½‖u‖² + hills, with collisions and solids as hard constraints.

    The arguments are the keys of a scene, which docs/control.md lists.
    """

    bodies: ClassVar[bool] = True  # whether an agent's radius counts against obstacles

    hill_centers: Tensor
    hill_rates: Tensor
    hill_heights: Tensor

    def __init__(self, **keys: Any) -> None:
        scene = checked_scene(keys)
        starts, targets = (
            torch.tensor(points, dtype=torch.float64) for points in (scene.starts, scene.targets)
        )
        agents, dimension = starts.shape
        solids = {at: o.solid for at, o in enumerate(scene.obstacles, 1) if o.solid}
        radius = scene.radius or _default_radius(starts, targets, list(solids.values()))
        radii = radius if isinstance(radius, list) else [radius] * agents
        longest = max((targets - starts).norm(dim=1).max().item(), min(radii))
        space = Space(radii, dimension, list(solids.values()), self.bodies, list(solids))
        horizon = scene.horizon or 1.0
        if scene.max_speed and not scene.horizon:
            path = routes(space, None, starts[None], targets, 200, torch.Generator().manual_seed(0))
            horizon = 2 * max(longest, path.diff(dim=0).norm(dim=-1).sum(0).max().item())
            horizon /= scene.max_speed
        start_std = min(radii) / 2 if scene.start_std is None else scene.start_std
        if scene.start_std is None and space.constraints:
            room = space.least_clearance(starts.to(space.reach).view(1, 1, -1).expand(2, 1, -1))
            start_std = min(start_std, room.relu().item() / 5)
        names = [f"{axis}{agent + 1}" for agent in range(agents) for axis in "xyz"[:dimension]]
        super().__init__(
            start=starts.flatten().tolist(),
            controls=starts.numel(),
            target=targets.flatten().tolist(),
            start_std=start_std,
            horizon=horizon,
            terminal_weight=scene.terminal_weight or 1000 / horizon,
            space=space,
            states=names,
        )
        self.control_names = [f"v{name}" for name in names]
        self.speed = longest / horizon
        self.stiffness = self.speed / min(radii)
        self.max_speed, self.control_period = scene.max_speed, scene.control_period or horizon / 100
        self.hills = [o.hill for o in scene.obstacles if o.hill]
        self.constant("hill_centers", [hill.center for hill in self.hills])
        self.constant("hill_rates", [-0.5 / hill.width**2 for hill in self.hills])
        self.constant("hill_heights", [hill.height or 10 * self.speed**2 for hill in self.hills])
        extents = [max(map(abs, s.lower)) + s.rounding for s in space.solids if s.is_ball]
        extent = max([torch.cat([starts, targets]).abs().max().item(), *extents])
        self.filter = self.space and SafetyFilter(
            space, self.control_period, self.max_speed, extent
        )
        self._check()

    def _check(self) -> None:
        if not 1 <= self.horizon / self.control_period <= MAX_PERIODS:
            raise OcnodeError(
                f"control_period: the horizon of {self.horizon:g} must hold from 1 to "
                f"{MAX_PERIODS:,} periods, not periods of {self.control_period:g}."
            )
        for key, z in (("starts", self.start), ("targets", self.target)) if self.space else ():
            assert self.space is not None
            depth, constraint = (-self.space.clearance(z.expand(2, 1, -1)).flatten()).max(0)
            if depth > 1e-4 * self.space.grain:
                raise OcnodeError(
                    f"{key}: {self.space.describe(int(constraint))} overlap by {depth:.3g}. "
                    f"Move them apart, or lower the radius of {max(self.radii):g}."
                )

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return u

    def state_cost(self, t: Tensor, z: Tensor) -> Tensor:
        if not self.hills:
            return super().state_cost(t, z)
        return self.terrain(self.coordinates(z)).sum(0)

    def running_cost(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        return (u * u).sum(1) / 2 + self.state_cost(t, z)

    def optimal_control(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        return self.admissible(-p)

    def admissible(self, u: Tensor) -> Tensor:
        if self.max_speed is None:
            return u
        return within_speed(self._by_agent(u).mT, self.max_speed).mT.flatten(-2)

    def excess(self, u: Tensor) -> Tensor:
        if self.max_speed is None:
            return u[..., :0]
        return (self._by_agent(u).square().sum(-1) / self.max_speed - self.max_speed) / 2

    def distance(self, z: Tensor) -> Tensor:
        """How far the farthest agent is from its target, (n)."""
        return self._by_agent(z - self.target).norm(dim=-1).amax(-1)

    def stable_scheme(self, step: float) -> Scheme:
        return RK4()

    def rollout(
        self, scheme: Scheme, times: Tensor, z: Tensor, controls: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Every scheme is exact for a held velocity.
        path = torch.cat([z[None], z + (times.diff()[:, None, None] * controls).cumsum(0)])
        return path, self.step_costs(scheme, times, path, controls)

    def guess(self, times: Tensor, z: Tensor, vigour: Tensor, generator: torch.Generator) -> Tensor:
        def price(points: Tensor) -> Tensor:  # of a unit of length, at a fixed total time
            return (1 + 2 * self.terrain(points.T[:, None])[0] / self.speed**2).sqrt()

        starts, copies = z.unique(dim=0, return_inverse=True)
        space = self.space or Space(self.radii, self.dimension)
        ends = self._by_agent(starts), self._by_agent(self.target)
        path = routes(space, price if self.hills else None, *ends, len(times), generator)
        detours = smooth_noise(len(times), len(z), z.shape[1], generator).to(z) * vigour[:, None]
        path = (
            path.flatten(-2)[:, copies]
            + 2 * z.new_tensor(self.radii).repeat_interleave(self.dimension) * detours
        )
        return path.diff(dim=0) / times.diff()[:, None, None]

    def costates(self, u: Tensor, near: Tensor) -> Tensor:
        """A co-state for which u is optimal: at full speed, the one nearest to `near`."""
        if self.max_speed is None:
            return -u
        u, near = self._by_agent(u), self._by_agent(near)
        is_full = u.norm(dim=-1, keepdim=True) > 0.99 * self.max_speed
        surplus = (-(near * u).sum(-1, keepdim=True) / self.max_speed**2).clamp(min=1)
        return (-u * surplus.where(is_full, 1)).flatten(-2)

    def coordinates(self, z: Tensor) -> Tensor:
        """(n, d) → (q, agents, n), so that vector lanes run along the batch."""
        return self._by_agent(z).permute(2, 1, 0).contiguous()

    def terrain(self, coordinates: Tensor) -> Tensor:
        """The hills' cost for each agent, (q, agents, n) → (agents, n)."""
        hills = zip(self.hill_centers, self.hill_rates, self.hill_heights, strict=True)
        return sum(  # type: ignore[return-value]
            height * (rate * squared_distance(coordinates, center)).clamp(min=-80).exp()
            for center, rate, height in hills
        )

    def _by_agent(self, z: Tensor) -> Tensor:
        return z.unflatten(-1, (-1, self.dimension))


def squared_distance(coordinates: Tensor, point: Any) -> Tensor:
    """(q, agents, n), (q) → (agents, n)."""
    return sum((x - p) ** 2 for x, p in zip(coordinates.unbind(), point, strict=True))  # type: ignore[return-value]


def _default_radius(starts: Tensor, targets: Tensor, solids: list[Solid]) -> float:
    """A fiftieth of the scene, or less where starts or targets are close to anything."""
    points = torch.cat([starts, targets])
    sizes = [(points.amax(0) - points.amin(0)).max() / 50]
    sizes += [torch.pdist(group).min() / 4 for group in (starts, targets) if len(group) > 1]
    if solids:
        centres = Space([0.0], points.shape[1], solids).double()
        sizes.append(centres.least_clearance(points.expand(2, -1, -1)).min() / 2)
    if not (positive := [size.item() for size in sizes if size > 1e-12 * sizes[0]]):
        raise OcnodeError("radius: the scene has no size from which to choose one. Give it.")
    return min(positive)

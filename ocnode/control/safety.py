"""The filter that keeps agents apart and out of obstacles."""

import torch
from torch import Tensor, nn

from ocnode.control.geometry import TINY, away_from_box
from ocnode.control.space import Space
from ocnode.errors import OcnodeError

SWEEPS = 10
MOST_EASING = 10
BUFFER = 0.02  # of the smallest radius


class SafetyFilter(nn.Module):
    """Changes velocities as little as it takes for no clearance to fall below 0 within τ.

    Distance to a convex set is convex. So with n its gradient and v the relative velocity,

        n·v ≥ −clearance / τ

    keeps a clearance positive all through any step up to τ. Sweeps of projections aim at these
    half-spaces, with a buffer. Standing still satisfies them all, so a last scaling of the whole
    control satisfies them exactly. Where there is overlap already, it cannot deepen.

    Arguments:
        space: The constraints.
        period: τ.
        max_speed: Of each agent.
        extent: The largest coordinate, which sets how much float32 rounds a position.
    """

    response: Tensor
    members: Tensor

    def __init__(self, space: Space, period: float, max_speed: float | None, extent: float) -> None:
        super().__init__()
        self.space, self.period, self.max_speed = space, period, max_speed
        self.margin = max(1e-3 * space.grain, 16 * torch.finfo(torch.float32).eps * extent)
        if self.margin > space.grain / 10:
            raise OcnodeError(
                f"Coordinates up to {extent:g} cannot resolve a radius of {space.grain:g} in "
                "float32. Move the origin into the scene; it may span 50,000 radii."
            )
        self.buffer = BUFFER * space.grain
        self.sweeps = 1 if space.constraints == 1 else 3 if space.agents <= 2 else SWEEPS
        response = space.incidence / space.incidence.square().sum(0)
        self.register_buffer("response", response.T.contiguous(), persistent=False)
        self.register_buffer("members", self.response.sign().abs(), persistent=False)

    def forward(self, z: Tensor, u: Tensor) -> Tensor:
        """(n, d), (n, d) → (n, d)."""
        space = self.space
        away = away_from_box(space.positions(z) @ space.incidence, space.lower, space.upper)
        distance = (away * away).sum(1, keepdim=True).clamp(min=TINY).sqrt()
        normal = away / distance
        allowed = (distance - (space.reach + self.margin)).relu() / self.period
        wanted = self.buffer / self.period - allowed

        def rates(velocity: Tensor) -> Tensor:
            return (velocity @ space.incidence * normal).sum(1, keepdim=True)

        def overshoots(velocity: Tensor) -> Tensor:
            return rates(velocity) / (-TINY - allowed)

        velocity, may_look = space.positions(u), u.is_cpu and not torch.compiler.is_exporting()
        for sweep in range(self.sweeps):
            if sweep == SWEEPS // 2:
                # Sweeps are slow to settle a jam. Easing its agents spares all the others.
                excess = (overshoots(velocity) - 1).clamp(0, MOST_EASING)
                velocity = velocity / (1 + excess @ self.members)
            push = (wanted - rates(velocity)).relu()
            velocity = within_speed(velocity + (push * normal) @ self.response, self.max_speed)
            if may_look and not sweep and self.max_speed is None and not push.any():
                return u
        return (velocity / overshoots(velocity).amax(2, keepdim=True).clamp(min=1)).mT.flatten(1)


def within_speed(velocity: Tensor, max_speed: float | None) -> Tensor:
    """Slow each agent that is too fast: (..., q, agents)."""
    if max_speed is None:
        return velocity
    return velocity * (velocity.square().sum(-2, keepdim=True) / max_speed**2).clamp(min=1).rsqrt()

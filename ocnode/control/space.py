"""The hard constraints of a problem: agents keep apart, and out of solid obstacles."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ocnode.control.geometry import TINY, segment_to_box, segment_to_origin

CACHED_FLOATS = 2**18


class Solid(NamedTuple):
    """The points within `rounding` of the box from `lower` to `upper`."""

    lower: Sequence[float]
    upper: Sequence[float]
    rounding: float = 0.0

    @classmethod
    def ball(cls, center: Sequence[float], radius: float) -> Solid:
        return cls(center, center, radius)

    @property
    def is_ball(self) -> bool:
        return list(self.lower) == list(self.upper)


class Space(nn.Module):
    """Round agents among solids. The state begins with their positions, agent by agent.

    There is one constraint for each pair of agents, and for each agent and solid. All c of them
    have one form: a relative position stays further than `reach` from a box, which may be a point.

    Arguments:
        radii: One for each agent.
        dimension: q, that of an agent's position.
        solids: The obstacles.
        bodies: Whether an agent's whole body keeps out of solids, or only its centre.
        numbers: What messages call the solids, if not 1, 2, ...
    """

    incidence: Tensor  # (agents, c)
    lower: Tensor  # (q, c)
    upper: Tensor
    reach: Tensor  # (c)

    def __init__(
        self,
        radii: Sequence[float],
        dimension: int,
        solids: Sequence[Solid] = (),
        bodies: bool = True,
        numbers: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.numbers = numbers or range(1, len(solids) + 1)
        self.radii, self.dimension = list(radii), dimension
        self.solids, self.bodies = list(solids), bodies
        self.agents, self.pairs = len(radii), list(combinations(range(len(radii)), 2))
        balls_first = sorted(range(len(solids)), key=lambda at: not solids[at].is_ball)
        self.meetings = [(agent, at) for at in balls_first for agent in range(self.agents)]
        self.first_box = len(self.pairs) + self.agents * sum(solid.is_ball for solid in solids)

        shapes = [Solid.ball([0.0] * dimension, radii[i] + radii[j]) for i, j in self.pairs]
        shapes += [
            solids[at]._replace(rounding=solids[at].rounding + bodies * radii[agent])
            for agent, at in self.meetings
        ]
        incidence = torch.zeros(self.agents, len(shapes))
        incidence[[i for i, _ in self.pairs + self.meetings], range(len(shapes))] = 1
        incidence[[j for _, j in self.pairs], range(len(self.pairs))] = -1
        corners = torch.tensor([shape[:2] for shape in shapes], dtype=incidence.dtype)
        lower, upper = corners.reshape(-1, 2, dimension).permute(1, 2, 0).contiguous()
        reach = incidence.new_tensor([shape.rounding for shape in shapes])
        constants = {"incidence": incidence, "lower": lower, "upper": upper, "reach": reach}
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    @property
    def constraints(self) -> int:
        return len(self.pairs) + len(self.meetings)

    @property
    def grain(self) -> float:
        """The length against which clearances count as large or small."""
        return min([r for r in self.radii if r] or [_thickness(solid) for solid in self.solids])

    def describe(self, constraint: int) -> str:
        """Who meets whom in a constraint, counting from 1."""
        if constraint < len(self.pairs):
            return "agents {} and {}".format(*(i + 1 for i in self.pairs[constraint]))
        agent, solid = self.meetings[constraint - len(self.pairs)]
        return f"agent {agent + 1} and obstacle {self.numbers[solid]}"

    def positions(self, z: Tensor) -> Tensor:
        """(..., d) → (..., q, agents)."""
        by_agent = z[..., : self.agents * self.dimension].unflatten(-1, (self.agents, -1))
        return by_agent.mT.contiguous()  # or each product with it falls apart into one per row

    def clearance(self, path: Tensor, hold: Tensor | None = None) -> Tensor:
        """The least clearance on the straight way from each state to the next. A hit is below 0.

        Arguments:
            path: (k + 1, n, d)
            hold: The control period as a share of each step, (k). The clearance is then counted
                from where the safety filter would begin to act at the speed of that step.

        Returns:
            (k, n, c)
        """
        relative = self.positions(path) @ self.incidence
        points, boxes = slice(self.first_box), slice(self.first_box, None)
        centred = relative[..., points] - self.lower[:, points]
        distance = segment_to_origin(centred[:-1], centred[1:])
        if self.first_box < self.constraints:
            beside, bounds = relative[..., boxes], (self.lower[:, boxes], self.upper[:, boxes])
            distance = torch.cat([distance, segment_to_box(beside[:-1], beside[1:], *bounds)], -1)
        if hold is None:
            return distance - self.reach
        # A held control must not cross the tangent plane, and so passes at √(reach² + stride²).
        move = relative.diff(dim=0)
        stride = (move * move).sum(-2) * hold[:, None, None] ** 2
        return distance - (self.reach**2 + stride + TINY).sqrt()

    @torch.no_grad()
    def least_clearance(self, path: Tensor) -> Tensor:
        """The minimum of `clearance` over steps and constraints, in bounded memory: (n)."""
        rows = max(1, CACHED_FLOATS // (len(path) * self.constraints))
        return torch.cat([self.clearance(part).amin((0, 2)) for part in path.split(rows, dim=1)])


def _thickness(solid: Solid) -> float:
    sides = [high - low for low, high in zip(solid.lower, solid.upper, strict=True)]
    return min(sides) / 2 + solid.rounding

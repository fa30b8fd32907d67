"""Each agent's cheapest way around the obstacles, as if it were alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from ocnode.control.geometry import away_from_box
from ocnode.control.space import Space

WAYPOINTS = 300
SIZES = 8
TERRAIN_SAMPLES = 12


def routes(
    space: Space,
    terrain: Callable[[Tensor], Tensor] | None,
    starts: Tensor,
    targets: Tensor,
    nodes: int,
    generator: torch.Generator,
) -> Tensor:
    """Shortest paths through random waypoints, walked at an even pace.

    Arguments:
        space: The agents' radii and the solids.
        terrain: The price of a unit of length at each of (m, q) points, if it is not 1.
        starts: (n, agents, q)
        targets: (agents, q)

    Returns:
        (nodes, n, agents, q). Where no way is open, the path is the least blocked one.
    """
    sizes = sorted(set(space.radii), reverse=True)
    sizes = sizes[:: -(-len(sizes) // SIZES)]  # of many radii, each goes with the next larger
    classes = [min(size for size in sizes if size >= radius) for radius in space.radii]
    paths = starts.new_empty(nodes, *starts.shape)
    for size in sizes:
        agents = [agent for agent, own in enumerate(classes) if own == size]
        alone = Space([size], space.dimension, space.solids, space.bodies).to(starts)
        ends = starts[:, agents], targets[agents]
        paths[:, :, agents] = _paced(_corners(alone, terrain, *ends, generator), nodes)
    return paths


def _corners(
    space: Space,
    terrain: Callable[[Tensor], Tensor] | None,
    starts: Tensor,
    targets: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """The routes of agents of one radius as polylines, (n, agents, corners, q)."""
    ends = torch.cat([starts.flatten(0, 1), targets])
    points = torch.cat([targets, _waypoints(space, terrain is not None, ends, generator)])

    def prices(origins: Tensor) -> Tensor:
        pairs = torch.stack(torch.broadcast_tensors(origins[:, None], points)).flatten(1, 2)
        price = (pairs[1] - pairs[0]).norm(dim=1)
        if terrain is not None:
            shares = (torch.arange(TERRAIN_SAMPLES).to(pairs) + 0.5) / TERRAIN_SAMPLES
            price = price * sum(terrain(pairs[0].lerp(pairs[1], s)) for s in shares) / len(shares)
        if space.constraints:
            depth = (-space.least_clearance(pairs)).relu()
            price = price * (1 + 100 * (depth > 0) + 100 * depth / space.grain)
        return price.view(len(origins), -1)

    edges = prices(points).fill_diagonal_(torch.inf)
    agents = torch.arange(len(targets), device=points.device)
    to_go = edges.new_full((len(targets), len(points)), torch.inf).fill_diagonal_(0)
    onward = torch.zeros_like(to_go, dtype=torch.long) + agents[:, None]
    for _ in points:  # Bellman–Ford
        through, via = (edges + to_go[:, None]).min(2)
        if not (shorter := through < to_go).any():
            break
        to_go, onward = torch.where(shorter, through, to_go), torch.where(shorter, via, onward)

    first = torch.cat([prices(part) for part in starts.flatten(0, 1).split(256)])
    at = (first.view(*starts.shape[:2], -1) + to_go).argmin(2)
    corners = [starts, points[at]]
    while (at != agents).any():
        at = onward[agents, at]
        corners.append(points[at])
    return torch.stack(corners, dim=2)


def _waypoints(space: Space, anywhere: bool, ends: Tensor, generator: torch.Generator) -> Tensor:
    """Points just off the solids, where taut paths bend, and if asked all over the scene."""
    low, high = ends.amin(0), ends.amax(0)
    size = (high - low).max()

    def uniform(low: Tensor, high: Tensor, count: int) -> Tensor:
        return low.lerp(high, torch.rand(count, len(low), generator=generator).to(low))

    points = [uniform(low - size / 4, high + size / 4, WAYPOINTS if anywhere else 0)]
    for solid in space.solids:
        lower, upper = ends.new_tensor(solid.lower), ends.new_tensor(solid.upper)
        reach = solid.rounding + space.bodies * space.radii[0]
        # Much of a roomy box lies off the edges and corners, and so projects onto them.
        near, far = lower.clamp(low - size, high + size), upper.clamp(low - size, high + size)
        room = (far - near) + reach + space.grain
        around = uniform(near - room, far + room, max(16, WAYPOINTS // len(space.solids)))
        away = away_from_box(around, lower, upper)
        outward = torch.nn.functional.normalize(away, eps=torch.finfo(away.dtype).tiny)
        points.append(around - away + outward * (1.05 * reach + 0.1 * space.grain))
    return torch.cat(points)


def _paced(corners: Tensor, nodes: int) -> Tensor:
    """Equally spaced points along polylines, (..., corners, q) → (nodes, ..., q)."""
    legs = corners.diff(dim=-2)
    lengths = legs.norm(dim=-1)
    walked = torch.linspace(0, 1, nodes).to(legs).view(-1, *[1] * lengths.ndim)
    beyond = walked * lengths.sum(-1, keepdim=True) - (lengths.cumsum(-1) - lengths)
    done = (beyond / lengths).nan_to_num(0).clamp(0, 1)
    return corners[..., 0, :] + (done[..., None] * legs).sum(-2)

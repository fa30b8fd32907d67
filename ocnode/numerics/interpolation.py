"""States between the nodes of a solve."""

import torch
from torch import Tensor


def hermite(states: Tensor, rates: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
    """The piecewise cubic with the given states and rates at k + 1 equally spaced nodes on [0, 1].

    Arguments:
        states, rates: (k + 1, n, d)
        times: (s, n), for each of the n samples its own

    Returns:
        Its values and its derivatives in time, each (s, n, d).
    """
    steps, width = len(states) - 1, states.shape[-1]
    position = steps * times[..., None]
    left = position.floor().clamp(0, steps - 1)
    u, index = position - left, left.long().expand(-1, -1, width)
    z0, z1 = states.gather(0, index), states.gather(0, index + 1)
    v0, v1 = rates.gather(0, index), rates.gather(0, index + 1)
    chord = steps * (z1 - z0)
    square, cube = 3 * chord - 2 * v0 - v1, v0 + v1 - 2 * chord
    return z0 + u * (v0 + u * (square + u * cube)) / steps, v0 + u * (2 * square + 3 * u * cube)


def interpolate(nodes: Tensor, share: Tensor) -> Tensor:
    """The line through `nodes`, (layers, ...), at a `share` of the way from first to last."""
    return blend(nodes, hats(nodes, share))


def hats(nodes: Tensor, share: Tensor) -> Tensor:
    """The weight of each node in `interpolate`, (layers)."""
    places = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device)
    return (1 - (share.clamp(0, 1) * (len(nodes) - 1) - places).abs()).clamp(min=0)


def blend(nodes: Tensor, weights: Tensor) -> Tensor:
    """Σₖ weightsₖ nodesₖ."""
    return (weights.view(-1, *[1] * (nodes.ndim - 1)) * nodes).sum(0)

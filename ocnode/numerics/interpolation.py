"""States between the nodes of a solve."""

import torch
from torch import Tensor


def hermite(states: Tensor, rates: Tensor, times: Tensor) -> Tensor:
    """The piecewise cubic with the given states and rates at k + 1 equally spaced nodes on [0, 1].

    Arguments:
        states, rates: (k + 1, n, d)
        times: (s, n), for each of the n samples its own

    Returns:
        (s, n, d)
    """
    steps, width = len(states) - 1, states.shape[-1]
    position = steps * times[..., None]
    left = position.floor().clamp(0, steps - 1)
    u, index = position - left, left.long().expand(-1, -1, width)
    z0, z1 = states.gather(0, index), states.gather(0, index + 1)
    v0, v1 = rates.gather(0, index) / steps, rates.gather(0, index + 1) / steps
    return torch.lerp(z0, z1, u * u * (3 - 2 * u)) + u * (1 - u) * ((1 - u) * v0 - u * v1)

"""Flow matching (Lipman et al., 2023), which trains a field without solving with it."""

import torch
from torch import Tensor

from ocnode.flows.density import Density


def matching_loss(
    model: Density, rows: Tensor, size: int, share: slice, generator: torch.Generator
) -> Tensor:
    """The mean of ‖v(t, z_t) − (z₁ − z₀)‖² / d on straight paths z_t = (1 − t) z₀ + t z₁.

    z₀ is a scaled row and z₁ an independent draw from the base. The field that minimises it carries
    the one density to the other. Each link takes an equal part of every path.

    Arguments:
        rows: The `share` that this rank has of a batch of `size` rows.
    """
    d, links = len(model.columns), model.links
    uniform = torch.rand(size, d + 1, generator=generator)[share].to(rows.device)
    start = model.scaled(model.lattice.dequantise(rows, uniform[:, :d]))
    end = model.draw(model.reference, start.new_empty(size, 0), generator)[share].to(start)
    pace = (torch.cat([start[:, :-d], end], 1) - start) / len(links)
    t = uniform[:, d:].to(start)
    misses = [
        link.drift(t, start + (place + t) * pace, link.weights(with_costs=False))[0] - pace
        for place, link in enumerate(links)
    ]
    return len(links) * torch.stack(misses).square().sum((0, 2)).mean() / d

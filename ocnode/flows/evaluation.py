"""Choosing a grid on which the likelihood can be trusted."""

import math

import torch
from torch import Tensor

from ocnode.flows.density import Density

TOLERANCE = 0.01
MAX_STEPS = 512


@torch.no_grad()
def refine_grid(model: Density, rows: Tensor, start_steps: int) -> bool:
    """Double `model.steps` from `start_steps` until the rows' NLL moves by under 0.01 nats.

    A flow can learn to use the errors of its training grid, and then reports a likelihood that no
    density has. The move is the mean of each row's absolute change, so errors cannot cancel.

    Returns:
        Whether the NLL settled within `MAX_STEPS`. If not, it must not be used to pick a model.
    """
    model.steps = start_steps
    coarse, change = model.log_prob(rows), math.inf
    while not change < TOLERANCE and model.steps < max(MAX_STEPS, 2 * start_steps):
        model.steps *= 2
        fine = model.log_prob(rows)
        coarse, change = fine, (fine - coarse).abs().mean().item()
    return change < TOLERANCE

"""Choosing a grid on which the likelihood can be trusted."""

import math

from torch import Tensor

from ocnode.flows.density import Density
from ocnode.numerics.refinement import settling_factor

TOLERANCE = 0.01
MAX_STEPS = 512
GRID_ROWS = 512


def refine_grid(model: Density, rows: Tensor, start_steps: int) -> bool:
    """Double `model.steps` from `start_steps` until the rows' NLL moves by under 0.01 nats.

    A flow can learn to use the errors of its training grid, and then reports a likelihood that no
    density has.

    Returns:
        Whether the NLL settled within `MAX_STEPS`. If not, it must not be used to pick a model.
    """

    def log_prob(factor: int) -> Tensor:
        model.steps = factor * start_steps  # the last, finer grid stays
        return model.score(rows[:: -(-len(rows) // GRID_ROWS)].double())

    doublings = max(1, math.ceil(math.log2(MAX_STEPS / start_steps)))
    return settling_factor(log_prob, atol=TOLERANCE, doublings=doublings) is not None

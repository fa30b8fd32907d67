"""Choosing the density to which a flow carries the data."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ocnode.flows.density import Density
from ocnode.flows.growth import Growth
from ocnode.flows.mixture import Components, conditional_log_prob

MAX_FLOATS = 2**26
# Once so many mixtures in a row trail an earlier one by these nats per column, growth ends.
PATIENCE, OVERFITTED = 2, 0.005


def fit_reference(model: Density, train: Tensor) -> None:
    """Fit the t distribution that training aims at to the scaled rows, if there is to be one."""
    if model.base and model.reference:
        d, starts = len(model.columns), _Ends(model, train, steps=0)
        growth = Growth(lambda count: starts(count)[:, -d:], len(starts.order), d)
        model.reference.assign(parts := growth.step())
        model.base.assign(parts)


@torch.no_grad()
def fit_base(
    model: Density, train: Tensor, held_out: Tensor, is_affordable: Callable[[float], bool]
) -> None:
    """Fit growing mixtures to where the flow ends, and keep the last that held-out rows prefer.

    Arguments:
        train, held_out: Rows as `Density.rows` returns them; the second already dequantised.
        is_affordable: Whether a step may be taken that brings the operations to this total.
    """
    assert model.base and model.reference
    # The coarser of the two grids that agreed will do.
    d, ends = len(model.columns), _Ends(model, train, steps=max(model.steps // 2, 1))
    judges = model.carried(model.scaled(held_out))
    kept: Components = model.reference.components
    scores = conditional_log_prob(kept.to(judges), judges, d)
    means, spent = [], 0
    growth = Growth(ends, len(ends.order), judges.shape[1], judges.shape[1] - d)
    while growth.size <= min(model.components, growth.rows // growth.dimension):
        spent += growth.operations
        if not is_affordable(spent + growth.rows_needed * ends.operations):
            break
        found = conditional_log_prob((parts := growth.step()).to(judges), judges, d)
        gain = found - scores
        if gain.mean() > gain.std() / math.sqrt(len(gain)):
            kept, scores = parts, found
        means.append(found.mean().item())
        if len(means) > PATIENCE and max(means[-PATIENCE:]) < max(means) - OVERFITTED * d:
            break
    model.base.assign(kept)


class _Ends:
    """z(1) of the training rows, in random order, solved for when they are first asked for.

    With 0 steps, the flow is left out.
    """

    def __init__(self, model: Density, rows: Tensor, steps: int) -> None:
        self.model, self.rows, self.generator = model, rows, torch.Generator().manual_seed(0)
        self.known = model.scaled(rows[:0].to(model.scaling.mean))
        self.order = torch.randperm(len(rows), generator=self.generator)
        self.order = self.order[: MAX_FLOATS // self.known.shape[1]]
        self.steps, self.operations = steps, steps * model.scheme.stages * model.operations

    def __call__(self, count: int) -> Tensor:
        if count > len(self.known):
            rows = self.rows[self.order[len(self.known) : count]]
            states = self.model.scaled(self.model.dequantised(rows, self.generator))
            states = self.model.carried(states, steps=self.steps) if self.steps else states
            self.known = torch.cat([self.known, states])
        return self.known[:count]

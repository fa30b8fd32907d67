"""States at given times from adaptive steps that pass over them."""

from bisect import bisect_right

import torch
from torch import Tensor

from ocnode.numerics.adaptive import Attempt, EmbeddedRungeKutta, StepControl
from ocnode.numerics.schemes import Controlled
from ocnode.numerics.types import Dynamics, Wrapper

OUTPUTS_PER_STEP = 8  # at most, or a step could pass over a pulse that the outputs would show


class Dense(Controlled):
    """Solves one interval by `scheme`, and collects `states`, in blocks, at the `shares` of it.

    Within a step the state is the quartic with the step's states and rates at its ends, and its
    fourth-order value in the middle.
    """

    adaptive = True

    def __init__(self, scheme: EmbeddedRungeKutta, shares: list[float]) -> None:
        self.scheme, self.shares = scheme, shares
        self.states: list[Tensor] = []

    def stepper(self, field: Dynamics, wrap: Wrapper) -> StepControl:
        control = StepControl(self.scheme, field, wrap, self._collect)
        control.allow_for(len(self.shares))
        control.fewest = len(self.shares) / OUTPUTS_PER_STEP
        return control

    def _collect(
        self, before: float, after: float, h: Tensor, z: Tensor, rate: Tensor, trial: Attempt
    ) -> None:
        inside = self.shares[bisect_right(self.shares, before) : bisect_right(self.shares, after)]
        if not inside:
            return
        assert trial.halfway is not None
        weights = [_quartic((share - before) / (after - before)) for share in inside]
        terms = torch.stack([trial.state - z, h * rate, h * trial.last[0], trial.halfway]).to(z)
        self.states.append(z + torch.tensordot(z.new_tensor(weights), terms, 1))


def _quartic(u: float) -> tuple[float, float, float, float]:
    """Weights on the whole change, on h times each end's rate, and on the change by half way."""
    bump = 16 * (u * (1 - u)) ** 2  # it mends the cubic's miss in the middle
    return (
        u * u * (3 - 2 * u) - bump / 2,
        u * (1 - u) ** 2 - bump / 8,
        u * u * (u - 1) + bump / 8,
        bump,
    )

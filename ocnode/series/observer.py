"""The state at which a simulation begins."""

from typing import Any

import torch
from torch import Tensor, nn

from ocnode.series.records import Records, Windows


class Observer(nn.Module):
    """Estimates all D states from the first observations y of d of them.

    At the first row the observed states are y, and the rest are an affine function of y, the inputs
    and the covariates. The law then carries z on, and each later row of the history corrects it:

        z ← z + K (y − z₁..d),    with no correction from a blank cell.

    Attributes:
        keys, shifts: The series whose initial state is fitted, and its distance from the guess.
    """

    keys: Tensor

    def __init__(self, observed: int, states: int, known: int) -> None:
        super().__init__()
        self.guess = nn.Parameter(torch.zeros(states, 2 * observed + known + 1))
        self.gain = nn.Parameter(torch.eye(states, observed))
        self.shifts = nn.Parameter(torch.zeros(0, states), requires_grad=False)
        self.register_buffer("keys", torch.zeros(0, dtype=torch.long))

    def fit_starts_of(self, records: Records) -> None:
        """Give each series that begins among `records` an initial state of its own."""
        keys = records.keys[records.fresh].unique()
        if not torch.equal(keys, self.keys):
            self.keys = keys
            self.shifts = nn.Parameter(self.gain.new_zeros(len(keys), len(self.gain)))

    def first_state(self, y: Tensor, known: Tensor) -> Tensor:
        """The guess, (n, D), from y (n, d) with NaN for blanks, and the known values (n, m)."""
        features = [y.nan_to_num(), y.isnan().to(y), known, torch.ones_like(y[:, :1])]
        return torch.cat(features, 1) @ self.guess.T

    def fitted(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Which windows begin at a fitted state, (n), and their shifts, (n, D)."""
        if not len(self.keys):
            return torch.zeros_like(windows.fresh), self.gain.new_zeros(())
        at = torch.searchsorted(self.keys, windows.keys).clamp(max=len(self.keys) - 1)
        found = windows.fresh & (self.keys[at] == windows.keys)
        return found, self.shifts[at] * found[:, None]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        keys = state.get(f"{prefix}keys", self.keys)
        if len(keys) != len(self.keys):  # the data decides how many there are
            self.keys = torch.zeros_like(keys)
            self.shifts = nn.Parameter(
                self.gain.new_zeros(len(keys), len(self.gain)), len(keys) > 0
            )
        super()._load_from_state_dict(state, prefix, *rest)

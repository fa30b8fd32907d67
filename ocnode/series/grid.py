"""The steps between the rows of a batch of windows, each window on a grid of its own."""

from typing import NamedTuple

import torch
from torch import Tensor

from ocnode.errors import OcnodeError

MAX_STEPS = 20_000_000  # in one window


class Grid(NamedTuple):
    """K steps for each of n windows of k rows. A window that needs fewer ends with empty steps."""

    row: Tensor  # (n, K): the row that a step leaves behind
    share: Tensor  # (n, K): how much of that row's interval was covered before it
    length: Tensor  # (n, K): in the user's time
    arrives: Tensor  # (n, K): whether it ends at the next row
    nodes: Tensor  # (n, k): how many steps lie before each row


def lay_grid(times: Tensor, interval: Tensor, steps: int) -> Grid:
    """Cut each interval of `times`, (n, k), into `steps` equal steps per typical `interval`."""
    intervals = times.diff()
    counts = (intervals / interval).round().clamp(1, MAX_STEPS + 1).long() * steps * (intervals > 0)
    ends = counts.cumsum(1)
    total = max(int(ends[:, -1].max()), 2)
    if total > MAX_STEPS:
        raise OcnodeError(
            f"Times that span {(times[:, -1] - times[:, 0]).max():.6g} take over {MAX_STEPS:,} "
            f"steps, as the model knows rows {interval:.6g} apart. Are they in the same unit?"
        )
    step = torch.arange(total, device=times.device).repeat(len(times), 1)
    row = torch.searchsorted(ends, step, right=True).clamp_(max=ends.shape[1] - 1)
    count, left = counts.gather(1, row).clamp_(min=1).to(times), ends.gather(1, row) - step
    return Grid(
        row,
        share=(1 - left / count).clamp_(max=1),
        length=intervals.gather(1, row) / count * (left > 0),
        arrives=left == 1,
        nodes=torch.cat([torch.zeros_like(ends[:, :1]), ends], 1),
    )

"""What the training records say about their own time scales and hidden states."""

import torch
from torch import Tensor

from ocnode.series.records import Records

SAMPLE = 20_000  # rows


def typical_interval(records: Records) -> float:
    """The time between rows. Bursts of close rows do not shrink it without bound."""
    intervals = records.times.diff()[records.owners.diff() == 0]
    return max(intervals.median().item(), intervals.mean().item() / 2)


def time_scale(records: Records, states: Tensor) -> tuple[float, float]:
    """How long the standardised `states` take to move by 1, in time and in observed rows.

    It is read from the shortest lag over which they move by ½, which noise hardly affects.
    """
    rows, lag = records.observed, 1
    found = typical_interval(records), 1.0
    while lag < len(rows):
        stride = len(rows) // SAMPLE + 1
        before, after = rows[:-lag:stride], rows[lag::stride]
        within = records.owners[before] == records.owners[after]
        before, after = before[within], after[within]
        move = (states[after] - states[before]).square().nanmean().sqrt().item()
        if move > 0:
            found = (
                (records.times[after] - records.times[before]).median().item() / move,
                lag / move,
            )
        if move >= 0.5:
            break
        lag *= 2
    return found


def slopes(records: Records, states: Tensor, known: Tensor, hold: bool) -> tuple[Tensor, Tensor]:
    """(states, known) midway between some neighbouring filled rows, and the states' rates."""
    pairs = ((records.owners.diff() == 0) & states.diff(dim=0).isfinite().all(1)).nonzero()[:, 0]
    before = pairs[:: len(pairs) // SAMPLE + 1]
    change, time = states[before + 1] - states[before], records.times.diff()[before, None]
    known = known[before] if hold else (known[before] + known[before + 1]) / 2
    return torch.cat([states[before] + change / 2, known], 1), change / time


def is_complete(records: Records, hold: bool) -> bool:
    """Whether the observed states, inputs and covariates determine the states' rates.

    Ridge regression on random features must explain 99% of each rate's variance, on rows that it
    has not seen. It fails for noisy states too, which gain from a history just as hidden ones do.
    """
    known = torch.cat([records.inputs, records.context[records.owners]], 1)
    x, rates = slopes(records, records.states, known, hold)
    if len(x) < 50 or records.states.isnan().any():
        return False
    x, rates = _standardised(x), _standardised(rates)
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(x.shape[1] + 1, min(200, len(x) // 4), generator=generator).to(x)
    x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    x = torch.cat([x, (x @ mixing / x.shape[1] ** 0.5).tanh()], 1)
    held = torch.arange(len(x)) % 5 == 2
    gram = x[~held].T @ x[~held] + 1e-4 * torch.eye(x.shape[1]).to(x)
    errors = x[held] @ torch.linalg.solve(gram, x[~held].T @ rates[~held]) - rates[held]
    return bool((errors.square().mean(0) < 0.01).all())


def _standardised(x: Tensor) -> Tensor:
    return ((x - x.mean(0)) / x.std(0)).nan_to_num(0, 0, 0)

"""The constant and the linear model that a fit is compared with."""

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.series.records import Records, Windows

LAGS = (1, 2, 4, 8)
MAX_ROWS = 200_000  # in the least-squares fit


class Baselines(nn.Module):
    """The training mean, and an ARX model on an even grid of the typical interval:

        yₖ = Σᵢ Aᵢ yₖ₋ᵢ + Σᵢ Bᵢ uₖ₋ᵢ₊₁ + C c + b,    i = 1 … p,

    by least squares. Its p is the best in free runs of the validation records, up to the history.
    """

    mean: Tensor
    coefficients: Tensor

    def __init__(self, states: int, inputs: int, covariates: int) -> None:
        super().__init__()
        size = LAGS[-1] * (states + inputs) + inputs + covariates + 1
        self.register_buffer("mean", torch.zeros(states, dtype=torch.float64))
        self.register_buffer("coefficients", torch.zeros(size, states, dtype=torch.float64))

    def fit(self, train: Records, validation: Records, interval: float, history: int) -> None:
        device = self.mean.device
        self.mean = train.states.nanmean(0)
        stride, samples = len(train.times) // MAX_ROWS + 1, []
        for _, windows in train.whole(torch.arange(len(train))):
            for times, states, inputs, context in _series(windows):
                grid = np.arange(times[0], times[-1] + interval / 2, interval)
                y = _interpolate(grid, times, states - self.mean.numpy())
                u = _interpolate(grid, times, inputs)
                x = np.hstack([_lagged(y, stride)[:, y.shape[1] :], _known(u, context, stride)])
                samples.append((x, y[::stride], np.arange(len(y))[::stride]))
        x, y, age = map(np.concatenate, zip(*samples, strict=True))

        d, a = train.states.shape[1], train.inputs.shape[1]
        lag = np.r_[np.arange(LAGS[-1]).repeat(d) + 1, np.arange(LAGS[-1] + 1).repeat(a)]
        lag, fits = np.pad(lag, (0, x.shape[1] - len(lag))), []
        for p in (p for p in LAGS if p <= history):
            self.coefficients = torch.zeros_like(self.coefficients, device="cpu")
            design = x[age >= p][:, lag <= p]
            size = np.abs(design).max(0, initial=1e-300)
            solution = np.linalg.lstsq(design / size, y[age >= p])[0] / size[:, None]
            self.coefficients[torch.from_numpy(lag <= p)] = torch.from_numpy(solution)
            fits.append((self._error(validation, interval, history), p, self.coefficients))
        self.coefficients = min(fits)[2]
        self.to(device)

    def linear(self, windows: Windows, interval: float, history: int) -> Tensor:
        """Free runs of the linear model after `history` observed rows, (n, k, d)."""
        mean, coefficients = self.mean.numpy(force=True), self.coefficients.numpy(force=True)
        p, d, runs = LAGS[-1], len(mean), []
        for times, states, inputs, context in _series(windows):
            shown = np.flatnonzero(np.isfinite(states).any(1))[:history].max(initial=0) + 1
            steps = int(np.ceil((times[-1] - times[shown - 1]) / interval))
            grid = times[shown - 1] + interval * np.arange(1 - p, steps + 1)
            y = _interpolate(grid, times[:shown], states[:shown] - mean)
            y[p:] = _known(_interpolate(grid, times, inputs), context)[p:] @ coefficients[p * d :]
            feedback = coefficients[: p * d].reshape(p, d, d)[::-1].reshape(p * d, d)
            with np.errstate(all="ignore"):  # an unstable model scores as not finite
                for k in range(p, len(y)):
                    y[k] += y[k - p : k].ravel() @ feedback
                runs.append(mean + np.stack([np.interp(times, grid, x) for x in y.T], 1))
        return torch.from_numpy(np.stack(runs))

    def _error(self, records: Records, interval: float, history: int) -> float:
        total = 0.0
        for _, windows in records.whole(torch.arange(len(records))):
            errors = self.linear(windows, interval, history).nan_to_num(torch.inf) - windows.states
            total += (
                (errors / records.states.nan_to_num().std(0).clamp(min=1e-300))
                .square()
                .nansum()
                .item()
            )
        return total


def _series(windows: Windows) -> zip:
    return zip(*(x.numpy(force=True) for x in windows[:4]), strict=True)


def _interpolate(grid: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each column's filled cells, joined linearly; 0 for a column that has none."""
    result = np.zeros((len(grid), values.shape[1]))
    for at, column in enumerate(values.T):
        if (filled := np.isfinite(column)).any():
            result[:, at] = np.interp(grid, times[filled], column[filled])
    return result


def _lagged(x: np.ndarray, stride: int = 1) -> np.ndarray:
    """Rows (xₖ, xₖ₋₁, ...), in which the first row stands for those before it."""
    rows = np.arange(0, len(x), stride)[:, None] - np.arange(LAGS[-1] + 1)
    return x[rows.clip(0)].reshape(len(rows), -1)


def _known(u: np.ndarray, context: np.ndarray, stride: int = 1) -> np.ndarray:
    lagged = _lagged(u, stride)
    return np.hstack([lagged, np.tile([*context, 1], (len(lagged), 1))])

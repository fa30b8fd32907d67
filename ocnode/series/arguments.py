"""Checks the arguments of `Simulator.simulate`, and makes windows of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ocnode.errors import OcnodeError
from ocnode.series.records import Windows

if TYPE_CHECKING:
    from ocnode.series.simulator import Simulator


def windows_from(
    model: Simulator,
    times: Any,
    initial: Any,
    inputs: Any,
    context: Any,
    history: Sequence[Any] | None,
) -> tuple[Windows, int]:
    """The history and the times as one window per series, and the number of rows of history."""
    like = model.scales.unit
    initial = _array(initial, "initial", model.columns, (None,), like)
    n = len(initial)
    times = _times(times, "times", n, model)
    inputs = _array(inputs, "inputs", model.inputs, times.shape, like)
    context = _array(context, "context", model.covariates, (n,), like)
    blanks = initial.new_full((n, times.shape[1] - 1, initial.shape[1]), torch.nan)
    states, past = torch.cat([initial[:, None], blanks], 1), 0

    if history is not None:
        if not isinstance(history, tuple | list) or len(history) not in (2, 3):
            raise OcnodeError("history must be (times, states), or (times, states, inputs).")
        before = _times(history[0], "history's times", n, model)
        seen = _array(history[1], "history's states", model.columns, before.shape, like, True)
        given = history[2] if len(history) == 3 else None
        driven = _array(given, "history's inputs", model.inputs, before.shape, like)
        times, states = torch.cat([before, times], 1), torch.cat([seen, states], 1)
        inputs, past = torch.cat([driven, inputs], 1), before.shape[1]

    if (faults := (times.diff() <= 0).nonzero()).numel():
        sample, row = faults[0].tolist()
        raise OcnodeError(
            f"Times must rise, from the history on, but in series {sample} "
            f"{times[sample, row]:.10g} is followed by {times[sample, row + 1]:.10g}."
        )
    fresh = torch.full((n,), history is None or not model.restarts)
    names = [f"series {sample}" for sample in range(n)]
    return Windows(times, states, inputs, context, fresh, torch.full((n,), -1), names), past


def _times(times: Any, name: str, n: int, model: Simulator) -> Tensor:
    if not isinstance(times, Tensor):
        times = np.asarray(times)
        if times.dtype.kind not in "iuf":
            if model.time_unit is None:
                raise OcnodeError(f"{name} must be numbers, as the model was fitted to numbers.")
            times = _seconds(times, name) / model.time_unit
        times = torch.from_numpy(times.astype(np.float64))
    if not times.numel() or times.ndim not in (1, 2) or times.shape[:-1] not in ((), (n,)):
        raise OcnodeError(f"{name} must have the shape (k) or ({n}, k), not {tuple(times.shape)}.")
    if not times.isfinite().all():
        raise OcnodeError(f"{name} must be finite.")
    return times.to(model.scales.unit).expand(n, -1)


def _seconds(dates: np.ndarray, name: str) -> np.ndarray:
    import pandas as pd

    try:
        parsed = pd.to_datetime(dates.ravel(), format="ISO8601", utc=True)
    except (TypeError, ValueError) as error:
        raise OcnodeError(f"{name} must be numbers, dates, or text such as 2024-01-31.") from error
    since = parsed - pd.Timestamp(0, unit="s", tz="UTC")
    return (since / pd.Timedelta(seconds=1)).to_numpy().reshape(dates.shape)


def _array(
    x: Any,
    name: str,
    columns: Sequence[str],
    shape: Sequence[int | None],
    like: Tensor,
    blanks: bool = False,
) -> Tensor:
    """x as a tensor of (*shape, columns), where None in the shape stands for any size."""
    if x is None:
        if columns:
            raise OcnodeError(f"The model was fitted with {columns}, so it needs {name}.")
        return like.new_zeros(*(size or 0 for size in shape), 0)
    if hasattr(x, "columns") and set(columns) <= set(x.columns):
        x = x[list(columns)]
    x = (x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, np.float64))).to(like)
    wanted = (*shape, len(columns))
    if x.ndim != len(wanted) or any(
        w not in (None, s) for w, s in zip(wanted, x.shape, strict=True)
    ):
        expected = ", ".join("n" if size is None else str(size) for size in wanted)
        raise OcnodeError(
            f"{name} must have the shape ({expected}), for {list(columns)}, not {tuple(x.shape)}."
        )
    if not len(x):
        raise OcnodeError(f"{name} holds no series.")
    if (faults := (x.isinf() if blanks else ~x.isfinite()).nonzero()).numel():
        at = faults[0].tolist()
        raise OcnodeError(f"{name} holds {x[*at]} for '{columns[at[-1]]}' in series {at[0]}.")
    return x

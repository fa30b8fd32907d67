"""Pictures of a fitted equation beside its records."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ocnode.errors import SolveError
from ocnode.series.records import Records
from ocnode.series.simulator import Simulator

MAX_SERIES, MAX_COLUMNS, MAX_ROWS = 4, 6, 2000
DATA, MODEL, LINEAR = "0.35", "tab:orange", "tab:blue"


class Shown:
    """The beginning of one record, and its free run at enough times to look smooth."""

    def __init__(self, model: Simulator, records: Records, index: int) -> None:
        first, end = records.offsets[index, None], records.offsets[index + 1, None]
        windows = records.cut(first, end.minimum(first + MAX_ROWS) - 1)
        self.name = windows.names[0]
        self.times, self.observed = windows.times[0].numpy(), windows.states[0].numpy()
        interval = model.scales.interval.item()
        self.linear = model.baselines.linear(windows, interval, model.history)[0].numpy()
        dense = windows.subdivided(max(1, 300 // len(self.times)), model.holds)
        self.fine_times = dense.times[0].numpy()
        try:
            self.states = model.scales.unscaled(model.run(dense).states[0]).numpy(force=True)
        except SolveError:  # evaluation has said where
            self.states = np.full((len(self.fine_times), len(model.law.states)), np.nan)


@torch.no_grad()
def draw(model: Simulator, splits: dict[str, Records], time: str) -> dict[str, Figure]:
    """The `fit` to the training records, if there are any, the `forecast` and the `phase` plane."""
    shown = {
        name: [Shown(model, splits[split], i) for i in range(min(len(splits[split]), MAX_SERIES))]
        for name, split in (("fit", "train"), ("forecast", "test"))
        if split in splits
    }
    figures = {name: _courses(model, records, time) for name, records in shown.items()}
    return figures | {"phase": _phase(model, shown["forecast"])}


def _courses(model: Simulator, records: list[Shown], time: str) -> Figure:
    columns = model.columns[:MAX_COLUMNS]
    size = max(9, 4 * len(records)), 1 + 2.2 * len(columns)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(columns), len(records), squeeze=False)
    for panels, record in zip(grid.T, records, strict=True):
        for at, (axes, column) in enumerate(zip(panels, columns, strict=True)):
            times, fine = (_dates(model, x) for x in (record.times, record.fine_times))
            dots = 5 if len(times) < 200 else 1.5
            axes.plot(times, record.observed[:, at], ".", color=DATA, ms=dots, label="Measured")
            axes.plot(fine, record.states[:, at], color=MODEL, lw=1.2, label="Free run")
            axes.set_ylim(axes.get_ylim())  # the linear model may be far off
            axes.plot(times, record.linear[:, at], ":", color=LINEAR, lw=1, label="Linear model")
            _label(axes, time, column)
        panels[0].set_title(record.name, parse_math=False)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    if model.time_unit:
        figure.autofmt_xdate()
    return figure


def _phase(model: Simulator, records: list[Shown]) -> Figure:
    """The first two states; or, if there is only one, its rate against it."""
    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes, names = figure.subplots(), model.law.states
    for record in records:
        x = record.states[:, 0]
        y = record.states[:, 1] if len(names) > 1 else np.gradient(x, record.fine_times)
        axes.plot(x, y, color=MODEL, lw=0.8)
        if len(model.columns) > 1:
            axes.plot(*record.observed.T[:2], ".", color=DATA, ms=3)
    axes.set_title("Free runs of the test records")
    _label(axes, names[0], names[1] if len(names) > 1 else f"rate of {names[0]}")
    return figure


def _dates(model: Simulator, times: np.ndarray) -> np.ndarray:
    return (times * model.time_unit * 1e6).astype("datetime64[us]") if model.time_unit else times


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)

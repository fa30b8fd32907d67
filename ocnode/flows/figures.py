"""Pictures of a fitted density beside held-out rows."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ocnode.flows.density import Density

POINTS = 4000
MAX_HISTOGRAMS = 24
MAX_PAIRS = 6
DATA, SAMPLES = "tab:blue", "tab:orange"


@torch.no_grad()
def draw(model: Density, rows: Tensor) -> dict[str, Figure]:
    """In 2-D the density and trajectories; otherwise, or with a context, data against samples."""
    generator = torch.Generator().manual_seed(0)
    rows, d = rows[torch.randperm(len(rows), generator=generator)[:POINTS]], len(model.columns)
    drawn = model.resampled(rows[torch.arange(POINTS) % len(rows)], generator)
    data, samples = (x[:, :d].numpy(force=True) for x in (rows, drawn))
    if d == rows.shape[1] == 2:
        return {"density": _density(model, data, samples), "trajectories": _paths(model, data)}
    figures = {"marginals": _marginals(model.columns, data, samples)}
    if d > 1:
        figures["pairs"] = _pairs(model.columns, data, samples[: len(data)])
    return figures


def picture(pixels: Tensor, title: str) -> Figure:
    figure = Figure(figsize=(6, 6.3), layout="constrained")
    axes = figure.subplots()
    axes.imshow(pixels.numpy())
    axes.set_title(title)
    axes.set_axis_off()
    return figure


def _density(model: Density, data: np.ndarray, samples: np.ndarray) -> Figure:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharex=True, sharey=True)
    limits = model.bounds.clamp(torch.from_numpy(_limits(data).T).to(model.device)).T.numpy(
        force=True
    )
    grid = np.stack(np.meshgrid(*np.linspace(limits[:, 0], limits[:, 1], 128).T), axis=-1)
    density = model.log_prob(grid.reshape(-1, 2)).exp().reshape(128, 128).numpy(force=True)
    image = middle.imshow(density, origin="lower", extent=limits.flatten(), aspect="auto")
    figure.colorbar(image, ax=middle)
    _scatter(left, data, DATA)
    _scatter(right, samples[: len(data)], SAMPLES)
    for axes, title in ((left, "Held-out data"), (middle, "Density"), (right, "Samples")):
        _label(axes, *model.columns)
        axes.set(title=title, xlim=limits[0], ylim=limits[1])
    return figure


def _paths(model: Density, data: np.ndarray) -> Figure:
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    paths = model.trajectories(data[:300]).numpy(force=True)
    axes.plot(paths[..., 0], paths[..., 1], color="grey", linewidth=0.5, zorder=0)
    axes.scatter(paths[0, :, 0], paths[0, :, 1], s=8, color=DATA, label="data, t = 0")
    axes.scatter(paths[-1, :, 0], paths[-1, :, 1], s=8, color=SAMPLES, label="base, t = 1")
    axes.set_title("Trajectories")
    axes.legend()
    _label(axes, *model.columns)
    return figure


def _marginals(columns: list[str], data: np.ndarray, samples: np.ndarray) -> Figure:
    shown = min(len(columns), MAX_HISTOGRAMS)
    across = min(shown, 4)
    down = -(-shown // across)
    figure = Figure(figsize=(max(5, 3 * across), 2.2 * down + 0.6), layout="constrained")
    for index, limits in enumerate(_limits(data)[:shown]):
        axes = figure.add_subplot(down, across, index + 1, yticks=[])
        for rows, colour, name in ((data, DATA, "held-out data"), (samples, SAMPLES, "samples")):
            counts, edges = np.histogram(rows[:, index], 40, tuple(limits))
            axes.stairs(counts / len(rows), edges, color=colour, label=name)
        _label(axes, columns[index], "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    if shown < len(columns):
        figure.suptitle(f"The first {shown} of {len(columns)} columns")
    return figure


def _pairs(columns: list[str], data: np.ndarray, samples: np.ndarray) -> Figure:
    count, limits = min(len(columns) - 1, MAX_PAIRS), _limits(data)
    figure = Figure(figsize=(3 * count, 6), layout="constrained")
    for index, (above, below) in enumerate(figure.subplots(2, count, squeeze=False).T):
        pair = slice(index, index + 2)
        _scatter(above, data[:, pair], DATA)
        _scatter(below, samples[:, pair], SAMPLES)
        for axes, title in ((above, "Held-out data"), (below, "Samples")):
            _label(axes, *columns[pair])
            axes.set(title=title, xlim=limits[index], ylim=limits[index + 1])
    return figure


def _limits(data: np.ndarray) -> np.ndarray:
    """(d, 2) bounds around the bulk of the data, so that an outlier does not squash the picture."""
    low, high = np.quantile(data, [0.002, 0.998], axis=0)
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    return np.stack([low - margin, high + margin], axis=1)


def _scatter(axes: Axes, points: np.ndarray, colour: str) -> None:
    axes.plot(*points.T, ".", markersize=2, alpha=0.5, color=colour)


def _label(axes: Axes, x: str, y: str) -> None:
    # A name with dollar signs is text, not a formula.
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)

"""Pictures of predictions beside held-out rows."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ocnode.tabular.predictor import Predictor

POINTS = 4000
PIXELS = 200


def agreement(target: str, predicted: Tensor, truth: Tensor) -> Figure:
    figure, some = Figure(figsize=(5, 5), layout="constrained"), slice(0, None, _stride(truth))
    axes = figure.subplots()
    axes.scatter(truth[some], predicted[some], s=4, alpha=0.4, linewidths=0)
    axes.axline((float(truth[0]),) * 2, slope=1, color="black", linewidth=0.8)
    axes.set_xlabel(target, parse_math=False)
    axes.set_ylabel("predicted")
    axes.locator_params(axis="x", nbins=5)  # long numbers would run together
    return figure


def regions(model: Predictor, points: Tensor, labels: Tensor) -> Figure:
    """The class predicted throughout the plane of two numeric inputs."""
    figure, some = Figure(figsize=(5, 5), layout="constrained"), slice(0, None, _stride(labels))
    axes, (low, high) = figure.subplots(), points.aminmax(dim=0)
    x, y = (
        torch.linspace(*ends, PIXELS, dtype=torch.float64) for ends in zip(low, high, strict=True)
    )
    classes = model.predict(torch.cartesian_prod(x, y)).view(PIXELS, PIXELS).T.cpu()
    colours = {"cmap": "tab10", "vmin": 0, "vmax": 9}
    axes.pcolormesh(x, y, classes % 10, alpha=0.25, rasterized=True, **colours)  # type: ignore[arg-type]
    axes.scatter(*points[some].T, c=labels[some] % 10, s=6, linewidths=0, **colours)  # type: ignore[arg-type,misc]
    axes.set_xlabel(model.columns[0], parse_math=False)
    axes.set_ylabel(model.columns[1], parse_math=False)
    return figure


def _stride(rows: Tensor) -> int:
    return -(-len(rows) // POINTS)

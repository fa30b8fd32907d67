"""Pictures of how a classifier fares on held-out samples."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torchmetrics.functional.classification import binary_roc, multiclass_confusion_matrix

from ocnode.classification.classifier import AIR, DENSE
from ocnode.classification.screening import Screening

BINS = 10
MAX_NAMED = 20
Z = 1.96


def confusion(classes: Sequence[str], predictions: Tensor, labels: Tensor) -> Figure:
    counts = multiclass_confusion_matrix(predictions, labels, len(classes)).numpy()
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Predicted", ylabel="Actual")
    if len(classes) <= MAX_NAMED:
        names = [fill(name, 24, max_lines=2, placeholder="…") for name in classes]
        axes.set_xticks(range(len(classes)), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(classes)), names, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return figure


def roc(screening: Screening) -> Figure:
    false_alarms, hits, _ = binary_roc(screening.probabilities, screening.labels)
    measures = screening.measures()
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(false_alarms.numpy(), hits.numpy(), label=f"AUC {measures['auc']:.3f}")
    point = 1 - measures["specificity"], measures["sensitivity"]
    axes.plot(*point, "o", label="Threshold fixed on validation data")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    axes.legend(loc="lower right")
    return figure


def calibration(probabilities: Tensor, outcomes: Tensor) -> Figure:
    """How often what was given a probability came true, in equally full bins."""
    bins = probabilities.argsort().tensor_split(min(BINS, max(len(outcomes) // 10, 1)))
    said = np.array([probabilities[places].mean() for places in bins])
    seen = np.array([outcomes[places].double().mean() for places in bins])
    n = np.array([len(places) for places in bins])
    middle = (seen + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * np.sqrt(seen * (1 - seen) / n + (Z / (2 * n)) ** 2) / (1 + Z**2 / n)
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.axline((said[0], said[0]), slope=1, linestyle=":", color="grey")
    axes.vlines(said, middle - reach, middle + reach, alpha=0.5)
    axes.plot(said, seen, "o-")
    axes.set(xlabel="Predicted probability", ylabel="Observed share, with 95% Wilson interval")
    return figure


def gallery(images: Tensor, titles: Sequence[str]) -> Figure:
    """Pictures (n, channels, height, width), or the middle slices of cubes of CT."""
    if images.ndim == 5:
        slices = images[..., images.shape[-1] // 2].transpose(2, 3).flip(2, 3)
        images = (slices - AIR) / (DENSE - AIR)
    figure = Figure(figsize=(10, 2 * -(-len(images) // 6)), layout="constrained")
    for place, (image, title) in enumerate(zip(images, titles, strict=True)):
        axes = figure.add_subplot(-(-len(images) // 6), 6, place + 1)
        axes.imshow(torch.clamp(image, 0, 1).expand(3, -1, -1).permute(1, 2, 0).numpy())
        axes.set_title(fill(title, 30, max_lines=3, placeholder="…"), fontsize=8, parse_math=False)
        axes.set_axis_off()
    return figure

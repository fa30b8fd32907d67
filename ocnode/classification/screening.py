"""The measures of a screening test, with intervals that resample patients."""

from collections.abc import Callable, Iterator
from math import nan
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_stat_scores

COUNTS = ("true_positives", "false_positives", "true_negatives", "false_negatives")
RATES = ("auc", "sensitivity", "specificity", "ppv", "brier")
REPORTED = (*COUNTS, *(f"{name}{end}" for name in RATES for end in ("", "_low", "_high")))


class Screening(NamedTuple):
    """For each sample, (n): the probability, whether it was flagged, and the label, 0 or 1."""

    probabilities: Tensor
    flagged: Tensor
    labels: Tensor

    def measures(self, chosen: Tensor | slice = slice(None)) -> dict[str, float]:
        """The 2×2 table and the rates of the chosen samples. An undefined rate is NaN."""
        probabilities, flagged, labels = (column[chosen] for column in self)
        counts = binary_stat_scores(flagged.long(), labels, validate_args=False).tolist()[:4]
        hits, false_alarms, rejections, misses = counts
        return dict(zip(COUNTS, counts, strict=True)) | {
            "auc": auc(probabilities, labels),
            "sensitivity": _ratio(hits, hits + misses),
            "specificity": _ratio(rejections, rejections + false_alarms),
            "ppv": _ratio(hits, hits + false_alarms),
            "brier": float((probabilities - labels).square().mean()),
        }

    def report(self, patients: np.ndarray, resamples: int) -> dict[str, float]:
        """The measures, with the `_low` and `_high` ends of each rate's 95% interval."""
        values = self.measures() | intervals(self.measures, patients, resamples)
        return {name: values[name] for name in REPORTED}


def auc(scores: Tensor, labels: Tensor) -> float:
    """The area under the ROC curve, of scores on any scale."""
    if not 0 < labels.sum() < len(labels):
        return nan
    # torchmetrics would pass scores beyond [0, 1] through a sigmoid, which makes large ones tie.
    ranks = scores.unique(return_inverse=True)[1].double() / len(scores)
    return float(binary_auroc(ranks, labels, validate_args=False))


def intervals(
    measure: Callable[[Tensor], dict[str, float]], patients: np.ndarray, resamples: int
) -> dict[str, float]:
    """Percentile intervals of what `measure` makes of the samples at given places.

    Patients are drawn with replacement, each with all their samples, which are not independent.
    """
    draws = [measure(places) for places in _resampled(patients, resamples)]
    ends = {}
    for name in draws[0]:
        values = torch.tensor([draw[name] for draw in draws], dtype=torch.float64)
        ends[f"{name}_low"] = float(values.nanquantile(0.025))
        ends[f"{name}_high"] = float(values.nanquantile(0.975))
    return ends


def _resampled(patients: np.ndarray, resamples: int) -> Iterator[Tensor]:
    names, owners = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(resamples):
        times = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        yield torch.from_numpy(np.arange(len(owners)).repeat(times[owners]))


def _ratio(part: Any, whole: Any) -> float:
    return part / whole if whole else nan

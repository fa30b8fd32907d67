"""How good a density is, as torchmetrics. Each is updated with `(model, rows)`.

The rows are dequantised once beforehand, so that no value depends on batches or ranks.
"""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities import dim_zero_cat

from ocnode.flows.density import Density

MMD_ROWS = 4000


class _RowMean(Metric):
    """Unlike torchmetrics' MeanMetric, it sums in float64 and never drops a NaN."""

    higher_is_better = False
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    @abstractmethod
    def per_row(self, model: Density, rows: Tensor) -> Tensor: ...

    @torch.no_grad()
    def update(self, model: Density, rows: Tensor) -> None:
        self.total += self.per_row(model, rows).double().sum()
        self.count += len(rows)

    def compute(self) -> Tensor:
        return self.total / self.count


class NegativeLogLikelihood(_RowMean):
    """−log ρ(x), in nats and the data's units."""

    def per_row(self, model: Density, rows: Tensor) -> Tensor:
        return -model.score(rows)


class LikelihoodAndError(NegativeLogLikelihood):
    """`nll`, and its standard error `nll_error`, for independent rows."""

    squares: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("squares", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def per_row(self, model: Density, rows: Tensor) -> Tensor:
        values = super().per_row(model, rows).double()
        self.squares += values.square().sum()
        return values

    def compute(self) -> Any:
        mean = self.total / self.count
        variance = (self.squares / self.count - mean**2).clamp(min=0)
        return {"nll": mean, "nll_error": (variance / (self.count - 1).clamp(min=1)).sqrt()}


class GaussianNegativeLogLikelihood(_RowMean):
    """The same for a Gaussian fitted to the training rows."""

    def per_row(self, model: Density, rows: Tensor) -> Tensor:
        return -model.gaussian_score(rows)


class InverseError(_RowMean):
    """‖f⁻¹(f(x)) − x‖ (5.16), with each column in its training standard deviations."""

    def per_row(self, model: Density, rows: Tensor) -> Tensor:
        misses = model.round_trip(rows) - rows[:, : len(model.columns)]
        return (misses / model.gaussian.spread).norm(dim=1)


class MaximumMeanDiscrepancy(Metric):
    """`squared_mmd` between up to 4000 of the rows and 4000 seeded samples, both whitened.

    The samples take the rows' contexts in turn.
    """

    higher_is_better = False
    full_state_update = False
    rows: list[Tensor]

    def __init__(self, model: Density) -> None:
        super().__init__()
        self.models = (model,)  # in a tuple, it is not a part of this module
        self.add_state("rows", [], dist_reduce_fx="cat")
        # A rank without rows must gather this shape.
        self.rows.append(
            model.scaling.mean.new_empty(0, len(model.columns) + len(model.context.mean))
        )

    def update(self, model: Density, rows: Tensor) -> None:
        self.rows.append(rows)

    def compute(self) -> Tensor:
        (model,), rows, generator = self.models, dim_zero_cat(self.rows), torch.Generator()
        # Sorting first makes the choice independent of how the rows were dealt to ranks.
        chosen = torch.randperm(len(rows), generator=generator.manual_seed(0))[:MMD_ROWS]
        rows = rows[rows.sum(1).argsort()[chosen]]
        samples = model.resampled(rows[torch.arange(MMD_ROWS) % len(rows)], generator)
        return squared_mmd(*(model.gaussian(*model.parted(x)) for x in (rows, samples)))


def squared_mmd(data: Tensor, samples: Tensor) -> Tensor:
    """The unbiased estimate of MMD² between (n, d) and (m, d); it scatters around 0 for equal laws.

        mean_{i≠j} k(xᵢ, xⱼ) + mean_{i≠j} k(qᵢ, qⱼ) − 2 mean k(xᵢ, qⱼ),    k = exp(−‖x − q‖² / 2h²)

    The bandwidth h is the median distance between data points. Unlike (5.36), it leaves out i = j,
    which would add 1/n + 1/m whatever the model.
    """
    bandwidth, n, m = torch.pdist(data[:1000]).median(), len(data), len(samples)
    within, among, across = _kernel_sums(data / bandwidth, samples / bandwidth)
    return (within - n) / (n * (n - 1)) + (among - m) / (m * (m - 1)) - 2 * across / (n * m)


def thesis_mmd(data: Tensor, samples: Tensor) -> Tensor:
    """(5.36): the biased estimate with h = 1. It tends to 1/n + 1/m as the dimension grows."""
    (within, among, across), n, m = _kernel_sums(data, samples), len(data), len(samples)
    return within / n**2 + among / m**2 - 2 * across / (n * m)


def _kernel_sums(x: Tensor, q: Tensor) -> list[Tensor]:
    """Σ exp(−‖a − b‖² / 2) over all pairs from x and x, from q and q, and from x and q."""

    def total(a: Tensor, b: Tensor) -> Tensor:
        distances = (torch.cdist(block, b) for block in a.split(256))
        return torch.stack([(-d.square() / 2).exp().sum() for d in distances]).sum()

    return [total(x, x), total(q, q), total(x, q)]


def evaluation_metrics(model: Density) -> MetricCollection:
    """All that `ocnode test` reports of a trained model, on its device."""
    metrics: dict[str, Metric | MetricCollection] = {
        "nll": LikelihoodAndError(),
        "gaussian_nll": GaussianNegativeLogLikelihood(),
        "inverse_error": InverseError(),
        "mmd": MaximumMeanDiscrepancy(model),
    }
    return MetricCollection(metrics, compute_groups=False).to(model.device)

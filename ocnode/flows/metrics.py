"""How good a density is, as torchmetrics. Each is updated with `(model, rows)`.

The rows are dequantised once beforehand, so that no value depends on batches or ranks.
"""

from abc import abstractmethod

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
        return -model.log_prob(rows)


class GaussianNegativeLogLikelihood(_RowMean):
    """The same for a Gaussian fitted to the training rows."""

    def per_row(self, model: Density, rows: Tensor) -> Tensor:
        return -model.gaussian_log_prob(rows)


class InverseError(_RowMean):
    """‖f⁻¹(f(x)) − x‖ (5.16), with each column in its training standard deviations."""

    def per_row(self, model: Density, rows: Tensor) -> Tensor:
        return ((model.from_base(model.to_base(rows)) - rows) / model.gaussian.spread).norm(dim=1)


class MaximumMeanDiscrepancy(Metric):
    """`squared_mmd` between up to 4000 of the rows and as many seeded samples, both whitened."""

    higher_is_better = False
    full_state_update = False
    rows: list[Tensor]

    def __init__(self, model: Density) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        samples = model.dequantised(model.sample(MMD_ROWS, generator), generator)
        self.register_buffer("samples", model.gaussian(samples), persistent=False)
        self.add_state("rows", [], dist_reduce_fx="cat")
        self.rows.append(model.gaussian(samples[:0]))  # a rank without rows must gather this shape

    def update(self, model: Density, rows: Tensor) -> None:
        self.rows.append(model.gaussian(rows))

    def compute(self) -> Tensor:
        rows = dim_zero_cat(self.rows)
        # Sorting first makes the choice independent of how the rows were dealt to ranks.
        chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:MMD_ROWS]
        return squared_mmd(rows[rows.sum(1).argsort()[chosen]], self.get_buffer("samples"))


def squared_mmd(data: Tensor, samples: Tensor) -> Tensor:
    """The unbiased estimate of MMD² between (n, d) and (m, d); it scatters around 0 for equal laws.

        mean_{i≠j} k(xᵢ, xⱼ) + mean_{i≠j} k(qᵢ, qⱼ) − 2 mean k(xᵢ, qⱼ),    k = exp(−‖x − q‖² / 2h²)

    The bandwidth h is the median distance between data points. Unlike (5.36), it leaves out i = j,
    which would add 1/n + 1/m whatever the model.
    """
    bandwidth = torch.pdist(data[:1000]).median()

    def kernel_sum(x: Tensor, y: Tensor) -> Tensor:
        distances = (torch.cdist(block, y) for block in x.split(256))
        return sum((-((d / bandwidth) ** 2) / 2).exp().sum() for d in distances)  # type: ignore[return-value]

    n, m = len(data), len(samples)
    return (
        (kernel_sum(data, data) - n) / (n * (n - 1))
        + (kernel_sum(samples, samples) - m) / (m * (m - 1))
        - 2 * kernel_sum(data, samples) / (n * m)
    )


def evaluation_metrics(model: Density) -> MetricCollection:
    """All that `ocnode test` reports of a trained model, on its device."""
    metrics: dict[str, Metric | MetricCollection] = {
        "nll": NegativeLogLikelihood(),
        "gaussian_nll": GaussianNegativeLogLikelihood(),
        "inverse_error": InverseError(),
        "mmd": MaximumMeanDiscrepancy(model),
    }
    return MetricCollection(metrics, compute_groups=False).to(model.scaling.mean.device)

"""Fit a continuous normalising flow to rows of numbers."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor
from torchmetrics import MetricCollection

from ocnode.errors import notify
from ocnode.flows import Density, OTFlowLoss
from ocnode.flows.evaluation import TOLERANCE, refine_grid
from ocnode.flows.metrics import NegativeLogLikelihood, evaluation_metrics
from ocnode.flows.scaling import Method
from ocnode.nn import Field, Potential
from ocnode.training.batches import Batch, seeded
from ocnode.training.data import DataModule
from ocnode.training.task import Stage, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GRID_ROWS = 512
REFINEMENT = 4  # the most by which training may lag the grid of validation, or outgrow its own


class DensityTask(Task):
    """Density estimation by OT-Flow.

    Args:
        field: The velocity field's class, and its arguments after the dimension.
        loss: The objective's weights, and how it takes the trace.
        scaling: The map fitted to the training rows.
        adapt_steps: Whether training takes more steps once validation needs a much finer grid.
    """

    monitor = "val/nll"
    logged = (
        *("train/nll", "train/transport", "train/hjb", "train/defect", "val/nll", "val/steps"),
        *("test/nll", "test/gaussian_nll", "test/inverse_error", "test/mmd"),
    )
    drawn = ("density", "trajectories", "marginals", "pairs")
    grid_tolerances: ClassVar = {"log_prob": (TOLERANCE, 0.0)}
    model: Density

    def __init__(
        self,
        field: Callable[[int], Field],
        loss: OTFlowLoss,
        scaling: Method = "unskew",
        adapt_steps: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.loss, self.adapts, self.least_steps = loss, adapt_steps, self.solver.steps

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        arguments = {
            "columns": description["columns"],
            "field": {**self.hparams["field"], "partial": True},
            "scheme": self.hparams["scheme"],
            "scaling": self.hparams["scaling"],
        }
        return {"class_path": "ocnode.flows.Density", "init_args": arguments}

    def initialise(self, data: DataModule) -> None:
        self.model.fit_scaling(data.splits["train"])
        self.model.steps = self.least_steps

    def prepare(self, data: DataModule) -> None:
        for split in data.splits.keys() & {"val", "test"}:
            data.splits[split] = self.model.dequantised(data.splits[split], seeded(split))

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        if self.adapts:  # read from the model, so that a resumed run takes the same steps
            steps = min(self.model.steps // REFINEMENT, REFINEMENT * self.least_steps)
            self.solver = replace(self.solver, steps=max(steps, self.least_steps))
        noise = self.loss.noise(batch.size, len(self.model.columns), self.generator)
        noise = noise[batch.share].to(self.device, non_blocking=True)
        return self.loss(self.model, self.solver, batch.data, noise)

    def begin_evaluation(self, stage: Stage, data: DataModule) -> MetricCollection:
        if stage == "test":
            return evaluation_metrics(self.model)
        rows = data.splits["val"]
        rows = rows[:: -(-len(rows) // GRID_ROWS)]
        self.settled = refine_grid(self.model, rows, self.least_steps)
        return MetricCollection({"nll": NegativeLogLikelihood()})

    def evaluate(self, metrics: MetricCollection, batch: Batch) -> None:
        metrics.update(self.model, batch.data)

    def end_evaluation(self, stage: Stage, metrics: MetricCollection) -> dict[str, Any]:
        if stage == "test":
            return metrics.compute()
        if not self.settled:
            notify(
                f"The likelihood had not settled in {self.model.steps} steps, so such weights are "
                "not kept as the best. More model.steps or model.loss.transport_weight may help."
            )
        return {"nll": metrics.compute()["nll"] if self.settled else inf, "steps": self.model.steps}

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        return {"log_prob": self.model.log_prob(batch.data)}

    def kinks(self) -> dict[str, str]:
        has_residual = isinstance(self.model.field, Potential)
        return {"hjb": "the absolute value of the residual"} if has_residual else {}

    def results(self, batch: Batch) -> dict[str, Tensor]:
        return self.predict(batch) | self.objective(batch)

    def refine(self, factor: int) -> None:
        super().refine(factor)
        self.least_steps *= factor
        self.model.steps *= factor
        self.model.scheme = self.model.scheme.refined(factor)

    def figures(self, data: DataModule) -> dict[str, "Figure"]:
        from ocnode.flows.figures import draw

        return draw(self.model, data.splits["test"])

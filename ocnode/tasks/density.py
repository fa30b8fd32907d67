"""Fit a continuous normalising flow to rows of numbers."""

import time
from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar

from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor
from torchmetrics import MetricCollection

from ocnode.errors import OcnodeError, notify
from ocnode.flows import Density, OTFlowLoss
from ocnode.flows.allowance import Allowance
from ocnode.flows.base import fit_base, fit_reference
from ocnode.flows.evaluation import TOLERANCE, refine_grid
from ocnode.flows.matching import matching_loss
from ocnode.flows.metrics import NegativeLogLikelihood, evaluation_metrics
from ocnode.flows.scaling import Method
from ocnode.nn import Field, Potential
from ocnode.training.batches import Batch, seeded
from ocnode.training.data import DataModule
from ocnode.training.task import Stage, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REFINEMENT = 4  # the most by which training may lag the grid of validation, or outgrow its own


class DensityTask(Task):
    """Density estimation by a continuous normalising flow.

    Args:
        field: The velocity field's class, and its arguments after the dimension.
        loss: The objective's weights, and how it takes the trace.
        scaling: The map fitted to the training rows.
        adapt_steps: Whether training takes more steps once validation needs a much finer grid.
        dequantise: Whether to find the columns that were recorded in steps, and spread them.
        links: How many fields, each with its own weights, carry the rows in turn.
        components: The most that the base density may have. With 0, it is the standard normal.
        base_effort: What the last fit of the base may cost, as a multiple of training the fields.
        bypass: Whether the fields are left out where a mixture validates better without them.
        matching: The opening share of the budget in which flow matching replaces the likelihood.
    """

    monitor = "val/nll"
    logged = (
        *("train/nll", "train/transport", "train/defect", "val/nll", "val/steps", "val/components"),
        *("test/nll", "test/nll_error", "test/gaussian_nll", "test/inverse_error", "test/mmd"),
    )
    optional = ("train/hjb", "train/jacobian", "train/matching")
    drawn: ClassVar[tuple[str, ...]] = ("density", "trajectories", "marginals", "pairs")
    grid_tolerances: ClassVar = {"log_prob": (TOLERANCE, 0.0)}
    model: Density

    def __init__(
        self,
        field: Callable[[int], Field],
        loss: OTFlowLoss,
        scaling: Method = "unskew",
        adapt_steps: bool = True,
        dequantise: bool = True,
        links: int = 1,
        components: int = 0,
        base_effort: float = 0.3,
        matching: float = 0.0,
        bypass: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 0 <= matching <= 1 or not 0 <= base_effort <= 100:
            raise OcnodeError(
                "model.matching must be from 0 to 1, model.base_effort from 0 to 100."
            )
        self.loss, self.adapts, self.least_steps = loss, adapt_steps, self.solver.steps
        self.dequantises, self.matching, self.bypasses = dequantise, matching, bypass
        self.closing_effort = base_effort if components else 0.0
        self.may_give_way = True  # once, to a mixture that leads

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        table = {name: description.get(name) for name in ("columns", "context", "bounds")}
        return {"class_path": "ocnode.flows.Density", "init_args": table | self.flow_arguments()}

    def flow_arguments(self) -> dict[str, Any]:
        """Those of the model that do not depend on the data."""
        passed = {name: self.hparams[name] for name in ("scheme", "scaling", "links", "components")}
        return passed | {"field": {**self.hparams["field"], "partial": True}}

    def rows(self, fetched: Any) -> Tensor:
        """What the DataModule fetched, as the model's rows."""
        return fetched.double()

    def all_rows(self, data: DataModule, split: str) -> Tensor:
        return data.splits[split]

    def initialise(self, data: DataModule) -> None:
        self.model.fit_scaling(rows := self.all_rows(data, "train"), self.dequantises)
        self.model.steps = self.least_steps
        fit_reference(self.model, rows)

    def prepare(self, data: DataModule) -> None:
        for split in data.splits.keys() & {"val", "test"}:
            data.splits[split] = self.model.dequantised(data.splits[split], seeded(split))

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        model, rows = self.model, self.rows(batch.data)
        if self.budget.used < self.matching:
            loss = matching_loss(model, rows, batch.size, batch.share, self.generator)
            return {"loss": loss, "matching": loss}
        if self.solver.scheme.adaptive and not self.loss.trace_samples:
            self.solver = replace(self.solver, steps=1)  # no node is needed on the way
        elif self.adapts:  # read from the model, so that a resumed run takes the same steps
            steps = min(model.steps // REFINEMENT, REFINEMENT * self.least_steps)
            self.solver = replace(self.solver, steps=max(steps, self.least_steps))
        noise = self.loss.noise(batch.size, len(model.columns), self.generator, len(model.links))
        noise = noise[batch.share].to(self.device, non_blocking=True)
        return self.loss(model, self.solver, rows, noise)

    def begin_evaluation(self, stage: Stage, data: DataModule) -> MetricCollection:
        model, start = self.model, time.monotonic()
        if stage == "test":
            return evaluation_metrics(model)
        rows = self.all_rows(data, "val").to(self.device)
        if refits := model.base and self.trainer.state.fn == TrainerFn.FITTING:
            model.reset_base()
        self.settled = model.is_bypassed or refine_grid(model, rows, self.least_steps)
        if refits:
            self._fit_base(data, rows, start)
        return MetricCollection({"nll": NegativeLogLikelihood()})

    def _fit_base(self, data: DataModule, rows: Tensor, start: float) -> None:
        model, budget, broadcast = self.model, self.budget, self.trainer.strategy.broadcast
        assert model.base
        per_step = 3 * data.batch_size * self.least_steps * model.operations
        # Finding the grid has taken some of the time, and will take about twice that again.
        upkeep = 3 * (time.monotonic() - start)
        limits = Allowance.share_of(
            budget, self.closing_effort, per_step, upkeep, self.may_give_way
        )
        if self.settled:
            train = self.all_rows(data, "train")
            fit_base(
                model, train, rows, limits, self.bypasses, lambda: bool(budget.signals.received)
            )
        parts, model.is_bypassed = broadcast((model.base.components.to("cpu"), model.is_bypassed))
        model.base.assign(parts)
        if limits.reserve and model.is_bypassed:
            self.may_give_way = False
        if self.settled and not model.is_bypassed:  # narrow components magnify the solver's errors
            self.settled = refine_grid(model, rows, max(model.steps // 2, self.least_steps))

    def evaluate(self, metrics: MetricCollection, batch: Batch) -> None:
        metrics.update(self.model, self.rows(batch.data))

    def end_evaluation(self, stage: Stage, metrics: MetricCollection) -> dict[str, Any]:
        if stage == "test":
            if self.model.is_bypassed:
                notify(
                    "The mixture validated better without the flow, so this model leaves the flow "
                    "out. model.bypass=false keeps it, and more model.base_effort may fit better."
                )
            return metrics.compute()
        if not self.settled:
            notify(
                f"The likelihood had not settled in {self.model.steps} steps, so such weights are "
                "not kept as the best. More model.steps or model.loss.transport_weight may help."
            )
        return {
            "nll": metrics.compute()["nll"] if self.settled else inf,
            "steps": 0 if self.model.is_bypassed else self.model.steps,
            "components": len(self.model.base.components.weight) if self.model.base else 0,
        }

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        return {"log_prob": self.model.score(self.rows(batch.data))}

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

    def figures(self, data: DataModule) -> dict[str, Figure]:
        from ocnode.flows.figures import draw

        return draw(self.model, self.all_rows(data, "test"))

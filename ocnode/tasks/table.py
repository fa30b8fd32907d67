"""Train a dense ODE network to classify or regress a column."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.nn import Field
from ocnode.tabular import Predictor
from ocnode.tasks.outputs import Outputs
from ocnode.training.batches import Batch, seeded
from ocnode.training.data import DataModule
from ocnode.training.task import Stage, Task

SCALING_FLOATS = 2**22
ARCHITECTURE = ("width", "augment", "control_layers", "horizon", "scheme", "steps")
MEASURES = ("accuracy", "rmse", "mae", "r2")


class TableTask(Task):
    """Classification by the cross-entropy, or regression by least squares.

    A batch holds places, and rows of the inputs' codes followed by the target's.

    Args:
        field: A control layer's class, and its arguments after the size of the state.
        width: The size of the state.
        augment: If set, the state is the inputs themselves and this many zeros, whatever the width.
        control_layers: The nodes of the weights in time.
        horizon: The time for which the state moves.
        size_weight: On ½∫‖θ‖² dt, for the field's weights θ.
    """

    monitor, is_network = "val/loss", True
    logged = ("train/misfit", "val/loss", "test/loss")
    optional = tuple(f"{stage}/{name}" for stage in ("val", "test") for name in MEASURES)
    drawn = ("agreement", "confusion", "regions")
    grid_tolerances: ClassVar = {}
    model: Predictor

    def __init__(
        self,
        field: Callable[[int], Field],
        width: int = 128,
        augment: int | None = None,
        control_layers: int = 3,
        horizon: float = 1.0,
        size_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if size_weight < 0:
            raise OcnodeError(f"model.size_weight must be at least 0, not {size_weight}.")
        self.size_weight = size_weight

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        if "target" not in description:
            raise OcnodeError("This task needs data with a target, as in --preset table.")
        categories = dict(description.get("context", {}))
        arguments = {
            "classes": categories.pop(description["target"]),
            "inputs": dict.fromkeys(description["columns"]) | categories,
            "field": {**self.hparams["field"], "partial": True},
            **{name: self.hparams[name] for name in ARCHITECTURE},
        }
        return {"class_path": "ocnode.tabular.Predictor", "init_args": arguments}

    def initialise(self, data: DataModule) -> None:
        count = SCALING_FLOATS // len(self.model.columns)
        places = torch.randperm(data.size("train"), generator=seeded())[:count]
        rows, _ = data.fetch("train", places, slice(None), 0)
        self.model.fit_scaling(rows[:, :-1], rows[:, -1])

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        (rows, _), model = batch.data, self.model
        outputs = model(rows[:, :-1], self.solver)
        misfit = loss = self._misfit(outputs, (rows[:, -1] - model.centre) / model.spread)
        if self.size_weight:
            loss = loss + self.size_weight * sum(
                map(model.block.size, model.block.weights().values())
            )
        return {"loss": loss, "misfit": misfit}

    def _misfit(self, outputs: Tensor, target: Tensor) -> Tensor:
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        if self.model.classes:
            return nn.functional.cross_entropy(outputs, target.long())
        return nn.functional.mse_loss(outputs[:, 0], target.to(outputs))

    def begin_evaluation(self, stage: Stage, data: DataModule) -> Outputs:
        return Outputs(data.size(stage), self.model.readout.out_features + 1)

    def evaluate(self, metrics: Outputs, batch: Batch) -> None:
        rows, places = batch.data
        metrics.update(places, torch.cat([self.model.outputs(rows[:, :-1]), rows[:, -1:]], 1))

    def end_evaluation(self, stage: Stage, metrics: Outputs) -> dict[str, Any]:
        _, scored = metrics.compute()
        scored = scored.view(-1, self.model.readout.out_features + 1)
        outputs, target = self.scored = scored[:, :-1], scored[:, -1]
        loss = self._misfit(outputs, target) / self.model.spread.item() ** 2
        if self.model.classes:
            return {"loss": loss, "accuracy": (outputs.argmax(1) == target).double().mean()}
        misses = outputs[:, 0] - target
        square = misses.square().mean()
        r2 = 1 - square / target.var(correction=0)
        return {"loss": loss, "rmse": square.sqrt(), "mae": misses.abs().mean(), "r2": r2}

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.model.outputs(batch.data[0][:, : len(self.model.columns)])
        if not self.model.classes:
            return {"prediction": outputs[:, 0]}
        return {"probability": outputs.softmax(1), "prediction": outputs.argmax(1)}

    def results(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.model(batch.data[0][:, :-1], self.solver)
        return {"probability": outputs.softmax(1)} if self.model.classes else {"target": outputs}

    def figures(self, data: DataModule) -> dict[str, Any]:
        from ocnode.classification.figures import confusion
        from ocnode.tabular.figures import agreement, regions

        model, (outputs, target) = self.model, self.scored
        if not model.classes:
            return {"agreement": agreement(data.description["target"], outputs[:, 0], target)}
        figures = {"confusion": confusion(model.classes, outputs.argmax(1), target.long())}
        if model.inputs.size == len(model.columns) == 2:
            rows = data.splits["test"]
            figures["regions"] = regions(model, rows[:, :2], rows[:, -1])
        return figures

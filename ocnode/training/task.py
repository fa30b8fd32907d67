"""The LightningModule that every task extends."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn

from ocnode import checkpoint
from ocnode.errors import OcnodeError
from ocnode.numerics import GradientMethod, Scheme, Solver
from ocnode.training.batches import Batch
from ocnode.training.data import DataModule
from ocnode.training.learner import Learner
from ocnode.training.schedule import Schedule
from ocnode.training.scorer import Scorer, Stage

__all__ = ["Stage", "Task"]


class Task(Learner, Scorer):
    """Trains, evaluates and saves one plain `model`. docs/extending.md shows a subclass.

    A subclass also defines the objective of a `Learner`, and the metrics of a `Scorer`.

    Args:
        scheme: The rule for one step of the solver.
        steps: Solver steps in training.
        gradient: How the solve is differentiated.
        optimizer: An optimiser's class and arguments.
        schedule: How the learning rate follows the budget.
        compile: Whether to compile the solver. "auto" does so for runs long enough to gain.
        weight_limits: After each step, weights are clamped to ± this. Of two limits, the first is
            for the kernels of convolutions.
    """

    logged: ClassVar[tuple[str, ...]]  # what it logs besides `monitor.SHARED_KEYS`
    optional: ClassVar[tuple[str, ...]] = ()  # what it logs under some settings only
    drawn: ClassVar[tuple[str, ...]] = ()  # the names that `figures` may return
    is_network: ClassVar[bool] = False  # whether its steps are layers, and solve no given equation
    audited_samples: ClassVar[int] = 8  # so few that `blockwise_mean` differentiates every term
    grid_tolerances: ClassVar[dict[str, tuple[float, float]]] = {}  # (atol, rtol) on `results`

    model: Any

    def __init__(
        self,
        scheme: Scheme,
        steps: int,
        gradient: GradientMethod,
        optimizer: OptimizerCallable,
        schedule: Schedule,
        compile: bool | Literal["auto"] = "auto",
        weight_limits: float | tuple[float, float] | None = None,
    ) -> None:
        solver = Solver(scheme, steps, gradient, compile is True)
        super().__init__(solver, optimizer, schedule, compile, weight_limits)
        if not (scheme.is_consistent or self.is_network):
            raise OcnodeError(
                f"{type(scheme).__name__} is an architecture for classifiers and tables. It "
                "changes the equation, whose solution this task needs. Choose another scheme."
            )
        self.save_hyperparameters(logger=False)

    # What a task defines

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        """The model as plain data, from `self.hparams` and the DataModule's description."""
        raise NotImplementedError

    def initialise(self, data: DataModule) -> None:
        """Fit what a new model takes from the training data, such as its scaling."""

    def prepare(self, data: DataModule) -> None:
        """Adapt the data to the model, once, before any of it is evaluated."""

    def figures(self, data: DataModule) -> dict[str, Any]:
        """Named matplotlib figures, and animations as lists of Pillow images."""
        return {}

    # What it may define for `ocnode check`

    def kinks(self) -> dict[str, str]:
        """The terms of the objective that are not smooth everywhere, each with the reason."""
        return {}

    def lift_cut_offs(self) -> list[str]:
        """Switch off whatever alters the gradient on purpose, and describe it."""
        return []

    def results(self, batch: Batch) -> dict[str, Tensor]:
        """Named values, of any shape, that should not depend on the solver's grid."""
        return self.objective(batch)

    def refine(self, factor: int) -> None:
        """Make the steps behind `results` that many times shorter."""
        self.solver = self.solver.refined(factor)

    # What it inherits

    def build(self, data: DataModule, weights: dict[str, Tensor] | None = None) -> None:
        """Construct the model exactly as `ocnode.load` will, with saved weights or new ones."""
        self.data, self.model_recipe = data, self.recipe(data.description)
        self.model = checkpoint.build(self.model_recipe, checkpoint.class_paths(self.model_recipe))
        if isinstance(self.solver.scheme, nn.Module):  # its weights are saved with the model
            self.solver = replace(self.solver, scheme=self.model.scheme)
        if weights is None:
            self.initialise(data)
        else:
            _load_weights(self.model, weights)
        self.prepare(data)

    def on_load_checkpoint(self, saved: dict[str, Any]) -> None:
        if not hasattr(self, "model"):  # as in `load_from_checkpoint`
            self.model_recipe = saved["ocnode"]["model"]
            self.model = checkpoint.build(self.model_recipe, checkpoint.class_paths(self.hparams))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.scores = {}  # the weights are about to change
        super().on_train_batch_start(batch, batch_idx)


def _load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    try:
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()
        raise OcnodeError(
            f"The saved weights do not fit this model; give the model keys of their run. {first}"
        ) from error

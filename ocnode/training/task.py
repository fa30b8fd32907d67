"""The LightningModule that every task extends."""

from dataclasses import replace
from math import inf, isfinite
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn

from ocnode import checkpoint
from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics import Backprop, GradientMethod, Scheme, Solver, layers_across_ranks
from ocnode.numerics.compilation import pays_off
from ocnode.numerics.hamiltonian import Hamiltonians
from ocnode.training.batches import Batch, derive_seed
from ocnode.training.budget import Budget
from ocnode.training.data import DataModule
from ocnode.training.layers import data_ranks, divided_by_layers
from ocnode.training.msa import MSA, Successive
from ocnode.training.schedule import Schedule
from ocnode.training.stopping import Diverged, Stopped, unsolved

Stage = Literal["val", "test"]


class Task(LightningModule):
    """Trains, evaluates and saves one plain `model`. docs/extending.md shows a subclass.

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

    monitor: ClassVar[str]  # selects checkpoints and ranks sweeps, so no loss weight may enter it
    mode: ClassVar[Literal["min", "max"]] = "min"
    logged: ClassVar[tuple[str, ...]]  # what it logs besides `monitor.SHARED_KEYS`
    optional: ClassVar[tuple[str, ...]] = ()  # what it logs under some settings only
    drawn: ClassVar[tuple[str, ...]] = ()  # the names that `figures` may return
    compile_gain: ClassVar[float] = 1  # how many times sooner than others it earns compiling back
    solves_may_fail: ClassVar[bool] = False  # whether fixed steps, too, can raise SolveError
    is_network: ClassVar[bool] = False  # whether its steps are layers, and solve no given equation
    audited_samples: ClassVar[int] = 8  # so few that `blockwise_mean` differentiates every term
    grid_tolerances: ClassVar[dict[str, tuple[float, float]]] = {}  # (atol, rtol) on `results`

    model: Any
    budget: Budget
    closing_effort = 0.0  # its last validation's time, as a multiple of that of training
    in_full = False  # whether `ocnode test` is running, which may take longer than the end of a fit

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
        super().__init__()
        if isinstance(weight_limits, float | int):
            weight_limits = (weight_limits, weight_limits)
        if weight_limits and min(weight_limits) <= 0:
            raise OcnodeError("model.weight_limits must be positive, as in 1.5 or [0.5,1.5].")
        if not (scheme.is_consistent or self.is_network):
            raise OcnodeError(
                f"{type(scheme).__name__} is an architecture for classifiers and tables. It "
                "changes the equation, whose solution this task needs. Choose another scheme."
            )
        self.weight_limits = weight_limits
        self.save_hyperparameters(logger=False)
        self.solver = Solver(scheme, steps, gradient, compile is True)
        self.make_optimizer, self.schedule, self.compiles = optimizer, schedule, compile
        self.scores: dict[str, float] = {}  # of the latest evaluation of the current weights
        self.generator = torch.Generator()  # in the same state on all ranks when a step begins

    # What a task defines

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        """The model as plain data, from `self.hparams` and the DataModule's description."""
        raise NotImplementedError

    def initialise(self, data: DataModule) -> None:
        """Fit what a new model takes from the training data, such as its scaling."""

    def prepare(self, data: DataModule) -> None:
        """Adapt the data to the model, once, before any of it is evaluated."""

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        """Named means over this rank's samples. The one named "loss" is minimised."""
        raise NotImplementedError

    def begin_evaluation(self, stage: Stage, data: DataModule) -> nn.Module:
        """Fresh metrics, such as a MetricCollection. Called on every rank."""
        raise NotImplementedError

    def evaluate(self, metrics: Any, batch: Batch) -> None:
        """Update the metrics with this rank's samples."""
        raise NotImplementedError

    def end_evaluation(self, stage: Stage, metrics: Any) -> dict[str, Any]:
        """Named scalars over the samples of all ranks. Called on every rank."""
        return metrics.compute()

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """Named outputs with one row for each of this rank's samples."""
        raise NotImplementedError

    def figures(self, data: DataModule) -> dict[str, Any]:
        """Named matplotlib figures, and animations as lists of Pillow images."""
        return {}

    def explain(self, error: SolveError, batch: Batch) -> str:
        """A failed solve of `objective(batch)`, in the user's names and units."""
        return str(error)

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

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._trained = [p for p in self.parameters() if p.requires_grad]
        try:
            optimizer = self.make_optimizer(self._trained)
        except (TypeError, ValueError) as error:
            raise OcnodeError(f"model.optimizer: {error}") from error
        self._peaks = [group["lr"] for group in optimizer.param_groups]
        if isinstance(optimizer, MSA):
            self._use_hamiltonians(optimizer)
        self._optimizer = optimizer
        self.solver = divided_by_layers(self.solver, self.trainer)
        return optimizer

    def _use_hamiltonians(self, optimizer: MSA) -> None:
        trainer = self.trainer
        is_plain = trainer.accumulate_grad_batches == 1 and trainer.precision != "16-mixed"
        if type(self.solver.gradient) is not Backprop or not is_plain:
            raise OcnodeError(
                "MSA finds the co-states itself, and goes over one batch several times. It needs "
                "gradient=backprop, and neither accumulated batches nor 16-mixed precision."
            )
        self.solver = replace(self.solver, gradient=optimizer.hamiltonians)

    def on_train_start(self) -> None:
        if self.compiles == "auto":
            limits = (self.budget.max_seconds, self.budget.max_steps)
            seconds, steps = (None if x == inf else int(self.compile_gain * x) for x in limits)
            self.solver = replace(self.solver, compile=pays_off(seconds, steps))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.scores = {}
        factor = self.schedule(self.budget.used, self.budget.stalls.count)
        for group, peak in zip(self.trainer.optimizers[0].param_groups, self._peaks, strict=True):
            group["lr"] = peak * factor
        self.reseed(batch)

    def reseed(self, batch: Batch) -> None:
        """Seeding every step leaves no random state to save, and none for validation to disturb."""
        seed = self.data.seed
        self.generator.manual_seed(derive_seed(seed, "noise", batch.number))
        own_seed = derive_seed(seed, "rank", batch.number, data_ranks(self._trainer)[0])
        torch.default_generator.manual_seed(own_seed)
        if self.on_gpu:
            torch.cuda.manual_seed(own_seed)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        fault, is_repeated = "", False
        if isinstance(hamiltonians := self.solver.gradient, Hamiltonians):
            hamiltonians.samples = batch.count
            if is_repeated := hamiltonians.is_held:
                self.reseed(batch)
        ranks = data_ranks(self.trainer)[1]
        try:
            with layers_across_ranks(ranks < self.trainer.world_size):
                terms = self.objective(batch)
        except SolveError as error:
            fault = self.explain(error, batch)
        if (self.solves_may_fail or self.solver.scheme.iterates) and ranks > 1:
            faults = [""] * ranks  # all ranks must stop, though one alone failed
            torch.distributed.all_gather_object(faults, fault)
            fault = max(faults)
        if fault:
            raise Stopped(unsolved(fault, self.global_step + 1))
        self._batch = batch
        # DDP averages the ranks evenly, though their shares may differ by a sample.
        if (weight := batch.count * ranks / batch.size) != 1:
            terms = {name: value * weight for name, value in terms.items()}
        if not is_repeated:
            self.terms = {name: value.detach() for name, value in terms.items()}
        return {"loss": terms["loss"]}

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        try:
            super().backward(loss, *args, **kwargs)
        except SolveError as error:  # in the adjoint, where the other ranks cannot be told
            fault = self.explain(error, self._batch)
            raise OcnodeError(unsolved(fault, self.global_step + 1)) from error

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        gradients = [p.grad for p in self._trained if p.grad is not None]
        self.gradient_norm = nn.utils.get_total_norm(gradients)
        # Looking would make a GPU wait, so there the check is left to the next log.
        if self.gradient_norm.is_cpu and not isfinite(self.gradient_norm):
            raise Diverged("loss or its gradient", self.global_step + 1)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_algorithm == "value":
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val:  # Lightning would take the norm again
            nn.utils.clip_grads_with_norm_(self._trained, gradient_clip_val, self.gradient_norm)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if isinstance(self._optimizer, Successive):
            self.terms["residual"] = self._optimizer.residual
        if self.weight_limits:
            for weight in self._trained:
                limit = self.weight_limits[0 if weight.ndim > 2 else 1]
                weight.detach().clamp_(-limit, limit)

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this some forty times in a step, and nn.Module's checks are slow.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def on_validation_epoch_start(self) -> None:
        self._begin("val")

    def on_test_epoch_start(self) -> None:
        self._begin("test")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if batch.count:
            with self._full_precision():
                self.evaluate(self._evaluation[1], batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        stage, metrics = self._evaluation
        with self._full_precision():
            values = self.end_evaluation(stage, metrics)
        self.scores = {f"{stage}/{name}": float(value) for name, value in values.items()}
        self.log_dict(self.scores, logger=False)  # for callbacks such as EarlyStopping

    def agreed_score(self, scores: dict[str, float]) -> float:
        """Rank 0's monitored score or inf, signed so that less is better. All ranks call it."""
        sign = 1 if self.mode == "min" else -1
        return self.trainer.strategy.broadcast(sign * scores.get(self.monitor, sign * inf))

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        with self._full_precision():
            outputs = self.predict(batch) if batch.count else {}
        return {name: value.detach().cpu() for name, value in outputs.items()}

    def _begin(self, stage: Stage) -> None:
        with self._full_precision():
            metrics = self.begin_evaluation(stage, self.data)
        # In a tuple, the metrics stay out of the module's state and so out of checkpoints.
        self._evaluation = (stage, metrics.to(self.device))

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)


def _load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    try:
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()
        raise OcnodeError(
            f"The saved weights do not fit this model; give the model keys of their run. {first}"
        ) from error

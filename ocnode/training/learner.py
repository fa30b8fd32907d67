"""A task's training: its optimiser, its noise, and one step on its objective."""

from dataclasses import replace
from math import inf, isfinite
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics import Backprop, Solver, layers_across_ranks
from ocnode.numerics.compilation import pays_off
from ocnode.numerics.hamiltonian import Hamiltonians
from ocnode.training.batches import Batch, derive_seed
from ocnode.training.budget import Budget
from ocnode.training.data import DataModule
from ocnode.training.layers import data_ranks, divided_by_layers
from ocnode.training.msa import MSA, Successive
from ocnode.training.schedule import Schedule
from ocnode.training.stopping import Diverged, Stopped, unsolved


class Learner(LightningModule):
    """The part of `Task` that minimises an objective."""

    compile_gain: float = 1  # how many times sooner than others it earns compiling back
    solves_may_fail: ClassVar[bool] = False  # whether fixed steps, too, can raise SolveError

    data: DataModule
    budget: Budget
    closing_effort = 0.0  # its last validation's time, as a multiple of that of training

    def __init__(
        self,
        solver: Solver,
        optimizer: OptimizerCallable,
        schedule: Schedule,
        compile: bool | Literal["auto"],
        weight_limits: float | tuple[float, float] | None,
    ) -> None:
        super().__init__()
        if isinstance(weight_limits, float | int):
            weight_limits = (weight_limits, weight_limits)
        if weight_limits and min(weight_limits) <= 0:
            raise OcnodeError("model.weight_limits must be positive, as in 1.5 or [0.5,1.5].")
        self.solver, self.make_optimizer, self.schedule = solver, optimizer, schedule
        self.compiles, self.weight_limits = compile, weight_limits
        self.generator = torch.Generator()  # in the same state on all ranks when a step begins

    # What a task defines

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        """Named means over this rank's samples. The one named "loss" is minimised."""
        raise NotImplementedError

    def explain(self, error: SolveError, batch: Batch) -> str:
        """A failed solve of `objective(batch)`, in the user's names and units."""
        return str(error)

    # What it inherits

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._trained = [p for p in self.parameters() if p.requires_grad]
        try:
            optimizer = self.make_optimizer(self._trained)
        except (TypeError, ValueError) as error:
            raise OcnodeError(f"model.optimizer: {error}") from error
        if self.trainer.precision == "16-mixed" and optimizer.defaults.get("fused"):
            # Lightning leaves its gradients scaled, so clipping and MSA would see false ones.
            raise OcnodeError(
                f"{type(optimizer).__name__} takes a fused step, which trainer.precision=16-mixed "
                "does not allow. Choose bf16-mixed."
            )
        self._peaks = [group["lr"] for group in optimizer.param_groups]
        if isinstance(optimizer, MSA):
            self._use_hamiltonians(optimizer)
        self._optimizer = optimizer
        self.solver = divided_by_layers(self.solver, self.trainer)
        return optimizer

    def _use_hamiltonians(self, optimizer: MSA) -> None:
        if type(self.solver.gradient) is not Backprop or self.trainer.accumulate_grad_batches > 1:
            raise OcnodeError(
                "MSA finds the co-states itself, and goes over one batch several times. It needs "
                "gradient=backprop, and no accumulated batches."
            )
        self.solver = replace(self.solver, gradient=optimizer.hamiltonians)

    def on_train_start(self) -> None:
        if self.compiles == "auto":
            # However much a step gains, the compilation itself must fit into a limit on time.
            time = min(self.compile_gain, 6) * self.budget.max_seconds
            limits = (time, self.compile_gain * self.budget.max_steps)
            seconds, steps = (None if x == inf else int(x) for x in limits)
            self.solver = replace(self.solver, compile=pays_off(seconds, steps))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        factor = self.schedule(self.budget.used, self.budget.stalls.count)
        for group, peak in zip(self.trainer.optimizers[0].param_groups, self._peaks, strict=True):
            group["lr"] = peak * factor
        self.reseed(batch)

    def reseed(self, batch: Batch) -> None:
        """Seeding every step leaves no random state to save, and none for validation to disturb."""
        seed = self.data.seed
        self.generator.manual_seed(derive_seed(seed, "noise", batch.number))
        own_seed = derive_seed(seed, "rank", batch.number, batch.share.start)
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

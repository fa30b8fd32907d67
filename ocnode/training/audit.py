"""Whether a task's gradient is right, and whether its results depend on the solver's grid."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from ocnode.errors import NonFiniteError, OcnodeError
from ocnode.numerics import Adjoint, Backprop, EmbeddedRungeKutta, GradientMethod, Recompute, Solver
from ocnode.numerics.replay import Replay
from ocnode.numerics.taylor import Taylor, taylor_test
from ocnode.training.batches import Batch, Batches, seeded
from ocnode.training.budget import Budget
from ocnode.training.msa import joined
from ocnode.training.task import Task

GRADIENT_TOLERANCE = 1e-4
REFINEMENT = 4


@dataclass
class Comparison:
    """A method's gradient of the loss, against the exact one."""

    name: str
    is_own: bool
    error: float = math.nan  # ‖g − exact‖ / ‖exact‖
    derivative: float = math.nan  # along the Taylor test's direction
    refusal: str = ""

    @property
    def passes(self) -> bool:
        return self.error <= GRADIENT_TOLERANCE


@dataclass
class Move:
    """A result's mean on the run's grid and on the finer one, and its entries' mean change."""

    coarse: float
    fine: float
    change: float
    allowed: float | None

    @property
    def passes(self) -> bool:
        return self.allowed is None or self.change <= self.allowed


@dataclass
class Audit:
    """What `audit` found. A term that has no gradient has no Taylor test."""

    samples: int
    taylor: dict[str, Taylor | None]
    methods: list[Comparison]
    moves: dict[str, Move]
    kinks: dict[str, str]
    cut_offs: list[str]


def audit(task: Task, compile: bool = False) -> Audit:
    """Audit a built task on the CPU, in float64. The task is of no further use afterwards.

    Arguments:
        compile: Whether the run's own gradient method is also compiled.
    """
    task.budget = Budget(1)
    task.budget.step = 1  # weights in the objective that follow the budget take their last values
    task.double().train()
    cut_offs, own = task.lift_cut_offs(), replace(task.solver, compile=compile)
    plain = replace(own, gradient=Backprop(), compile=False)
    probe = _Probe(task, _batch(task, min(task.audited_samples, task.data.batch_size)))

    taylor = probe.taylor_tests(plain)
    if not plain.tally.solves:
        raise OcnodeError(f"{type(task).__name__}.objective must solve with self.solver.")
    exact = probe.gradient(probe.terms(plain)["loss"])
    others = [way for way in (Backprop, Recompute, Adjoint) if type(own.gradient) is not way]
    methods = [probe.compare(own, own.gradient, exact, is_own=True)]
    methods += [probe.compare(plain, way(), exact, is_own=False) for way in others]
    task.solver = plain
    return Audit(probe.batch.size, taylor, methods, _moves(task), task.kinks(), cut_offs)


def _batch(task: Task, samples: int) -> Batch:
    """The run's first training batch, had it been of this size."""
    data = task.data
    batch = Batches(partial(data.fetch, "train"), data.size("train"), samples, seed=data.seed)[0]

    def precise(x: Tensor) -> Tensor:
        return x.double() if x.is_floating_point() else x

    return replace(batch, data=apply_to_collection(batch.data, Tensor, precise, allow_frozen=True))


class _Probe:
    """The objective on one batch with one draw of all its noise, along one random direction."""

    def __init__(self, task: Task, batch: Batch) -> None:
        self.task, self.batch = task, batch
        self.weights = [p for p in task.parameters() if p.requires_grad]
        self.origin = joined(self.weights)
        noise = torch.randn(len(self.origin), generator=seeded("audit"), dtype=torch.float64)
        self.direction = noise * (self.origin.square().mean().sqrt().item() or 1.0)

    def terms(self, solver: Solver) -> dict[str, Tensor]:
        if isinstance(solver.scheme, Replay):
            solver.scheme.rewind()
        self.task.solver = solver
        self.task.reseed(self.batch)
        return self.task.objective(self.batch)

    def gradient(self, term: Tensor) -> Tensor:
        found = torch.autograd.grad(term, self.weights, retain_graph=True, materialize_grads=True)
        return joined(found)

    def compare(
        self, solver: Solver, method: GradientMethod, exact: Tensor, is_own: bool
    ) -> Comparison:
        name = type(method).__name__
        try:
            found = self.gradient(self.terms(replace(solver, gradient=method))["loss"])
        except OcnodeError as error:
            return Comparison(name, is_own, refusal=str(error))
        miss = (found - exact).norm()
        relative = (miss / exact.norm()).item() if miss else 0.0
        return Comparison(name, is_own, relative, (found @ self.direction).item())

    def taylor_tests(self, solver: Solver) -> dict[str, Taylor | None]:
        if isinstance(solver.scheme, EmbeddedRungeKutta):
            solver = replace(solver, scheme=Replay(solver.scheme))
        terms = self.terms(solver)
        if not (terms["loss"].isfinite() and terms["loss"].requires_grad):
            raise OcnodeError(f"The loss, {terms['loss'].item():.6g}, has no gradient to audit.")
        derivatives = {
            name: (self.gradient(term) @ self.direction).item()
            for name, term in terms.items()
            if term.requires_grad
        }

        @cache
        @torch.no_grad()
        def values(h: float) -> dict[str, float]:
            self._move_to(self.origin + h * self.direction)
            try:
                return {name: term.item() for name, term in self.terms(solver).items()}
            except NonFiniteError:  # the longest strides may wreck the model
                return dict.fromkeys(terms, math.nan)
            finally:
                self._move_to(self.origin)

        if not math.isclose(values(0.0)["loss"], terms["loss"].item(), rel_tol=1e-9):
            raise OcnodeError(
                "The objective gave two values for one batch, so its gradient cannot be tested. "
                "Draw its noise from self.generator or from torch, and keep no state between calls."
            )

        def test(name: str) -> Taylor:
            return taylor_test(lambda h: values(h)[name], derivatives[name])

        return {name: test(name) if name in derivatives else None for name in terms}

    def _move_to(self, point: Tensor) -> None:
        parts = point.split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))


@torch.no_grad()
def _moves(task: Task) -> dict[str, Move]:
    batch = _batch(task, task.data.batch_size)
    task.reseed(batch)
    coarse = task.results(batch)
    task.refine(REFINEMENT)
    task.reseed(batch)
    fine, moves = task.results(batch), {}
    for name, after in fine.items():
        allowed = None
        if name in task.grid_tolerances:
            atol, rtol = task.grid_tolerances[name]
            allowed = atol + rtol * after.abs().mean().item()
        means = (x.mean().item() for x in (coarse[name], after, (after - coarse[name]).abs()))
        moves[name] = Move(next(means), next(means), next(means), allowed)
    return moves

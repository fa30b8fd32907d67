"""Train a feedback controller."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ocnode.control import Agents, Controller, DynamicProgramming, OpenLoop
from ocnode.control.dynamic_programming import MAX_DIMENSION
from ocnode.control.evaluation import Outcomes, clear_starts, grid_optimality, modes, optimality
from ocnode.control.objective import ControlLoss, GuidedLoss, held_periods
from ocnode.errors import OcnodeError, notify
from ocnode.nn import Field
from ocnode.numerics import Adjoint
from ocnode.numerics.refinement import settling_factor
from ocnode.training.batches import Batch, seeded
from ocnode.training.data import DataModule
from ocnode.training.task import Stage, Task

CHECKED_STARTS = 16
HIT_PRICE = 10  # in selecting checkpoints, as a multiple of the mean cost
COSTS = ("cost", "running", "terminal", "distance", "worst_distance")
SAFETY = ("clearance", "hit_rate", "hit_bound")


class ControlTask(Task):
    """Feedback control through a learnt value function.

    Args:
        field: The potential's class, and its arguments after the dimension.
        loss: `GuidedLoss`, or the thesis's `HJBLoss`.
        safe: Whether agents' controls pass through the safety filter.
        evaluation_steps: RK4 steps of a simulation without the filter. For a problem with its own
            dynamics, validation doubles them until the cost has settled.
        open_loop: The solver with which `ocnode test` compares the controller.
        gap_starts: The test starts that it solves. Unset, from 2 to 64 by the problem's size.
            With 0, neither it nor the grid is solved.
        value_grid: The solver whose value function scores the controller in `ocnode test`, for up
            to three states without hard constraints.
    """

    monitor = "val/score"
    logged = (
        *("train/running", "train/terminal", "train/intrusion", "train/value_error"),
        *("val/score", "val/cost", "val/distance"),
        *(f"test/{name}" for name in (*COSTS, "nominal_cost", "overlapping_starts")),
        *(f"test/{mode}_{x}" for mode in ("filtered", "unfiltered") for x in ("cost", *SAFETY)),
    )
    drawn = ("trajectories", "animation", "controls", "states")
    grid_tolerances: ClassVar = {"cost": (0.0, 0.01)}
    model: Controller

    def __init__(
        self,
        field: Callable[[int], Field],
        loss: ControlLoss,
        safe: bool = True,
        evaluation_steps: int = 100,
        open_loop: OpenLoop = OpenLoop(tolerance=1e-5),  # noqa: B008
        gap_starts: int | None = None,
        value_grid: DynamicProgramming = DynamicProgramming(),  # noqa: B008
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if evaluation_steps < 1 or (gap_starts or 0) < 0:
            raise OcnodeError("model.evaluation_steps must be at least 1, model.gap_starts 0.")
        self.loss, self.open_loop, self.gap_starts = loss, open_loop, gap_starts
        self.value_grid, self.least_steps = value_grid, self.solver.steps

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        arguments = {
            "problem": description["problem"],
            "field": {**self.hparams["field"], "partial": True},
            "guided": self.loss.guided,
            "safe": self.hparams["safe"],
            "steps": self.hparams["evaluation_steps"],
        }
        return {"class_path": "ocnode.control.Controller", "init_args": arguments}

    @property
    def _refines(self) -> bool:
        """Agents are simulated exactly, and the published recipes keep their grids."""
        return self.loss.guided and not isinstance(self.model.problem, Agents)

    def initialise(self, data: DataModule) -> None:
        model, starts = self.model, data.splits["val"][:CHECKED_STARTS]
        model.phi.fit(model.problem)

        def costs(factor: int) -> Tensor:
            solver = replace(self.solver, steps=factor * self.least_steps, compile=False)
            terms = self.loss(model, solver, starts, generator=seeded())
            return terms["running"] + terms["terminal"]

        if not (factor := settling_factor(costs, rtol=0.02) if self._refines else 1):
            raise OcnodeError(
                "The closed loop is unstable or too stiff for 32 times model.steps. Raise "
                "model.steps or control_weight, or lower start_std or the horizon."
            )
        model.training_refinement = factor

    def prepare(self, data: DataModule) -> None:
        periods, solver = held_periods(self.model.problem, self.solver), self.solver
        is_special = solver.scheme.adaptive or isinstance(solver.gradient, Adjoint)
        if periods and self.loss.guided and is_special:
            notify(
                f"The {periods} control periods are few enough to be simulated exactly, so "
                "training takes neither adaptive steps nor the adjoint."
            )

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        self.solver = replace(self.solver, steps=self.least_steps * self.model.training_refinement)
        starts = batch.data.to(self.model.problem.start)
        return self.loss(self.model, self.solver, starts, self.budget.used, self.generator)

    def begin_evaluation(self, stage: Stage, data: DataModule) -> nn.ModuleDict:
        model = self.model

        def costs(factor: int) -> Tensor:
            model.refinement = factor  # the last, finer grid stays
            return model.simulate(data.splits["val"][:CHECKED_STARTS]).cost

        if stage == "val" and self._refines and not settling_factor(costs, rtol=1e-3):
            notify(f"The cost had not settled in {model.steps} steps. Is the closed loop stable?")
        ways = modes(model.problem).items()
        chosen = {name: way for name, way in ways if stage == "test" or way == model.safe}
        return nn.ModuleDict({name: Outcomes(model, way) for name, way in chosen.items()})

    def evaluate(self, metrics: Any, batch: Batch) -> None:
        for outcomes in metrics.values():
            outcomes.update(self.model, batch.data)

    def end_evaluation(self, stage: Stage, metrics: Any) -> dict[str, Any]:
        model, problem = self.model, self.model.problem
        results = {mode: outcomes.compute() for mode, outcomes in metrics.items()}
        own = results["filtered" if model.safe else "unfiltered"]
        if stage == "val":
            # The thesis's cost has its own price for hits.
            price = HIT_PRICE * self.loss.guided * own["cost"].abs() * own["hit_rate"]
            return {"score": own["cost"] + price, "cost": own["cost"], "distance": own["distance"]}

        has_goal = problem.has_target or problem.has_fixed_end
        scores = {name: own[name] for name in COSTS if has_goal or "distance" not in name}
        scores["nominal_cost"] = model.simulate(problem.start[None]).cost[0]
        size = problem.floats_per_state
        count = min(max(1000 // size, 2), 64) if self.gap_starts is None else self.gap_starts
        if self.in_full and count:
            starts = clear_starts(problem, self.data.splits["test"])
            scores |= optimality(model, starts[:count], self.open_loop)
            if len(problem.start) <= MAX_DIMENSION and not problem.space:
                scores |= grid_optimality(model, starts, self.value_grid)
        if problem.space:
            scores["overlapping_starts"] = own["overlapping_starts"]
            for mode, result in results.items():
                scores |= {f"{mode}_{name}": result[name] for name in ("cost", *SAFETY)}
        return scores

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            run = self.model.simulate(batch.data)
        times = run.times.expand(batch.count, -1)
        outputs = {"t": times, "states": run.states, "controls": run.controls, "cost": run.cost}
        return outputs | ({"clearance": run.clearance} if self.model.problem.space else {})

    def kinks(self) -> dict[str, str]:
        return self.loss.kinks(self.model.problem)

    def lift_cut_offs(self) -> list[str]:
        if not isinstance(self.loss, GuidedLoss) or self.loss.exact_gradient:
            return []
        self.loss = replace(self.loss, exact_gradient=True)
        clipped = ["Training clips the agents' co-states."] * isinstance(self.model.problem, Agents)
        return ["Training holds the path and its cost fixed in value_error.", *clipped]

    def results(self, batch: Batch) -> dict[str, Tensor]:
        # Under the filter, agents are simulated exactly. Without it, contact makes their cost jump.
        name = "unfiltered_cost" if isinstance(self.model.problem, Agents) else "cost"
        cost = self.model.simulate(batch.data[:CHECKED_STARTS], filtered=False).cost
        return self.objective(batch) | {name: cost}

    def refine(self, factor: int) -> None:
        super().refine(factor)
        self.least_steps *= factor
        self.model.refinement *= factor

    def figures(self, data: DataModule) -> dict[str, Any]:
        from ocnode.control.figures import draw

        return draw(self.model, clear_starts(self.model.problem, data.splits["test"][:1000]))

"""Fit a differential equation to measured time series."""

from collections.abc import Callable
from contextlib import suppress
from math import inf, nan
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor

from ocnode.errors import OcnodeError, SolveError, notify
from ocnode.nn import Field
from ocnode.numerics.loop import SMALL_STATE
from ocnode.series import Equations, ShootingLoss, Simulator
from ocnode.series.evaluation import (
    FLOOR,
    TOLERANCE,
    SimulationErrors,
    horizon_windows,
    refine_grid,
)
from ocnode.series.records import LANES, Records, SeriesError, Windows
from ocnode.series.simulator import COMPILED_STEPS
from ocnode.training.batches import Batch
from ocnode.training.data import DataModule
from ocnode.training.task import Stage, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HIDDEN = 2
MAX_HIDDEN = 256
RETRIES = (1, 4, 16, 64)  # factors on the steps, for a batch that has turned stiff


class SeriesTask(Task):
    """Time-series regression by multiple shooting.

    Args:
        field: The network's class, and its arguments after the dimension; or null for none.
        loss: The windows, and the prior on the network.
        hidden: How many unobserved states to add. Unset, two, unless the observed states determine
            their own rates or there are equations.
        equations: The rates of some states, as {state: formula} or as a subclass of `Equations`.
        constants: A first guess at each unknown constant of the equations.
        start: Formulas for the states whose value at the beginning of a series is known.
        correct: Whether the network also adds to the states that have an equation.
        initial: Whether each training series' first state is inferred from its first rows, or is a
            parameter that is fitted to all of them.
        log: Whether the states are positive, and their errors are taken on a log scale.
        linear: Whether a linear term stands beside the network.
        degree: That of a polynomial beside them, or 0. Unset, there is one if the observed states
            determine their own rates and there are no equations.
        standardise: Whether the states and the time are scaled.
        adapt_steps: Whether training takes the steps that validation finds necessary.
    """

    monitor = "val/error"
    logged = (
        *("train/error", "train/window", "val/error", "val/free_run", "val/steps"),
        *("test/error", "test/free_run"),
    )
    drawn = ("fit", "forecast", "phase")
    grid_tolerances: ClassVar = {"errors": (2 * FLOOR, 2 * TOLERANCE)}
    solves_may_fail = True
    model: Simulator

    def __init__(
        self,
        loss: ShootingLoss,
        field: Callable[[int], Field] | None = None,
        hidden: int | None = None,
        equations: Equations | dict[str, str | float] | None = None,
        constants: dict[str, float] | None = None,
        start: dict[str, str | float] | None = None,
        correct: bool = False,
        initial: Literal["inferred", "fitted"] = "inferred",
        log: bool = False,
        linear: bool = True,
        degree: int | None = None,
        standardise: bool = True,
        adapt_steps: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if hidden is not None and not 0 <= hidden <= MAX_HIDDEN:
            raise OcnodeError(f"model.hidden must be from 0 to {MAX_HIDDEN}, not {hidden}.")
        self.loss, self.fits_starts = loss, initial == "fitted"
        self.standardises, self.adapts = standardise, adapt_steps

    def recipe(self, description: dict[str, Any]) -> dict[str, Any]:
        given = self.hparams
        hidden = given["hidden"]
        if hidden is None:
            hidden = 0 if description["complete"] or given["equations"] else HIDDEN
        degree = given["degree"]
        if degree is None:
            degree = 0 if hidden or given["equations"] else description["degree"]
        passed = ("linear", "equations", "start", "constants", "correct", "log", "scheme", "steps")
        arguments = {
            "columns": description["states"],
            **{key: description[key] for key in ("inputs", "covariates", "history", "time_unit")},
            "interpolation": "hold" if description["hold"] else "linear",
            "hidden": hidden,
            "degree": degree,
            "complete": description["complete"],
            "field": given["field"] and {**given["field"], "partial": True},
            **{key: given[key] for key in passed},
        }
        return {"class_path": "ocnode.series.Simulator", "init_args": arguments}

    def initialise(self, data: DataModule) -> None:
        model, train = self.model, data.splits["train"]
        if not model.restarts and not all(records.fresh.all() for records in data.splits.values()):
            raise OcnodeError(
                "Hidden states cannot be inferred from one row in the middle of a series. Raise "
                "data.history, or hold out whole series."
            )
        model.fit_scales(train, self.standardises)
        model.fit_polynomial(train)
        if self.hparams["hidden"] is None and model.hidden and not self.hparams["equations"]:
            notify(
                f"The columns do not determine their own rates, so {HIDDEN} hidden states are "
                f"added (model.hidden). They are inferred from data.history={model.history} rows."
            )
        if model.law.equations:  # a stiff or unbounded guess shows before any training
            centres = torch.linspace(0, len(train.observed) - 1, LANES).long()
            refine_grid(model, self.loss.windows(model, train, centres, used=0))

    def prepare(self, data: Any) -> None:
        model, simulated = self.model, data.splits.get("predict") or data.splits.get("test")
        steps = len(simulated.times) / min(len(simulated), LANES) if simulated else 0
        is_long = steps * model.solver().steps >= COMPILED_STEPS
        model.compiles = (is_long or None) if self.compiles == "auto" else self.compiles
        if "predict" not in data.splits:
            self._check_leaks(data.splits, data.refuses_seen)
        elif data.forecast and model.restarts:
            data.keep_last(model.history)
        if "predict" in data.splits and not model.starts_itself:
            self._check_starts(data.splits["predict"])
        if self.fits_starts and "train" in data.splits:
            model.observer.fit_starts_of(data.splits["train"])

    def _check_leaks(self, splits: dict[str, Records], refuses: bool) -> None:
        own = set(splits["train"].keys.tolist()) if "train" in splits else set()
        before = self.model.trained_on - own
        for split in sorted(splits.keys() - {"train"}):
            pairs = zip(splits[split].names, splits[split].keys.tolist(), strict=True)
            if seen := [name for name, key in pairs if key in before]:
                leak = f"The weights were trained on {len(seen)} of the {split} records"
                if refuses:
                    raise OcnodeError(
                        f"{leak}, first {seen[0]}. Hold out others, with data.test or data.split. "
                        "If they only begin alike, give data.same_series=false."
                    )
                notify(f"{leak}, first {seen[0]}, or on records that begin alike.")

    def _check_starts(self, records: Records) -> None:
        counts = records.observed_offsets.diff()
        for index in (counts == 0).nonzero()[:1, 0].tolist():
            raise OcnodeError(
                f"There is no value of {self.model.columns} in {records.names[index]} to start "
                "from. Fill its first row."
            )
        first = records.states[records.offsets[:-1]].isnan().any(1)
        if (short := (counts < self.model.history) | first).any():
            notify(
                f"The model starts from {self.model.history} filled rows. With fewer, as in "
                f"{records.names[int(short.int().argmax())]}, it guesses some of the first state."
            )

    def on_train_start(self) -> None:
        model, splits = self.model, self.data.splits
        window = self.loss.length(model, splits["train"]) * self.solver.steps
        self.compile_gain = max(6, window / 6)  # uncompiled, every step of a window costs alike
        super().on_train_start()
        model.compiles = self.solver.compile or model.compiles
        model.trained_on |= set(splits["train"].keys.tolist())
        interval = model.scales.interval.item()
        model.baselines.fit(splits["train"], splits["val"], interval, model.history)
        self._threads = torch.get_num_threads()
        if self.data.batch_size * len(model.law.states) <= SMALL_STATE and not self.on_gpu:
            torch.set_num_threads(1)  # the optimiser's products are as small as the loop's

    def on_train_end(self) -> None:
        torch.set_num_threads(self._threads)

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        model, records, used = self.model, self.data.splits["train"], self.budget.used
        windows = self._windows = self.loss.windows(model, records, batch.data.cpu(), used)
        count = max(len(records), len(records.observed) / int(model.scales.horizon))
        length = torch.tensor(float(self.loss.length(model, records, used)), device=self.device)
        solver = self.solver.refined(model.refinement) if self.adapts else self.solver
        *tries, last = RETRIES if self.adapts and not solver.scheme.adaptive else RETRIES[:1]
        for factor in tries:
            with suppress(SolveError):
                return self.loss(model, solver.refined(factor), windows, count) | {"window": length}
        return self.loss(model, solver.refined(last), windows, count) | {"window": length}

    def explain(self, error: SolveError, batch: Batch) -> str:
        if isinstance(error, SeriesError):
            return str(error)
        sample = error.sample or 0  # in the adjoint, which knows only the time within its step
        first, last = self._windows.times[sample, [0, -1]].tolist()
        where = f"in {self._windows.names[sample]} between t = {first:.10g} and {last:.10g}"
        return f"{error.fault} {where}. {error.remedy}"

    def results(self, batch: Batch) -> dict[str, Tensor]:
        windows = self.loss.windows(self.model, self.data.splits["train"], batch.data.cpu(), 1)
        _, errors, scored = self.model.run(windows)
        return {"errors": errors[scored]}

    def refine(self, factor: int) -> None:
        self.model.refinement *= factor

    def begin_evaluation(self, stage: Stage, data: DataModule) -> SimulationErrors:
        self._records, self._fault = data.splits[stage], None
        if stage == "val":
            try:
                refine_grid(self.model, _sample(self.model, self._records))
            except SolveError as error:
                self._fault = error
        return SimulationErrors(self.model.columns, with_baselines=stage == "test")

    def evaluate(self, metrics: SimulationErrors, batch: Batch) -> None:
        metrics.update(self.model, self._records, batch.data.cpu())

    def end_evaluation(self, stage: Stage, metrics: SimulationErrors) -> dict[str, Any]:
        scores: dict[str, Any] = metrics.compute()
        if stage == "test":
            return scores
        if self._fault:
            notify(f"{self._fault} Such weights are not kept as the best.")
            scores["error"] = inf
        scores["steps"] = self.model.steps * self.model.refinement
        return scores | {f"constants/{name}": x for name, x in self.model.constants.items()}

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        model, records = self.model, self.data.splits["predict"]
        runs: dict[int, Tensor] = {}
        forecasts = self.data.forecast  # type: ignore[attr-defined]
        lengths = records.offsets.diff().tolist()
        for indices, windows in records.whole(batch.data.cpu()):
            history = windows.times.shape[1] if forecasts else model.history
            late = windows.states.isfinite().any(2).cumsum(1) > history
            windows = windows._replace(states=windows.states.masked_fill(late[..., None], nan))
            run = model.run(windows, history=history, as_given=forecasts)
            states = model.scales.unscaled(run.states[..., : len(model.columns)])
            runs |= {i: run[: lengths[i]] for i, run in zip(indices.tolist(), states, strict=True)}
        rows = torch.cat([runs[index] for index in sorted(runs)])
        return {f"predicted_{name}": x for name, x in zip(model.columns, rows.T, strict=True)}

    def figures(self, data: DataModule) -> dict[str, Figure]:
        from ocnode.series.figures import draw

        return draw(self.model, data.splits, data.clock.column or "t")  # type: ignore[attr-defined]


def _sample(model: Simulator, records: Records) -> Windows:
    """One batch of windows, the same on every rank."""
    indices = torch.arange(len(records))[:: len(records) // LANES + 1]
    return next(horizon_windows(model, records, indices))

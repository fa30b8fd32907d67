"""Simulation errors in the user's units, on a grid that can be trusted."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torchmetrics import Metric

from ocnode.errors import SolveError, notify
from ocnode.numerics.refinement import settling_factor
from ocnode.series.records import Records, Windows
from ocnode.series.simulator import Simulator

DOUBLINGS = 7
TOLERANCE = 0.05  # of the model's own error; or, if that is more, `FLOOR` standard deviations
FLOOR = 1e-4


@torch.no_grad()
def refine_grid(model: Simulator, windows: Windows) -> None:
    """Set `model.refinement` to the coarsest grid that halving the step hardly moves.

    A fit can learn the errors of its grid, and then describes no differential equation.

    Raises:
        SolveError: If no grid will do, which leaves the model as it was.
    """
    faults: list[SolveError] = []

    def errors(factor: int) -> Tensor:
        faults.clear()
        try:
            _, errors, scored = model.run(windows, model.solver(factor))
        except SolveError as error:
            if model.scheme.adaptive:
                raise
            faults.append(error)
            return torch.tensor(torch.nan)
        return torch.cat([errors[scored], errors.new_zeros(1)])

    factor = settling_factor(errors, atol=FLOOR, rtol=TOLERANCE, doublings=DOUBLINGS)
    if factor is None:
        finest = 2**DOUBLINGS
        if not faults:
            runs = [model.run(windows, model.solver(f)).states for f in (finest, finest // 2)]
            moved = (runs[0] - runs[1]).abs().amax(2)
            row, sample = (moved >= moved.max() / 10).T.nonzero()[0].tolist()
            time = windows.times[sample, row].item()
            faults.append(windows.fault("The solution depends on the step", "", time, sample))
        faults[0].remedy = (
            f"It does so even with {finest * model.steps} steps between rows, so it is unbounded, "
            "chaotic or stiff there. Check the equations and the first guesses of their constants."
        )
        raise faults[0]
    model.refinement = factor


def horizon_windows(model: Simulator, records: Records, indices: Tensor) -> Iterator[Windows]:
    """Batches of windows that cover these records, each as long as the model's horizon."""
    length = int(model.scales.horizon) if model.restarts else len(records.observed)
    return records.tiles(indices, model.history, length)


class SimulationErrors(Metric):
    """Root mean squared errors over the observed cells that a simulation was not shown.

    `error` is over windows of the horizon, and `free_run` over whole records; both are in standard
    deviations, over all columns. `rmse/COLUMN` is that of the free run, in the column's units.
    """

    full_state_update = False
    windows: Tensor
    scaled: Tensor
    squares: Tensor
    cells: Tensor

    def __init__(self, columns: list[str], with_baselines: bool) -> None:
        super().__init__()
        self.columns, self.with_baselines = columns, with_baselines
        shapes: dict[str, tuple[int, ...]] = {
            "windows": (2,),
            "scaled": (),
            "squares": (3, len(columns)),
            "cells": (len(columns),),
        }
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, model: Simulator, records: Records, indices: Tensor) -> None:
        for windows in horizon_windows(model, records, indices):
            errors, scored = self._errors(model, windows, quietly=True)[1:]
            self.windows += torch.stack([errors.double().square().sum(), scored.sum()])
        for _, windows in records.whole(indices):
            states, errors, scored = self._errors(model, windows, not self.with_baselines)
            runs = [model.scales.unscaled(states[..., : len(self.columns)])]
            if self.with_baselines:
                linear = model.baselines.linear(
                    windows, model.scales.interval.item(), model.history
                )
                runs += [model.baselines.mean, linear.to(self.device)]
            for at, run in enumerate(runs):
                missed = torch.where(scored, run - windows.states.to(self.device), 0)
                self.squares[at] += missed.square().sum((0, 1))
            self.scaled += errors.double().square().sum()
            self.cells += scored.sum((0, 1))

    def compute(self) -> dict[str, Tensor]:
        scores = {
            "error": (self.windows[0] / self.windows[1]).sqrt(),
            "free_run": (self.scaled / self.cells.sum()).sqrt(),
        }
        kinds = ("rmse", "constant_rmse", "linear_rmse")[: 3 if self.with_baselines else 1]
        for at, column in enumerate(self.columns):
            if not self.cells[at]:
                if self.with_baselines:
                    notify(f"'{column}' has no score: it has no test cell after the history.")
                continue
            for kind, squares in zip(kinds, self.squares, strict=False):
                scores[f"{kind}/{column}"] = (squares[at] / self.cells[at]).sqrt()
        return scores

    def _errors(self, model: Simulator, windows: Windows, quietly: bool) -> tuple[Tensor, ...]:
        """A run, which scores as infinite if it blows up."""
        try:
            return tuple(model.run(windows))
        except SolveError as error:
            if not quietly:
                notify(f"The free run has no finite score. {error}")
            seen = windows.states.isfinite().to(self.device)
            lost = torch.where(seen, torch.inf, 0.0)
            return lost, lost, seen & (seen.any(2).cumsum(1) > model.history)[..., None]

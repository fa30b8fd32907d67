"""A differential equation fitted to time series, in their own units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError, SolveError, notify
from ocnode.nn import Field
from ocnode.nn.mlp import MLP
from ocnode.numerics import RK4, Scheme, Solver
from ocnode.numerics.loop import Drive
from ocnode.numerics.solver import LANE_WIDTHS
from ocnode.numerics.types import Args, Costs
from ocnode.series.arguments import windows_from
from ocnode.series.baselines import Baselines
from ocnode.series.equations import Equations, Formulas
from ocnode.series.grid import lay_grid
from ocnode.series.law import Law
from ocnode.series.observer import Observer
from ocnode.series.records import Records, Windows
from ocnode.series.scales import Scales
from ocnode.series.survey import slopes

BOUND = 1e6  # standard deviations, beyond which a solution has blown up
COMPILED_STEPS = 8000  # so many take half as long as a first compilation, and twice a cached one
SERIES_PER_STEP = 350  # so many side by side take twice the time of one


class Run(NamedTuple):
    """A simulation of n windows of k rows, in the solver's units."""

    states: Tensor  # (n, k, D)
    errors: Tensor  # (n, k, d), 0 where not scored
    scored: Tensor  # (n, k, d): the observed cells that the simulation was not shown


class Simulator(nn.Module):
    """dy/dt = f(t, y, u(t), c), for d observed states and any hidden ones.

    Arguments:
        columns, inputs, covariates: The names of the observed states, of u and of c.
        hidden: How many hidden states there are, besides those that the equations name.
        history: How many first observed rows of a series set its state.
        complete: Whether one row determines the rates, so that hidden states need no history.
        field, linear, degree, constants, correct: As in `Law`.
        equations: A formula for each of some states' rates, or an `Equations`.
        start: Formulas for the states at the beginning of a series.
        log: Whether the observed states are positive, and are solved and scored as logarithms.
        interpolation: How inputs run between rows.
        scheme: `RK4()` by default.
        steps: Steps per typical interval between rows, before `refinement`.
        time_unit: The seconds in one unit of time, if times are dates.

    Attributes:
        refinement: The factor on `steps`, or on the scheme's accuracy, that validation settled on.
        compiles: Whether simulations are compiled. With None, they are once that pays.
        trained_on: The `Records.keys` of the records that these weights have seen.
        restarts: Whether the state can be inferred in the middle of a series.
    """

    def __init__(
        self,
        columns: Sequence[str],
        inputs: Sequence[str] = (),
        covariates: Sequence[str] = (),
        hidden: int = 0,
        history: int = 1,
        complete: bool = False,
        field: Callable[[int], Field] | None = MLP,
        linear: bool = True,
        degree: int = 0,
        equations: Equations | Mapping[str, str | float] | None = None,
        start: Mapping[str, str | float] | None = None,
        constants: Mapping[str, float] | None = None,
        correct: bool = False,
        log: bool = False,
        interpolation: Literal["linear", "hold"] = "linear",
        scheme: Scheme | None = None,
        steps: int = 1,
        time_unit: float | None = None,
    ) -> None:
        super().__init__()
        self.columns, self.inputs, self.covariates = list(columns), list(inputs), list(covariates)
        self.history, self.holds, self.time_unit = history, interpolation == "hold", time_unit
        self.scheme, self.steps, self.refinement = scheme or RK4(), steps, 1
        self.compiles: bool | None = None
        self._effort = 0.0  # of all calls of `simulate` so far, in steps of one series
        self.trained_on: set[int] = set()
        known, constants = [*inputs, *covariates], constants or {}
        equations = _as_equations(equations, start or {}, columns, known, constants)
        self.hidden = [*(equations.hidden if equations else ())]
        self.hidden += [f"hidden {number + 1}" for number in range(hidden)]
        self.restarts = complete or history > 1 or not self.hidden
        states = [*columns, *self.hidden]
        self.scales = Scales(len(columns), len(self.hidden), len(inputs), len(covariates), log)
        self.law = Law(
            states, known, self.scales, field, linear, degree, equations, constants, correct
        )
        self.observer = Observer(len(columns), len(states), len(known))
        self.baselines = Baselines(len(columns), len(inputs), len(covariates))

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.refinement, *sorted(self.trained_on)])

    def set_extra_state(self, state: Tensor) -> None:
        self.refinement, *keys = state.tolist()
        self.trained_on = set(keys)

    @property
    def constants(self) -> dict[str, float]:
        """The fitted constants of the equations, in the user's units."""
        return dict(zip(self.law.guesses, self.law.constant_values().tolist(), strict=True))

    @property
    def starts_itself(self) -> bool:
        """Whether the equations give every state at the beginning of a series."""
        return len(self.law.started) == len(self.law.states)

    def solver(self, factor: int | None = None) -> Solver:
        """For evaluation: refined by `factor`, which is `refinement` by default."""
        solver = Solver(self.scheme, self.steps, compile=bool(self.compiles))
        return solver.refined(factor or self.refinement)

    @torch.no_grad()
    def fit_scales(self, records: Records, standardise: bool = True) -> None:
        for _, windows in records.whole(torch.arange(len(records))):
            self.check_positive(windows)
        self.scales.fit(records, standardise)
        if self.law.equations and standardise:
            # A named state is taken to be as large as its start, or else as the observed ones.
            first = records.offsets[:-1]
            known = torch.cat([records.inputs[first], records.context], 1)
            size = self.law.start(records.times[first], known.T).square().mean(1).sqrt()
            size = torch.where(size > 0, size, records.states.square().nanmean(0).sqrt().median())
            named = slice(len(self.columns), len(self.columns) + len(self.law.equations.hidden))
            self.scales.states.spread[named] = torch.where(size > 0, size, 1)[named]

    @torch.no_grad()
    def fit_polynomial(self, records: Records) -> None:
        """Start the linear term and the polynomial from the slopes between neighbouring rows."""
        if not self.law.polynomial:
            return
        scales, d = self.scales, len(self.columns)
        parts = (
            records.states.new_zeros(len(records.times), len(self.hidden)),
            scales.inputs(records.inputs),
            scales.context(records.context)[records.owners],
        )
        x, rates = slopes(records, scales.scaled(records.states), torch.cat(parts, 1), self.holds)
        if not len(x):
            return
        x, rates = x.T, rates.T * scales.unit * (not self.law.equations)
        if self.law.has_linear:  # it goes on beyond the polynomial's reach
            A = torch.linalg.lstsq(x.T, rates.T, driver="gelsd", rcond=1e-3).solution.T
            self.law.linear[:d] += A.to(self.law.linear)
            rates = rates - A @ x
        self.law.polynomial.fit(x, rates, block=round((scales.unit / scales.interval).item()))

    def check_positive(self, windows: Windows) -> None:
        if self.scales.log and (faults := (windows.states <= 0).nonzero()).numel():
            sample, row, column = faults[0].tolist()
            raise OcnodeError(
                f"'{self.columns[column]}' is {windows.states[sample, row, column]:.6g} in "
                f"{windows.names[sample]} at t = {windows.times[sample, row]:.10g}, but model.log "
                "needs positive values. Empty that cell, or fit without model.log."
            )

    def simulate(
        self,
        times: Any,
        initial: Any,
        inputs: Any = None,
        context: Any = None,
        history: Sequence[Any] | None = None,
    ) -> Tensor:
        """The observed states at `times`, (n, k, d), in float64.

        Arguments:
            times: (k), or (n, k) if each series has its own. Rising numbers, or dates.
            initial: The observed states at the first time, (n, d).
            inputs: At `times`, (n, k, a).
            context: The covariates, (n, c).
            history: Rows before the first time, as (times, states) or (times, states, inputs), from
                which the hidden states are inferred. Blanks are NaN.
        """
        windows, past = windows_from(self, times, initial, inputs, context, history)
        if history is None and self.hidden and self.history > 1 and not self.law.started:
            notify(f"The hidden states are a guess without history= of {self.history - 1} rows.")
        solver, blocks = self._repeated_solver(windows), windows.split(LANE_WIDTHS[-1])
        runs = (self.run(block, solver, past + 1, as_given=True).states for block in blocks)
        return torch.cat([self.scales.unscaled(z[:, past:, : len(self.columns)]) for z in runs])

    def _repeated_solver(self, windows: Windows) -> Solver | None:
        """The native loop, once all calls together have taken as long as compiling it would."""
        solver, (n, rows) = replace(self.solver(), compile=True), windows.times.shape
        tensors = chain(windows[:4], self.parameters())
        if self.compiles is not None or any(x.requires_grad for x in tensors):
            return None
        self._effort += (rows - 1) * solver.steps * (1 + n / SERIES_PER_STEP)
        return (
            solver if self._effort >= COMPILED_STEPS and solver.is_native(windows.times) else None
        )

    def run(
        self,
        windows: Windows,
        solver: Solver | None = None,
        history: int | None = None,
        as_given: bool = False,
    ) -> Run:
        """Simulate freely after `history` observed rows. Raises `SeriesError` on a blow-up.

        A window needs no history if its first state is fitted, or given by the equations. With
        `as_given`, its own first row counts all the same.
        """
        like = self.observer.gain
        self.check_positive(windows := windows.to(like.device))
        y = self.scales.scaled(windows.states).to(like)
        z, is_known = self._first_state(windows, y[:, 0], as_given)
        seen = y.isfinite()
        shown = seen.any(2).cumsum(1) <= torch.where(is_known, 0, history or self.history)[:, None]
        states = self._solve(windows, z, y, seen & shown[..., None], solver)
        if (lost := ~(states.detach().abs().amax(2) < BOUND)).any():
            row, sample = lost.T.nonzero()[0].tolist()
            remedy = "It is unbounded there, or stiff and needs more model.steps."
            time = windows.times[sample, row].item()
            raise windows.fault("The solution blows up", remedy, time, sample)
        scored = seen & ~shown[..., None]
        return Run(states, (states[..., : y.shape[2]] - y.nan_to_num()) * scored, scored)

    def _first_state(self, windows: Windows, y: Tensor, as_given: bool) -> tuple[Tensor, Tensor]:
        """z at the first row, (n, D), and where it is known without any observation, (n)."""
        inputs, d = windows.inputs[:, 0], y.shape[1]
        known = torch.cat([self.scales.inputs(inputs), self.scales.context(windows.context)], 1)
        z = self.observer.first_state(y, known.to(y))
        started = windows.fresh.new_tensor([s in self.law.started for s in self.law.states])
        if self.time_unit is None and started[d if as_given else 0 :].any():
            self._check_origin(windows)
        if self.law.started:
            x = self.law.start(windows.times[:, 0], torch.cat([inputs, windows.context], 1).T).T
            used = windows.fresh[:, None] & started
            x = torch.where(used, x, 1)
            given = torch.cat([self.scales.scaled(x[:, :d]), self.scales.states(x)[:, d:]], 1)
            z = torch.where(used, given.to(z), z)
        is_given = windows.fresh & (self.starts_itself and not as_given)
        observed = torch.where(y.isnan() | is_given[:, None], z[:, :d], y)
        is_fitted, shifts = self.observer.fitted(windows)
        is_known = is_given | (is_fitted & (not as_given))
        return torch.cat([observed, z[:, d:]], 1) + shifts * ~started, is_known

    def _check_origin(self, windows: Windows) -> None:
        late = windows.fresh & (windows.times[:, 0] != 0) & self.scales.counts_from_zero
        for sample in late.nonzero()[:1, 0].tolist():
            raise OcnodeError(
                f"The equations start at t = 0, but {windows.names[sample]} begins at "
                f"{windows.times[sample, 0]:.6g}. Add a row at 0, or shift the times."
            )

    def _solve(
        self, windows: Windows, z: Tensor, y: Tensor, shown: Tensor, solver: Solver | None
    ) -> Tensor:
        if windows.times.shape[1] == 1:
            return z[:, None]
        scales, steps = self.scales, (solver or self.solver()).steps
        grid = lay_grid(windows.times, scales.interval, steps)
        if solver is None:
            is_long = grid.row.shape[1] >= COMPILED_STEPS
            solver = replace(
                self.solver(), compile=is_long if self.compiles is None else self.compiles
            )

        def at_steps(rows: Tensor) -> Tensor:
            return rows.gather(1, grid.row[..., None].expand(-1, -1, rows.shape[2]))

        u, intervals = scales.inputs(windows.inputs), windows.times.diff()[..., None]
        change = torch.zeros_like(u[:, 1:]) if self.holds else u.diff(dim=1)
        slope = change * scales.unit / torch.where(intervals > 0, intervals, 1)
        share = grid.share[..., None]
        channels = [
            at_steps(y[:, 1:].nan_to_num()),
            at_steps(shown[:, 1:]) & grid.arrives[..., None],
            at_steps(slope),
            at_steps(u) + share * at_steps(change),
            scales.context(windows.context)[:, None].expand(-1, share.shape[1], -1),
        ]
        lengths = (grid.length / scales.unit)[..., None].to(z)
        clock = at_steps(windows.times[..., None]) + share * at_steps(intervals)
        parts = torch.zeros_like(lengths), lengths, torch.cat([x.to(z) for x in channels], 2), clock
        weights = self.law.weights(scales), self.observer.gain
        try:
            path = solver.march(
                self._rate, z.T, weights, tuple(x.permute(1, 2, 0) for x in parts), self._correct
            )
        except SolveError as error:
            sample = error.sample or 0
            time = (windows.times[sample, 0] + error.time * scales.unit).item()
            raise windows.fault(error.fault, error.remedy, time, sample) from None
        path = torch.cat([z.T[None], path]).permute(2, 0, 1)
        return path.gather(1, grid.nodes[..., None].expand(-1, -1, z.shape[1]))

    def _rate(self, s: Tensor, z: Tensor, args: Args) -> tuple[Tensor, Costs]:
        """dz/ds at the time s into a step."""
        (weights, _), (channels, clock) = args
        d, a = len(self.columns), len(self.inputs)
        slope, known = channels[2 * d : 2 * d + a], channels[2 * d + a :]
        if a:
            known = torch.cat([known[:a] + s * slope, known[a:]])
        return self.law.rate(clock + s * weights.unit, z, known, weights), {}

    def _correct(self, z: Tensor, weights: Args, entries: Drive) -> Tensor:
        """The observer's correction at the end of a step."""
        channels, d = entries[0], len(self.columns)
        return z + weights[1] @ (channels[d : 2 * d] * (channels[:d] - z[:d]))


def _as_equations(
    equations: Equations | Mapping[str, str | float] | None,
    start: Mapping[str, str | float],
    columns: Sequence[str],
    known: Sequence[str],
    constants: Mapping[str, float],
) -> Equations | None:
    if isinstance(equations, Equations):
        if start:
            raise OcnodeError("With a class as model.equations, its `start` replaces model.start.")
        return equations
    formulas = Formulas(equations or {}, start, columns, known, list(constants))
    for name in constants.keys() - formulas.used:
        raise OcnodeError(f"model.constants names '{name}', which no equation uses.")
    return formulas if equations or start else None

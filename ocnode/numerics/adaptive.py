"""Embedded Runge–Kutta pairs, and the control of their step size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics.faults import locate
from ocnode.numerics.schemes import Controlled, RungeKutta, added, evaluate, quadrature
from ocnode.numerics.types import Args, Costs, Dynamics, Step, Wrapper

SAFETY, SHRINK, GROWTH = 0.9, 0.2, 10.0
ROUNDINGS = 6  # of the time; a shorter step could be rounded back up whenever it shrinks
STEPS_PER_NODE = 16  # allowed on top of `max_steps`, so that a long record does not count as stiff
FORCED_STEPS = 3  # in a row that miss the tolerance; more are no jump

Stage = tuple[Tensor, Costs]


class Attempt(NamedTuple):
    """A trial step, the field at its end, and the estimates of its error."""

    state: Tensor
    costs: Costs
    last: Stage
    error: Stage
    halfway: Tensor | None  # the change of the state by the middle, if it was asked for


@dataclass(frozen=True)
class EmbeddedRungeKutta(Controlled, RungeKutta):
    """A Runge–Kutta table that estimates its error as h Σᵢ eᵢkᵢ, and so chooses its steps.

    The last k is the field at the new state, and serves as the next step's first. A step stands
    if the estimate is within atol + rtol·|value| for every entry of the state and of the running
    costs, so no sample can hide behind the others. Gradients treat the chosen steps as given.

    Args:
        rtol: The relative tolerance of one step.
        atol: The absolute tolerance of one step.
        max_steps: The attempts after which a solve gives up, besides 16 for each node it passed.
        longest: A limit on the length of a step, so that it passes over no short pulse.
    """

    adaptive: ClassVar[bool] = True
    iterates: ClassVar[bool] = True
    e: ClassVar[tuple[float, ...]]
    middle: ClassVar[tuple[float, ...] | None] = None  # weights like b, for half of the step

    rtol: float = 1e-5
    atol: float = 1e-6
    max_steps: int = 4096
    longest: float | None = None

    def __post_init__(self) -> None:
        if not (0 < self.rtol < 1 and 0 < self.atol < math.inf and self.max_steps >= 1):
            raise OcnodeError(
                f"{self} needs an rtol between 0 and 1, a positive atol and a positive max_steps."
            )
        if self.longest is not None and not self.longest > 0:
            raise OcnodeError(f"The longest step must be positive, not {self.longest}.")

    def stepper(self, field: Dynamics, wrap: Wrapper) -> StepControl:
        return StepControl(self, field, wrap)

    def refined(self, factor: float) -> EmbeddedRungeKutta:
        gain, max_steps = factor**self.order, math.ceil(factor * self.max_steps)
        return replace(self, rtol=self.rtol / gain, atol=self.atol / gain, max_steps=max_steps)

    def attempt(
        self,
        field: Dynamics,
        start: Tensor,
        end: Tensor,
        z: Tensor,
        args: Args,
        first: Stage,
        dense: bool = False,
    ) -> Attempt:
        """One step from `start` to `end`. It is the unit that is compiled and recomputed."""
        step, stages = self.advance(field, start, end, z, args, first)
        last = field(end, step.state, args)
        with torch.no_grad():
            error = quadrature(self.e, [*stages, last], end - start, z.dtype)
        halfway = None
        if dense and self.middle:
            halfway = quadrature(self.middle, [*stages, last], end - start, z.dtype)[0]
        return Attempt(step.state, step.costs, last, error, halfway)


class StepControl:
    """Takes one solve from node to node, carrying the step size and the last stage along.

    All samples cross the same share of their own interval in a step, as the hardest one allows.

    Attributes:
        shares: Where the steps of the latest interval ended, from above 0 to 1.
        passing: Is shown each step that stands: its two shares, h, z, dz/dt and the attempt.
    """

    def __init__(
        self,
        scheme: EmbeddedRungeKutta,
        field: Dynamics,
        wrap: Wrapper,
        passing: Callable[..., None] | None = None,
    ) -> None:
        self.scheme, self.field, self.passing = scheme, field, passing
        self.evaluate, self.attempt = wrap(evaluate, 1), wrap(type(scheme).attempt, scheme.stages)
        self.length = 0.0  # of the next step, for the sample with the longest interval
        self.fewest = 0.0  # steps to an interval
        self.attempts, self.allowed = 0, scheme.max_steps
        self.shares: list[float] = []
        self.first: Stage | None = None
        self.totals: Costs = {}

    def __call__(self, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        first = self.first or self.evaluate(self.field, start, z, args)
        origin, rate = z, first[0].to(z.dtype)
        costs: Costs = {}
        span, shortest = _extent(start, end)
        self.length = max(self.length or self._first_length(z, rate, span), 4 * shortest)
        t, done, ceiling, forced, self.shares = start, 0.0, GROWTH, 0, []
        fewest = max(self.fewest, span / (self.scheme.longest or math.inf) - 1e-3)
        while done < 1:
            # Equal steps to the node leave no sliver before it.
            count = math.ceil((1 - done) * max(span / self.length, fewest)) if span else 1
            share = done + (1 - done) / count if count > 1 else 1.0
            later = start.lerp(end, share) if count > 1 else end
            trial = self.attempt(
                self.scheme, self.field, t, later, z, args, first, bool(self.passing)
            )
            ratios = self._ratios(z, trial)
            ratio = _largest(ratios)
            self._resize(taken := (share - done) * span, ratio, ceiling)
            # Where the field jumps, the clock can do no better than its shortest step.
            may_force = min(self.length, taken) <= 1.01 * shortest and forced < FORCED_STEPS
            may_force = may_force and ratio < math.inf and _is_slow([z, origin], first[0], shortest)
            self.length = max(self.length, (may_force or ratio <= 1) * shortest)
            self.attempts, ceiling = self.attempts + 1, GROWTH if ratio <= 1 else 1.0
            if ratio <= 1 or (may_force and taken <= 1.01 * shortest):
                forced = 0 if ratio <= 1 else forced + 1
                if self.passing:
                    self.passing(done, share, later - t, z, first[0], trial)
                t, done, z, first = later, share, trial.state, trial.last
                costs = added(costs, trial.costs)
                self.totals = added(self.totals, {k: x.detach() for k, x in trial.costs.items()})
                self.shares.append(share)
            if done < 1 and (self.length < shortest or self.attempts >= self.allowed):
                raise self.failure(t, ratios, vanished=self.length < shortest)
        self.first = first
        self.allow_for(1)
        return Step(z, costs, rate)

    def allow_for(self, nodes: int) -> None:
        self.allowed += STEPS_PER_NODE * nodes

    def cost_size(self, cost: Tensor) -> Tensor:
        """What the error in each entry of a cost is relative to."""
        return cost.abs()

    @torch.no_grad()
    def _first_length(self, z: Tensor, rate: Tensor, span: float) -> float:
        """rtol^(1/order) of the time in which the state would change by its own size."""
        scheme = self.scheme
        pace = _largest([rate.abs() / (z.abs() + scheme.atol / scheme.rtol)])
        natural = scheme.rtol ** (1 / scheme.order) / pace if 0 < pace < math.inf else math.inf
        return min(natural, span / 2)

    @torch.no_grad()
    def _ratios(self, z: Tensor, trial: Attempt) -> list[Tensor]:
        """The error over its tolerance, for the state and then for each cost."""
        errors, sizes = [trial.error[0]], [z.abs().maximum(trial.state.abs())]
        for name, cost in trial.costs.items():
            size = self.cost_size(cost)
            errors.append(trial.error[1][name])
            sizes.append(size + self.cost_size(self.totals[name]) if self.totals else size)
        rtol, atol = self.scheme.rtol, self.scheme.atol
        return [x.abs() / size.mul_(rtol).add_(atol) for x, size in zip(errors, sizes, strict=True)]

    def _resize(self, taken: float, ratio: float, ceiling: float) -> None:
        factor = SAFETY * ratio ** (-1 / self.scheme.order) if ratio else math.inf
        if factor >= GROWTH:  # a step that a node cut short says little about the next
            self.length = max(self.length, ceiling * taken)
        else:
            self.length = taken * min(max(factor, SHRINK), ceiling)

    def failure(self, t: Tensor, ratios: list[Tensor], vanished: bool) -> SolveError:
        worst = max(ratios, key=lambda ratio: _largest([ratio]))
        place = locate(worst, t if worst is ratios[0] else t.squeeze())
        if not worst.isfinite().all():
            remedy = "Either the solution blows up there, or the field is not defined there."
            return SolveError("The state or a running cost is non-finite", remedy, *place)
        if vanished:
            remedy = (
                "Either the solution blows up there, or the equation is too stiff or rough for "
                f"rtol = {self.scheme.rtol:g} and atol = {self.scheme.atol:g} in {t.dtype}."
            )
            return SolveError("The step size vanished", remedy, *place)
        remedy = (
            "Either the solution blows up there, or the equation is too stiff or rough, or the "
            "span too long: raise max_steps, or loosen rtol and atol. A field that draws random "
            "numbers needs fixed steps."
        )
        return SolveError(f"The limit of {self.attempts} steps was reached", remedy, *place)


def _is_slow(states: list[Tensor], rate: Tensor, length: float) -> bool:
    """Whether a step of this length is small beside these states. In a blow-up it is not."""
    return length * _largest([rate.abs()]) <= 0.01 * _largest([z.abs() for z in states])


def _largest(tensors: list[Tensor]) -> float:
    """Over all entries, with one wait for the device. NaN counts as infinite."""
    peaks = [x.max() for x in tensors if x.numel()]
    if not peaks:
        return 0.0
    largest = (peaks[0] if len(peaks) == 1 else torch.stack(peaks).max()).item()
    return math.inf if math.isnan(largest) else largest


@torch.no_grad()
def _extent(start: Tensor, end: Tensor) -> tuple[float, float]:
    """The longest sample's interval, and its step when no sample's clock can resolve a shorter."""
    if start.numel() == end.numel() == 1:
        ends = start.item(), end.item()
        span, size = abs(ends[1] - ends[0]), max(map(abs, ends))
    else:
        spans = (end - start).abs()
        resolution = (spans / start.abs().maximum(end.abs())).nan_to_num(0.0)
        span = _largest([spans])
        size = span / _largest([resolution]) if 0 < span < math.inf else 0.0
    if not math.isfinite(span):
        raise OcnodeError("The times of a solve must be finite.")
    return span, ROUNDINGS * torch.finfo(start.dtype).eps * size


class Dopri5(EmbeddedRungeKutta):
    """Dormand and Prince's 5(4) pair (1980), which SciPy calls RK45."""

    order = 5
    a = (
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    )
    b = (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)
    e = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
    middle = (  # Shampine (1986)
        *(6025192743 / 60171106304, 0.0, 51252292925 / 130801643196, -2691868925 / 90256659456),
        *(187940372067 / 3189068634112, -1776094331 / 39487288512, 11237099 / 470086768),
    )


class Tsit5(EmbeddedRungeKutta):
    """Tsitouras's 5(4) pair (2011), with which the thesis solves its time series."""

    order = 5
    a = (
        (0.161,),
        (-0.008480655492356989, 0.335480655492357),
        (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
        (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
        (
            *(5.86145544294642, -12.92096931784711, 8.159367898576159),
            *(-0.071584973281401, -0.028269050394068383),
        ),
    )
    b = (
        *(0.09646076681806523, 0.01, 0.4798896504144996),
        *(1.379008574103742, -3.290069515436081, 2.324710524099774),
    )
    e = (
        *(-0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995),
        *(-0.1447110071732629, 0.5823571654525552, -0.45808210592918697, 1 / 66),
    )
    middle = (
        *(0.1074123523009687, 0.01135625, 0.395609030560453),
        *(-0.344752143525936, 1.316185364958165, -1.017060854293651, 0.03125),
    )

"""One step of an ODE and of its running costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocnode.numerics.types import Args, Costs, Dynamics, Step, Stepper, Wrapper


class Scheme(ABC):
    """A rule for one step. It is the unit that is compiled and recomputed."""

    order: ClassVar[int]
    stages: ClassVar[int]
    adaptive: ClassVar[bool] = False  # whether it chooses steps of its own between the nodes
    iterates: ClassVar[bool] = False  # whether its work depends on the values, and so may fail
    lifts: ClassVar[bool] = False  # whether it steps a stack of states, the solution first
    is_consistent: ClassVar[bool] = True  # whether shorter steps approach the equation's solution

    @abstractmethod
    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        """Carry z from `start` to `end`: scalars, or per-sample times that broadcast with z."""

    def stepper(self, field: Dynamics, wrap: Wrapper) -> Stepper:
        """What takes one solve from node to node."""
        return partial(wrap(type(self).step, self.stages), self, field)

    def refined(self, factor: float) -> Scheme:
        """The scheme to go with a grid that is `factor` times finer."""
        return self

    def with_samples_last(self) -> Scheme:
        """The scheme for states whose last axis is the batch."""
        return self

    def lift(self, times: Tensor, z: Tensor, args: Args) -> tuple[Tensor, Args]:
        """The state and the arguments that its steps take, in a solve over these times."""
        return z, args

    def lower(self, z: Tensor) -> Tensor:
        """The solution, within the state of its steps."""
        return z[0] if self.lifts else z

    def verify(self, first: Tensor, last: Tensor, time: Tensor) -> None:  # noqa: B027
        """Raise `SolveError` if the lifted ends of a solve show that it went astray."""


class Controlled(Scheme):
    """A scheme that decides on its units of work as it goes, and so defines `stepper`."""

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        return self.stepper(field, unwrapped)(start, end, z, args)


def evaluate(field: Dynamics, t: Tensor, z: Tensor, args: Args) -> tuple[Tensor, Costs]:
    """One call of the field, as a unit of work."""
    return field(t, z, args)


def unwrapped(function: Callable[..., Any], calls: int) -> Callable[..., Any]:
    return function


class RungeKutta(Scheme):
    r"""An explicit Runge–Kutta method, given by its table.

        kᵢ = f(t + cᵢh, z + h Σⱼ aᵢⱼkⱼ),    z ← z + h Σᵢ bᵢkᵢ,    cᵢ = Σⱼ aᵢⱼ

    Running costs are summed with the same weights b. A subclass sets `order`, `b`, and the rows of
    `a` below the diagonal, from the second stage on.
    """

    a: ClassVar[tuple[tuple[float, ...], ...]]
    b: ClassVar[tuple[float, ...]]
    c: ClassVar[tuple[float, ...]]

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "b"):  # a base for further tables
            return
        cls.stages = len(cls.b)
        cls.c = tuple(_snapped(math.fsum(row)) for row in cls.a)
        if [len(row) for row in cls.a] != list(range(1, cls.stages)):
            raise TypeError(f"{cls.__name__}.a needs rows of lengths 1 to {cls.stages - 1}.")
        if not math.isclose(math.fsum(cls.b), 1):
            raise TypeError(f"{cls.__name__}.b must sum to 1.")

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        return self.advance(field, start, end, z, args, field(start, z, args))[0]

    def advance(
        self,
        field: Dynamics,
        start: Tensor,
        end: Tensor,
        z: Tensor,
        args: Args,
        first: tuple[Tensor, Costs],
    ) -> tuple[Step, list[tuple[Tensor, Costs]]]:
        """The step whose first stage is known, and the field's values at all its stages."""
        h, stages = end - start, [first]
        for row, c in zip(self.a, self.c, strict=True):
            state = z + h * _combine(row, [rate for rate, _ in stages], z.dtype)
            # Unlike start + c·h, lerp never rounds to a time beyond the end.
            stages.append(field(start.lerp(end, c), state, args))
        change, costs = quadrature(self.b, stages, h, z.dtype)
        return Step(z + change, costs, first[0].to(z.dtype)), stages


def _snapped(c: float) -> float:
    return 1.0 if math.isclose(c, 1) else round(c, 15)


def quadrature(
    weights: Sequence[float], stages: Sequence[tuple[Tensor, Costs]], h: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Costs]:
    """h Σᵢ wᵢkᵢ, for the state and for each running cost."""
    precise = torch.promote_types(dtype, torch.float32)
    gathered = {
        name: h.squeeze() * _combine(weights, [costs[name] for _, costs in stages], precise)
        for name in stages[0][1]
    }
    return h * _combine(weights, [rate for rate, _ in stages], dtype), gathered


def added(totals: Costs, costs: Costs) -> Costs:
    """The sum by name. Empty totals count as zero."""
    return {name: totals[name] + costs[name] for name in costs} if totals else costs


def _combine(weights: Sequence[float], terms: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    (weight, term), *others = [(w, x.to(dtype)) for w, x in zip(weights, terms, strict=True) if w]
    total = term if weight == 1 else weight * term
    for weight, term in others:
        total = total.add(term, alpha=weight)
    return total


class Euler(RungeKutta):
    """Forward Euler, the step of a ResNet (2.7)."""

    order = 1
    a = ()
    b = (1.0,)


class Midpoint(RungeKutta):
    """The explicit midpoint rule."""

    order = 2
    a = ((1 / 2,),)
    b = (0.0, 1.0)


class Heun(RungeKutta):
    """The explicit trapezoidal rule."""

    order = 2
    a = ((1.0,),)
    b = (1 / 2, 1 / 2)


class PolyNet(RungeKutta):
    """Backward Euler (3.41), cut off after z + h f(t + h, z + h f(t, z)).

    For a linear field this is Poly-2, I + hA + h²A². For any other it stays consistent, which the
    literal composition f ∘ f does not.
    """

    order = 1
    a = ((1.0,),)
    b = (0.0, 1.0)


class RK4(RungeKutta):
    """The classical fourth-order method."""

    order = 4
    a = ((1 / 2,), (0.0, 1 / 2), (0.0, 0.0, 1.0))
    b = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


class ThreeEighths(RungeKutta):
    """Kutta's 3/8 rule, which torchdiffeq calls `rk4`."""

    order = 4
    a = ((1 / 3,), (-1 / 3, 1.0), (1.0, -1.0, 1.0))
    b = (1 / 8, 3 / 8, 3 / 8, 1 / 8)


@dataclass(frozen=True)
class Substeps(Scheme):
    """One step made of `count` equal steps of another scheme."""

    scheme: Scheme
    count: int

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        shares = [(part + 1) / self.count for part in range(self.count)]
        return chained(partial(self.scheme.step, field), shares, start, end, z, args)


def chained(
    step: Stepper, shares: Sequence[float], start: Tensor, end: Tensor, z: Tensor, args: Args
) -> Step:
    """One step made of several, which end at these shares of the way."""
    steps = []
    for ends in pairwise([start, *(start.lerp(end, share) for share in shares)]):
        steps.append(step(*ends, z, args))
        z = steps[-1].state
    return Step(z, reduce(added, (part.costs for part in steps)), steps[0].rate)

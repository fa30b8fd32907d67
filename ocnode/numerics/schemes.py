"""One step of an ODE and of its running costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ocnode.numerics.types import Args, Dynamics, Step


class Scheme(ABC):
    """A rule for one step. It is the unit that is compiled and recomputed."""

    order: ClassVar[int]
    stages: ClassVar[int]

    @abstractmethod
    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        """Carry z from `start` to `end`: scalars, or per-sample times that broadcast with z."""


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
        cls.stages = len(cls.b)
        cls.c = tuple(round(math.fsum(row), 15) for row in cls.a)
        if [len(row) for row in cls.a] != list(range(1, cls.stages)):
            raise TypeError(f"{cls.__name__}.a needs rows of lengths 1 to {cls.stages - 1}.")
        if not math.isclose(math.fsum(cls.b), 1):
            raise TypeError(f"{cls.__name__}.b must sum to 1.")

    def step(self, field: Dynamics, start: Tensor, end: Tensor, z: Tensor, args: Args) -> Step:
        h = end - start
        first, costs = field(start, z, args)
        rates, stage_costs = [first], [costs]
        for row, c in zip(self.a, self.c, strict=True):
            # Unlike start + c·h, lerp never rounds to a time beyond the end.
            rate, costs = field(start.lerp(end, c), z + h * _combine(row, rates, z.dtype), args)
            rates.append(rate)
            stage_costs.append(costs)

        precise = torch.promote_types(z.dtype, torch.float32)
        gathered = {
            name: h.squeeze() * _combine(self.b, [stage[name] for stage in stage_costs], precise)
            for name in costs
        }
        return Step(z + h * _combine(self.b, rates, z.dtype), gathered, first.to(z.dtype))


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
        steps = []
        for part in range(self.count):
            ends = (start.lerp(end, share / self.count) for share in (part, part + 1))
            steps.append(self.scheme.step(field, next(ends), next(ends), z, args))
            z = steps[-1].state
        costs = {key: torch.stack([s.costs[key] for s in steps]).sum(0) for key in steps[0].costs}
        return Step(z, costs, steps[0].rate)

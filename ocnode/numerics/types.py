"""What fields, schemes and gradient methods pass to each other."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

Args = Any
"""Weights, context and probes, in any nesting of tuples, lists and dicts. Built once per solve."""

Costs = dict[str, Tensor]
"""Running costs by name."""

Dynamics = Callable[[Tensor, Tensor, Args], tuple[Tensor, Costs]]
"""A pure field, (t, z, args) → (dz/dt, the rates of the running costs)."""


class Step(NamedTuple):
    """The state after one step, the costs gathered on it, and dz/dt where it began."""

    state: Tensor
    costs: Costs
    rate: Tensor


Stepper = Callable[[Tensor, Tensor, Tensor, Args], Step]
"""A scheme bound to a field, (start, end, z, args) → Step."""


Wrapper = Callable[[Callable[..., Any], int], Callable[..., Any]]
"""Takes a pure function that calls the field so many times, to compile, count or recompute it."""


class Solution(NamedTuple):
    """The states at the kept nodes and the costs over the whole solve; and for each step that
    begins at a kept node, dz/dt there and its costs."""

    states: list[Tensor]
    costs: Costs
    rates: list[Tensor]
    step_costs: list[Costs]

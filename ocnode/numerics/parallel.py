"""Solving for the states and co-states of many steps at once (section 3.3.2)."""

from abc import abstractmethod
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics.chain import Chain
from ocnode.numerics.gradients import GradientMethod, Stepping, refuse_captured, separate
from ocnode.numerics.precision import current_precision
from ocnode.numerics.recurrence import Recurrence
from ocnode.numerics.types import Args, Solution

MAX_CYCLES = 24


class LayerParallel(GradientMethod):
    """Finds all states by iteration, and then all co-states by the same iteration, backwards.

        zₖ₊₁ = Φₖ(zₖ),    aₖ = ∇Φₖ(zₖ)ᵀ aₖ₊₁ + ∂J/∂zₖ

    The weights' gradient is then one batch over all steps. A solve without gradients is serial.
    """

    compiles: ClassVar[bool] = False  # every grid has batches of another size

    @abstractmethod
    def iterate(self, recurrence: Recurrence) -> None:
        """Fill in the recurrence's states."""

    def solve(
        self, stepping: Stepping, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        chain, count = Chain.current(), len(times) - 1
        tensors, rebuild = separate((times, *stepping.scheme.lift(times, z, args)))
        is_trained = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if not is_trained or count < 2 * chain.size:
            return stepping.march(times, z, args, keep)
        first, last = (count * rank // chain.size for rank in (chain.rank, chain.rank + 1))
        clock, start, constants = rebuild(x.detach() for x in tensors)
        times, z, args = rebuild(chain.divided(*tensors))
        clock, times = clock[first : last + 1], times[first : last + 1]

        def carry(starts: Tensor, ends: Tensor, states: Tensor) -> Tensor:
            return stepping.batch(clock[starts], clock[ends], states, constants).state

        def carry_back(starts: Tensor, ends: Tensor, costates: Tensor) -> Tensor:
            later, earlier = last - first - starts, last - first - ends
            with torch.enable_grad():
                after = carry(earlier, later, before := found[earlier].requires_grad_())
            return torch.autograd.grad(after, before, costates)[0]

        def costates(cotangents: Tensor) -> Tensor:
            back = cotangents.flip(0)
            return self._solved(carry_back, back[0], back[1:], replace(chain, way=-1)).flip(0)

        def carry_checked(*inputs: Tensor) -> Tensor:
            with torch.enable_grad():
                refuse_captured([after := carry(*inputs)], type(self).__name__)
            return after

        with torch.no_grad():
            nothing = start.new_zeros(()).expand(last - first, *start.shape)
            found = self._solved(carry_checked, start, nothing, chain)
        steps = stepping.batch(times[:-1], times[1:], found[:-1], args)
        states = _Solved.apply(z, steps.state, found, costates, chain)
        nodes = [node for node in range(count) if node in keep]
        if steps.costs or nodes:  # they depend on the states, too
            steps = stepping.batch(times[:-1], times[1:], states[:-1], args)

        def gathered(own: Tensor, nodes: list[int]) -> list[Tensor]:
            """The entries at these nodes, each from the rank whose step begins there."""
            end = last + (last == count)
            places = [(at, node - first) for at, node in enumerate(nodes) if first <= node < end]
            into, source = torch.tensor(places, device=own.device).long().view(-1, 2).T
            entries = own.new_zeros(len(nodes), *own.shape[1:]).index_copy(0, into, own[source])
            return list(chain.total(entries).unbind()) if nodes else []

        costs = {name: gathered(cost, nodes) for name, cost in steps.costs.items()}
        kept = gathered(states, [*nodes, count])
        stepping.scheme.verify(start, kept[-1], clock[-1])
        return Solution(
            list(map(stepping.scheme.lower, kept)),
            {name: chain.total(cost.sum(0)) for name, cost in steps.costs.items()},
            gathered(steps.rate, nodes),
            [{name: costs[name][at] for name in costs} for at in range(len(nodes))],
        )

    def _solved(
        self, carry: Callable[..., Tensor], first: Tensor, forcing: Tensor, chain: Chain
    ) -> Tensor:
        states = first.expand(len(forcing) + 1, *first.shape).contiguous()
        longest = int(chain.total(torch.tensor(len(forcing), device=first.device))) // chain.size
        nodes = torch.arange(len(states), device=first.device)
        self.iterate(Recurrence(carry, nodes, states, forcing, chain, longest))
        return states


@dataclass(frozen=True)
class Multigrid(LayerParallel):
    """Multigrid in time (Falgout et al., 2014): V-cycles of the full approximation scheme.

    A coarser grid takes the same scheme with longer steps.

    Args:
        cycles: For the states, and again for the co-states. Unset, they go on until both equal the
            serial ones; if they stop gaining, the serial solve takes over.
        coarsening: The steps of a grid in one step of the next.
    """

    cycles: int | None = None
    coarsening: int = 4

    def __post_init__(self) -> None:
        if self.coarsening < 2 or (self.cycles or 0) < 0:
            raise OcnodeError("Multigrid needs a coarsening of at least 2, and at least 0 cycles.")

    def iterate(self, recurrence: Recurrence) -> None:
        if recurrence.length <= self.coarsening:
            return recurrence.solve()
        with suppress(SolveError):  # of a long step, which the serial solve never takes
            self._guess(recurrence)
            for _ in range(self.cycles or 0):
                self._cycle(recurrence)
            if self.cycles is not None or self._converges(recurrence):
                return None
        return recurrence.solve()

    def _converges(self, recurrence: Recurrence) -> bool:
        tolerance, before = torch.finfo(recurrence.states.dtype).eps ** 0.75, torch.inf
        for _ in range(MAX_CYCLES):
            # A residual would look small beside states that a coarse grid has blown up.
            states = recurrence.states.clone()
            self._cycle(recurrence)
            change = recurrence.relative(recurrence.states - states)
            if not tolerance < change < before:
                break
            before = change
        return change <= tolerance

    def _guess(self, fine: Recurrence) -> None:
        if fine.length <= self.coarsening:
            return fine.solve()
        places = fine.every(self.coarsening)
        self._guess(coarse := fine.coarsened(places, self.coarsening))
        fine.states[places] = coarse.states
        fine.sweep(places, arrives=False)

    def _cycle(self, fine: Recurrence) -> None:
        if fine.length <= self.coarsening:
            return fine.solve()
        places = fine.every(self.coarsening)
        fine.sweep(places)
        fine.chain.exchange(fine.states)
        coarse = fine.coarsened(places, self.coarsening)
        fine.sweep(places)
        coarse.forcing = fine.states[places[1:]] - coarse.stepped(coarse.every(1)[:-1])
        self._cycle(coarse)
        fine.states[places] = coarse.states
        fine.sweep(places, arrives=False)


@dataclass(frozen=True)
class Split(LayerParallel):
    """Both halves of the time at once (3.24, 3.25), or one interval for each rank.

    The values at the boundary belong to this batch, so they cannot come from the last training
    step. Longer steps predict them, as in Parpas and Muir (2019).

    Args:
        rounds: Solves of the intervals, between which the boundary values are passed on. As many as
            there are intervals are exact.
        coarsening: The steps that one step of the prediction spans.
    """

    rounds: int = 1
    coarsening: int = 2

    def __post_init__(self) -> None:
        if min(self.rounds, self.coarsening) < 1:
            raise OcnodeError("The split needs at least 1 round, and a coarsening of at least 1.")

    def iterate(self, recurrence: Recurrence) -> None:
        chain, count = recurrence.chain, len(recurrence.forcing)
        places = recurrence.every(-(-count // (2 if chain.size == 1 else 1)))
        known = int(places[1]) if chain.size == 1 else count * chain.has(1)
        coarse = recurrence.coarsened(recurrence.every(self.coarsening, known), self.coarsening)
        coarse.solve()
        recurrence.states[[0, known]] = coarse.states[[0, -1]]
        for _ in range(self.rounds):
            recurrence.sweep(places)
            chain.exchange(recurrence.states)


class _Solved(torch.autograd.Function):
    """The states, whose cotangents become the co-states of the first one and of each step."""

    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        stepped: Tensor,
        states: Tensor,
        costates: Callable[[Tensor], Tensor],
        chain: Chain,
    ) -> Tensor:
        ctx.costates, ctx.precision, ctx.chain = costates, current_precision(first), chain
        return states.view_as(states)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangents: Tensor) -> Any:
        with ctx.precision:
            costates = ctx.costates(cotangents)
        return costates[0] * (not ctx.chain.has(-1)), costates[1:], None, None, None

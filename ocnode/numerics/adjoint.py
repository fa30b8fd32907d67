"""The continuous adjoint (optimise-discretise)."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import get_device_states

from ocnode.errors import OcnodeError, SolveError
from ocnode.numerics.adaptive import EmbeddedRungeKutta, StepControl
from ocnode.numerics.faults import locate
from ocnode.numerics.gradients import (
    GradientMethod,
    Stepping,
    refuse_captured,
    separate,
)
from ocnode.numerics.precision import current_precision
from ocnode.numerics.schemes import RK4, Euler, Heun, RungeKutta, Scheme, added, evaluate, unwrapped
from ocnode.numerics.types import Args, Costs, Dynamics, Solution, Step


@dataclass(frozen=True)
class Adjoint(GradientMethod):
    """The gradient from the adjoint equation (3.4), solved backwards together with the state.

        H = aᵀf + wᵀc,    −da/dt = ∇_z H,    ∇_θ J = ∫ ∇_θ H dt

    c are the running costs and w the loss's derivatives in their integrals. At each kept node, a
    jumps by the loss's derivative in that state, and z restarts from it. Nothing else is stored.
    The result is the discrete objective's gradient only as far as both solves are accurate.

    Args:
        scheme: For the backward solve. By default the forward one, or a table of its order.
        rtol: Replaces that scheme's relative tolerance.
        atol: Replaces its absolute tolerance.
    """

    scheme: Scheme | None = None
    rtol: float | None = None
    atol: float | None = None

    def check(self, scheme: Scheme) -> None:
        self.backward_scheme(scheme)

    def backward_scheme(self, forward: Scheme) -> Scheme:
        """The scheme that solves the adjoint equation after `forward` has solved the state."""
        if not forward.is_consistent:
            raise OcnodeError(
                f"{type(forward).__name__} solves no equation that the adjoint's could belong to, "
                "and its weights are not in the field. Use Backprop or Recompute."
            )
        scheme = self.scheme or forward
        if not (self.scheme or isinstance(forward, RungeKutta)):
            scheme = {1: Euler(), 2: Heun()}.get(getattr(forward, "order", 4), RK4())
        name = type(scheme).__name__
        if not isinstance(scheme, RungeKutta):
            raise OcnodeError(
                f"{name} is not a Runge–Kutta table, so it cannot solve the adjoint equation. "
                "Give the adjoint another scheme, or use Backprop or Recompute."
            )
        given: Any = {k: v for k, v in (("rtol", self.rtol), ("atol", self.atol)) if v is not None}
        if isinstance(scheme, EmbeddedRungeKutta):
            return replace(scheme, **given)
        if given:
            raise OcnodeError(
                f"The adjoint has tolerances, but {name} takes fixed steps. Choose an adaptive "
                "scheme for the solver or for the adjoint, or leave the tolerances out."
            )
        if forward.adaptive:
            raise OcnodeError(
                f"The adjoint cannot take fixed steps of {name} after an adaptive solve, whose "
                "steps it does not store. Give it an adaptive scheme, or none."
            )
        return scheme

    def solve(
        self, stepping: Stepping, times: Tensor, z: Tensor, args: Args, keep: Container[int]
    ) -> Solution:
        if not torch.is_grad_enabled() or len(times) == 1:
            return stepping.march(times, z, args, keep)
        tensors, rebuild = separate(args)
        sweeps = _Sweeps(stepping, self.backward_scheme(stepping.scheme), tensors, rebuild)
        randomness = _random_state(z)
        starts = [node for node in range(len(times) - 1) if node in keep or not node]
        states, rates, step_costs = [], [], []
        totals: Costs = {}
        for start, end in pairwise([*starts, len(times) - 1]):
            after, rate, *flat = _Segment.apply(sweeps, times[start : end + 1], z, *tensors)
            costs, first_costs = sweeps.named(flat)
            if start in keep:
                states.append(z)
                rates.append(rate)
                step_costs.append(first_costs)
            z, totals = after, added(totals, costs)
        sweeps.finish()
        if not all(map(torch.equal, randomness, _random_state(z), strict=True)):
            raise OcnodeError(
                "The field draws random numbers, as dropout does, so the adjoint would solve "
                "another equation on its way back. Draw them once and pass them in `args`, or "
                "use Backprop or Recompute."
            )
        return Solution([*states, z], totals, rates, step_costs)


def _random_state(like: Tensor) -> list[Tensor]:
    return [torch.get_rng_state(), *get_device_states(like)[1]]


class _Segment(torch.autograd.Function):
    """From one kept node to the next. Autograd adds the jumps between segments."""

    @staticmethod
    def forward(ctx: Any, sweeps: _Sweeps, times: Tensor, z: Tensor, *tensors: Tensor) -> Any:
        ctx.sweeps, ctx.precision = sweeps, current_precision(z)
        ctx.set_materialize_grads(False)
        with torch.enable_grad():
            found = sweeps.forward(times.detach(), z.detach())
        # Copies join the graph, since the next segment's first stage may be a view of the state.
        outputs = tuple(x.clone() for x in found)
        ctx.save_for_backward(times, z, outputs[0], *tensors)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, costate: Tensor | None, rate: Tensor | None, *weights: Any) -> Any:
        times, z, end, *tensors = (x.detach() for x in ctx.saved_tensors)
        sweeps, timed = ctx.sweeps, ctx.needs_input_grad[1]
        wanted = [x.requires_grad_() for x in compress(tensors, ctx.needs_input_grad[3:])]
        args = sweeps.rebuild(tensors)
        costate = torch.zeros_like(end) if costate is None else costate
        with ctx.precision:
            clock, costate, *found = sweeps.backward(
                times, end, costate, *sweeps.named(weights), args, wanted, timed
            )
            if rate is not None:  # a kept rate is the field itself, at the segment's start
                t = times[0].clone().requires_grad_(timed)
                _, pulled = sweeps.pull_back(
                    t, z, args, rate, {}, [*wanted, t][: len(wanted) + timed]
                )
                costate = costate + pulled[0]
                found = [x + y for x, y in zip(found, pulled[1:], strict=False)]
                if timed:
                    clock[0] += pulled[-1]
        gradients = iter(found)
        needed = ctx.needs_input_grad[3:]
        return None, clock, costate, *(next(gradients) if flag else None for flag in needed)


class _Sweeps:
    """The forward and the backward solve, each of which carries its step size between segments."""

    def __init__(
        self,
        stepping: Stepping,
        backward_scheme: Scheme,
        tensors: list[Tensor],
        rebuild: Callable[[Iterable[Tensor]], Args],
    ) -> None:
        self.field, self.evaluate = stepping.field, stepping.wrap(evaluate, 1)
        self.scheme, self.rebuild, self.march = backward_scheme, rebuild, stepping.march
        self.step, self.args = stepping.stepper(), rebuild(x.detach() for x in tensors)
        self.names: list[str] = []
        self.control = None
        if isinstance(backward_scheme, EmbeddedRungeKutta):
            self.control = _BackwardControl(backward_scheme, self.field, unwrapped)

    def named(self, flat: Sequence[Tensor | None]) -> tuple[Costs, Costs]:
        """What belongs to the costs of a whole segment, and to those of its first step."""
        whole, first = (
            {name: x for name, x in zip(self.names, part, strict=True) if x is not None}
            for part in (flat[: len(self.names)], flat[len(self.names) :])
        )
        return whole, first

    def forward(self, times: Tensor, z: Tensor) -> list[Tensor]:
        def checked(*inputs: Any) -> Step:
            step = self.step(*inputs)
            refuse_captured([step.state, *step.costs.values()], "Adjoint")
            return step

        states, totals, (rate,), (first,) = self.march(times, z, self.args, (0,), checked)
        self.names = list(totals)
        return [states[-1], rate, *totals.values(), *(first[name] for name in totals)]

    def finish(self) -> None:
        """Free the forward solve's last stage."""
        del self.step, self.args

    def backward(
        self,
        times: Tensor,
        z: Tensor,
        costate: Tensor,
        weights: Costs,
        first_weights: Costs,
        args: Args,
        wanted: list[Tensor],
        timed: bool,
    ) -> list[Any]:
        """The gradients in the times (if `timed`), in the first state and in each of `wanted`."""
        # The equation is linear. At unit size, its tolerances do not depend on the loss's scale.
        parts = (costate, *weights.values(), *first_weights.values())
        scale = torch.stack([x.abs().max() if x.numel() else x.sum() for x in parts]).max()
        scale = scale.to(times.dtype).where(scale > 0, 1.0)
        pair = torch.stack([z, costate / scale])
        totals: Costs = {}
        clock = torch.zeros_like(times) if timed else None
        for node in reversed(range(len(times) - 1)):
            if not node:
                weights = weights | {k: w + weights.get(k, 0) for k, w in first_weights.items()}
            scaled = {name: weight / scale for name, weight in weights.items()}
            start, end = times[node], times[node + 1]
            if clock is not None:
                clock[node + 1] += scale * self._hamiltonian(end, pair, scaled, args)
            pair, gathered, _ = self._cross(end, start, pair, scaled, args, wanted)
            totals = added(totals, gathered)
            if clock is not None:
                clock[node] -= scale * self._hamiltonian(start, pair, scaled, args)
        flat = (scale * totals["gradient"]).split([x.numel() for x in wanted]) if wanted else ()
        found = [part.view(x.shape).to(x.dtype) for part, x in zip(flat, wanted, strict=True)]
        return [clock, scale * pair[1], *found]

    def pull_back(
        self,
        t: Tensor,
        z: Tensor,
        args: Args,
        costate: Tensor,
        weights: Costs,
        wanted: list[Tensor],
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """f, and the gradient of H in z and in each of `wanted`."""
        inputs = [z.detach().requires_grad_(), *wanted]
        with torch.enable_grad():
            rate, costs = self.evaluate(self.field, t, inputs[0], args)
            pairs = [(rate, costate), *((costs[name], w) for name, w in weights.items())]
            pairs = [(x, w.sum_to_size(x.shape)) for x, w in pairs if x.requires_grad]
        if not pairs:
            return rate, [torch.zeros_like(x) for x in inputs]
        outputs, cotangents = zip(*pairs, strict=True)
        return rate.detach(), torch.autograd.grad(
            outputs, inputs, cotangents, materialize_grads=True
        )

    def _cross(
        self,
        start: Tensor,
        end: Tensor,
        pair: Tensor,
        weights: Costs,
        args: Args,
        wanted: list[Tensor],
    ) -> Step:
        """Carry (z, a) over one interval, with the gradient as its running cost.

        A gradient sums over samples, so they need one clock: τ, from 0 to the longest interval.
        """
        length = (end - start).abs().max()
        unit = length.where(length > 0, 1.0)
        pace = (end - start) / unit
        against = -pace
        weights = {name: against.squeeze() * weight for name, weight in weights.items()}

        def field(tau: Tensor, pair: Tensor, args: Args) -> tuple[Tensor, Costs]:
            z, costate = pair.unbind()
            t = start.lerp(end, tau / unit)
            rate, (slope, *found) = self.pull_back(t, z, args, against * costate, weights, wanted)
            costs = {"gradient": torch.cat([x.flatten() for x in found])} if found else {}
            return torch.stack([pace * rate, slope]), costs

        origin = torch.zeros_like(length)
        if self.control is None:
            return self.scheme.step(field, origin, length, pair, args)
        self.control.restart(field)
        self.control.clock = lambda tau: start.lerp(end, tau / unit)
        try:
            return self.control(origin, length, pair, args)
        finally:
            self.control.restart(self.field)  # frees the last stage, and the cycle through `field`

    def _hamiltonian(self, t: Tensor, pair: Tensor, weights: Costs, args: Args) -> Tensor:
        """H for each sample's time: the loss's derivative in the end of an interval."""
        rate, costs = self.evaluate(self.field, t, pair[0], args)
        total = (pair[1].conj() * rate).real.sum_to_size(t.shape)
        for name, weight in weights.items():
            total = total + (weight * costs[name]).sum_to_size(t.squeeze().shape).view(t.shape)
        return total


class _BackwardControl(StepControl):
    """Step control for the pair (z, a), on the clock τ."""

    clock: Callable[[Tensor], Tensor]

    def restart(self, field: Dynamics) -> None:
        """Forget all but the step size, because the state and the field have jumped."""
        self.field, self.first, self.totals = field, None, {}

    def cost_size(self, cost: Tensor) -> Tensor:
        # A gradient matters as a whole, and its small entries are sums that cancel.
        return cost.abs().max()

    def failure(self, t: Tensor, ratios: list[Tensor], vanished: bool) -> SolveError:
        error = super().failure(t, ratios, vanished)
        remedy = (
            "A state that decays forwards grows on the way back: keep more output times, raise "
            "the adjoint's max_steps, or use Recompute."
        )
        place = locate(ratios[0].amax(0), self.clock(t))
        return SolveError(f"{error.fault} in the adjoint's backward solve", remedy, *place)

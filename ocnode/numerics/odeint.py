"""`ocnode.integrate`: the solver for any callable, without a config or a trainer."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocnode.errors import OcnodeError
from ocnode.numerics.adaptive import Dopri5, EmbeddedRungeKutta, Tsit5
from ocnode.numerics.adjoint import Adjoint
from ocnode.numerics.dense import Dense
from ocnode.numerics.faults import blow_up
from ocnode.numerics.gradients import Backprop, GradientMethod, Recompute
from ocnode.numerics.implicit import BackwardEuler
from ocnode.numerics.loop import SMALL_STATE
from ocnode.numerics.paired import Reversible, Verlet
from ocnode.numerics.parallel import Multigrid, Split
from ocnode.numerics.schemes import RK4, Euler, Heun, Midpoint, PolyNet, Scheme, ThreeEighths
from ocnode.numerics.solver import Solver
from ocnode.numerics.types import Args, Costs

FEWEST_STEPS = 16  # by default; their stages look at the field about a hundred times
SCHEMES: tuple[Callable[[], Scheme], ...] = (
    *(Euler, Midpoint, Heun, RK4, ThreeEighths, Dopri5, Tsit5),
    *(BackwardEuler, PolyNet, Verlet, Reversible),
)
METHODS: tuple[Callable[[], GradientMethod], ...] = (Backprop, Recompute, Adjoint, Multigrid, Split)


def integrate(
    field: Callable[..., Any],
    z0: Any,
    times: Any,
    *,
    args: Sequence[Any] = (),
    steps: int | None = None,
    scheme: Scheme | str | None = None,
    gradient: GradientMethod | str | None = None,
    compile: bool = False,
    return_costs: bool = False,
    **unsupported: Any,
) -> Any:
    """Solve dz/dt = field(t, z, *args) from z(times[0]) = z0.

    Arguments:
        field: A callable or module that returns dz/dt, or dz/dt and a dict of running costs.
        z0: The initial state, of any shape (*).
        times: The output times, (k), strictly rising or falling. For a batch z0 of (n, *), (n, k)
            gives each sample its own; the field's t then has the shape (n, 1, ..., 1).
        args: Passed on to the field. Every gradient method differentiates the tensors among them.
        steps: No step is longer than 1/steps of the whole span, and one ends at each output time.
            By default 100 for a fixed scheme, while an adaptive one may step over output times.
        scheme: An instance or its name. By default `RK4()` if `steps` is given, and otherwise
            `Dopri5`, with tolerances that suit the state's type.
        gradient: An instance or its name. `Backprop()` by default.
        compile: Whether to use `torch.compile`: on each step, or for a small state on the loop.
        return_costs: Whether to return the integral of each running cost as well.

    Returns:
        The states at `times`, (k, *), or with `return_costs` the states and a dict of the costs.

    Example:
        >>> integrate(lambda t, z: -z, torch.ones(()), [0.0, 1.0])
        tensor([1.0000, 0.3679])
    """
    if unsupported:
        raise OcnodeError(
            f"integrate has no option {', '.join(unsupported)}. Put the method and tolerances in "
            "the scheme, as in scheme=Dopri5(rtol=1e-6), and it does not stop at events."
        )
    if isinstance(z0, tuple | list) and any(isinstance(x, Tensor) and x.ndim for x in z0):
        raise OcnodeError("The state must be one tensor. Join its parts with torch.cat.")
    z0 = torch.as_tensor(z0)
    z0, gradient = z0.to(torch.result_type(z0, 1.0)), _named(METHODS, gradient or Backprop())
    times = _checked_times(times, z0)
    scheme = _named(SCHEMES, scheme or _default_scheme(z0, times, steps, gradient))
    dense = _dense(scheme, gradient, times) if steps is None else None
    if steps is None:
        steps = 1 if scheme.adaptive else 100
    solver = Solver(dense or scheme, steps, gradient, compile, rewrite=True)
    nodes, outputs = (times[[0, -1]], [0]) if dense else _grid(times, steps)

    def dynamics(t: Tensor, z: Tensor, inputs: Args) -> tuple[Tensor, Costs]:
        weights, extra = inputs
        if weights and isinstance(field, nn.Module):
            result = torch.func.functional_call(field, weights, (t, z, *extra))
        else:
            result = field(t, z, *extra)
        rate, costs = result if isinstance(result, tuple) else (result, {})
        if not isinstance(rate, Tensor):
            raise OcnodeError(f"The field returned a {type(rate).__name__}. Use torch.stack.")
        if rate.is_complex() and not z.is_complex():
            raise OcnodeError("The field returned complex rates, so z0 must be complex too.")
        if rate.shape != z.shape:
            raise OcnodeError(
                f"The field returned the shape {tuple(rate.shape)} for a state of {tuple(z.shape)}."
            )
        return rate, costs

    inputs: Args = {}, tuple(args)
    costs: Costs = {}
    path = None
    if compile and not return_costs and z0.numel() <= SMALL_STATE and not z0.is_complex():
        path = solver.march_natively(
            lambda t, z, args: dynamics(t, z, args[0]),
            z0,
            inputs,
            (nodes[:-1], nodes[1:]),
            key=id(getattr(field, "__code__", type(field))),
        )
    if path is None:
        # Swapping in a module's weights costs time, and eager backpropagation needs no such help.
        explicit = compile or type(solver.gradient) is not Backprop
        parameters = field.named_parameters() if explicit and isinstance(field, nn.Module) else ()
        inputs = dict(parameters), tuple(args)
        kept, costs, *_ = solver.solve(dynamics, z0, inputs, nodes, set(outputs))
        states = torch.stack(kept)
        if dense:
            states = torch.cat([states[:1], *dense.states, states[1:]])
    else:
        states = torch.cat([z0[None], path])
        states = states if len(outputs) == len(nodes) else states[outputs]
    if not states.isfinite().all():
        raise blow_up(scheme, dynamics, nodes, z0, inputs)
    return (states, costs) if return_costs else states


def _default_scheme(
    z0: Tensor, times: Tensor, steps: int | None, gradient: GradientMethod
) -> Scheme:
    """No number of steps suits every span, so without one the error decides."""
    if steps is not None or isinstance(gradient, Multigrid | Split):
        return RK4()
    device = z0.device.type
    coarsest = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else z0.dtype
    rtol = max(torch.finfo(coarsest).eps ** 0.75 / 4, 1e-9)
    size = z0.detach().abs().max().item() if z0.numel() else 1
    longest = (times[-1] - times[0]).abs().max().item() / FEWEST_STEPS or None
    return Dopri5(rtol, rtol / 1000 * (size if 0 < size < 1 else 1), 20_000, longest)


def _named[Part](parts: tuple[Callable[[], Part], ...], given: Part | str) -> Part:
    if not isinstance(given, str):
        return given
    known = {part.__name__.lower(): part for part in parts}
    if (name := given.lower().replace("_", "")) not in known:
        raise OcnodeError(f"integrate does not know {given!r}. Choose from {', '.join(known)}.")
    return known[name]()


def _dense(scheme: Scheme, gradient: GradientMethod, times: Tensor) -> Dense | None:
    """A scheme that interpolates between the first time and the last, where that is possible."""
    is_shared = times.ndim == 1 and len(times) > 2 and not times.requires_grad
    if not (isinstance(scheme, EmbeddedRungeKutta) and scheme.middle and is_shared):
        return None
    if type(gradient) not in (Backprop, Recompute):  # the adjoint jumps at nodes
        return None
    first, *inner, last = times.tolist()
    return Dense(scheme, [(t - first) / (last - first) for t in inner])


def _checked_times(times: Any, z0: Tensor) -> Tensor:
    """The output times as (k) or (k, n, 1, ..., 1), in the type of the state."""
    given = times if isinstance(times, Tensor) else torch.from_numpy(np.array(times, np.float64))
    times = given.to(z0.real.dtype)
    if given.numel() > 1 and (times.to(given) - given).abs().max() > 1e-4 * (
        given.max() - given.min()
    ):
        raise OcnodeError(
            f"{times.dtype} cannot resolve times near {given.abs().max().item():.10g}. "
            "Subtract the first time, or use a float64 state."
        )
    times = times.to(z0.device)
    if times.ndim == 2 and times.shape[:1] == z0.shape[:1]:
        times = times.T[(..., *[None] * (z0.ndim - 1))]
    elif times.ndim != 1:
        raise OcnodeError(
            f"times must have the shape (k), or (n, k) for n states, not {tuple(times.shape)}."
        )
    if not times.numel() or not times.isfinite().all():
        raise OcnodeError("times must hold at least one value, and only finite ones.")
    direction = times.diff(dim=0).sign()
    if (faults := (direction * direction[:1] <= 0).nonzero()).numel():
        index = faults[0].tolist()
        raise OcnodeError(
            f"times must rise or fall strictly in {times.dtype}, but {times[*index].item():.10g} "
            f"is followed by {times[1:][*index].item():.10g}."
        )
    return times


def _grid(times: Tensor, steps: int) -> tuple[Tensor, list[int]]:
    """Cut each interval into equal steps. Returns the nodes, and the outputs' places among them."""
    if len(times) == 1:
        return times, [0]
    shares = (times.diff(dim=0) / (times[-1] - times[0])).reshape(len(times) - 1, -1).amax(1)
    # The slack keeps a rounding error from adding a step.
    counts = [max(1, math.ceil(steps * share - 1e-3)) for share in shares.tolist()]
    if len(counts) == sum(counts):
        return times, list(range(len(times)))
    interval = [index for index, count in enumerate(counts) for _ in range(count)]
    fraction = times.new_tensor([part / count for count in counts for part in range(count)])
    nodes = times[interval].lerp(times[1:][interval], fraction.view(-1, *[1] * (times.ndim - 1)))
    return torch.cat([nodes, times[-1:]]), [0, *accumulate(counts)]

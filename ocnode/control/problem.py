"""The base of every control problem."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from ocnode.control.space import Space
from ocnode.errors import OcnodeError
from ocnode.numerics import RK4, Scheme
from ocnode.numerics.schemes import Substeps
from ocnode.numerics.types import Costs

Numbers = float | Sequence[float]

MAX_SUBSTEPS = 50
PROBE = 1024.0  # a control large enough that the drift does not round its effect away


class Problem(nn.Module):
    """Minimise ∫₀ᵀ L(t, z, u) dt + G(z(T)), where dz/dt = F(t, z, u), from z(0) near `start`.

    A subclass defines `dynamics`, and may define `state_cost` and `terminal_cost`. Then

        L = ½ uᵀRu + state_cost(t, z),    G = ½ α ‖z − target‖², or 0 without a target

    and, if F is affine in u, the optimal control follows. For any other F or L, define
    `running_cost` and `optimal_control` too. Methods take t (n, 1), z (n, d) and u (n, a), and
    treat each row alone. Tensors that are attributes follow the problem's device and precision.

    Arguments:
        start: x₀, (d).
        controls: a, their number.
        target: (d). Past the horizon, the controller keeps to it.
        start_std: The standard deviation of starts around x₀, for all states or for each.
        horizon: T.
        control_weight: R, as a number, a diagonal or a matrix.
        terminal_weight: α.
        bounds: The least and the greatest control, for all controls or for each.
        space: Hard constraints on positions.
        states: Names for the states, as the columns of tables.
        fixed_end: What z(T) must be, (d), with None for a state that is free. `Pontryagin` meets
            it exactly. Training and the other solvers pay ½ `miss_weight` ‖miss‖² instead.
        miss_weight: That price.
    """

    start: Tensor
    target: Tensor
    start_std: Tensor
    control_weight: Tensor
    control_gain: Tensor
    bounds: Tensor
    end_point: Tensor
    end_mask: Tensor  # 1 for each state that is fixed at the end

    def __init__(
        self,
        start: Sequence[float],
        controls: int,
        target: Sequence[float] | None = None,
        start_std: Numbers = 0.1,
        horizon: float = 1.0,
        control_weight: Numbers | Sequence[Sequence[float]] = 1.0,
        terminal_weight: float = 1.0,
        bounds: tuple[Numbers, Numbers] | None = None,
        space: Space | None = None,
        states: Sequence[str] | None = None,
        fixed_end: Sequence[float | None] | None = None,
        miss_weight: float = 100.0,
    ) -> None:
        super().__init__()
        d = len(start)
        if not 0 < horizon < torch.inf or min(d, controls) < 1 or not terminal_weight >= 0:
            raise OcnodeError(
                "A problem needs a state, a control, a positive horizon, and a terminal_weight "
                "of at least 0."
            )
        self.horizon, self.terminal_weight = float(horizon), float(terminal_weight)
        self.stiffness = 0.1 * (terminal_weight or 1)  # of constraints, when a solver begins
        self.has_target, self.is_bounded = target is not None, bounds is not None
        self.space = space if space is not None and space.constraints else None
        # How figures read the first states as positions.
        self.radii, self.dimension = (space.radii, space.dimension) if space else ([0.0], min(d, 2))
        self.state_names = list(states or (f"z{i + 1}" for i in range(d)))
        self.control_names = [f"u{i + 1}" for i in range(controls)]
        if len(set(self.state_names)) != d:
            raise OcnodeError(f"states must give {d} different names, as start has {d} values.")

        weight = torch.as_tensor(control_weight, dtype=torch.get_default_dtype())
        if weight.ndim < 2:
            weight = _vector("control_weight", weight, controls).diag()
        if weight.shape != (controls, controls) or torch.linalg.cholesky_ex(weight).info:
            raise OcnodeError(f"control_weight must be positive definite, for {controls} controls.")
        limits = [_vector("bounds", x, controls) for x in bounds or (-torch.inf, torch.inf)]
        self.constant("start", _vector("start", start, d))
        self.constant("target", _vector("target", 0 if target is None else target, d))
        self.constant("start_std", _vector("start_std", start_std, d))
        self.constant("control_weight", (weight + weight.T) / 2)
        self.constant("control_gain", self.control_weight.inverse())
        self.constant("bounds", torch.stack(limits))
        if not (limits[0] < limits[1]).all() or (self.start_std < 0).any():
            raise OcnodeError("bounds must rise from least to greatest, and start_std be ≥ 0.")

        ends = [None] * d if fixed_end is None else list(fixed_end)
        if len(ends) != d or not all(x is None or math.isfinite(x) for x in ends):
            raise OcnodeError(f"fixed_end must give a number or None for each of {d} states.")
        if not 0 < miss_weight < math.inf:
            raise OcnodeError(f"miss_weight must be positive, not {miss_weight}.")
        self.has_fixed_end, self.miss_weight = any(x is not None for x in ends), float(miss_weight)
        self.constant("end_point", [x or 0.0 for x in ends])
        self.constant("end_mask", [x is not None for x in ends])

    def constant(self, name: str, value: Any) -> None:
        """Keep a tensor that follows the problem's device and precision, and is never trained."""
        tensor = torch.as_tensor(value, dtype=torch.get_default_dtype())
        self.register_buffer(name, tensor, persistent=False)

    def frozen(self) -> Self:
        """Make constants of the tensors that a subclass has set as attributes or parameters."""
        for name, value in list(vars(self).items()):
            if isinstance(value, Tensor) and value.is_floating_point():
                delattr(self, name)
                self.constant(name, value.detach())
        return self.requires_grad_(False)

    def in_float64(self) -> Self:
        """A copy for solvers."""
        return deepcopy(self).frozen().double()

    # What a problem states

    def dynamics(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        """F, (n, d)."""
        raise OcnodeError(f"{type(self).__name__} must define dynamics(t, z, u).")

    def state_cost(self, t: Tensor, z: Tensor) -> Tensor:
        """The part of L that does not depend on the control, (n)."""
        return torch.zeros_like(z[:, 0])

    def running_cost(self, t: Tensor, z: Tensor, u: Tensor) -> Tensor:
        """L, (n)."""
        return (u @ self.control_weight * u).sum(1) / 2 + self.state_cost(t, z)

    def terminal_cost(self, z: Tensor) -> Tensor:
        """G, (n)."""
        return self.has_target * self.terminal_weight / 2 * (z - self.target).square().sum(1)

    def optimal_control(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        """The u that minimises pᵀF + L (2.13): −R⁻¹Bᵀp within the bounds, where B = ∂F/∂u."""
        count = len(self.control_names)
        probes = PROBE * torch.eye(count + 1, count, dtype=z.dtype, device=z.device)
        t, z, u = (x.expand(count + 1, z.shape[0], -1) for x in (t, z, probes[:, None]))
        rates = self.dynamics(*(x.flatten(0, 1) for x in (t, z, u))).view_as(z)
        pull = ((rates[-1:] - rates[:-1]) * p).sum(-1).T / PROBE
        return self.admissible(pull @ self.control_gain)

    def contact_cost(self, z: Tensor, margins: bool) -> Tensor:
        """What the thesis adds to L for broken constraints, with or without its margins: (n)."""
        return torch.zeros_like(z[:, 0])

    # What follows from it

    @property
    def floats_per_state(self) -> int:
        """A state's entries and its constraints, by which work is cut into blocks."""
        return len(self.start) + (self.space.constraints if self.space else 0)

    def end_miss(self, z: Tensor) -> Tensor:
        """z less the fixed end point, and 0 in the free states: (n, d)."""
        return self.end_mask * (z - self.end_point)

    def closing_cost(self, z: Tensor) -> Tensor:
        """G with the price of missing a fixed end, (n)."""
        if not self.has_fixed_end:
            return self.terminal_cost(z)
        return self.terminal_cost(z) + self.miss_weight / 2 * self.end_miss(z).square().sum(1)

    def admissible(self, u: Tensor) -> Tensor:
        """The nearest control within the bounds."""
        return u.clamp(self.bounds[0], self.bounds[1]) if self.is_bounded else u

    def excess(self, u: Tensor) -> Tensor:
        """How far each bound is broken, or below 0 how far it is kept: (..., a) → (..., bounds)."""
        excess = torch.cat([self.bounds[0] - u, u - self.bounds[1]], -1)
        return excess[..., self.bounds.flatten().isfinite()]

    def under(self, t: Tensor, z: Tensor, u: Tensor) -> tuple[Tensor, Costs]:
        """The field, with its running cost, while the control is u."""
        t = t.expand(z.shape[0], 1)
        return self.dynamics(t, z, u), {"running": self.running_cost(t, z, u)}

    def hamiltonian(self, t: Tensor, z: Tensor, p: Tensor) -> Tensor:
        """H = −pᵀF − L at the optimal control (2.12), (n)."""
        rate, costs = self.under(t, z, self.optimal_control(t.expand(len(z), 1), z, p))
        return -(p * rate).sum(1) - costs["running"]

    def distance(self, z: Tensor) -> Tensor:
        """How far z is from the fixed end, or without one from the target, (n)."""
        return (self.end_miss(z) if self.has_fixed_end else z - self.target).norm(dim=1)

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Initial states, (n, d)."""
        noise = torch.randn(n, len(self.start), generator=generator).to(self.start)
        return self.start + self.start_std * noise

    def stable_scheme(self, step: float) -> Scheme:
        """RK4, in as many parts of `step` as the fastest mode at the start or the target needs."""
        z = torch.stack([self.start, self.target][: 1 + self.has_target])
        t, u = z.new_zeros(len(z), 1), self.admissible(z.new_zeros(len(z), len(self.control_names)))
        slopes = torch.autograd.functional.jacobian(lambda z: self.dynamics(t, z, u).sum(0), z)
        rate = torch.linalg.eigvals(slopes.movedim(0, 1).nan_to_num(0, 0, 0)).abs().max().item()
        if (count := math.ceil(rate * step)) > MAX_SUBSTEPS:
            raise OcnodeError(
                f"{type(self).__name__} is too stiff: it has a mode with a time scale of "
                f"{1 / rate:.2g}, against a horizon of {self.horizon:g}. Take that mode as instant."
            )
        return Substeps(RK4(), count) if count > 1 else RK4()

    def rollout(
        self, scheme: Scheme, times: Tensor, z: Tensor, controls: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The states, (k + 1, n, d), and each step's running cost, (k, n), under (k, n, a)."""
        states = [z]
        for start, end, u in zip(times, times[1:], controls, strict=False):
            states.append(scheme.step(self._moving, start, end, states[-1], u).state)
        path = torch.stack(states)
        return path, self.step_costs(scheme, times, path, controls)

    def step_costs(self, scheme: Scheme, times: Tensor, path: Tensor, controls: Tensor) -> Tensor:
        """The running cost of holding each control from its state, for all steps at once."""
        t = times[:, None, None].expand(-1, path.shape[1], 1)
        rows = (x.flatten(0, 1) for x in (t[:-1], t[1:], path[:-1], controls))
        return scheme.step(self.under, *rows).costs["running"].view(controls.shape[:2])

    def guess(self, times: Tensor, z: Tensor, vigour: Tensor, generator: torch.Generator) -> Tensor:
        """Controls to start an optimiser from, (k, n, a), more varied as `vigour` (n) nears 1."""
        width = (self.bounds[1] - self.bounds[0]).nan_to_num(posinf=0)
        size = torch.where(width > 0, width / 2, self.control_gain.diagonal().sqrt())
        waves = smooth_noise(len(times) + 1, len(z), len(size), generator)[1:-1].to(z)
        return self.admissible(waves * size * vigour[:, None])

    def _moving(self, t: Tensor, z: Tensor, u: Tensor) -> tuple[Tensor, Costs]:
        return self.dynamics(t.expand(len(z), 1), z, u), {}


def smooth_noise(nodes: int, n: int, width: int, generator: torch.Generator) -> Tensor:
    """Random curves of unit size that are 0 at both ends, (nodes, n, width)."""
    frequencies = torch.arange(1, 5)
    waves = (torch.linspace(0, torch.pi, nodes)[:, None] * frequencies).sin() / frequencies
    return (waves @ torch.randn(4, n * width, generator=generator)).view(nodes, n, width)


def _vector(name: str, value: Any, size: int) -> Tensor:
    vector = torch.as_tensor(value, dtype=torch.get_default_dtype())
    if vector.shape not in ((), (size,)) or vector.isnan().any():
        raise OcnodeError(f"{name} must be one number or {size} of them, not {vector.tolist()}.")
    return vector.expand(size).clone()
